"""The clusters that a prediction is about, each with its new rows and those of its history."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._checks import Floats, Integers
from ..likelihood.groups import (
    Clusters,
    find_clusters,
    find_nested_clusters,
    join_ids,
    outer_clusters,
)
from ..likelihood.hazards import TimeRule
from ..likelihood.integrator import Integrator, Queries
from ..likelihood.nested import NestedIntegrator
from ..likelihood.schema import Schema
from ..quadrature.integrals import Integrals, report_misses
from ..quadrature.mixing import Component
from ..quadrature.schemes import Options
from .predictor import Predictor, unit_coefficients
from .rows import Current, Inputs, Rows, add_current_value, over_time, read_rows
from .spelling import require_one_spelling

OPTIONS = Options(None, True, 1e-7)
Observed = list[tuple[str, Inputs, Integers]]  # by outcome: sorted rows, and each cluster's start


def starts_of(codes: Integers, count: int) -> Integers:
    """Where each code begins among the sorted codes, and the end."""
    if count == 1:
        return np.array([0, len(codes)])
    return np.concatenate([[0], np.bincount(codes, minlength=count).cumsum()])


def sorting_order(codes: Integers, count: int) -> Integers | None:
    if count == 1 or (codes[1:] >= codes[:-1]).all():
        return None
    return np.argsort(codes, kind="stable")


@dataclass(eq=False, slots=True)
class Subjects:
    """Some rows of one outcome, with their clusters and their `sources` among the rows given."""

    name: str
    inputs: Inputs
    clusters: Integers
    sources: Integers
    current: Current | None = None

    def take(self, rows: Integers) -> "Subjects":
        return Subjects(
            self.name, self.inputs.take(rows), self.clusters[rows], self.sources[rows], self.current
        )


@dataclass(eq=False, slots=True)
class Cohort:
    """`labels` are the ids of the outer clusters, and `firsts` has the first inner one of each.

    With nested levels, the clusters that rows are numbered by are the inner ones. `rules` are for
    the hazards that have no closed form.
    """

    schema: Schema
    rules: Mapping[str, TimeRule]
    labels: NDArray[Any]
    firsts: Integers | None
    new: list[Subjects]
    history: list[Subjects]
    _observed: Observed | None = None

    @property
    def count(self) -> int:
        return len(self.labels) if self.firsts is None else int(self.firsts[-1])

    def split(self, most_rows: int) -> Iterator["Cohort"]:
        """Cohorts of about that many rows, without the clusters that no new row asks about."""
        outers = np.arange(len(self.labels))
        sizes = np.ones_like(outers) if self.firsts is None else np.diff(self.firsts)
        outer_of, tables = outers.repeat(sizes), [*self.new, *self.history]
        tallies = [np.bincount(outer_of[each.clusters], minlength=len(outers)) for each in tables]
        asked = np.any(tallies[: len(self.new)], axis=0)
        loads = np.sum(tallies, axis=0) * asked
        part_of = np.where(asked, (loads.cumsum() - loads) // most_rows, -1)
        numbers = asked[outer_of].cumsum() - 1
        parts = np.unique(part_of[asked])

        def by_part(own: Integers) -> list[Integers]:
            order = np.argsort(own, kind="stable")
            return np.split(order, np.searchsorted(own[order], parts))[1:]

        rows = (by_part(part_of[outer_of[each.clusters]]) for each in tables)
        for members, *picks in zip(by_part(part_of), *rows, strict=True):
            taken = [each.take(own) for each, own in zip(tables, picks, strict=True)]
            first = numbers[np.searchsorted(outer_of, members[0])]
            for each in taken:
                each.clusters = numbers[each.clusters] - first
            firsts = None if self.firsts is None else np.r_[0, sizes[members].cumsum()]
            history = [each for each in taken[len(self.new) :] if len(each.clusters)]
            new = taken[: len(self.new)]
            yield Cohort(self.schema, self.rules, self.labels[members], firsts, new, history)

    def hazard_rows(self, subjects: Subjects) -> tuple[Inputs, Integers]:
        """The rows of a survival outcome over time, and the subject of each."""
        inputs, owners = over_time(subjects.inputs, self.rules.get(subjects.name))
        if subjects.current is not None:
            sources = subjects.sources[owners]
            add_current_value(self.schema, subjects.name, subjects.current, inputs, sources)
        return inputs, owners

    @property
    def observed(self) -> Observed:
        """The history as the engine takes it. It is made on first use, and so after any split."""
        if self._observed is None:
            self._observed = [self._observe(each) for each in self.history]
        return self._observed

    def _observe(self, subjects: Subjects) -> tuple[str, Inputs, Integers]:
        inputs, clusters, count = subjects.inputs, subjects.clusters, self.count
        if self.schema.outcomes[subjects.name].has_event_times:
            inputs, owners = self.hazard_rows(subjects)
            clusters = clusters[owners]
        if (order := sorting_order(clusters, count)) is not None:
            inputs = inputs.take(order)
        return subjects.name, inputs, starts_of(clusters, count)

    def integrator(
        self, predictor: Predictor, queries: Queries | None = None
    ) -> tuple[Integrator | NestedIntegrator, Floats]:
        """Over the history, with its coefficients."""
        blocks = [
            predictor.block(name, predictor.linear(name, inputs), inputs.y, starts, inputs.weights)
            for name, inputs, starts in self.observed
        ]
        coefficients = unit_coefficients(blocks if queries is None else [*blocks, queries.block])
        integrator = Integrator(blocks, None, queries)
        if self.firsts is None:
            return integrator, coefficients
        outer = len(self.schema.effects) - self.schema.inner_effects
        return NestedIntegrator(integrator, self.firsts, outer), coefficients

    def integrals(
        self, predictor: Predictor, options: Options, workers: int, posterior: bool
    ) -> Integrals:
        """The log-likelihood of each cluster's history, and on request its posterior for u."""
        integrator, coefficients = self.integrator(predictor)
        effects = len(self.schema.effects)
        standard = Component(0.0, np.zeros(effects), np.eye(effects))
        found = integrator.integrate(standard, options, coefficients, workers, posterior)
        report_misses(found, options, "cluster", lambda: self.labels)
        return found


