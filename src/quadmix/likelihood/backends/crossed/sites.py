"""This module approximates the posterior of the effects by a normal law.

A row's log density is replaced by a quadratic in its eta, called its site. Laplace's method takes
the sites from the mode. Expectation propagation chooses them to match each eta's mean and variance.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from ...._checks import Floats, aligned, read_only
from ...._core import engine
from ....quadrature.hermite import hermite_rule
from .layout import CrossedLayout, slopes_of
from .normal import EffectMeans, NormalLaw

_MOST_SWEEPS, _MOST_NEWTON_STEPS, _MOST_ROW_STEPS = 60, 200, 40
_PATIENCE, _ROUGH_STEP = 3, 0.1
# Sites fit once their total misfit is below either of the first two, or has fallen by the third.
_LEAST_MISFIT, _ROW_MISFIT, _ROUGH_FALL = 1e-2, 1e-6, 0.02


class Sites(NamedTuple):
    """Sites have the log density ``linear * eta - precisions * eta^2 / 2``, by padded row.

    If they are `concave`, no precision may become negative.
    """

    precisions: Floats
    linear: Floats
    concave: bool = False

    def towards(self, other: "Sites", share: float) -> "Sites":
        if share == 1:
            return other
        precisions = self.precisions + share * (other.precisions - self.precisions)
        return Sites(precisions, self.linear + share * (other.linear - self.linear), self.concave)

    def shrunk(self, share: float, eta: Floats) -> "Sites":
        """Return them with this share of each negative precision, and the same slopes at `eta`."""
        rises = (share - 1) * np.minimum(self.precisions, 0)
        return self._replace(precisions=self.precisions + rises, linear=self.linear + rises * eta)

    def aligned(self) -> "Sites":
        """The arrays may be unaligned views of a message from another Dask worker."""
        return self._replace(precisions=aligned(self.precisions), linear=aligned(self.linear))


class RowDerivatives(NamedTuple):
    """RowDerivatives describe each row's log density in its predictors, which are eta and extras.

    `information` has a row for each pair of predictors. At a point, `changes` are the slopes of the
    second derivative in eta. After matching, they are the shift of eta's mean, and the misfit.
    """

    values: Floats
    scores: Floats
    information: Floats
    changes: Floats


def pair_index(predictor: int, other: int) -> int:
    """Return the row of a pair of predictors, of which `other` is not the smaller."""
    return other * (other + 1) // 2 + predictor


@cache
def site_rules() -> Floats:
    """Return the Gauss-Hermite rules of all odd orders, each with its centre first."""
    table = np.zeros((engine.MAX_SITE_NODES // 2 + 1, 2, engine.MAX_SITE_NODES))
    for k, own in enumerate(table):
        rule = hermite_rule(2 * k + 1)
        own[:, : rule.order] = np.roll([rule.nodes, rule.log_weights], -k, axis=1)
    return read_only(table)


class CrossedModel:
    """A CrossedModel is a layout at given coefficients. It reuses any `known` law that suits it."""

    def __init__(
        self, layout: CrossedLayout, coefficients: Floats, workers: int, known: NormalLaw | None
    ) -> None:
        block, self.layout, self.coefficients, self.workers = (
            layout.block,
            layout,
            coefficients,
            workers,
        )
        self.on_one = np.zeros((len(coefficients), 2))
        self.on_one[:, 0] = coefficients[:, 0]
        self.fixed, self.slopes = self.predictor(0, coefficients), slopes_of(block, coefficients)
        self.known = known if known and np.array_equal(known.slopes, self.slopes) else None

    def predictor(self, slot: int, coefficients: Floats) -> Floats:
        own = slice(*self.layout.block.column_offsets[slot : slot + 2])
        return coefficients[own, 0] @ self.layout.block.design[own]

    def law(self, precisions: Floats) -> NormalLaw:
        if not (self.known and np.array_equal(self.known.precisions, precisions)):
            self.known = None  # Its memory is free for the new one.
            self.known = NormalLaw(self.layout, self.slopes, precisions, self.workers)
        return self.known

    def derivatives(self, eta: Floats, matched: Any = None) -> RowDerivatives:
        count, layout = self.layout.data.compiled.predictors, self.layout
        edges = np.cumsum([1, count, pair_index(0, count), max(count, 2)]).tolist()
        table = np.empty((edges[-1], len(eta)))
        table[:, layout.rows :] = 0
        found = RowDerivatives(table[0], *map(table.__getitem__, map(slice, edges, edges[1:])))
        layout.over_chunks(
            lambda own: layout.compiled.find_sites(
                own.first, own.end, self.on_one, eta, found, matched
            ),
            self.workers,
        )
        return found

    def first_sites(self) -> Sites:
        """Expand each row about where it would be if no other row shared its effects."""
        variances, limits = np.square(self.slopes).sum(axis=0), np.abs(self.slopes).sum(axis=0)
        eta, last = self.fixed, np.zeros(len(self.fixed))
        for _ in range(_MOST_ROW_STEPS):
            found = self.derivatives(eta)
            ratios = 1 + variances * abs(found.information[0])
            steps = (variances * found.scores[0] - (eta - self.fixed)) / ratios
            if not (steps * steps * ratios > variances).any():
                break
            limits *= np.where(steps * last < 0, 0.4, 1.2)
            last = steps.clip(-limits, limits)
            eta = eta + last
        precisions = np.maximum(found.information[0], 0)
        return Sites(precisions, found.scores[0] + precisions * eta)


@dataclass(eq=False)
class NormalApproximation:
    """A NormalApproximation holds some sites and the law that they give.

    If it `is_matched` its rows are averaged over that law, and otherwise taken at its mean.
    """

    model: CrossedModel
    sites: Sites
    law: NormalLaw
    means: EffectMeans
    is_matched: bool

    @classmethod
    def of(
        cls, model: CrossedModel, sites: Sites, eta: Any, *, matched: bool
    ) -> "NormalApproximation":
        """If negative precisions leave no proper law, they shrink, with their slopes kept."""
        for share in (0.5, 0.5, 0.0, None):
            try:
                law = model.law(sites.precisions)
                break
            except np.linalg.LinAlgError:
                if share is None or not (sites.precisions < 0).any():
                    raise
                sites = sites.shrunk(share, eta)
        return cls(
            model, sites, law, law.means(sites.linear - law.precisions * model.fixed), matched
        )

    def at(self, means: EffectMeans) -> "NormalApproximation":
        """Return it with its rows taken at another point."""
        return NormalApproximation(self.model, self.sites, self.law, means, is_matched=False)

    @cached_property
    def eta(self) -> Floats:
        return self.model.fixed + self.means.eta

    @cached_property
    def site_slopes(self) -> Floats:
        return self.sites.linear - self.sites.precisions * self.eta

    @cached_property
    def rows(self) -> RowDerivatives:
        if not self.is_matched:
            return self.model.derivatives(self.eta)
        variances = self.law.covariances.variances
        matched = variances, self.site_slopes, self.sites.precisions, site_rules()
        return self.model.derivatives(self.eta, matched)

    @cached_property
    def next_sites(self) -> Sites:
        rows = self.rows
        centres = self.eta + rows.changes[0] if self.is_matched else self.eta
        precisions = rows.information[0].clip(min=0) if self.sites.concave else rows.information[0]
        return Sites(precisions, rows.scores[0] + precisions * centres, self.sites.concave)

    @cached_property
    def misfits(self) -> Floats:
        """Each row's squared miss of its mean and variance, in units of its own spread."""
        shifts, misfits = map(np.asarray, self.rows.changes[:2])
        if not self.sites.concave:
            return misfits
        of_means = shifts**2 / (self.law.covariances.variances + 1e-300)
        return np.where(self.rows.information[0] < 0, of_means, misfits)

    @property
    def misfit(self) -> float:
        return float(self.misfits.sum())

    def log_integrals(self) -> Floats:
        layout, means = self.model.layout, self.means
        squares = layout.dense.sums(means.coordinates**2)
        squares += layout.cluster_sums(np.square(means.clusters).sum(axis=1))
        return layout.row_sums(self.rows.values) - squares / 2 + self.law.log_roots


