"""The coordinates in which a search moves.

The likelihood depends on the factor A only through A A', so turning A changes nothing. The triangle
is the cheapest way to rule turns out. But where a later effect hardly varies, some moves of the
triangle are nearly turns, and the likelihood is a narrow curved valley. A square factor that moves
at right angles to the turns has no such valley.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import null_space, orth, rq

from .._checks import Floats
from ..likelihood.calculus import Calculus
from ..likelihood.vectors import FlatVector
from .quantities import Quantities
from .restrictions import Restrictions


@dataclass(frozen=True, eq=False)
class Chart:
    """`metric` takes the design's coefficients to those of orthonormal columns, and the columns
    of `basis` are the directions of the vector that are open.
    """

    calculus: Calculus
    metric: Floats
    restrictions: Restrictions
    basis: Floats

    @classmethod
    def at(
        cls, vector: Floats, calculus: Calculus, metric: Floats, restrictions: Restrictions
    ) -> "Chart":
        basis = restrictions.basis(calculus.full_jacobian(vector, metric))
        return cls(calculus, metric, restrictions, basis)

    def without_factor(self) -> "Chart":
        """The chart in which the covariance of the effects stays as it is."""
        moves_factor = self.basis[self.calculus.vector.first_factor :].any(axis=0)
        return replace(self, basis=self.basis[:, ~moves_factor])

    def coefficients(self, vector: Floats) -> Floats:
        """An array (orthonormal columns, 1 + effects)."""
        return self.metric @ self.calculus.layout.coefficients(self.calculus.vector.values(vector))

    def spread(self, vector: Floats) -> float:
        """The root mean square of the random part of the linear predictors."""
        return float(np.linalg.norm(self.coefficients(vector)[:, 1:]))

    def sizes(self, vector: Floats) -> Floats:
        """How far a change of 1 in each entry of the vector moves the linear predictors."""
        sizes: Floats = np.linalg.norm(self.calculus.full_jacobian(vector, self.metric), axis=0)
        return sizes

    def moves(self, vector: Floats) -> Floats:
        """How each direction of the basis changes the flattened coefficients."""
        return self.calculus.full_jacobian(vector, self.metric) @ self.basis

    def _turns(self, vector: Floats) -> Floats:
        """Orthonormal changes of the flattened coefficients that only turn the factor."""
        coefficients, absent = self.coefficients(vector), set(self.restrictions.absent)
        pairs = [(i, j) for i, j in self.calculus.vector.pairs if i < j and not absent & {i, j}]
        turns = np.zeros((*coefficients.shape, len(pairs)))
        for k, (i, j) in enumerate(pairs):
            turns[:, 1 + i, k], turns[:, 1 + j, k] = coefficients[:, 1 + j], -coefficients[:, 1 + i]
        turns = turns.reshape(coefficients.size, len(pairs))
        return orth(turns) if turns.any() else turns[:, :0]

    def real_shares(self, vector: Floats, directions: Floats) -> Floats:
        """The share of each direction's squared length that changes the model, being no turn."""
        moves = self.moves(vector) @ directions
        turning = np.square(self._turns(vector).T @ moves).sum(axis=0)
        shares: Floats = 1 - turning / np.maximum(np.square(moves).sum(axis=0), 1e-300)
        return shares

    def least_real_share(self, vector: Floats) -> float:
        """Of any direction."""
        turns = self._turns(vector)
        if not turns.size:
            return 1.0
        return 1 - float(np.linalg.norm(turns.T @ orth(self.moves(vector)), 2)) ** 2

    def squared(self, vector: Floats) -> tuple["Chart", Floats]:
        """The chart of a square factor about this vector, and the vector in it."""
        own, quantities = self.calculus, self.restrictions.quantities
        flat = FlatVector(own.vector.schema, square=True)
        wider = Quantities(flat)
        held = {wider.index[quantities.names[k]]: v for k, v in self.restrictions.held.items()}
        vector = flat.with_factor(vector, own.vector.factor(vector))
        calculus = Calculus(own.layout, flat, own.integrator, own.transform)
        chart = Chart.at(vector, calculus, self.metric, Restrictions(wider, held))
        across = null_space(chart._turns(vector).T @ chart.moves(vector))
        return replace(chart, basis=chart.basis @ across), vector

    def adopt(self, other: "Chart", vector: Floats) -> Floats:
        """The triangular vector of the same model as a vector of another chart."""
        factor = other.calculus.vector.factor(vector)
        for block in self.calculus.vector.schema.blocks:
            if varying := [k for k in block if k not in self.restrictions.absent]:
                factor[np.ix_(varying, varying)] = rq(factor[np.ix_(varying, varying)], mode="r")
        return self.calculus.vector.with_factor(vector, factor)
