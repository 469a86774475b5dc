"""Derivatives in the flat vector, from the engine's derivatives in its coefficients."""

from dataclasses import dataclass

import numpy as np

from .._checks import Floats
from ..quadrature.integrals import Integrals
from ..quadrature.schemes import Options, normal_scheme
from .integrator import Integrator
from .vectors import FlatVector, Terms


@dataclass(frozen=True, eq=False)
class Point:
    """The log-likelihood at a vector, with derivatives along the columns of some basis."""

    vector: Floats
    value: float
    integrals: Integrals
    gradient: Floats
    information: Floats | None  # by Louis's identity
    scores: Floats | None
    modes: Floats


class Calculus:
    """`transform`, if given, takes the coefficients of the outcomes' design columns to those of
    the columns in the integrator's tables.
    """

    def __init__(
        self, vector: FlatVector, integrator: Integrator, transform: Floats | None = None
    ) -> None:
        self.vector, self.integrator, self.transform = vector, integrator, transform
        layout = vector.layout
        reached = np.zeros((layout.columns, layout.axes))
        reached.flat[vector.reach()] = 1
        if transform is not None:
            reached = abs(transform) @ reached
        self.terms = Terms.at(layout, np.flatnonzero(reached))
        # Without loadings or thresholds the coefficients are linear in the vector.
        self.linear = not (layout.right.any() or vector.thresholds)
        self._origin_jacobian = self.jacobian(np.zeros(len(vector.names)), again=True)

    def jacobian(self, vector: Floats, again: bool = False) -> Floats:
        """Of the engine's terms."""
        if self.linear and not again:
            return self._origin_jacobian
        jacobian = self.vector.jacobian(vector)
        if self.transform is not None:
            by_column = self.transform @ jacobian.reshape(len(self.transform), -1)
            jacobian = by_column.reshape(jacobian.shape)
        return jacobian[self.terms.places]

    def at(
        self,
        vector: Floats,
        options: Options,
        workers: int,
        *,
        information: bool,
        scores: bool = False,
        basis: Floats | None = None,
        modes: Floats | None = None,
    ) -> Point:
        """`modes` are where the searches start. The basis is applied before any sum of squares
        is formed, so a good one loses no digits to badly scaled parameters.
        """
        layout, integrator = self.vector.layout, self.integrator
        coefficients = layout.coefficients(self.vector.values(vector))
        if self.transform is not None:
            coefficients = self.transform @ coefficients
        effects = len(layout.effects)
        # A Gaussian model's scores are quadratic in u, so order 3 integrates their squares.
        exact_order = (3 if information else 2) if integrator.blocks.quadratic else None
        modes = np.zeros((integrator.clusters, effects)) if modes is None else modes.copy()
        sums = integrator.differentiate(
            normal_scheme(options, effects, exact_order),
            coefficients,
            self.terms.table,
            workers,
            information=information,
            scores=scores,
            modes=modes,
        )
        jacobian = self.jacobian(vector)
        along = jacobian if basis is None else jacobian @ basis
        matrix = None
        with np.errstate(all="ignore"):  # far from the data these overflow; callers test the value
            if sums.information is not None:
                matrix = along.T @ sums.information @ along
                if not self.linear:
                    bending = self._bending(vector, sums.gradient, jacobian)
                    matrix -= bending if basis is None else basis.T @ bending @ basis
            return Point(
                vector,
                integrator.total(sums.integrals.values),
                sums.integrals,
                sums.gradient @ along,
                matrix,
                None if sums.scores is None else sums.scores @ along,
                modes,
            )

    def _bending(self, vector: Floats, gradient: Floats, jacobian: Floats) -> Floats:
        layout = self.vector.layout
        slopes = np.zeros((layout.columns, layout.axes))
        slopes.flat[self.terms.places] = gradient
        if self.transform is not None:
            slopes = self.transform.T @ slopes
        return self.vector.curvature(vector, slopes.ravel(), gradient @ jacobian)

    def difference_information(
        self, vector: Floats, options: Options, workers: int, basis: Floats | None = None
    ) -> Floats:
        """Minus the second derivatives of the value at a fixed order, from its exact gradient.

        Louis's identity holds for the integral, and for a low-order rule only roughly.
        """
        directions = np.eye(len(vector)) if basis is None else basis
        centre = self.at(vector, options, workers, information=False)
        # Each step moves eta by about 1e-5 in the mean square.
        steps = 1e-5 / self._sensitivities(vector, directions)

        def gradient(step: Floats) -> Floats:
            return self.at(
                vector + step, options, workers, information=False, basis=basis, modes=centre.modes
            ).gradient

        columns = [
            (gradient(-step * direction) - gradient(step * direction)) / (2 * step)
            for step, direction in zip(steps, directions.T, strict=True)
        ]
        return (np.array(columns) + np.transpose(columns)) / 2

    def _sensitivities(self, vector: Floats, directions: Floats) -> Floats:
        layout = self.vector.layout
        sizes = np.concatenate(
            [np.sqrt(np.mean(outcome.design**2, axis=1)) for outcome in layout.outcomes.values()]
        )
        moves = self.vector.jacobian(vector) * np.repeat(sizes, layout.axes)[:, None]
        lengths = np.linalg.norm(moves @ directions, axis=0)
        return np.where(lengths > 0, lengths, 1.0)
