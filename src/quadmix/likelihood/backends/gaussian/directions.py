"""This module finds the few directions of the effects that a cluster's other rows can see.

Given its Gaussian rows, a cluster's effects are u = mean + root x, where x is standard normal. The
root is rotated so that the other rows have slopes on only the first entries of x. The integral over
those entries is then that of an ordinary cluster, with coefficients of its own.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...._checks import Floats, Integers
from ...._core import engine
from ...._core.records import CHUNK
from ....quadrature.integrals import Integrals
from ....quadrature.schemes import normal_scheme
from ..base import BackendRequest
from ..passes import EngineData, EnginePass
from .posterior import normal_posterior, residuals_at, squares
from .sums import GaussianSums, LeadingRows


class Reduction(NamedTuple):
    """A Reduction describes some `clusters` whose other rows see `rank` directions.

    Here the clusters are on the first axis. `transforms` take (1, x) to (1, u). `rows` are the
    leading Gaussian rows as functions of x, and `values` is their log-likelihood.
    """

    clusters: Integers
    rank: int
    transforms: Floats
    rows: LeadingRows | None
    values: Floats

    def effects(self, x: Floats, chosen: Any = slice(None)) -> Floats:
        """Return u at the first entries of x and zeros for the rest, for the chosen clusters."""
        own = self.transforms[chosen, 1:, : 1 + x.shape[-1]]
        found: Floats = own[:, :, 0] + np.einsum("nij,...nj->...ni", own[:, :, 1:], x)
        return found

    def posterior(self, seen: Integrals | None) -> tuple[Floats, Floats, Floats]:
        """Return the modes, means and covariances of u, given any of the seen entries of x."""
        roots = self.transforms[:, 1:, 1:]
        modes = means = np.empty((len(roots), 0))
        covariances = np.tile(np.eye(roots.shape[1]), (len(roots), 1, 1))
        if seen is not None:
            modes, means, covariances[:, : self.rank, : self.rank] = seen.posterior
        return self.effects(modes), self.effects(means), roots @ covariances @ roots.swapaxes(1, 2)


class OtherRows:
    """OtherRows are all of a model's blocks but the Gaussian ones, with any queries.

    `columns` are theirs among the engine's, and `carriers` are those of these that carry effects.
    """

    def __init__(self, whole: EngineData) -> None:
        self.whole, gaussian = whole, whole.compiled.quadratic_blocks
        blocks, loaded, queries = whole.blocks, whole.loaded, whole.queries
        self.blocks = [b for b in range(len(loaded)) if b not in gaussian]
        self.data = EngineData([blocks[b] for b in self.blocks if b < len(blocks)], None, queries)
        self.first_columns = firsts = np.cumsum([0, *(len(block.design) for block in loaded)])
        self.columns = np.r_[*(slice(firsts[b], firsts[b + 1]) for b in self.blocks)]
        spans = [slice(firsts[b], firsts[b] + loaded[b].effect_columns) for b in self.blocks]
        self.carriers = np.r_[*spans]
        # A triangular root of a cluster's columns sees the same directions as its rows do.
        self._roots = []
        for b, span in zip(self.blocks, spans, strict=True):
            z, offsets = loaded[b].effect_columns, loaded[b].row_offsets
            root = np.empty((z, z, self.data.clusters))
            engine.shorten_rows(loaded[b].design[:z], None, None, offsets, root, None, None)
            self._roots.append((span, root.transpose(2, 0, 1)))

    @cached_property
    def typical_rank(self) -> float:
        """The median number of independent columns that carry effects, in a sample of clusters."""
        some = (triangles[:: len(triangles) // 101 + 1] for _, triangles in self._roots)
        scaled = (each / np.linalg.norm(each, axis=1, keepdims=True).clip(1e-300) for each in some)
        with np.errstate(all="ignore"):  # The integrals report any overflow.
            ranks = sum(np.linalg.matrix_rank(np.nan_to_num(each), rtol=1e-12) for each in scaled)
        return float(np.median(ranks))

    def turn(self, coefficients: Floats, roots: Floats, part: slice) -> Integers:
        """Rotate the roots of some clusters in place, and return their ranks."""
        slopes = []
        for span, triangles in self._roots:
            own, on_x = triangles[part], coefficients[span, 1:] @ roots
            # Rounding is judged against the sizes of the terms, which may cancel in the slopes.
            sizes = (np.linalg.norm(own, axis=1) * np.linalg.norm(on_x, axis=2)).sum(axis=1)
            slopes.append(own @ on_x / np.where(sizes > 0, sizes, 1.0)[:, None, None])
        ranks = np.empty(len(roots), dtype=np.int64)
        engine.turn_roots(np.concatenate(slopes, axis=1), roots, ranks)
        return np.maximum(ranks, 1)

    def engine_pass(
        self, request: BackendRequest, reduction: Reduction, modes: Floats | None = None
    ) -> EnginePass:
        """Return a pass in which each of the clusters is a chunk. Queries keep their own places."""
        clusters, rank = reduction.clusters, reduction.rank
        chunks = np.zeros(len(clusters), dtype=CHUNK)
        chunks["first_cluster"], chunks["end_cluster"] = clusters, clusters + 1
        chunks["result_shift"] = np.arange(len(clusters)) - clusters
        starts = np.zeros((len(clusters), rank)) if modes is None else modes
        own = request.coefficients[self.columns] @ reduction.transforms[:, :, : 1 + rank]
        scheme = normal_scheme(request.accuracy, rank)
        return EnginePass(self.data, scheme, own, chunks, len(clusters), starts, self.whole)


def reductions(
    sums: GaussianSums | None, others: OtherRows | None, coefficients: Floats, part: slice
) -> Iterator[Reduction]:
    """Yield a Reduction for each rank that there is among a range of clusters."""
    count, q = part.stop - part.start, coefficients.shape[1] - 1
    means, values, rows = np.zeros((q, count)), np.zeros(count), None
    if sums is None:
        roots = np.tile(np.eye(q), (count, 1, 1))
    else:
        rows = sums.leading_rows(coefficients, part)
        law = normal_posterior(rows.slopes, rows.residuals[:, None])
        means, roots = law.means[:, 0], law.roots.transpose(2, 0, 1).copy()
        rows = rows._replace(residuals=residuals_at(rows, means))
        values = -law.log_roots - (squares(rows.residuals) + squares(means)) / 2
    ranks = np.zeros(count, np.int64) if others is None else others.turn(coefficients, roots, part)
    transforms = np.zeros((count, 1 + q, 1 + q))
    transforms[:, 0, 0], transforms[:, 1:, 0], transforms[:, 1:, 1:] = 1, means.T, roots
    for rank in np.unique(ranks).tolist():
        chosen, own = np.flatnonzero(ranks == rank), None
        if rows is not None and rank:
            design, residuals, slopes = (np.moveaxis(each, -1, 0)[chosen] for each in rows)
            own = LeadingRows(design, residuals, slopes @ roots[chosen])
        yield Reduction(part.start + chosen, rank, transforms[chosen], own, values[chosen])
