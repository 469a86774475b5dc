"""This module looks for maxima that are higher than the one that a search has found.

A mixed model's likelihood can have several: when a slope differs within and between clusters, when
a few large clusters agree and many small ones do not, and when excess logit can be explained in
more than one way. Cheap approximations choose the starts that are worth a search of their own.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from .._checks import Floats
from ..likelihood.objective import Evaluation, Objective
from .diagnostics import Diagnosis
from .inflation import DEEP_LOGIT, FAR_DEPTH, InflationLogit
from .problem import FitProblem, LocalMaximum
from .progress import Progress
from .search import ImpossibleStart
from .trust_region import QuadraticModel, Termination
from .variance_screen import Restart, VarianceScreen

# A start with a smaller variance falls short of its own maximum by less log-likelihood than this,
# plus a share for each cluster. One with a larger variance may overshoot by any amount.
_PLAUSIBLE_DROP, _PLAUSIBLE_SHARE = 30.0, 0.2
_RETURNING = 0.3  # A search this near a known maximum, as a share of the gap, is going back there.
# With a smaller standard error, an inflation logit is 5 units of log-likelihood from vanishing.
_UNCERTAIN_LOGIT = 0.3
# This slope on a standardised covariate, and this level, leave inflation only at its extreme.
_STEEP_SLOPE, _LOW_LOGIT = 3.0, -6.0


def highest_maximum(
    problem: FitProblem, maximum: LocalMaximum, held: Mapping[int, float], progress: Progress
) -> LocalMaximum:
    """Return the highest of this maximum and those that the screens lead to."""
    searches, screened = _FurtherSearches(problem, maximum, held, progress), None
    while (
        searches.best is not screened and searches.best.found.termination is Termination.CONVERGED
    ):
        screened = searches.best
        if problem.space.spec.effects:
            screen = VarianceScreen(problem, screened, held)
            screened = searches.best = replace(screened, precision=screen.precision)
            plausible = [searches.try_variances(each, screened) for each in screen.restarts()]
            for each in screen.other_directions() if any(plausible) else ():
                searches.try_variances(each, screened)
        for logit in problem.inflation_logits:
            for start, must_be_proper in _other_inflations(logit, screened, held):
                searches.try_start(start, must_be_proper)
    return replace(searches.best, passes=searches.passes)


class _FurtherSearches:
    """These are the further searches of one fit, with the best maximum so far."""

    def __init__(
        self,
        problem: FitProblem,
        first: LocalMaximum,
        held: Mapping[int, float],
        progress: Progress,
    ) -> None:
        self.problem, self.held, self.progress = problem, held, progress
        self.best, self.passes = first, first.passes
        self.margin = problem.plan.negligible_gain * problem.scale

    def try_variances(self, restart: Restart, known: LocalMaximum) -> bool:
        """Search from other variances than a known maximum's; return whether they were plausible.

        The other parameters adjust to them first, so that the search stays in their basin.
        """
        problem, height = self.problem, self.best.found.point.value
        search, vector = problem.search_from(restart.vector, self.held, self.progress)
        coordinates = search.coordinates
        known_effects = problem.objective.scaled_coefficients(known.found.point.vector)[:, 1:]
        lowest = height - _PLAUSIBLE_DROP * problem.scale - _PLAUSIBLE_SHARE * problem.total_weight

        def is_too_low(_: Objective, point: Evaluation, quadratic: QuadraticModel) -> bool:
            return restart.shrinks and point.value + 2 * quadratic.decrement < lowest

        def is_back(objective: Objective, point: Evaluation, quadratic: QuadraticModel) -> bool:
            effects = objective.scaled_coefficients(point.vector)[:, 1:]
            near = _distance(effects, known_effects) < _RETURNING * restart.gap
            return (near and point.value < height) or self._is_lower(objective, point, quadratic)

        adjusted: Floats | None = vector
        with suppress(ImpossibleStart):  # Then no higher maximum is near it.
            if not coordinates.fixed.curved:
                settings = replace(search.settings, is_futile=is_too_low)
                held = coordinates.with_covariance_held()
                adjusted = search.like(held, settings).approach(vector)
            if adjusted is not None:
                radius = max(0.35 * restart.variance**0.5, 0.05)
                settings = replace(search.settings, radius=radius, is_futile=is_back)
                further = search.like(coordinates, settings)
                self._keep_if_higher(problem.run(further, adjusted))
        self.passes += search.counters.passes
        return adjusted is not None

    def try_start(self, start: Floats, must_be_proper: bool) -> None:
        search, vector = self.problem.search_from(start, self.held, self.progress)
        search.settings = replace(search.settings, is_futile=self._is_lower)
        with suppress(ImpossibleStart):
            self._keep_if_higher(self.problem.run(search, vector), must_be_proper=must_be_proper)
        self.passes += search.counters.passes

    def _is_lower(self, _: Objective, point: Evaluation, quadratic: QuadraticModel) -> bool:
        """Tell whether a search is at a maximum too low to be worth computing its information."""
        at_top = quadratic.decrement < self.margin and quadratic.curvatures.min(initial=1) > 0
        return bool(at_top) and point.value < self.best.found.point.value + self.margin

    def _keep_if_higher(self, other: LocalMaximum, *, must_be_proper: bool = False) -> None:
        if other.found.point.value > self.best.found.point.value + self.margin and not (
            must_be_proper and Diagnosis(self.problem, other).report().failure
        ):
            self.best = other


def _distance(first: Floats, second: Floats) -> float:
    """Return the distance between two roots of covariances, after the rotation that is best."""
    overlap = np.linalg.svd(first.T @ second, compute_uv=False).sum()
    return float(np.sqrt(max(np.square(first).sum() + np.square(second).sum() - 2 * overlap, 0)))


def _other_inflations(
    logit: InflationLogit, maximum: LocalMaximum, held: Mapping[int, float]
) -> Iterator[tuple[Floats, bool]]:
    """Take inflation from each level that may lack it, and give it to each that does lack it.

    Yield each start, and whether only a proper maximum from there is to count.
    """
    vector, quadratic = maximum.found.point.vector, maximum.found.quadratic
    root = maximum.coordinates.basis[logit.entries] @ quadratic.covariance_root
    coef, (levels, covariates) = vector[logit.entries], logit.directions(held)
    means = logit.mean_rows(vector, levels)
    logits, errors = means @ coef, np.linalg.norm(means @ root, axis=1)
    absent = logits < DEEP_LOGIT
    doubtful = absent | (errors > _UNCERTAIN_LOGIT)
    if not doubtful.any():
        return

    def restart(new_coef: Floats, must_be_proper: bool = False) -> tuple[Floats, bool]:
        start = vector.copy()
        start[logit.entries] = new_coef
        return start, must_be_proper

    targets = np.where(absent, 0.0, -FAR_DEPTH)
    for k in np.flatnonzero(doubtful):
        yield restart(coef + (targets[k] - logits[k]) * levels[k])
    if len(levels) > 1:  # Inflating half of all rows may explain what overdispersion did.
        yield restart(0 * coef)
    # A step function can always fit a zero at the end of a covariate, and that is no estimate.
    for slope in (*covariates, *-covariates):
        yield restart(_LOW_LOGIT * levels[-1] + _STEEP_SLOPE * slope, must_be_proper=True)
