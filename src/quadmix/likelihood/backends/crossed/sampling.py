"""This module corrects a normal approximation by importance sampling of the coordinates.

Given each draw, quadrature integrates the clusters. Each component has its own weights, so that the
errors of the components add in squares.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, softmax

from ...._checks import Floats, Integers, aligned
from ...._core import engine
from ...._limits import MAX_PASS_WORK
from ...._threads import in_parts
from ..base import NO_COEFFICIENTS
from .conditional import ConditionalPass
from .layout import CrossedLayout
from .marginals import AxisMaps, learn_maps
from .rules import choose_rules, is_random, node_counts
from .sites import NormalApproximation

DRAW_STEP = engine.SOBOL_DRAWS  # Every number of draws is a multiple of this.
MOST_DRAWS = 2**21
_LEAST_DRAWS = 256  # Fewer would often miss the rare large weights, and so understate the error.
_RULE_DRAWS = 8
_BATCH_WORK, _MOST_BATCH_ENTRIES, _MOST_TASKS = 2**21, 2**22, 16
_SLIGHT_VARIANCE = 2e-3  # Log weights with a smaller variance need no better proposal.
# Each round of a pilot has so many draws, and is the last if its log weights vary less than this.
_PILOT_ROUNDS, _MOST_PILOT_ENTRIES = ((64, 1.0), (256, 0.3), (1024, 0.0)), 2**24
_RULES, _PILOT, _MAIN = range(3)  # These number the streams of random numbers.


class Proposal(NamedTuple):
    """A Proposal holds what a pilot chose, which also serves at coefficients nearby.

    `choices` number the clusters' rules, which were chosen for a `tolerance`. The rules lose
    `gains` of each component's log integral, and leave a total `error` once that is made good.
    `levels` are the typical log weights, less the approximate log integrals.
    """

    tolerance: float
    choices: NDArray[np.int8]
    gains: Floats
    error: float
    maps: AxisMaps | None
    levels: Floats


class AxisDraws(NamedTuple):
    """AxisDraws are points z on the axes of the normal law, with their log density by component.

    `seed` scrambles any Sobol points of the clusters.
    """

    z: Floats
    log_densities: Floats
    seed: int


KeptDraws = dict[tuple[int, int], AxisDraws]  # A key has the first draw and their number.


class DrawBatch(NamedTuple):
    """A DrawBatch has draws of the coordinates, and the logs of their prior over their proposal."""

    v: Floats
    log_ratios: Floats
    seed: int


Statistic = Callable[[DrawBatch, int], tuple[Floats, Sequence[Floats]]]
"""Given draws and a number of threads, such a function gives the components' log-likelihoods, and
some arrays to average. All have the draws on their last axis."""


class WeightedSums(NamedTuple):
    """WeightedSums have each component's weights, and statistics times those, by groups of draws.

    `squares` are those of the total weights of the independent units of draws.
    """

    draws: int
    weights: Floats
    squares: Floats
    statistics: tuple[Floats, ...]

    def __add__(self, other: "WeightedSums") -> "WeightedSums":  # type: ignore[override]
        statistics = tuple(map(np.add, self.statistics, other.statistics))
        weights, squares = self.weights + other.weights, self.squares + other.squares
        return WeightedSums(self.draws + other.draws, weights, squares, statistics)


class ImportanceSampler:
    """An ImportanceSampler draws the coordinates in antithetic pairs, from fixed seeds."""

    def __init__(
        self,
        at: NormalApproximation,
        proposal: Proposal,
        centres: Floats,
        unit: int = 2,
        kept: KeptDraws | None = None,
    ) -> None:
        """`centres` are approximate log integrals, which keep the weights within range.

        Each `unit` of draws is a Latin hypercube, and is independent of the others.
        """
        self.at, self.layout, self.proposal, self.kept = at, at.model.layout, proposal, kept
        self.references, self.workers = centres + proposal.levels, at.model.workers
        self.unit = max(unit, DRAW_STEP) if is_random(self.layout.q) else unit

    def conditional(self, batch: DrawBatch, workers: int) -> ConditionalPass:
        return ConditionalPass(self.at, batch.v, self.proposal.choices, workers, seed=batch.seed)

    def draw(self, first: int, count: int) -> DrawBatch:
        if not (self.kept and (found := self.kept.get((first, count)))):
            rng = np.random.default_rng([self.layout.seed, _MAIN, first])
            found = _draw_axes(self.layout, rng, count, self.proposal.maps, self.unit)
            if self.kept is not None and (first + count) * self.layout.size < _MOST_BATCH_ENTRIES:
                self.kept[first, count] = found
        return _placed(self.at, found)

    def batches(self, first: int, end: int, width: int) -> list[tuple[int, int]]:
        """Return the first draw and the count of each. `width` is the size of a draw's results."""
        layout = self.layout
        most = min(
            max(_BATCH_WORK // layout.rows, 64), _MOST_BATCH_ENTRIES // (width + layout.size)
        )
        least = max(DRAW_STEP, self.unit)
        step = max(min(most, 1024) // least, 1) * least
        return [(start, min(step, end - start)) for start in range(first, end, step)]

    def sums(
        self,
        first: int,
        end: int,
        statistic: Statistic | None = None,
        owners: Sequence[Integers] = (),
        width: int = 0,
        groups: int = 1,
    ) -> WeightedSums:
        """Sum over some draws. `owners` has the component of each row of each statistic."""
        batches = self.batches(first, end, width + self.layout.components)
        tasks = [batches[k::_MOST_TASKS] for k in range(min(len(batches), _MOST_TASKS))]
        workers = (
            self.workers if len(tasks) < 4 * self.workers <= 4 * len(self.layout.chunks) else 1
        )

        @np.errstate(all="ignore")  # Far from the data these overflow; callers test the value.
        def batch_sums(start: int, count: int) -> WeightedSums:
            batch = self.draw(start, count)
            arrays: Sequence[Floats] = ()
            if statistic is None:
                values = self.conditional(batch, workers).values()
            else:
                values, arrays = statistic(batch, workers)
            weights = np.exp(values + batch.log_ratios - self.references[:, None])
            units = np.arange(start, start + count) // self.unit
            members = (units[:, None] % groups == np.arange(groups)).astype(np.float64)
            by_unit = weights.reshape(len(weights), -1, self.unit) @ np.ones(self.unit)
            weighted = (k * weights[rows, None] for k, rows in zip(arrays, owners, strict=True))
            totals = tuple(
                (own.reshape(-1, count) @ members).reshape(*own.shape[:2], -1) for own in weighted
            )
            return WeightedSums(count, weights @ members, np.square(by_unit).sum(axis=1), totals)

        def task_sums(task: list[tuple[int, int]]) -> WeightedSums:
            return reduce(WeightedSums.__add__, (batch_sums(*own) for own in task))

        return reduce(WeightedSums.__add__, in_parts(task_sums, tasks, self.workers // workers))

    def log_integrals(self, sums: WeightedSums) -> tuple[Floats, Floats]:
        """Return each component's log integral, and the variance of that estimate."""
        totals, units = sums.weights.sum(axis=1), sums.draws // self.unit
        variances = (units * sums.squares / totals**2 - 1).clip(min=0) / max(units - 1, 1)
        # The log of an unbiased estimate is too low by half its variance.
        logs = np.log(totals / sums.draws) + variances / 2
        return self.references + self.proposal.gains + logs, variances

    @property
    def most_draws(self) -> int:
        layout = self.layout
        nodes = node_counts(layout.q)[self.proposal.choices] @ (
            np.diff(layout.block.row_offsets) + 4
        )
        return min(int(MAX_PASS_WORK / (nodes + layout.dense.entries / 4)), MOST_DRAWS)

    def sums_within(self, tolerance: float, weights: Floats | None) -> WeightedSums:
        """Draw until three standard errors of the total are within the tolerance, if possible."""
        sums = self.sums(0, _LEAST_DRAWS * (1 + is_random(self.layout.q)))
        allowed = max(tolerance - self.proposal.error, tolerance / 2) / 3
        while True:
            variances = self.log_integrals(sums)[1] * (1 if weights is None else weights**2)
            growth = variances.sum() / allowed**2
            if not 1 < growth < self.most_draws / sums.draws:
                return sums
            more, step = sums.draws * min(1.1 * growth - 1, 7), 4 * DRAW_STEP
            sums += self.sums(sums.draws, sums.draws + step * math.ceil(more / step))


def _antithetic(rng: np.random.Generator, size: int, count: int, unit: int = 2) -> Floats:
    """Return normal pairs. In a `unit` of them, an axis has a draw in each of so many strata."""
    normal = np.empty((size, count))
    if unit == 2:
        normal[:, ::2] = rng.standard_normal((size, count // 2))
    else:
        shifts = rng.random((size, count // unit, unit // 2)) - 0.5
        strata = np.arange(1, 1 + unit // 2) - 2 * abs(shifts)
        signed = np.copysign(ndtri(strata.clip(min=1e-100) / unit), shifts)
        normal[:, ::2] = rng.permuted(signed, axis=2, out=signed).reshape(size, count // 2)
    np.negative(normal[:, ::2], out=normal[:, 1::2])
    return normal


def _draw_axes(
    layout: CrossedLayout,
    rng: np.random.Generator,
    count: int,
    maps: AxisMaps | None,
    unit: int = 2,
) -> AxisDraws:
    normal = _antithetic(rng, layout.size, count, unit)
    z, log_slopes = (normal, 0.0) if maps is None else maps.apply(normal)
    return AxisDraws(z, -layout.dense.sums(log_slopes + normal**2 / 2), int(rng.integers(2**62)))


def _placed(at: NormalApproximation, draws: AxisDraws) -> DrawBatch:
    v = at.law.root_times(draws.z, transposed=True)
    v += at.means.coordinates[:, None]
    log_proposals = draws.log_densities - at.law.coordinate_log_roots[:, None]
    return DrawBatch(v, at.model.layout.dense.sums(v**2) / -2 - log_proposals, draws.seed)


def plan_proposal(
    at: NormalApproximation,
    tolerance: float,
    weights: Floats | None,
    earlier: Proposal | None = None,
    least: NDArray[np.int8] | None = None,
) -> Proposal:
    """Choose the rules, from any `least` ones up, and the maps, unless there are `earlier` ones."""
    layout, workers = at.model.layout, at.model.workers
    rng = np.random.default_rng([layout.seed, _RULES])
    v = _placed(at, _draw_axes(layout, rng, _RULE_DRAWS, None)).v
    # A score's error is the larger, the narrower the posterior is beside the prior.
    narrowest = at.law.scales.diagonal(axis1=1, axis2=2).min(axis=1)
    rules = choose_rules(
        lambda choices: ConditionalPass(at, v, choices, workers, apart=True).values(),
        np.zeros(layout.clusters, dtype=np.int8) if least is None else least,
        layout.q,
        np.maximum(tolerance * np.minimum(1.5 * narrowest, 1), min(tolerance, 1e-9)),
    )
    gains, doubts, misses = map(layout.cluster_sums, rules[1:])
    scale = np.ones(layout.components) if weights is None else weights
    by_pair = (gains[:, ::2] + gains[:, 1::2]) / 2
    noise = np.sqrt(scale**2 @ by_pair.var(axis=1) / (_RULE_DRAWS // 2 - 1))
    error = float(abs(scale @ doubts.mean(axis=1)) + scale @ misses + 3 * noise)
    if earlier is None:
        maps, levels = _run_pilot(at, rules.choices)
    else:
        maps, levels = earlier.maps and AxisMaps(aligned(earlier.maps.knots)), earlier.levels
    return Proposal(tolerance, rules.choices, gains.mean(axis=1), error, maps, levels)


def _run_pilot(
    at: NormalApproximation, choices: NDArray[np.int8]
) -> tuple[AxisMaps | None, Floats]:
    """Return the maps and the typical log weights. Uneven weights get further, larger rounds."""
    layout, maps, levels = at.model.layout, None, np.zeros(at.model.layout.components)
    rng = np.random.default_rng([layout.seed, _PILOT])
    for count, enough in _PILOT_ROUNDS:
        batch = _placed(at, draws := _draw_axes(layout, rng, count, maps))
        run = ConditionalPass(at, batch.v, choices, at.model.workers)
        values, gradient, _ = run.derivatives(NO_COEFFICIENTS)
        logs = values + batch.log_ratios - at.log_integrals()[:, None]
        if not _SLIGHT_VARIANCE < (variance := logs.var(axis=1).sum()) < np.inf:
            return maps, logs.mean(axis=1) if maps is None else levels
        # The weights are tempered, so that the regression never rests on a few draws.
        tempered = logs / logs.std(axis=1).clip(min=1)[:, None]
        weights = softmax(tempered, axis=1).repeat(np.diff(layout.dense.offsets), axis=0)
        slopes, levels = at.law.root_times(gradient) + draws.z, np.median(logs, axis=1)
        maps = learn_maps(draws.z, slopes, weights)
        if variance < enough or 4 * count * layout.size > _MOST_PILOT_ENTRIES:
            break
    return maps, levels
