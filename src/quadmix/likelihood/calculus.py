"""Derivatives in the flat vector, from the engine's derivatives in its coefficients."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .._checks import Floats
from ..quadrature.integrals import Integrals
from ..quadrature.schemes import Options
from .integrator import Sums
from .layout import Layout
from .schema import ONE
from .vectors import FlatVector


class Differentiator(Protocol):
    """What derivatives need of an integrator; see Integrator."""

    quadratic: bool
    difference_step: float

    def differentiate(
        self,
        options: Options,
        coefficients: Floats,
        terms: NDArray[np.intc],
        workers: int,
        information: bool,
        scores: bool,
        modes: Any,
    ) -> Sums: ...

    def total(self, by_cluster: Floats) -> float: ...


@dataclass(frozen=True, eq=False)
class Point:
    """The log-likelihood at a vector, with derivatives along the columns of some basis."""

    vector: Floats
    value: float
    error: float
    integrals: Integrals
    gradient: Floats
    information: Floats | None  # by Louis's identity
    scores: Floats | None
    modes: Any  # from which a pass at a nearby vector can start

    @property
    def is_finite(self) -> bool:
        arrays = [self.gradient] if self.information is None else [self.gradient, self.information]
        return bool(np.isfinite(self.value)) and all(np.isfinite(each).all() for each in arrays)


class Calculus:
    """`transform`, if given, takes the coefficients of the outcomes' design columns to those of
    the columns in the integrator's tables.
    """

    def __init__(
        self,
        layout: Layout,
        vector: FlatVector,
        integrator: Differentiator,
        transform: Floats | None = None,
    ) -> None:
        self.layout, self.vector, self.integrator = layout, vector, integrator
        self.transform = transform
        moving = np.zeros(layout.schema.size, dtype=bool)
        moving[vector.places] = moving[list(layout.schema.exponentials.values())] = True
        reached = np.zeros((layout.columns, layout.axes))
        reached.flat[layout.targets[moving[layout.left]]] = 1
        if transform is not None:
            reached = abs(transform) @ reached
        self.places = np.flatnonzero(reached)  # of the engine's terms, among the coefficients
        self.terms = layout.describe(self.places)
        # Loadings, thresholds and a Weibull shape make the coefficients bend with the vector.
        self._constant_jacobian: Floats | None = None
        bends = layout.left.max() >= layout.schema.size - len(layout.schema.exponentials)
        if not (bends or vector.gaps or (layout.right != ONE).any()):
            self._constant_jacobian = self.jacobian(np.zeros(len(vector.names)))

    def full_jacobian(self, vector: Floats, transform: Floats | None) -> Floats:
        """Of all the flattened coefficients, after a transform of the columns."""
        jacobian = self.layout.jacobian(self.vector.values(vector)) @ self.vector.jacobian(vector)
        if transform is None:
            return jacobian
        return (transform @ jacobian.reshape(len(transform), -1)).reshape(jacobian.shape)

    def jacobian(self, vector: Floats) -> Floats:
        """Of the engine's terms."""
        if self._constant_jacobian is not None:
            return self._constant_jacobian
        return self.full_jacobian(vector, self.transform)[self.places]

    def at(
        self,
        vector: Floats,
        options: Options,
        workers: int,
        *,
        information: bool,
        scores: bool = False,
        basis: Floats | None = None,
        modes: Any = None,
    ) -> Point:
        """The basis is applied before any sum of squares is formed, so that a good one loses no
        digits to badly scaled parameters.
        """
        coefficients = self.layout.coefficients(self.vector.values(vector))
        if self.transform is not None:
            coefficients = self.transform @ coefficients
        sums = self.integrator.differentiate(
            options, coefficients, self.terms, workers, information, scores, modes
        )
        along = self.jacobian(vector) if basis is None else self.jacobian(vector) @ basis
        matrix = None
        with np.errstate(all="ignore"):  # far from the data these overflow; callers test the value
            if sums.information is not None:
                matrix = along.T @ sums.information @ along
                if self._constant_jacobian is None:
                    matrix -= self._bending(vector, sums.gradient, basis)
            return Point(
                vector,
                self.integrator.total(sums.integrals.values),
                self.integrator.total(sums.integrals.errors),
                sums.integrals,
                sums.gradient @ along,
                matrix,
                None if sums.scores is None else sums.scores @ along,
                sums.modes,
            )

    def _bending(self, vector: Floats, gradient: Floats, basis: Floats | None) -> Floats:
        slopes = np.zeros((self.layout.columns, self.layout.axes))
        slopes.flat[self.places] = gradient
        flat = (slopes if self.transform is None else self.transform.T @ slopes).ravel()
        inner = self.vector.jacobian(vector)
        by_value = flat @ self.layout.jacobian(self.vector.values(vector))
        bending = inner.T @ self.layout.curvature(flat) @ inner
        bending += self.vector.curvature(inner, by_value)
        return bending if basis is None else basis.T @ bending @ basis

    def gradient_change(
        self, point: Point, step: Floats, options: Options, workers: int, basis: Floats | None
    ) -> Floats:
        vector = point.vector + (step if basis is None else basis @ step)
        moved = self.at(vector, options, workers, information=False, basis=basis, modes=point.modes)
        return moved.gradient - point.gradient

    def difference_information(
        self, point: Point, steps: Floats, options: Options, workers: int, basis: Floats | None
    ) -> Floats:
        """Minus the second derivatives of the value at a fixed order, from its exact gradient.

        Louis's identity holds for the integral, but for a low-order rule only roughly.
        """
        changes = [
            self.gradient_change(point, -step, options, workers, basis)
            - self.gradient_change(point, step, options, workers, basis)
            for step in np.diag(steps)
        ]
        matrix = np.array(changes) / (2 * steps[:, None])
        return (matrix + matrix.T) / 2

    def unit_steps(self, vector: Floats) -> Floats:
        """For each entry of the vector, a step that moves the linear predictors by about 1."""
        outcomes = self.layout.outcomes.values()
        sizes = np.concatenate([np.sqrt(np.mean(each.design**2, axis=1)) for each in outcomes])
        lengths = np.linalg.norm(self.full_jacobian(vector, np.diag(sizes)), axis=0)
        return 1 / np.where(lengths > 0, lengths, 1.0)
