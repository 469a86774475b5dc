"""What parameters a model has. It holds no data, so a saved fit can keep it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from .families import Family
from .hazards import SplineHazard, TimeRule

ROLES = ("coef", "dispersion", "thresholds", "zero_coef", "loadings")
ONE = 0  # the place of the number 1 among the values


@dataclass(frozen=True)
class OutcomeSchema:
    family: Family
    x_names: tuple[str, ...]
    zero_names: tuple[str, ...]
    categories: int | None
    association: str | None  # "loadings" or "current_value"
    source: str | None  # the outcome whose current value that is
    has_offset: bool
    time_rule: TimeRule | None  # by which a survival outcome's rows are made
    has_row_weights: bool = False

    def __post_init__(self) -> None:
        if self.baseline_names:
            object.__setattr__(self, "family", SplineHazard(self.family.link))

    @property
    def has_event_times(self) -> bool:
        return self.family.support == "events"

    @property
    def has_closed_form(self) -> bool:
        """Whether the hazard needs no quadrature over time."""
        return self.family.name == "weibull" and self.source is None

    @property
    def baseline_names(self) -> tuple[str, ...]:
        """Those of the last columns of x, which are a spline in time."""
        return () if self.time_rule is None else self.time_rule.baseline_names()


def qualified(outcome: str, name: str) -> str:
    return f"{outcome}.{name}" if outcome else name


@dataclass(frozen=True, eq=False)
class Schema:
    """A lone outcome has the empty name. `blocks` are the sets of effects that may correlate.

    The parameters are gathered in one array of *values*: the number 1; each outcome's parameters,
    with the dispersion as its log; the matrix [mean | factor] that gives the effects from (1, u);
    and each outcome's dispersion itself.
    """

    outcomes: Mapping[str, OutcomeSchema]
    effects: tuple[str, ...]
    blocks: tuple[tuple[int, ...], ...]
    inner_effects: int = 0  # how many of the last effects belong to the inner of two levels

    @cached_property
    def names(self) -> dict[tuple[str, str], tuple[str, ...]]:
        """By outcome and role, the names of a parameter's entries; empty if there is none."""
        names = {}
        for name, outcome in self.outcomes.items():
            dispersion = outcome.family.dispersion_name
            loadings = {None: (), "loadings": self.effects, "current_value": ("alpha",)}
            names[name, "coef"] = outcome.x_names
            names[name, "dispersion"] = (dispersion,) if dispersion else ()
            names[name, "thresholds"] = tuple(map(str, range(1, outcome.categories or 1)))
            names[name, "zero_coef"] = outcome.zero_names
            names[name, "loadings"] = loadings[outcome.association]
        return names

    @cached_property
    def places(self) -> dict[tuple[str, str], range]:
        """By outcome and role, where a parameter is among the values."""
        places, first = {}, ONE + 1
        for key, names in self.names.items():
            places[key] = range(first, first + len(names))
            first += len(names)
        return places

    @cached_property
    def first_effect(self) -> int:
        return ONE + 1 + sum(map(len, self.names.values()))

    @property
    def axes(self) -> int:
        return len(self.effects) + 1

    def effect_place(self, effect: int, axis: int) -> int:
        return self.first_effect + effect * self.axes + axis

    @cached_property
    def exponentials(self) -> dict[int, int]:
        """From the place of each log dispersion to that of the dispersion."""
        logs = [each[0] for (_, role), each in self.places.items() if role == "dispersion" and each]
        first = self.effect_place(len(self.effects), 0)
        return {place: first + k for k, place in enumerate(logs)}

    @cached_property
    def size(self) -> int:
        return self.effect_place(len(self.effects), 0) + len(self.exponentials)
