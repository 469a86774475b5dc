"""This module finds the cluster of each row, from the grouping columns of the random terms."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data.clusters import CodedIds, find_finest_clusters, is_nested
from .columns import Table
from .formula import ParsedRandomTerm


class Groupings(NamedTuple):
    """Groupings have the id columns of each grouping, and say how to integrate over them."""

    columns: list[tuple[str, ...]]
    is_crossed: bool


def find_groupings(
    random: tuple[ParsedRandomTerm, ...], effect_counts: list[int], table: Table
) -> Groupings:
    """Put nested groupings in order from the coarsest, and others in order of their effects.

    `effect_counts` has the number of columns of each term.
    """
    groupings: dict[frozenset[str], tuple[str, ...]] = {}
    counts: Counter[tuple[str, ...]] = Counter()
    for term, count in zip(random, effect_counts, strict=True):
        counts[groupings.setdefault(frozenset(term.grouping), term.grouping)] += count
    if len(groupings) < 2:
        return Groupings(list(counts), False)
    ids = {names: read_groups(names, table) for names in counts}
    levels = {names: np.count_nonzero(np.bincount(own.codes)) for names, own in ids.items()}
    by_size = sorted(ids, key=lambda names: (levels[names], len(names)))
    if all(is_nested(ids[inner], ids[outer]) for outer, inner in pairwise(by_size)):
        return Groupings(by_size, len(by_size) > 2)
    # The last is integrated by quadrature, and so should have the most effects. Ties go by name,
    # so that the order of the terms does not matter.
    return Groupings(sorted(ids, key=lambda names: (levels[names] * counts[names], names)), True)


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
