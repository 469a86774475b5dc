"""This module describes a model's outcomes and random terms. A saved fit holds the same."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from .._checks import Integers
from ..data.rows import MEAN, OutcomeData
from ..families.base import Family, Values
from .associations import CURRENT_VALUE, Association
from .time_rules import TimeRule, over_time


class PredictorSpec(NamedTuple):
    """A PredictorSpec names the fixed-effect columns of one linear predictor."""

    columns: tuple[str, ...]
    has_offset: bool = False


@dataclass(frozen=True)
class OutcomeSpec:
    """An OutcomeSpec describes one outcome: its family, and how its predictors are made.

    An outcome without `associations` has random terms of its own. `time_rule` makes the rows of a
    hazard from event times; it is None if the user makes those rows.
    """

    family: Family
    predictors: Mapping[str, PredictorSpec]
    associations: tuple[Association, ...] = ()
    time_rule: TimeRule | None = None
    has_row_weights: bool = False

    @cached_property
    def source(self) -> str | None:
        """The outcome whose current value this one uses, if there is one."""
        return next((each.source for each in self.associations if each.source is not None), None)

    @cached_property
    def predictors_with_effects(self) -> set[str]:
        return {each.predictor for each in self.associations} or {MEAN}

    @cached_property
    def baseline_names(self) -> tuple[str, ...]:
        """The names of the last columns of the mean, if those are a spline in time."""
        return () if self.time_rule is None else self.time_rule.baseline_names()

    def rule_for(self, data: OutcomeData) -> TimeRule | None:
        """Return the rule that integrates these rows' hazard, or None if it has a closed form."""
        return self.time_rule if self.baseline_names or data.current is not None else None

    def with_rule_for(self, values: Values, finer: bool = False) -> "OutcomeSpec":
        """Return the outcome with its rule in time suited to these values of its parameters."""
        if self.time_rule is None:
            return self
        shape = self.family.shape_near_zero(values)
        return replace(self, time_rule=self.time_rule.for_shape(shape, finer))

    def kernel_rows(self, data: OutcomeData) -> tuple[OutcomeData, Integers | None]:
        """Return the rows whose log densities add up to those of the data, with any current value.

        An event time makes several rows, and then the second result has each one's row of the data.
        """
        rows, owners = data, None
        if self.family.has_event_times and data.exposure is None:
            rows, owners = over_time(data, self.rule_for(data))
            rows.levels = None if data.levels is None else data.levels[owners]
        if data.current is not None:
            positions = data.positions if owners is None else data.positions[owners]
            rows.predictors[CURRENT_VALUE] = data.current(rows.time, positions)
        return rows, owners


class RandomTerm(NamedTuple):
    """A RandomTerm is a set of effects that vary by one grouping, with one covariance matrix.

    `grouping` counts from the coarsest. `effects` are indices among the model's effects, and
    `columns` name the columns that they multiply. Different terms are independent.
    """

    grouping: int
    effects: tuple[int, ...]
    columns: tuple[str, ...]
    covariance: str = "unstructured"


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """A ModelSpec describes outcomes that share their effects. A lone outcome has the empty name.

    The `effects` are in the order of their groupings. Those are none, one, or two nested ones,
    unless the model `is_crossed`: then they may be related in any way, and the largest is last.
    """

    outcomes: Mapping[str, OutcomeSpec]
    effects: tuple[str, ...]
    random_terms: tuple[RandomTerm, ...]
    is_crossed: bool = False

    @cached_property
    def effects_by_grouping(self) -> tuple[tuple[int, ...], ...]:
        found: dict[int, list[int]] = {}
        for term in self.random_terms:
            found.setdefault(term.grouping, []).extend(term.effects)
        return tuple(tuple(sorted(found[grouping])) for grouping in range(len(found)))

    @cached_property
    def effect_columns(self) -> dict[int, str]:
        """The name of the column that each effect multiplies, without that of its grouping."""
        terms = (zip(term.effects, term.columns, strict=True) for term in self.random_terms)
        return {effect: column for pairs in terms for effect, column in pairs}

    @cached_property
    def with_random_terms(self) -> list[str]:
        """The names of the outcomes that have random terms of their own."""
        return [name for name, each in self.outcomes.items() if not each.associations]


def qualified(outcome: str, name: str) -> str:
    return f"{outcome}.{name}" if outcome else name
