"""What can be asked about new rows: each is answered over a posterior, or at given effects."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from .._checks import Floats, Integers, by_row, require
from .._limits import MAX_STORED_ENTRIES
from ..likelihood.families import LINKS
from ..likelihood.integrator import Block, Integrator, Queries
from ..quadrature.integrals import report_misses
from ..quadrature.mixing import Component
from ..quadrature.schemes import Options
from .cohort import Cohort, Subjects, sorting_order, starts_of
from .predictor import Linear, Predictor, make_block, unit_coefficients
from .rows import Inputs

OPTIONS = Options(None, True, 1e-7)


def effects_of(cohort: Cohort, predictor: Predictor, workers: int) -> Floats:
    """Each cluster's posterior mean of u."""
    integrator, coefficients = cohort.integrator(predictor)
    effects = coefficients.shape[1] - 1
    standard = Component(0.0, np.zeros(effects), np.eye(effects))
    found = integrator.integrate(standard, OPTIONS, coefficients, workers, True)
    report_misses(found, OPTIONS, "cluster", lambda: cohort.outer_labels)
    means = found.posterior[1]
    if found.inner is None or cohort.firsts is None:
        return means
    return np.hstack([np.repeat(means, np.diff(cohort.firsts), axis=0), found.inner.posterior[1]])


class Question:
    """One number, or one row of numbers, for each new row.

    The rows that are evaluated, `inputs`, belong to queries, which are sorted by cluster; `places`
    has the query of each new row, if that is not its own number.
    """

    scale = "logit"  # the link under which the answer can be any number

    def __init__(self, cohort: Cohort, subjects: Subjects) -> None:
        self.cohort, self.name = cohort, subjects.name
        self.family = cohort.schema.outcomes[self.name].family
        self.inputs, self.clusters = subjects.inputs, subjects.clusters
        self.order, self.places = sorting_order(self.clusters, len(cohort.labels)), None
        if self.order is not None:
            self.inputs, self.clusters = self.inputs.take(self.order), self.clusters[self.order]
            self.places = np.argsort(self.order)
        self.first_rows = np.arange(len(self.clusters) + 1)

    def integrated(self, predictor: Predictor, workers: int) -> Floats:
        answers = self._integrated(predictor, predictor.linear(self.name, self.inputs), workers)
        return answers if self.places is None else answers[self.places]

    def given(self, predictor: Predictor, u: Floats) -> Floats:
        """At effects of shape (draws, clusters, q), with a leading axis of draws."""
        linear = predictor.linear(self.name, self.inputs)
        if len(u) * len(linear.eta) > MAX_STORED_ENTRIES:
            raise ValueError(
                f"{len(u):,} draws of {len(linear.eta):,} rows are past the limit of "
                f"{MAX_STORED_ENTRIES:,} values; take fewer draws, or the rows in parts"
            )
        clusters = np.repeat(self.clusters, np.diff(self.first_rows))
        eta = linear.eta + sum(u[:, clusters, k] * slope for k, slope in enumerate(linear.slopes.T))
        with np.errstate(over="ignore", under="ignore"):
            answers = self._given(predictor, linear, eta)
        return answers if self.places is None else answers[:, self.places]

    def _integrated(self, predictor: Predictor, linear: Linear, workers: int) -> Floats:
        raise NotImplementedError

    def _given(self, predictor: Predictor, linear: Linear, eta: Floats) -> Floats:
        raise NotImplementedError

    def _expect(
        self,
        predictor: Predictor,
        linear: Linear,
        build: Any,
        workers: int,
        options: Options = OPTIONS,
        repeats: int = 1,
    ) -> Floats:
        """The posterior mean of the likelihood of each query; `build(linear, starts)` is its block.

        Each query of one row may be repeated, to be built with several responses.
        """
        first_rows, clusters, cohort = self.first_rows, self.clusters, self.cohort
        alone = not cohort.histories
        if alone and len(linear.eta) == len(clusters):
            # Without a history a row's predictor is normal, whatever the number of effects.
            spreads = np.linalg.norm(linear.slopes, axis=1, keepdims=True)
            linear, starts = replace(linear, slopes=spreads), first_rows
        else:
            alone, starts = False, starts_of(clusters, len(cohort.labels))
        if repeats > 1:
            linear = Linear(
                linear.eta.repeat(repeats), linear.slopes.repeat(repeats, axis=0), None, None
            )
            starts, first_rows = starts * repeats, np.arange(len(linear.eta) + 1)
        queries = Queries(build(linear, first_rows[starts]), starts, first_rows)
        if alone:
            integrator: Any = Integrator([], None, queries)
            coefficients = unit_coefficients([queries.block])
        else:
            integrator, coefficients = cohort.integrator(predictor, queries)
        integrals, answers = integrator.answer(options, coefficients, workers)
        report_misses(
            integrals,
            options,
            "row" if alone else "cluster",
            None if alone else lambda: cohort.outer_labels,
        )
        return answers  # type: ignore[no-any-return]


