"""Look for maxima that are higher than the one that a search has found.

A mixed model's likelihood can have several: when a slope differs within and between clusters, when
a few large clusters agree and many small ones do not, and when excess zeros can be explained in
more than one way. Cheap screens choose the starts that are worth a search of their own.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from .estimator import Estimator, Maximum
from .optimiser import Ending
from .progress import Progress
from .search import ImpossibleStart
from .variance_screen import TUNE, Restart, VarianceScreen

LOG = []


def highest_maximum(
    estimator: Estimator, maximum: Maximum, held: Mapping[int, float], progress: Progress
) -> Maximum:
    """Return the highest of this maximum and those that the screens lead to."""
    passes, margin = maximum.passes, 0.1 * min(estimator.settings.tol, 1e-3) * estimator.scale
    screened = None
    while maximum is not screened and maximum.summit.ending is Ending.CONVERGED:
        screen = VarianceScreen(estimator, maximum, held)
        maximum = screened = replace(maximum, precision=screen.precision)
        for start, radius in [*screen.starts(), *_inflation_starts(estimator, maximum, held)]:
            try:
                found = estimator.maximise(start, held, progress, radius=radius)
            except ImpossibleStart:  # then no higher maximum is near it
                LOG.append(np.nan)
                continue
            passes += found.passes
            LOG.append(found.summit.point.value)
            if found.summit.point.value > maximum.summit.point.value + margin:
                maximum = found
    return replace(maximum, passes=passes)


def _inflation_starts(
    estimator: Estimator, maximum: Maximum, held: Mapping[int, float]
) -> Iterator[Restart]:
    vector, shape = maximum.summit.point.vector, maximum.summit.shape
    for zeros in estimator.zero_parts:
        root = maximum.chart.basis @ shape.axes / np.sqrt(shape.firm_curvatures)
        levels = np.reshape([*zeros.levels(held)], (-1, len(zeros.entries)))
        means = zeros.mean_rows(vector, levels)
        logits = means @ vector[zeros.entries]
        errors = np.linalg.norm(means @ root[zeros.entries], axis=1)
        for level, logit, error in zip(levels, logits, errors, strict=True):
            if logit > -15 and error < TUNE["se"]:
                continue
            start = vector.copy()
            start[zeros.entries] += level * (-40 - logit if logit > -15 else TUNE["up"] - logit)
            yield Restart(start)