def propagate(model: CrossedModel, start: Sites | None, *, roughly: bool) -> NormalApproximation:
    """Update all the sites at once until they fit, or if `roughly`, until they fit far better.

    If that fails, start again from the mode. A negative precision can leave the other rows of its
    level without a proper prior to be matched under, so the second try has none.
    """
    misfit = max(_LEAST_MISFIT, _ROW_MISFIT * model.layout.rows)
    with suppress(np.linalg.LinAlgError):
        found = NormalApproximation.of(
            model, start or model.first_sites(), model.fixed, matched=True
        )
        enough = max(misfit, roughly * min(found.misfit, 0.1 * model.layout.rows) * _ROUGH_FALL)
        if (found := _sweep(found, enough, _PATIENCE)).misfit <= enough:
            return found
    mode = expand_at_mode(model, None, _ROUGH_STEP)
    sites = mode.sites.shrunk(0, mode.eta)._replace(concave=True)
    return _sweep(
        NormalApproximation.of(model, sites, mode.eta, matched=True), misfit, _MOST_SWEEPS
    )


def _sweep(best: NormalApproximation, misfit: float, patience: int) -> NormalApproximation:
    """Take shorter steps while they overshoot, and give up after so many that do."""
    share = 1.0
    for _ in range(_MOST_SWEEPS):
        if not best.misfit > misfit or share < 0.02 or not patience:
            break
        sites, before = best.sites.towards(best.next_sites, share), best.misfit
        with suppress(np.linalg.LinAlgError):
            trial = NormalApproximation.of(best.model, sites, best.eta, matched=True)
            best = trial if trial.misfit < 1.5 * before else best
        is_progress = best.misfit < (1 - share / 2) * before
        share = min(1.2 * share, 1) if is_progress else 0.6 * share
        patience -= not is_progress
    return best


