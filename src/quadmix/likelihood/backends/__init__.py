"""This package holds the backends. They alone know how the effects are integrated out."""

from collections.abc import Sequence

from ..._checks import Floats
from ..._core.records import RowBlock
from ...data.clusters import Grouping
from ...spec.model import RandomTerm
from .base import LocalBackend
from .clustered import ClusteredBackend
from .nested import NestedBackend
from .nested_gaussian import NestedGaussianBackend
from .passes import EngineData, Queries
from .reduced import ReducedBackend


def require_supported_groupings(names: Sequence[str]) -> None:
    """Refuse nested groupings that no backend can integrate."""
    if len(names) > 2:
        raise ValueError(
            f"There are {len(names)} grouping levels ({', '.join(names)}), and the limit is two. "
            "Make the outermost a fixed effect if it has few values."
        )


def choose_backend(
    blocks: Sequence[RowBlock],
    groupings: Sequence[Grouping],
    terms: Sequence[RandomTerm],
    weights: Floats | None = None,
    queries: Queries | None = None,
) -> LocalBackend:
    """Return the backend for rows that are sorted by the last of these groupings."""
    if (offsets := groupings[0].offsets) is None:
        return ReducedBackend(EngineData(blocks, weights, queries))
    inner = ClusteredBackend(EngineData(blocks, None, queries))
    outer_effects = sum(len(term.effects) for term in terms if term.grouping == 0)
    kind = NestedGaussianBackend if inner.is_exact else NestedBackend
    return kind(inner, offsets, outer_effects, weights)
