"""This module defines the family of ordered categories."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._checks import Floats, require, whole_number
from .._limits import MAX_CATEGORIES
from ..data.rows import OutcomeData
from .base import FAR, LARGEST_COUNT, Family, FamilyColumn, Values
from .links import LINKS


class Ordinal(Family):
    """An ordinal response has P(y <= k) = F(threshold[k] - eta).

    The kernel's two extras are the thresholds above and below the row's category.
    """

    name = "ordinal"
    aliases = ("cumulative", "clmm", "ocat")
    links = ("logit", "probit")
    options = ("thresholds",)
    example = 1.0
    has_categories = True

    def checked(self, y: Floats, trials: Floats | None) -> Floats:
        valid = (y >= 1) & (y <= LARGEST_COUNT) & (y == np.floor(y))
        require(valid, "y", y, "an ordinal response numbers its categories 1, 2, 3, ...")
        if count := self.categories:
            rule = f"there are only {count} categories ({count - 1} thresholds)"
            require(y <= count, "y", y, rule)
        return y

    def with_categories(self, y: Floats, stated: int | None) -> Family:
        count = int(y.max()) if stated is None else stated
        if whole_number("the number of categories", count, MAX_CATEGORIES) < 2:
            raise ValueError("an ordinal response needs at least 2 categories")
        family = replace(self, categories=int(count))
        family.checked(y, None)
        return family

    def support_of(self, trials: float | None) -> Floats:
        return np.arange(1.0, (self.categories or 0) + 1)

    def design_columns(self, data: OutcomeData) -> Iterator[FamilyColumn]:
        count = self.categories or 0
        for slot, numbers, end in ((1, data.y, FAR), (2, data.y - 1, -FAR)):
            for k in range(1, count):
                yield FamilyColumn(slot, f"threshold[{k}]", numbers == k)
            yield FamilyColumn(slot, None, end * np.isin(numbers, (0, count)))

    def extras(self, y: Any, values: Values) -> list[Any]:
        bounds = np.concatenate([[-FAR], values["thresholds"], [FAR]])
        return [bounds[y.astype(np.intp)], bounds[y.astype(np.intp) - 1]]

    def start_sums(self, data: OutcomeData, known: Any) -> Floats:
        counts = np.bincount(data.y.astype(np.intp) - 1, minlength=self.categories or 0)
        return np.append(counts, np.sum(known))

    def start_values(self, sums: Floats, subject: str) -> Values:
        counts, rows = sums[:-1], sums[:-1].sum()
        for empty in np.flatnonzero(counts == 0):
            raise ValueError(
                f"category {empty + 1} of {subject} has no rows, so its thresholds cannot be "
                "estimated; number the categories that occur 1, 2, 3, ..."
            )
        return {"thresholds": LINKS[self.link].apply(counts.cumsum()[:-1] / rows) + sums[-1] / rows}

    def start_target(self, data: OutcomeData, known: Any, sums: Floats) -> Any:
        # The target has a mean of 0, because the thresholds are the intercept.
        counts, rows = sums[:-1], sums[:-1].sum()
        middles = LINKS[self.link].apply((counts.cumsum() - counts / 2) / rows)
        return (middles - (counts @ middles - sums[-1]) / rows)[data.y.astype(np.intp) - 1] - known

    def sample(self, eta: Floats, trials: Any, values: Values, rng: np.random.Generator) -> Any:
        latent = eta + LINKS[self.link].apply(rng.random(eta.shape))
        return 1 + np.searchsorted(values["thresholds"], latent)
