"""Refuse designs with too few clusters, or too few rows in them, to show what is asked."""

import numpy as np

from ..likelihood.likelihood import Likelihood
from ..likelihood.nested import NestedIntegrator
from .restrictions import Restrictions


def require_enough_clusters(model: Likelihood, held: Restrictions, sandwich: bool) -> None:
    schema = model._layout.schema
    clusters = len(model.groups) if model.weights is None else np.count_nonzero(model.weights)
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
        if innermost and sd.label.partition(" | ")[0] == "Intercept" and _single_choices(model):
            raise ValueError(
                f"every cluster has one binary or ordinal response, so {sd.name} cannot be told "
                "from the scale of the link; check the grouping column, or hold it with fixed="
            )
    if sandwich and clusters <= held.count:
        raise ValueError(
            f"sandwich standard errors need more clusters than the {held.count} parameters, and "
            f"there are {clusters}; use se='information' without sampling weights"
        )


def _single_choices(model: Likelihood) -> bool:
    """Whether each of the innermost clusters is a single choice among categories."""
    integrator = model._integrator
    innermost = integrator.inner if isinstance(integrator, NestedIntegrator) else integrator
    if innermost.rows > innermost.clusters:
        return False
    return all(
        each.schema.family.support in ("trials", "categories")
        and (each.sizes is None or each.sizes.max() <= 1)
        for each in model._layout.outcomes.values()
    )
