"""This module tabulates the posterior of the effects of one grouping, for the training rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._blas import one_blas_thread
from .._checks import Floats, not_one_of
from ..likelihood.backends.crossed.backend import CrossedBackend
from ..likelihood.backends.crossed.posterior import CrossedPosterior
from ..likelihood.evaluation import posterior_at
from ..likelihood.prepared import PreparedModel
from ..quadrature.schemes import check_options
from ..spec.model import ModelSpec

if TYPE_CHECKING:
    import pandas as pd

NESTED_NAMES = ("outer", "inner")
Columns = Sequence[tuple[str, ...]]
"""These are the id columns of each grouping. A fit to arrays has none."""


def require_effects(spec: ModelSpec) -> None:
    if not spec.effects:
        raise ValueError("this model has no random effects; add a term such as (1 | id)")


def find_grouping(spec: ModelSpec, columns: Columns, name: str | None) -> int:
    """Return the number of the grouping that a user names."""
    require_effects(spec)
    known = {":".join(own): k for k, own in enumerate(columns)}
    if not spec.is_crossed:
        known |= {own: k for k, own in enumerate(NESTED_NAMES[: len(spec.effects_by_grouping)])}
        name = NESTED_NAMES[0] if name is None else name
    if not isinstance(name, str) or name not in known:
        raise ValueError(not_one_of("level, the grouping whose effects are wanted,", name, known))
    return known[name]


@one_blas_thread()
def effects_table(
    model: PreparedModel, vector: Floats, grouping: int, workers: int, *, by_own_id: bool
) -> "pd.DataFrame":
    """With `by_own_id`, inner clusters are named without their outer one."""
    import pandas as pd

    effects = list(model.spec.effects_by_grouping[grouping])
    if isinstance(model.backend, CrossedBackend) and model.crossing is not None:
        posterior = CrossedPosterior(model.backend, model.chain_rule.coefficients(vector), workers)
        root = model.space.covariance.root(vector)[np.ix_(effects, effects)]
        (means, covariances), ids = posterior.moments()[grouping], model.crossing.labels[grouping]
        sds = np.sqrt((root @ covariances @ root.T).diagonal(axis1=1, axis2=2).clip(min=0))
        parts = [means @ root.T, posterior.modes()[grouping] @ root.T, sds]
    else:
        found: Any = posterior_at(model, vector, check_options("auto", True, None), workers)
        found = found.inner if grouping else found
        parts, ids = [found.mean, found.mode, found.sd], found.groups
    index = pd.Index(ids, tupleize_cols=False)
    if model.crossing is None and grouping:
        index = pd.MultiIndex.from_tuples(ids)
        index = index.droplevel(0) if by_own_id else index
    elif model.crossing is not None and isinstance(ids[0], tuple):
        index = pd.MultiIndex.from_tuples(ids)
    names = [model.spec.effects[k] for k in effects]
    table = pd.DataFrame(
        np.hstack(parts), index, pd.MultiIndex.from_product([["mean", "mode", "sd"], names])
    )
    return table.sort_index() if by_own_id or model.crossing is not None else table
