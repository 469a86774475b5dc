"""Edges of the parameter space that are simpler models, and that Newton's method never reaches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from .._checks import Floats
from ..likelihood.layout import Layout
from .charts import Chart
from .quantities import Quantities

_FAR_THETA, _FAR_LOGIT = 1e15, -40.0  # as good as infinite in double precision
_FLAT = 4.0  # the log theta, or minus the logit, beyond which the flat begins


@dataclass(frozen=True, eq=False)
class Asymptote:
    """An infinite theta, which is the Poisson law; or a zero logit of minus infinity.

    The likelihood flattens exponentially towards either. The vector's `entries` times `columns`
    give each row's depth into that flat, and `values` are the quantities at its end, by index.
    """

    entries: list[int]
    columns: Floats
    values: dict[int, float]

    def _depth(self, vector: Floats) -> float:
        return float((vector[self.entries] @ self.columns).min())

    def is_near(self, vector: Floats) -> bool:
        return self._depth(vector) > _FLAT

    def attracts(self, vector: Floats, newton_step: Floats, decrement: float) -> bool:
        """Within a fifth of a standard error the likelihood is a parabola in exp(-depth), and a
        step of over a half puts its top at 0 or beyond.
        """
        return decrement < 0.04 and self.is_near(vector) and self._depth(newton_step) > 0.6

    def added_to(self, held: Mapping[int, float]) -> dict[int, float]:
        return {**held, **self.values}


@dataclass(frozen=True, eq=False)
class Apex:
    """An SD of 0, for an effect with a held correlation: the tip of the cone that is allowed."""

    quantities: Quantities
    effect: int
    typical_sd: float

    def _row(self, vector: Floats) -> Floats:
        row: Floats = self.quantities.vector.factor(vector)[self.effect] / self.typical_sd
        return row

    def is_near(self, vector: Floats) -> bool:
        return bool(np.linalg.norm(self._row(vector)) < 0.05)

    def attracts(self, vector: Floats, newton_step: Floats, decrement: float) -> bool:
        row = self._row(vector)
        collapses = row @ self._row(newton_step) < -0.7 * row @ row or row @ row < 1e-8
        return self.is_near(vector) and bool(collapses)

    def added_to(self, held: Mapping[int, float]) -> dict[int, float]:
        return self.quantities.without_effect(held, self.effect)


Limit = Asymptote | Apex


def asymptotes(chart: Chart) -> list[Asymptote]:
    """Those that the chart leaves open."""
    found = _all_asymptotes(chart.calculus.layout, chart.restrictions.quantities)
    return [each for each in found if chart.restrictions.held.keys().isdisjoint(each.entries)]


def apexes(chart: Chart, typical_sds: Floats) -> list[Apex]:
    quantities, held = chart.restrictions.quantities, chart.restrictions.held
    correlations = (quantities.all[k] for k in held if quantities.all[k].role == "cor")
    effects = sorted({effect for each in correlations for effect in each.place})
    free = (effect for effect in effects if quantities.sd_index(effect) not in held)
    return [Apex(quantities, effect, typical_sds[effect]) for effect in free]


def _all_asymptotes(layout: Layout, quantities: Quantities) -> Iterator[Asymptote]:
    for name, outcome in layout.outcomes.items():
        if outcome.schema.family.dispersion_name == "theta":
            entry = quantities.vector.entries[name, "dispersion"].start
            yield Asymptote([entry], np.ones((1, 1)), {entry: _FAR_THETA})
        if outcome.schema.zero_names:
            span = quantities.vector.entries[name, "zero_coef"]
            entries, columns = range(span.start, span.stop), outcome.design[outcome.places["zero"]]
            # Coefficients that give every row one logit: an intercept, or a whole set of dummies.
            ones = (columns == 1).all(axis=1)
            constant = ones if ones.any() else np.isin(columns, (0, 1)).all(axis=1)
            if (columns[constant].sum(axis=0) == 1).all():
                values = np.where(constant, _FAR_LOGIT, 0.0).tolist()
                yield Asymptote(list(entries), -columns, dict(zip(entries, values, strict=True)))
