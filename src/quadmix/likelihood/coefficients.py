"""This module makes the engine's coefficients from a model's values, and differentiates them.

Every coefficient is a sum of products of two values, so one chain rule serves every model.
"""

from collections.abc import Mapping

import numpy as np

from .._checks import Floats, aligned
from .._core.records import COEFFICIENT, PRODUCT
from .._core.small_arrays import sums_of_products
from ..quadrature.mixing import MixingComponent
from ..spec.space import ONE, ParameterSpace
from .design import FAMILY, ColumnLayout


class CoefficientMap:
    """A CoefficientMap gives the coefficients of some design columns on 1 and on each u[k].

    The result is an array (`columns`, `axes`), in which each outcome has the rows in `slices`.
    """

    def __init__(self, space: ParameterSpace, layouts: Mapping[str, ColumnLayout]) -> None:
        self.space, self.layouts, self.axes = space, layouts, 1 + space.covariance.count
        self.slices: dict[str, slice] = {}
        self.columns, products = 0, []
        for name, (indices, offsets, _) in layouts.items():
            first, self.columns = self.columns, self.columns + offsets[-1]
            self.slices[name] = slice(first, self.columns)
            for key, column, axis, left, right in space.products(name):
                if key in indices:
                    products.append((first + indices[key][column], axis, left, right))
            for coefficient, left in ("", ONE), *space.family_indices(name):
                own = indices.get((FAMILY, coefficient), ())
                products += [(first + column, 0, left, ONE) for column in own]
        self.products = np.array(products, dtype=PRODUCT)

    def at(self, values: Floats) -> Floats:
        return sums_of_products(aligned(self.products), values, self.columns, self.axes)

    def under(self, values: Floats, component: MixingComponent) -> Floats:
        """Return them for one component of a mixing law, whose u may have fewer dimensions."""
        values, axes = values.copy(), 1 + component.cholesky.shape[1]
        matrix = self.space.covariance.matrix(values)
        matrix[:, 0], matrix[:, 1:axes] = component.mean, component.cholesky
        return sums_of_products(aligned(self.products), values, self.columns, axes)


class ChainRule:
    """A ChainRule carries derivatives in the engine's coefficients to the flat vector of `space`.

    `transform`, if given, takes the coefficients of the outcomes' design columns to those of the
    columns that the backend has. `wanted` lists the ones of those that depend on the vector.
    """

    def __init__(
        self, coefficients: CoefficientMap, space: ParameterSpace, transform: Floats | None = None
    ) -> None:
        self.map, self.space, self.transform = coefficients, space, transform
        products, axes = coefficients.products, coefficients.axes
        self._targets = products["row"] * axes + products["column"]
        self._left, self._right = products["left"], products["right"]
        # A value varies unless it is 1, the mean of an effect, or an entry of the root that is 0.
        varies = np.arange(space.value_count) < space.covariance.value_slice.start
        varies[ONE], varies[space.value_indices] = False, True
        reached = np.zeros((coefficients.columns, axes))
        reached.flat[self._targets[varies[self._left]]] = 1
        if transform is not None:
            reached = abs(transform) @ reached
        self._indices = np.flatnonzero(reached)
        columns = [
            (block, column, slot)
            for block, layout in enumerate(coefficients.layouts.values())
            for slot in range(3)
            for column in range(*layout.offsets[slot : slot + 2])
        ]
        wanted = [(*columns[k // axes], k % axes) for k in self._indices.tolist()]
        self.wanted = np.array(wanted, dtype=COEFFICIENT)
        # Associations, and exponentials that reach the engine, make the coefficients nonlinear.
        exponentials = {k for own in space.transformed for k in own.exponentials}
        self.is_linear = (self._right == ONE).all() and exponentials.isdisjoint(self._left.tolist())
        if self.is_linear:
            self._constant = self.full_jacobian(np.zeros(space.size), transform)[self._indices]

    def coefficients(self, vector: Floats) -> Floats:
        found = self.map.at(self.space.values(vector))
        return found if self.transform is None else self.transform @ found

    def _by_values(self, vector: Floats) -> Floats:
        values = self.space.values(vector)
        jacobian = np.zeros((self.map.columns * self.map.axes, len(values)))
        np.add.at(jacobian, (self._targets, self._left), values[self._right])
        np.add.at(jacobian, (self._targets, self._right), values[self._left])
        return jacobian

    def full_jacobian(self, vector: Floats, transform: Floats | None) -> Floats:
        """Return the derivatives of all the coefficients, flattened, after some transform."""
        jacobian = self._by_values(vector) @ self.space.jacobian(vector)
        if transform is None:
            return jacobian
        return (transform @ jacobian.reshape(len(transform), -1)).reshape(jacobian.shape)

    def jacobian(self, vector: Floats) -> Floats:
        """Return the derivatives of the wanted coefficients."""
        if self.is_linear:
            return self._constant
        return self.full_jacobian(vector, self.transform)[self._indices]

    def curvature(self, vector: Floats, gradient: Floats) -> Floats:
        """Return the second derivatives of ``gradient . wanted coefficients``."""
        slopes = np.zeros((self.map.columns, self.map.axes))
        slopes.flat[self._indices] = gradient
        flat = (slopes if self.transform is None else self.transform.T @ slopes).ravel()
        half, inner = np.zeros((self.space.value_count,) * 2), self.space.jacobian(vector)
        np.add.at(half, (self._left, self._right), flat[self._targets])
        by_values = flat @ self._by_values(vector)
        return inner.T @ (half + half.T) @ inner + self.space.curvature(inner, by_values)
