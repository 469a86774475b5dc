"""The fit that users hold: inference, and prediction from it."""

import os
from functools import cached_property
from typing import Any

import numpy as np

from .._checks import Floats, generator, one_of, whole_number
from .._threads import worker_count
from ..estimation.inference import Inference
from ..likelihood.results import Loglik
from ..quadrature.schemes import check_options
from . import saving
from .draws import draw_effects
from .intake import BLOCK_ROWS, Intake, Needs, is_by_outcome
from .intervals import (
    Contrast,
    DeltaMethod,
    Interval,
    simulated_interval,
    tail_of,
    wald_contrast,
    wald_interval,
)
from .predictor import Predictor
from .questions import Question, Response
from .survival import event_times, set_landmarks
from .training import training_cohort

_MOST_DRAWS = 10**7
_BLOCK_DRAWS = 2**19  # draws times rows, at a time


class Fit(Inference):
    __doc__ = Inference.__doc__

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._quantities.vector, self._record.findings.vector)

    @cached_property
    def _intake(self) -> Intake:
        return Intake(self._predictor, self._record.aliased)

    def predict(
        self,
        new: Any,
        history: Any = None,
        *,
        submodel: str | None = None,
        kind: str | None = None,
        time: str | None = None,
        effects: str = "integrate",
        workers: int | None = None,
    ) -> Floats:
        """Predict one value for each new row, in order, averaging over the effects.

        Parameters
        ----------
        new : data frame or Rows
        history : data frame, Rows, or dict of those by submodel, optional
            Each cluster's effects are conditioned on its rows here, and on nothing else. Without
            any, the result is the population average.
        submodel : str, optional
            Of a joint fit; by default the one with the random term.
        kind : {"mean", "link", "probabilities", "survival"}, optional
            By default the mean; a row of category probabilities for an ordinal outcome; and for a
            survival outcome the probability of no event by the row's time. For a bernoulli outcome
            "survival" is that of no 1 in the row or in its cluster's earlier new rows.
        time : str, optional
            The column that orders those rows; by default the submodel's `time`.
        effects : {"integrate", "zero"}
            "zero" is the prediction for effects of 0, which is not the average cluster's.
        workers : int, optional
        """
        zero = one_of("effects", effects, ("integrate", "zero")) == "zero"
        if zero and history is not None:
            raise ValueError("with effects='zero' a history would change nothing; leave one out")
        predictor, threads = self._predictor, worker_count(workers)

        def answer(question: Question) -> Any:
            if not zero:
                return question.integrated(predictor, threads)
            u = np.zeros((1, question.cohort.count, len(self.effect_names)))
            return question.given(predictor, u)[0]

        return self._intake.request(new, history, submodel, kind, time).answer(answer)

    def fitted(self, *, submodel: str | None = None, kind: str | None = None) -> Floats:
        """The prediction for each training row given all of its cluster's rows, in their order.

        A row that was dropped for a missing value gets NaN.
        """
        estimator, name = self._with_data("fitted"), self._intake.name(submodel)
        if (kind := self._intake.kind(name, kind)) == "survival":
            raise ValueError("survival has no fitted values; use predict with a history")
        cohort = training_cohort(estimator.sample.whole("fitted"), name)
        question = self._intake.askers[name][kind](cohort, cohort.new[0])
        values = question.integrated(self._predictor, estimator.settings.workers)
        return self._intake.in_place(name, values)

    def residuals(self, *, submodel: str | None = None, draws: int = 250, rng: Any = 0) -> Floats:
        """Simulated quantile residuals of the training rows: independent and uniform on (0, 1).

        Each is the rank of a response among `draws` simulated ones, with ties broken at random.
        They are simulated at one draw of each cluster's effects from its posterior. With new
        effects, informative dropout would skew the residuals even of a correct model.
        """
        estimator, name = self._with_data("residuals"), self._intake.name(submodel)
        if self._record.schema.outcomes[name].has_event_times:
            raise ValueError("quantile residuals are not defined for censored times")
        draws, source = whole_number("draws", draws, _MOST_DRAWS), generator(rng)
        cohort = training_cohort(estimator.sample.whole("residuals"), name)
        u = draw_effects(cohort, self._predictor, 1, source, estimator.settings.workers)
        response, y = Response(cohort, cohort.new[0], source), cohort.new[0].inputs.y
        assert y is not None
        below, ties = np.zeros(len(y)), np.ones(len(y))
        for _ in range(draws):
            (drawn,) = response.given(self._predictor, u)
            below, ties = below + (drawn < y), ties + (drawn == y)
        return self._intake.in_place(name, (below + ties * source.random(len(y))) / (draws + 1))

    def predict_interval(
        self,
        new: Any,
        history: Any = None,
        *,
        of: str = "estimate",
        level: float = 0.95,
        submodel: str | None = None,
        kind: str | None = None,
        time: str | None = None,
        draws: int = 4000,
        rng: Any = 0,
        workers: int | None = None,
    ) -> Interval:
        """The prediction with an interval. The other arguments are those of `predict`.

        Parameters
        ----------
        of : {"estimate", "cluster", "response"}
            "estimate" is a confidence interval for the prediction, from the uncertainty of the
            parameters. "cluster" covers the cluster's own value, and "response" a new observation;
            these two take the parameters as known, and are quantiles of `draws` simulations.
        level : float
        draws : int
        rng : Generator or seed
        """
        tail, predictor, threads = tail_of(level), self._predictor, worker_count(workers)
        draws, source = whole_number("draws", draws, _MOST_DRAWS), generator(rng)
        responses = one_of("of", of, ("estimate", "cluster", "response")) == "response"
        if responses and self._intake.kind(self._intake.asked_about(new, submodel), kind) != "mean":
            raise ValueError("of='response' needs kind='mean'; simulate draws any response")
        request = self._intake.request(new, history, submodel, kind, time, trials=responses)

        def simulated(asked: Question) -> Floats:
            drawn = Response(asked.cohort, asked.cohort.new[0], source) if responses else asked
            fields = simulated_interval(asked, drawn, predictor, draws, tail, source, threads)
            trials = asked.cohort.new[0].inputs.sizes
            if responses and trials is not None:  # the response is a count, and so is its mean
                fields[:, 0] *= trials
            return fields

        if of == "estimate":
            delta = DeltaMethod(self._quantities, self._record.findings)
            found = request.answer(
                lambda asked: wald_interval(asked, predictor, delta, tail, threads)
            )
        else:
            found = request.answer(simulated, min(BLOCK_ROWS, 1 + _BLOCK_DRAWS // draws))
        return Interval(*np.moveaxis(found, -1, 0))

    def contrast(
        self,
        new: Any,
        reference: Any,
        *,
        level: float = 0.95,
        submodel: str | None = None,
        kind: str | None = None,
        time: str | None = None,
        workers: int | None = None,
    ) -> Contrast:
        """The population-average prediction over the rows of `new`, less that over `reference`.

        For an average treatment effect, pass the same rows with the treatment on and off.
        """
        tail, threads = tail_of(level), worker_count(workers)
        delta = DeltaMethod(self._quantities, self._record.findings)

        def with_slopes(question: Question) -> Floats:
            estimate = question.integrated(self._predictor, threads)
            slopes = delta.slopes(lambda moved: question.integrated(moved, threads), estimate)
            return np.concatenate([estimate[..., None], slopes], axis=-1)

        one, other = (
            self._intake.request(rows, None, submodel, kind, time).answer(with_slopes).mean(axis=0)
            for rows in (new, reference)
        )
        return wald_contrast(one - other, tail)

    def loglik_of(
        self, data: Any, *, tol: float | None = None, workers: int | None = None
    ) -> Loglik:
        """The log-likelihood of new clusters at the estimates. `data` is like a history."""
        options, tables = check_options("auto", True, tol), self._intake.by_outcome(data, "data")
        cohort = self._intake.gather({}, tables, Needs())
        found = cohort.integrals(self._predictor, options, worker_count(workers), False)
        return Loglik(float(found.values.sum()), float(found.errors.sum()), cohort.labels, found)

    def simulate(
        self,
        new: Any,
        history: Any = None,
        *,
        rng: Any,
        draws: int | None = None,
        workers: int | None = None,
    ) -> Any:
        """Draw responses for new rows. Rows with one id share their effects.

        Parameters
        ----------
        new : data frame, Rows, or dict of those by submodel
            For a dict the result is a dict too. A survival outcome gives pairs (time, event),
            censored at the row's time.
        history
            As in `predict`.
        rng : Generator or seed
        draws : int, optional
            With it, the result has a leading axis of that length.
        workers : int, optional
        """
        tables, source = self._intake.by_outcome(new, "new"), generator(rng)
        if not tables:
            raise ValueError("new must be a table of rows, or a dict of those by submodel")
        count = 1 if draws is None else whole_number("draws", draws, _MOST_DRAWS)
        timed = [name for name in tables if self._record.schema.outcomes[name].has_event_times]
        cohort = self._intake.gather(tables, history, Needs(True, True, None, timed))
        for each in cohort.new:
            events = set_landmarks(cohort, each) if each.name in timed else None
            if events is not None and events.ever.any():
                raise ValueError(
                    f"the event of row {events.ever.argmax()} is already in the history"
                )
        (cohort,) = cohort.split(most_rows=2**62)
        u = draw_effects(cohort, self._predictor, count, source, worker_count(workers))
        results = {}
        for each in cohort.new:
            if each.name in timed:
                drawn = event_times(cohort, each, self._predictor, u, source)
            else:
                drawn = Response(cohort, each, source).given(self._predictor, u)
            results[each.name] = self._intake.as_response(each.name, drawn if draws else drawn[0])
        return results if is_by_outcome(new) else results.popitem()[1]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as JSON, atomically, for `quadmix.load`. It holds no row and no id."""
        saving.save(self, self._saved_formulas(), path)

    def _saved_formulas(self) -> Any:
        return None
