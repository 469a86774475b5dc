"""This module judges whether one model contains another that was fitted to the same rows.

It goes by the values of the columns, whatever their names: every linear predictor and every
covariance of the effects that the smaller model allows must be open to the larger.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._checks import Floats
from ..data.rows import MEAN, OutcomeData
from ..spec.time_rules import TimeRule
from .result import FitResult
from .row_matching import GroupedRows, Matching, matchings

Pairs = list[tuple[GroupedRows, GroupedRows]]


def differences_in_form(small: FitResult, large: FitResult) -> Iterator[str]:
    """Yield the obstacles that show without the data."""
    for name, value in large.held.items():
        in_small = small.held.get(name, None if name in small.reported else 0.0)
        if name in large.reported and in_small != value:
            yield f"only the larger holds {name} at {value:g}"
    for name, own in small.space.spec.outcomes.items():
        # A model with other outcomes is refused later, as one of other rows.
        wider = large.space.spec.outcomes.get(name, own)
        family, other = own.family, wider.family
        if not other.contains(family):
            yield f"one is {family.name} ({family.link}) and the other {other.name} ({other.link})"
        if own.associations != wider.associations:
            yield f"they tie {name!r} to the effects in different ways"


def differences_in_columns(small: FitResult, large: FitResult, pairs: Pairs) -> str | None:
    """Return an obstacle, unless there is none under some way of matching the rows."""
    found = []
    for matching in matchings(*pairs[0]):
        found.append(next(_obstacles(small, large, pairs, matching), None))
        if found[-1] is None:
            return None
    return found[0]


def have_same_columns(small: FitResult, large: FitResult, pairs: Pairs) -> bool:
    """Tell whether the free fixed columns span one space and one volume, with the same offset."""
    (name,) = small.space.spec.outcomes
    own, other = (
        _split_columns(fit, name, rows.rows[name], MEAN)
        for fit, rows in zip((small, large), pairs[0], strict=True)
    )
    if len(own.free) != len(other.free):
        return False
    volumes = [np.log(abs(np.diag(np.linalg.qr(k.free.T, mode="r")))).sum() for k in (own, other)]
    return abs(volumes[0] - volumes[1]) < 1e-6 and any(
        next(_lacking_columns(name, own, other, matching), None) is None
        for matching in matchings(*pairs[0])
    )


def _obstacles(
    small: FitResult, large: FitResult, pairs: Pairs, matching: Matching
) -> Iterator[str]:
    for name, rows in pairs[0][0].rows.items():
        own_spec, wider_spec = (each.space.spec.outcomes[name] for each in (small, large))
        own_rule, wider_rule = (each.time_rule or TimeRule() for each in (own_spec, wider_spec))
        for knot in sorted(set(own_rule.knots) - set(wider_rule.knots)):
            yield f"the larger lacks the baseline knot at {knot:.4g}"
        for predictor in wider_spec.predictors:
            wider = _split_columns(large, name, pairs[0][1].rows[name], predictor)
            if predictor in own_spec.predictors:
                smaller = _split_columns(small, name, rows, predictor)
                yield from _lacking_columns(name, smaller, wider, matching)
            elif not _can_vanish(wider.free):
                yield f"the larger's {predictor} probability cannot fall to 0 in every row"
    for own, match in pairs if small.space.spec.effects else ():
        yield from _lacking_effects(small, large, own, match, matching)


class _SplitColumns(NamedTuple):
    """These are a predictor's columns with a free coefficient, and the sum of all that is known."""

    labels: list[str]
    free: Floats
    offset: Floats


def _split_columns(
    result: FitResult, name: str, rows: OutcomeData, predictor: str
) -> _SplitColumns:
    x, _, known = rows.predictors[predictor]
    names = result.space.names_in(name, predictor)[: x.shape[1]]  # A spline baseline is left out.
    free = [k for k, each in enumerate(names) if each not in result.held]
    offset = x @ [result.held.get(each, 0.0) for each in names] + (0 if known is None else known)
    labels, columns = [names[k] for k in free], x.T[free]
    thresholds = result.space.names_in(name, "thresholds") if predictor == MEAN else ()
    if thresholds and result.held.keys().isdisjoint(thresholds):
        labels, columns = [*labels, "free thresholds"], np.vstack([columns, np.ones(len(x))])
    return _SplitColumns(labels, columns, offset)


def _lacking_columns(
    name: str, own: _SplitColumns, wider: _SplitColumns, matching: Matching
) -> Iterator[str]:
    _, spanned = matching.express({name: own.free}, {name: wider.free})
    for k in np.flatnonzero(~spanned):
        yield f"the larger lacks {own.labels[k]!r}"
    scale = float(np.linalg.norm([own.offset, wider.offset]))
    difference = matching.difference(name, own.offset, wider.offset)
    if not matching.express({name: difference[None]}, {name: wider.free}, scale)[1].all():
        yield "the larger lacks the smaller's offset"


def _can_vanish(columns: Floats) -> bool:
    """Tell whether some coefficients make the logit negative in every row."""
    logits = np.linalg.lstsq(columns.T, -np.ones(columns.shape[1]))[0] @ columns
    return bool(logits.max() < -1e-6)


def _lacking_effects(
    small: FitResult, large: FitResult, rows: GroupedRows, match: GroupedRows, matching: Matching
) -> Iterator[str]:
    own, wider = small.fixed.varying(rows.effects), large.fixed.varying(match.effects)
    names, wider_names = rows.spec.effects, match.spec.effects

    def columns(each: GroupedRows, effects: list[int]) -> dict[str, Floats]:
        return {n: each.rows[n].predictors[MEAN].z.T[effects] for n in each.spec.with_random_terms}

    # The larger model's effects are these weights times the smaller one's.
    weights, spanned = matching.express(columns(rows, own), columns(match, wider))
    for k in np.flatnonzero(~spanned):
        yield f"the larger lacks the random effect {names[own[k]]!r}"
    uses = (weights != 0).astype(np.float64)
    needed = uses @ _may_covary(small)[np.ix_(own, own)] @ uses.T > 0
    for i, j in np.argwhere(needed & (_may_covary(large)[np.ix_(wider, wider)] == 0)):
        one, other = wider_names[wider[i]], wider_names[wider[j]]
        yield f"the larger's effects {one!r} and {other!r} would have to be correlated"
    # A value that is held means the same in both models only if their effects are the same.
    same = np.reshape([[wider_names[i] == names[j] for j in own] for i in wider], weights.shape)
    for each in large.space.all:
        value, is_loading = large.held.get(each.name), each.block in large.space.blocks("loadings")
        limiting = value is not None and (is_loading or (each.effects and value != 0))
        if limiting and not np.allclose(weights, same):
            yield f"{each.name} is held, and belongs to different effects in the two"


def _may_covary(result: FitResult) -> Floats:
    """Return a matrix with 1 for each pair of effects whose covariance need not be 0."""
    pattern = result.space.covariance.may_correlate()
    for k, value in result.fixed.held.items():
        if (each := result.space.all[k]).is_correlation and value == 0:
            pattern[each.effects] = pattern[each.effects[::-1]] = 0
    return pattern
