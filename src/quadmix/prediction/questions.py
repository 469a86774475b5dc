"""What can be asked about new rows: each is answered over a posterior, or at given effects."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from .._checks import Floats, Integers
from .._limits import MAX_STORED_ENTRIES
from ..likelihood.families import LINKS
from ..likelihood.integrator import Block, Integrator, Queries
from ..quadrature.integrals import report_misses
from ..quadrature.schemes import Options
from .cohort import OPTIONS, Cohort, Subjects, sorting_order, starts_of
from .predictor import Linear, Predictor, make_block, unit_coefficients

_TINY = 1e-300
_NEARLY_ONE = 1 - 1e-11  # nearer than this, rounding hides how a probability moves


class Question:
    """One number, or one row of numbers, for each new row.

    Each new row is a query, and the queries are sorted by cluster: `places` has the query of each
    row, if that is not its own number. A query's rows in `inputs` begin at its entry of
    `first_rows`.
    """

    scale = "logit"  # the link under which the answer can be any number

    def __init__(self, cohort: Cohort, subjects: Subjects) -> None:
        self.cohort, self.name = cohort, subjects.name
        self.family = cohort.schema.outcomes[self.name].family
        self.places: Integers | None = None
        if (order := self._order(subjects)) is not None:
            subjects, self.places = subjects.take(order), np.argsort(order)
        self.clusters = subjects.clusters
        self._lay_out(subjects)

    def _order(self, subjects: Subjects) -> Integers | None:
        return sorting_order(subjects.clusters, self.cohort.count)

    def _lay_out(self, subjects: Subjects) -> None:
        self.inputs = subjects.inputs
        self.first_rows: Integers = np.arange(len(subjects.clusters) + 1)

    def integrated(self, predictor: Predictor, workers: int) -> Floats:
        answers = self._integrated(predictor, predictor.linear(self.name, self.inputs), workers)
        return answers if self.places is None else answers[self.places]

    def linked(self, predictor: Predictor, workers: int) -> Floats:
        """The same on the question's scale."""
        answers = self._linked(predictor, predictor.linear(self.name, self.inputs), workers)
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
            answers: Floats = self._given(predictor, linear, eta)
        return answers if self.places is None else answers[:, self.places]

    def _integrated(self, predictor: Predictor, linear: Linear, workers: int) -> Floats:
        raise NotImplementedError

    def _linked(self, predictor: Predictor, linear: Linear, workers: int) -> Floats:
        return logit(np.clip(self._integrated(predictor, linear, workers), _TINY, _NEARLY_ONE))

    def _given(self, predictor: Predictor, linear: Linear, eta: Floats) -> Any:
        raise NotImplementedError

    def _expect(
        self,
        predictor: Predictor,
        linear: Linear,
        build: Callable[[Linear, Integers], Block],
        workers: int,
        options: Options = OPTIONS,
        repeats: int = 1,
    ) -> Floats:
        """The posterior mean of the likelihood of each query; `build(linear, starts)` is its block.

        Queries of one row may be repeated, to be built with several responses.
        """
        first_rows, cohort = self.first_rows, self.cohort
        # Without a history a row's predictor is normal, whatever the number of effects.
        alone = not cohort.observed and len(linear.eta) == len(self.clusters)
        if alone:
            linear = replace(linear, slopes=np.linalg.norm(linear.slopes, axis=1, keepdims=True))
        starts = first_rows if alone else starts_of(self.clusters, cohort.count)
        if repeats > 1:
            eta, slopes = linear.eta.repeat(repeats), linear.slopes.repeat(repeats, axis=0)
            linear = Linear(eta, slopes, None, None)
            starts, first_rows = starts * repeats, np.arange(len(eta) + 1)
        queries = Queries(build(linear, first_rows[starts]), starts, first_rows)
        integrator, coefficients = (
            (Integrator([], None, queries), unit_coefficients([queries.block]))
            if alone
            else cohort.integrator(predictor, queries)
        )
        integrals, answers = integrator.answer(options, coefficients, workers)
        report_misses(
            integrals, options, "cluster", self._labels if alone else lambda: cohort.labels
        )
        return answers

    def _labels(self) -> Any:
        """The id of each query's outer cluster."""
        labels, firsts = self.cohort.labels, self.cohort.firsts
        return (labels if firsts is None else labels.repeat(np.diff(firsts)))[self.clusters]


class LinkValue(Question):
    """The linear predictor."""

    scale = "identity"

    def _integrated(self, predictor: Predictor, linear: Linear, workers: int) -> Floats:
        if not self.cohort.observed:
            return linear.eta
        found, firsts = self.cohort.integrals(predictor, OPTIONS, workers, True), self.cohort.firsts
        means = found.posterior[1]
        if found.inner is not None and firsts is not None:
            means = np.hstack([means.repeat(np.diff(firsts), axis=0), found.inner.posterior[1]])
        shifts: Floats = (linear.slopes * means[self.clusters]).sum(axis=1)
        return linear.eta + shifts

    _linked = _integrated

    def _given(self, predictor: Predictor, linear: Linear, eta: Floats) -> Any:
        return eta