class LinkValue(Question):
    """The linear predictor."""

    scale = "identity"

    def _integrated(self, predictor: Predictor, linear: Linear, workers: int) -> Floats:
        if not self.cohort.histories:
            return linear.eta
        means = effects_of(self.cohort, predictor, workers)
        return linear.eta + (linear.slopes * means[self.clusters]).sum(axis=1)  # type: ignore[no-any-return]

    def _given(self, predictor: Predictor, linear: Linear, eta: Floats) -> Floats:
        return eta


class Probability(Question):
    """The mean under a link to probabilities."""

    def _integrated(self, predictor: Predictor, linear: Linear, workers: int) -> Floats:
        def build(linear: Linear, starts: Integers) -> Block:
            return make_block(f"bernoulli_{self.family.link}", linear, 1.0, None, starts)

        return np.minimum(self._expect(predictor, linear, build, workers), 1.0)

    def _given(self, predictor: Predictor, linear: Linear, eta: Floats) -> Floats:
        return self.family.mean(eta)  # type: ignore[no-any-return]


class Rate(Question):
    """The mean under the log link."""

    scale = "log"

    def _integrated(self, predictor: Predictor, linear: Linear, workers: int) -> Floats:
        def build(linear: Linear, starts: Integers) -> Block:
            return make_block("hazard_log", linear, 1.0, 0.0, starts)

        # exp(eta) moves the mass outward by up to the predictor's SD, so the grid must reach there.
        reach = np.ceil(np.sqrt((linear.slopes**2).sum(axis=1).max())) + 6.5
        options = replace(OPTIONS, tail=float(np.exp(-(min(reach, 36.0) ** 2) / 2)))
        return self._expect(predictor, linear, build, workers, options) * self._uninflated(linear)  # type: ignore[no-any-return]

    def _given(self, predictor: Predictor, linear: Linear, eta: Floats) -> Floats:
        return np.exp(eta) * self._uninflated(linear)  # type: ignore[no-any-return]

    @staticmethod
    def _uninflated(linear: Linear) -> Any:
        return 1.0 if linear.zero_logit is None else expit(-linear.zero_logit)


class Categories(Question):
    """The probability of each ordinal category."""

    def _integrated(self, predictor: Predictor, linear: Linear, workers: int) -> Floats:
        count = len(predictor.parts[self.name, "thresholds"]) + 1
        y = np.tile(np.arange(1.0, count + 1), len(linear.eta))

        def build(linear: Linear, starts: Integers) -> Block:
            return predictor.block(self.name, linear, y, starts)

        answers = self._expect(predictor, linear, build, workers, repeats=count).reshape(-1, count)
        return answers / answers.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def _given(self, predictor: Predictor, linear: Linear, eta: Floats) -> Floats:
        below = LINKS[self.family.link].invert(
            predictor.parts[self.name, "thresholds"] - eta[..., None]
        )
        return np.diff(below, prepend=0, append=1)


class Response(Question):
    """Draws of the response itself."""

    def __init__(self, cohort: Cohort, subjects: Subjects, rng: np.random.Generator) -> None:
        super().__init__(cohort, subjects)
        self.rng = rng

    def _given(self, predictor: Predictor, linear: Linear, eta: Floats) -> Floats:
        if "trials" in self.family.options and linear.sizes is None:
            raise ValueError("to draw binomial responses, the new rows need their trials")
        return np.asarray(
            self.family.sample(predictor.conditions(self.name, linear, eta), self.rng), float
        )


class _Survival(Question):
    """The probability that none of a query's rows has an event."""

    def _integrated(self, predictor: Predictor, linear: Linear, workers: int) -> Floats:
        def build(linear: Linear, starts: Integers) -> Block:
            return predictor.block(self.name, linear, 0.0, starts)

        return np.minimum(self._expect(predictor, linear, build, workers), 1.0)

    def _given(self, predictor: Predictor, linear: Linear, eta: Floats) -> Floats:
        if linear.sizes is None:
            rows = 1 - self.family.mean(eta)
        else:
            rows = np.exp(-linear.sizes * np.exp(np.minimum(eta, 700)))
        return np.multiply.reduceat(rows, self.first_rows[:-1], axis=1)  # type: ignore[no-any-return]


class DiscreteSurvival(_Survival):
    """No event in a row, nor in any earlier new row of its cluster."""

    def __init__(self, cohort: Cohort, subjects: Subjects) -> None:
        super().__init__(cohort, subjects)
        time, clusters = subjects.inputs.time, subjects.clusters
        if time is None:
            raise ValueError(
                "discrete-time survival needs the order of each cluster's rows: pass time=, the name "
                "of their time column"
            )
        order = np.lexsort((time, clusters))
        tied = np.zeros(len(order), dtype=bool)
        tied[order[1:]] = (np.diff(time[order]) == 0) & (np.diff(clusters[order]) == 0)
        require(~tied, "time", time, "its cluster has another row at that time")
        self.places, self.clusters = np.argsort(order), clusters[order]
        firsts = starts_of(clusters, len(cohort.labels))[self.clusters]
        lengths = np.arange(len(order)) + 1 - firsts
        if lengths.sum() > MAX_STORED_ENTRIES // 8:
            raise ValueError(
                "the clusters have too many intervals for one call; take them in parts"
            )
        self.first_rows = np.concatenate([[0], lengths.cumsum()])
        rows = np.arange(self.first_rows[-1]) + np.repeat(firsts - self.first_rows[:-1], lengths)
        self.inputs = subjects.inputs.take(order[rows])


