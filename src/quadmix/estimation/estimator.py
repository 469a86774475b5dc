"""A model made ready for fitting, and the searches that lead to its maximum."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._checks import Floats
from .._limits import MAX_AUTOMATIC_EFFECTS
from ..likelihood.calculus import Calculus, Differentiator
from ..likelihood.likelihood import Likelihood
from ..quadrature.schemes import Options
from .aliasing import find_aliased
from .charts import Chart
from .conditioning import condition
from .inflation import ZeroPart
from .limits import Asymptote, InfiniteTheta, NoInflation
from .optimiser import Ending, Summit
from .placement import Placement
from .progress import Progress
from .restrictions import Restrictions
from .samples import Kept, Sample
from .search import Aim, Search, Tally
from .starts import guess, starting_values

_CEILING = 50.0  # of the SD of the linear predictors; beyond it a link is a step function


@dataclass(frozen=True)
class Settings:
    """`order` is None for "auto"; `tol` bounds the error of the maximum."""

    order: int | None
    tol: float
    sampling: bool
    sandwich: bool
    max_iterations: int
    workers: int


@dataclass(frozen=True, eq=False)
class Maximum:
    """`pinned` are the quantities that went to a limit, where the chart holds them."""

    summit: Summit
    chart: Chart
    pinned: tuple[int, ...]
    asymptotes: list[Asymptote]
    passes: int
    precision: float = 0.0  # the rows' information on a typical cluster's effects, over the prior's


class Estimator:
    """A model made ready for fitting, once, for the fit itself and for its profiles."""

    def __init__(self, sample: Sample, settings: Settings, held: Restrictions) -> None:
        self.sample, self.settings, self.quantities = sample, settings, held.quantities
        layout, held_names = sample.layout, {held.quantities.names[k] for k in held.held}
        flat = sample.calculus.vector
        conditioned = {name: condition(sample, name) for name in layout.outcomes}
        self.aliased = find_aliased(sample, conditioned, held_names)
        guesses = {}
        self.metric, transform = np.zeros((2, layout.columns, layout.columns))
        for name, outcome in layout.outcomes.items():
            own, first = conditioned[name], layout.first_columns[name]
            guesses[name] = guess(sample, name, own, held_names)
            block = slice(first, first + outcome.spans[-1])
            self.metric[block, block] = own.root
            self.metric[first : first + outcome.spans[1]] /= guesses[name].unit
            transform[block, block] = np.eye(len(own.root)) if own.table is None else own.root
        self.start = flat.from_values(
            starting_values(layout.schema, layout.outcomes, conditioned, guesses, held.absent)
        )
        self.typical_sds = np.linalg.norm(flat.factor(self.start), axis=1)
        self.zero_parts = [
            ZeroPart(sample, name, list(range(entries.start, entries.stop)))
            for (name, role), entries in flat.entries.items()
            if role == "zero_coef" and entries.stop > entries.start
        ]

        self.calculus = sample.calculus
        self.integrators: Kept | None = None  # unless the parts' own will do
        tables = [each.table for each in conditioned.values()]
        if any(table is not None for table in tables):
            self.integrators = sample.keep(_with_tables, *tables)
            self.calculus = Calculus(layout, flat, sample.joined(self.integrators), transform)

        self.total_weight = sample.census.weight
        # Sampling weights have no natural scale, so the tolerances follow theirs.
        self.scale = self.total_weight / sample.census.clusters if settings.sampling else 1.0

    @property
    def model(self) -> Likelihood:
        return self.sample.whole("the prepared model")

    @cached_property
    def accurate(self) -> Options:
        """A cluster's error estimate is under a quarter of its tolerance, so twice an equal share
        adds up to half of the fit's. The typical estimate is far smaller, so very many clusters
        get more, lest each cost more as they grow in number; the search checks the total.

        The upper bound is for the standard errors, and the lower is near rounding.
        """
        share = 2 * self.settings.tol * self.scale / self.total_weight
        share = max(share, min(25 * share, 1e-4 * self.settings.tol))
        return Options(None, True, float(np.clip(share, 1e-12, 1e-5)))

    @property
    def options(self) -> Options:
        order = self.settings.order
        return self.accurate if order is None else Options(order, True, None)

    def error_of(self, vector: Floats, loglik: float) -> float:
        """How far a value at a fixed order is from the integral; NaN with too many effects."""
        if len(self.sample.layout.schema.effects) > MAX_AUTOMATIC_EFFECTS:
            return np.nan
        value, error = self.sample.total(
            value_and_error, vector=vector, options=self.accurate, workers=self.settings.workers
        )
        return float(abs(value - loglik) + error)

    def _asymptotes(self, held: Mapping[int, float]) -> list[Asymptote]:
        """The infinite limits that a search can reach while these quantities are held."""
        quantities = self.quantities
        thetas = (k for k in quantities.vector.dispersions if quantities.all[k].label == "theta")
        return [
            *(InfiniteTheta(k, self.start[k]) for k in thetas if k not in held),
            *(NoInflation(zeros, held) for zeros in self.zero_parts),
        ]

    def _chart(self, held: Mapping[int, float]) -> Chart:
        restrictions = Restrictions(self.quantities, held)
        return Chart.at(self.start, self.calculus, self.metric, restrictions)

    def assign(self, vector: Floats, wanted: Mapping[int, float]) -> Floats:
        """A new vector with these values."""
        if not wanted:
            return vector.copy()
        return Placement(self._chart({}), self.start, self.typical_sds).place(vector, wanted)

    def maximise(
        self, start: Floats, held: Mapping[int, float], progress: Progress, near: bool = False
    ) -> Maximum:
        """`near` says that the start is close to the maximum, and that only its height matters."""
        return self.run(*self.search_from(start, held, progress, near), near)

    def search_from(
        self, start: Floats, held: Mapping[int, float], progress: Progress, near: bool = False
    ) -> tuple[Search, Floats]:
        """A search that is ready to run, and its first vector."""
        vector, asymptotes = start.copy(), self._asymptotes(held)
        for zeros in self.zero_parts:
            NoInflation(zeros, held).make_way(vector)
        vector, chart = self.assign(vector, held), self._chart(held)
        for limit in asymptotes:
            limit.retreat(vector)
        # With few clusters a share of a standard error is a long way, over which curvatures change.
        few = min(self.total_weight / self.scale / 50, 1)
        aim = Aim(
            self.accurate if self.calculus.integrator.quadratic else self.options,
            0.1 * min(self.settings.tol, 1e-3 * few) * self.scale,
            self.settings.tol * self.scale,
            self.scale,
            max(_CEILING, 2 * chart.spread(vector)),
            self.typical_sds,
            asymptotes,
            self.settings.workers,
            needs_information=not near,
        )
        return Search(chart, aim, Tally(progress, self.settings.max_iterations)), vector

    def run(self, search: Search, vector: Floats, near: bool = False) -> Maximum:
        summit, chart = self._ascend(search, vector, near)
        pinned = tuple(
            k for k in chart.restrictions.held if k not in search.chart.restrictions.held
        )
        return Maximum(summit, chart, pinned, search.aim.asymptotes, search.tally.passes)

    def _ascend(self, search: Search, vector: Floats, near: bool) -> tuple[Summit, Chart]:
        """Run a search, and hold at its limit whatever the search was taking there."""
        summit, chart = search.run(vector, near), search.chart
        if summit.ending is Ending.ABANDONED or not (reached := search.limits_reached(summit)):
            return summit, chart
        at_limit, narrower = self._ascend(
            Search(self._chart(reached.held), search.aim, search.tally),
            self.assign(reached.vector, reached.held),
            True,
        )
        if at_limit.point.value > summit.point.value - search.aim.goal:
            return at_limit, narrower
        resumed = Search(chart, replace(search.aim, minds_limits=False), search.tally)
        return resumed.run(summit.point.vector, True), chart


def _with_tables(part: Likelihood, *tables: Floats | None) -> Differentiator:
    pairs = zip(part._layout.outcomes.values(), tables, strict=True)
    return part._integrator.with_tables([own.table if new is None else new for own, new in pairs])


def value_and_error(
    part: Likelihood, vector: Floats, options: Options, workers: int
) -> tuple[float, float]:
    found = part._integrate(*part._values(vector), options, workers, False)
    return part._integrator.total(found.values), part._integrator.total(found.errors)
