"""From the left side of a formula to the responses of a family."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._checks import Floats, require
from .._limits import MAX_CATEGORIES
from ..likelihood.families import Family, checked_counts
from .columns import Table
from .design import Response


@dataclass(frozen=True, eq=False)
class Coding:
    """The labels of a binary or ordinal response, in order; None if it is used as it is."""

    levels: tuple[Any, ...] | None

    def note(self, family: Family) -> str | None:
        if self.levels is None:
            return None
        if family.support == "categories":
            return f"Categories: {' < '.join(map(str, self.levels))}"
        return f"Success is {self.levels[1]!r}, and failure {self.levels[0]!r}"

    def encode(self, response: Response, family: Family, table: Table) -> Floats:
        """The responses as the family numbers them, checked; errors name the user's own rows."""
        y = response.values
        if family.support == "categories" and self.levels is not None:
            codes = np.searchsorted(self.levels, y) if response.levels is None else y
            y = np.add(codes, 1, dtype=np.float64)
        elif self.levels is None and response.labelled and response.levels:
            raise TypeError(
                f"the {family.name} response {response.name} must be numeric, but holds values "
                f"such as {response.levels[0]!r}; convert it"
            )
        whole = table.in_place(y, family.example)
        try:
            trials = None if response.trials is None else table.in_place(response.trials, 1.0)
            if trials is not None:
                whole = checked_counts("the number of successes", whole, trials)
                trials = whole + checked_counts("the number of failures", trials - whole, trials)
            whole = family.checked(whole, trials)
            if response.times is not None:
                times = table.in_place(response.times, 1.0)
                valid = np.where(whole == 1, times > 0, times >= 0)
                require(valid, "time", times, "it must be positive")
        except ValueError as error:
            raise ValueError(f"in the response {response.name}, {error}") from None
        return whole[table.rows] if table.dropped else whole

    def decode(self, draws: Floats, family: Family) -> Any:
        if self.levels is None:
            return draws
        return np.array(self.levels)[draws.astype(np.intp) - (family.support == "categories")]


def choose_coding(response: Response, family: Family, table: Table) -> Coding:
    name, levels, asked = response.name, response.levels, family.name
    if (response.times is None) == (family.support == "events"):
        raise ValueError(
            "a response Surv(time, event) and the families 'weibull' and 'spline_hazard' go "
            f"together, but this is {name} with family={asked!r}"
        )
    if response.trials is not None and "trials" not in family.options:
        raise ValueError(f"the response {name} needs family='binomial', not {asked!r}")
    if family.support == "categories":
        if levels is not None and not response.ordered:
            raise ValueError(
                f"the order of the categories of {name} is unknown; make it an ordered "
                f"categorical, or write C({name}, levels={list(levels[:10])}) in the order meant"
            )
        if levels is None:
            distinct = np.unique(response.values).tolist()
            levels = tuple(int(value) if value.is_integer() else value for value in distinct)
        if len(levels) < 2:
            raise table.too_few_values(
                f"{name} is always {levels[0]!r}, but an ordinal response needs at least 2 "
                "categories"
            )
        if len(levels) > MAX_CATEGORIES:
            raise ValueError(
                f"{name} has {len(levels):,} categories, but the limit is {MAX_CATEGORIES}"
            )
        return Coding(levels)
    if family.support != "trials" or levels is None:
        return Coding(None)
    if len(levels) < 2:
        raise table.too_few_values(
            f"a binary response needs two levels, but {name} has only {levels[0]!r}"
        )
    if len(levels) > 2:
        raise ValueError(
            f"a binary response needs two levels, but {name} has {len(levels):,}: "
            f"{list(levels[:6])}; recode it, or write I({name} == {levels[-1]!r})"
        )
    return Coding(levels)
