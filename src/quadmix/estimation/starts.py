"""This module finds where a fit starts, by least squares on a rough transform of each response."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from .._checks import Floats, Integers
from .._core import engine
from .._core.records import RowBlock
from ..data.rows import MEAN
from ..families import LINKS
from ..likelihood.coefficients import CoefficientMap
from ..likelihood.prepared import PartitionedModel, PerPartition, PreparedModel
from .conditioning import Conditioned, require_independent

_SLOPE_SHARE = 0.7  # Slopes usually vary less than intercepts.
_LEAST_SPARE_ROWS = 20  # So many rows beyond the clusters' effects can tell slopes from noise.


class OutcomeStart(NamedTuple):
    """An OutcomeStart holds one outcome's starting values, by the keys of its parameter blocks.

    `effect_sd` is a likely SD for its first effect, of which the others have the `slope_share`.
    `unit` is the natural unit of its predictor. With crossed groupings, `grouping_shares` has that
    SD's multiplier for each.
    """

    values: dict[str, Any]
    effect_sd: float
    slope_share: float = _SLOPE_SHARE
    unit: float = 1.0
    grouping_shares: tuple[float, ...] = ()


def outcome_start(
    model: PartitionedModel, name: str, conditioned: Conditioned, held: Collection[str]
) -> OutcomeStart:
    space, layout = model.space, model.coefficients.layouts[name]
    family, subject = space.spec.outcomes[name].family, name or "the response"
    # With all the entries at 0, the columns that still count are those with nothing to guess.
    at_zero = model.coefficients.at(space.values(np.zeros(space.size)))
    known = at_zero[model.coefficients.slices[name]][: layout.offsets[1], 0].nonzero()[0]
    sums, rows, shifts = model.total(_first_sums, name=name, known=known)
    values = dict(family.start_values(sums, subject))
    for predictor in family.predictors.keys() - {MEAN}:
        level = model.keep(_constant, name=name, value=values[predictor])
        values[predictor] = _least_squares(model, name, conditioned, predictor, level)
    target = model.keep(_target, name=name, known=known, sums=sums)
    values[MEAN] = _least_squares(model, name, conditioned, MEAN, target)
    centre = conditioned.centres[layout.of(MEAN)] @ values[MEAN]
    if "thresholds" in values:
        values["thresholds"] += centre
    if family.typical_effect_sd is not None:
        return OutcomeStart(values, family.typical_effect_sd)

    found = model.each(_residual_sums, target, name=name, coef=values[MEAN], centre=centre)
    *of_others, of_last = np.sum([own for own, _ in found], axis=0)
    (within, between), (spare_rows, unexplained) = _split_variance(*of_last[:-2]), of_last[-2:]
    within /= max(1 - sum(own[1] for own in of_others) / of_last[0], 0.5)
    if not within > (1e-15 * max(largest for _, largest in found)) ** 2:
        for each, full_name in zip(family.parameters, space.names_in(name, "family"), strict=True):
            if each.degenerate_at is not None and full_name not in held:
                raise ValueError(
                    f"{subject} does not vary within clusters once the fixed effects are allowed "
                    f"for, so {each.name} has no estimate; a mixed model cannot be fitted to it"
                )
        within = 1.0
    unit = np.sqrt(within + between) if LINKS[family.link].scale == "identity" else 1.0
    noise, variance, share = within, max(between, 0.1 * within), _SLOPE_SHARE
    if spare_rows >= _LEAST_SPARE_ROWS:
        noise = np.clip(unexplained / spare_rows, 1e-6 * within, within)
        of_slope = (within - noise) / (layout.effect_columns - 1)
        share = np.sqrt(max(of_slope / variance, 0.1))
    if family.parameters:
        values["family"] = np.log(family.start_parameters(noise)) - shifts / rows
    others = [max(_split_variance(*own[:-2])[1], 0.02 * within) for own in of_others]
    shares = tuple(np.sqrt(np.append(others, variance) / variance).tolist()) if others else ()
    return OutcomeStart(values, np.sqrt(variance), share, unit, shares)


def _first_sums(part: PreparedModel, name: str, known: Integers) -> tuple[Floats, int, Floats]:
    """Return the family's sums, the number of rows, and the total offset of each log parameter."""
    outcome = part.outcomes[name]
    family, design, (_, offsets, estimated) = outcome.spec.family, outcome.design, outcome.layout
    slots = range(1, 1 + len(family.parameters))
    shifts = [design[estimated[slot].stop : offsets[slot + 1]].sum() for slot in slots]
    sums = family.start_sums(outcome.kernel_rows(), sum(design[k] for k in known))
    return sums, design.shape[1], np.array(shifts)


def _constant(part: PreparedModel, name: str, value: float) -> Floats:
    return np.full(part.outcomes[name].design.shape[1], value)


def _target(part: PreparedModel, name: str, known: Integers, sums: Floats) -> Any:
    outcome = part.outcomes[name]
    offset = sum(outcome.design[k] for k in known)
    return outcome.spec.family.start_target(outcome.kernel_rows(), offset, sums)


