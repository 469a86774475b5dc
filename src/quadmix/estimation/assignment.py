"""This module gives some parameters new values, and moves the others so that little else changes.

With a covariate far from 0, such as a calendar year, its coefficient and the intercept nearly
cancel, and so do their random effects. Changing one alone gives linear predictors in the thousands.
"""

from collections.abc import Mapping

import numpy as np

from .._checks import Floats
from ..likelihood.objective import Objective


def set_parameters(
    objective: Objective, vector: Floats, wanted: Mapping[int, float], start: Floats
) -> Floats:
    """Return a new vector with the wanted values. `start` is the default start of the fit."""
    if not wanted:
        return vector.copy()
    space, placed = objective.space, _with_modest_spread(objective, vector, wanted, start)
    adjustable = [k for block in space.outcome_blocks if block.predictor for k in block.entries]
    free = [k for k in adjustable if k not in wanted]
    for block in space.blocks("thresholds"):  # The first threshold carries the others with it.
        adjustable.append(block.entries[0])
        if wanted.keys().isdisjoint(block.entries):
            free.append(block.entries[0])
    change = (placed - vector)[adjustable]
    if free and change.any():
        jacobian = objective.scaled_jacobian(start)
        sizes = np.linalg.norm(jacobian[:, free], axis=0)
        offset = np.linalg.lstsq(jacobian[:, free] / sizes, jacobian[:, adjustable] @ change)[0]
        placed[free] -= offset / sizes
    return placed


def _with_modest_spread(
    objective: Objective, vector: Floats, wanted: Mapping[int, float], start: Floats
) -> Floats:
    """The other SDs stay if they can; or else they are scaled alike; or else made small."""
    space, covariance, spread = objective.space, objective.space.covariance, objective.effect_spread
    typical_sds = np.linalg.norm(covariance.root(start), axis=1)
    plain = space.assign(vector, wanted, typical_sds)
    if max(wanted) < space.first_random:
        return plain
    values, sds = space.estimates(vector), [space.sd_index(k) for k in range(covariance.count)]
    ratio = next((wanted[k] / values[k] for k in sds if wanted.get(k) and values[k]), 1.0)
    scaled = covariance.with_root(vector, ratio * covariance.root(vector))
    sizes = covariance.root(objective.step_sizes(start)).diagonal()
    small = {k: 0.5 / size for k, size in zip(sds, sizes, strict=True) if size}
    others = (scaled, wanted), (vector, {**small, **wanted})
    candidates = [plain, *(space.assign(own, given, typical_sds) for own, given in others)]
    enough = 3 * max(spread(vector), spread(start))
    return min(candidates, key=lambda each: max(spread(each), enough))
