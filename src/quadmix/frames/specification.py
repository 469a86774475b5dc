"""This module defines `Submodel`, without loading any data frame library."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any


@dataclass(frozen=True, eq=False)
class Submodel:
    """A Submodel is one table and its formula, as a part of `fit_joint`.

    Attributes
    ----------
    formula : str
        With a random term, or else with an `association`.
    data : data frame, or dict of columns
    family, link, zero_formula, baseline_knots
        As in `fit`.
    association : {"loadings", "current_value"}, optional
        "loadings" adds a coefficient times each random effect to the linear predictor.
        "current_value" adds alpha times the linear predictor of another submodel, at the time of
        the row or of the hazard.
    time : str, optional
        The time column of that other submodel; the current value needs it. Unless the response is
        ``Surv``, this table has the column too. With loadings it is optional, and tells
        when each visit was, or in which order the intervals come.
    source : str, optional
        Which submodel that is, if several have random terms.
    terminal : bool
        For a ``Surv`` response, whether visits stop at the event or censoring. If so, a later
        visit is an error, and in a prediction a visit shows that there was no event until then.
    """

    formula: str
    data: Any = field(repr=False)
    _: KW_ONLY
    family: str
    link: str | None = None
    association: str | None = None
    time: str | None = None
    source: str | None = None
    zero_formula: str | None = None
    baseline_knots: int | Sequence[float] | None = None
    terminal: bool = True
