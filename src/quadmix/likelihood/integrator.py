"""Run the engine over prepared rows, on one thread or several."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._checks import Floats, Integers, aligned, read_only
from .._core import engine
from .._core.small import weighted_sum
from .._threads import share
from ..quadrature.integrals import Integrals
from ..quadrature.mixing import Component
from ..quadrature.schemes import Options, normal_scheme, scheme_for

_LEAST_SHARED_WORK = 2e6  # row-nodes; about half a millisecond
_ROW_OVERHEAD = 100  # what a row costs besides its nodes, in nodes
_CLUSTER_OVERHEAD = 8  # what a cluster costs besides its rows, in rows
_ONE_CLUSTER = read_only(np.array([[0, 1, 0, 0]], dtype=np.int64))
MOST_CHUNK_SUMS = 2**23
MODES_ONLY = Options(1, True, None, mode_tolerance=1e-2)


class Block(NamedTuple):
    """One outcome's rows as the engine takes them; see Outcome for the table and the spans."""

    kernel: str
    table: Floats
    starts: Integers
    has_sizes: bool
    spans: tuple[int, ...]
    has_weights: bool = False


class Queries(NamedTuple):
    """Sets of rows whose conditional likelihood is to be averaged over a cluster's posterior."""

    block: Block
    starts: Integers  # the first query of each cluster
    rows: Integers  # the first row of each query


@dataclass(frozen=True, eq=False)
class Sums:
    """Derivatives of the weighted total in the engine's terms."""

    integrals: Integrals
    gradient: Floats
    information: Floats | None
    scores: Floats | None
    modes: Any


class Expansion(NamedTuple):
    """The working linear mixed model: the rows' log densities as quadratics in eta, at the modes.

    With w the working weights, `scores` has the slope in each design column's coefficient, and
    `products` the sums of w times two columns; both include the clusters' weights. `by_cluster`
    has the same for the column of each effect, as an array (effects, columns and score, clusters).
    With nested levels these clusters are the inner ones, and `modes` has the outer effects too.
    """

    scores: Floats
    products: Floats
    by_cluster: Floats
    modes: Floats


class Pass:
    """One run of the engine over chunks of clusters, each of which may have its own coefficients.

    A chunk is a row of (first cluster, end, shift to its results, shift to its answers).
    """

    def __init__(
        self,
        integrator: "Integrator",
        scheme: engine.Scheme,
        coefficients: Floats,
        chunks: Integers,
        count: int,
        modes: Floats | None = None,
    ) -> None:
        self.integrator, self.chunks, self.modes = integrator, len(chunks), modes
        self.values, self.errors = np.empty(count), np.empty(count)
        self.statuses = np.empty(count, dtype=np.int8)
        self.means: Floats | None = None
        self.covariances: Floats | None = None
        self.cost = scheme.nodes + _ROW_OVERHEAD
        self.job = engine.Job(
            integrator.engine_blocks,
            scheme,
            np.require(coefficients, np.float64, ["C", "A"]),  # Dask may not align them
            chunks,
            self.values,
            self.errors,
            self.statuses,
            modes,
        )

    def ask_posterior(self) -> None:
        assert self.modes is not None
        self.means = np.empty(self.modes.shape)
        self.covariances = np.empty((*self.modes.shape, self.modes.shape[1]))
        self.job.ask_posterior(self.means, self.covariances)

    def ask_answers(self, count: int) -> Floats:
        answers, queries = np.empty(count), self.integrator.queries
        assert queries is not None
        self.job.ask_answers(queries.starts, queries.rows, answers)
        return answers

    def ask_derivatives(
        self, terms: NDArray[np.intc], information: bool, scores: Floats | None = None
    ) -> Floats:
        """Return the sums of each chunk: the gradient, then any upper triangle of information."""
        sums = np.zeros((self.chunks, len(terms) + len(terms) ** 2 * information))
        self.job.ask_derivatives(terms, self.integrator.weights, sums, scores)
        self.cost *= 3
        return sums

    def expand(self, effects: Floats, workers: int, by_chunk: Floats | None = None) -> Expansion:
        """Run without integrating. Each row of `effects` combines the design columns into one."""
        assert self.modes is not None
        columns = effects.shape[1]
        sums = np.zeros((self.chunks, columns + 1, columns))
        by_cluster = np.zeros((len(effects), columns + 1, len(self.modes)))
        self.job.ask_expansion(
            np.require(effects, np.float64, ["C", "A"]), self.integrator.weights, sums, by_cluster
        )
        self.run(workers)
        total = sums.sum(axis=0) if by_chunk is None else np.tensordot(by_chunk, sums, 1)
        return Expansion(total[0], mirrored(total[1:]), by_cluster, self.modes)

    def run(self, workers: int) -> Integrals:
        rows = len(self.values) * (
            self.integrator.rows / self.integrator.clusters + _CLUSTER_OVERHEAD
        )
        threads = min(workers, self.chunks) if rows * self.cost > _LEAST_SHARED_WORK else 1
        share(self.job.work, self.job.stop, threads)
        return Integrals(
            self.values, self.errors, self.statuses, self.modes, self.means, self.covariances
        )


def mirrored(upper: Floats) -> Floats:
    """Symmetric matrices from their upper triangles."""
    places = np.arange(upper.shape[-1])
    return np.where(places[:, None] <= places, upper, upper.swapaxes(-1, -2))


def weighted_total(by_cluster: Floats, weights: Floats | None) -> float:
    return weighted_sum(np.ascontiguousarray(by_cluster, dtype=np.float64), weights)


