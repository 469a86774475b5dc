"""This module defines the kinds of parameter block, such as coefficients and thresholds.

A block has three forms. Its *entries* in the flat vector are unconstrained, and are what the
optimiser moves. Its *values* are what the engine's coefficients are made of. Its *parameters* are
what users name and read. A value starts as a copy of its entry, and a block corrects what differs.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .._checks import Floats, real_number, require, vector
from ..families.base import PredictorRole

POSITIVE_RANGE = (1e-40, 1e40)


class Scale(NamedTuple):
    """A Scale holds a parameter's range, and a map from that range to the whole real line."""

    low: float
    high: float
    apply: Callable[[Any], Any]
    invert: Callable[[Any], Any]
    slope: Callable[[Any], Any]


def _arctanh_slope(correlation: Any) -> Any:
    return 1 / (1 - correlation * correlation)


REAL = Scale(-np.inf, np.inf, np.positive, np.positive, np.ones_like)
POSITIVE = Scale(0.0, np.inf, np.log, np.exp, np.reciprocal)
CORRELATION = Scale(-1.0, 1.0, np.arctanh, np.tanh, _arctanh_slope)


class Parameter(NamedTuple):
    """A Parameter is one number that users name. `entry` is its counterpart in the flat vector.

    `effects` holds the effect of an SD, or the two effects of a correlation.
    """

    name: str
    label: str
    block: "ParameterBlock"
    entry: int
    scale: Scale
    effects: tuple[int, ...] = ()

    @property
    def is_sd(self) -> bool:
        return len(self.effects) == 1

    @property
    def is_correlation(self) -> bool:
        return len(self.effects) == 2


class ParameterBlock:
    """A ParameterBlock holds parameters of one kind. In this base class all three forms are equal.

    `field` is its field of `Parameters`, and `heading` is its section of a summary. `pattern` makes
    a parameter's name from its label.
    """

    scale = REAL
    bounds = (-1e300, 1e300)  # A value given by a user must lie between these.
    each = "effect"  # An error says that the block needs one number for each of these.
    is_tested = True  # A table gives its Wald test against 0.
    is_linear = False  # The linear predictors are linear in it, whatever the other parameters.
    is_transformed = False  # Its values differ from its entries.
    log_entries: Sequence[int] = ()  # The exponentials of these entries are taken.
    dependent_entries: Sequence[int] = ()  # Each of these is not enough to give its parameter.
    predictor: PredictorRole | None = None  # It holds the coefficients of this predictor.

    def __init__(
        self, outcome: str, field: str, heading: str, labels: Sequence[str], pattern: str = "{}"
    ) -> None:
        self.outcome, self.field, self.heading = outcome, field, heading
        self.labels, self.pattern = labels, pattern

    def place(self, first_entry: int, first_value: int) -> int:
        """Give the block its entries and its values, and return the number of those values."""
        self.entries = range(first_entry, first_entry + len(self.labels))
        self.values: Sequence[int] = range(first_value, first_value + len(self.labels))
        self.entry_slice = slice(first_entry, first_entry + len(self.labels))
        self.value_slice = slice(first_value, first_value + len(self.labels))
        self.reported = self.value_slice  # These values are the parameters as users read them.
        return len(self.labels)

    @property
    def exponentials(self) -> Sequence[int]:
        """The values that are not linear in the entries."""
        return range(self.reported.start, self.reported.stop) if self.log_entries else ()

    def names(self) -> list[str]:
        return [self.pattern.format(label) for label in self.labels]

    def entry_names(self) -> list[str]:
        return self.names()

    def named_values(self) -> Iterator[tuple[str, int]]:
        """Yield the name and the index of each value that a family's column may refer to."""
        return zip(self.names(), self.values, strict=True)

    def constrain(self, entries: Floats, values: Floats) -> None:
        """Correct the block's values, in the array of all of them."""

    def unconstrain(self, values: Floats, entries: Floats) -> None:
        """Correct the block's entries, in the flat vector."""

    def jacobian(self, entries: Floats, jacobian: Floats) -> None:
        """Correct the derivatives of its values, in the matrix of all values by all entries."""

    def curvature(self, jacobian: Floats, slopes: Floats) -> Any:
        """Return the second derivative of ``slopes . values`` in each of `log_entries`."""
        return slopes[self.reported] @ jacobian[self.reported][:, self.log_entries]

    def assign(self, values: Floats, wanted: Mapping[int, float]) -> None:
        """Give some of its parameters, which are counted from 0, new values in the array."""
        for k, value in wanted.items():
            values[self.values[k]] = value

    def read(self, argument: str, given: Any, values: Floats) -> None:
        """Check the block's field of a user's `Parameters`, and put it among the values."""
        values[self.value_slice] = self._checked(argument, given)

    def field_value(self, values: Floats) -> Any:
        return values[self.reported]

    def _checked(self, argument: str, given: Any) -> Floats:
        if hasattr(given, "keys") and all(isinstance(key, str) for key in given.keys()):  # noqa: SIM118
            if set(keys := list(given.keys())) != set(self.labels):
                raise ValueError(f"{argument} has the names {keys}, but needs {list(self.labels)}")
            given = [given[label] for label in self.labels]
        return vector(argument, given, len(self.labels), self.each)


