"""Where a fit starts: least squares on a rough transform of each response."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg.lapack import dtrtri

from .._checks import Floats
from ..likelihood.families import LINKS, Gaussian, Hazard
from ..likelihood.likelihood import Likelihood
from ..likelihood.outcomes import Outcome
from ..likelihood.parameters import effect_matrix
from ..likelihood.schema import Schema, qualified
from ..quadrature.schemes import SPARE
from .conditioning import Conditioned, require_independent
from .samples import Kept, Sample

_SLOPE_SHARE = 0.7  # slopes usually vary less than intercepts


@dataclass(frozen=True, eq=False)
class Guess:
    """One outcome's starting values by role; the SD of its effects; the unit of its predictor."""

    values: dict[str, Floats]
    effect_sd: float
    unit: float


def guess(sample: Sample, name: str, conditioned: Conditioned, held: Collection[str]) -> Guess:
    outcome = sample.layout.outcomes[name]
    family, values, by_category = outcome.schema.family, {}, None
    if outcome.schema.categories:
        values["thresholds"], by_category = _category_scores(sample, name)
    if isinstance(family, Hazard):
        events, exposure = sample.total(_events_and_exposure, name=name)
        target = sample.keep(_constant, name=name, value=np.log(max(events, 0.5) / exposure))
    else:
        target = sample.keep(_rough_target, name=name, by_category=by_category)

    values["coef"] = _least_squares(sample, name, conditioned, "x", target)
    centre = conditioned.centres[outcome.places["x"]] @ values["coef"]
    if outcome.schema.categories:
        values["thresholds"] += centre
    if outcome.schema.zero_names:
        rows, zeros = sample.total(_rows_and_zeros, name=name)
        logit = LINKS["logit"].apply(np.clip(zeros / rows / 3, 0.02, 0.3))
        logits = sample.keep(_constant, name=name, value=logit)
        values["zero_coef"] = _least_squares(sample, name, conditioned, "zero", logits)
    if isinstance(family, Hazard):
        return Guess(values, 0.7, 1.0)

    found = sample.each(_residual_sums, target, name=name, coef=values["coef"], centre=centre)
    within, between = _split_variance(*np.sum([sums for sums, _ in found], axis=0))
    gaussian = isinstance(family, Gaussian)
    if not within > (1e-15 * max(largest for _, largest in found)) ** 2:
        known = qualified(name, family.dispersion_name or "") in held
        if family.support in ("real", "positive", "unit") and not known:
            raise ValueError(
                f"{name or 'the response'} does not vary within clusters once the fixed effects "
                f"are allowed for, so {family.dispersion_name} has no estimate; a mixed model "
                "cannot be fitted to it"
            )
        within = 1.0
    if family.dispersion_name:
        rows, shift = sample.total(_known_dispersion, name=name)
        values["dispersion"] = np.log([family.rough_dispersion(within)]) - shift / rows
    effect_sd = np.sqrt(max(between, 0.1 * within))
    return Guess(values, effect_sd, np.sqrt(within + between) if gaussian else 1.0)


def _known(outcome: Outcome) -> Any:
    """The part of the linear predictor that has no coefficient to guess."""
    places = outcome.places
    known = sum(outcome.design[place] for place in places["unit"] if place < outcome.spans[1])
    if "shape" in places:  # which starts at 1
        known = known + outcome.design[places["shape"][0]]
    return known


def _known_dispersion(part: Likelihood, name: str) -> tuple[int, float]:
    """The number of rows, and the total that their weights add to the log dispersion."""
    outcome = part._layout.outcomes[name]
    places = (place for place in outcome.places["unit"] if place >= outcome.spans[1])
    return len(outcome.y), sum(outcome.design[place].sum() for place in places)


def _events_and_exposure(part: Likelihood, name: str) -> tuple[float, float]:
    outcome = part._layout.outcomes[name]
    return outcome.y.sum(), (np.exp(_known(outcome)) * outcome.sizes).sum()


def _rows_and_zeros(part: Likelihood, name: str) -> tuple[int, int]:
    y = part._layout.outcomes[name].y
    return len(y), int(np.count_nonzero(y == 0))


