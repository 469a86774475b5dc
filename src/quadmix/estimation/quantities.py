"""The parameters as users name and read them: SDs and correlations in place of a factor."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from .._checks import Floats, real_number
from ..likelihood.families import DISPERSION_RANGE
from ..likelihood.schema import qualified
from ..likelihood.vectors import FlatVector
from ..quadrature.covariance import upper_factor

_PATTERNS = {"thresholds": "threshold[{}]", "zero_coef": "zero[{}]", "loadings": "loading[{}]"}


@dataclass(frozen=True)
class Scale:
    """A quantity's range, and a map from it to the whole line."""

    low: float
    high: float
    apply: Callable[[Any], Any]
    invert: Callable[[Any], Any]
    slope: Callable[[Any], Any]


LINE = Scale(-np.inf, np.inf, np.positive, np.positive, np.ones_like)
_POSITIVE = Scale(0.0, np.inf, np.log, np.exp, np.reciprocal)
_CORRELATION = Scale(-1.0, 1.0, np.arctanh, np.tanh, lambda r: 1 / (1 - r * r))


@dataclass(frozen=True)
class Quantity:
    """`place` is among the model's values; for the roles "sd" and "cor", a pair of effects."""

    name: str
    outcome: str
    role: str
    label: str
    place: Any

    @property
    def scale(self) -> Scale:
        if self.role in ("sd", "dispersion"):
            return _POSITIVE
        return _CORRELATION if self.role == "cor" else LINE


