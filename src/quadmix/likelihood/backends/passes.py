"""This module runs the engine over rows, on one thread or several."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._checks import Floats, Integers, aligned, read_only
from ..._core import engine
from ..._core.records import CHUNK, PADDING, RowBlock
from ..._threads import share
from ...quadrature.integrals import Integrals
from ...quadrature.schemes import QuadratureOptions
from .base import BackendRequest, CoefficientDerivatives, WorkingModel
from .seeds import cluster_seeds

MODES_ONLY = QuadratureOptions(1, True, None, mode_tolerance=1e-2, is_rough=True)
_LEAST_SHARED_WORK = 2e6  # This many rows times nodes take about half a millisecond.
_ROW_OVERHEAD = 100  # A row costs as much as this many nodes, besides its own.
_CLUSTER_OVERHEAD = 8  # A cluster costs as much as this many rows, besides its own.
_MOST_CHUNK_SUMS = 2**23  # The chunks of one pass have room for this many sums in all.
_MOST_INTEGRALS = 2**20  # A shifted pass has at most about this many.
_LEAST_SPARSE_COLUMNS, _MOST_SPARSE_SHARE = 24, 0.25
_ONE_CLUSTER = read_only(np.array([(0, 1, 0, 0)], dtype=CHUNK))


def row_block(
    kernel: str, rows: Integers, columns: tuple[int, ...], y: Any, denominators: Any, weights: Any
) -> RowBlock:
    """Return a padded block, whose design is still to be filled. `rows` and `columns` are offsets.

    The last three arguments have a value for each row or one for all. A y of None is 0.
    """
    first = 1 + (denominators is not None) + (weights is not None)
    table = np.zeros((first + columns[-1], rows.item(-1) + PADDING))
    if y is not None:
        table[0, :-PADDING] = y
    if denominators is not None:
        table[1, :-PADDING], denominators = denominators, table[1]
    if weights is not None:
        table[first - 1, :-PADDING], weights = weights, table[first - 1]
    return RowBlock(
        kernel, table[0], table[first:], columns, rows, columns[1], denominators, weights
    )


def mirrored(upper: Floats) -> Floats:
    """Return symmetric matrices from their upper triangles."""
    indices = np.arange(upper.shape[-1])
    return np.where(indices[:, None] <= indices, upper, upper.swapaxes(-1, -2))


def ranges_of_cost(costs: Floats) -> list[slice]:
    """Cut items into ranges that cost about 1, given the total cost before each and of them all."""
    edges = np.unique(np.append(np.searchsorted(costs, np.arange(costs[-1])), len(costs) - 1))
    return list(map(slice, edges[:-1].tolist(), edges[1:].tolist()))


class Queries(NamedTuple):
    """Queries are sets of rows whose likelihood is to be averaged over a cluster's posterior."""

    block: RowBlock
    offsets: Integers  # The queries of each cluster begin here.
    row_offsets: Integers  # The rows of each query begin here.


