"""Refuse designs with too few clusters, or too few rows in them, to show what is asked."""

from ..likelihood.likelihood import Likelihood, require_some_weight
from ..likelihood.nested import NestedIntegrator
from .restrictions import Restrictions
from .samples import Sample


def require_enough_clusters(sample: Sample, held: Restrictions) -> None:
    schema, clusters = sample.layout.schema, sample.census.counted_clusters
    split = len(schema.effects) - schema.inner_effects
    free_sds = {
        each.place[0]: each
        for k, each in enumerate(held.quantities.all)
        if each.role == "sd" and k not in held.held
    }
    for effect, sd in free_sds.items():
        if clusters == 1 and effect < split:
            raise ValueError(
                f"there is only one cluster, so {sd.name} cannot be estimated; check the grouping "
                "column, or hold it with fixed="
            )
        innermost = effect >= split or not schema.inner_effects
        intercept = sd.label.partition(" | ")[0] == "Intercept"
        if innermost and intercept and all(sample.each(_single_choices)):
            raise ValueError(
                f"every cluster has one binary or ordinal response, so {sd.name} cannot be told "
                "from the scale of the link; check the grouping column, or hold it with fixed="
            )


def require_clusters_for_sandwich(sample: Sample, held: Restrictions) -> None:
    if (clusters := sample.census.counted_clusters) <= held.count:
        raise ValueError(
            f"sandwich standard errors need more clusters than the {held.count} parameters, and "
            f"there are {clusters}; use se='information' without sampling weights"
        )


def require_weighted_rows(sample: Sample) -> None:
    for name, outcome in sample.layout.schema.outcomes.items():
        if outcome.has_row_weights:
            require_some_weight(max(sample.each(_largest_weight, name=name)))


def _largest_weight(part: Likelihood, name: str) -> float:
    weights = part._layout.outcomes[name].weights
    assert weights is not None
    return float(weights.max())


def _single_choices(part: Likelihood) -> bool:
    """Whether each of the innermost clusters is a single choice among categories."""
    integrator = part._integrator
    innermost = integrator.inner if isinstance(integrator, NestedIntegrator) else integrator
    if innermost.rows > innermost.clusters:
        return False
    return all(
        each.schema.family.support in ("trials", "categories")
        and (each.sizes is None or each.sizes.max() <= 1)
        for each in part._layout.outcomes.values()
    )
