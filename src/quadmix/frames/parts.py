"""One submodel with its data read."""

from collections.abc import Sequence

import numpy as np

from .._checks import Floats, finite, real_number
from ..likelihood.families import FAMILIES, Family, Hazard, family_name, find_family
from ..likelihood.hazards import SplineHazard
from .design import build_design
from .responses import choose_coding
from .specification import Submodel
from .variables import States
from .weights import Weights, as_successes

_FAMILY_NAMES = [*(name for name in FAMILIES if name != Hazard.name), SplineHazard.name]
_DEFAULT_KNOTS, _MOST_KNOTS = 2, 20


class Part:
    """`formula` is the submodel's, with a random term even if only to name the id columns.

    `weights` has the name of any column of weights, under what it means.
    """

    def __init__(
        self,
        name: str,
        submodel: Submodel,
        formula: str,
        weights: Weights | None,
        extra: Sequence[str],
        states: States | None = None,
    ) -> None:
        self.name, self.submodel, self.formula = name, submodel, formula
        self.family = family_of(submodel)
        self.design = design = build_design(
            formula,
            submodel.data,
            zero_formula=submodel.zero_formula,
            weights=None if weights is None else weights.column,
            intercept=self.family.support != "categories",
            extra=extra,
            states=states,
        )
        self.coding = choose_coding(design.response, self.family, design.table)
        response, self.weights = design.response, {}
        if weights is not None:
            self.weights[weights.meaning(response, self.family)] = weights.column
        if "trials" in self.weights:
            response = as_successes(response, design.table, self.weights["trials"])
        self.y, self.trials = (
            self.coding.encode(response, self.family, design.table),
            response.trials,
        )
        self.knots: tuple[float, ...] = ()  # of a spline hazard, as a TimeRule has them
        if (times := design.response.times) is not None:
            if not self.y.any():
                raise design.table.too_few_values(
                    f"{design.response.name} has no events to estimate a hazard from"
                )
            if isinstance(self.family, SplineHazard):
                inner = _inner_knots(submodel.baseline_knots, times[self.y == 1], times.max())
                self.knots = (*inner.tolist(), float(times.max()))
        events = 0.0 if times is None else self.y.sum()
        self.notes = self.describe(events, design.table.dropped)

    def describe(self, events: float, dropped: int) -> list[str]:
        """Lines for the summary."""
        own = self.submodel
        notes = [f"Formula: {own.formula}"]
        if levels := self.coding.note(self.family):
            notes.append(levels)
        if "trials" in self.weights:
            notes.append(f"Trials: {self.weights['trials']}")
        if own.zero_formula:
            notes.append(f"Zero probability: {own.zero_formula}")
        if self.family.support == "events":
            notes.append(f"Events: {int(events):,}")
        if self.knots:
            notes.append(f"Baseline knots: 0, {', '.join(f'{knot:.4g}' for knot in self.knots)}")
        if dropped:
            notes.append(f"Dropped for missing values: {dropped:,} rows")
        return notes


def family_of(submodel: Submodel) -> Family:
    name = family_name(submodel.family, _FAMILY_NAMES)
    if name == SplineHazard.name:
        family: Family = SplineHazard(find_family(Hazard.name, submodel.link).link)
    elif submodel.baseline_knots is not None:
        raise ValueError("baseline_knots belongs to family='spline_hazard'")
    else:
        family = find_family(name, submodel.link)
    if submodel.zero_formula is not None:
        family.check_option("zero_probability", True, "zero_formula")
    return family


def _inner_knots(given: int | Sequence[float] | None, events: Floats, last: float) -> Floats:
    if given is None:
        given = _DEFAULT_KNOTS
    if isinstance(given, int | np.integer) and not isinstance(given, bool):
        count = real_number("baseline_knots", given, 0, _MOST_KNOTS)
        knots: Floats = np.unique(np.quantile(events, np.arange(1, count + 1) / (count + 1)))
        return knots[knots < last]
    knots = finite("baseline_knots", given)
    if knots.ndim != 1 or len(knots) > _MOST_KNOTS or (np.diff([0, *knots, last]) <= 0).any():
        raise ValueError(
            f"baseline_knots must be a number of knots, or up to {_MOST_KNOTS} ascending times "
            f"between 0 and the last one, {last:g}"
        )
    return knots