class Integrator:
    """The integrals of clusters at one level."""

    difference_step = 1e-5  # in the linear predictors, for differences of its gradient

    def __init__(
        self, blocks: Sequence[Block], weights: Floats | None = None, queries: Queries | None = None
    ) -> None:
        self.blocks, self.weights, self.queries = list(blocks), weights, queries
        loaded = self.blocks if queries is None else [*blocks, queries.block]
        self.engine_blocks = engine.Blocks(loaded, queries is not None)
        self.quadratic = self.engine_blocks.quadratic
        self.clusters = len(loaded[0].starts) - 1
        self.rows = sum(int(block.starts[-1]) for block in loaded)
        self.chunks = self._cut_chunks([block.starts for block in loaded])

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.blocks, self.weights, self.queries)

    @property
    def starts(self) -> list[Integers]:
        """For each outcome, the first row of each cluster."""
        return [block.starts for block in self.blocks]

    def with_tables(self, tables: Sequence[Floats]) -> "Integrator":
        pairs = zip(self.blocks, tables, strict=True)
        return Integrator([block._replace(table=table) for block, table in pairs], self.weights)

    def _cut_chunks(self, starts: list[Integers], most: int = 256) -> Integers:
        """Ranges of clusters of like cost. They depend on the data alone, and so do the sums."""
        if self.clusters == 1:
            return _ONE_CLUSTER
        count = min(max(self.clusters // 32, 16), self.clusters, most)
        cost = sum(starts, _CLUSTER_OVERHEAD * np.arange(self.clusters + 1))
        # A chunk may be empty, beside a giant cluster.
        edges = np.searchsorted(cost, np.arange(count + 1) * cost[-1] // count)
        chunks = np.zeros((count, 4), dtype=np.int64)
        chunks[:, 0], chunks[:, 1] = edges[:-1], edges[1:]
        return chunks

    def _chunks_for(self, terms: int) -> Integers:
        """Few enough that each can have its own matrix of sums over pairs of terms."""
        if len(self.chunks) * terms**2 <= MOST_CHUNK_SUMS:
            return self.chunks
        return self._cut_chunks(self.starts, max(MOST_CHUNK_SUMS // terms**2, 2))

    def value_scheme(self, component: Component, options: Options) -> engine.Scheme:
        return scheme_for(component, options, 1 if self.quadratic else None)

    def derivative_scheme(self, options: Options, effects: int, information: bool) -> engine.Scheme:
        # A Gaussian model's scores are quadratic in u, so order 3 integrates their squares.
        return normal_scheme(
            options, effects, (3 if information else 2) if self.quadratic else None
        )

    def integrate(
        self,
        component: Component,
        options: Options,
        coefficients: Floats,
        workers: int,
        posterior: bool = False,
    ) -> Integrals:
        """Each cluster's log-likelihood, and on request its posterior for the effects."""
        modes = np.zeros((self.clusters, coefficients.shape[1] - 1)) if posterior else None
        scheme = self.value_scheme(component, options)
        run = Pass(self, scheme, coefficients[None], self.chunks, self.clusters, modes)
        if not posterior:
            return run.run(workers)
        run.ask_posterior()
        return run.run(workers).of_effects(component)

    def answer(
        self, options: Options, coefficients: Floats, workers: int
    ) -> tuple[Integrals, Floats]:
        """The integrals over a standard normal u, and the answers to the queries."""
        assert self.queries is not None
        scheme = normal_scheme(options, coefficients.shape[1] - 1)
        run = Pass(self, scheme, coefficients[None], self.chunks, self.clusters)
        answers = run.ask_answers(len(self.queries.rows) - 1)
        return run.run(workers), answers

    def differentiate(
        self,
        options: Options,
        coefficients: Floats,
        terms: NDArray[np.intc],
        workers: int,
        information: bool,
        scores: bool,
        modes: Any,
    ) -> Sums:
        """`terms` has rows (block, column, predictor, axis). `modes` are from an earlier pass."""
        count, effects = len(terms), coefficients.shape[1] - 1
        scheme = self.derivative_scheme(options, effects, information)
        modes = np.zeros((self.clusters, effects)) if modes is None else modes.copy()
        chunks = self._chunks_for(count)
        by_cluster = np.empty((self.clusters, count)) if scores else None
        run = Pass(self, scheme, coefficients[None], chunks, self.clusters, modes)
        chunk_sums = run.ask_derivatives(terms, information, by_cluster)
        integrals = run.run(workers)
        with np.errstate(all="ignore"):
            sums = chunk_sums.sum(axis=0)
            matrix = mirrored(sums[count:].reshape(count, count)) if information else None
        return Sums(integrals, sums[:count], matrix, by_cluster, modes)

    def expand(self, coefficients: Floats, effects: Floats, workers: int, modes: Any) -> Expansion:
        """`modes` are from a pass at these coefficients."""
        scheme = normal_scheme(MODES_ONLY, coefficients.shape[1] - 1)
        chunks = self._chunks_for(len(coefficients))
        run = Pass(self, scheme, coefficients[None], chunks, self.clusters, modes.copy())
        return run.expand(effects, workers)

    def total(self, by_cluster: Floats) -> float:
        return weighted_total(by_cluster, self.weights)


def _unpickled(blocks: list[Block], weights: Floats | None, queries: Queries | None) -> Integrator:
    """The arrays may be views of a message from another Dask worker."""
    blocks = [
        each._replace(table=aligned(each.table), starts=aligned(each.starts)) for each in blocks
    ]
    return Integrator(blocks, None if weights is None else aligned(weights), queries)
