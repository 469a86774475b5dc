"""Parameters held fixed, and the coordinates in which the others are optimised."""

from collections.abc import Mapping

import numpy as np
from scipy.linalg.lapack import dtrtri

from .._checks import Floats
from .conditioning import triangular_root
from .quantities import Quantities


class Restrictions:
    """Most held quantities are entries of the flat vector, which then simply stay put. An SD, a
    correlation or a later threshold confines the vector to a curved surface.
    """

    def __init__(self, quantities: Quantities, held: Mapping[int, float]) -> None:
        self.quantities, self.held = quantities, dict(held)
        flat, random = quantities.vector, range(len(quantities.places), len(quantities.all))
        self.absent = [
            quantities.all[k].place[0]
            for k in random
            if quantities.all[k].role == "sd" and held.get(k) == 0
        ]
        factor_entries = {flat.first_factor + k: pair for k, pair in enumerate(flat.pairs)}
        frozen = {k for k, pair in factor_entries.items() if set(pair) & set(self.absent)}
        self.curved: list[int] = []
        for index, value in held.items():
            quantity = quantities.all[index]
            if quantity.role == "cor" and (
                abs(value) == 1 or set(quantity.place) & set(self.absent)
            ):
                raise ValueError(
                    f"{quantity.name} can be held only strictly between -1 and 1, and only if both "
                    "effects vary"
                )
            if quantity.role == "sd":
                row = {k for k, (i, _) in factor_entries.items() if i == quantity.place[0]} - frozen
                if len(row) <= 1:
                    frozen |= row
                    continue
            elif quantity.role != "cor" and index not in flat.gaps:
                frozen.add(index)
                continue
            self.curved.append(index)
        self.free = [k for k in range(len(flat.names)) if k not in frozen]
        self.count = len(self.free) - len(self.curved)

    def basis(self, jacobian: Floats) -> Floats:
        """Directions for the free entries, each moving the orthonormal coefficients by 1."""
        basis = np.zeros((jacobian.shape[1], len(self.free)))
        if self.free:
            columns = jacobian[:, self.free]
            sizes = np.linalg.norm(columns, axis=0)
            root = triangular_root(columns, sizes)
            idle = root.diagonal() == 0  # as is a loading on an effect that does not vary
            basis[self.free] = dtrtri(root + np.diag(np.where(sizes > 0, sizes, 1.0) * idle))[0]
        return basis

    def _misses(self, vector: Floats) -> Floats:
        """How far each curved quantity is from its value, on a scale where it is nearly linear."""
        values = self.quantities.values(vector)
        scales = ((k, self.quantities.all[k].scale) for k in self.curved)
        return np.array([scale.apply(values[k]) - scale.apply(self.held[k]) for k, scale in scales])

    def holds_at(self, vector: Floats) -> bool:
        with np.errstate(all="ignore"):
            return not self.curved or bool(abs(self._misses(vector)).max() < 1e-6)

    def _normals(self, vector: Floats, basis: Floats) -> Floats:
        values, jacobian = self.quantities.values(vector), self.quantities.jacobian(vector)
        slopes = [self.quantities.all[k].scale.slope(values[k]) for k in self.curved]
        normals: Floats = np.array(slopes)[:, None] * jacobian[self.curved] @ basis
        return normals

    def return_to_surface(self, vector: Floats, basis: Floats) -> Floats | None:
        """By Newton's method; None if it does not get there."""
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

    def along_surface(
        self, vector: Floats, basis: Floats, gradient: Floats, information: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Orthonormal tangents, and along them the gradient and the Lagrangian's information."""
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
        bending = np.reshape([multipliers @ change for change in changes], (-1, len(gradient)))
        bending = bending @ tangents / (2 * step)
        reduced = tangents.T @ information @ tangents + (bending + bending.T) / 2
        return tangents, gradient @ tangents, reduced
