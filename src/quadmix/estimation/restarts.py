"""Look for maxima that are higher than the one that a search has found.

A mixed model's likelihood can have several: when a slope differs within and between clusters, when
a few large clusters agree and many small ones do not, and when excess zeros can be explained in
more than one way. Cheap screens choose the starts that are worth a search of their own.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from .._checks import Floats
from .diagnosis import Diagnosis
from .estimator import Estimator, Maximum, Restart
from .inflation import DEEP_LOGIT, FAR_DEPTH, ZeroPart
from .optimiser import Ending
from .progress import Progress
from .search import ImpossibleStart
from .variance_screen import VarianceScreen

# With a smaller standard error, a zero logit is over 5 units of log-likelihood from its face.
_UNCERTAIN_LOGIT = 0.3
# The slope on a standardised covariate, and the level, that leave inflation only at its extreme.
_STEEP_SLOPE, _LOW_LOGIT = 3.0, -6.0


def highest_maximum(
    estimator: Estimator, maximum: Maximum, held: Mapping[int, float], progress: Progress
) -> Maximum:
    """Return the highest of this maximum and those that the screens lead to."""
    passes, margin = maximum.passes, 0.1 * min(estimator.settings.tol, 1e-3) * estimator.scale
    screened = None
    while maximum is not screened and maximum.summit.ending is Ending.CONVERGED:
        screen = VarianceScreen(estimator, maximum, held)
        maximum = screened = replace(maximum, precision=screen.precision)
        restarts = list(screen.restarts())
        for zeros in estimator.zero_parts:
            restarts += _other_inflations(zeros, maximum, held)
        for restart in restarts:
            try:
                found = estimator.maximise(restart.vector, held, progress, radius=restart.radius)
            except ImpossibleStart:  # then no higher maximum is near it
                continue
            passes += found.passes
            if found.summit.point.value > maximum.summit.point.value + margin and not (
                restart.must_be_proper and Diagnosis(estimator, found).verdict().problem
            ):
                maximum = found
    return replace(maximum, passes=passes)


def _other_inflations(
    zeros: ZeroPart, maximum: Maximum, held: Mapping[int, float]
) -> Iterator[Restart]:
    """Take inflation from each level that may lack it, and give it to each that does lack it."""
    vector, shape = maximum.summit.point.vector, maximum.summit.shape
    root = (maximum.chart.basis @ shape.axes / np.sqrt(shape.firm_curvatures))[zeros.entries]
    coef, (levels, covariates) = vector[zeros.entries], zeros.directions(held)
    means = zeros.mean_rows(vector, levels)
    logits, errors = means @ coef, np.linalg.norm(means @ root, axis=1)
    absent = logits < DEEP_LOGIT
    doubtful = absent | (errors > _UNCERTAIN_LOGIT)
    if not doubtful.any():
        return

    def restart(new_coef: Floats, must_be_proper: bool = False) -> Restart:
        start = vector.copy()
        start[zeros.entries] = new_coef
        return Restart(start, None, must_be_proper)

    targets = np.where(absent, 0.0, -FAR_DEPTH)
    for k in np.flatnonzero(doubtful):
        yield restart(coef + (targets[k] - logits[k]) * levels[k])
    if len(levels) > 1:  # half of all rows, which may explain what overdispersion did
        yield restart(0 * coef)
    # A step function can always fit a zero at the end of a covariate, and that is no estimate.
    for slope in (*covariates, *-covariates):
        yield restart(_LOW_LOGIT * levels[-1] + _STEEP_SLOPE * slope, must_be_proper=True)
