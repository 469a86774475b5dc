"""This module evaluates the marginal likelihood of a mixed model in one call."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from .likelihood.arrays import known_outcome
from .likelihood.results import Loglik, OrderStudy
from .model import Model
from .quadrature.schemes import Order
from .spec.parameters import Parameters


def marginal_loglik(
    y: ArrayLike,
    eta: ArrayLike,
    z: ArrayLike | None,
    groups: Any,
    cov: ArrayLike,
    *,
    family: str = "bernoulli",
    link: str | None = None,
    trials: ArrayLike | None = None,
    dispersion: float | Mapping[str, float] | None = None,
    zero_probability: ArrayLike | None = None,
    thresholds: ArrayLike | None = None,
    inner_groups: Any = None,
    inner_z: ArrayLike | None = None,
    order: Order = "auto",
    adaptive: bool = True,
    tol: float | None = None,
    workers: int | None = None,
) -> Loglik:
    """Integrate normal random effects out of the likelihood of clustered responses.

    The linear predictor of a row is ``eta + z . b``, where b ~ N(0, cov) is shared by the rows of
    its cluster. To evaluate the same data many times, prepare a `Model`.

    Parameters
    ----------
    y : array_like of shape (rows,)
    eta : float or array_like of shape (rows,)
        The fixed part of the linear predictor, offsets included.
    z : array_like of shape (rows, q), or None
        The columns of the random effects; None is a random intercept.
    groups : array_like of shape (rows,)
        The cluster of each row: integers, text, dates or tuples, in any order.
    cov : float or array_like of shape (q, q)
        The covariance of the effects, which may be singular; for one effect, the variance.
    family, link : str
        See docs/likelihood.md for the families, their links and their options.
    trials : int or array_like, optional
        For the binomial family.
    dispersion : float or dict, optional
        The family's own parameter, such as sigma; or a dict of them, if it has several.
    zero_probability : float or array_like, optional
        For the zero-inflated families.
    thresholds : array_like, optional
        For the ordinal family.
    inner_groups, inner_z : array_like, optional
        A second, nested level, as in `Outcome`. `cov` is then block diagonal, outer effects first.
    order : "auto" or int
        "auto" chooses a rule for each cluster to meet `tol`. An integer is that Gauss-Hermite rule
        on each axis; 1 is the Laplace approximation.
    adaptive : bool
        False places the rule on the law of the effects, not at the mode. It needs an integer order.
    tol : float, optional
        The absolute error allowed in each cluster's log-likelihood; for "auto" it is 1e-6, or 1e-3
        where Sobol points integrate. With an integer order, giving it has the error measured
        against the automatic rule.
    workers : int, optional
        The most threads to use; all cores by default. The result does not depend on it.

    Warns
    -----
    QuadratureWarning
        If some cluster is not known to be within `tol`.

    Examples
    --------
    >>> import quadmix as qm
    >>> result = qm.marginal_loglik([0, 1, 1, 1], 0.5, None, ["a", "a", "b", "b"], cov=4.0)
    >>> print(result.groups, result.per_cluster.round(5), result.converged)
    ['a' 'b'] [-1.90641 -0.85184] [ True  True]
    """
    options: Any = {"family": family, "link": link, "trials": trials, "dispersion": dispersion}
    options |= {"zero_probability": zero_probability, "thresholds": thresholds}
    options |= {"inner_groups": inner_groups, "inner_z": inner_z}
    outcome, fields = known_outcome(y, eta, z, groups, **options)
    return Model(outcome).loglik(
        Parameters(cov=cov, **fields), order=order, adaptive=adaptive, tol=tol, workers=workers
    )


def order_study(
    y: ArrayLike,
    eta: ArrayLike,
    z: ArrayLike | None,
    groups: Any,
    cov: ArrayLike,
    *,
    orders: Sequence[int] | None = None,
    adaptive: bool = True,
    workers: int | None = None,
    **family: Any,
) -> OrderStudy:
    """Tabulate the marginal log-likelihood over increasing orders, with the changes and errors.

    `orders` is as in `Model.order_study`. The other arguments, the family and its options among
    them, are those of `marginal_loglik`.
    """
    outcome, fields = known_outcome(y, eta, z, groups, **family)
    return Model(outcome).order_study(
        Parameters(cov=cov, **fields), orders=orders, adaptive=adaptive, workers=workers
    )
