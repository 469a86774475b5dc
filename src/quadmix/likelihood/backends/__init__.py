"""This package holds the backends. They alone know how the effects are integrated out."""

from collections.abc import Sequence

from ..._checks import Floats, Integers
from ..._core.records import RowBlock
from ...data.clusters import Grouping
from ...data.crossing import Crossing
from ...spec.model import ModelSpec
from .base import HierarchicalBackend
from .clustered import ClusteredBackend
from .crossed.backend import CrossedBackend
from .crossed.layout import CrossedLayout, CrossedLevels
from .nested import NestedBackend
from .nested_gaussian import NestedGaussianBackend
from .no_effects import NoEffectsBackend
from .passes import EngineData, Queries
from .reduced import ReducedBackend


def choose_backend(
    blocks: Sequence[RowBlock],
    groupings: Sequence[Grouping],
    spec: ModelSpec,
    weights: Floats | None = None,
    queries: Queries | None = None,
) -> HierarchicalBackend:
    """Return the backend for rows that are sorted by the last of one or two nested groupings."""
    if not spec.effects:
        return NoEffectsBackend(EngineData(blocks, weights, queries))
    if (offsets := groupings[0].offsets) is None:
        return ReducedBackend(EngineData(blocks, weights, queries))
    inner = ClusteredBackend(EngineData(blocks, None, queries))
    kind = NestedGaussianBackend if inner.is_exact else NestedBackend
    return kind(inner, offsets, len(spec.effects_by_grouping[0]), weights)


def crossed_backend(
    block: RowBlock,
    crossing: Crossing,
    levels: Integers,
    spec: ModelSpec,
    weights: Floats | None = None,
) -> CrossedBackend:
    """Return the backend for rows that are sorted by their `levels` of the last grouping."""
    own = CrossedLevels(levels, crossing.offsets, tuple(map(len, spec.effects_by_grouping)))
    return CrossedBackend(CrossedLayout(EngineData([block], weights, None), own))


def prior_backend(queries: Queries) -> ReducedBackend:
    """Return the backend that averages the queries over the effects' own law, given no rows."""
    return ReducedBackend(EngineData([], None, queries))
