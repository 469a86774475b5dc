"""This module plots studies, fits and predictions. It needs matplotlib, from the extra `plot`.

Each function draws on the axes that it is given, or on new ones, and returns them.
"""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.special import kolmogi, ndtri

from ._checks import Floats, one_of, vector
from .estimation.inference import tail_of
from .estimation.sensitivity import Sensitivity
from .fits import Fit
from .likelihood.results import OrderStudy
from .prediction.effects import require_effects

__all__ = ["order_study", "random_effects", "residuals", "sensitivity", "survival", "trajectory"]

_MOST_LABELS = 30


def _axes(ax: Axes | None, x_label: str, y_label: str) -> Axes:
    if ax is None:
        ax = plt.subplots(layout="constrained")[1]
    # A column's name is text, even if it holds dollar signs.
    ax.set_xlabel(x_label, parse_math=False)
    ax.set_ylabel(y_label, parse_math=False)
    return ax


def _band(ax: Axes, x: ArrayLike, rows: Floats, labels: tuple[str, str], style: str = "-") -> None:
    """`rows` has the line, the lower limit and the upper one at each x."""
    order = np.argsort(x, kind="stable")
    x, (line, lower, upper) = np.asarray(x)[order], rows[order].T
    colour = ax.plot(x, line, style, markersize=4, label=labels[0])[0].get_color()
    ax.fill_between(x, lower, upper, color=colour, alpha=0.2, linewidth=0, label=labels[1])


def order_study(study: OrderStudy, *, ax: Axes | None = None) -> Axes:
    """Plot the error of the log-likelihood against the order."""
    ax = _axes(ax, "order", "absolute error of the log-likelihood")
    floor = max(study.reference.total_error, 1e-16)
    ax.semilogy(study.orders, np.maximum(abs(study.error), floor / 100), "o-", label="total")
    ax.semilogy(
        study.orders,
        np.maximum(study.worst_cluster_error, floor / 100),
        "s-",
        label="worst cluster",
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.axhline(floor, color="grey", linestyle=":", label="error of the automatic rule")
    ax.legend()
    return ax


def random_effects(
    fit: Fit, effect: str | None = None, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Plot one effect in each cluster, in rising order, as a posterior mean with an interval."""
    require_effects(fit._result.space.spec)
    name = fit.effect_names[0] if effect is None else one_of("effect", effect, fit.effect_names)
    terms, index = fit._result.space.spec.random_terms, fit.effect_names.index(name)
    table = fit._effects_of(next(t.grouping for t in terms if index in t.effects), by_own_id=False)
    table = table.iloc[np.argsort(table["mean", name].to_numpy(), kind="stable")]
    half = -ndtri(tail_of(level)) * table["sd", name]
    means, ranks = table["mean", name], np.arange(len(table))
    ax = _axes(ax, f"{name}: posterior mean and {100 * level:g}% interval", "cluster")
    ax.hlines(ranks, means - half, means + half, alpha=0.5, linewidth=min(1.5, 200 / len(ranks)))
    ax.plot(means, ranks, ".", markersize=6 if len(ranks) < 100 else 2)
    ax.axvline(0, color="grey", linestyle=":")
    if len(ranks) <= _MOST_LABELS:
        ax.set_yticks(ranks, [str(label) for label in table.index], parse_math=False)
    else:
        ax.set_ylabel("cluster, by rank")
    return ax


def _predicted(
    fit: Fit, new: Any, history: Any, column: str, label: str, ax: Axes | None, **options: Any
) -> tuple[Axes, Any]:
    """Draw a prediction against a column of the new rows, with a band for the cluster's own."""
    found = fit.predict_interval(new, history, of="cluster", **options)
    if found.estimate.ndim > 1:
        raise ValueError("an ordinal outcome has a curve for each category; plot kind='link'")
    times = vector(column, new[column], len(found.estimate), "row")
    if len(np.unique(times)) < len(times):
        raise ValueError(f"new repeats a value of {column!r}; plot one subject's rows at a time")
    ax, rows = _axes(ax, column, label), np.column_stack([found.estimate, found.lower, found.upper])
    labels = "prediction", f"{100 * options['level']:g}% of such subjects"
    # A discrete-time survival exists only at its rows, so mark those.
    _band(ax, times, rows, labels, "o-" if options.get("time") else "-")
    return ax, times


def trajectory(
    fit: Fit,
    new: Any,
    history: Any = None,
    *,
    time: str,
    observed: tuple[ArrayLike, ArrayLike] | None = None,
    submodel: str | None = None,
    kind: str | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Plot one subject's predicted mean at the rows of `new`, beside the population's.

    The band covers the subject's own mean. `observed` is a pair of times and values to mark.
    """
    label = "linear predictor" if kind == "link" else "mean response"
    ax, times = _predicted(
        fit, new, history, time, label, ax, submodel=submodel, kind=kind, level=level
    )
    if history is not None:
        order, average = np.argsort(times), fit.predict(new, submodel=submodel, kind=kind)
        ax.plot(times[order], average[order], color="grey", linestyle="--", label="population")
    if observed is not None:
        ax.plot(*observed, "o", color="black", label="observed")
    ax.legend()
    return ax


def survival(
    fit: Fit,
    new: Any,
    history: Any = None,
    *,
    time: str,
    submodel: str | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Plot one subject's probability of no event by the times of `new`, with a band."""
    outcome = fit._inputs.spec.outcomes[fit._inputs.asked_about(new, submodel)]
    discrete = not outcome.family.has_event_times
    options = {"submodel": submodel, "kind": "survival", "time": time if discrete else None}
    ax, _ = _predicted(
        fit, new, history, time, "probability of no event", ax, level=level, **options
    )
    ax.set_ylim(0, 1.02)
    ax.legend()
    return ax


def sensitivity(
    result: Sensitivity, parameter: str, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Plot an estimate and its Wald interval against the first of the held values that varies."""
    one_of("parameter", parameter, result.original.names)
    first = result.held[0]
    varying = [name for name in first if any(each[name] != first[name] for each in result.held)]
    held, rows = (varying or list(first))[0], np.full((len(result.fits), 3), np.nan)
    for row, fit in zip(rows, result.fits, strict=True):
        if fit.converged:
            row[:] = fit.estimates[parameter], *fit.confint(parameter, level=level)[parameter]
    ax, values = _axes(ax, f"{held}, held fixed", parameter), [each[held] for each in result.held]
    _band(ax, values, rows, ("estimate", f"{100 * level:g}% interval"), "o-")
    if held in result.original.names:
        original = result.original.estimates
        ax.plot(original[held], original[parameter], "o", color="black", label="the fit itself")
    ax.legend()
    return ax


def residuals(
    fit: Fit, *, submodel: str | None = None, rng: Any = 0, ax: Axes | None = None
) -> Axes:
    """Plot quantile residuals against uniform quantiles, with the line's slope taken out.

    Under a correct model the whole curve stays within the band about 95% of the time, or more.
    """
    found = fit.residuals(submodel=submodel, rng=rng)
    found = np.sort(found[~np.isnan(found)])
    uniform, half = (np.arange(len(found)) + 0.5) / len(found), kolmogi(0.05) / len(found) ** 0.5
    ax = _axes(ax, "uniform quantile", "quantile residual less the uniform one")
    ax.axhspan(-half, half, color="grey", alpha=0.2, linewidth=0, label="95% Kolmogorov band")
    ax.axhline(0, color="grey", linestyle=":")
    ax.plot(uniform, found - uniform, label="residuals")
    ax.margins(y=0.2)
    ax.legend()
    return ax