def gather_cohort(
    schema: Schema,
    rules: Mapping[str, TimeRule],
    new: Mapping[str, Rows],
    history: Mapping[str, Rows],
    apart: bool,
) -> Cohort:
    """Read the rows and number their clusters: by id, or with `apart` one for each row."""
    given, tables, nested = [*new.items(), *history.items()], [], bool(schema.inner_effects)
    for k, (name, rows) in enumerate(given):
        inputs = read_rows(schema, name, rows, history=k >= len(new))
        sources = np.arange(len(inputs.x))
        clusters = sources if apart else np.zeros(len(sources), dtype=np.int64)
        tables.append(Subjects(name, inputs, clusters, sources, rows.current))
    ids = [(rows.groups, rows.inner_groups) for _, rows in given]
    if apart or all(outer is None and inner is None for outer, inner in ids):
        labels = tables[0].sources if apart else tables[0].sources[:1]
        firsts = np.arange(len(labels) + 1) if nested else None
    else:
        labels, firsts = _number_by_id(tables, ids, nested, len(new))
    return Cohort(schema, rules, labels, firsts, tables[: len(new)], tables[len(new) :])


def table_name(outcome: str, history: bool) -> str:
    """What an error calls a table of a prediction."""
    return ("the history" if history else "new") + (
        f" of {outcome!r}" if outcome and history else ""
    )


def clusters_of(outer: Any, inner: Any, rows: int) -> Clusters:
    return find_clusters(outer, rows) if inner is None else find_nested_clusters(outer, inner, rows)


def join_codes(each: Sequence[Clusters]) -> tuple[NDArray[Any], list[Integers]]:
    """The ids in any of several tables, and the place among them of each table's rows."""
    labels, places = join_ids(each)
    return labels, [own[clusters.codes()] for own, clusters in zip(places, each, strict=True)]


def _number_by_id(
    tables: Sequence[Subjects], ids: Sequence[tuple[Any, Any]], nested: bool, new: int
) -> tuple[NDArray[Any], Integers | None]:
    """The first `new` tables are asked about, and the rest are their history."""
    if any(outer is None or (inner is None) == nested for outer, inner in ids):
        needed = "groups and inner_groups" if nested else "groups, and no inner_groups"
        raise ValueError(f"if any rows have ids, then all must have {needed}")
    pairs = zip(ids, tables, strict=True)
    clusters = [clusters_of(*own, len(each.sources)) for own, each in pairs]
    named = [
        (table_name(each.name, history=k >= new), own.labels)
        for k, (each, own) in enumerate(zip(tables, clusters, strict=True))
    ]
    require_one_spelling(named[:new], named[new:])
    labels, codes = join_codes(clusters)
    for each, own_codes in zip(tables, codes, strict=True):
        each.clusters = own_codes
    if not nested:
        return labels, None
    outer_level = outer_clusters(labels)
    return outer_level.labels, outer_level.starts
