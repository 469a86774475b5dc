"""This module defines what a backend must do, and the records that it returns.

A backend works with the engine's `coefficients`, an array (design columns, 1 + effects) that has
each column's coefficient on 1 and on each entry of a standard normal u.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._checks import Floats
from ..._core.records import COEFFICIENT
from ..._core.small_arrays import weighted_sum
from ...quadrature.integrals import Integrals
from ...quadrature.mixing import MixingComponent
from .accuracy import Accuracy

NO_COEFFICIENTS = np.empty(0, dtype=COEFFICIENT)


class BackendRequest(NamedTuple):
    """A BackendRequest says at which coefficients to integrate, how well, and on how many threads.

    Derivatives are taken in the `wanted` coefficients, and may include `information` and `scores`.
    """

    accuracy: Accuracy
    coefficients: Floats
    workers: int
    wanted: Any = None
    information: bool = False
    scores: bool = False

    @property
    def effects(self) -> int:
        return len(self.coefficients.T) - 1


class CoefficientDerivatives(NamedTuple):
    """CoefficientDerivatives answer such a request. All but `scores` include the clusters' weights.

    A later request at nearby coefficients is faster if it is given the `warm_start`. `noise` is the
    covariance of the gradient's error, if the backend estimates that.
    """

    integrals: Integrals
    gradient: Floats
    information: Floats | None
    scores: Floats | None
    warm_start: Any
    noise: Floats | None = None

    @classmethod
    def zero(cls, request: BackendRequest, integrals: Integrals) -> "CoefficientDerivatives":
        count = len(request.wanted)
        information = np.zeros((count, count)) if request.information else None
        scores = np.zeros((len(integrals.values), count)) if request.scores else None
        return cls(integrals, np.zeros(count), information, scores, None)


class WorkingModel(NamedTuple):
    """A WorkingModel takes each row's log density as a quadratic in eta, about the modes.

    With w the working weights, `scores` has the slope in each design column's coefficient, and
    `products` has the sums of w times two columns; both include the clusters' weights. `by_cluster`
    has the same for the column of each effect, as an array (effects, columns and then the score,
    finest clusters). `modes` has the u of every grouping, for each of those clusters.
    """

    scores: Floats
    products: Floats
    by_cluster: Floats
    modes: Floats


class Backend(ABC):
    """A Backend integrates the effects out of a model's rows. This part is all that a fit needs."""

    is_exact: bool  # The log densities are quadratic in the effects, so no rule has any error.
    difference_step: float  # Differences of its gradient take this step in the linear predictors.
    weights: Floats | None = None  # There is one for each independent cluster.

    @abstractmethod
    def derivatives(self, request: BackendRequest, warm_start: Any) -> CoefficientDerivatives:
        """Return the log-likelihood of each independent cluster, with the derivatives asked for."""

    def total(self, by_cluster: Floats) -> float:
        return weighted_sum(np.ascontiguousarray(by_cluster, dtype=np.float64), self.weights)

    def total_errors(self, integrals: Integrals) -> tuple[float, float]:
        """Return the total error of the grids, which are biased, and of the independent samples."""
        if not np.count_nonzero(integrals.sampled):
            return self.total(integrals.errors), 0.0
        squares = np.where(integrals.sampled, integrals.errors**2, 0)
        squares *= 1 if self.weights is None else self.weights
        return self.total(np.where(integrals.sampled, 0, integrals.errors)), self.total(
            squares
        ) ** 0.5

    def total_error(self, integrals: Integrals) -> float:
        return sum(self.total_errors(integrals))

    def stages(self, coefficients: Floats) -> "Sequence[Backend]":
        """Return backends for a two-stage fit, or none if a fit would not gain by starting so.

        The first has the Gaussian rows alone. The second differentiates only the other rows.
        """
        return ()

    def directions(self, coefficients: Floats) -> tuple[int, ...]:
        """Return the most dimensions that the automatic rule needs, at each level that has one."""
        return () if self.is_exact else (coefficients.shape[1] - 1,)


class LocalBackend(Backend):
    """A LocalBackend has its rows in this process, and so can also give results by cluster."""

    @abstractmethod
    def integrate(
        self, request: BackendRequest, law: MixingComponent, posterior: bool
    ) -> Integrals:
        """Return each cluster's log-likelihood, and on request its posterior for the effects."""

    @abstractmethod
    def with_designs(self, designs: Sequence[Floats | None]) -> "LocalBackend":
        """Return the backend with other design columns for the outcomes that are not None."""


class HierarchicalBackend(LocalBackend):
    """In a HierarchicalBackend each of the finest clusters has one value of every effect."""

    @abstractmethod
    def expect(self, request: BackendRequest) -> tuple[Integrals, Floats]:
        """Return the integrals, and the posterior mean of the likelihood of each query."""

    @abstractmethod
    def sample_effects(
        self, request: BackendRequest, posterior: Integrals, draws: int, rng: np.random.Generator
    ) -> Floats:
        """Return posterior draws of u, as an array (draws, finest clusters, effects).

        `posterior` has the moments of u, as `integrate` gives them.
        """

    @abstractmethod
    def working_model(
        self, request: BackendRequest, columns: Floats, warm_start: Any
    ) -> WorkingModel:
        """Each row of `columns` combines the design columns into that of one effect."""