def expand_at_mode(
    model: CrossedModel, start: Sites | None, last_step: float = 1e-20
) -> NormalApproximation:
    """Find the joint mode by Newton's method, in which a step that does not rise is halved.

    The law is that of the point before, so the squared length of the `last_step` must be tiny.
    """
    if model.layout.data.compiled.quadratic:
        at_zero = model.derivatives(model.fixed)
        precisions = at_zero.information[0].copy()
        sites = Sites(precisions, at_zero.scores[0] + precisions * model.fixed)
        return NormalApproximation.of(model, sites, model.fixed, matched=False)
    trial = NormalApproximation.of(model, start or model.first_sites(), model.fixed, matched=False)
    best, length = trial.at(EffectMeans(*map(np.zeros_like, trial.means))), np.inf
    best = max(best, trial, key=_log_posterior)
    for _ in range(_MOST_NEWTON_STEPS):
        trial = NormalApproximation.of(model, best.next_sites, best.eta, matched=False)
        before, length = length, float(abs(trial.law.precisions) @ (trial.eta - best.eta) ** 2)
        if not length > last_step or before / 4 < length < 1e-10:  # Rounding may set in first.
            return trial
        for _ in range(60):
            if length < 1e-6 or _log_posterior(trial) > _log_posterior(best):
                break
            trial = trial.at(
                EffectMeans(*((a + b) / 2 for a, b in zip(best.means, trial.means, strict=True)))
            )
        best = trial
    raise np.linalg.LinAlgError


def _log_posterior(at: NormalApproximation) -> float:
    return float(np.nan_to_num(at.log_integrals().sum() - at.law.log_roots.sum(), nan=-np.inf))
