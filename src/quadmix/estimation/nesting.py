"""Whether one model contains another that was fitted to the same rows.

It is judged from the values of the columns, whatever their names: every linear predictor and every
covariance of the effects that the smaller model allows must be open to the larger.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._checks import Floats
from ..likelihood.hazards import TimeRule
from ..likelihood.outcomes import Outcome
from .aliasing import coefficient_names
from .inference import Inference
from .pairing import Level, Matching, matchings

Pairs = list[tuple[Level, Level]]

# A family, and those that it becomes at the edge of its range.
_LIMITS = {
    "negative_binomial": {"poisson"},
    "zero_inflated_poisson": {"poisson"},
    "zero_inflated_negative_binomial": {"poisson", "negative_binomial", "zero_inflated_poisson"},
}


def differences_in_form(small: Inference, large: Inference) -> Iterator[str]:
    """Yield the obstacles that show without the data."""
    held, outcomes = small._record.held, large._record.schema.outcomes
    for name, value in large._record.held.items():
        if name in large.names and held.get(name, None if name in small.names else 0.0) != value:
            yield f"only the larger holds {name} at {value:g}"
    for name, own in small._record.schema.outcomes.items():
        wider = outcomes.get(name, own)  # other outcomes are refused as other rows
        family, other = own.family, wider.family
        if family != other and family.name not in _LIMITS.get(other.name, ()):
            yield f"one is {family.name} ({family.link}) and the other {other.name} ({other.link})"
        if (own.association, own.source) != (wider.association, wider.source):
            yield f"they tie {name!r} to the effects in different ways"


def differences_in_columns(small: Inference, large: Inference, pairs: Pairs) -> str | None:
    """Return an obstacle, unless there is none under some way of matching the rows."""
    found = []
    for matching in matchings(*pairs[0]):
        found.append(next(_obstacles(small, large, pairs, matching), None))
        if found[-1] is None:
            return None
    return found[0]


def _obstacles(
    small: Inference, large: Inference, pairs: Pairs, matching: Matching
) -> Iterator[str]:
    for name, outcome in pairs[0][0].outcomes.items():
        knots, wider_knots = (
            (fit._record.schema.outcomes[name].time_rule or TimeRule()).knots
            for fit in (small, large)
        )
        for knot in sorted(set(knots) - set(wider_knots)):
            yield f"the larger lacks the baseline knot at {knot:.4g}"
        for role in ("x", "zero"):
            own = _predictor(small, name, outcome, role)
            wider = _predictor(large, name, pairs[0][1].outcomes[name], role)
            if outcome.places[role] or role == "x":
                yield from _lacking_columns(name, own, wider, matching)
            elif large._record.schema.outcomes[name].zero_names and not _can_vanish(wider.free):
                yield "the larger's zero probability cannot fall to 0 in every row"
    for level, match in pairs:
        yield from _lacking_effects(small, large, level, match, matching)


class _Predictor(NamedTuple):
    """The columns with a free coefficient, and the sum of all that is known."""

    labels: list[str]
    free: Floats
    offset: Floats


def _predictor(fit: Inference, name: str, outcome: Outcome, role: str) -> _Predictor:
    held, places = fit._record.held, outcome.places
    names = coefficient_names(name, outcome.schema, role)
    columns = outcome.design[places[role]]
    free = [k for k, each in enumerate(names) if each not in held]
    offset = np.array([held.get(each, 0.0) for each in names]) @ columns
    labels, columns = [names[k] for k in free], columns[free]
    if role == "x":
        offset += outcome.design[[k for k in places["unit"] if k < outcome.spans[1]]].sum(axis=0)
        thresholds = (e for e in fit._quantities.all if (e.outcome, e.role) == (name, "thresholds"))
        if outcome.schema.categories and not any(each.name in held for each in thresholds):
            labels, columns = [*labels, "free thresholds"], np.vstack([columns, 1 + 0 * offset])
    return _Predictor(labels, columns, offset)


def _lacking_columns(
    name: str, own: _Predictor, wider: _Predictor, matching: Matching
) -> Iterator[str]:
    _, spanned = matching.express({name: own.free}, {name: wider.free})
    for k in np.flatnonzero(~spanned):
        yield f"the larger lacks {own.labels[k]!r}"
    scale = float(np.linalg.norm([own.offset, wider.offset]))
    difference = matching.difference(name, own.offset, wider.offset)
    if not matching.express({name: difference[None]}, {name: wider.free}, scale)[1].all():
        yield "the larger lacks the smaller's offset"


def _can_vanish(columns: Floats) -> bool:
    """Whether some coefficients make the logit negative in every row."""
    logits = np.linalg.lstsq(columns.T, -np.ones(columns.shape[1]))[0] @ columns
    return bool(logits.max() < -1e-6)


def _lacking_effects(
    small: Inference, large: Inference, level: Level, match: Level, matching: Matching
) -> Iterator[str]:
    own, wider = (
        [k for k in each.effects if k not in fit._restrictions.absent]
        for fit, each in ((small, level), (large, match))
    )
    direct = [name for name, each in level.outcomes.items() if not each.schema.association]

    def columns(each: Level, effects: list[int]) -> dict[str, Floats]:
        outcomes = each.outcomes
        return {
            n: outcomes[n].design[[outcomes[n].places["z"][k] for k in effects]] for n in direct
        }

    # The larger model's effects are these weights times the smaller one's.
    weights, spanned = matching.express(columns(level, own), columns(match, wider))
    for k in np.flatnonzero(~spanned):
        yield f"the larger lacks the random effect {small.effect_names[own[k]]!r}"
    uses = (weights != 0).astype(np.float64)
    needed = uses @ _may_covary(small)[np.ix_(own, own)] @ uses.T > 0
    for i, j in np.argwhere(needed & ~_may_covary(large)[np.ix_(wider, wider)].astype(bool)):
        one, other = large.effect_names[wider[i]], large.effect_names[wider[j]]
        yield f"the larger's effects {one!r} and {other!r} would have to be correlated"
    # A value that is held means the same in both models only if their effects are the same.
    same = [[large.effect_names[i] == small.effect_names[j] for j in own] for i in wider]
    for each in large._quantities.all:
        value = large._record.held.get(each.name)
        limiting = value is not None and (each.role == "loadings" or value != 0)
        tied = each.role in ("sd", "cor") or (each.role == "loadings" and each.label != "alpha")
        if limiting and tied and not np.allclose(weights, np.reshape(same, weights.shape)):
            yield f"{each.name} is held, and belongs to different effects in the two"


def _may_covary(fit: Inference) -> Floats:
    """A matrix with 1 for each pair of effects whose covariance need not be 0."""
    pattern = np.eye(len(fit.effect_names))
    for each in fit._quantities.all:
        if each.role == "cor" and fit._record.held.get(each.name) != 0:
            pattern[each.place] = pattern[each.place[::-1]] = 1
    return pattern
