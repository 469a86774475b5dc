"""The likelihood-ratio test of two nested fits."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import SupportsFloat

import numpy as np
from scipy.special import chdtrc

from .._checks import Floats
from ..likelihood.hazards import TimeRule
from ..likelihood.outcomes import Outcome
from .inference import Inference
from .pairing import Level, levels_of

Pairs = list[tuple[Level, Level]]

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
    pairs = _matched_levels(small, large)
    df, gain = large.n_parameters - small.n_parameters, large.loglik - small.loglik
    obstacle = _obstacle(small, large, pairs)
    if obstacle is None and gain < -2 * _LARGEST_ERROR:
        obstacle = "the larger has the lower likelihood"
    if obstacle or df == 0:
        raise ValueError(
            f"neither model contains the other: {obstacle or 'they have as many parameters'}; "
            "compare their aic or bic instead"
        )

    # Within the errors of the two maxima the gain is 0, where the mixture has an atom.
    statistic = 2 * gain if gain > small.loglik_error + large.loglik_error + 1e-6 else 0.0
    boundary = _on_the_edge(small, large, pairs)
    p = float(chdtrc(df, statistic))
    if boundary and statistic > 0:
        p = (p + (float(chdtrc(df - 1, statistic)) if df > 1 else 0.0)) / 2
    return Comparison(statistic, df, p, boundary)


def _matched_levels(small: Inference, large: Inference) -> Pairs:
    """Each level of the smaller model, with the level of the larger that has its clusters."""
    samples = (fit._with_data("a comparison").sample for fit in (small, large))
    own, wider = (levels_of(sample.whole("a comparison")) for sample in samples)
    pairs = []
    for level in own:
        match = next((each for each in wider if each.has_rows_of(level)), None)
        if match is None:
            raise ValueError(
                f"the fits are to different rows, responses, clusters or weights ({small.n_rows:,} "
                f"and {large.n_rows:,} rows); drop rows with a missing value in either model first"
            )
        pairs.append((level, match))
        wider.remove(match)
    return pairs


def _varying(fit: Inference, effects: Iterable[int]) -> dict[int, str]:
    """Their columns' names, without that of the level."""
    absent = fit._restrictions.absent
    return {k: fit.effect_names[k].partition(" | ")[0] for k in effects if k not in absent}


def _on_the_edge(small: Inference, large: Inference, pairs: Pairs) -> tuple[str, ...]:
    added = set(_varying(large, range(len(large.effect_names))))
    for level, match in pairs:
        own, wider = _varying(small, level.effects), _varying(large, match.effects)
        added -= {k for k in wider if len(own) == len(wider) or wider[k] in own.values()}
    names = []
    for each in large._quantities.all:
        if each.role == "sd":
            on_edge = each.place[0] in added
        elif each.role == "zero_coef":
            on_edge = not small._record.schema.outcomes[each.outcome].zero_names
        else:
            on_edge = each.role == "dispersion" and each.name not in small.names
        if on_edge and each.name not in large._record.held:
            names.append(each.name)
    return tuple(names)


def _obstacle(small: Inference, large: Inference, pairs: Pairs) -> str | None:
    for name, value in large._record.held.items():
        if small._record.held.get(name, None if name in small.names else 0.0) != value:
            return f"only the larger holds {name} at {value:g}"
    level, match = pairs[0]
    for name, outcome in level.model._layout.outcomes.items():
        other = match.model._layout.outcomes[name]
        own, wider = outcome.schema.family, other.schema.family
        if own != wider and own.name not in _LIMITS.get(wider.name, ()):
            return f"one is {own.name} ({own.link}) and the other {wider.name} ({wider.link})"
        ties = [(each.schema.association, each.schema.source) for each in (outcome, other)]
        if ties[0] != ties[1]:
            return f"they tie {name!r} to the effects in different ways"
        if (lacking := next(_lacking(name, outcome, other, pairs), None)) is not None:
            return f"the larger lacks {lacking}"
    return None


def _lacking(name: str, outcome: Outcome, other: Outcome, pairs: Pairs) -> Iterator[str]:
    """The columns of the smaller model's outcome that those of the larger cannot make up."""
    level, match = pairs[0]
    if outcome.schema.time_rule or other.schema.time_rule:  # their rows are at different times
        own, wider = ((each.schema.time_rule or TimeRule()).knots for each in (outcome, other))
        yield from (f"the baseline knot at {knot:.4g}" for knot in own if knot not in wider)
        covered = other.schema.x_names + outcome.schema.baseline_names
        yield from (repr(label) for label in outcome.schema.x_names if label not in covered)
        return
    own_totals = level.totals(name, outcome.design, match)
    totals = match.totals(name, np.vstack([other.design, np.ones(len(other.y))]), level)
    fixed = totals[other.places["x"] + [-1] * bool(other.schema.categories)]
    parts = [
        (outcome.schema.x_names, outcome.places["x"], fixed),
        (outcome.schema.zero_names, outcome.places["zero"], totals[other.places["zero"]]),
    ]
    for narrow, wide in pairs if outcome.schema.association != "loadings" else ():
        places = [outcome.places["z"][k] for k in narrow.effects]
        random = totals[[other.places["z"][k] for k in wide.effects]]
        parts.append((tuple(outcome.z_names[k] for k in narrow.effects), places, random))
    for labels, places, columns in parts:
        for label, place in zip(labels, places, strict=True):
            if not _spans(columns, own_totals[place], np.linalg.norm(own_totals[place])):
                yield repr(label)
    offsets = [_offset(outcome, own_totals), _offset(other, totals)]
    if not _spans(fixed, offsets[0] - offsets[1], np.linalg.norm(offsets)):
        yield "the smaller's offset"


def _offset(outcome: Outcome, totals: Floats) -> Floats:
    offset: Floats = totals[[k for k in outcome.places["unit"] if k < outcome.spans[1]]].sum(axis=0)
    return offset


def _spans(columns: Floats, target: Floats, size: SupportsFloat) -> bool:
    columns = columns / np.maximum(np.linalg.norm(columns, axis=1, keepdims=True), 1e-300)
    residuals = target - np.linalg.lstsq(columns.T, target)[0] @ columns
    return bool(np.linalg.norm(residuals) <= 1e-7 * float(size))
