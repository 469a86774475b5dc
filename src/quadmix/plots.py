"""Plots of studies, fits and predictions. They need matplotlib, from the extra `plot`.

Each draws on the axes that it is given, or on new ones, and returns them.
"""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.special import ndtri

from ._checks import one_of, real_number, vector
from .estimation.sensitivity import Sensitivity
from .likelihood.results import OrderStudy
from .prediction.fit import Fit

__all__ = ["order_study", "random_effects", "residuals", "sensitivity", "survival", "trajectory"]


def _axes(ax: Axes | None, x_label: str, y_label: str) -> Axes:
    if ax is None:
        ax = plt.subplots(layout="constrained")[1]
    # A column's name is text, even if it holds dollar signs.
    ax.set_xlabel(x_label, parse_math=False)
    ax.set_ylabel(y_label, parse_math=False)
    return ax


def _band(ax: Axes, x: Any, line: Any, lower: Any, upper: Any, labels: tuple[str, str]) -> None:
    order = np.argsort(x, kind="stable")
    x, line, lower, upper = (np.asarray(each)[order] for each in (x, line, lower, upper))
    (drawn,) = ax.plot(x, line, label=labels[0])
    ax.fill_between(
        x, lower, upper, color=drawn.get_color(), alpha=0.2, linewidth=0, label=labels[1]
    )


def order_study(study: OrderStudy, *, ax: Axes | None = None) -> Axes:
    """The error of the log-likelihood against the order."""
    ax = _axes(ax, "order", "absolute error of the log-likelihood")
    floor = max(study.reference.total_error, 1e-16)
    ax.semilogy(study.orders, np.maximum(abs(study.error), floor / 100), "o-", label="total")
    ax.semilogy(
        study.orders,
        np.maximum(study.worst_cluster_error, floor / 100),
        "s-",
        label="worst cluster",
    )
    ax.axhline(floor, color="grey", linestyle=":", label="error of the automatic rule")
    ax.legend()
    return ax


def random_effects(
    fit: Fit, effect: str | None = None, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """One effect in each cluster, in rising order: its posterior mean, plus or minus z SDs."""
    name = fit.effect_names[0] if effect is None else one_of("effect", effect, fit.effect_names)
    table = fit.random_effects()
    if ("mean", name) not in table:
        table = fit.random_effects("inner")
    table = table.sort_values([("mean", name)])
    half = ndtri(0.5 + real_number("level", level, 0.01, 1 - 1e-9) / 2) * table["sd", name]
    means, ranks = table["mean", name], np.arange(len(table))
    ax = _axes(ax, f"{name}: posterior mean and {100 * level:g}% interval", "cluster")
    ax.hlines(ranks, means - half, means + half, alpha=0.5, linewidth=min(1.5, 200 / len(ranks)))
    ax.plot(means, ranks, ".", markersize=6 if len(ranks) < 100 else 2)
    ax.axvline(0, color="grey", linestyle=":")
    labelled = len(ranks) <= 30
    ax.set_yticks(
        ranks[: len(ranks) * labelled], list(map(str, table.index)) * labelled, parse_math=False
    )
    return ax


def _predicted(
    fit: Fit, new: Any, history: Any, column: str, label: str, ax: Axes | None, **options: Any
) -> tuple[Axes, Any]:
    """Draw a prediction against a column of the new rows, with a band for the cluster's own."""
    found = fit.predict_interval(new, history, of="cluster", **options)
    if found.estimate.ndim > 1:
        raise ValueError("an ordinal outcome has a curve for each category; plot kind='link'")
    ax, times = _axes(ax, column, label), vector(column, new[column], len(found.estimate), "row")
    labels = "prediction", f"{100 * options['level']:g}% interval"
    _band(ax, times, found.estimate, found.lower, found.upper, labels)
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
    """One subject's predicted mean at the rows of `new`, beside the population's.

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
    """One subject's probability of no event by the times of `new`, with a band for their own."""
    discrete = fit.submodels[fit._intake.name(submodel)].family == "bernoulli"
    options = {"submodel": submodel, "kind": "survival", "time": time if discrete else None}
    ax, _ = _predicted(
        fit, new, history, time, "probability of no event", ax, level=level, **options
    )
    ax.set_ylim(0, 1.02)
    ax.legend()
    return ax


def sensitivity(
    result: Sensitivity[Any], parameter: str, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """An estimate and its Wald interval against the first of the held values that varies."""
    one_of("parameter", parameter, result.original.names)
    first = result.held[0]
    held = next(
        (name for name in first if any(each[name] != first[name] for each in result.held)),
        next(iter(first)),
    )
    estimates = [fit.estimates[parameter] if fit.converged else np.nan for fit in result.fits]
    intervals = [
        fit.confint(parameter, level=level)[parameter] if fit.converged else (np.nan,) * 2
        for fit in result.fits
    ]
    ax = _axes(ax, f"{held}, held fixed", parameter)
    _band(
        ax,
        [each[held] for each in result.held],
        estimates,
        *np.transpose(intervals),
        ("estimate", f"{100 * level:g}% interval"),
    )
    if held in result.original.names:
        original = result.original.estimates
        ax.plot(original[held], original[parameter], "o", color="black", label="the fit itself")
    ax.legend()
    return ax


def residuals(
    fit: Fit, *, submodel: str | None = None, rng: Any = 0, ax: Axes | None = None
) -> Axes:
    """Simulated quantile residuals against uniform quantiles; a good model follows the line."""
    found = fit.residuals(submodel=submodel, rng=rng)
    found = np.sort(found[~np.isnan(found)])
    ax = _axes(ax, "uniform quantile", "simulated quantile residual")
    ax.plot((np.arange(len(found)) + 0.5) / len(found), found, ".", markersize=3)
    ax.axline((0, 0), (1, 1), color="grey", linestyle=":")
    ax.set_aspect("equal")
    return ax
