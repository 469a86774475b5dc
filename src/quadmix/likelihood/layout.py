"""How a model's parameters make the engine's coefficients.

The parameters are gathered in one array of *values*: the number 1, each outcome's parameters, then
the matrix [mean | factor] that gives the effects from (1, u). The engine has a coefficient on 1
and on each u[k] for every design column, and each is a sum of products of two values.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from .._checks import Floats, Integers
from ..quadrature.mixing import Component
from .outcomes import Outcome
from .parameters import ROLES, Parameters, checked_values, given_for, role_names

_ONE = 0


class Layout:
    def __init__(self, outcomes: Mapping[str, Outcome], effects: tuple[str, ...]) -> None:
        self.outcomes, self.effects = outcomes, effects
        self.names = {name: role_names(outcome, effects) for name, outcome in outcomes.items()}
        self.places: dict[tuple[str, str], range] = {}
        self.first_columns: dict[str, int] = {}
        self.size, self.columns = 1, 0
        for name, outcome in outcomes.items():
            self.first_columns[name] = self.columns
            self.columns += outcome.spans[-1]
            for role, names in self.names[name].items():
                self.places[name, role] = range(self.size, self.size + len(names))
                self.size += len(names)
        self.first_effect, self.axes = self.size, len(effects) + 1
        self.size += len(effects) * self.axes

        products = [product for name in outcomes for product in self._products(name)]
        self.targets: Integers
        self.left: Integers
        self.right: Integers
        self.targets, self.left, self.right = np.array(products).T

    def effect_place(self, effect: int, axis: int) -> int:
        return self.first_effect + effect * self.axes + axis

    def _products(self, name: str) -> Iterable[tuple[int, int, int]]:
        """Each product, as its place among the coefficients and the places of its two values."""
        outcome = self.outcomes[name]

        def targets(role: str) -> list[int]:
            first = self.first_columns[name]
            return [(first + column) * self.axes for column in outcome.places.get(role, ())]

        values = {role: list(self.places[name, role]) for role in ROLES}
        for role, places in (
            ("x", values["coef"]),
            ("dispersion", values["dispersion"]),
            ("thresholds", values["thresholds"] * 2),  # as upper bounds, then as lower ones
            ("zero", values["zero_coef"]),
        ):
            for target, place in zip(targets(role), places, strict=True):
                yield target, place, _ONE
        for target in targets("unit"):
            yield target, _ONE, _ONE
        random = targets("z")
        for effect in range(len(self.effects)):
            target = random[0 if outcome.association else effect]
            loading = values["loadings"][effect] if outcome.association else _ONE
            for axis in range(self.axes):
                yield target + axis, self.effect_place(effect, axis), loading

    def gather(self, params: Parameters) -> Floats:
        """The checked values, with zeros for those of the effects."""
        values = np.zeros(self.size)
        values[_ONE] = 1
        for role in ROLES:
            given = given_for(params, role, self.outcomes)
            for name, outcome in self.outcomes.items():
                places, names = self.places[name, role], self.names[name][role]
                if names or given.get(name) is not None:
                    label = f"{role}[{name!r}]" if name else role
                    checked = checked_values(role, label, given.get(name), names, outcome)
                    values[places.start : places.stop] = checked
        return values

    def effect_matrix(self, values: Floats) -> Floats:
        """A view of [mean | factor]."""
        return values[self.first_effect :].reshape(-1, self.axes)

    def coefficients(self, values: Floats) -> Floats:
        """An array (design columns, 1 + effects)."""
        terms = values[self.left] * values[self.right]
        sums = np.bincount(self.targets, terms, self.columns * self.axes)
        return sums.reshape(self.columns, self.axes).astype(np.float64, copy=False)

    def coefficients_under(self, values: Floats, component: Component) -> Floats:
        """The same for one component of a mixing law, whose u may have fewer dimensions."""
        values, axes = values.copy(), 1 + component.factor.shape[1]
        matrix = self.effect_matrix(values)
        matrix[:, 0], matrix[:, 1:axes] = component.mean, component.factor
        return self.coefficients(values)[:, :axes]
