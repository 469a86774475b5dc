"""This module reads a column of weights as copies of clusters, row weights or binomial trials."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._checks import Floats, Integers, RowError, require
from ..data.crossing import Crossing
from ..data.rows import OutcomeData
from ..families import Family, checked_counts
from .columns import Table
from .responses import Response


class WeightColumn(NamedTuple):
    """A WeightColumn holds the arguments `weights` and `weighting` of a fit."""

    column: str
    weighting: str | None

    def meaning(self, response: Response, family: Family) -> str:
        """Return "cluster", "row" or "trials"."""
        if self.weighting in ("frequency", "sampling"):
            return "cluster"
        one_column = family.takes("trials") and response.trials is None
        if one_column and ((response.values > 0) & (response.values < 1)).any():
            return "trials"
        if self.weighting is None:
            raise ValueError(
                f"weights={self.column!r} needs weighting=, since each choice gives another "
                "answer: 'row' weighs each row as lme4 does, and gives a Gaussian one the variance "
                "sigma^2 / weight; 'frequency' counts copies of whole clusters; and 'sampling' "
                "is for inverse probabilities of sampling them"
            )
        return "row"


def row_weights(table: Table, column: str) -> Floats:
    weights = table.numbers(column)
    whole = table.in_place(weights, 1.0)
    require(whole >= 0, f"the weight {column!r}", whole, "none may be negative")
    return weights


def as_successes(proportion: Response, table: Table, column: str) -> Response:
    """Return the response as counts, from a proportion of the trials in a column."""
    trials = checked_counts(f"the trials {column!r}", table.in_place(table.numbers(column), 1.0))
    shares, name = table.in_place(proportion.values, 0.0), f"the proportion {proportion.name}"
    require((shares >= 0) & (shares <= 1), name, shares, "it must be from 0 to 1")
    successes = np.rint(shares * trials)
    # A proportion that has passed through a file may have kept only six digits.
    whole = abs(shares * trials - successes) <= 1e-3 + 1e-6 * trials
    require(whole, name, shares, f"that is no whole number of the trials in {column!r}")
    return replace(proportion, values=successes[table.rows], trials=trials[table.rows])


def cluster_weights(
    data: OutcomeData, crossing: Crossing | None, table: Table, column: str | None
) -> Floats | dict[Any, float] | None:
    """Return any weights of the independent clusters: by id, or if they have none, in order."""
    if column is None:
        return None
    if crossing is not None:
        independent = crossing.groupings[0]
        codes = independent.to_finest(np.arange(len(independent.labels)))[data.levels[:, -1]]
        linked = " Rows that share any level, or are linked through other rows, are in one cluster."
        return _constant_within(codes, table, column, linked)
    if not data.groups:
        return _constant_within(np.arange(len(data)), table, column)
    ids = data.groups[0]
    return dict(
        zip(ids.labels.tolist(), _constant_within(ids.codes, table, column).tolist(), strict=False)
    )


def _constant_within(codes: Integers, table: Table, column: str, remark: str = "") -> Floats:
    weights, by_row = np.zeros(codes.max() + 1), table.numbers(column)
    weights[codes] = by_row
    for row in np.flatnonzero((by_row != weights[codes]) | (by_row < 0)):
        raise RowError(
            "the weight in row ",
            table.rows[row],
            f" is {by_row[row]:g}, but frequency and sampling weights belong to whole clusters: "
            f"the same in all their rows, and not negative.{remark} For a weight in each row, use "
            "weighting='row'",
        )
    return weights
