"""This module refuses designs with too few clusters, or too few rows in them, for the model."""

import numpy as np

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
    for name, outcome in space.spec.outcomes.items():
        if outcome.has_row_weights:
            require_some_weight(max(model.each(_largest_weight, name=name)))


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
