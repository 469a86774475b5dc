"""Look for maxima that are higher than the one that a search has found.

A mixed model's likelihood can have several: when a slope differs within and between clusters, when
a few large clusters agree and many small ones do not, and when excess zeros can be explained in
more than one way. A cheap screen chooses the starts that are worth a search of their own.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from scipy.linalg.lapack import dtrtri

from .._checks import Floats
from ..likelihood.parameters import effect_matrix
from ..quadrature.covariance import upper_factor
from .conditioning import triangular_root
from .estimator import Estimator, Maximum
from .optimiser import Ending
from .progress import Progress
from .working_model import ClusterSums, Components, VarianceProfile, cluster_sums

_MOST_ROUNDS = 4
TUNE = dict(band=4.0, kappa=0.25, free_band=2.0, free_kappa=0.0, out=1, se=0.25, up=0.0)
LOG = []


def highest_maximum(
    estimator: Estimator, maximum: Maximum, held: Mapping[int, float], progress: Progress
) -> Maximum:
    """Return the highest of this maximum and those that the screen leads to."""
    passes, margin = maximum.passes, 0.1 * min(estimator.settings.tol, 1e-3) * estimator.scale
    for _ in range(_MOST_ROUNDS):
        screened = maximum
        if maximum.summit.ending is not Ending.CONVERGED:
            break
        starts = [(s, True) for s in _VarianceScreen(estimator, screened, held).starts()] + [
            (s, False) for s in _inflation_starts(estimator, screened, held)
        ]
        for start, last in starts:
            found = estimator.maximise(start, held, progress, variances_last=last)
            passes += found.passes
            LOG.append(found.summit.point.value)
            if found.summit.point.value > maximum.summit.point.value + margin:
                maximum = found
        if maximum is screened:
            break
    return replace(maximum, passes=passes)


def _inflation_starts(estimator, maximum, held):
    vector, shape = maximum.summit.point.vector, maximum.summit.shape
    root = maximum.chart.basis @ shape.axes / np.sqrt(shape.firm_curvatures)
    for zeros in estimator.zero_parts:
        levels = np.reshape([*zeros.levels(held)], (-1, len(zeros.entries)))
        means = zeros.mean_rows(vector, levels)
        logits, errors = (
            means @ vector[zeros.entries],
            np.linalg.norm(means @ root[zeros.entries], axis=1),
        )
        for level, logit, error in zip(levels, logits, errors):
            if logit > -15 and error < TUNE["se"]:
                continue
            start = vector.copy()
            start[zeros.entries] += level * (-40 - logit if logit > -15 else TUNE["up"] - logit)
            yield start


class _VarianceScreen:
    """The principal components of the effects at a maximum, and starts with other variances."""

    def __init__(self, estimator: Estimator, maximum: Maximum, held: Mapping[int, float]) -> None:
        self.estimator, self.point = estimator, maximum.summit.point
        self.flat, layout = estimator.quantities.vector, estimator.calculus.layout
        values, factor = self.flat.values(self.point.vector), self.flat.factor(self.point.vector)
        self.coefficients = layout.coefficients(values)
        effect_matrix(layout.schema, values)[:, 1:] = np.eye(len(factor))
        effects = layout.coefficients(values)[:, 1:]

        self.axes, from_modes = np.zeros((2, *factor.shape))
        variances, profiled = np.zeros(len(factor)), []
        orthonormal = estimator.metric @ effects
        for whole in layout.schema.blocks:
            block = [k for k in whole if k not in maximum.chart.restrictions.absent]
            if not block:
                continue
            square, own = np.ix_(block, block), orthonormal[:, block]
            root = triangular_root(own, np.zeros(len(block)))
            left, sds, right = np.linalg.svd(root @ factor[square])
            self.axes[square], from_modes[square] = dtrtri(root)[0] @ left, sds[:, None] * right
            variances[block] = sds**2
            if any(estimator.quantities.sd_index(k) not in held for k in block):
                profiled += block

        quantities = estimator.quantities.all
        self.free = [
            k for k, each in enumerate(quantities) if each.role == "coef" and k not in held
        ]
        fixed = estimator.calculus.full_jacobian(self.point.vector, None)[:: layout.axes, self.free]
        self.sizes = np.linalg.norm(estimator.metric @ fixed, axis=0)
        columns = np.hstack([effects @ self.axes, fixed / self.sizes])
        if (transform := estimator.calculus.transform) is not None:
            columns, self.coefficients = transform @ columns, transform @ self.coefficients
        self.components = Components(variances, columns.T, from_modes, sorted(profiled))

    def starts(self) -> Iterator[Floats]:
        estimator, components = self.estimator, self.components
        if not components.profiled:
            return
        by_part = estimator.sample.each(
            cluster_sums,
            estimator.integrators,
            self.point.modes,
            coefficients=self.coefficients,
            components=components,
            workers=estimator.settings.workers,
        )
        for k, *parts in zip(components.profiled, *by_part, strict=True):
            fitted = components.variances[k]
            profile = VarianceProfile(
                ClusterSums.joined(parts), fitted, estimator.sample.census.sample_size
            )
            for place in self._places(profile, fitted):
                yield self._start(k, profile, place)

    def _places(self, profile, fitted):
        logs = np.log(profile.ratios)
        falls = -np.diff(np.log(profile.expected))
        above = profile.variances[1:] > fitted
        variants = [(logs, TUNE["kappa"], TUNE["band"])]
        if self.flat.dispersions:
            variants.append((logs - np.log(profile.scales), TUNE["free_kappa"], TUNE["free_band"]))
        doubtful = np.zeros(len(falls), bool)
        for own, kappa, band in variants:
            near = np.where(above, own[1:] > -np.log(band), own[1:] < np.log(band))
            doubtful |= near & (np.diff(own) > -kappa * falls)
        if not doubtful.any():
            return
        edges = np.flatnonzero(np.diff(np.r_[False, doubtful, False])).reshape(-1, 2)
        firsts, lasts = np.r_[0, edges[:, 1]], np.r_[edges[:, 0], len(logs) - 1]
        here = np.searchsorted(profile.variances, fitted)
        for first, last in zip(firsts, lasts):
            if first < here <= last or (here == 0 == first):
                continue
            best = first + abs(own[first : last + 1]).argmin()
            if first >= here:
                yield min(max(best, first + TUNE["out"]), last)
            else:
                yield max(min(best, last - TUNE["out"]), first)

    def _start(self, component: int, profile: VarianceProfile, place: int) -> Floats:
        vector, variances = self.point.vector.copy(), self.components.variances.copy()
        vector[self.free] += profile.steps[place] / self.sizes
        variances[component] = profile.variances[place] * (place > 0)
        if self.flat.dispersions:
            variances[component] *= profile.scales[place]
        return self.flat.with_factor(vector, upper_factor(self.axes * variances @ self.axes.T))
