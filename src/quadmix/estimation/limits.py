"""Edges of the parameter space that are simpler models, and that Newton's method never reaches."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._checks import Booleans, Floats
from ..likelihood.likelihood import Likelihood
from .charts import Chart
from .quantities import Quantities
from .samples import Sample

_FAR_THETA, _FAR_LOGIT = 1e15, -40.0  # as good as infinite in double precision
_FLAT = 4.0  # the log theta, or minus the logit, beyond which the flat begins


@dataclass(frozen=True, eq=False)
class Asymptote:
    """An infinite theta, which is the Poisson law; or a zero logit of minus infinity.

    The likelihood flattens exponentially towards either. From the vector's `entries`, `depth` gives
    how far all rows are into that flat. `values` are the quantities at its end, by index.
    """

    entries: list[int]
    depth: Callable[[Floats], float]
    values: dict[int, float]

    def _depth(self, vector: Floats) -> float:
        return float(self.depth(vector[self.entries]))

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


def left_open(found: Iterable[Asymptote], chart: Chart) -> list[Asymptote]:
    return [each for each in found if chart.restrictions.held.keys().isdisjoint(each.entries)]


def apexes(chart: Chart, typical_sds: Floats) -> list[Apex]:
    quantities, held = chart.restrictions.quantities, chart.restrictions.held
    correlations = (quantities.all[k] for k in held if quantities.all[k].role == "cor")
    effects = sorted({effect for each in correlations for effect in each.place})
    free = (effect for effect in effects if quantities.sd_index(effect) not in held)
    return [Apex(quantities, effect, typical_sds[effect]) for effect in free]


def find_asymptotes(sample: Sample, quantities: Quantities) -> Iterator[Asymptote]:
    for name, outcome in sample.layout.outcomes.items():
        if outcome.schema.family.dispersion_name == "theta":
            entry = quantities.vector.entries[name, "dispersion"].start
            yield Asymptote([entry], np.min, {entry: _FAR_THETA})
        if outcome.schema.zero_names:
            span = quantities.vector.entries[name, "zero_coef"]
            entries = list(range(span.start, span.stop))
            # Coefficients that give every row one logit: an intercept, or a whole set of dummies.
            ones, dummies = np.logical_and.reduce(sample.each(_ones_and_dummies, name=name))
            constant = ones if ones.any() else dummies
            if all(sample.each(_add_up_to_one, name=name, chosen=constant)):
                values = dict(
                    zip(entries, np.where(constant, _FAR_LOGIT, 0.0).tolist(), strict=True)
                )
                yield Asymptote(entries, partial(_zero_depth, sample, name), values)


def _zero_columns(part: Likelihood, name: str) -> Floats:
    outcome = part._layout.outcomes[name]
    return outcome.design[-len(outcome.places["zero"]) :]


def _ones_and_dummies(part: Likelihood, name: str) -> Booleans:
    columns = _zero_columns(part, name)
    return np.array([(columns == 1).all(axis=1), np.isin(columns, (0, 1)).all(axis=1)])


def _add_up_to_one(part: Likelihood, name: str, chosen: Booleans) -> bool:
    return bool((_zero_columns(part, name)[chosen].sum(axis=0) == 1).all())


def _largest_logit(part: Likelihood, name: str, zero_coef: Floats) -> float:
    return float((zero_coef @ _zero_columns(part, name)).max())


def _zero_depth(sample: Sample, name: str, zero_coef: Floats) -> float:
    return -max(sample.each(_largest_logit, name=name, zero_coef=zero_coef))
