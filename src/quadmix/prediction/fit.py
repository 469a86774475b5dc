"""The fit that users hold: inference, and prediction from it."""

import os
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from .._checks import Floats, generator, one_of, real_number, whole_number
from .._threads import worker_count
from ..estimation.inference import Inference
from ..likelihood.families import LINKS
from ..likelihood.results import Loglik
from ..quadrature.integrals import report_misses
from ..quadrature.mixing import Component
from ..quadrature.schemes import check_options
from . import questions
from .cohort import Cohort, Subjects, gather_cohort
from .draws import draw_effects
from .predictor import Predictor
from .rows import Rows
from .training import training_cohort

_DIFFERENCE_STEP = 1e-2  # in standard errors


class Interval(NamedTuple):
    """Arrays shaped as the prediction is. `sd` is the spread of what the interval is for."""

    estimate: Floats
    sd: Floats
    lower: Floats
    upper: Floats


class Contrast(NamedTuple):
    """A difference of average predictions, with its Wald interval and test."""

    estimate: Any
    se: Any
    lower: Any
    upper: Any
    p: Any


class Needs(NamedTuple):
    """What a request needs from its new rows, beyond their predictors."""

    ids: bool = False  # even without a history
    trials: bool = False
    time: str | None = None  # the column that orders them
    survival: Collection[str] = ()  # outcomes for which it matters until when there was no event


