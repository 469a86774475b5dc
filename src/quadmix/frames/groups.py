"""The cluster of each row, from the grouping columns of the random terms."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._checks import Integers
from .columns import Table
from .formula import RandomTerm


class Groups(NamedTuple):
    """A grouping factor: each row's code into the sorted `labels`."""

    name: str
    codes: Integers
    labels: NDArray[Any]


def find_levels(random: tuple[RandomTerm, ...], table: Table) -> list[tuple[str, ...]]:
    """Return the columns that name the clusters: of one level, or of an outer and an inner one."""
    groupings: dict[frozenset[str], tuple[str, ...]] = {}
    for term in random:
        groupings.setdefault(frozenset(term.grouping), term.grouping)
    if len(groupings) == 1:
        return list(groupings.values())
    factors = {names: read_groups(names, table) for names in groupings.values()}
    for first, second in itertools.combinations(factors.values(), 2):
        if not (_is_nested(first, second) or _is_nested(second, first)):
            raise ValueError(
                f"The grouping factors {first.name} and {second.name} are crossed: neither one's "
                "clusters lie within the other's. The integral then does not split into "
                "independent clusters, so quadrature cannot do it. If the labels of one merely "
                f"recur within the other, write (1 | {first.name}/{second.name}); otherwise keep "
                "one factor, and make the other a fixed effect."
            )
    if len(factors) > 2:
        raise ValueError(
            f"There are {len(factors)} grouping levels "
            f"({', '.join(factor.name for factor in factors.values())}), and the limit is two. "
            "Make the outermost a fixed effect if it has few values."
        )
    return sorted(factors, key=lambda names: (len(factors[names].labels), len(names)))


def _is_nested(inner: Groups, outer: Groups) -> bool:
    parent = np.empty(len(inner.labels), dtype=np.int64)
    parent[inner.codes] = outer.codes
    return np.array_equal(parent[inner.codes], outer.codes)


def read_groups(names: tuple[str, ...], table: Table) -> Groups:
    parts = [_read_groups(name, table) for name in names]
    if len(parts) == 1:
        return parts[0]
    codes = parts[0].codes
    for part in parts[1:]:
        # Renumbering after each column keeps the codes below the square of the row count.
        codes, distinct = pd.factorize(codes * len(part.labels) + part.codes, sort=True)
    member = np.empty(len(distinct), dtype=np.int64)
    member[codes] = np.arange(len(codes))
    ids = zip(*(part.labels[part.codes[member]].tolist() for part in parts), strict=True)
    return Groups(":".join(names), codes, np.fromiter(ids, dtype=object, count=len(member)))


def _read_groups(name: str, table: Table) -> Groups:
    column = table.columns[name]
    codes, labels = table.exact_categories(column)
    if column.kind == "categorical":  # its labels come in the user's order
        ranks, labels = pd.factorize(labels, sort=True)
        codes = ranks[codes]
    return Groups(name, codes, labels)
