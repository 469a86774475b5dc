"""This module holds some parameters at given values while the others are optimised."""

from collections.abc import Iterable, Mapping

import numpy as np
from scipy.linalg.lapack import dtrtri

from .._checks import Floats
from ..likelihood.objective import Evaluation
from ..spec.space import ParameterSpace
from .conditioning import triangular_root


class FixedParameters:
    """FixedParameters are the `held` ones, by index, and what they leave free.

    Most are entries of the flat vector, which then simply stay put. An SD, a correlation or a later
    threshold is `curved`: it confines the vector to a curved surface. `absent` are the effects
    whose SD is held at 0, and `count` is the number of parameters left to estimate.
    """

    def __init__(self, space: ParameterSpace, held: Mapping[int, float]) -> None:
        self.space, self.held, covariance = space, dict(held), space.covariance
        self.absent = [k for k in range(covariance.count) if held.get(space.sd_index(k)) == 0]
        pairs = dict(zip(covariance.entries, covariance.pairs, strict=True))
        frozen = {entry for entry, pair in pairs.items() if set(pair) & set(self.absent)}
        self.curved: list[int] = []
        for index, value in held.items():
            own = space.all[index]
            if own.is_correlation and (abs(value) == 1 or set(own.effects) & set(self.absent)):
                raise ValueError(
                    f"{own.name} can be held only strictly between -1 and 1, and only if both "
                    "effects vary"
                )
            entries = {index}
            if own.is_sd:
                entries = {entry for entry, (i, _) in pairs.items() if i == own.effects[0]} - frozen
            if own.is_correlation or len(entries) > 1 or index in own.block.dependent_entries:
                self.curved.append(index)
            else:
                frozen |= entries
        self.free = [k for k in range(space.size) if k not in frozen]
        self.count = len(self.free) - len(self.curved)

    def varying(self, effects: Iterable[int]) -> list[int]:
        return [k for k in effects if k not in self.absent]

    def basis(self, jacobian: Floats) -> Floats:
        """Return directions for the free entries that are orthonormal in the objective's metric."""
        basis = np.zeros((jacobian.shape[1], len(self.free)))
        if self.free:
            columns = jacobian[:, self.free]
            sizes = np.linalg.norm(columns, axis=0)
            root = triangular_root(columns, sizes)
            idle = root.diagonal() == 0  # An example is a loading on an effect with no variance.
            basis[self.free] = dtrtri(root + np.diag(np.where(sizes > 0, sizes, 1.0) * idle))[0]
        return basis

    def _misses(self, vector: Floats) -> Floats:
        """Return how far each curved parameter is from its value, on a nearly linear scale."""
        values = self.space.estimates(vector)
        scales = ((k, self.space.all[k].scale) for k in self.curved)
        return np.array([scale.apply(values[k]) - scale.apply(self.held[k]) for k, scale in scales])

    def holds_at(self, vector: Floats) -> bool:
        with np.errstate(all="ignore"):
            return not self.curved or bool(abs(self._misses(vector)).max() < 1e-6)

    def _normals(self, vector: Floats, basis: Floats) -> Floats:
        values, jacobian = self.space.estimates(vector), self.space.estimates_jacobian(vector)
        slopes = [self.space.all[k].scale.slope(values[k]) for k in self.curved]
        normals: Floats = np.array(slopes)[:, None] * jacobian[self.curved] @ basis
        return normals

    def return_to_surface(self, vector: Floats, basis: Floats) -> Floats | None:
        """Return a vector nearby on the surface, or None if Newton's method does not get there."""
        with np.errstate(all="ignore"):
            for _ in range(30 if self.curved else 0):
                misses, normals = self._misses(vector), self._normals(vector, basis)
                if not (np.isfinite(misses).all() and np.isfinite(normals).all()):
                    return None
                step = np.linalg.lstsq(normals, misses)[0]
                vector = vector - basis @ step
                if abs(misses).max() < 1e-6 and abs(step).max() < 1e-7:
                    return vector
        return None if self.curved else vector

    def along_surface(self, point: Evaluation, basis: Floats) -> tuple[Floats, Floats, Floats]:
        """Return orthonormal tangents, and the gradient and Lagrangian's information along them."""
        vector, gradient, information = point.vector, point.gradient, point.information
        assert information is not None
        if not self.curved:
            return np.eye(len(gradient)), gradient, information
        normals = self._normals(vector, basis)
        multipliers = np.linalg.lstsq(normals.T, gradient)[0]
        tangents = np.linalg.svd(normals)[2][len(self.curved) :].T
        step = 1e-5 / max(abs(normals).max(), 1)
        changes = [
            self._normals(vector + shift, basis) - self._normals(vector - shift, basis)
            for shift in step * (basis @ tangents).T
        ]
        curvature = np.reshape([multipliers @ change for change in changes], (-1, len(gradient)))
        curvature = curvature @ tangents / (2 * step)
        reduced = tangents.T @ information @ tangents + (curvature + curvature.T) / 2
        return tangents, gradient @ tangents, reduced