class EngineData:
    """An EngineData holds the blocks of some clusters, and cuts them into chunks for threads."""

    def __init__(
        self, blocks: Sequence[RowBlock], weights: Floats | None, queries: Queries | None
    ) -> None:
        self.blocks, self.weights, self.queries = blocks, weights, queries
        self.compiled = engine.ClusteredRows(blocks, queries and queries.block)
        self.loaded = blocks if queries is None else [*blocks, queries.block]
        self._offsets = [block.row_offsets for block in self.loaded]
        self.clusters = len(self._offsets[0]) - 1
        self.rows = sum([offsets.item(-1) for offsets in self._offsets])
        self.chunks = self.cut_chunks()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.blocks, self.weights, self.queries)

    @cached_property
    def seeds(self) -> NDArray[np.uint64]:
        return cluster_seeds(self.loaded)

    @cached_property
    def is_sparse(self) -> bool:
        """Whether there are many design columns, and most of their entries are zero."""
        if sum([len(block.design) for block in self.blocks]) < _LEAST_SPARSE_COLUMNS:
            return False
        some = [block.design[:, :: len(block.response) // 100 + 1].ravel() for block in self.blocks]
        return bool(np.mean(np.concatenate(some) != 0) < _MOST_SPARSE_SHARE)

    def cut_chunks(self, size: int = 1, runs: Integers | None = None) -> NDArray[np.void]:
        """Return ranges of like cost, so few that each can have a square matrix of this size.

        They are of clusters, or of `runs` of those. They depend on the data alone, as the sums do.
        """
        if self.clusters == 1:
            return _ONE_CLUSTER
        cost = sum(self._offsets, _CLUSTER_OVERHEAD * np.arange(self.clusters + 1))
        cost = cost if runs is None else cost[runs]
        most = min(max(_MOST_CHUNK_SUMS // max(size, 1) ** 2, 2), 256)
        count = min(max(self.clusters // 32, 16), len(cost) - 1, most)
        # A chunk may be empty, beside a giant cluster.
        edges = np.searchsorted(cost, np.arange(count + 1) * cost[-1] // count)
        chunks = np.zeros(count, dtype=CHUNK)
        chunks["first_cluster"], chunks["end_cluster"] = edges[:-1], edges[1:]
        return chunks

    def chunks_for(self, size: int) -> NDArray[np.void]:
        return (
            self.chunks if len(self.chunks) * size**2 <= _MOST_CHUNK_SUMS else self.cut_chunks(size)
        )


def _unpickled(blocks: list[RowBlock], weights: Any, queries: Queries | None) -> EngineData:
    """The arrays may be unaligned views of a message from another Dask worker."""

    def fixed(value: Any) -> Any:
        return aligned(value) if isinstance(value, np.ndarray) else value

    return EngineData([RowBlock(*map(fixed, block)) for block in blocks], fixed(weights), queries)


class EnginePass:
    """An EnginePass runs the engine once over chunks, which may each have their own coefficients.

    It makes `count` integrals. The searches for their modes start from `modes`, and write there.
    """

    def __init__(
        self,
        data: EngineData,
        scheme: engine.QuadratureScheme,
        coefficients: Floats,
        chunks: NDArray[np.void],
        count: int,
        modes: Floats | None = None,
        seeded_by: EngineData | None = None,
    ) -> None:
        self.data, self.chunks, self.cost = data, len(chunks), scheme.typical_nodes + _ROW_OVERHEAD
        own = self.found = Integrals(np.empty(count), np.empty(count), np.empty(count, "i1"), modes)
        coefficients = aligned(np.ascontiguousarray(coefficients))
        self.job = engine.ClusterIntegration(
            data.compiled, scheme, coefficients, chunks, own.values, own.errors, own.statuses, modes
        )
        self.weights = data.weights
        if scheme.samples:
            own.sampled = True
            if not scheme.common_points:
                self.job.use_seeds((seeded_by or data).seeds)

    def nest(self, offsets: Integers, outer_effects: int) -> None:
        """Make it a pass over runs of clusters, which share their last effects."""
        self.job.nest(offsets, outer_effects)
        self.cost *= self.data.clusters / (len(offsets) - 1)

    def run(self, workers: int) -> Integrals:
        rows = len(self.found.values) * (self.data.rows / self.data.clusters + _CLUSTER_OVERHEAD)
        threads = min(workers, self.chunks) if rows * self.cost > _LEAST_SHARED_WORK else 1
        share(self.job.run, self.job.stop, threads)
        return self.found

    def posterior(self, workers: int) -> Integrals:
        found, shape = self.found, np.shape(self.found.modes)  # type: ignore[arg-type]
        found.means, found.covariances = np.empty(shape), np.empty((*shape, shape[1]))
        self.job.request_posterior(found.means, found.covariances)
        return self.run(workers)

    def expect(self, expectations: Floats, workers: int) -> Integrals:
        queries = self.data.queries
        assert queries is not None
        self.job.request_expectations(queries.offsets, queries.row_offsets, expectations)
        return self.run(workers)

    def derivatives(
        self, request: BackendRequest, scores: Any = None
    ) -> tuple[Integrals, Any, Any]:
        """Return also each chunk's gradient, and on request the upper half of its information."""
        gradients = np.zeros((self.chunks, count := len(request.wanted)))
        uppers = np.zeros((self.chunks, count, count)) if request.information else None
        sums = gradients, uppers, scores
        wanted = aligned(request.wanted)
        self.job.request_derivatives(wanted, self.weights, *sums, self.data.is_sparse)
        self.cost *= 3
        return self.run(request.workers), gradients, uppers

    def summed_derivatives(self, request: BackendRequest) -> CoefficientDerivatives:
        """Return the totals over the chunks, with the modes as a warm start."""
        shape = len(self.found.values), len(request.wanted)
        scores = np.empty(shape) if request.scores else None
        found, gradients, uppers = self.derivatives(request, scores)
        with np.errstate(all="ignore"):  # Far from the data these overflow; callers test the value.
            matrix = mirrored(uppers.sum(axis=0)) if request.information else None
            return CoefficientDerivatives(found, gradients.sum(axis=0), matrix, scores, found.modes)

    def working_model(
        self, effect_columns: Floats, workers: int, chunk_weights: Floats | None = None
    ) -> WorkingModel:
        modes, (effects, columns) = self.found.modes, effect_columns.shape
        assert modes is not None
        sums = np.zeros((self.chunks, columns)), np.zeros((self.chunks, columns, columns))
        own = np.zeros((effects, len(modes))), np.zeros((effects, columns, len(modes)))
        effect_columns = aligned(np.ascontiguousarray(effect_columns))
        self.job.request_working_model(effect_columns, self.weights, *sums, *own)
        self.run(workers)
        if chunk_weights is not None:
            sums = sums[0] * chunk_weights[:, None], sums[1] * chunk_weights[:, None, None]
        scores, products = (each.sum(axis=0) for each in sums)
        by_cluster = np.concatenate([own[1], own[0][:, None]], axis=1)
        return WorkingModel(scores, mirrored(products), by_cluster, modes)


class ShiftedPasses:
    """ShiftedPasses evaluate ranges of clusters at given values of some of their effects.

    An owner has the clusters from its entry of `firsts` to that of `ends`. `shifts` are the
    coefficients on the given effects, and `coefficients` are those on 1 and on the other effects.
    """

    def __init__(
        self,
        data: EngineData,
        firsts: Integers,
        ends: Integers,
        coefficients: Floats,
        shifts: Floats,
    ) -> None:
        self.data, self.firsts, self.ends = data, firsts, ends
        self.coefficients, self.shifts = coefficients, shifts

    def parts(self, owners: Integers, sums: int = 0) -> list[slice]:
        """Return slices of the points whose passes fit in a bounded memory."""
        counts = self.ends[owners] - self.firsts[owners]
        if (queries := self.data.queries) is not None:
            counts += queries.offsets[self.ends[owners]] - queries.offsets[self.firsts[owners]]
        sums += self.coefficients.size
        return ranges_of_cost(
            np.append(0, np.cumsum(counts / _MOST_INTEGRALS + sums / _MOST_CHUNK_SUMS))
        )

    def at(
        self, scheme: engine.QuadratureScheme, points: Floats, owners: Integers, modes: bool = False
    ) -> tuple[EnginePass, Integers]:
        """Return a pass with one chunk for each point, and where each chunk's results begin."""
        chunks = np.zeros(len(owners), dtype=CHUNK)
        first, end = self.firsts[owners], self.ends[owners]
        edges = np.concatenate([[0], (end - first).cumsum()])
        chunks["first_cluster"], chunks["end_cluster"] = first, end
        chunks["result_shift"] = edges[:-1] - first
        if (queries := self.data.queries) is not None:
            first, end = queries.offsets[first], queries.offsets[end]
            chunks["query_shift"] = (end - first).cumsum() - end
        coefficients = np.repeat(self.coefficients[None], len(owners), axis=0)
        coefficients[:, :, 0] += points @ self.shifts.T
        starts = np.zeros((edges[-1], coefficients.shape[2] - 1)) if modes else None
        return EnginePass(self.data, scheme, coefficients, chunks, edges[-1], starts), edges