def _least_squares(
    model: PartitionedModel,
    name: str,
    conditioned: Conditioned,
    predictor: str,
    target: PerPartition,
) -> Floats:
    indices, root = model.coefficients.layouts[name].of(predictor), conditioned.root
    if not indices:
        return np.empty(0)
    # First find the target's coordinates on the orthonormal columns, which span these.
    span = slice(0 if predictor == MEAN else min(indices), max(indices) + 1)
    rows, coordinates = model.total(_products, conditioned.design, target, name=name, span=span)
    if conditioned.design is None:
        coordinates = dtrtri(root[span, span])[0].T @ coordinates
    columns = root[span][:, indices]
    lengths = np.where(columns.any(axis=0), np.linalg.norm(columns, axis=0), 1.0)
    solution = np.linalg.lstsq(columns / lengths, coordinates / rows, rcond=1e-13)[0]
    return np.asarray(solution / lengths, dtype=np.float64)


def _products(
    part: PreparedModel, design: Floats | None, target: Floats, name: str, span: slice
) -> tuple[int, Floats]:
    design = part.outcomes[name].design if design is None else design
    return len(target), design[span, : len(target)] @ target


def _residual_sums(
    part: PreparedModel, target: Floats, name: str, coef: Floats, centre: float
) -> tuple[Any, float]:
    """Return the sums for `_split_variance` and from `_beyond_slopes`, and the largest target.

    There is a row of them for the finest clusters, after one for each grouping crossed with those.
    """
    outcome = part.outcomes[name]
    weights = np.bincount(outcome.layout.of(MEAN), coef, minlength=1)
    residuals = weights @ outcome.design[: len(weights)]
    np.subtract(target, residuals, out=residuals)
    of_others = []
    for codes in () if outcome.levels is None else outcome.levels.T[:-1]:
        sizes = np.bincount(codes)
        residuals -= (means := np.bincount(codes, residuals) / sizes)[codes]
        of_others.append([*_moment_sums(residuals, means + centre, sizes), 0, 0])
        centre = 0.0
    offsets = outcome.block.row_offsets
    sizes = np.diff(offsets)
    means = np.add.reduceat(residuals, offsets[:-1]) / sizes
    residuals -= np.repeat(means, sizes)
    sums = _moment_sums(residuals, means + centre, sizes)
    beyond = _beyond_slopes(outcome.block, residuals) if outcome.spec.family.parameters else (0, 0)
    return np.array([*of_others, [*sums, *beyond]]), max(target.max(), -target.min())


def _moment_sums(residuals: Floats, means: Floats, sizes: Integers) -> tuple[float, ...]:
    sums = residuals @ residuals, means @ means, np.sum(1 / sizes)
    return len(residuals), len(sizes), *map(float, sums)


def _beyond_slopes(block: RowBlock, residuals: Floats) -> tuple[int, float]:
    """Return the rows and the sum of squares that each cluster's own regression leaves.

    Without these, a dispersion would start by taking the variance of the slopes for noise.
    """
    if (count := block.effect_columns) < 2:
        return 0, 0.0
    offsets = block.row_offsets
    leading = np.empty((count, count + 1, len(offsets) - 1))
    engine.shorten_rows(block.design[:count], residuals, None, offsets, leading, None, None)
    spare_rows = np.maximum(np.diff(offsets) - count, 0).sum()
    return spare_rows, residuals @ residuals - np.square(leading[:, -1]).sum()


def _split_variance(
    rows: float, clusters: float, squared_deviations: float, squared_means: float, shares: float
) -> tuple[float, float]:
    """Return moment estimates within and between clusters. `shares` is the sum of 1 / size."""
    spread = squared_means / clusters
    if rows == clusters:
        return spread / 2, spread / 2
    within = squared_deviations / (rows - clusters)
    return within, max(spread - within * (shares / clusters), 0.0)


def starting_vector(
    coefficients: CoefficientMap,
    conditioned: Mapping[str, Conditioned],
    starts: Mapping[str, OutcomeStart],
    absent_effects: Collection[int],
) -> Floats:
    """Associations start at 0, and the effects as uncorrelated ones on orthonormal columns."""
    space, spec = coefficients.space, coefficients.space.spec
    values = np.zeros(space.value_count)
    for name, start in starts.items():
        for key, own in start.values.items():
            values[space.by_outcome[name][key].value_slice] = own
    z = {name: coefficients.layouts[name].of(MEAN, "z") for name in spec.with_random_terms}
    columns = np.concatenate([conditioned[n].root[:, z[n]] / starts[n].effect_sd for n in z])
    sizes, root = np.linalg.norm(columns, axis=0), space.covariance.matrix(values)[:, 1:]
    shares = np.ones(len(sizes))
    for name, indices in reversed(z.items()):
        # An outcome's first effect is usually its intercept, which may come again at another level.
        if len(seen := np.flatnonzero(conditioned[name].root[:, indices].any(axis=0))):
            is_first = np.take(indices, seen) == indices[seen[0]]
            shares[seen] = np.where(is_first, _SLOPE_SHARE, starts[name].slope_share)
            shares[seen[0]] = 1.0
    for start in starts.values():
        for (first, *slopes), share in zip(
            spec.effects_by_grouping, start.grouping_shares, strict=False
        ):
            shares[first], shares[slopes] = share, share * start.slope_share
    for term in spec.random_terms:
        if own := [k for k in term.effects if k not in absent_effects]:
            names = [spec.effects[k] for k in own]
            triangle = require_independent(columns[:, own], sizes[own], names)
            root[np.ix_(own, own)] = dtrtri(triangle)[0] * shares[own]
    return space.vector(values)
