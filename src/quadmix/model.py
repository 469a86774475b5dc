"""This module defines `Model`, through which users evaluate and fit outcomes given as arrays."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._checks import Floats, Immutable, flag
from ._threads import worker_count
from .estimation.driver import estimate, warn_if_failed
from .estimation.options import FitOptions, check_weighting
from .estimation.progress import Progress
from .fits import Fit
from .likelihood.arrays import CovarianceStructure, prepare_model
from .likelihood.evaluation import derivatives_at, loglik_at, posterior_at
from .likelihood.outcome import Outcome
from .likelihood.prepared import PreparedModel
from .likelihood.results import Derivatives, Loglik, OrderStudy, Posterior
from .quadrature.schemes import Order, check_options
from .spec.parameters import Parameters, flat_vector, parameters_of

Start = Mapping[str, float] | Parameters | ArrayLike | None
_STUDY_ORDERS = (1, 3, 5, 7, 9, 11, 15, 21, 25, 35, 51)
_STUDY_NODES = 100_000


class Model(Immutable):
    """A Model holds one or several outcomes that share their random effects, prepared once.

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
    inner_groups : ndarray or None
        With nested levels, the sorted pairs (outer id, inner id).
    effect_names : tuple of str

    Examples
    --------
    >>> import quadmix as qm
    >>> outcome = qm.Outcome([2, 4, 0, 1, 9, 7], [1] * 6, None, list("aabbcc"), family="poisson")
    >>> model = qm.Model(outcome)
    >>> print(f"{model.loglik(qm.Parameters(coef=[1.0], cov=0.5)).total:.4f}")
    -13.3842
    >>> print(f"{model.fit().loglik:.4f}")
    -13.2658
    """

    groups: NDArray[Any]
    inner_groups: NDArray[Any] | None
    effect_names: tuple[str, ...]
    weights: Floats | None
    _prepared: PreparedModel

    def __init__(
        self,
        outcomes: Outcome | Mapping[str, Outcome],
        *,
        weights: ArrayLike | Mapping[Any, float] | None = None,
        covariance: CovarianceStructure = "full",
    ) -> None:
        prepared = prepare_model(outcomes, weights, covariance)
        groups, *finer = (each.labels for each in prepared.groupings)
        self._set(
            groups=groups,
            inner_groups=finer[-1] if finer else None,
            effect_names=prepared.spec.effects,
            weights=prepared.weights,
            _prepared=prepared,
        )

    def __repr__(self) -> str:
        families = " and ".join(each.family.name for each in self._prepared.spec.outcomes.values())
        return (
            f"<{type(self).__name__}: {families}, {self._prepared.counts.rows.sum():,} rows in "
            f"{len(self.groups):,} clusters, effects {', '.join(self.effect_names)}>"
        )

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The names of the entries of the flat vector."""
        return self._prepared.space.entry_names

    def to_vector(self, params: Parameters) -> Floats:
        """Return the parameters as a flat vector, in which every real value is a valid model."""
        return flat_vector(self._prepared.space, params)

    def from_vector(self, vector: ArrayLike) -> Parameters:
        """Undo `to_vector`."""
        return parameters_of(self._prepared.space, flat_vector(self._prepared.space, vector))

    def loglik(
        self,
        params: Parameters | ArrayLike,
        *,
        order: Order = "auto",
        adaptive: bool = True,
        tol: float | None = None,
        workers: int | None = None,
    ) -> Loglik:
        """Return the marginal log-likelihood.

        Parameters
        ----------
        params : Parameters or flat vector
        order, adaptive, tol, workers
            As in `marginal_loglik`.
        """
        accuracy = check_options(order, adaptive, tol)
        return loglik_at(self._prepared, params, accuracy, worker_count(workers))

    def posterior(
        self,
        params: Parameters | ArrayLike,
        *,
        order: Order = "auto",
        tol: float | None = None,
        workers: int | None = None,
    ) -> Posterior:
        """Return the mode, mean and covariance of each cluster's effects, given its rows.

        The arguments are those of `loglik`.
        """
        accuracy = check_options(order, True, tol)
        return posterior_at(self._prepared, params, accuracy, worker_count(workers))

    def derivatives(
        self,
        params: Parameters | ArrayLike,
        *,
        order: Order = "auto",
        tol: float | None = None,
        information: bool = True,
        workers: int | None = None,
    ) -> Derivatives:
        """Return the log-likelihood with its gradient, cluster scores and observed information.

        They are taken in the flat vector. At an integer order they are those of the value at
        that order, whose grid moves with the parameters; the information is then a central
        difference of the analytic gradient, at two more passes for each parameter.

        Parameters
        ----------
        params : Parameters or flat vector
        information : bool
            False leaves it out, which is faster.
        order, tol, workers
            As in `marginal_loglik`.
        """
        accuracy, threads = check_options(order, True, tol), worker_count(workers)
        information = flag("information", information)
        return derivatives_at(self._prepared, params, accuracy, threads, information)

    def order_study(
        self,
        params: Parameters | ArrayLike,
        *,
        orders: Sequence[int] | None = None,
        adaptive: bool = True,
        workers: int | None = None,
    ) -> OrderStudy:
        """Tabulate the log-likelihood over increasing orders, against the automatic rule.

        Parameters
        ----------
        params : Parameters or flat vector
        orders : sequence of int, optional
            Ascending. By default from 1 to 51, as far as a grid has 100,000 nodes.
        adaptive, workers
            As in `marginal_loglik`.
        """
        effects = len(self.effect_names)
        if orders is None:
            orders = [order for order in _STUDY_ORDERS if order**effects <= _STUDY_NODES]
        checked = [check_options(order, adaptive, None).order or 0 for order in orders]
        if not checked or any(low >= high for low, high in pairwise([0, *checked])):
            raise ValueError(f"orders must be one or more ascending integers, not {list(orders)}")
        # The highest goes first, so that one past the limit is refused at once.
        at_order = partial(self.loglik, params, adaptive=adaptive, workers=workers)
        results = [at_order(order=order) for order in reversed(checked)][::-1]
        reference = self.loglik(params, tol=1e-8 if effects <= 2 else None, workers=workers)
        totals = np.array([result.total for result in results])
        worst = np.array([abs(r.per_cluster - reference.per_cluster).max() for r in results])
        change, errors = np.diff(totals, prepend=np.nan), totals - reference.total
        return OrderStudy(np.array(checked), totals, change, errors, worst, reference)

    def fit(
        self,
        *,
        start: Start = None,
        fixed: Mapping[str, float] | None = None,
        order: Order = "auto",
        tol: float | None = None,
        weighting: str = "frequency",
        reml: bool = False,
        se: str | None = None,
        max_iterations: int = 200,
        workers: int | None = None,
        progress: bool | None = None,
    ) -> Fit:
        """Maximise the likelihood.

        Parameters
        ----------
        start : dict, Parameters or flat vector, optional
            A dict gives some starting values, by the names that `Fit` lists. If no maximum is
            reached from them, the default start is tried too, and the higher end is kept.
        fixed : dict, optional
            Parameters to hold at given values, by the same names.
        order : "auto" or int
            An integer maximises the adaptive rule of that order; 1 is the Laplace approximation.
        tol : float, optional
            The error allowed in the maximum of the log-likelihood. By default it is 1e-3, or 0.05
            where samples integrate, which is from five directions of the effects on, and
            for crossed groupings.
        weighting : {"frequency", "sampling"}
            What the model's weights are: numbers of copies, or inverse sampling probabilities.
            Row weights are an option of `Outcome`.
        reml : bool
            For one Gaussian outcome, maximise the restricted likelihood instead.
        se : {"information", "sandwich"}, optional
            From the observed information by default; sampling weights need the sandwich.
        max_iterations : int
            The most Newton steps from one start.
        workers : int, optional
            The most threads to use; all cores by default. The result does not depend on it.
        progress : bool, optional
            By default shown within two seconds, on a terminal or in a notebook.

        Warns
        -----
        ConvergenceWarning
            If no proper maximum was reached.
        """
        check_weighting(weighting, self.weights is not None, ("frequency", "sampling"))
        options = FitOptions(
            start, fixed, order, tol, weighting, se, max_iterations, workers, progress, reml
        )
        with Progress(options.progress) as display:
            result, problem = estimate(self._prepared, options, display)
        return Fit(warn_if_failed(result), problem)
