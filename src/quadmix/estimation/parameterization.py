"""This module defines the coordinates in which a search moves.

The likelihood depends on the root A of the covariance only through A A', so rotating A changes
nothing. A triangular A is the cheapest way to rule rotations out. But where a later effect hardly
varies, some moves of the triangle are nearly rotations, and the likelihood is a narrow curved
valley. A square A that moves at right angles to the rotations has no such valley.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import null_space, orth, rq

from .._checks import Booleans, Floats
from ..likelihood.objective import Objective
from ..spec.space import ParameterSpace
from .constraints import FixedParameters
from .trust_region import SHORT_MOVE

_SLIGHT_SD = 0.125  # This is on the scale of a linear predictor.
MERE_ROTATION = 1e-3  # A move that changes the model by a smaller share says nothing about it.


@dataclass(frozen=True, eq=False)
class Parameterization:
    """A Parameterization has the directions in which the vector may move as columns of `basis`."""

    objective: Objective
    fixed: FixedParameters
    basis: Floats

    @classmethod
    def at(cls, vector: Floats, objective: Objective, fixed: FixedParameters) -> "Parameterization":
        return cls(objective, fixed, fixed.basis(objective.scaled_jacobian(vector)))

    def with_covariance_held(self) -> "Parameterization":
        moves_covariance = self.basis[self.fixed.space.first_random :].any(axis=0)
        return replace(self, basis=self.basis[:, ~moves_covariance])

    def _moves(self, vector: Floats) -> Floats:
        """Return how each direction of the basis changes the flattened, scaled coefficients."""
        return self.objective.scaled_jacobian(vector) @ self.basis

    def _rotations(self, vector: Floats) -> Floats:
        """Return orthonormal changes of those coefficients that only rotate the root."""
        coefficients, absent = self.objective.scaled_coefficients(vector), set(self.fixed.absent)
        every = self.fixed.space.covariance.pairs
        pairs = [(1 + i, 1 + j) for i, j in every if i < j and not absent & {i, j}]
        rotations = np.zeros((*coefficients.shape, len(pairs)))
        for k, (i, j) in enumerate(pairs):
            rotations[:, i, k], rotations[:, j, k] = coefficients[:, j], -coefficients[:, i]
        rotations = rotations.reshape(coefficients.size, len(pairs))
        return orth(rotations) if rotations.any() else rotations[:, :0]

    def effective_shares(self, vector: Floats, directions: Floats) -> Floats:
        """Return the share of each direction's squared length that is not a rotation."""
        moves = self._moves(vector) @ directions
        rotating = np.square(self._rotations(vector).T @ moves).sum(axis=0)
        shares: Floats = 1 - rotating / np.maximum(np.square(moves).sum(axis=0), 1e-300)
        return shares

    def moves_slight_variance(self, vector: Floats, directions: Floats) -> Booleans:
        """Mark the directions that move the root, yet hardly the law of the linear predictors.

        A loading on an effect that does not vary moves neither, and so is not marked.
        """
        coefficients = self.objective.scaled_coefficients(vector)
        moves = (self._moves(vector) @ directions).T.reshape(-1, *coefficients.shape)
        half = moves[:, :, 1:] @ coefficients[:, 1:].T
        changes = np.concatenate([moves[:, :, :1], half + half.swapaxes(1, 2)], axis=2)
        of_root, of_law = (np.linalg.norm(each, axis=(1, 2)) for each in (moves, changes))
        marked: Booleans = (of_root > 0.5) & (of_law < 2 * _SLIGHT_SD)
        return marked

    def least_effective_share(self, vector: Floats) -> float:
        """Return the smallest such share that any combination of the directions has."""
        rotations = self._rotations(vector)
        if not rotations.size:
            return 1.0
        return 1 - float(np.linalg.norm(rotations.T @ orth(self._moves(vector)), 2)) ** 2

    def to_square(self, vector: Floats) -> tuple["Parameterization", Floats]:
        """Return the parameterization by a square root near this vector, and the vector in it."""
        space = self.fixed.space
        wider = ParameterSpace(space.spec, square=True)
        held = {wider.index[space.names[k]]: value for k, value in self.fixed.held.items()}
        vector = wider.covariance.with_root(vector, space.covariance.root(vector))
        square = self.at(vector, self.objective.over(wider), FixedParameters(wider, held))
        across = null_space(square._rotations(vector).T @ square._moves(vector))
        return replace(square, basis=square.basis @ across), vector

    def apart_from_rotations(self, vector: Floats, changes: Floats) -> Floats:
        """Return the moves along the basis that make these changes of the scaled coefficients."""
        both = np.hstack([self._moves(vector), self._rotations(vector)])
        return np.asarray(np.linalg.lstsq(both, changes, rcond=1e-10)[0][: self.basis.shape[1]])

    def from_square(
        self, square: "Parameterization", vector: Floats, is_negligible: Callable[[Floats], bool]
    ) -> tuple[Floats, Floats]:
        """Return the triangular vector of the same model as a vector of that parameterization.

        Return also how each direction of this basis moves along that one. Principal components of
        the effects are dropped if the move along that basis which removes them `is_negligible`.
        """
        root, scaled = (
            square.fixed.space.covariance.root(vector),
            square.objective.scaled_coefficients(vector),
        )
        rotation = np.eye(scaled.shape[1])
        for term in self.fixed.space.spec.random_terms:
            if not (own := self.fixed.varying(term.effects)):
                continue
            columns = np.add(own, 1)
            components = np.linalg.svd(scaled[:, columns])[2][::-1]
            dropped, change = 0, np.zeros_like(scaled)
            for each in components if not self.fixed.curved else ():
                change[:, columns] += np.outer(scaled[:, columns] @ each, each)
                if np.linalg.norm(change) > SHORT_MOVE or not is_negligible(
                    square.apart_from_rotations(vector, change.ravel())
                ):
                    break
                dropped += 1
            triangle = np.zeros((len(own), len(own)))
            if dropped < len(own):
                kept = root[np.ix_(own, own)] @ components[dropped:].T
                triangle[:, dropped:], turn = rq(kept)
                components = np.concatenate([components[:dropped], turn @ components[dropped:]])
            root[np.ix_(own, own)], rotation[np.ix_(columns, columns)] = triangle, components
        found = self.fixed.space.covariance.with_root(vector, root)
        changes = rotation.T @ self._moves(found).reshape(*scaled.shape, -1)
        return found, square.apart_from_rotations(vector, changes.reshape(scaled.size, -1))