class Survival(_Survival):
    """No event between the time until which the subject is known to be free of it and the row's."""

    def __init__(self, cohort: Cohort, subjects: Subjects, since: Floats, over: Any) -> None:
        """`over` marks the rows whose event has happened by their horizon, or is None."""
        super().__init__(cohort, subjects)
        assert self.inputs.time is not None
        self.over = over
        since = since if self.order is None else since[self.order]
        ahead = replace(self.inputs, time=np.maximum(self.inputs.time, since))
        self.inputs, owners = cohort.hazard_rows(subjects, ahead, since, self.order)
        self.first_rows = starts_of(owners, len(since))

    def integrated(self, predictor: Predictor, workers: int) -> Floats:
        answers = super().integrated(predictor, workers)
        return answers if self.over is None else answers * ~self.over

    def given(self, predictor: Predictor, u: Floats) -> Floats:
        answers = super().given(predictor, u)
        return answers if self.over is None else answers * ~self.over


def landmarks(cohort: Cohort, subjects: Subjects, history: list[Subjects]) -> tuple[Floats, Any]:
    """Until when each new row's subject is known to be free of the event, and whose is over.

    In a joint model a cluster is one subject, whose own row may be in the history. Any `since` that
    is given instead becomes part of what the cohort has observed.
    """
    count, clusters, horizon = len(cohort.labels), subjects.clusters, subjects.inputs.time
    own = [
        each for each in history if each.name == subjects.name and len(cohort.schema.outcomes) > 1
    ]
    since, known, over = np.zeros(len(clusters)), None, None
    if own:
        if np.bincount(own[0].clusters).max() > 1:
            raise ValueError(f"the history of {subjects.name!r} must have one row for each subject")
        times, events, known = (
            np.zeros(count),
            np.zeros(count, dtype=bool),
            np.zeros(count, dtype=bool),
        )
        times[own[0].clusters], events[own[0].clusters] = own[0].inputs.time, own[0].inputs.y
        known[own[0].clusters] = True
        since, over = times[clusters], events[clusters] & (times[clusters] <= horizon)
    if subjects.rows.since is None:
        return since, over

    given = by_row("since", subjects.rows.since, len(clusters))
    require(given >= 0, "since", given, "it cannot be negative")
    if known is not None:
        require(~known[clusters] | (given <= since), "since", given, "the history ends earlier")
        given = np.where(known[clusters], 0.0, given)
    firsts = np.arange(1)
    if len(clusters) > 1:
        firsts = np.unique(clusters, return_index=True)[1]
        by_cluster = np.zeros(count)
        by_cluster[clusters[firsts]] = given[firsts]
        require(given == by_cluster[clusters], "since", given, "its cluster has another value")
    survivors = subjects.inputs.take(firsts)
    survivors.time = given[firsts]
    inputs, owners = cohort.hazard_rows(subjects, survivors, np.zeros(len(firsts)), firsts)
    cohort.observe(subjects.name, inputs, clusters[firsts[owners]])
    return np.maximum(since, given), over


def event_times(
    cohort: Cohort,
    subjects: Subjects,
    since: Floats,
    predictor: Predictor,
    u: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Draws of (time, event), censored at each row's time, by bisection of the cumulative hazard."""
    sources = np.tile(np.arange(len(since)), len(u))
    inputs, effects = (
        subjects.inputs.take(sources),
        u[:, subjects.clusters].reshape(len(sources), -1),
    )
    assert inputs.time is not None
    start, budgets = since[sources], rng.exponential(size=len(sources))

    def spent(inputs: Inputs, end: Floats) -> Any:
        rows, owners = cohort.hazard_rows(subjects, replace(inputs, time=end), start, sources)
        linear = predictor.linear(subjects.name, rows)
        rates = np.exp(np.minimum(linear.eta + (linear.slopes * effects[owners]).sum(axis=1), 600))
        return np.bincount(owners, linear.sizes * rates, len(sources)) >= budgets

    low, high = start, np.maximum(inputs.time, start)
    events = spent(inputs, high)
    for _ in range(32):
        middle = (low + high) / 2
        earlier = spent(inputs, middle)
        low, high = np.where(earlier, low, middle), np.where(earlier, middle, high)
    return np.stack([high, events], axis=-1).reshape(len(u), -1, 2)
