"""This module finds the independent clusters of rows whose groupings are crossed or deeply nested.

Two levels are in one independent cluster if a chain of rows links them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._checks import Integers
from .clusters import Grouping, find_clusters, offsets_of
from .rows import OutcomeData

UNSEEN = -1  # A new row has this code for a level that the history lacks.


class Crossing(NamedTuple):
    """A Crossing holds the levels of each grouping, in the order of their independent clusters.

    `offsets` say where each of those clusters begins among a grouping's levels. Clusters that have
    the same numbers of levels are adjacent.
    """

    labels: tuple[NDArray[Any], ...]
    offsets: tuple[Integers, ...]

    @property
    def groupings(self) -> tuple[Grouping, Grouping]:
        """The independent clusters, and the levels of the last grouping within them.

        A cluster is named after its first level of the first grouping, if it has one.
        """
        labels, firsts = self.labels[0], self.offsets[0][:-1]
        names = labels[np.minimum(firsts, len(labels) - 1)]
        return Grouping(names, self.offsets[-1]), Grouping(self.labels[-1])


def find_crossing(
    labels: Sequence[NDArray[Any]], codes: Sequence[Integers]
) -> tuple[Crossing, Integers]:
    """Return the crossing of some rows, and their levels in it as an array (rows, groupings).

    `codes` number each grouping's `labels`. Any but those of the last grouping may be UNSEEN.
    """
    from scipy.sparse import coo_array  # These take long to import, and few models need them.
    from scipy.sparse.csgraph import connected_components

    edges = np.cumsum([0, *map(len, labels)])
    last = codes[-1] + edges[-2]
    others = [np.where(own == UNSEEN, last, own + edges[k]) for k, own in enumerate(codes[:-1])]
    pairs = np.tile(last, len(others)), np.concatenate(others)
    links = coo_array((np.ones(len(pairs[0]), dtype=bool), pairs), (edges[-1],) * 2)
    count, found = connected_components(links, directed=False)
    owners = np.split(found, edges[1:-1])
    ranks = np.argsort(np.lexsort([np.bincount(own, minlength=count) for own in owners[:-1]]))
    orders = [np.argsort(ranks[own], kind="stable") for own in owners]
    crossing = Crossing(
        tuple(own[order] for own, order in zip(labels, orders, strict=True)),
        tuple(offsets_of(ranks[own], count) for own in owners),
    )
    numbers = (np.append(np.argsort(order), UNSEEN) for order in orders)
    return crossing, np.column_stack([new[own] for new, own in zip(numbers, codes, strict=True)])


def cross_rows(data: OutcomeData) -> Crossing:
    """Return the crossing of some rows' `groups`, and give the rows their `levels` in it."""
    each = [find_clusters(ids, len(data)) for ids in data.groups]
    crossing, data.levels = find_crossing(
        [own.labels for own in each], [own.codes() for own in each]
    )
    return crossing