class Probability(Question):
    """The mean under a link to probabilities."""

    def _of(self, y: float, predictor: Predictor, linear: Linear, workers: int) -> Floats:
        def build(linear: Linear, starts: Integers) -> Block:
            return make_block(f"bernoulli_{self.family.link}", linear, y, None, starts)

        return np.minimum(self._expect(predictor, linear, build, workers), 1.0)

    def _integrated(self, predictor: Predictor, linear: Linear, workers: int) -> Floats:
        return self._of(1.0, predictor, linear, workers)

    def _linked(self, predictor: Predictor, linear: Linear, workers: int) -> Floats:
        # The chance of a failure is integrated too, since near 1 a subtraction would lose it.
        success, failure = (self._of(y, predictor, linear, workers) for y in (1.0, 0.0))
        return _log(success) - _log(failure)

    def _given(self, predictor: Predictor, linear: Linear, eta: Floats) -> Any:
        return self.family.mean(eta)


class Rate(Question):
    """The mean under the log link."""

    scale = "log"

    def _integrated(self, predictor: Predictor, linear: Linear, workers: int) -> Floats:
        return np.exp(self._linked(predictor, linear, workers))

    def _linked(self, predictor: Predictor, linear: Linear, workers: int) -> Floats:
        def build(linear: Linear, starts: Integers) -> Block:
            return make_block("hazard_log", linear, 1.0, 0.0, starts)

        variances: Floats = (linear.slopes**2).sum(axis=1)
        level = linear.eta + self._log_uninflated(linear)
        if not self.cohort.observed:
            return level + variances / 2
        # exp(eta) moves the mass outward by up to the predictor's SD, so the grid must reach there.
        reach = min(np.ceil(np.sqrt(variances.max())) + 6.5, 36.0)
        options = replace(OPTIONS, tail=float(np.exp(-(reach**2) / 2)))
        effects_only = replace(linear, eta=np.zeros(len(level)))
        return level + _log(self._expect(predictor, effects_only, build, workers, options))

    def _given(self, predictor: Predictor, linear: Linear, eta: Floats) -> Any:
        return np.exp(eta + self._log_uninflated(linear))

    @staticmethod
    def _log_uninflated(linear: Linear) -> Floats | float:
        return 0.0 if linear.zero_logit is None else _log(expit(-linear.zero_logit))


class Categories(Question):
    """The probability of each ordinal category."""

    def _integrated(self, predictor: Predictor, linear: Linear, workers: int) -> Floats:
        count = len(predictor.parts[self.name, "thresholds"]) + 1
        y = np.tile(np.arange(1.0, count + 1), len(linear.eta))

        def build(linear: Linear, starts: Integers) -> Block:
            return predictor.block(self.name, linear, y, starts)

        answers = self._expect(predictor, linear, build, workers, repeats=count).reshape(-1, count)
        totals: Floats = answers.sum(axis=1, keepdims=True)
        return answers / totals

    def _linked(self, predictor: Predictor, linear: Linear, workers: int) -> Floats:
        answers = self._integrated(predictor, linear, workers)
        return _log(answers) - _log(answers @ (1 - np.eye(answers.shape[1])))

    def _given(self, predictor: Predictor, linear: Linear, eta: Floats) -> Any:
        gaps = predictor.parts[self.name, "thresholds"] - eta[..., None]
        return np.diff(LINKS[self.family.link].invert(gaps), prepend=0, append=1)


class Response(Question):
    """Draws of the response itself."""

    def __init__(self, cohort: Cohort, subjects: Subjects, rng: np.random.Generator) -> None:
        super().__init__(cohort, subjects)
        self.rng = rng
        if "trials" in self.family.options and self.inputs.sizes is None:
            raise ValueError(
                "to draw binomial responses, the new rows need their trials: trials= in Rows, or "
                "the column that was given as weights, or the columns of cbind() with any split "
                "into successes and failures"
            )
        weighted = cohort.schema.outcomes[self.name].has_row_weights
        if weighted and self.family.weights_are_precisions and self.inputs.weights is None:
            raise ValueError(
                "the variance of a response is sigma^2 over its weight, so to draw one the new "
                "rows need their weights: weights= in Rows, or that column"
            )
        self.log_scales = self.family.weighted(self.inputs.weights)[1]

    def _given(self, predictor: Predictor, linear: Linear, eta: Floats) -> Any:
        conditions = predictor.conditions(self.name, linear, eta)
        if self.log_scales is not None:
            dispersions = conditions.dispersion * np.exp(self.log_scales)
            conditions = replace(conditions, dispersion=dispersions)
        return np.asarray(self.family.sample(conditions, self.rng), dtype=np.float64)


def _log(values: Floats) -> Floats:
    return np.log(np.maximum(values, _TINY))
