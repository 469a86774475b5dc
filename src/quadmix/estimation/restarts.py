"""Look for maxima that are higher than the one that a search has found.

A mixed model's likelihood can have several: when a slope differs within and between clusters, when
a few large clusters agree and many small ones do not, and when excess zeros can be explained in
more than one way. Cheap screens choose the starts that are worth a search of their own.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from .._checks import Floats
from ..likelihood.calculus import Point
from .charts import Chart
from .diagnosis import Diagnosis
from .estimator import Estimator, Maximum
from .inflation import DEEP_LOGIT, FAR_DEPTH, ZeroPart
from .optimiser import Ending, Quadratic
from .progress import Progress
from .search import ImpossibleStart, Search
from .variance_screen import Restart, VarianceScreen

# A start with a smaller variance misses the top of its hill by less log-likelihood than this, plus
# a share for each cluster. One with a larger variance may overshoot by any amount.
_PLAUSIBLE_DROP, _PLAUSIBLE_SHARE = 30.0, 0.2
_HOME = 0.3  # a search this near a known maximum, as a share of the gap, is going back there
# With a smaller standard error, a zero logit is over 5 units of log-likelihood from its face.
_UNCERTAIN_LOGIT = 0.3
# The slope on a standardised covariate, and the level, that leave inflation only at its extreme.
_STEEP_SLOPE, _LOW_LOGIT = 3.0, -6.0


def highest_maximum(
    estimator: Estimator, maximum: Maximum, held: Mapping[int, float], progress: Progress
) -> Maximum:
    """Return the highest of this maximum and those that the screens lead to."""
    searches, screened = _Searches(estimator, maximum, held, progress), None
    while searches.best is not screened and searches.best.summit.ending is Ending.CONVERGED:
        screen = VarianceScreen(estimator, searches.best, held)
        screened = searches.best = replace(searches.best, precision=screen.precision)
        plausible = [searches.try_variances(each, screened) for each in screen.restarts()]
        for each in screen.other_shapes() if any(plausible) else ():
            searches.try_variances(each, screened)
        for zeros in estimator.zero_parts:
            for start, must_be_proper in _other_inflations(zeros, screened, held):
                searches.try_start(start, must_be_proper)
    return replace(searches.best, passes=searches.passes)


class _Searches:
    """The further searches of one fit, and the best maximum so far."""

    def __init__(
        self, estimator: Estimator, first: Maximum, held: Mapping[int, float], progress: Progress
    ) -> None:
        self.estimator, self.held, self.progress = estimator, held, progress
        self.best, self.passes = first, first.passes
        self.margin = 0.1 * min(estimator.settings.tol, 1e-3) * estimator.scale

    def try_variances(self, restart: Restart, known: Maximum) -> bool:
        """Search from other variances than a known maximum's; return whether they were plausible.

        The other parameters adjust to them first, so that the search stays on their hill.
        """
        estimator, height = self.estimator, self.best.summit.point.value
        search, vector = estimator.search_from(restart.vector, self.held, self.progress)
        chart, known_effects = (
            search.chart,
            known.chart.coefficients(known.summit.point.vector)[:, 1:],
        )
        lowest = (
            height - _PLAUSIBLE_DROP * estimator.scale - _PLAUSIBLE_SHARE * estimator.total_weight
        )

        def is_too_low(_: Chart, point: Point, shape: Quadratic) -> bool:
            return restart.shrinks and point.value + 2 * shape.decrement < lowest

        def is_back(chart: Chart, point: Point, shape: Quadratic) -> bool:
            effects = chart.coefficients(point.vector)[:, 1:]
            near = _distance(effects, known_effects) < _HOME * restart.gap
            return (near and point.value < height) or self._ends_no_higher(chart, point, shape)

        adjusted: Floats | None = vector
        with suppress(ImpossibleStart):  # then no higher maximum is near it
            if not chart.restrictions.curved:
                aim = replace(search.aim, is_futile=is_too_low)
                adjusted = Search(chart.without_factor(), aim, search.tally).approach(vector)
            if adjusted is not None:
                radius = max(0.35 * restart.variance**0.5, 0.05)
                aim = replace(search.aim, radius=radius, is_futile=is_back)
                self._keep_if_higher(estimator.run(Search(chart, aim, search.tally), adjusted))
        self.passes += search.tally.passes
        return adjusted is not None

    def try_start(self, start: Floats, must_be_proper: bool) -> None:
        search, vector = self.estimator.search_from(start, self.held, self.progress)
        search.aim = replace(search.aim, is_futile=self._ends_no_higher)
        with suppress(ImpossibleStart):
            self._keep_if_higher(self.estimator.run(search, vector), must_be_proper)
        self.passes += search.tally.passes

    def _ends_no_higher(self, _: Chart, point: Point, shape: Quadratic) -> bool:
        """Whether a search is at a top that is not worth the passes that its information takes."""
        at_top = shape.decrement < self.margin and shape.curvatures.min(initial=1) > 0
        return bool(at_top) and point.value < self.best.summit.point.value + self.margin

    def _keep_if_higher(self, found: Maximum, must_be_proper: bool = False) -> None:
        if found.summit.point.value > self.best.summit.point.value + self.margin and not (
            must_be_proper and Diagnosis(self.estimator, found).verdict().problem
        ):
            self.best = found


def _distance(first: Floats, second: Floats) -> float:
    """Between two factors of a covariance, once one is turned to match the other."""
    overlap = np.linalg.svd(first.T @ second, compute_uv=False).sum()
    return float(np.sqrt(max(np.square(first).sum() + np.square(second).sum() - 2 * overlap, 0)))


def _other_inflations(
    zeros: ZeroPart, maximum: Maximum, held: Mapping[int, float]
) -> Iterator[tuple[Floats, bool]]:
    """Take inflation from each level that may lack it, and give it to each that does lack it.

    Yield each start, and whether only a proper maximum from there is to count.
    """
    vector, shape = maximum.summit.point.vector, maximum.summit.shape
    root = (maximum.chart.basis @ shape.axes / np.sqrt(shape.firm_curvatures))[zeros.entries]
    coef, (levels, covariates) = vector[zeros.entries], zeros.directions(held)
    means = zeros.mean_rows(vector, levels)
    logits, errors = means @ coef, np.linalg.norm(means @ root, axis=1)
    absent = logits < DEEP_LOGIT
    doubtful = absent | (errors > _UNCERTAIN_LOGIT)
    if not doubtful.any():
        return

    def restart(new_coef: Floats, must_be_proper: bool = False) -> tuple[Floats, bool]:
        start = vector.copy()
        start[zeros.entries] = new_coef
        return start, must_be_proper

    targets = np.where(absent, 0.0, -FAR_DEPTH)
    for k in np.flatnonzero(doubtful):
        yield restart(coef + (targets[k] - logits[k]) * levels[k])
    if len(levels) > 1:  # half of all rows, which may explain what overdispersion did
        yield restart(0 * coef)
    # A step function can always fit a zero at the end of a covariate, and that is no estimate.
    for slope in (*covariates, *-covariates):
        yield restart(_LOW_LOGIT * levels[-1] + _STEEP_SLOPE * slope, must_be_proper=True)
