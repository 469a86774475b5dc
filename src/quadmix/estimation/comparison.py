"""The likelihood-ratio test of two nested fits."""

from collections.abc import Iterable
from dataclasses import dataclass

from scipy.special import chdtrc

from .inference import Inference
from .nesting import Pairs, differences_in_columns, differences_in_form
from .pairing import levels_of

_LARGEST_ERROR = 0.01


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
    if obstacle := next(differences_in_form(small, large), None):
        raise _not_nested(obstacle)
    pairs = _matched_levels(small, large)
    df, gain = large.n_parameters - small.n_parameters, large.loglik - small.loglik
    obstacle = differences_in_columns(small, large, pairs)
    if obstacle is None and gain < -2 * _LARGEST_ERROR:
        obstacle = "the larger has the lower likelihood"
    if obstacle or df == 0:
        raise _not_nested(obstacle or "they have as many parameters")

    # Within the errors of the two maxima the gain is 0, where the mixture has an atom.
    statistic = 2 * gain if gain > small.loglik_error + large.loglik_error + 1e-6 else 0.0
    boundary = _on_the_edge(small, large, pairs)
    p = float(chdtrc(df, statistic))
    if boundary and statistic > 0:
        p = (p + (float(chdtrc(df - 1, statistic)) if df > 1 else 0.0)) / 2
    return Comparison(statistic, df, p, boundary)


def _not_nested(obstacle: str) -> ValueError:
    return ValueError(
        f"neither model contains the other: {obstacle}; if they are of the same rows, compare "
        "their aic or bic instead"
    )


def _matched_levels(small: Inference, large: Inference) -> Pairs:
    """Each level of the smaller model, with the level of the larger that has its clusters."""
    samples = (fit._with_data("a comparison").sample for fit in (small, large))
    own, wider = (levels_of(sample.whole("a comparison")) for sample in samples)
    pairs = []
    for level in own:
        match = next((each for each in wider if each.has_rows_of(level)), None)
        if match is None:
            raise ValueError(
                "the fits are to different rows, responses, times, clusters or weights "
                f"({small.n_rows:,} and {large.n_rows:,} rows); drop rows with a missing value in "
                "either model first"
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
