"""This module gives the posterior of crossed effects: its moments, expectations and draws."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...._checks import Floats, Integers
from ...._core.records import PADDING, RowBlock
from ....data.clusters import offsets_of
from ....data.crossing import UNSEEN
from ....quadrature.integrals import QuadratureWarning, warn
from ..accuracy import Accuracy
from ..base import BackendRequest
from ..passes import EngineData, Queries
from .backend import CrossedBackend
from .conditional import ConditionalPass
from .layout import CrossedLayout, slopes_of
from .rules import least_choices
from .sampling import DRAW_STEP, DrawBatch, ImportanceSampler, Statistic, plan_proposal
from .sites import NormalApproximation, site_rules

_DRAWS, _MOST_DRAWS = 4096, 2**17
_LEAST_EFFECTIVE_DRAWS = 1024  # A mean is then within a tenth of a posterior SD, at the worst.
_RULE_TOLERANCE = 1e-5
_NODES_TO_PICK_FROM = 256
_AUTOMATIC, _LAPLACE = Accuracy(None, True, None), Accuracy(1, True, None)


class LevelMoments(NamedTuple):
    """LevelMoments hold the posterior mean and covariance of u in each level of one grouping."""

    means: Floats
    covariances: Floats


class CrossedPosterior:
    """A CrossedPosterior is the law of all the effects u given a backend's rows."""

    def __init__(self, backend: CrossedBackend, coefficients: Floats, workers: int) -> None:
        self.backend, self.layout = backend, backend.layout
        self.request = BackendRequest(_AUTOMATIC, coefficients, workers)
        self._pool: tuple[Floats, Floats] | None = None

    @np.errstate(all="ignore")
    def _approximate(self, request: BackendRequest) -> NormalApproximation:
        try:
            found = self.backend.approximate(request, None)
            if np.isfinite(found.log_integrals()).all():
                return found
        except np.linalg.LinAlgError:
            pass
        raise ValueError("the arithmetic overflows in the history; rescale its largest values")

    @cached_property
    def at(self) -> NormalApproximation:
        return self._approximate(self.request)

    @cached_property
    def sampler(self) -> ImportanceSampler:
        return _sampler(self.at, None)

    def _by_level(self, by_coordinate: Floats, by_cluster: Floats) -> list[Floats]:
        return [*(by_coordinate[own] for own in self.layout.level_coordinates), by_cluster]

    def modes(self) -> list[Floats]:
        """Return the joint mode, as an array (levels, effects) for each grouping."""
        means = self._approximate(self.request._replace(accuracy=_LAPLACE)).means
        return self._by_level(means.coordinates, means.clusters)

    def means(self) -> list[Floats]:
        if self.backend.is_exact:
            return self._by_level(self.at.means.coordinates, self.at.means.clusters)
        return [own.means for own in self.moments()]

    def moments(self) -> list[LevelMoments]:
        at, layout = self.at, self.layout
        if not self.backend.is_exact:
            return self._sampled_moments()
        dense, found = at.law.dense_covariance(), []
        for own in layout.level_coordinates:
            left, right = own[:, :, None], own[:, None]
            found.append(
                dense[layout.dense.rows[np.maximum(left, right)] + np.minimum(left, right)]
            )
        return list(map(LevelMoments, self.means(), [*found, at.law.covariances.clusters]))

    def _sampled_moments(self) -> list[LevelMoments]:
        layout, sampler = self.layout, self.sampler

        def statistic(batch: DrawBatch, workers: int) -> tuple[Floats, list[Floats]]:
            run, arrays = sampler.conditional(batch, workers), []
            for own in layout.level_coordinates:
                u = batch.v[own]
                products = (u[:, :, None] * u[:, None]).reshape(len(u), -1, u.shape[2])
                arrays.append(np.concatenate([u, products], axis=1))
            arrays.append(run.request_moments())
            return run.values(), arrays

        offsets, counts = layout.levels.offsets, layout.levels.effect_counts
        owners = [np.arange(layout.components).repeat(np.diff(own)) for own in offsets]
        width = sum(len(own) * q * (1 + q) for own, q in zip(owners, counts, strict=True))
        found = []
        for own, q in zip(_averages(sampler, statistic, owners, width), counts, strict=True):
            means, products = own[:, :q], own[:, q:].reshape(-1, q, q)
            found.append(LevelMoments(means, products - means[:, :, None] * means[:, None]))
        return found

    def expect(self, queries: Queries, coefficients: Floats, levels: Integers) -> Floats:
        """Return the posterior mean of the likelihood of each query, whose `levels` are given.

        `coefficients` are those of the columns of the history, and then of those of the queries.
        """
        layout, sizes = self.layout, np.diff(queries.row_offsets)
        order, by_row = np.argsort(levels[:, -1], kind="stable"), levels.repeat(sizes, axis=0)
        rows = np.argsort(by_row[:, -1], kind="stable")
        offsets, row_offsets = (
            offsets_of(levels[:, -1], layout.clusters),
            np.append(0, sizes[order].cumsum()),
        )
        block = _reordered(queries.block, rows)._replace(row_offsets=row_offsets[offsets])
        data = EngineData([layout.block], None, Queries(block, offsets, row_offsets))
        both = CrossedBackend(CrossedLayout(data, layout.levels))
        at = CrossedPosterior(both, coefficients, self.request.workers).at

        slopes = slopes_of(block, coefficients[-len(block.design) :])
        coordinates, clusters = layout.coordinates_of(by_row[rows]), by_row[rows, -1]
        unseen = np.linalg.norm(slopes[: layout.others, :-PADDING] * (coordinates < 0), axis=0)
        # A cluster's rule must also resolve its queries, which may be far steeper than its rows.
        steepest = np.zeros(layout.clusters)
        whitened = np.einsum(
            "nij,in->nj", at.law.scales[clusters], slopes[layout.others :, :-PADDING]
        )
        np.maximum.at(steepest, clusters, np.linalg.norm(whitened, axis=1))
        sampler = _sampler(at, least_choices(layout.q, 3 + steepest * (2 + 3 * steepest)))

        def statistic(batch: DrawBatch, workers: int) -> tuple[Floats, list[Floats]]:
            run, found = (
                sampler.conditional(batch, workers),
                np.zeros((len(order), batch.v.shape[1])),
            )
            arrays = slopes, coordinates, unseen, site_rules(), found
            run.job.request_expectations(offsets, row_offsets, *arrays)
            return run.values(), [found[:, None]]

        (found,) = _averages(sampler, statistic, [layout.owners[levels[order, -1]]], len(order))
        return np.take(found[:, 0], np.argsort(order))

    def draw(self, levels: Integers, draws: int, rng: np.random.Generator) -> Floats:
        """Return an array (draws, rows, effects) for rows of these levels, with 0 for UNSEEN."""
        layout, found = self.layout, np.zeros((draws, len(levels), len(self.at.law.slopes)))
        seen, coordinates = levels != UNSEEN, layout.coordinates_of(levels)
        choices = np.full(layout.clusters, -1, dtype=np.int8)
        choices[levels[:, -1]] = 0
        step = (
            max(2**22 // (layout.clusters * layout.q**2 + layout.size) // DRAW_STEP, 1) * DRAW_STEP
        )
        for first in range(0, draws, step):
            count = min(step, draws - first)
            v = self._draw_coordinates(count + -count % DRAW_STEP, draws, rng)
            u = self._draw_clusters(v, choices, rng)
            own = found[first : first + count]
            own[:, :, layout.others :] = u[levels[:, -1], :, :count].transpose(2, 0, 1)
            for k, axes in enumerate(layout.axes[:-1]):
                own[:, seen[:, k], axes.start : axes.stop] = v[
                    coordinates[axes][:, seen[:, k]], :count
                ].T
        return found

    def _draw_coordinates(self, count: int, total: int, rng: np.random.Generator) -> Floats:
        """Unless the law is normal, resample a pool that is a few times the `total` of draws."""
        at, layout = self.at, self.layout
        if self.backend.is_exact:
            noise = at.law.root_times(rng.standard_normal((layout.size, count)), transposed=True)
            return at.means.coordinates[:, None] + noise
        if self._pool is None:
            self._pool = self._new_pool(
                min(max(4 * total, 512), 4 * _DRAWS), int(rng.integers(2**40))
            )
        v, cumulative = self._pool
        # One search serves all the components, if each is shifted clear of the others.
        shifts = np.arange(layout.components)[:, None]
        picks = np.searchsorted(
            (cumulative + shifts).ravel(), rng.random((len(shifts), count)) + shifts
        )
        picks = (picks - shifts * v.shape[1]).clip(0, v.shape[1] - 1)
        return np.take_along_axis(v, picks.repeat(np.diff(layout.dense.offsets), axis=0), axis=1)

    def _new_pool(self, size: int, first: int) -> tuple[Floats, Floats]:
        sampler, parts, logs = self.sampler, [], []
        for start, count in sampler.batches(first, first + size + -size % DRAW_STEP, 0):
            parts.append(batch := sampler.draw(start, count))
            logs.append(sampler.conditional(batch, sampler.workers).values() + batch.log_ratios)
        joined = np.hstack(logs)
        cumulative = np.exp(joined - joined.max(axis=1, keepdims=True)).cumsum(axis=1)
        return np.hstack([own.v for own in parts]), cumulative / cumulative[:, -1:]

    def _draw_clusters(
        self, v: Floats, choices: NDArray[np.int8], rng: np.random.Generator
    ) -> Floats:
        """Return an array (clusters, q, draws). Unless normal, each is one of some random nodes."""
        at, workers = self.at, self.request.workers
        shape = self.layout.clusters, self.layout.q, v.shape[1]
        rules, seed = [_NODES_TO_PICK_FROM], int(rng.integers(2**62))
        if self.backend.is_exact:  # Any symmetric rule gives the mean.
            run = ConditionalPass(
                at, v, choices, workers, rules=[(np.zeros((1, shape[1])), np.zeros(1))]
            )
            found = run.request_moments()[:, : shape[1]]
            run.values()
            return np.asarray(found + at.law.scales @ rng.standard_normal(shape))
        run = ConditionalPass(at, v, choices, workers, seed=seed, rules=rules)
        run.job.request_effects(found := rng.random(shape))
        run.values()
        return found


@np.errstate(all="ignore")
def _sampler(at: NormalApproximation, least: NDArray[np.int8] | None) -> ImportanceSampler:
    return ImportanceSampler(
        at, plan_proposal(at, _RULE_TOLERANCE, None, None, least), at.log_integrals()
    )


def _averages(
    sampler: ImportanceSampler, statistic: Statistic, owners: Sequence[Integers], width: int
) -> list[Floats]:
    """Return the weighted means of some arrays. Uneven weights get more draws."""
    sums = sampler.sums(0, _DRAWS, statistic, owners, width)
    while (variance := sampler.log_integrals(sums)[1].max()) > 1 / _LEAST_EFFECTIVE_DRAWS:
        if sums.draws >= min(_MOST_DRAWS, sampler.most_draws):
            warn(
                f"the posterior of the crossed effects is far from normal, so {sums.draws:,} draws "
                f"are worth only {1 / variance:.0f}, and its means may be off by "
                f"{3 * variance**0.5:.1g} posterior SDs",
                QuadratureWarning,
            )
            break
        sums += sampler.sums(sums.draws, 4 * sums.draws, statistic, owners, width)
    return [
        own[:, :, 0] / sums.weights[rows] for own, rows in zip(sums.statistics, owners, strict=True)
    ]


def _reordered(block: RowBlock, rows: Integers) -> RowBlock:
    padded = np.append(rows, len(rows) + np.arange(PADDING))
    fields = ("response", "design", "denominators", "weights")
    arrays = {name: getattr(block, name) for name in fields}
    return block._replace(
        **{k: v.take(padded, axis=-1) for k, v in arrays.items() if v is not None}
    )
