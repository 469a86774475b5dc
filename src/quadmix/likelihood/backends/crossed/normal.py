"""This module defines the normal law of all the effects when each row is a quadratic in its eta."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...._checks import Floats
from ...._core import engine
from ...._core.records import PADDING
from ...._threads import in_parts
from .layout import ClusterRange, CrossedLayout


class EffectMeans(NamedTuple):
    """EffectMeans are the means of the coordinates, of the clusters and of the random part of eta.

    `whitened` are the clusters' means when the coordinates are 0, in units of their own scales.
    """

    coordinates: Floats
    clusters: Floats
    eta: Floats
    whitened: Floats


class RowCovariances(NamedTuple):
    """These are the covariances within a cluster, of a row's effects with its eta, and of eta."""

    clusters: Floats
    with_eta: Floats
    variances: Floats


class NormalLaw:
    """A NormalLaw has the precision I + W' diag(`precisions`) W, where W holds the `slopes`.

    Making one raises LinAlgError if that is not positive definite. The covariance of the
    coordinates is K'K for K in `root`. `log_roots` has half the log determinant of each component's
    whole covariance.
    """

    def __init__(
        self, layout: CrossedLayout, slopes: Floats, precisions: Floats, workers: int
    ) -> None:
        self.layout, self.slopes, self.precisions, self.workers = (
            layout,
            slopes,
            precisions,
            workers,
        )
        self.scales = np.zeros((layout.clusters, layout.q, layout.q))
        couplings, roots = (
            np.zeros((len(layout.link_clusters), layout.q)),
            np.empty(layout.clusters),
        )
        own = engine.EliminatedClusters(layout.compiled, slopes, precisions, self.scales, couplings)
        layout.over_chunks(lambda chunk: own.eliminate(chunk.first, chunk.end, roots), workers)
        self.compiled, self.root, dense = own, np.zeros(layout.dense.entries), layout.dense
        self.root[dense.diagonal] = 1
        self._add_precision()
        if not np.isfinite(roots.sum() + self.root[dense.diagonal].sum()):
            raise np.linalg.LinAlgError
        dense.to_inverse_root(self.root, workers)
        self.coordinate_log_roots = dense.sums(np.log(self.root[dense.diagonal]))
        self.log_roots = layout.cluster_sums(roots) + self.coordinate_log_roots

    def _add_precision(self) -> None:
        """Each thread has its own rows of the matrices, so their number does not change a sum."""
        layout = self.layout
        threads = min(self.workers, len(layout.chunks))
        # A triangle's later rows are longer.
        edges = layout.size * np.linspace(0, 1, threads + 1) ** (
            0.5 if layout.components == 1 else 1
        )

        def add(k: int) -> None:
            self.compiled.add_precision(
                0, layout.clusters, int(edges[k]), int(edges[k + 1]), self.root
            )

        in_parts(add, range(threads), threads)

    def root_times(self, columns: Floats, *, transposed: bool = False) -> Floats:
        return self.layout.dense.times(self.root, columns, self.workers, transposed=transposed)

    def solve(self, columns: Floats) -> Floats:
        """Return the covariance of the coordinates times an array (coordinates, columns)."""
        return self.root_times(self.root_times(columns), transposed=True)

    def project(self, columns: Floats) -> tuple[Floats, Floats]:
        """Take W' times each of some columns by row, and eliminate the clusters.

        Return arrays (columns, clusters, q) in units of the clusters' scales, and (coordinates,
        columns).
        """
        layout = self.layout
        whitened = np.empty((len(columns), layout.clusters, layout.q))

        def own_sums(chunk: ClusterRange) -> Floats:
            sums = np.zeros((len(columns), layout.size))
            for own in zip(columns, whitened, sums, strict=True):
                self.compiled.project(chunk.first, chunk.end, *own)
            return sums

        first, *others = layout.over_chunks(own_sums, self.workers)
        return whitened, sum(others, first).T

    def means(self, linear: Floats) -> EffectMeans:
        """Return the means if each row's log density has this slope where its effects are 0."""
        layout, ((whitened,), sums) = self.layout, self.project(linear[None])
        effects, eta = np.empty_like(whitened), np.zeros(layout.rows + PADDING)
        v = self.solve(sums).ravel()
        layout.over_chunks(
            lambda own: self.compiled.substitute(own.first, own.end, whitened, v, effects, eta),
            self.workers,
        )
        return EffectMeans(v, effects, eta, whitened)

    def dense_covariance(self) -> Floats:
        return self.layout.dense.covariance(self.root, self.workers)

    @cached_property
    def covariances(self) -> RowCovariances:
        layout, dense = self.layout, self.dense_covariance()
        with_eta = np.empty((len(self.slopes), layout.rows))
        found = RowCovariances(
            np.empty_like(self.scales), with_eta, np.zeros(layout.rows + PADDING)
        )
        layout.over_chunks(
            lambda own: self.compiled.covariances(own.first, own.end, dense, *found), self.workers
        )
        return found