class Quantities:
    def __init__(self, vector: FlatVector) -> None:
        self.vector, schema = vector, vector.schema
        self.all: list[Quantity] = []
        for (outcome, role), labels in schema.names.items():
            own = schema.outcomes[outcome]
            for label, place in zip(labels, schema.places[outcome, role], strict=True):
                pattern = "{}" if label == "alpha" and own.source else _PATTERNS.get(role, "{}")
                name = pattern.format(label)
                if role != "coef" and name in own.x_names:
                    name = f"({name})"
                place = schema.exponentials.get(place, place)
                self.all.append(Quantity(qualified(outcome, name), outcome, role, label, place))
        self.places = [each.place for each in self.all]
        for i, j in sorted(vector.pairs, key=lambda pair: pair[0] != pair[1]):
            label = schema.effects[i] if i == j else f"{schema.effects[i]}, {schema.effects[j]}"
            role = "sd" if i == j else "cor"
            self.all.append(Quantity(f"{role}[{label}]", "", role, label, (i, j)))
        self.names = tuple(each.name for each in self.all)
        self.index = {name: k for k, name in enumerate(self.names)}

    def find(self, name: str, argument: str) -> tuple[int, bool]:
        """A quantity's index, and whether the name is that of its square, a variance."""
        squared = name not in self.index and isinstance(name, str) and name.startswith("var[")
        if (index := self.index.get("sd" + name[3:] if squared else name)) is None:
            close = difflib.get_close_matches(str(name), self.names, 8, 0)
            raise ValueError(f"{argument} names {name!r}, which is no parameter; some are {close}")
        return index, squared

    def checked(self, given: Any, argument: str) -> dict[int, float]:
        """From a dict by name to values by index."""
        if not isinstance(given, Mapping):
            raise TypeError(f"{argument} must be a dict from parameter names to values")
        values = {}
        for name, value in given.items():
            index, squared = self.find(name, argument)
            quantity = self.all[index]
            low, high = max(quantity.scale.low, -1e300), min(quantity.scale.high, 1e300)
            low, high = DISPERSION_RANGE if quantity.role == "dispersion" else (low, high)
            number = real_number(f"{argument}[{name!r}]", value, low, high)
            if index in values:
                raise ValueError(f"{argument} gives {quantity.name} twice")
            values[index] = number**0.5 if squared else number
        return values

    def sd_index(self, effect: int) -> int:
        return len(self.places) + effect

    def without_effect(self, values: Mapping[int, float], effect: int) -> dict[int, float]:
        """The values by index, with an SD of 0 for an effect, which then has no correlations."""
        lost = [k for k in values if self.all[k].role == "cor" and effect in self.all[k].place]
        return {k: value for k, value in values.items() if k not in lost} | {
            self.sd_index(effect): 0
        }

    def values(self, vector: Floats) -> Floats:
        """A correlation with an effect that does not vary is NaN."""
        sds, units = self._directions(vector)
        pairs = (each.place for each in self.all[len(self.places) :])
        random = [sds[i] if i == j else np.clip(units[i] @ units[j], -1, 1) for i, j in pairs]
        return np.concatenate([self.vector.values(vector)[self.places], random])

    def _directions(self, vector: Floats) -> tuple[Floats, Floats]:
        factor = self.vector.factor(vector)
        sds = np.sqrt((factor**2).sum(axis=1))
        return sds, factor / np.where(sds > 0, sds, np.nan)[:, None]

    def jacobian(self, vector: Floats) -> Floats:
        sds, units = self._directions(vector)
        jacobian = np.zeros((len(self.all), len(vector)))
        jacobian[: len(self.places)] = self.vector.jacobian(vector)[self.places]
        entries = tuple(np.transpose(self.vector.pairs))
        for k in range(len(self.places), len(self.all)):
            (i, j), by_factor = self.all[k].place, np.zeros_like(units)
            if i == j:
                by_factor[i] = units[i]
            else:
                correlation = units[i] @ units[j]
                by_factor[i] = (units[j] - correlation * units[i]) / sds[i]
                by_factor[j] = (units[i] - correlation * units[j]) / sds[j]
            jacobian[k, self.vector.first_factor :] = by_factor[entries]
        return jacobian

    def assign(self, vector: Floats, wanted: Mapping[int, float], spare_sds: Floats) -> Floats:
        """A vector with these values. The rest stay, as far as a valid model allows.

        An effect that is to be correlated but does not vary gets its entry of `spare_sds`.
        """
        flat, values = self.vector, self.vector.values(vector)
        logs = {place: log for log, place in flat.schema.exponentials.items()}
        given = {self.all[k].place: value for k, value in wanted.items() if k < len(self.places)}
        before = values.copy()
        for place, value in given.items():
            values[logs.get(place, place)] = np.log(value) if place in logs else value
        for entries in flat.thresholds:
            _make_ascending(values, before, list(flat.places[entries]), given)
        assigned = flat.from_values(values)
        random = {self.all[k].place: value for k, value in wanted.items() if k >= len(self.places)}
        if not random:
            return assigned

        sds, units = self._directions(vector)
        current = np.nan_to_num(units @ units.T) * (1 - np.eye(len(sds)))
        fixed, chosen = np.eye(len(sds)), np.eye(len(sds), dtype=bool)
        for (i, j), value in random.items():
            if i != j:
                fixed[i, j] = fixed[j, i] = value
                chosen[i, j] = chosen[j, i] = True
                sds[[i, j]] = np.where(sds > 0, sds, spare_sds)[[i, j]]
        for (i, j), value in random.items():
            if i == j:
                sds[i] = value
        # The other correlations give way: first towards 0, then to what the given ones imply.
        candidates = [np.where(chosen, fixed, share * current) for share in (1, 0.9, 0.5, 0)]
        candidates.append(np.where(chosen, fixed, fixed @ fixed * _same_block(flat)))
        for correlations in candidates:
            if np.linalg.eigvalsh(correlations)[0] > -1e-14:
                return flat.with_factor(assigned, upper_factor(correlations * np.outer(sds, sds)))
        raise ValueError("no covariance matrix has the correlations that are given; weaken them")


def _same_block(flat: FlatVector) -> Floats:
    upper = flat.factor(np.ones(len(flat.names)))
    return np.maximum(upper, upper.T)


def _make_ascending(
    values: Floats, before: Floats, places: list[int], given: Mapping[int, float]
) -> None:
    """Move the other thresholds with the given ones."""
    if anchors := [place for place in places if place in given]:
        if any(values[low] >= values[high] for low, high in pairwise(anchors)):
            raise ValueError("each threshold that is given must be above the one before")
        shifts = np.interp(before[places], before[anchors], (values - before)[anchors])
        values[places] = before[places] + shifts
