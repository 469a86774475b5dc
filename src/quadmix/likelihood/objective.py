"""This module defines what the optimiser sees of a model, such as its marginal likelihood."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._checks import Floats
from ..quadrature.integrals import Integrals
from ..spec.space import ParameterSpace
from .backends.accuracy import Accuracy
from .backends.base import NO_COEFFICIENTS, Backend, BackendRequest
from .coefficients import ChainRule


@dataclass(frozen=True, eq=False)
class Evaluation:
    """An Evaluation holds an objective's value at a vector, with derivatives along some basis.

    `error` is NaN if it was not estimated. An evaluation nearby is faster from the `warm_start`.
    `noise` is the covariance of the gradient's error, if that was estimated.
    """

    vector: Floats
    accuracy: Accuracy
    value: float
    error: float
    integrals: Integrals
    gradient: Floats
    information: Floats | None
    scores: Floats | None
    warm_start: Any
    noise: Floats | None = None

    @property
    def is_finite(self) -> bool:
        arrays = [self.gradient] if self.information is None else [self.gradient, self.information]
        return bool(np.isfinite(self.value)) and all(np.isfinite(each).all() for each in arrays)


class Objective(ABC):
    """An Objective is a function of the flat vector that a fit maximises.

    It also supplies the optimiser's metric: a step has the length 1 if it moves the linear
    predictors by 1, in root mean square.
    """

    @property
    @abstractmethod
    def space(self) -> ParameterSpace:
        """The parameters that it is a function of."""

    @property
    @abstractmethod
    def difference_step(self) -> float:
        """The step, in that metric, for differences of its gradient."""

    @property
    @abstractmethod
    def is_quadratic(self) -> bool:
        """Whether it is exactly quadratic in the fixed effects, as it is for Gaussian rows."""

    @abstractmethod
    def directions(self) -> tuple[int, ...]:
        """Return the most dimensions that an automatic rule needs, at each level that has one."""

    @abstractmethod
    def value_at(self, point: Evaluation, accuracy: Accuracy) -> Evaluation:
        """Return the evaluation with its value and error found again, at another accuracy."""

    @abstractmethod
    def evaluate(
        self,
        vector: Floats,
        accuracy: Accuracy,
        *,
        information: bool,
        scores: bool = False,
        basis: Floats | None = None,
        warm_start: Any = None,
    ) -> Evaluation:
        """Return the value and gradient, and on request the information and clusters' scores."""

    @abstractmethod
    def scaled_coefficients(self, vector: Floats) -> Floats:
        """Return the predictors' coefficients on 1 and on each u[k], for orthonormal columns."""

    @abstractmethod
    def scaled_jacobian(self, vector: Floats) -> Floats:
        """Return the derivatives of those coefficients, flattened."""

    @abstractmethod
    def over(self, space: ParameterSpace) -> "Objective":
        """Return the same objective as a function of another flat vector for the same values."""

    def step_sizes(self, vector: Floats) -> Floats:
        """Return how far a change of 1 in each entry of the vector moves the linear predictors."""
        return np.asarray(np.linalg.norm(self.scaled_jacobian(vector), axis=0))

    def effect_spread(self, vector: Floats) -> float:
        """Return the root mean square of the random part of the linear predictors."""
        return float(np.linalg.norm(self.scaled_coefficients(vector)[:, 1:]))

    def gradient_change(
        self, at: Evaluation, step: Floats, accuracy: Accuracy, basis: Floats
    ) -> Floats:
        vector, start = at.vector + basis @ step, at.warm_start
        moved = self.evaluate(vector, accuracy, information=False, basis=basis, warm_start=start)
        return moved.gradient - at.gradient

    def difference_information(
        self, at: Evaluation, steps: Floats, accuracy: Accuracy, basis: Floats
    ) -> Floats:
        """Return minus the second derivatives, from central differences of the exact gradient."""
        change = partial(self.gradient_change, at, accuracy=accuracy, basis=basis)
        changes = [change(-step) - change(step) for step in np.diag(steps)]
        matrix = np.array(changes) / (2 * steps[:, None])
        return (matrix + matrix.T) / 2


@dataclass(frozen=True, eq=False)
class MarginalLikelihood(Objective):
    """This objective is the log-likelihood with the effects integrated out by a backend.

    `metric` takes the coefficients of the design columns to those of orthonormal ones.
    """

    chain_rule: ChainRule
    backend: Backend
    workers: int
    metric: Floats | None = None

    @property
    def space(self) -> ParameterSpace:
        return self.chain_rule.space

    @property
    def difference_step(self) -> float:
        return self.backend.difference_step

    @property
    def is_quadratic(self) -> bool:
        return self.backend.is_exact

    def directions(self) -> tuple[int, ...]:
        return self.backend.directions(self._arbitrary_coefficients())

    def stages(self) -> "list[MarginalLikelihood]":
        """Return the objectives of the backend's `stages`."""
        backends = self.backend.stages(self._arbitrary_coefficients())
        return [replace(self, backend=each) for each in backends]

    def _arbitrary_coefficients(self) -> Floats:
        """Rows may see fewer directions of the effects at special values, such as a start."""
        return self.chain_rule.coefficients(np.sin(np.arange(1.0, 1 + self.space.size) ** 2))

    def value_at(self, point: Evaluation, accuracy: Accuracy) -> Evaluation:
        coefficients = self.chain_rule.coefficients(point.vector)
        request = BackendRequest(accuracy, coefficients, self.workers, NO_COEFFICIENTS)
        found = self.backend.derivatives(request, point.warm_start).integrals
        value, error = self.backend.total(found.values), self.backend.total_error(found)
        return replace(point, accuracy=accuracy, value=value, error=error, integrals=found)

    def evaluate(
        self,
        vector: Floats,
        accuracy: Accuracy,
        *,
        information: bool,
        scores: bool = False,
        basis: Floats | None = None,
        warm_start: Any = None,
    ) -> Evaluation:
        chain, total, matrix = self.chain_rule, self.backend.total, None
        request = accuracy, chain.coefficients(vector), self.workers, chain.wanted
        found = self.backend.derivatives(BackendRequest(*request, information, scores), warm_start)
        # The basis comes before any sum of squares, so that bad scaling loses no digits.
        along = chain.jacobian(vector) if basis is None else chain.jacobian(vector) @ basis
        with np.errstate(all="ignore"):  # Far from the data these overflow; callers test the value.
            if found.information is not None:
                matrix = along.T @ found.information @ along
                if not chain.is_linear:
                    curvature = chain.curvature(vector, found.gradient)
                    matrix -= curvature if basis is None else basis.T @ curvature @ basis
            return Evaluation(
                vector,
                accuracy,
                total(found.integrals.values),
                self.backend.total_error(found.integrals),
                found.integrals,
                found.gradient @ along,
                matrix,
                None if found.scores is None else found.scores @ along,
                found.warm_start,
                None if found.noise is None else along.T @ found.noise @ along,
            )

    def scaled_coefficients(self, vector: Floats) -> Floats:
        coefficients = self.chain_rule.map.at(self.space.values(vector))
        return coefficients if self.metric is None else self.metric @ coefficients

    def scaled_jacobian(self, vector: Floats) -> Floats:
        return self.chain_rule.full_jacobian(vector, self.metric)

    def over(self, space: ParameterSpace) -> Objective:
        own = self.chain_rule
        return replace(self, chain_rule=ChainRule(own.map, space, own.transform))
