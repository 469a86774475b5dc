"""Parameters whose maximum may be at infinity, where the family becomes a simpler one.

An infinite theta gives the Poisson law, and a zero logit of minus infinity no inflation. The
likelihood flattens exponentially towards both, so Newton's method never arrives, nor ever leaves.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from .._checks import Floats
from ..likelihood.layout import Layout
from .quantities import Quantities

_FAR_THETA, _FAR_LOGIT = 1e15, -40.0  # as good as infinite in double precision
_FLAT = 4.0  # the log theta, or minus the logit, beyond which the flat begins


@dataclass(frozen=True, eq=False)
class Limit:
    """The vector's `entries` times `columns` give the depth towards the limit of each row.

    `values` are those of the quantities, by index, at the limit.
    """

    entries: list[int]
    columns: Floats
    values: dict[int, float]

    def depth(self, vector: Floats) -> float:
        """The least of any row."""
        return float((vector[self.entries] @ self.columns).min())

    def is_near(self, vector: Floats) -> bool:
        return self.depth(vector) > _FLAT

    def attracts(self, vector: Floats, newton_step: Floats) -> bool:
        """A step over a half puts the top of the parabola in exp(-depth) at 0 or beyond."""
        return self.is_near(vector) and self.depth(newton_step) > 0.6


def limits_of(layout: Layout, quantities: Quantities, held: Collection[int]) -> list[Limit]:
    """Those that are open, with these quantities held."""
    return [each for each in _all_limits(layout, quantities) if each.values.keys().isdisjoint(held)]


def _all_limits(layout: Layout, quantities: Quantities) -> Iterator[Limit]:
    for name, outcome in layout.outcomes.items():
        if outcome.schema.family.dispersion_name == "theta":
            entry = quantities.vector.entries[name, "dispersion"].start
            yield Limit([entry], np.ones((1, 1)), {entry: _FAR_THETA})
        if outcome.schema.zero_names:
            span = quantities.vector.entries[name, "zero_coef"]
            entries, columns = range(span.start, span.stop), outcome.design[outcome.places["zero"]]
            # Coefficients that give every row one logit: an intercept, or a whole set of dummies.
            ones = (columns == 1).all(axis=1)
            constant = ones if ones.any() else np.isin(columns, (0, 1)).all(axis=1)
            if (columns[constant].sum(axis=0) == 1).all():
                values = np.where(constant, _FAR_LOGIT, 0.0).tolist()
                yield Limit(list(entries), -columns, dict(zip(entries, values, strict=True)))
