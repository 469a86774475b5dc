"""This module defines `Fit`, the one class of fitted model, and what opens and compares fits."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ._blas import one_blas_thread
from ._checks import Floats, Immutable, generator, one_of, whole_number
from .data.rows import MEAN
from .estimation.comparison import (
    NEGLIGIBLE_P,
    SAMPLED_ERROR,
    Comparison,
    likelihood_ratio_test,
    require_comparable,
    require_refined,
)
from .estimation.driver import ConvergenceWarning, estimate, warn_if_failed
from .estimation.inference import (
    Intervals,
    SubmodelFit,
    confidence_intervals,
    submodel_fit,
    table_columns,
    tail_of,
)
from .estimation.problem import FitProblem
from .estimation.profiles import HigherPoint
from .estimation.progress import Progress
from .estimation.result import FitResult
from .estimation.satterthwaite import degrees_of_freedom
from .estimation.sensitivity import Sensitivity, settings_to_try
from .estimation.summaries import Summary, summarise
from .likelihood.evaluation import posterior_at
from .likelihood.prepared import PreparedModel
from .likelihood.results import Loglik, Posterior
from .prediction.effects import effects_table, find_grouping, require_effects
from .prediction.gathering import training_batch
from .prediction.inputs import TRAINING, PredictionInput, RequiredColumns, is_by_outcome
from .prediction.intervals import (
    Contrast,
    DeltaMethod,
    Interval,
    simulated_interval,
    wald_contrast,
    wald_interval,
)
from .prediction.linear import KnownParameters, plain_coefficients
from .prediction.simulation import quantile_residuals, simulate_responses
from .prediction.targets import PredictionTarget, ResponseDraws
from .quadrature.integrals import warn
from .quadrature.schemes import check_options
from .serialization.files import read_fit, write_fit
from .spec.parameters import Parameters, parameters_of

if TYPE_CHECKING:
    import pandas as pd

    from .frames.submodel_encoder import SubmodelEncoder

_MOST_DRAWS = 10**7
_BLOCK_DRAWS = 2**19  # This many draws times rows are simulated at a time.


class Fit(Immutable):
    """A Fit is a model fitted by maximum likelihood. One from formulas also takes data frames.

    Parameters are named as in the summary: a coefficient by its column; the family's own, such as
    "sigma"; "threshold[1]", "zero[Intercept]", "loading[time]", "alpha"; "sd[time]" and
    "cor[Intercept, time]". With several outcomes, an outcome's own have its name and a dot first.

    Attributes
    ----------
    loglik : float
        With ``reml=True`` it is the restricted log-likelihood.
    converged : bool
        Whether a proper maximum was reached, within the tolerance. If not, `message` says why.
    message : str
    boundary : tuple of str
        The parameters at the edge of their range, such as an SD of 0 or a correlation of 1.
    names : tuple of str
        The names of all the parameters, in the order of `cov`.
    aliased : tuple of str
        The coefficients that were dropped, their columns being combinations of earlier ones.
    passes : int
        How often the data were integrated.
    """

    loglik: float
    converged: bool
    message: str
    boundary: tuple[str, ...]
    names: tuple[str, ...]
    aliased: tuple[str, ...]
    passes: int
    _result: FitResult
    _problem: FitProblem | None  # This holds the training data, which a loaded fit lacks.
    _encoders: "Mapping[str, SubmodelEncoder]"  # A fit to arrays has none.

    def __init__(
        self,
        result: FitResult,
        problem: FitProblem | None,
        encoders: "Mapping[str, SubmodelEncoder] | None" = None,
    ) -> None:
        self._set(
            loglik=result.loglik,
            converged=result.failure is None,
            message=result.failure or "converged",
            boundary=result.boundary,
            names=tuple(result.reported),
            aliased=tuple(result.aliased),
            passes=result.passes,
            _result=result,
            _problem=problem,
            _encoders=encoders or {},
        )

    def __repr__(self) -> str:
        state = "converged" if self.converged else f"NOT CONVERGED ({self.message})"
        return f"<{type(self).__name__}: log-likelihood {self.loglik:.4f}, {state}>"

    def _with_data(self, purpose: str) -> FitProblem:
        if self._problem is None:
            raise ValueError(f"{purpose} needs the training data, which this fit does not hold")
        return self._problem

    def _training_model(self, purpose: str) -> PreparedModel:
        return self._with_data(purpose).model.in_memory(purpose)

    def _history(self, history: Any) -> Any:
        if not isinstance(history, str):
            return history
        one_of("history, unless it is a table,", history, [TRAINING])
        if self._problem is None:
            raise ValueError(
                "history='training' needs the training data, which a saved fit does not hold; pass "
                "that data frame as the history"
            )
        return self._training_model("history='training'")

    @property
    def _id_columns(self) -> tuple[tuple[str, ...], ...]:
        return next((each.groupings for each in self._encoders.values()), ())

    @cached_property
    def _with_df(self) -> FitResult:
        """The result with its degrees of freedom, which cost a pass for each fixed effect."""
        if self._result.df is not None:
            return self._result
        return replace(self._result, df=degrees_of_freedom(self._with_data("a test"), self._result))

    @cached_property
    def _known(self) -> KnownParameters:
        return KnownParameters(plain_coefficients(self._result.space), self._result.vector)

    @cached_property
    def _inputs(self) -> PredictionInput:
        if not self._encoders:
            return PredictionInput(self._result, self._known)
        from .frames.inputs import FrameInput  # This loads pandas, which arrays do not need.

        return FrameInput(self._result, self._known, self._encoders)

    @property
    def estimates(self) -> dict[str, float]:
        """Every parameter by name."""
        return self._result.by_name(self._result.estimates)

    @property
    def se(self) -> dict[str, float]:
        """Their standard errors: 0 if held fixed, and NaN on the boundary or if undetermined."""
        return self._result.by_name(self._result.errors)

    @property
    def df(self) -> dict[str, float]:
        """Their degrees of freedom: Satterthwaite's for Gaussian fixed effects, else infinite."""
        return dict.fromkeys(self.names, np.inf) | (self._with_df.df or {})

    @property
    @one_blas_thread()
    def cov(self) -> Floats:
        """The covariance of all the estimates, in the order of `names`."""
        root = self._result.estimates_root[list(self._result.reported.values())]
        return root @ root.T

    @property
    def coef(self) -> dict[str, float]:
        """The fixed effects by name."""
        space = self._result.space
        own = {name for outcome in space.by_outcome for name in space.names_in(outcome, MEAN)}
        return {name: value for name, value in self.estimates.items() if name in own}

    @property
    def params(self) -> Parameters:
        """The estimates, as a `Model` takes them."""
        return parameters_of(self._result.space, self._result.vector)

    @property
    def effect_names(self) -> tuple[str, ...]:
        """The names of the random effects, in the order of `random_cov`."""
        return self._result.space.spec.effects

    @property
    def random_cov(self) -> Floats:
        """The covariance of the random effects."""
        return np.asarray(self.params.cov)

    @property
    def random_sd(self) -> Floats:
        """Their standard deviations."""
        return np.sqrt(self.random_cov.diagonal())

    @property
    def submodels(self) -> dict[str, SubmodelFit]:
        """Each outcome's estimates. A lone outcome has the empty name."""
        return {name: submodel_fit(self._result, name) for name in self._result.space.spec.outcomes}

    def _lone(self, attribute: str) -> SubmodelFit:
        (name, first), *others = self.submodels.items()
        if others:
            raise AttributeError(f"each outcome has its own; use submodels[{name!r}].{attribute}")
        return first

    @property
    def dispersion(self) -> float | None:
        """The family's own parameter, such as sigma; the first, if it has several."""
        return self._lone("dispersion").dispersion

    @property
    def thresholds(self) -> tuple[float, ...]:
        """The thresholds of an ordinal outcome."""
        return self._lone("thresholds").thresholds

    @property
    def zero_coef(self) -> dict[str, float]:
        """The coefficients of the logit of the zero probability."""
        return self._lone("zero_coef").zero_coef

    @cached_property
    def loglik_error(self) -> float:
        """The estimated quadrature error of `loglik`.

        At an integer order it is measured against the automatic rule, on first use.
        """
        result, error = self._result, self._result.error
        if error is None:
            error = self._with_data("the error").error_of(result.vector, self.loglik)
        return error + result.time_error

    @property
    def n_rows(self) -> int:
        """How many rows were used, in all outcomes."""
        return sum(self._result.rows)

    @property
    def n_dropped(self) -> int:
        """How many rows were left out for a missing value."""
        return sum(each.dropped for each in self._encoders.values())

    @property
    def n_clusters(self) -> int:
        """How many independent clusters the rows form."""
        return self._result.clusters[0]

    @property
    def n_parameters(self) -> int:
        """How many parameters were estimated."""
        return self._result.fixed.count

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        self._result.require_likelihood("AIC")
        return 2 * (self.n_parameters - self.loglik)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with the number of rows as the sample size."""
        self._result.require_likelihood("BIC")
        return float(np.log(self._result.sample_size) * self.n_parameters - 2 * self.loglik)

    def levels(self, submodel: str | None = None) -> tuple[Any, ...] | None:
        """Return the labels of an ordinal response in order, or those of failure and success."""
        encoder = self._encoders.get(self._inputs.name(submodel))
        return None if encoder is None else encoder.response_levels

    def confint(
        self, names: str | Sequence[str] | None = None, *, level: float = 0.95, method: str = "wald"
    ) -> dict[str, tuple[float, float]]:
        """Return confidence intervals by name; "var[time]" gives that of a variance.

        Parameters
        ----------
        names : str or sequence of str, optional
            All the parameters by default.
        level : float
        method : {"wald", "profile"}
            Wald intervals use `df`. They are symmetric in the log of an SD or dispersion and in
            atanh of a correlation; with no standard error they are the whole range. Profile
            intervals refit the model, and are the better ones for SDs and correlations.

        Warns
        -----
        ConvergenceWarning
            If a profile leads to a higher maximum. The intervals are then about that one.
        """
        return self._with_intervals(names, level, method)[1]

    @one_blas_thread()
    def _with_intervals(
        self, names: str | Sequence[str] | None, level: float, method: str
    ) -> tuple["Fit", Intervals]:
        """Return the intervals, and the fit that they are about."""
        result, problem = self._with_df, None
        if one_of("method", method, ("wald", "profile")) == "profile":
            result.require_likelihood("a profile")
            if not self.converged or result.standard_errors == "sandwich":
                raise ValueError("a profile needs a converged fit, and has no sandwich form")
            problem = self._with_data("a profile")
        asked = self.names if names is None else [names] if isinstance(names, str) else names
        try:
            return self, confidence_intervals(result, asked, level, problem)
        except HigherPoint as found:
            higher = self._refit(result.held, found.vector)
        if not (higher.converged and higher.loglik > self.loglik):
            raise RuntimeError(
                "a profile rose above this fit, which is only a local maximum, and led to no "
                f"proper one: {higher.message}"
            )
        start = {name: value for name, value in higher.estimates.items() if not np.isnan(value)}
        warn(
            f"a profile led to a higher maximum, {higher.loglik:.4f} for {self.loglik:.4f}, and "
            f"the results here are of that one. To make it the fit, pass start={start}",
            ConvergenceWarning,
        )
        return higher._with_intervals(names, level, method)

    def table(self, *, level: float = 0.95, method: str = "wald") -> "pd.DataFrame":
        """Return every parameter with its standard error, Wald test and interval."""
        import pandas as pd

        fit, intervals = self._with_intervals(None, level, method)
        index = pd.Index(self.names, name="parameter")
        return pd.DataFrame(table_columns(fit._with_df, intervals), index)

    def summary(self, *, level: float = 0.95, method: str = "wald") -> Summary:
        """Return a report that prints as text, and shows as tables in a notebook."""
        fit, intervals = self._with_intervals(None, level, method)
        criteria = None if fit._result.weighting == "sampling" else (fit.aic, fit.bic)
        notes = {name: each.notes for name, each in self._encoders.items()}
        result, groupings = fit._with_df, [":".join(own) for own in self._id_columns]
        columns, error = table_columns(result, intervals), fit.loglik_error
        return summarise(result, groupings, notes, columns, error, criteria, level, method)

    def posterior(self) -> Posterior:
        """Return the mode, mean and covariance of each cluster's effects, as arrays."""
        require_effects(self._result.space.spec)
        if self._result.space.spec.is_crossed:
            raise ValueError(
                "these groupings are not one or two nested ones, so each has a posterior of its "
                "own; use random_effects with the name of one"
            )
        purpose, accuracy = "finding the clusters' effects", check_options("auto", True, None)
        workers = self._with_data(purpose).options.workers
        return posterior_at(self._training_model(purpose), self._result.vector, accuracy, workers)

    def random_effects(self, level: str | None = None) -> "pd.DataFrame":
        """Return each cluster's effects by id, with columns ("mean" | "mode" | "sd", effect).

        `level` names a grouping as the formula does, such as "item" or "school:class". With one
        grouping or two nested ones it may also be "outer", the default, or "inner", whose ids are
        pairs.
        """
        columns = self._id_columns
        grouping = find_grouping(self._result.space.spec, columns, level)
        # An inner grouping that the formula names by itself has ids of its own.
        is_named = grouping and level != "inner" and not set(columns[0]) <= set(columns[grouping])
        return self._effects_of(grouping, by_own_id=bool(is_named))

    def _effects_of(self, grouping: int, *, by_own_id: bool) -> "pd.DataFrame":
        purpose = "finding the clusters' effects"
        model, workers = self._training_model(purpose), self._with_data(purpose).options.workers
        return effects_table(model, self._result.vector, grouping, workers, by_own_id=by_own_id)

    def _within(self, error: float) -> "Fit":
        if not self._result.sampled or self.loglik_error <= error:
            return self
        own = self._with_data("a comparison")
        with Progress(own.options.progress):
            refined = Fit(own.with_error_within(self._result, error), own, self._encoders)
        require_refined(refined.loglik_error)
        return refined

    def _refit(self, fixed: Mapping[str, float], start: Floats) -> "Fit":
        own, aliased = self._with_data("fitting again"), self._result.aliased
        options = replace(own.options, start=start, fixed=fixed, progress=False, aliased=aliased)
        with Progress(options.progress) as display:
            return Fit(*estimate(own.model, options, display), self._encoders)

    def sensitivity(self, values: Mapping[str, ArrayLike]) -> Sensitivity:
        """Fit again with some parameters held at each of a range of values.

        Parameters
        ----------
        values : dict
            From parameter names to sequences of one length, such as
            ``{"event.alpha": [0, 0.5, 1]}``. A single number is held throughout.
        """
        result, tried, fits = self._result, settings_to_try(values), []
        for name in values:
            result.find(name, "values")
        for held in tried:
            result.space.checked(held, "values")
        for held in tried:
            fits.append(self._refit({**result.held, **held}, result.vector))
            warn_if_failed(fits[-1]._result)
        return Sensitivity(tuple(tried), tuple(fits), self)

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
        history : data frame, Rows, dict of those by submodel, or "training", optional
            The effects are conditioned on these rows, or on those that were fitted, and on nothing
            else. Without any, the result is the population average.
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
        known = self._known

        def predicted(target: PredictionTarget) -> Any:
            if not zero:
                return target.integrated(known)
            return target.given(known, np.zeros((1, target.batch.count, len(self.effect_names))))[0]

        request = self._inputs.request(new, self._history(history), submodel, kind, time, workers)
        return request.apply(predicted)

    def fitted(self, *, submodel: str | None = None, kind: str | None = None) -> Floats:
        """Predict each training row given all of its cluster's rows, in the order given.

        A row that was dropped for a missing value gets NaN.
        """
        workers, name = self._with_data("fitted").options.workers, self._inputs.name(submodel)
        if (kind := self._inputs.kind(name, kind)) == "survival":
            raise ValueError("survival has no fitted values; use predict with a history")
        batch = training_batch(self._training_model("fitted"), name, workers)
        target = self._inputs.targets[name][kind](batch, batch.new[0])
        return self._inputs.in_place(name, target.integrated(self._known))

    def residuals(self, *, submodel: str | None = None, draws: int = 250, rng: Any = 0) -> Floats:
        """Return quantile residuals of the training rows: independent and uniform on (0, 1).

        Each is the rank of a response among `draws` simulated ones, with ties broken at random.
        They are simulated at one draw of each cluster's effects from its posterior. With new
        effects, informative dropout would skew the residuals even of a correct model.
        """
        workers, name = self._with_data("residuals").options.workers, self._inputs.name(submodel)
        if self._inputs.spec.outcomes[name].family.has_event_times:
            raise ValueError("quantile residuals are not defined for censored times")
        draws, source = whole_number("draws", draws, _MOST_DRAWS), generator(rng)
        batch = training_batch(self._training_model("residuals"), name, workers)
        return self._inputs.in_place(name, quantile_residuals(batch, self._known, draws, source))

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
        """Predict with an interval. The other arguments are those of `predict`.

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
        tail, known = tail_of(level), self._known
        draws, source = whole_number("draws", draws, _MOST_DRAWS), generator(rng)
        responses = one_of("of", of, ("estimate", "cluster", "response")) == "response"
        if responses and self._inputs.kind(self._inputs.asked_about(new, submodel), kind) != "mean":
            raise ValueError("of='response' needs kind='mean'; simulate draws any response")
        past = self._history(history)
        request = self._inputs.request(new, past, submodel, kind, time, workers, responses)

        def simulated(asked: PredictionTarget) -> Floats:
            drawn = ResponseDraws(asked.batch, asked.batch.new[0], source) if responses else asked
            fields = simulated_interval(asked, drawn, known, draws, tail, source)
            trials = asked.batch.new[0].data.trials
            if responses and trials is not None:  # The response is a count, and so is its mean.
                fields[:, 0] *= trials
            return fields

        if of == "estimate":
            delta = DeltaMethod(self._result, known)
            found = request.apply(lambda asked: wald_interval(asked, known, delta, tail))
        else:
            found = request.apply(simulated, most_rows=1 + _BLOCK_DRAWS // draws)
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
        """Return the population-average prediction over `new`, less that over `reference`.

        For an average treatment effect, pass the same rows with the treatment on and off.
        """
        tail, delta = tail_of(level), DeltaMethod(self._result, self._known)

        def with_slopes(target: PredictionTarget) -> Floats:
            estimate = target.integrated(self._known)
            slopes = delta.slopes(target.integrated, estimate)
            return np.concatenate([estimate[..., None], slopes], axis=-1)

        one, other = (
            self._inputs.request(rows, None, submodel, kind, time, workers).apply(with_slopes)
            for rows in (new, reference)
        )
        return wald_contrast(one.mean(axis=0) - other.mean(axis=0), tail)

    def loglik_of(
        self, data: Any, *, tol: float | None = None, workers: int | None = None
    ) -> Loglik:
        """Return the log-likelihood of new clusters at the estimates. `data` is like a history."""
        accuracy, tables = check_options("auto", True, tol), self._inputs.by_outcome(data, "data")
        batch = self._inputs.gather({}, tables, RequiredColumns(), workers)
        return batch.loglik(self._known, accuracy)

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
        inputs, source = self._inputs, generator(rng)
        tables = inputs.by_outcome(new, "new")
        if not tables:
            raise ValueError("new must be a table of rows, or a dict of those by submodel")
        count = 1 if draws is None else whole_number("draws", draws, _MOST_DRAWS)
        timed = [name for name in tables if inputs.spec.outcomes[name].family.has_event_times]
        required = RequiredColumns(ids=True, trials=True, survival=timed)
        batch = inputs.gather(tables, self._history(history), required, workers)
        results = {
            name: inputs.as_response(name, drawn if draws else drawn[0])
            for name, drawn in simulate_responses(batch, self._known, count, source).items()
        }
        return results if is_by_outcome(new) else results.popitem()[1]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as JSON, atomically, for `quadmix.load`. It holds no row and no id."""
        result = self._with_df
        if result.error is None:  # A loaded fit will have no data with which to measure it.
            result = replace(result, error=self.loglik_error - result.time_error)
        write_fit(result, self._encoders, path)


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a fit that `Fit.save` wrote. Nothing in the file is run as code.

    It has no training data, so it predicts and summarises, but cannot refit or profile.
    """

    def make_fit(result: FitResult, encoders: Any) -> Fit:
        fit = Fit(result, None, encoders)
        fit.summary()  # This touches every part of the result, and so finds any damage now.
        return fit

    return read_fit(path, make_fit)


def compare(first: Fit, second: Fit) -> Comparison:
    """Test a model against a larger one that contains it, in either order.

    Both must have converged, be accurate to 0.01, and be fitted to the same rows. A log-likelihood
    from samples is found again with more of them, unless its error cannot matter.
    """
    if not (isinstance(first, Fit) and isinstance(second, Fit)):
        raise TypeError("compare takes two fits")
    small, large = fits = sorted((first, second), key=lambda fit: fit.n_parameters)
    for fit in fits:
        require_comparable(fit._result, fit.loglik_error)
    models = [fit._training_model("a comparison") for fit in fits]
    error = small.loglik_error + large.loglik_error
    test = likelihood_ratio_test(small._result, large._result, models, error)
    if test.p < NEGLIGIBLE_P or not any(fit._result.sampled for fit in fits):
        return test
    small, large = (fit._within(SAMPLED_ERROR) for fit in fits)
    error = small.loglik_error + large.loglik_error
    return likelihood_ratio_test(small._result, large._result, models, error)
