"""This module finds the cluster of each row, from the grouping columns of the random terms."""

import itertools

import numpy as np
import pandas as pd

from ..data.clusters import CodedIds, find_finest_clusters
from ..likelihood.backends import require_supported_groupings
from .columns import Table
from .formula import ParsedRandomTerm


def find_groupings(random: tuple[ParsedRandomTerm, ...], table: Table) -> list[tuple[str, ...]]:
    """Return the id columns of each grouping, with the coarsest first."""
    groupings: dict[frozenset[str], tuple[str, ...]] = {}
    for term in random:
        groupings.setdefault(frozenset(term.grouping), term.grouping)
    if len(groupings) == 1:
        return list(groupings.values())
    ids = {names: read_groups(names, table) for names in groupings.values()}
    for first, second in itertools.combinations(ids, 2):
        if not (_is_nested(ids[first], ids[second]) or _is_nested(ids[second], ids[first])):
            one, other = ":".join(first), ":".join(second)
            raise ValueError(
                f"The grouping factors {one} and {other} are crossed: neither one's "
                "clusters lie within the other's. The integral then does not split into "
                "independent clusters, so quadrature cannot do it. If the labels of one merely "
                f"recur within the other, write (1 | {one}/{other}); otherwise keep "
                "one factor, and make the other a fixed effect."
            )
    require_supported_groupings([":".join(names) for names in ids])
    return sorted(ids, key=lambda names: (len(ids[names].labels), len(names)))


def _is_nested(inner: CodedIds, outer: CodedIds) -> bool:
    parent = np.empty(len(inner.labels), dtype=np.int64)
    parent[inner.codes] = outer.codes
    return np.array_equal(parent[inner.codes], outer.codes)


def read_groups(names: tuple[str, ...], table: Table) -> CodedIds:
    parts = [_read_groups(name, table) for name in names]
    if len(parts) == 1:
        return parts[0]
    found = find_finest_clusters(parts, len(table.rows))
    return CodedIds(found.codes(), found.labels)


def _read_groups(name: str, table: Table) -> CodedIds:
    column = table.columns[name]
    codes, labels = table.exact_categories(column)
    if column.kind == "categorical":  # Its labels come in the user's order.
        ranks, labels = pd.factorize(labels, sort=True)
        codes = codes if (np.diff(ranks) > 0).all() else ranks[codes]
    return CodedIds(codes, labels)
