"""This module defines the ways in which an outcome can use the random effects of other outcomes.

The engine has a coefficient on 1, and one on each standard normal u[k], for every design column.
Each of these is a sum of products of two of the model's values, which `ParameterSpace` numbers.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from ..data.rows import MEAN

CURRENT_VALUE = "current_value"  # This names both an association and the predictor that it reads.

ColumnKey = tuple[str, str]
"""Such a pair names some design columns: a predictor, and its part "x", "z" or "offset"."""

Product = tuple[ColumnKey, int, int, int, int]
"""The tuple (key, column, axis, left, right) adds ``values[left] * values[right]`` to a coefficient
of one of the key's columns: that on 1 if `axis` is 0, and that on u[k] if it is 1 + k. If the left
value is a constant, so is the product."""


class ValueIndices(NamedTuple):
    """ValueIndices say where the model's values are that a product may use.

    `coefficients` are those of each outcome's mean. `effects` has a row for each effect, with its
    mean and then its slope on each u[k].
    """

    one: int
    coefficients: Mapping[str, Sequence[int]]
    effects: Sequence[Sequence[int]]

    def of_predictor(
        self, name: str, coefficients: Sequence[int], multiplier: int, has_effects: bool
    ) -> Iterator[Product]:
        """Yield the products for ``multiplier * (offset + x . coefficients + z . effects)``."""
        yield (name, "offset"), 0, 0, multiplier, self.one
        for column, index in enumerate(coefficients):
            yield (name, "x"), column, 0, index, multiplier
        for column, row in enumerate(self.effects if has_effects else ()):
            for axis, index in enumerate(row):
                yield (name, "z"), column, axis, index, multiplier


@dataclass(frozen=True)
class Association:
    """An Association adds a function of the shared effects to the mean of an outcome.

    `source` is the outcome whose linear predictor it uses, if it uses one.
    """

    source: str | None = None

    name: ClassVar[str]
    predictor: ClassVar[str]  # The columns z of this predictor carry the effects.
    name_pattern: ClassVar[str] = "{}"

    def labels(self, effects: tuple[str, ...]) -> tuple[str, ...]:
        """Return a label for each of its parameters."""
        raise NotImplementedError

    def products(self, own: Sequence[int], indices: ValueIndices) -> Iterator[Product]:
        """Yield its products. `own` are the indices of its parameters among the values."""
        raise NotImplementedError


class Loadings(Association):
    """This association adds one column z times a linear combination of the effects."""

    name, predictor, name_pattern = "loadings", MEAN, "loading[{}]"

    def labels(self, effects: tuple[str, ...]) -> tuple[str, ...]:
        return effects

    def products(self, own: Sequence[int], indices: ValueIndices) -> Iterator[Product]:
        for loading, row in zip(own, indices.effects, strict=True):
            for axis, index in enumerate(row):
                yield (MEAN, "z"), 0, axis, index, loading


class CurrentValueAssociation(Association):
    """This association adds alpha times the source's linear predictor at the row's time."""

    name = predictor = CURRENT_VALUE

    def labels(self, effects: tuple[str, ...]) -> tuple[str, ...]:
        return ("alpha",)

    def products(self, own: Sequence[int], indices: ValueIndices) -> Iterator[Product]:
        coefficients = indices.coefficients[self.source or ""]
        return indices.of_predictor(self.predictor, coefficients, own[0], has_effects=True)


ASSOCIATIONS: dict[str, type[Association]] = {
    each.name: each for each in (Loadings, CurrentValueAssociation)
}
