"""A fitted model, and inference from it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from .._blas import one_blas_thread
from .._checks import Floats, Immutable, one_of, read_only, real_number
from ..likelihood.parameters import Parameters
from ..likelihood.results import Posterior
from ..likelihood.vectors import FlatVector
from ..quadrature.integrals import warn
from .estimator import Estimator
from .fitting import ConvergenceWarning, estimate, warn_if_failed
from .profiles import HigherPoint, Profile
from .quantities import Quantities
from .record import Record
from .restrictions import Restrictions
from .sensitivity import Sensitivity, settings_to_try
from .submodel_fits import SubmodelFit, submodel_fit
from .summaries import Summary, summarise

if TYPE_CHECKING:
    import pandas as pd

Intervals = dict[str, tuple[float, float]]


class Inference(Immutable):
    """A maximum-likelihood fit.

    Parameters are named as in the summary: a coefficient by its column; "sigma", "theta", "shape"
    or "phi"; "threshold[1]", "zero[Intercept]", "loading[time]", "alpha"; "sd[time]" and
    "cor[Intercept, time]". With several outcomes, an outcome's own have its name and a dot first.

    Attributes
    ----------
    loglik : float
    converged : bool
        Whether a proper maximum was reached, within the tolerance. If not, `message` says why.
    message : str
    boundary : tuple of str
        The parameters at the edge of their range, such as an SD of 0 or a correlation of 1.
    names : tuple of str
        Of all the parameters, in the order of `cov`.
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
    _record: Record
    _quantities: Quantities
    _estimator: Estimator | None

    def __init__(self, record: Record, estimator: Estimator | None) -> None:
        quantities = (
            Quantities(FlatVector(record.schema)) if estimator is None else estimator.quantities
        )
        self._set(
            loglik=record.findings.loglik,
            converged=record.findings.problem is None,
            message=record.findings.problem or "converged",
            boundary=record.findings.boundary,
            names=tuple(name for name in quantities.names if name not in record.aliased),
            aliased=tuple(record.aliased),
            passes=record.passes,
            _record=record,
            _quantities=quantities,
            _estimator=estimator,
        )

    def __repr__(self) -> str:
        state = "converged" if self.converged else f"NOT CONVERGED ({self.message})"
        return f"<{type(self).__name__}: log-likelihood {self.loglik:.4f}, {state}>"

    def _with_data(self, purpose: str) -> Estimator:
        if self._estimator is None:
            raise ValueError(f"{purpose} needs the training data, which this fit does not hold")
        return self._estimator

    @cached_property
    def _restrictions(self) -> Restrictions:
        return Restrictions(self._quantities, self._quantities.checked(self._record.held, "fixed"))

    @cached_property
    def _reported(self) -> list[int]:
        """The index of each of `names` among the quantities, which include the aliased ones."""
        return [self._quantities.index[name] for name in self.names]

    def _find(self, name: str, argument: str) -> tuple[int, bool]:
        if name in self.aliased:
            raise ValueError(
                f"{argument} names {name!r}, which was dropped as a combination of earlier columns"
            )
        return self._quantities.find(name, argument)

    @cached_property
    def _values(self) -> Floats:
        values = self._quantities.values(self._record.findings.vector)
        values[list(self._restrictions.held)] = list(self._restrictions.held.values())
        return read_only(values)

    @cached_property
    @one_blas_thread()
    def _root(self) -> Floats:
        findings = self._record.findings
        root = self._quantities.jacobian(findings.vector) @ findings.root
        root[list(self._restrictions.held)] = 0
        root[
            [self._quantities.index[name] for name in findings.boundary + findings.undetermined]
        ] = np.nan
        return read_only(root)

    @property
    def estimates(self) -> dict[str, float]:
        """Every parameter by name."""
        return dict(zip(self.names, self._values[self._reported].tolist(), strict=True))

    @property
    def se(self) -> dict[str, float]:
        """Their standard errors: 0 if held fixed, and NaN on the boundary or if undetermined."""
        errors = np.linalg.norm(self._root, axis=1)[self._reported]
        return dict(zip(self.names, errors.tolist(), strict=True))

    @property
    @one_blas_thread()
    def cov(self) -> Floats:
        """The covariance of all the estimates, in the order of `names`."""
        root = self._root[self._reported]
        return root @ root.T

    @property
    def coef(self) -> dict[str, float]:
        """The fixed effects by name."""
        pairs = zip(self._reported, self.estimates.items(), strict=True)
        return dict(item for k, item in pairs if self._quantities.all[k].role == "coef")

    @property
    def params(self) -> Parameters:
        """The estimates, as a `Model` takes them."""
        return self._quantities.vector.unpack(self._record.findings.vector)

    @property
    def effect_names(self) -> tuple[str, ...]:
        """Of the random effects, in the order of `random_cov`."""
        return self._record.schema.effects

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
        return {name: self._submodel(name) for name in self._record.schema.outcomes}

    def _submodel(self, name: str) -> SubmodelFit:
        schema = self._record.schema.outcomes[name]
        return submodel_fit(name, schema, self._quantities, self.estimates, self.se)

    def _lone(self, attribute: str) -> SubmodelFit:
        if len(names := list(self._record.schema.outcomes)) > 1:
            raise AttributeError(
                f"each outcome has its own; use submodels[{names[0]!r}].{attribute}"
            )
        return self._submodel(names[0])

    @property
    def dispersion(self) -> float | None:
        """The family's sigma, theta, shape or phi."""
        return self._lone("dispersion").dispersion

    @property
    def thresholds(self) -> tuple[float, ...]:
        """Of an ordinal outcome."""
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
        if self._record.error is not None:
            return self._record.error + self._record.time_error
        estimator = self._with_data("the error")
        return (
            estimator.error_of(self._record.findings.vector, self.loglik) + self._record.time_error
        )

    @property
    def n_rows(self) -> int:
        """How many rows were used, in all outcomes."""
        return sum(self._record.rows.values())

    @property
    def n_clusters(self) -> int:
        """How many clusters they form."""
        return self._record.clusters

    @property
    def n_parameters(self) -> int:
        """How many parameters were estimated."""
        return self._restrictions.count

    def _require_likelihood(self, purpose: str) -> None:
        if self._record.weighting == "sampling":
            raise ValueError(
                f"{purpose} needs a true likelihood, which sampling weights do not give; use the "
                "Wald intervals and tests"
            )

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        self._require_likelihood("AIC")
        return 2 * (self.n_parameters - self.loglik)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with the number of rows as the sample size."""
        self._require_likelihood("BIC")
        return float(np.log(self._record.sample_size) * self.n_parameters - 2 * self.loglik)

    def confint(
        self, names: str | Sequence[str] | None = None, *, level: float = 0.95, method: str = "wald"
    ) -> dict[str, tuple[float, float]]:
        """Confidence intervals by name; "var[time]" gives that of a variance.

        Parameters
        ----------
        names : str or sequence of str, optional
            All the parameters by default.
        level : float
        method : {"wald", "profile"}
            Wald intervals are symmetric in the log of an SD or dispersion and in atanh of a
            correlation; with no standard error they are the whole range. Profile intervals refit
            the model, and are the better ones for SDs and correlations.

        Warns
        -----
        ConvergenceWarning
            If a profile leads to a higher maximum. The intervals are then about that one.
        """
        return self._with_intervals(names, level, method)[1]

    @one_blas_thread()
    def _with_intervals(
        self, names: str | Sequence[str] | None, level: float, method: str
    ) -> tuple[Self, Intervals]:
        """The intervals, and the fit that they are about."""
        try:
            return self, self._intervals(names, level, method)
        except HigherPoint as found:
            higher = self._refit(self._record.held, found.vector)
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

    def _intervals(self, names: str | Sequence[str] | None, level: float, method: str) -> Intervals:
        threshold = float(ndtri(0.5 + real_number("level", level, 0.01, 1 - 1e-9) / 2))
        profile = one_of("method", method, ("wald", "profile")) == "profile"
        if profile:
            self._require_likelihood("a profile")
            if not self.converged or self._record.standard_errors == "sandwich":
                raise ValueError("a profile needs a converged fit, and has no sandwich form")
        intervals, errors = {}, np.linalg.norm(self._root, axis=1)
        for name in self.names if names is None else [names] if isinstance(names, str) else names:
            index, squared = self._find(name, "names")
            scale, value = self._quantities.all[index].scale, self._values[index]
            if index in self._restrictions.held:
                ends = value, value
            elif profile and not np.isnan(value):
                estimator = self._with_data("a profile")
                held, findings = self._restrictions.held, self._record.findings
                ends = Profile(estimator, held, findings, index).interval(threshold)
            elif np.isnan(errors[index]):
                ends = scale.low, scale.high
            else:
                with np.errstate(all="ignore"):
                    half = threshold * errors[index] * scale.slope(value)
                    ends = scale.invert(scale.apply(value) + np.array([-half, half]))
            intervals[name] = float(ends[0]) ** (1 + squared), float(ends[1]) ** (1 + squared)
        return intervals

    def _columns(self, intervals: Intervals) -> dict[str, Any]:
        values, errors = self._values[self._reported], np.array(list(self.se.values()))
        roles = [self._quantities.all[k].role for k in self._reported]
        tested = np.isin(roles, ("coef", "zero_coef", "loadings"))
        z = values / np.where(tested & (errors > 0), errors, np.nan)
        lower, upper = np.transpose(list(intervals.values()))
        p = 2 * ndtr(-abs(z))
        return {
            "estimate": values,
            "se": errors,
            "z": z,
            "p": p,
            "lower": lower,
            "upper": upper,
        }

    def table(self, *, level: float = 0.95, method: str = "wald") -> "pd.DataFrame":
        """Every parameter with its standard error, Wald test and interval, as a data frame."""
        import pandas as pd

        fit, intervals = self._with_intervals(None, level, method)
        return pd.DataFrame(fit._columns(intervals), pd.Index(self.names, name="parameter"))

    def summary(self, *, level: float = 0.95, method: str = "wald") -> Summary:
        """A report that prints as text, and shows as tables in a notebook."""
        fit, intervals = self._with_intervals(None, level, method)
        criteria = None if fit._record.weighting == "sampling" else (fit.aic, fit.bic)
        columns = fit._columns(intervals)
        return summarise(
            fit._record, fit._quantities, columns, fit.loglik_error, criteria, level, method
        )

    def posterior(self) -> Posterior:
        """The mode, mean and covariance of each cluster's effects, as arrays."""
        purpose = "finding the clusters' effects"
        estimator = self._with_data(purpose)
        return estimator.sample.whole(purpose).posterior(
            self._record.findings.vector, workers=estimator.settings.workers
        )

    def random_effects(self, level: str = "outer") -> "pd.DataFrame":
        """Each cluster's effects by id, with columns ("mean" | "mode" | "sd", effect).

        With nested levels, `level` may be "inner", whose ids are pairs.
        """
        import pandas as pd

        split = len(self.effect_names) - self._record.schema.inner_effects
        levels = ("outer", "inner") if self._record.schema.inner_effects else ("outer",)
        inner = one_of("level", level, levels) == "inner"
        posterior = self.posterior()
        found = posterior.inner if inner and posterior.inner else posterior
        names = self.effect_names[split:] if inner else self.effect_names[:split]
        return pd.DataFrame(
            np.hstack([found.mean, found.mode, found.sd]),
            pd.MultiIndex.from_tuples(found.groups)
            if inner
            else pd.Index(found.groups, tupleize_cols=False),
            pd.MultiIndex.from_product([["mean", "mode", "sd"], names]),
        )

    def _refit(self, fixed: Mapping[str, float], start: Floats) -> Self:
        estimator = self._with_data("fitting again")
        record, estimator = estimate(
            estimator.sample, estimator.settings, start, fixed, False, self._record.aliased
        )
        own, of_the_data = self._record, ("rows", "dropped", "sample_size", "time_error", "notes")
        return self._like(
            replace(record, **{name: getattr(own, name) for name in of_the_data}), estimator
        )

    def _like(self, record: Record, estimator: Estimator) -> Self:
        return type(self)(record, estimator)

    def sensitivity(self, values: Mapping[str, ArrayLike]) -> "Sensitivity[Self]":
        """Fit again with some parameters held at each of a range of values.

        Parameters
        ----------
        values : dict
            From parameter names to sequences of one length, such as
            ``{"event.alpha": [0, 0.5, 1]}``. A single number is held throughout.
        """
        tried, fits, start = settings_to_try(values), [], self._record.findings.vector
        for name in values:
            self._find(name, "values")
        for held in tried:
            self._quantities.checked(held, "values")
        for held in tried:
            fits.append(self._refit({**self._record.held, **held}, start))
            warn_if_failed(fits[-1]._record)
        return Sensitivity(tuple(tried), tuple(fits), self)
