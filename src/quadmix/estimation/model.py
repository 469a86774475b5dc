"""The prepared model, and fitting it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._checks import flag, one_of, real_number, whole_number
from .._threads import worker_count
from ..likelihood.likelihood import Likelihood
from ..likelihood.parameters import Parameters
from ..quadrature.integrals import warn
from ..quadrature.schemes import Order, check_options
from .estimator import Estimator, Settings
from .findings import find
from .progress import Progress
from .quantities import Quantities
from .restrictions import Restrictions
from .results import Fit, Record

Start = Mapping[str, float] | Parameters | ArrayLike | None


class ConvergenceWarning(RuntimeWarning):
    """A fit did not reach a proper maximum. Its `converged` is False, and `message` says why."""


class Model(Likelihood):
    """One or several outcomes that share their random effects, prepared once.

    A model is immutable, and any number of threads may use it at once.

    Parameters
    ----------
    outcomes : Outcome or dict of Outcome
        Several are joined by cluster id. A cluster may have no rows in some of them.
    weights : array_like or dict, optional
        One for each cluster: by id, or in the order of the sorted ids.
    covariance : "full", "diagonal" or lists of effect numbers
        Which effects may be correlated, for derivatives and fits.

    Attributes
    ----------
    groups : ndarray
        The sorted cluster ids.
    effect_names : tuple of str

    Examples
    --------
    >>> import quadmix as qm
    >>> outcome = qm.Outcome([2, 4, 0, 1, 9, 7], [1] * 6, None, list("aabbcc"), family="poisson")
    >>> model = qm.Model(outcome)
    >>> print(f"{model.loglik(qm.Parameters(coef=[1.0], cov=0.5)).total:.4f}")
    -13.6524
    >>> print(f"{model.fit().loglik:.4f}")
    -13.4897
    """

    def fit(
        self,
        *,
        start: Start = None,
        fixed: Mapping[str, float] | None = None,
        order: Order = "auto",
        tol: float = 1e-3,
        weighting: str = "frequency",
        se: str | None = None,
        max_iterations: int = 200,
        workers: int | None = None,
        progress: bool | None = None,
    ) -> Fit:
        """Maximise the likelihood.

        Parameters
        ----------
        start : dict, Parameters or flat vector, optional
            A dict gives some starting values, by the names that `Fit` lists.
        fixed : dict, optional
            Parameters to hold at given values, by the same names.
        order : "auto" or int
            An integer maximises the adaptive rule of that order; 1 is the Laplace approximation.
        tol : float
            The error allowed in the maximum of the log-likelihood.
        weighting : {"frequency", "sampling"}
            What the model's weights are: numbers of copies, or inverse sampling probabilities.
        se : {"information", "sandwich"}, optional
            From the observed information by default; sampling weights need the sandwich.
        max_iterations : int
        workers : int, optional
            The most threads to use; all cores by default. The result does not depend on it.
        progress : bool, optional
            By default shown after two seconds, on a terminal or in a notebook.

        Warns
        -----
        ConvergenceWarning
            If no proper maximum was reached.
        """
        settings = fit_settings(self.weights is not None, order, tol, weighting, se, max_iterations, workers)
        return Fit(*estimate(self, settings, start, fixed, progress))


def fit_settings(
    weighted: bool,
    order: Order = "auto",
    tol: float = 1e-3,
    weighting: str = "frequency",
    se: str | None = None,
    max_iterations: int = 200,
    workers: int | None = None,
) -> Settings:
    sampling = one_of("weighting", weighting, ("frequency", "sampling")) == "sampling"
    if sampling and not weighted:
        raise ValueError("weighting='sampling' needs weights")
    if se is not None and one_of("se", se, ("information", "sandwich")) == "information" and sampling:
        raise ValueError("with sampling weights only se='sandwich' is valid")
    return Settings(
        check_options(order, True, None).order,
        real_number("tol", tol, 1e-9, 10.0),
        sampling,
        sampling or se == "sandwich",
        whole_number("max_iterations", max_iterations),
        worker_count(workers),
    )


def estimate(
    model: Likelihood, settings: Settings, start: Any, fixed: Any, progress: bool | None
) -> tuple[Record, Estimator]:
    quantities = Quantities(model._vector)
    restrictions = Restrictions(quantities, quantities.checked({} if fixed is None else fixed, "fixed"))
    estimator = Estimator(model, settings, restrictions)
    if start is None or isinstance(start, Mapping):
        wanted = quantities.checked(start or {}, "start")
        vector = quantities.assign(estimator.start, wanted, estimator.typical_sds)
    else:
        vector = model.to_vector(start)
    with Progress(None if progress is None else flag("progress", progress)) as display:
        maximum = estimator.maximise(vector, restrictions, display)
    findings = find(estimator, maximum)
    if findings.problem:
        warn(f"the fit did not converge: {findings.problem}", ConvergenceWarning)

    outcomes, error = model._layout.outcomes, maximum.summit.point.error
    sample_size = 0.0
    for outcome, starts in zip(outcomes.values(), model._integrator.starts, strict=True):
        sample_size += model._integrator.total(np.diff(starts) * (outcome.rows / len(outcome.y)))
    return Record(
        schema=model._layout.schema,
        findings=findings,
        held={quantities.names[k]: value for k, value in restrictions.held.items()},
        order=settings.order,
        error=None if np.isnan(error) else error,
        standard_errors="sandwich" if settings.sandwich else "information",
        weighting=None if model.weights is None else "sampling" if settings.sampling else "frequency",
        rows={name: outcome.rows for name, outcome in outcomes.items()},
        clusters=len(model.groups),
        sample_size=sample_size,
        passes=maximum.passes,
    ), estimator
