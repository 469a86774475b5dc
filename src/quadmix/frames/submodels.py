"""Several submodels over one set of effects: those of their random terms, side by side."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._checks import Integers, flag, one_of
from ..likelihood.hazards import TimeRule
from ..likelihood.schema import qualified
from ..prediction.rows import Inputs
from .columns import as_written, column_names_of
from .follow_up import (
    Visits,
    are_competing,
    refuse_response_as_covariate,
    require_visits_within_follow_up,
)
from .formula import has_random_term
from .parts import Part, family_of
from .readers import Reader
from .recipes import ModelRecipe, OutcomeRecipe
from .specification import Submodel
from .trajectories import Trend, trajectory
from .variables import States
from .weights import Weights, cluster_weights, row_weights

_PANEL_NODES = 10  # between two knots, where one panel over all of time has more


class Assembly:
    """The submodels, read and checked against each other. `direct` are those with random terms."""

    def __init__(
        self,
        submodels: Mapping[str, Submodel],
        weights: Weights | None,
        states: States | None = None,
    ) -> None:
        self.direct: dict[str, Part] = {}
        for name, each in submodels.items():
            if each.association is None:
                _check_direct(name, each)
                self.direct[name] = Part(name, each, each.formula, weights, (), states)
                weights = None  # they are in the first of these tables
        if not self.direct:
            raise ValueError(
                "one submodel needs a random term, such as (1 | id), and no association"
            )
        self.first = next(iter(self.direct.values()))
        self.readers: dict[str, Reader] = {}
        self.sources: dict[str, str] = {}
        self.trends: dict[str, Trend] = {}
        self._place_effects(list(self.direct.values()))
        self.parts = {
            name: self.direct.get(name) or self._tie(name, each) for name, each in submodels.items()
        }
        for part in self.parts.values():
            if part is not self.first:
                self._check_ids(part)
        for part in self.parts.values():
            self._check_follow_up(part)
        rules = {name: self._time_rule(part) for name, part in self.parts.items()}
        self.rules = {name: rule for name, rule in rules.items() if rule is not None}

    def _place_effects(self, parts: list[Part]) -> None:
        if any(part.design.levels != self.first.design.levels for part in parts):
            raise ValueError("the submodels' random terms must all have the same grouping columns")
        # Outer effects come first, whichever submodel they belong to.
        keys = sorted(
            (k >= len(part.design.z_names) - part.design.inner_effects, order, k)
            for order, part in enumerate(parts)
            for k in range(len(part.design.z_names))
        )
        self.split = sum(not inner for inner, _, _ in keys)
        self.effect_names = [
            qualified(parts[order].name if len(parts) > 1 else "", parts[order].design.z_names[k])
            for _, order, k in keys
        ]
        self.blocks = []
        for order, part in enumerate(parts):
            places = [place for place, key in enumerate(keys) if key[1] == order]
            self._add_reader(part, tuple(places))
            self.blocks += [[places[k] for k in block] for block in part.design.z_blocks]
        if len(parts) == 1:
            return
        # Such submodels are joint only through the correlations between their effects.
        if any(len(part.design.z_blocks) != len(part.design.levels) for part in parts):
            raise ValueError(
                "if several submodels have random terms, give each one per level, with one bar"
            )
        edges = itertools.pairwise([0, self.split, len(keys)])
        self.blocks = [list(range(first, end)) for first, end in edges if first < end]

    def _add_reader(self, part: Part, effects: tuple[int, ...]) -> None:
        self.readers[part.name] = Reader(
            formula=part.formula,
            zero_formula=part.submodel.zero_formula,
            family=part.family,
            encoder=part.design.encoder,
            coding=part.coding,
            response_states=part.design.response.states,
            levels=tuple(self.first.design.levels),
            effects=effects,
            split=self.split,
            effect_count=len(self.effect_names),
            time=part.submodel.time,
            terminal=flag("terminal", part.submodel.terminal),
            competitors=(),
            weights=part.weights.get("row"),
            trials=part.weights.get("trials"),
        )

    def _tie(self, name: str, own: Submodel) -> Part:
        if has_random_term(own.formula):
            raise ValueError(
                f"{name!r} gets its effects through its association; remove its random term"
            )
        extra = self.readers[self.first.name].id_columns
        if one_of("association", own.association, ("loadings", "current_value")) == "current_value":
            extra += self._find_source(name, own)
        elif own.source is not None:
            raise ValueError("source belongs to association='current_value'")
        elif own.time is not None:
            tables = own.data, *(part.submodel.data for part in self.direct.values())
            if not any(own.time in column_names_of(table) for table in tables):
                raise ValueError(f"time names the column {own.time!r}, which no table has")
        ids = ":".join(map(as_written, self.first.design.levels[0]))
        part = Part(name, own, f"{own.formula} + (1 | {ids})", None, extra)
        self._add_reader(part, ())
        return part

    def _find_source(self, name: str, own: Submodel) -> list[str]:
        """Note whose current value it is, and return the columns that this needs from the table."""
        source = self.first.name if own.source is None and len(self.direct) == 1 else own.source
        source = one_of("source, the submodel whose current value is meant,", source, self.direct)
        self.sources[name], reader = source, self.readers[source]
        if own.time is None or reader.encoder.kinds.get(own.time) != "numeric":
            raise ValueError(
                "association='current_value' needs time=, a numeric column in the formula of "
                f"{source!r}: one of {list(reader.encoder.kinds)}"
            )
        available = column_names_of(own.data)
        trend = self.trends[name] = Trend(reader, own.time)
        needed = [each for each in trend.covariates if each in available]
        return needed if family_of(own).support == "events" else [*needed, own.time]

    def _match_rows(self, part: Part, other: Part) -> tuple[Integers, Integers, int]:
        names = repr(part.name), repr(other.name)
        return self.readers[part.name].match_rows(part.design.table, other.design.table, names)

    def _check_ids(self, part: Part) -> None:
        table = part.design.table
        own, theirs, count = self._match_rows(part, self.first)
        tally, visits = (np.bincount(codes, minlength=count) for codes in (own, theirs))
        if not visits[own].any():
            raise ValueError(
                f"{part.name!r} and {self.first.name!r} have no id in common; check those columns"
            )
        here, there = np.count_nonzero(visits == 0), np.count_nonzero(tally == 0)
        if here or there:  # which may be right, or else ids that are spelled in two ways
            part.notes.append(
                f"Ids found only here: {here:,}; only in {self.first.name}: {there:,}"
            )
        if part.family.support == "events" and part.submodel.association and tally.max() > 1:
            one, other = table.rows[own == tally.argmax()][:2]
            raise ValueError(
                f"{part.name!r} must have one row for each subject, but rows {one} and {other} "
                "have the same id"
            )

    def _check_follow_up(self, part: Part) -> None:
        """Check a survival submodel against the others, and note those that it competes with."""
        name, reader, times = part.name, self.readers[part.name], part.design.response.times
        if times is None:
            if not reader.terminal:
                raise ValueError(f"terminal=False belongs to a Surv response, which {name!r} lacks")
            return
        refuse_response_as_covariate(part.formula, reader.encoder.kinds, "its own formula")
        if name in self.trends:
            place = f"{self.sources[name]!r}, whose current value is in that hazard"
            refuse_response_as_covariate(part.formula, self.trends[name].covariates, place)
        others = [other for other in self.parts.values() if other is not part]
        visits = (
            Visits(each.name, self.readers[each.name], each.submodel.data, each.design.table)
            for each in others
        )
        require_visits_within_follow_up(name, reader, part.design.table, times, visits)
        competitors = tuple(
            other.name
            for other in others
            if (other_times := other.design.response.times) is not None
            and are_competing(
                self._match_rows(part, other)[:2], (times, other_times), (part.y, other.y)
            )
        )
        self.readers[name] = replace(reader, competitors=competitors)

    def _time_rule(self, part: Part) -> TimeRule | None:
        source, times = self.sources.get(part.name), part.design.response.times
        if times is None or not (part.knots or source):
            return None
        breaks, last = set(part.knots), 0.0
        if source is not None:
            trend = self.trends[part.name]
            last = float(
                max(times.max(), self.parts[source].design.table.numbers(trend.time).max())
            )
            breaks.update(trend.shared_breaks(last).tolist())
        if not breaks:
            return TimeRule(searched=last)
        power = 1.0 if part.knots else TimeRule.power
        return TimeRule(_PANEL_NODES, power, tuple(sorted(breaks)), part.knots, last)

    def recipe(self) -> ModelRecipe:
        recipes = {name: self.outcome_recipe(part) for name, part in self.parts.items()}
        outcomes = {
            name: each if name in self.rules else each.make(None) for name, each in recipes.items()
        }
        return ModelRecipe(outcomes, self._cluster_weights(), self.blocks)

    def outcome_recipe(self, part: Part) -> OutcomeRecipe:
        design, reader, association = (
            part.design,
            self.readers[part.name],
            part.submodel.association,
        )
        trials, time, current = part.trials, design.response.times, None
        if trials is None and "trials" in part.family.options:
            trials = np.ones(len(part.y))
        inputs = Inputs(design.x, design.z, part.y, trials, design.offset, design.zero_x, time)
        if reader.weights is not None:
            inputs.weights = row_weights(design.table, reader.weights)
        if (source := self.sources.get(part.name)) is not None:
            trend, visits = self.trends[part.name], self.parts[source].design.table
            current = source, trajectory(trend, design.table, visits)
            if time is None:
                inputs.time = design.table.numbers(trend.time)
            else:
                inputs.breaks = current[1].breaks(time, self.rules[part.name])
        return OutcomeRecipe(
            reader=reader,
            inputs=inputs,
            ids=reader.ids(design.table),
            x_names=design.x_names,
            z_names=["Intercept"] if association == "loadings" else self.effect_names,
            zero_names=design.zero_names,
            association=association,
            current=current,
        )

    def _cluster_weights(self) -> dict[Any, float] | None:
        design = self.first.design
        if design.weights is None or "cluster" not in self.first.weights:
            return None
        groups = self.readers[self.first.name].ids(design.table)[0]
        return cluster_weights(groups, design.weights, design.table)

    def description(self, weights: Mapping[Any, float] | None) -> dict[str, Any]:
        """The fields of a record that count the user's rows, and not those made of them."""
        rows = {name: len(part.y) for name, part in self.parts.items()}
        sample_size = float(sum(rows.values()))
        if weights is not None:
            ids = (
                self.readers[name].ids(part.design.table)[0] for name, part in self.parts.items()
            )
            sample_size = sum(
                float(np.bincount(own.codes) @ [weights[label] for label in own.labels.tolist()])
                for own in ids
            )
        return {
            "rows": rows,
            "sample_size": sample_size,
            "dropped": sum(part.design.table.dropped for part in self.parts.values()),
            "notes": {name: part.notes for name, part in self.parts.items()},
        }


def _check_direct(name: str, submodel: Submodel) -> None:
    if submodel.time is not None or submodel.source is not None:
        raise ValueError(f"time and source belong to a submodel with an association, not {name!r}")
    if name and not has_random_term(submodel.formula):
        raise ValueError(
            f"{name!r} has no random term, so it needs association='loadings' or 'current_value'"
        )