def _counts_and_known(part: Likelihood, name: str) -> tuple[Any, float]:
    outcome = part._layout.outcomes[name]
    counts = np.bincount(outcome.y.astype(np.intp) - 1, minlength=outcome.schema.categories or 0)
    return counts, np.sum(_known(outcome))


def _category_scores(sample: Sample, name: str) -> tuple[Floats, Floats]:
    """The thresholds, and a linear predictor for each category that centres the target."""
    counts, known = sample.total(_counts_and_known, name=name)
    for empty in np.flatnonzero(counts == 0):
        raise ValueError(
            f"category {empty + 1} of {name or 'the response'} has no rows, so its thresholds "
            "cannot be estimated; number the categories that occur 1, 2, 3, ..."
        )
    link, rows = LINKS[sample.layout.outcomes[name].schema.family.link], counts.sum()
    middles = link.apply((counts.cumsum() - counts / 2) / rows)
    thresholds = link.apply(counts.cumsum()[:-1] / rows) + known / rows
    return thresholds, middles - (counts @ middles - known) / rows


def _constant(part: Likelihood, name: str, value: float) -> Floats:
    return np.full(len(part._layout.outcomes[name].y), value)


def _rough_target(part: Likelihood, name: str, by_category: Floats | None) -> Floats:
    outcome = part._layout.outcomes[name]
    family, y = outcome.schema.family, outcome.y
    if by_category is not None:
        eta = by_category[y.astype(np.intp) - 1]
    elif family.support == "trials" and outcome.sizes is None:  # two values need only two links
        eta = family.rough_eta(np.array([0.0, 1.0]), None)[y.astype(np.intp)]
    else:
        eta = family.rough_eta(y, outcome.sizes)
    target: Floats = eta - _known(outcome)
    return target


def _least_squares(
    sample: Sample, name: str, conditioned: Conditioned, role: str, target: Kept
) -> Floats:
    places, root = sample.layout.outcomes[name].places[role], conditioned.root
    if not places:
        return np.empty(0)
    # The target's coordinates on the orthonormal columns, which the root relates to these.
    span = slice(0 if role == "x" else min(places), max(places) + 1)
    rows, coordinates = sample.total(_products, conditioned.table, target, name=name, span=span)
    if conditioned.table is None:
        coordinates = dtrtri(root[span, span])[0].T @ coordinates
    columns = root[span][:, places]
    lengths = np.where(columns.any(axis=0), np.linalg.norm(columns, axis=0), 1.0)
    solution = np.linalg.lstsq(columns / lengths, coordinates / rows, rcond=1e-13)[0]
    return np.asarray(solution / lengths, dtype=np.float64)


def _products(
    part: Likelihood, table: Floats | None, target: Floats, name: str, span: slice
) -> tuple[int, Floats]:
    outcome = part._layout.outcomes[name]
    design = outcome.design if table is None else table[-outcome.spans[-1] :, :-SPARE]
    return len(target), design[span] @ target


def _residual_sums(
    part: Likelihood, target: Floats, name: str, coef: Floats, centre: float
) -> tuple[Any, float]:
    """The arguments of `_split_variance`, and the size of the largest target."""
    outcome = part._layout.outcomes[name]
    weights = np.bincount(outcome.places["x"], coef, minlength=1)
    residuals = weights @ outcome.design[: len(weights)]
    np.subtract(target, residuals, out=residuals)
    starts = outcome.clusters.starts
    sizes = np.diff(starts)
    means = np.add.reduceat(residuals, starts[:-1]) / sizes
    residuals -= np.repeat(means, sizes)
    means += centre
    sums = len(residuals), len(sizes), residuals @ residuals, means @ means, np.sum(1 / sizes)
    return np.array(sums), max(target.max(), -target.min())


def _split_variance(
    rows: float, clusters: float, squared_deviations: float, squared_means: float, shares: float
) -> tuple[float, float]:
    """Within clusters and between them, by the method of moments. `shares` adds 1 / size."""
    spread = squared_means / clusters
    if rows == clusters:
        return spread / 2, spread / 2
    within = squared_deviations / (rows - clusters)
    return within, max(spread - within * (shares / clusters), 0.0)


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
            root = require_independent(columns[:, block], sizes[block], names)
            shares = np.where(np.array(block) == 0, 1.0, _SLOPE_SHARE)
            factor[np.ix_(block, block)] = dtrtri(root)[0] * shares
    return values
