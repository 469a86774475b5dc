"""This module numbers the coordinates of crossed rows, and cuts them into chunks for threads."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...._checks import Floats, Integers, aligned
from ...._core import engine
from ...._core.records import PADDING, RowBlock
from ...._limits import MAX_DIRECTIONS, MAX_LINKED_EFFECTS
from ...._threads import in_parts
from ....data.crossing import UNSEEN
from ..passes import EngineData
from ..seeds import cluster_seeds
from .dense import DenseBlocks

Result = TypeVar("Result")
_CHUNK_ROWS, _MOST_CHUNKS = 16_000, 16


class CrossedLevels(NamedTuple):
    """CrossedLevels say which levels some sorted rows have, and how many effects each one has.

    `codes` is an array (rows, groupings), and `offsets` are those of the `Crossing`.
    """

    codes: Integers
    offsets: Sequence[Integers]
    effect_counts: Sequence[int]


class ClusterRange(NamedTuple):
    """A ClusterRange has some consecutive clusters, with all that they touch."""

    first: int
    end: int
    components: slice
    coordinates: slice


class CrossedLayout:
    """A CrossedLayout holds one block of rows, sorted by cluster, and the coordinates of each row.

    Within a component the first grouping's coordinates come last. Each draw of a coordinate is then
    conditional on those of coarser levels, which suits nested groupings.
    """

    def __init__(self, data: EngineData, levels: CrossedLevels) -> None:
        (self.block,), self.data, self.levels = data.blocks, data, levels
        *others, self.q = levels.effect_counts
        self.axes = [range(*own) for own in pairwise(accumulate(levels.effect_counts, initial=0))]
        self.others, self.rows, self.clusters = sum(others), len(levels.codes), data.clusters
        self.effect_groupings = np.arange(len(self.axes)).repeat(levels.effect_counts)
        self.cluster_offsets = levels.offsets[-1]
        self.components = len(self.cluster_offsets) - 1
        sizes = [np.diff(own) * count for own, count in zip(levels.offsets, others, strict=False)]
        _require_within_limits(sum(sizes), self.q)
        self.dense = DenseBlocks(np.append(0, np.cumsum(sum(sizes))))
        self.size, ends = int(self.dense.offsets[-1]), self.dense.offsets[1:]
        self.level_coordinates: list[Integers] = []  # Each is an array (levels, effects).
        for own, offsets, count in zip(sizes, levels.offsets, others, strict=False):
            ends = ends - own
            firsts = (ends - count * offsets[:-1]).repeat(np.diff(offsets))
            self.level_coordinates.append(
                firsts[:, None] + np.arange(count * offsets[-1]).reshape(-1, count)
            )
        self.owners = np.arange(self.components).repeat(np.diff(self.cluster_offsets))
        self.row_clusters = np.ascontiguousarray(levels.codes[:, -1])
        self.coordinates = self.coordinates_of(levels.codes)
        pairs, links = np.unique(
            self.row_clusters * self.size + self.coordinates, return_inverse=True
        )
        self.link_clusters, self.link_coordinates = np.divmod(pairs, self.size)
        self.compiled = engine.CrossedRows(
            data.compiled,
            self.q,
            self.coordinates,
            links.reshape(self.coordinates.shape).astype(np.int32),
            np.searchsorted(self.link_clusters, np.arange(self.clusters + 1)),
            self.link_coordinates.astype(np.int32),
            self.dense.rows,
        )
        self.chunks = self._cut_chunks()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.data, self.levels)

    def coordinates_of(self, codes: Integers) -> NDArray[np.int32]:
        """Return the coordinate of each other effect in rows of these levels; below 0 if unseen."""
        found = np.empty((self.others, len(codes)), dtype=np.int32)
        for own, by_level, axes in zip(codes.T, self.level_coordinates, self.axes, strict=False):
            found[axes.start : axes.stop] = np.where(own == UNSEEN, UNSEEN, by_level.T[:, own])
        return found

    def _cut_chunks(self) -> list[ClusterRange]:
        """They depend on the data alone, and so do the sums over them."""
        count = min(2 * (self.rows // _CHUNK_ROWS) or 1, _MOST_CHUNKS)
        cuts = np.searchsorted(self.block.row_offsets, np.arange(count) * self.rows // count)
        chunks = []
        for first, end in pairwise(np.unique(np.append(cuts, self.clusters)).tolist()):
            components = self.owners.item(first), self.owners.item(end - 1) + 1
            coordinates = self.dense.offsets[list(components)].tolist()
            chunks.append(ClusterRange(first, end, slice(*components), slice(*coordinates)))
        return chunks

    def over_chunks(self, function: Callable[[ClusterRange], Result], workers: int) -> list[Result]:
        if len(self.chunks) == 1:
            return [function(self.chunks[0])]
        return in_parts(function, self.chunks, workers)

    @property
    def design(self) -> Floats:
        return self.block.design[:, :-PADDING]

    @cached_property
    def row_owners(self) -> Integers:
        return self.owners[self.row_clusters]

    @cached_property
    def seed(self) -> int:
        """Different responses get different draws, so that partitions have independent errors."""
        seeds = cluster_seeds([self.block._replace(design=self.block.design[:0])])
        return int(seeds @ np.arange(1, 1 + len(seeds), dtype=np.uint64))

    def by_row(self, by_coordinate: Floats, by_cluster: Floats) -> Floats:
        """Return the effects of each row, as an array (effects, rows)."""
        found = np.empty((self.others + self.q, self.rows))
        by_coordinate.take(self.coordinates, out=found[: self.others], mode="clip")
        by_cluster.T.take(self.row_clusters, axis=1, out=found[self.others :], mode="clip")
        return found

    def level_sums(self, axis: int, by_row: Floats) -> Floats:
        """Return for each row the sum over the rows that share its level of an effect."""
        codes = self.coordinates[axis] if axis < self.others else self.row_clusters
        return np.asarray(np.bincount(codes, by_row).take(codes), np.float64)

    def row_sums(self, by_row: Floats) -> Floats:
        """Sum an array over the rows of each component."""
        if self.components == 1:
            return np.atleast_1d(by_row[: self.rows].sum())
        sums = np.bincount(self.row_owners, by_row[: self.rows], self.components)
        return np.asarray(sums, np.float64)

    def cluster_sums(self, by_cluster: Floats) -> Floats:
        return np.add.reduceat(by_cluster, self.cluster_offsets[:-1])


def slopes_of(block: RowBlock, coefficients: Floats) -> Floats:
    """Return the slopes of a block's eta on the effects, as an array (effects, padded rows)."""
    count = block.effect_columns
    return coefficients[:count, 1:].T @ block.design[:count]


def _unpickled(data: EngineData, levels: CrossedLevels) -> CrossedLayout:
    offsets = [aligned(own) for own in levels.offsets]
    return CrossedLayout(data, CrossedLevels(aligned(levels.codes), offsets, levels.effect_counts))


def _require_within_limits(sizes: Any, q: int) -> None:
    if q > MAX_DIRECTIONS:
        raise ValueError(
            f"the largest grouping has {q} effects, and beside crossed or deeply nested groupings "
            f"the limit is {MAX_DIRECTIONS}; use fewer slopes"
        )
    if (size := np.linalg.norm(sizes)) > MAX_LINKED_EFFECTS:
        raise ValueError(
            f"the groupings besides the largest have {size:,.0f} linked effects, counting each "
            f"effect of each level, and the limit is {MAX_LINKED_EFFECTS:,}; drop a grouping or "
            "its slopes, merge its rare levels, or fit a sample of the levels"
        )
