"""Where a fit starts: least squares on a rough transform of each response."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dtrtri

from .._checks import Floats
from ..likelihood.families import LINKS, Gaussian, Hazard
from ..likelihood.outcomes import Outcome
from ..likelihood.parameters import effect_matrix
from ..likelihood.schema import Schema
from ..quadrature.schemes import SPARE
from .conditioning import Conditioned, require_independent

_SLOPE_SHARE = 0.7  # slopes usually vary less than intercepts


@dataclass(frozen=True, eq=False)
class Guess:
    """One outcome's starting values by role; the SD of its effects; the unit of its predictor."""

    values: dict[str, Floats]
    effect_sd: float
    unit: float


def guess(name: str, outcome: Outcome, conditioned: Conditioned) -> Guess:
    family, y, places = outcome.schema.family, outcome.y, outcome.places
    first = outcome.spans[1]
    known = sum(outcome.design[place] for place in places["unit"] if place < first)
    if "shape" in places:  # which starts at 1
        known = known + outcome.design[places["shape"][0]]
    target = family.rough_eta(y, outcome.sizes) - known
    values = {}
    if isinstance(family, Hazard):
        rate = max(y.sum(), 0.5) / (np.exp(known) * outcome.sizes).sum()
        target = np.full(len(y), np.log(rate))
    if outcome.schema.categories:
        counts = np.bincount(y.astype(np.intp), minlength=outcome.schema.categories + 1)[1:]
        for empty in np.flatnonzero(counts == 0):
            raise ValueError(
                f"category {empty + 1} of {name or 'the response'} has no rows, so its thresholds "
                "cannot be estimated; number the categories that occur 1, 2, 3, ..."
            )
        shares = counts.cumsum()[:-1] / len(y)
        values["thresholds"] = LINKS[family.link].apply(shares) + np.mean(known)
        target -= target.mean()

    values["coef"] = _least_squares(outcome, conditioned, "x", target)
    fitted = _combine(outcome, "x", values["coef"])
    if outcome.schema.categories:
        values["thresholds"] += fitted.mean()
        fitted -= fitted.mean()
    if outcome.schema.zero_names:
        share = np.clip(np.mean(y == 0) / 3, 0.02, 0.3)
        logits = np.full(len(y), LINKS["logit"].apply(share))
        values["zero_coef"] = _least_squares(outcome, conditioned, "zero", logits)
    if isinstance(family, Hazard):
        return Guess(values, 0.7, 1.0)

    within, between = _split_variance(target - fitted, outcome)
    gaussian = isinstance(family, Gaussian)
    if not within > (1e-15 * abs(target).max()) ** 2:
        if family.support in ("real", "positive", "unit"):
            raise ValueError(
                f"{name or 'the response'} does not vary within clusters once the fixed effects "
                f"are allowed for, so {family.dispersion_name} has no estimate; a mixed model "
                "cannot be fitted to it"
            )
        within = 1.0
    if family.dispersion_name:
        values["dispersion"] = np.log([family.rough_dispersion(within)])
    effect_sd = np.sqrt(max(between, 0.1 * within))
    return Guess(values, effect_sd, np.sqrt(within + between) if gaussian else 1.0)


def _least_squares(outcome: Outcome, conditioned: Conditioned, role: str, target: Floats) -> Floats:
    places, root = outcome.places[role], conditioned.root
    if not places:
        return np.empty(0)
    # The target's coordinates on the orthonormal columns, which the root relates to these.
    rows = slice(0 if role == "x" else min(places), max(places) + 1)
    if conditioned.table is not None:
        coordinates = conditioned.table[-len(root) :][rows, :-SPARE] @ target
    else:
        coordinates = dtrtri(root[rows, rows])[0].T @ (outcome.design[rows] @ target)
    columns = root[rows][:, places]
    lengths = np.where(columns.any(axis=0), np.linalg.norm(columns, axis=0), 1.0)
    solution = np.linalg.lstsq(columns / lengths, coordinates / len(target), rcond=1e-13)[0]
    return np.asarray(solution / lengths, dtype=np.float64)


def _combine(outcome: Outcome, role: str, coefficients: Floats) -> Floats:
    weights = np.bincount(outcome.places[role], coefficients, minlength=1)
    combination: Floats = weights @ outcome.design[: len(weights)]
    return combination


def _split_variance(residuals: Floats, outcome: Outcome) -> tuple[float, float]:
    """Within clusters and between them, by the method of moments."""
    starts = outcome.clusters.starts
    sizes = np.diff(starts)
    means = np.add.reduceat(residuals, starts[:-1]) / sizes
    spread = float(means @ means) / len(means)
    if len(residuals) == len(sizes):
        return spread / 2, spread / 2
    deviations = residuals - np.repeat(means, sizes)
    within = float(deviations @ deviations) / (len(residuals) - len(sizes))
    return within, max(spread - within * float(np.mean(1 / sizes)), 0.0)


def starting_values(
    schema: Schema,
    outcomes: Mapping[str, Outcome],
    conditioned: Mapping[str, Conditioned],
    guesses: Mapping[str, Guess],
    absent_effects: Collection[int],
) -> Floats:
    """Loadings start at 0, and the effects as uncorrelated ones on orthonormal columns."""
    values = np.zeros(schema.size)
    for name, each in guesses.items():
        for role, part in each.values.items():
            values[list(schema.places[name, role])] = part
    direct = [name for name, each in schema.outcomes.items() if not each.association]
    columns = np.concatenate(
        [conditioned[n].root[:, outcomes[n].places["z"]] / guesses[n].effect_sd for n in direct]
    )
    sizes = np.linalg.norm(columns, axis=0)
    factor = effect_matrix(schema, values)[:, 1:]
    for whole in schema.blocks:
        if block := [k for k in whole if k not in absent_effects]:
            names = [schema.effects[k] for k in block]
            root = require_independent(columns[:, block], sizes[block], names, "random-effect")
            shares = np.where(np.array(block) == 0, 1.0, _SLOPE_SHARE)
            factor[np.ix_(block, block)] = dtrtri(root)[0] * shares
    return values
