"""The likelihood-ratio test of two nested fits."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from ..likelihood.likelihood import Likelihood
from ..likelihood.outcomes import Outcome
from .inference import Inference

_LARGEST_ERROR = 0.01
# A family, and those that it becomes at the edge of its range.
_LIMITS = {
    "negative_binomial": {"poisson"},
    "zero_inflated_poisson": {"poisson"},
    "zero_inflated_negative_binomial": {"poisson", "negative_binomial", "zero_inflated_poisson"},
}


@dataclass(frozen=True)
class Comparison:
    """A likelihood-ratio test.

    Attributes
    ----------
    statistic : float
        Twice the gain in log-likelihood.
    df : int
        How many more parameters the larger model has.
    p : float
    boundary : tuple of str
        The larger model's parameters that the smaller one puts on the edge of their range. With
        any, `p` is from an equal mixture of chi-squares on df - 1 and df degrees of freedom, which
        is the limit law for one, and conservative for more.
    """

    statistic: float
    df: int
    p: float
    boundary: tuple[str, ...]


def compare(first: Inference, second: Inference) -> Comparison:
    """Test a model against a larger one that contains it, in either order.

    Both must have converged, be accurate to 0.01, and be fitted to the same rows.
    """
    if not (isinstance(first, Inference) and isinstance(second, Inference)):
        raise TypeError("compare takes two fits")
    small, large = sorted((first, second), key=lambda fit: fit.n_parameters)
    for fit in (small, large):
        fit._require_likelihood("a likelihood-ratio test")
        if not fit.converged:
            raise ValueError(f"a fit that did not converge cannot be compared: {fit.message}")
        if not fit.loglik_error <= _LARGEST_ERROR:
            raise ValueError(
                f"one log-likelihood has a quadrature error of {fit.loglik_error:.2g}, so the test "
                "would compare approximations; fit both with the default order and tol"
            )
    models = [fit._with_data("a comparison").model for fit in (small, large)]
    if _fingerprint(models[0]) != _fingerprint(models[1]):
        raise ValueError(
            f"the fits are to different rows, responses, clusters or weights ({small.n_rows:,} and "
            f"{large.n_rows:,} rows); drop rows with a missing value in either model first"
        )
    df, gain = large.n_parameters - small.n_parameters, large.loglik - small.loglik
    obstacle = _obstacle(small, large, *models)
    if obstacle is None and gain < -2 * _LARGEST_ERROR:
        obstacle = "the larger has the lower likelihood"
    if obstacle or df == 0:
        raise ValueError(
            f"neither model contains the other: {obstacle or 'they have as many parameters'}; "
            "compare their aic or bic instead"
        )

    # Within the errors of the two maxima the gain is 0, where the mixture has an atom.
    statistic = 2 * gain if gain > small.loglik_error + large.loglik_error + 1e-6 else 0.0
    boundary = _on_the_edge(small, large)
    p = float(chdtrc(df, statistic))
    if boundary and statistic > 0:
        p = (p + (float(chdtrc(df - 1, statistic)) if df > 1 else 0.0)) / 2
    return Comparison(statistic, df, p, boundary)


def _on_the_edge(small: Inference, large: Inference) -> tuple[str, ...]:
    names, held = [], small._record.held
    for each in large._quantities.all:
        lacking = each.name not in small.names
        vanishes = each.role == "sd" and (lacking or held.get(each.name) == 0)
        at_limit = each.role == "dispersion" or (
            each.role == "zero_coef" and not small._record.schema.outcomes[each.outcome].zero_names
        )
        if each.name not in large._record.held and (vanishes or (lacking and at_limit)):
            names.append(each.name)
    return tuple(names)


def _obstacle(
    small: Inference, large: Inference, inner: Likelihood, outer: Likelihood
) -> str | None:
    for name, value in large._record.held.items():
        if small._record.held.get(name, None if name in small.names else 0.0) != value:
            return f"only the larger holds {name} at {value:g}"
    for name, outcome in inner._layout.outcomes.items():
        other = outer._layout.outcomes[name]
        own, wider = outcome.schema.family, other.schema.family
        if own != wider and own.name not in _LIMITS.get(wider.name, ()):
            return f"one is {own.name} ({own.link}) and the other {wider.name} ({wider.link})"
        for role, labels, others in (
            ("x", outcome.schema.x_names, other.schema.x_names),
            ("z", outcome.z_names, other.z_names),
            ("zero", outcome.schema.zero_names, other.schema.zero_names),
        ):
            for label, place in zip(labels, outcome.places[role], strict=True):
                if label not in others and not _spans(other, role, outcome, place):
                    return f"the larger lacks {label!r}"
    return None


def _spans(wider: Outcome, role: str, outcome: Outcome, place: int) -> bool:
    """Whether columns of other names, such as a spline's, make up this one."""
    if len(wider.y) != len(outcome.y):
        return True  # hazards on different grids of times cannot be laid side by side
    columns, target = wider.design[wider.places[role]], outcome.design[place]
    if wider.schema.categories:
        columns = np.vstack([columns, np.ones(len(target))])
    columns = columns / np.linalg.norm(columns, axis=1, keepdims=True)
    residuals = target - np.linalg.lstsq(columns.T, target)[0] @ columns
    return bool(np.linalg.norm(residuals) <= 1e-7 * np.linalg.norm(target))


def _scramble(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for _ in range(2):
        values = (values ^ (values >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
    return values


def _fingerprint(model: Likelihood) -> tuple[list[str], int]:
    """Of the responses by cluster, and the weights; the order of rows and the ids play no part."""
    weights = np.ones(len(model.groups)) if model.weights is None else model.weights
    by_cluster = _scramble(weights.view(np.uint64))
    parts = zip(model._layout.outcomes.items(), model._integrator.starts, strict=True)
    for (_, outcome), starts in sorted(parts, key=lambda part: part[0][0]):
        rows = _scramble((outcome.y + 0.0).view(np.uint64))
        if outcome.schema.family.support == "events":  # the other rows belong to the time grid
            rows[outcome.y == 0] = 0
        elif outcome.sizes is not None:
            rows = _scramble(rows + outcome.sizes.copy().view(np.uint64))
        totals = np.concatenate([np.zeros(1, np.uint64), rows.cumsum()])
        by_cluster = _scramble(by_cluster + np.diff(totals[starts]))
    return sorted(model._layout.outcomes), int(by_cluster.sum())
