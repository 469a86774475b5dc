"""This module reports on a fit's parameters: each outcome's own, their intervals, and tests."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from .._checks import real_number
from ..data.rows import MEAN
from ..spec.associations import CURRENT_VALUE
from ..spec.model import qualified
from .problem import FitProblem
from .profiles import Profile
from .result import FitResult

Intervals = dict[str, tuple[float, float]]


@dataclass(frozen=True)
class SubmodelFit:
    """A SubmodelFit holds one outcome's share of a fit.

    Attributes
    ----------
    family, link : str
    coef : dict
        The fixed effects by name.
    se : dict
        The standard errors of all the outcome's parameters, by name.
    dispersion : float or None
        The family's own parameter, or the first if it has several.
    thresholds : tuple of float
    zero_coef, loadings : dict
    alpha : float or None
        The coefficient of the current value.
    """

    family: str
    link: str
    coef: dict[str, float]
    se: dict[str, float]
    dispersion: float | None
    thresholds: tuple[float, ...]
    zero_coef: dict[str, float]
    loadings: dict[str, float]
    alpha: float | None


def submodel_fit(result: FitResult, name: str) -> SubmodelFit:
    """Pick one outcome's own out of all the estimates and standard errors."""
    errors: dict[str, float] = {}
    outcome, prefix, by_key = result.space.spec.outcomes[name], qualified(name, ""), {}
    for key, block in result.space.by_outcome[name].items():
        own = [each for each in result.space.all[block.entry_slice] if each.name in result.reported]
        by_key[key] = {each.label: result.estimates.item(each.entry) for each in own}
        errors |= {p.name.removeprefix(prefix): result.errors.item(p.entry) for p in own}
    return SubmodelFit(
        outcome.family.name,
        outcome.family.link,
        by_key[MEAN],
        errors,
        next(iter(by_key.get("family", {}).values()), None),
        tuple(by_key.get("thresholds", {}).values()),
        by_key.get("zero", {}),
        by_key.get("loadings", {}),
        by_key.get(CURRENT_VALUE, {}).get("alpha"),
    )


def tail_of(level: float) -> float:
    """Return the probability that an interval of this level leaves on each side."""
    return (1 - real_number("level", level, 0.01, 1 - 1e-9)) / 2


def confidence_intervals(
    result: FitResult, names: Iterable[str], level: float, problem: FitProblem | None
) -> Intervals:
    """Return profile intervals if there is a `problem` to refit, and otherwise Wald intervals."""
    assert result.df is not None
    tail, intervals = tail_of(level), {}
    threshold = -float(ndtri(tail))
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
            quantile = -stdtrit(result.df[name], tail) if name in result.df else threshold
            with np.errstate(all="ignore"):
                half = quantile * error * scale.slope(value)
                ends = scale.invert(scale.apply(value) + np.array([-half, half]))
        intervals[name] = float(ends[0]) ** (1 + squared), float(ends[1]) ** (1 + squared)
    return intervals


def table_columns(result: FitResult, intervals: Intervals) -> dict[str, Any]:
    indices = list(result.reported.values())
    values, errors = result.estimates[indices], result.errors[indices]
    tested = np.array([result.space.all[k].block.is_tested for k in indices])
    z = values / np.where(tested & (errors > 0), errors, np.nan)
    (lower, upper), p = np.transpose(list(intervals.values())), 2 * ndtr(-abs(z))
    columns = {"estimate": values, "se": errors, "z": z, "p": p, "lower": lower, "upper": upper}
    if result.df:
        df = columns["df"] = np.array([result.df.get(name, np.inf) for name in result.reported])
        p[df < np.inf] = 2 * stdtr(df[df < np.inf], -abs(z[df < np.inf]))
    return columns
