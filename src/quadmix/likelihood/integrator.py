"""Run the engine over prepared outcomes, on one thread or several."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._checks import Floats, Integers
from .._core import engine
from .._threads import share
from ..quadrature.integrals import Integrals
from ..quadrature.mixing import Component
from ..quadrature.schemes import Options, normal_scheme, scheme_for
from .outcomes import Outcome

_LEAST_SHARED_WORK = 2e6  # row-nodes; about half a millisecond
_ROW_OVERHEAD = 100  # what a row costs besides its nodes, in nodes
_CLUSTER_OVERHEAD = 8  # what a cluster costs besides its rows, in rows
_MOST_CHUNK_SUMS = 2**24


@dataclass(frozen=True, eq=False)
class Sums:
    """Derivatives of the weighted total in the engine's terms."""

    integrals: Integrals
    gradient: Floats
    information: Floats | None
    scores: Floats | None
    modes: Any


class Integrator:
    """The engine's view of some outcomes. `tables` may replace theirs with others of like form."""

    def __init__(
        self,
        outcomes: Sequence[Outcome],
        starts: Sequence[Integers],
        weights: Floats | None,
        tables: Sequence[Floats] | None = None,
    ) -> None:
        self._arguments = outcomes, starts, weights, tables
        self.starts, self.weights = starts, weights
        self.blocks = engine.Blocks(
            [
                (outcome.schema.family.kernel, table, first, outcome.sizes is not None, outcome.spans)
                for outcome, first, table in zip(
                    outcomes, starts, tables or [each.table for each in outcomes], strict=True
                )
            ]
        )
        self.clusters = len(starts[0]) - 1
        self.rows = sum(len(outcome.y) for outcome in outcomes)
        self.quadratic = self.blocks.quadratic
        self.chunks = self._cut_chunks()

    def __reduce__(self) -> tuple[Any, ...]:
        return Integrator, self._arguments

    def with_tables(self, tables: Sequence[Floats]) -> "Integrator":
        return Integrator(*self._arguments[:3], tables)

    def _cut_chunks(self) -> Integers:
        """Ranges of clusters of like cost. They depend on the data alone, and so do the sums."""
        if self.clusters <= 16:
            return np.arange(self.clusters + 1)
        count = min(max(self.clusters // 32, 16), 256)
        cost = sum(
            self.starts, np.arange(0, _CLUSTER_OVERHEAD * (self.clusters + 1), _CLUSTER_OVERHEAD)
        )
        # A chunk may be empty, beside a giant cluster.
        return np.searchsorted(cost, np.arange(count + 1) * cost[-1] // count)

    def _start(
        self, scheme: engine.Scheme, coefficients: Floats, chunks: Integers, modes: Floats | None
    ) -> tuple[engine.Job, Integrals]:
        values, errors = np.empty(self.clusters), np.empty(self.clusters)
        statuses = np.empty(self.clusters, dtype=np.int8)
        job = engine.Job(
            self.blocks, scheme, coefficients.ravel(), chunks, values, errors, statuses, modes
        )
        return job, Integrals(values, errors, statuses)

    def _run(self, job: engine.Job, nodes: float, workers: int) -> None:
        work = (self.rows + _CLUSTER_OVERHEAD * self.clusters) * (nodes + _ROW_OVERHEAD)
        threads = min(workers, len(self.chunks) - 1) if work > _LEAST_SHARED_WORK else 1
        share(job.work, job.stop, threads)

    def integrate(
        self,
        component: Component,
        options: Options,
        coefficients: Floats,
        workers: int,
        posterior: bool = False,
    ) -> Integrals:
        """Each cluster's log-likelihood, and on request its posterior for u."""
        scheme = scheme_for(component, options, 1 if self.quadratic else None)
        shape = self.clusters, coefficients.shape[1] - 1
        modes = np.zeros(shape) if posterior else None
        job, integrals = self._start(scheme, coefficients, self.chunks, modes)
        if posterior:
            means, covariances = np.empty(shape), np.empty((*shape, shape[1]))
            job.ask_posterior(means, covariances)
            integrals = replace(integrals, modes=modes, means=means, covariances=covariances)
        self._run(job, scheme.nodes, workers)
        return integrals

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
        # A Gaussian model's scores are quadratic in u, so order 3 integrates their squares.
        exact_order = (3 if information else 2) if self.quadratic else None
        scheme = normal_scheme(options, effects, exact_order)
        modes = np.zeros((self.clusters, effects)) if modes is None else modes.copy()
        size = count + count * count * information
        step = 1 + (len(self.chunks) * size) // _MOST_CHUNK_SUMS
        chunks = self.chunks if step == 1 else np.append(self.chunks[:-1:step], self.clusters)
        chunk_sums = np.zeros((len(chunks) - 1, size))
        by_cluster = np.empty((self.clusters, count)) if scores else None
        job, integrals = self._start(scheme, coefficients, chunks, modes)
        job.ask_derivatives(terms, self.weights, chunk_sums, by_cluster)
        self._run(job, 4 * scheme.nodes + _ROW_OVERHEAD, workers)
        with np.errstate(all="ignore"):
            sums, matrix = chunk_sums.sum(axis=0), None
            if information:
                upper = sums[count:].reshape(count, count)
                matrix = upper + upper.T - np.diag(upper.diagonal())
        return Sums(integrals, sums[:count], matrix, by_cluster, modes)

    def total(self, by_cluster: Floats) -> float:
        if self.weights is None:
            return float(by_cluster.sum())
        return float((np.where(self.weights > 0, by_cluster, 0) * self.weights).sum())
