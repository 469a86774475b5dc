"""This module does the likelihood-ratio test of two nested fits."""

from collections.abc import Iterable
from dataclasses import dataclass

from scipy.special import chdtrc

from ..likelihood.prepared import PreparedModel
from .nesting import Pairs, differences_in_columns, differences_in_form, have_same_columns
from .result import FitResult
from .row_matching import grouped_rows

_LARGEST_ERROR = 0.01
SAMPLED_ERROR = 0.005  # With this error in each fit, a small p-value is within 1% of itself.
NEGLIGIBLE_P = 1e-10


@dataclass(frozen=True)
class Comparison:
    """A Comparison is the result of a likelihood-ratio test.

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


def require_comparable(result: FitResult, error: float) -> None:
    result.require_likelihood("a likelihood-ratio test")
    if result.failure:
        raise ValueError(f"a fit that did not converge cannot be compared: {result.failure}")
    if not (error <= _LARGEST_ERROR or result.sampled):
        raise ValueError(
            f"one log-likelihood has a quadrature error of {error:.2g}, so the test "
            "would compare approximations; fit both with the default order and tol"
        )


def require_refined(error: float) -> None:
    if not error <= _LARGEST_ERROR:
        raise ValueError(
            "within the limit on samples, one log-likelihood cannot be found to "
            f"{_LARGEST_ERROR}, which a test needs; compare their aic or bic, or use fewer effects"
        )


def likelihood_ratio_test(
    small: FitResult, large: FitResult, models: Iterable[PreparedModel], error: float
) -> Comparison:
    """`models` are those of the two fits, and `error` is the sum of their errors."""
    if obstacle := next(differences_in_form(small, large), None):
        raise _not_nested(obstacle)
    pairs = _matched_groupings(small, large, models)
    if small.reml or large.reml:
        _require_same_restriction(small, large, pairs)
    df, gain = large.fixed.count - small.fixed.count, large.loglik - small.loglik
    obstacle = differences_in_columns(small, large, pairs)
    if obstacle is None and gain < -max(2 * _LARGEST_ERROR, error):
        obstacle = "the larger has the lower likelihood"
    if obstacle or df == 0:
        raise _not_nested(obstacle or "they have as many parameters")
    # Within the errors of the two maxima the gain is 0, where the mixture has an atom.
    statistic = 2 * gain if gain > error + 1e-6 else 0.0
    boundary = _on_the_boundary(small, large, pairs)
    p = float(chdtrc(df, statistic))
    if boundary and statistic > 0:
        p = (p + (float(chdtrc(df - 1, statistic)) if df > 1 else 0.0)) / 2
    return Comparison(statistic, df, p, boundary)


def _require_same_restriction(small: FitResult, large: FitResult, pairs: Pairs) -> None:
    """A restricted likelihood is that of the residuals, and so depends on the fixed columns."""
    if small.reml != large.reml:
        raise ValueError("one fit is by REML and the other is not; fit both in the same way")
    if not have_same_columns(small, large, pairs):
        raise ValueError(
            "REML fits with different fixed effects are likelihoods of different residuals, and "
            "cannot be compared; fit both with reml=False, or use the t tests in the summary"
        )


def _not_nested(obstacle: str) -> ValueError:
    return ValueError(
        f"neither model contains the other: {obstacle}; if they are of the same rows, compare "
        "their aic or bic instead"
    )


def _matched_groupings(
    small: FitResult, large: FitResult, models: Iterable[PreparedModel]
) -> Pairs:
    """Pair each grouping of the smaller model with that of the larger which has its clusters."""
    (own, wider), pairs = map(grouped_rows, models), []
    for rows in own[:-1] or own:
        # Two crossed groupings may have alike clusters, and then their ids tell which is meant.
        alike = [each for each in wider if each.has_rows_of(rows)]
        match = max(alike, key=rows.likeness, default=None)
        if match is None:
            raise ValueError(
                "the fits are to different rows, responses, times, clusters or weights "
                f"({sum(small.rows):,} and {sum(large.rows):,} rows); drop rows with a missing "
                "value in either model first"
            )
        pairs.append((rows, match))
        wider.remove(match)
    return pairs


def _varying(result: FitResult, effects: Iterable[int]) -> dict[int, str]:
    """Return the column of each of these effects whose SD is not held at 0."""
    return {k: result.space.spec.effect_columns[k] for k in result.fixed.varying(effects)}


def _on_the_boundary(small: FitResult, large: FitResult, pairs: Pairs) -> tuple[str, ...]:
    space = large.space
    added = set(_varying(large, range(space.covariance.count)))
    for rows, match in pairs:
        own, wider = _varying(small, rows.effects), _varying(large, match.effects)
        added -= {k for k in wider if len(own) == len(wider) or wider[k] in own.values()}
    names = {space.names[space.sd_index(effect)] for effect in added}
    names |= {space.names[k] for k in space.family_parameters} - small.reported.keys()
    for name, outcome in space.spec.outcomes.items():
        for predictor in (
            outcome.predictors.keys() - small.space.spec.outcomes[name].predictors.keys()
        ):
            names.update(space.names_in(name, predictor))
    return tuple(name for name in space.names if name in names and name not in large.held)
