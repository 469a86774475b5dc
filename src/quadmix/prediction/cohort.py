"""The clusters that a prediction is about, each with the rows of its history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._checks import Floats, Integers
from ..likelihood.groups import find_clusters, find_nested_clusters, join_ids, outer_clusters
from ..likelihood.integrator import Block, Integrator, Queries
from ..likelihood.nested import NestedIntegrator
from ..likelihood.schema import Schema
from .predictor import Predictor, unit_coefficients
from .rows import Inputs, Rows, add_current_value, over_time, read_rows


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
    """Some rows of one outcome, read, with their clusters."""

    name: str
    rows: Rows
    inputs: Inputs
    clusters: Integers


@dataclass(eq=False)
class Cohort:
    """`labels` are the ids of the clusters. With nested levels those are the inner ones, and
    `firsts` has the first of each outer cluster.
    """

    schema: Schema
    shapes: Mapping[str, float | None]
    labels: NDArray[Any]
    firsts: Integers | None
    histories: list[tuple[str, Inputs, Integers]] = field(default_factory=list)

    @property
    def outer_labels(self) -> NDArray[Any]:
        return self.labels if self.firsts is None else outer_clusters(self.labels).labels

    def hazard_rows(
        self, subjects: Subjects, inputs: Inputs, start: Floats, sources: Integers | None = None
    ) -> tuple[Inputs, Integers]:
        """`inputs` are the rows `sources` of the subjects, with times of their own."""
        own = self.schema.outcomes[subjects.name]
        assert own.time_rule is not None
        closed_form = own.family.name == "weibull" and own.source is None
        rule = own.time_rule if closed_form else own.time_rule.for_shape(self.shapes[subjects.name])
        expanded, owners = over_time(inputs, rule, start, closed_form)
        if own.source is not None:
            rows = owners if sources is None else sources[owners]
            add_current_value(self.schema, subjects.name, subjects.rows, expanded, rows)
        return expanded, owners

    def observe(self, name: str, inputs: Inputs, clusters: Integers) -> None:
        if (order := sorting_order(clusters, len(self.labels))) is not None:
            inputs = inputs.take(order)
        self.histories.append((name, inputs, starts_of(clusters, len(self.labels))))

    def observe_subjects(self, subjects: Subjects) -> None:
        inputs, clusters = subjects.inputs, subjects.clusters
        if self.schema.outcomes[subjects.name].family.support == "events":
            inputs, owners = self.hazard_rows(subjects, inputs, np.zeros(len(clusters)))
            clusters = clusters[owners]
        self.observe(subjects.name, inputs, clusters)

    def blocks(self, predictor: Predictor) -> list[Block]:
        return [
            predictor.block(name, predictor.linear(name, inputs), inputs.y, starts)
            for name, inputs, starts in self.histories
        ]

    def integrator(
        self, predictor: Predictor, queries: Queries | None = None
    ) -> tuple[Integrator | NestedIntegrator, Floats]:
        """Over the histories, with its coefficients."""
        blocks = self.blocks(predictor)
        coefficients = unit_coefficients(blocks if queries is None else [*blocks, queries.block])
        integrator = Integrator(blocks, None, queries)
        if self.firsts is None:
            return integrator, coefficients
        outer = len(self.schema.effects) - self.schema.inner_effects
        return NestedIntegrator(integrator, self.firsts, outer), coefficients


def gather_cohort(
    schema: Schema,
    shapes: Mapping[str, float | None],
    new: Mapping[str, Rows],
    history: Mapping[str, Rows],
) -> tuple[Cohort, list[Subjects], list[Subjects]]:
    """Number the clusters of all the rows by id, and have the cohort observe the history."""
    given = [*new.items(), *history.items()]
    inputs = [read_rows(schema, name, rows, k >= len(new)) for k, (name, rows) in enumerate(given)]
    labels, firsts, codes = _number(
        [rows for _, rows in given], [len(each.x) for each in inputs], schema
    )
    cohort = Cohort(schema, shapes, labels, firsts)
    subjects = [
        Subjects(name, rows, own, clusters)
        for (name, rows), own, clusters in zip(given, inputs, codes, strict=True)
    ]
    for each in subjects[len(new) :]:
        cohort.observe_subjects(each)
    return cohort, subjects[: len(new)], subjects[len(new) :]


def _number(
    given: Sequence[Rows], counts: Sequence[int], schema: Schema
) -> tuple[NDArray[Any], Integers | None, list[Integers]]:
    nested = bool(schema.inner_effects)
    if all(rows.groups is None and rows.inner_groups is None for rows in given):
        codes = [np.zeros(count, dtype=np.int64) for count in counts]
        if nested:
            return np.fromiter([(0, 0)], object), np.array([0, 1]), codes
        return codes[0][:1], None, codes
    if any(rows.groups is None or (rows.inner_groups is None) == nested for rows in given):
        raise ValueError(
            "either no rows have ids, or all have groups, and inner_groups just if the model is nested"
        )
    each = [
        find_nested_clusters(rows.groups, rows.inner_groups, count)
        if nested
        else find_clusters(rows.groups, count)
        for rows, count in zip(given, counts, strict=True)
    ]
    labels, places = join_ids(each)
    codes = [own[clusters.codes()] for own, clusters in zip(places, each, strict=True)]
    return labels, outer_clusters(labels).starts if nested else None, codes
