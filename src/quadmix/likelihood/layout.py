"""How a model's values make the engine's coefficients.

The engine has a coefficient on 1 and on each u[k] for every design column. Each is a sum of
products of two values, which gives every model's derivatives by one chain rule.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from .._checks import Floats, Integers
from .._core.small import sums_of_products
from ..quadrature.mixing import Component
from .outcomes import Outcome
from .parameters import effect_matrix
from .schema import ONE, Schema


class Layout:
    def __init__(self, schema: Schema, outcomes: Mapping[str, Outcome]) -> None:
        self.schema, self.outcomes, self.axes = schema, outcomes, schema.axes
        self.first_columns: dict[str, int] = {}
        self.columns = 0
        for name, outcome in outcomes.items():
            self.first_columns[name] = self.columns
            self.columns += outcome.spans[-1]
        products = [product for name in outcomes for product in self._products(name)]
        self.targets: Integers
        self.left: Integers
        self.right: Integers
        self.targets, self.left, self.right = np.array(products, dtype=np.int64).T
        self._table = np.array([(*divmod(target, self.axes), *pair) for target, *pair in products])

    def _products(self, name: str) -> Iterable[tuple[int, int, int]]:
        """Each product, as its place among the coefficients and the places of its two values."""
        schema, columns, own = self.schema, self.outcomes[name].places, self.schema.outcomes[name]
        dispersion, loadings = schema.places[name, "dispersion"], schema.places[name, "loadings"]
        alpha = loadings[0] if own.source is not None else ONE

        def targets(role: str) -> list[int]:
            return [(self.first_columns[name] + column) * self.axes for column in columns[role]]

        for role, places in (
            ("x", schema.places[name, "coef"]),
            ("dispersion", dispersion),
            ("log shape", dispersion),
            ("shape", [schema.exponentials[place] for place in dispersion]),
            ("thresholds", [*schema.places[name, "thresholds"]] * 2),  # upper bounds, then lower
            ("zero", schema.places[name, "zero_coef"]),
            ("current offset", [alpha]),
            ("unit", [ONE] * len(columns["unit"])),
        ):
            if role in columns:
                for target, place in zip(targets(role), places, strict=True):
                    yield target, place, ONE
        if own.source is not None:
            source = schema.places[own.source, "coef"]
            for target, place in zip(targets("current x"), source, strict=True):
                yield target, place, alpha
        random = targets("z")
        for effect in range(len(schema.effects)):
            loaded = own.association == "loadings"
            target, scale = (random[0], loadings[effect]) if loaded else (random[effect], alpha)
            for axis in range(self.axes):
                yield target + axis, schema.effect_place(effect, axis), scale

    def coefficients(self, values: Floats) -> Floats:
        """An array (design columns, 1 + effects)."""
        return sums_of_products(self._table, values, self.columns, self.axes)

    def coefficients_under(self, values: Floats, component: Component) -> Floats:
        """The same for one component of a mixing law, whose u may have fewer dimensions."""
        values, axes = values.copy(), 1 + component.factor.shape[1]
        matrix = effect_matrix(self.schema, values)
        matrix[:, 0], matrix[:, 1:axes] = component.mean, component.factor
        return sums_of_products(self._table, values, self.columns, axes)

    def jacobian(self, values: Floats) -> Floats:
        """Of the flattened coefficients in the values."""
        jacobian = np.zeros((self.columns * self.axes, len(values)))
        np.add.at(jacobian, (self.targets, self.left), values[self.right])
        np.add.at(jacobian, (self.targets, self.right), values[self.left])
        return jacobian

    def curvature(self, slopes: Floats) -> Floats:
        """The second derivatives in the values of slopes . coefficients."""
        half = np.zeros((self.schema.size, self.schema.size))
        np.add.at(half, (self.left, self.right), slopes[self.targets])
        return half + half.T

    def describe(self, places: Integers) -> NDArray[np.intc]:
        """Flat places among the coefficients as rows of (block, column, predictor, axis)."""
        columns = [
            (block, column, predictor)
            for block, outcome in enumerate(self.outcomes.values())
            for predictor in range(3)
            for column in range(outcome.spans[predictor], outcome.spans[predictor + 1])
        ]
        rows = [(*columns[place // self.axes], place % self.axes) for place in places.tolist()]
        return np.array(rows, dtype=np.intc)