class Fit(Inference):
    __doc__ = Inference.__doc__

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._quantities.vector, self._record.findings.vector)

    @cached_property
    def _shapes(self) -> dict[str, float | None]:
        return {name: self._predictor.dispersion(name) for name in self._record.schema.outcomes}

    def _name(self, submodel: str | None) -> str:
        outcomes = self._record.schema.outcomes
        if submodel is not None:
            return one_of("submodel", submodel, outcomes)
        direct = [name for name, own in outcomes.items() if not own.association]
        if len(direct) > 1:
            raise ValueError(
                f"say which outcome is meant, with submodel= or a dict: {list(outcomes)}"
            )
        return direct[0]

    def _by_outcome(self, data: Any) -> dict[str, Any]:
        """A dict by outcome as it is; anything else as the rows of the main outcome."""
        outcomes = self._record.schema.outcomes
        if data is None:
            return {}
        if isinstance(data, Mapping) and "" not in outcomes:
            if data.keys() <= outcomes.keys():
                return dict(data)
            if any(
                isinstance(each, Rows | Mapping) or hasattr(each, "columns")
                for each in data.values()
            ):
                raise ValueError(
                    f"the tables are named {list(data)}, but the outcomes {list(outcomes)}"
                )
        return {self._name(None): data}

    def _as_rows(
        self, new: dict[str, Any], history: dict[str, Any], needs: Needs
    ) -> tuple[dict[str, Rows], dict[str, Rows]]:
        history = {name: rows for name, rows in history.items() if rows is not None}
        if needs.time is not None or not all(
            isinstance(r, Rows) for r in (*new.values(), *history.values())
        ):
            raise TypeError("a fit to arrays takes quadmix.Rows, which hold their own time")
        return new, history

    def _as_response(self, name: str, draws: Floats) -> Any:
        return draws

    def _in_place(self, name: str, values: Floats) -> Floats:
        return values

    def _gather(
        self, new: dict[str, Any], history: Any, needs: Needs
    ) -> tuple[Cohort, list[Subjects], list[Subjects]]:
        rows = self._as_rows(new, self._by_outcome(history), needs)
        return gather_cohort(self._record.schema, self._shapes, *rows)

    def _kind(self, name: str, kind: str | None) -> str:
        family = self._record.schema.outcomes[name].family
        kinds = {"events": ("survival",), "categories": ("probabilities", "link")}.get(
            family.support,
            ("mean", "link", "survival") if family.name == "bernoulli" else ("mean", "link"),
        )
        return (
            kinds[0]
            if kind is None
            else one_of(f"kind, for the {family.name} family,", kind, kinds)
        )

    def _question(
        self, cohort: Cohort, subjects: Subjects, history: list[Subjects], kind: str
    ) -> questions.Question:
        family = self._record.schema.outcomes[subjects.name].family
        if family.support == "events":
            return questions.Survival(
                cohort, subjects, *questions.landmarks(cohort, subjects, history)
            )
        if subjects.rows.since is not None:
            raise ValueError("since belongs to the rows of a survival outcome")
        by_link = {"identity": questions.LinkValue, "log": questions.Rate}
        question = {
            "survival": questions.DiscreteSurvival,
            "link": questions.LinkValue,
            "probabilities": questions.Categories,
        }.get(kind, by_link.get(family.link, questions.Probability))
        return question(cohort, subjects)

    def _ask(
        self, new: Any, history: Any, submodel: str | None, kind: str | None, time: str | None
    ) -> questions.Question:
        name = self._name(submodel)
        kind = self._kind(name, kind)
        discrete = (
            kind == "survival" and self._record.schema.outcomes[name].family.name == "bernoulli"
        )
        if time is not None and not discrete:
            raise ValueError(
                "time= orders the rows of a bernoulli outcome, for kind='survival' only"
            )
        cohort, (subjects,), past = self._gather(
            {name: new}, history, Needs(discrete, False, time, [name] * (kind == "survival"))
        )
        return self._question(cohort, subjects, past, kind)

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
        if one_of("effects", effects, ("integrate", "zero")) == "zero" and history is not None:
            raise ValueError("with effects='zero' a history would change nothing; leave one out")
        question, threads = self._ask(new, history, submodel, kind, time), worker_count(workers)
        if effects == "integrate":
            return question.integrated(self._predictor, threads)
        zeros = np.zeros((1, len(question.cohort.labels), len(self.effect_names)))
        return question.given(self._predictor, zeros)[0]  # type: ignore[no-any-return]

    def fitted(self, *, submodel: str | None = None, kind: str | None = None) -> Floats:
        """The prediction for each training row given all of its cluster's rows, in their order.

        A row that was dropped for a missing value gets NaN.
        """
        estimator, name = self._with_data("fitted values"), self._name(submodel)
        kind = self._kind(name, kind)
        if kind == "survival":
            raise ValueError("survival has no fitted values; use predict with a history")
        cohort, subjects = training_cohort(estimator.model, self._shapes, name)
        question = self._question(cohort, subjects, [], kind)
        return self._in_place(
            name, question.integrated(self._predictor, estimator.settings.workers)
        )

    def residuals(self, *, submodel: str | None = None, draws: int = 250, rng: Any = 0) -> Floats:
        """Simulated quantile residuals of the training rows, uniform on (0, 1) under the model.

        Each is the rank of a response among `draws` that are simulated with new effects, with ties
        broken at random. Those of one cluster are correlated.
        """
        estimator, name = self._with_data("residuals"), self._name(submodel)
        if self._kind(name, None) == "survival":
            raise ValueError("quantile residuals are not defined for censored times")
        cohort, subjects = training_cohort(estimator.model, self._shapes, name, observed=False)
        source, y = generator(rng), subjects.inputs.y
        assert y is not None
        below, ties = np.zeros(len(y)), np.ones(len(y))
        for _ in range(whole_number("draws", draws, 10**5)):
            drawn = self._draw(
                cohort, subjects, [], draw_effects(cohort, self._predictor, 1, source, 1), source
            )
            below, ties = below + (drawn[0] < y), ties + (drawn[0] == y)
        return self._in_place(name, (below + ties * source.random(len(y))) / (draws + 1))

    def _spread(self, function: Callable[[Predictor], Any]) -> Any:
        """The standard error of a function of the parameters, by the delta method."""
        flat, findings = self._quantities.vector, self._record.findings
        if not self.converged:
            raise ValueError(f"a fit that did not converge has no intervals: {self.message}")
        # A parameter on its way to infinity has a huge standard error, and no effect.
        limits = [self._quantities.index[name] for name in findings.boundary]
        wild = flat.dispersions + flat.gaps + [k for k in limits if k < flat.first_factor]
        variance = 0.0
        for direction in findings.root.T:
            step = _DIFFERENCE_STEP / abs(direction[wild]).max(initial=1)
            ahead, behind = (
                Predictor(flat, findings.vector + s * direction) for s in (step, -step)
            )
            variance += ((function(ahead) - function(behind)) / (2 * step)) ** 2
        return np.sqrt(variance)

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
        tail = (1 - real_number("level", level, 0.01, 1 - 1e-9)) / 2
        question, threads = self._ask(new, history, submodel, kind, time), worker_count(workers)
        estimate = question.integrated(self._predictor, threads)
        if one_of("of", of, ("estimate", "cluster", "response")) == "estimate":
            se = (
                self._spread(lambda predictor: question.integrated(predictor, threads))
                + 0 * estimate
            )
            link = LINKS[question.scale]
            with np.errstate(all="ignore"):
                slope = {"identity": 1, "log": estimate, "logit": estimate * (1 - estimate)}[
                    question.scale
                ]
                half = np.nan_to_num(-ndtri(tail) * se / slope, posinf=0)
                return Interval(
                    estimate, se, *(link.invert(link.apply(estimate) + s) for s in (-half, half))
                )

        source = generator(rng)
        if of == "response":
            if self._kind(question.name, kind) != "mean":
                raise ValueError("of='response' needs kind='mean'; simulate draws any response")
            cohort, (subjects,), _ = self._gather({question.name: new}, history, Needs(trials=True))
            question = questions.Response(cohort, subjects, source)
        u = draw_effects(
            question.cohort, self._predictor, whole_number("draws", draws), source, threads
        )
        values = question.given(self._predictor, u)
        lower, upper = np.quantile(values, [tail, 1 - tail], axis=0, method="inverted_cdf")
        return Interval(estimate, values.std(axis=0), lower, upper)

    def contrast(
        self,
        new: Any,
        reference: Any,
        *,
        level: float = 0.95,
        submodel: str | None = None,
        kind: str | None = None,
        workers: int | None = None,
    ) -> Contrast:
        """The population-average prediction over the rows of `new`, less that over `reference`.

        For an average treatment effect, pass the same rows with the treatment on and off.
        """
        threshold = ndtri(0.5 + real_number("level", level, 0.01, 1 - 1e-9) / 2)
        first, second = (self._ask(rows, None, submodel, kind, None) for rows in (new, reference))
        threads = worker_count(workers)

        def difference(predictor: Predictor) -> Any:
            one, other = (
                each.integrated(predictor, threads).mean(axis=0) for each in (first, second)
            )
            return one - other

        estimate, se = difference(self._predictor), self._spread(difference)
        p = 2 * ndtr(-abs(estimate) / np.maximum(se, 1e-300))
        return Contrast(estimate, se, estimate - threshold * se, estimate + threshold * se, p)

    def loglik_of(
        self, data: Any, *, tol: float | None = None, workers: int | None = None
    ) -> Loglik:
        """The log-likelihood of new clusters at the estimates. `data` is like a history."""
        options, effects = check_options("auto", True, tol), len(self.effect_names)
        cohort = self._gather({}, data, Needs())[0]
        integrator, coefficients = cohort.integrator(self._predictor)
        standard = Component(0.0, np.zeros(effects), np.eye(effects))
        found = integrator.integrate(standard, options, coefficients, worker_count(workers))
        report_misses(found, options, "cluster", lambda: cohort.outer_labels)
        return Loglik(
            float(found.values.sum()), float(found.errors.sum()), cohort.outer_labels, found
        )

    def _draw(
        self, cohort: Cohort, subjects: Subjects, since: Any, u: Floats, rng: np.random.Generator
    ) -> Floats:
        if self._record.schema.outcomes[subjects.name].family.support == "events":
            return questions.event_times(cohort, subjects, since, self._predictor, u, rng)
        return questions.Response(cohort, subjects, rng).given(self._predictor, u)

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
        tables, source = self._by_outcome(new), generator(rng)
        timed = [name for name in tables if self._kind(name, None) == "survival"]
        cohort, parts, past = self._gather(tables, history, Needs(True, True, None, timed))
        since = {}
        for each in parts:
            if each.name in timed:
                since[each.name], over = questions.landmarks(cohort, each, past)
                if over is not None and over.any():
                    raise ValueError(f"the event of row {over.argmax()} is already in the history")
        count = 1 if draws is None else whole_number("draws", draws)
        u = draw_effects(cohort, self._predictor, count, source, worker_count(workers))
        results = {}
        for each in parts:
            drawn = self._draw(cohort, each, since.get(each.name), u, source)
            results[each.name] = self._as_response(each.name, drawn[0] if draws is None else drawn)
        return (
            results
            if isinstance(new, Mapping) and new.keys() == tables.keys()
            else results.popitem()[1]
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as JSON, atomically, for `quadmix.load`. It holds no row and no id."""
        from ..frames.saving import save

        save(self, path)