class Coefficients(ParameterBlock):
    """This block holds the fixed effects of one linear predictor."""

    each, is_linear = "column", True

    def __init__(self, outcome: str, name: str, role: PredictorRole, labels: Sequence[str]) -> None:
        field, pattern = (f"{name}_coef", name + "[{}]") if role.slot else ("coef", "{}")
        super().__init__(outcome, field, role.heading, labels, pattern)
        self.predictor = role


class PositiveParameters(ParameterBlock):
    """This block holds a family's own parameters. Its values have their logs first."""

    scale, bounds, is_tested, is_transformed = POSITIVE, POSITIVE_RANGE, False, True
    each = "of the family's parameters"

    def place(self, first_entry: int, first_value: int) -> int:
        count = super().place(first_entry, first_value)
        self.reported = slice(first_value + count, first_value + 2 * count)
        self.log_entries = self.entries
        return 2 * count

    def entry_names(self) -> list[str]:
        return [f"log({label})" for label in self.labels]

    def named_values(self) -> Iterator[tuple[str, int]]:
        indices = range(self.value_slice.start, self.reported.stop)
        return zip([*self.entry_names(), *self.labels], indices, strict=True)

    def constrain(self, entries: Floats, values: Floats) -> None:
        values[self.reported] = np.exp(entries[self.entry_slice])

    def jacobian(self, entries: Floats, jacobian: Floats) -> None:
        for value, entry in enumerate(self.entries, self.reported.start):
            jacobian[value, entry] = np.exp(entries[entry])

    def assign(self, values: Floats, wanted: Mapping[int, float]) -> None:
        for k, value in wanted.items():
            values[self.values[k]], values[self.reported.start + k] = math.log(value), value

    def read(self, argument: str, given: Any, values: Floats) -> None:
        numbers = self._checked(argument, given) if self.labels[1:] else [given]
        checked = {k: real_number(argument, own, *self.bounds) for k, own in enumerate(numbers)}
        self.assign(values, checked)

    def field_value(self, values: Floats) -> Any:
        own = values[self.reported].tolist()
        return dict(zip(self.labels, own, strict=True)) if own[1:] else own[0]


class Thresholds(ParameterBlock):
    """This block holds ascending thresholds. Its entries are the first and the log gaps."""

    each, is_tested, is_linear, is_transformed = "threshold", False, True, True

    def __init__(self, outcome: str, categories: int) -> None:
        labels = [str(k) for k in range(1, categories)]
        super().__init__(outcome, "thresholds", "Thresholds", labels, "threshold[{}]")

    def place(self, first_entry: int, first_value: int) -> int:
        count = super().place(first_entry, first_value)
        self.log_entries = self.dependent_entries = self.entries[1:]
        return count

    def entry_names(self) -> list[str]:
        return ["threshold[1]", *(f"log(gap[{label}])" for label in self.labels[1:])]

    def constrain(self, entries: Floats, values: Floats) -> None:
        own = values[self.value_slice]
        own[1:] = np.exp(own[1:])
        own[:] = own.cumsum()

    def unconstrain(self, values: Floats, entries: Floats) -> None:
        entries[self.entry_slice][1:] = np.log(np.diff(values[self.value_slice]))

    def jacobian(self, entries: Floats, jacobian: Floats) -> None:
        steps = np.r_[1, np.exp(entries[self.entry_slice][1:])]
        jacobian[self.value_slice, self.entry_slice] = np.tri(len(steps)) * steps

    def assign(self, values: Floats, wanted: Mapping[int, float]) -> None:
        """The other thresholds move with those that are given, so that all still ascend."""
        own, given = values[self.value_slice], sorted(wanted)
        targets = [wanted[k] for k in given]
        if any(low >= high for low, high in pairwise(targets)):
            raise ValueError("each threshold that is given must be above the one before")
        own += np.interp(own, own[given], targets - own[given])

    def read(self, argument: str, given: Any, values: Floats) -> None:
        super().read(argument, given, values)
        own = values[self.value_slice]
        rising = np.diff(own, prepend=-np.inf) > 0
        require(rising, argument, own, "each threshold must be above the one before")
