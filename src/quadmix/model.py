"""The prepared model, and fitting it."""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from .estimation.fitting import check_weighting, estimate, fit_settings, warn_if_failed
from .likelihood.likelihood import Likelihood
from .likelihood.parameters import Parameters
from .prediction.fit import Fit
from .quadrature.schemes import Order

Start = Mapping[str, float] | Parameters | ArrayLike | None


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
            A dict gives some starting values, by the names that `Fit` lists. If no maximum is
            reached from them, the default start is tried too, and the higher end is kept.
        fixed : dict, optional
            Parameters to hold at given values, by the same names.
        order : "auto" or int
            An integer maximises the adaptive rule of that order; 1 is the Laplace approximation.
        tol : float
            The error allowed in the maximum of the log-likelihood.
        weighting : {"frequency", "sampling"}
            What the model's weights are: numbers of copies, or inverse sampling probabilities.
            Row weights are an option of `Outcome`.
        se : {"information", "sandwich"}, optional
            From the observed information by default; sampling weights need the sandwich.
        max_iterations : int
            The most Newton steps from one start.
        workers : int, optional
            The most threads to use; all cores by default. The result does not depend on it.
        progress : bool, optional
            By default shown after two seconds, on a terminal or in a notebook.

        Warns
        -----
        ConvergenceWarning
            If no proper maximum was reached.
        """
        check_weighting(weighting, self.weights is not None, ("frequency", "sampling"))
        settings = fit_settings(weighting == "sampling", order, tol, se, max_iterations, workers)
        record, estimator = estimate(self, settings, start, fixed, progress)
        warn_if_failed(record)
        return Fit(record, estimator)
