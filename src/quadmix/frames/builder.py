"""This module builds one model from submodels, whose effects it puts side by side."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .._checks import Integers, one_of
from .._limits import MAX_EFFECTS
from ..data.crossing import cross_rows
from ..data.rows import MEAN
from ..likelihood.design import PreparedOutcome
from ..likelihood.prepared import PreparedModel
from ..spec.associations import ASSOCIATIONS, CURRENT_VALUE, Association
from ..spec.model import OutcomeSpec, PredictorSpec, RandomTerm, qualified
from ..spec.time_rules import TimeRule
from .columns import as_written, column_names_of
from .design import SubmodelData, family_of, learn_submodel
from .encoder import column_names
from .follow_up import (
    Visits,
    are_competing,
    refuse_response_as_covariate,
    require_visits_within_follow_up,
)
from .formula import has_random_term
from .specification import Submodel
from .submodel_encoder import SubmodelEncoder
from .trajectories import Trend, trajectory
from .variables import TransformStates
from .weights import WeightColumn, cluster_weights

_PANEL_NODES = 10  # A panel between two breaks has this many nodes; one over all of time has more.


class ModelBuilder:
    """A ModelBuilder reads submodels, and checks them against each other.

    `direct` are those with random terms of their own. The `first` of these has any weights.
    """

    def __init__(
        self,
        submodels: Mapping[str, Submodel],
        weights: WeightColumn | None,
        states: TransformStates | None = None,
    ) -> None:
        self.direct: dict[str, SubmodelData] = {}
        for name, each in submodels.items():
            if each.association is None:
                _check_direct(name, each)
                self.direct[name] = learn_submodel(each, each.formula, weights, (), states)
                weights = None
        if not self.direct:
            raise ValueError(
                "one submodel needs a random term, such as (1 | id), and no association"
            )
        self.first = next(iter(self.direct))
        for name, part in self.direct.items():
            if name and part.encoder.is_crossed:
                raise ValueError(
                    f"the groupings of {name!r} are crossed, or nested more than two deep, but "
                    "submodels can share only one grouping or two nested ones; make the others "
                    "fixed effects, or use fit for this outcome alone"
                )
        self.effects, self.random_terms = self._join_effects()
        self.associations: dict[str, Association] = {}
        self.trends: dict[str, Trend] = {}
        self.parts = {k: self.direct.get(k) or self._associate(k, v) for k, v in submodels.items()}
        for name, part in self.parts.items():
            notes = part.notes(part.data.y.sum(), part.table.dropped)
            part.encoder = replace(part.encoder, notes=notes + self._check_ids(name))
        for name, part in self.parts.items():
            if competitors := self._check_follow_up(name):
                part.encoder = replace(part.encoder, competitors=competitors)

    @property
    def encoders(self) -> dict[str, SubmodelEncoder]:
        return {name: part.encoder for name, part in self.parts.items()}

    def _join_effects(self) -> tuple[tuple[str, ...], list[RandomTerm]]:
        """Number the effects by grouping and then by submodel, and tell each encoder its own."""
        groupings, is_joint = self.direct[self.first].encoder.groupings, len(self.direct) > 1
        if any(part.encoder.groupings != groupings for part in self.direct.values()):
            raise ValueError("the submodels' random terms must all have the same grouping columns")
        if is_joint and {len(own.random_terms) for own in self.direct.values()} != {len(groupings)}:
            raise ValueError(
                "if several submodels have random terms, give each one per level, with one bar"
            )
        every = [(name, term) for name, part in self.direct.items() for term in part.random_terms]
        names: list[str] = []
        terms: list[RandomTerm] = []
        own: dict[str, tuple[int, ...]] = dict.fromkeys(self.direct, ())
        for name, (grouping, written, columns) in sorted(every, key=lambda each: each[1][0]):
            columns = tuple(qualified(name * is_joint, column) for column in columns)
            effects = tuple(range(len(names), len(names) + len(columns)))
            names += [f"{column} | {written}" if groupings[1:] else column for column in columns]
            own[name] += effects
            # Several submodels are joint only through the correlations between their effects.
            if is_joint and terms and terms[-1].grouping == grouping:
                last = terms.pop()
                effects, columns = last.effects + effects, last.columns + columns
            terms.append(RandomTerm(grouping, effects, columns))
        if len(names) > MAX_EFFECTS:
            raise ValueError(
                f"the random terms have {len(names)} columns; the limit is {MAX_EFFECTS} effects"
            )
        if len(set(names)) < len(names):
            raise ValueError(f"two effects are named {max(names, key=names.count)!r}; rename one")
        for name, part in self.direct.items():
            part.encoder = replace(part.encoder, effects=own[name], effect_count=len(names))
            mean = part.data.predictors[MEAN]
            part.data.predictors[MEAN] = mean._replace(z=part.encoder.with_all_effects(mean.z))
        return tuple(names), terms

    def _associate(self, name: str, own: Submodel) -> SubmodelData:
        if has_random_term(own.formula):
            raise ValueError(
                f"{name!r} gets its effects through its association; remove its random term"
            )
        first, source = self.direct[self.first].encoder, None
        extra, kind = first.id_columns, one_of("association", own.association, ASSOCIATIONS)
        if kind == CURRENT_VALUE:
            source = self.first if own.source is None and len(self.direct) == 1 else own.source
            argument = "source, the submodel whose current value is meant,"
            source = one_of(argument, source, self.direct)
            extra += self._add_trend(name, own, source)
        elif own.source is not None:
            raise ValueError("source belongs to association='current_value'")
        elif own.time is not None:
            tables = own.data, *(part.submodel.data for part in self.direct.values())
            if not any(own.time in column_names_of(table) for table in tables):
                raise ValueError(f"time names the column {own.time!r}, which no table has")
        self.associations[name] = ASSOCIATIONS[kind](source)
        ids = ":".join(map(as_written, first.groupings[0]))
        part = learn_submodel(own, f"{own.formula} + (1 | {ids})", None, extra)
        part.encoder = replace(part.encoder, groupings=first.groupings)
        return part

    def _add_trend(self, name: str, own: Submodel, source: str) -> list[str]:
        """Note whose current value it is, and return the columns that this needs from the table."""
        encoder = self.direct[source].encoder
        if own.time is None or encoder.design.kinds.get(own.time) != "numeric":
            raise ValueError(
                "association='current_value' needs time=, a numeric column in the formula of "
                f"{source!r}: one of {list(encoder.design.kinds)}"
            )
        trend = self.trends[name] = Trend(encoder, own.time)
        needed = [each for each in trend.covariates if each in column_names_of(own.data)]
        return needed if family_of(own).has_event_times else [*needed, own.time]

    def _match_rows(self, name: str, other: str) -> tuple[Integers, Integers, int]:
        part, names = self.parts[name], (repr(name), repr(other))
        return part.encoder.match_rows(part.table, self.parts[other].table, names)

    def _check_ids(self, name: str) -> tuple[str, ...]:
        """Check a submodel's ids against those of the first, and return any note on them."""
        if name == self.first:
            return ()
        part, (own, theirs, count) = self.parts[name], self._match_rows(name, self.first)
        tally, visits = (np.bincount(codes, minlength=count) for codes in (own, theirs))
        if not visits[own].any():
            raise ValueError(
                f"{name!r} and {self.first!r} have no id in common; check those columns"
            )
        if part.encoder.family.has_event_times and name in self.associations and tally.max() > 1:
            one, other = part.table.rows[own == tally.argmax()][:2]
            raise ValueError(
                f"{name!r} must have one row for each subject, but rows {one} and {other} "
                "have the same id"
            )
        # Ids that are in one table only may be right, or else may be spelled in two ways.
        here, there = np.count_nonzero(visits == 0), np.count_nonzero(tally == 0)
        note = f"Ids found only here: {here:,}; only in {self.first}: {there:,}"
        return (note,) if here or there else ()

    def _check_follow_up(self, name: str) -> tuple[str, ...]:
        """Check a survival submodel against the others, and return those that it competes with."""
        part = self.parts[name]
        encoder, data = part.encoder, part.data
        if not encoder.family.has_event_times:
            if not encoder.terminal:
                raise ValueError(f"terminal=False belongs to a Surv response, which {name!r} lacks")
            return ()
        refuse_response_as_covariate(encoder.formula, encoder.design.kinds, "its own formula")
        if name in self.trends:
            where = f"{self.associations[name].source!r}, whose current value is in that hazard"
            refuse_response_as_covariate(encoder.formula, self.trends[name].covariates, where)
        others = {other: each for other, each in self.parts.items() if other != name}
        visits = (Visits(k, v.encoder, v.submodel.data, v.table) for k, v in others.items())
        require_visits_within_follow_up(name, encoder, part.table, data.time, visits)
        timed = {k: v.data for k, v in others.items() if v.encoder.family.has_event_times}
        return tuple(k for k in timed if are_competing(self._match_rows(name, k), data, timed[k]))

    def _time_rule(self, name: str, visits: SubmodelData | None) -> TimeRule | None:
        part, last = self.parts[name], 0.0
        if not part.encoder.family.has_event_times:
            return None
        breaks = set(part.knots)
        if visits is not None:
            trend = self.trends[name]
            last = float(max(part.data.time.max(), visits.table.numbers(trend.time).max()))
            breaks.update(trend.shared_breaks(last).tolist())
        if not breaks:
            return TimeRule(searched=last)
        power = 1.0 if part.knots else TimeRule.power
        return TimeRule(_PANEL_NODES, power, tuple(sorted(breaks)), part.knots, last)

    def outcome_spec(self, name: str) -> OutcomeSpec:
        encoder, association = self.parts[name].encoder, self.associations.get(name)
        rule = self._time_rule(name, self._source_of(name))
        names = {k: column_names(encoder.design.layouts[k]) for k in encoder.family.predictors}
        baseline = rule.baseline_names() if rule else ()
        for clash in set(baseline) & set(names[MEAN]):
            raise ValueError(f"a column is named {clash!r}, as one of the baseline's is; rename it")
        predictors = {key: PredictorSpec(own) for key, own in names.items()}
        predictors[MEAN] = PredictorSpec(names[MEAN] + baseline, bool(encoder.design.offsets))
        associations = () if association is None else (association,)
        return OutcomeSpec(encoder.family, predictors, associations, rule, bool(encoder.weights))

    def _source_of(self, name: str) -> SubmodelData | None:
        return self.direct[self.associations[name].source or ""] if name in self.trends else None

    def prepare(self) -> PreparedModel:
        outcomes, first = {}, self.parts[self.first]
        for name, part in self.parts.items():
            spec, data = self.outcome_spec(name), part.data
            data.groups = part.encoder.ids(part.table)
            if (visits := self._source_of(name)) is not None:
                current = data.current = trajectory(self.trends[name], part.table, visits.table)
                if spec.time_rule is None:
                    data.time = part.table.numbers(self.trends[name].time)
                else:
                    data.breaks = current.breaks(data.time, spec.time_rule)
            crossing = cross_rows(data) if part.encoder.is_crossed else None
            outcomes[name] = PreparedOutcome(spec, data, None, crossing)
        weights = cluster_weights(
            first.data, outcomes[self.first].crossing, first.table, first.cluster_weights
        )
        return PreparedModel(outcomes, self.effects, self.random_terms, weights)


def _check_direct(name: str, submodel: Submodel) -> None:
    if submodel.time is not None or submodel.source is not None:
        raise ValueError(f"time and source belong to a submodel with an association, not {name!r}")
    if name and not has_random_term(submodel.formula):
        raise ValueError(
            f"{name!r} has no random term, so it needs association='loadings' or 'current_value'"
        )
