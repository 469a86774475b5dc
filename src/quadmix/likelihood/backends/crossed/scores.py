"""This module estimates the components' scores from importance samples, with their noise."""

from typing import NamedTuple

import numpy as np

from ...._checks import Floats
from ..accuracy import STRATIFIED_SAMPLES, Accuracy
from .derivatives import NormalDerivatives
from .sampling import DrawBatch, ImportanceSampler, WeightedSums

_LEAST_UNITS, _MOST_GROUPS = STRATIFIED_SAMPLES // 16, 32


class SampledScores(NamedTuple):
    """SampledScores have a row for each component.

    `deviations` (components, wanted, groups) are a root of the covariance of each row's error.
    """

    sums: WeightedSums
    scores: Floats
    deviations: Floats


def unit_for(accuracy: Accuracy) -> int:
    """Scores are nearly sums over the axes, so strata help. Only many units show the noise."""
    draws, least = accuracy.samples or 0, 1 if accuracy.pools else _LEAST_UNITS
    return next((unit for unit in (64, 32, 16) if draws >= least * unit), 2)


def sampled_scores(
    sampler: ImportanceSampler, normal: NormalDerivatives, with_extras: Floats, draws: int
) -> SampledScores:
    """Average the scores given each draw, with the control variates of _core/crossed/scores.pxi."""
    at, layout, wanted = sampler.at, sampler.layout, normal.wanted

    def statistic(batch: DrawBatch, workers: int) -> tuple[Floats, list[Floats]]:
        run = sampler.conditional(batch, workers)
        values, gradient, scores = run.derivatives(wanted)
        run.add_control_variates(scores, (at.law.solve(gradient), at.site_slopes, with_extras))
        return values, [scores]

    draws += -draws % sampler.unit
    groups = min(draws // sampler.unit, _MOST_GROUPS if layout.components < 16 else 4)
    owners, width = [np.arange(layout.components)], layout.components * len(wanted)
    sums = sampler.sums(0, draws, statistic, owners, width, groups)
    totals = sums.weights.sum(axis=1)[:, None, None]
    shares, parts = sums.weights[:, None] / totals, sums.statistics[0] / totals
    means = parts.sum(axis=2)
    deviations = parts - shares * means[:, :, None]
    # A ratio of sums has a bias, which would add up over many components.
    means += (deviations * shares).sum(axis=2)
    # The jackknife still shows the noise when one group has nearly all the weight.
    deviations *= np.sqrt(1 - 1 / groups) / np.maximum(1 - shares, 1e-12)
    return SampledScores(sums, means - normal.scores(_control_means(normal)), deviations)


def _control_means(normal: NormalDerivatives) -> Floats:
    """Return the adjoints of the control variates' mean, which the coordinates' spread gives."""
    layout, law, n = normal.layout, normal.at.law, normal.layout.rows
    found = np.zeros((1 + len(law.slopes), n))
    found[1:] = law.covariances.with_eta
    within = (law.scales @ law.scales.mT).transpose(1, 2, 0)
    for k, own in enumerate(within):
        slopes = own.take(layout.row_clusters, axis=1) * law.slopes[layout.others :, :n]
        found[1 + layout.others + k] -= slopes.sum(axis=0)
    found *= law.precisions[:n]
    return found
