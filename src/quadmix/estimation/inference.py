"""This module gives the confidence intervals and Wald tests of a fit's parameters."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from .._checks import real_number
from .problem import FitProblem
from .profiles import Profile
from .result import FitResult

Intervals = dict[str, tuple[float, float]]


def tail_of(level: float) -> float:
    """Return the probability that an interval of this level leaves on each side."""
    return (1 - real_number("level", level, 0.01, 1 - 1e-9)) / 2


def confidence_intervals(
    result: FitResult, names: Iterable[str], level: float, problem: FitProblem | None
) -> Intervals:
    """Return profile intervals if there is a `problem` to refit, and otherwise Wald intervals."""
    threshold, intervals = -float(ndtri(tail_of(level))), {}
    for name in names:
        index, squared = result.find(name, "names")
        value, error = result.estimates[index], result.errors[index]
        scale = result.space.all[index].scale
        if index in result.fixed.held:
            ends = value, value
        elif problem is not None and not np.isnan(value):
            ends = Profile(problem, result, index).interval(threshold)
        elif np.isnan(error):
            ends = scale.low, scale.high
        else:
            with np.errstate(all="ignore"):
                half = threshold * error * scale.slope(value)
                ends = scale.invert(scale.apply(value) + np.array([-half, half]))
        intervals[name] = float(ends[0]) ** (1 + squared), float(ends[1]) ** (1 + squared)
    return intervals


def table_columns(result: FitResult, intervals: Intervals) -> dict[str, Any]:
    indices = list(result.reported.values())
    values, errors = result.estimates[indices], result.errors[indices]
    tested = np.array([result.space.all[k].block.is_tested for k in indices])
    z = values / np.where(tested & (errors > 0), errors, np.nan)
    (lower, upper), p = np.transpose(list(intervals.values())), 2 * ndtr(-abs(z))
    return {"estimate": values, "se": errors, "z": z, "p": p, "lower": lower, "upper": upper}
