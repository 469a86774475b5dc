"""This module refuses designs with too few clusters, or too few rows in them, for the model."""

from itertools import combinations, product

import numpy as np

from ..data.clusters import is_nested
from ..likelihood.prepared import PartitionedModel, PreparedModel, require_some_weight
from .constraints import FixedParameters


def require_identifiable(model: PartitionedModel, fixed: FixedParameters) -> None:
    require_some_weight(model.counts.weight)
    space, by_grouping = model.space, model.space.spec.effects_by_grouping
    # These are the numbers of levels of the groupings, or at least of the coarsest.
    counts = (
        model.counts.clusters[1:] if space.spec.is_crossed else [model.counts.weighted_clusters]
    )
    lone = {k for own, count in zip(by_grouping, counts, strict=False) if count == 1 for k in own}
    for effect, column in sorted(space.spec.effect_columns.items()):
        if (index := space.sd_index(effect)) in fixed.held:
            continue
        if effect in lone:
            raise ValueError(
                f"there is only one cluster, so {space.names[index]} cannot be estimated; check "
                "the grouping column, or hold it with fixed="
            )
        finest_intercept = effect in by_grouping[-1] and column == "Intercept"
        if finest_intercept and all(model.each(_has_single_choices)):
            raise ValueError(
                f"every cluster has one binary or ordinal response, so {space.names[index]} cannot "
                "be told from the scale of the link; check the grouping column, or hold it with "
                "fixed="
            )
    if space.spec.is_crossed:
        _require_distinct_groupings(model, fixed)
    for name, outcome in space.spec.outcomes.items():
        if outcome.has_row_weights:
            require_some_weight(max(model.each(_largest_weight, name=name)))


def _require_distinct_groupings(model: PartitionedModel, fixed: FixedParameters) -> None:
    """The noise of samples could hide that only the sum of two variances is determined."""
    space, spec, counts = model.space, model.space.spec, model.counts.clusters[1:]
    for pair in combinations(range(len(counts)), 2):
        if counts[pair[0]] != counts[pair[1]] or not all(model.each(_coincide, pair=pair)):
            continue
        for one, other in product(*(spec.effects_by_grouping[k] for k in pair)):
            indices = [space.sd_index(one), space.sd_index(other)]
            is_same_column = spec.effect_columns[one] == spec.effect_columns[other]
            if is_same_column and fixed.held.keys().isdisjoint(indices):
                raise ValueError(
                    f"{' and '.join(space.names[k] for k in indices)} belong to groupings with the "
                    "same levels, so they cannot be told apart; remove one, or hold it with fixed="
                )


def _coincide(part: PreparedModel, pair: tuple[int, int]) -> bool:
    levels = part.row_levels(next(iter(part.outcomes)))
    return is_nested(levels[pair[0]], levels[pair[1]]) and is_nested(
        levels[pair[1]], levels[pair[0]]
    )


def require_gaussian_for_reml(model: PartitionedModel) -> None:
    (first, *others) = (own.family for own in model.space.spec.outcomes.values())
    if others or not model.backend.is_exact:
        subject = "several outcomes" if others else f"the {first.name} family"
        raise ValueError(
            f"reml=True is for one gaussian outcome, not for {subject}; leave it out, and the fit "
            "is by maximum likelihood"
        )


def require_clusters_for_sandwich(model: PartitionedModel, fixed: FixedParameters) -> None:
    if (clusters := model.counts.weighted_clusters) <= fixed.count:
        reason = (
            ", since rows that share any level are not independent" * model.space.spec.is_crossed
        )
        raise ValueError(
            f"sandwich standard errors need more clusters than the {fixed.count} parameters, and "
            f"there are {clusters}{reason}; use se='information' without sampling weights"
        )


def _largest_weight(part: PreparedModel, name: str) -> float:
    return float(np.max(part.outcomes[name].given_rows(with_predictors=False).weights))


def _has_single_choices(part: PreparedModel) -> bool:
    """Tell whether each of the finest clusters is one choice among categories."""
    outcomes = part.outcomes.values()
    if sum(each.design.shape[1] for each in outcomes) > len(part.groupings[-1].labels):
        return False
    return all(each.spec.family.is_one_choice(each.kernel_rows().trials) for each in outcomes)
