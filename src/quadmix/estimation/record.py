"""The record of a fit."""

from dataclasses import dataclass, field

from ..likelihood.schema import Schema
from .aliasing import Aliased
from .findings import Findings


@dataclass(frozen=True, eq=False)
class Record:
    """All that a fit knows without its data. `error` is None until it has been estimated."""

    schema: Schema
    findings: Findings
    held: dict[str, float]
    order: int | None
    error: float | None
    standard_errors: str
    weighting: str | None
    rows: dict[str, int]
    clusters: int
    inner_clusters: int
    sample_size: float
    passes: int
    dropped: int = 0
    time_error: float = 0.0  # of a hazard's quadrature over time
    notes: dict[str, list[str]] = field(default_factory=dict)  # by outcome, lines for the summary
    aliased: Aliased = field(default_factory=dict)  # these are in `held` too, at 0
