"""This module defines the results of evaluating a model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._checks import Booleans, Floats
from ..quadrature.integrals import Integrals


@dataclass(frozen=True, eq=False, repr=False)
class Loglik:
    """This holds a marginal log-likelihood, with every normalising constant.

    Attributes
    ----------
    total : float
        The sum over clusters, with the model's weights if it has any.
    total_error : float
        The same sum of `error`.
    groups : ndarray
        The cluster ids, sorted. All other arrays have one entry for each.
    """

    total: float
    total_error: float
    groups: NDArray[Any]
    _integrals: Integrals = field(repr=False)

    @property
    def per_cluster(self) -> Floats:
        """Each cluster's log-likelihood."""
        return self._integrals.values

    @property
    def error(self) -> Floats:
        """The estimated absolute error of each; NaN at an integer order without `tol`."""
        return self._integrals.errors

    @property
    def converged(self) -> Booleans:
        """Whether each was checked and found within `tol`."""
        return self._integrals.converged

    @property
    def status(self) -> NDArray[np.str_]:
        """The word "converged", or the reason why not; see docs/accuracy.md."""
        return self._integrals.status_names

    def __repr__(self) -> str:
        heading = f"{type(self).__name__}: {self.total:.10g} over {len(self.groups):,} clusters"
        if np.isnan(self.total_error):
            return f"<{heading}, error not estimated>"
        missed = np.count_nonzero(~self.converged)
        return (
            f"<{heading}, error {self.total_error:.1e}{f', {missed:,} missed tol' * bool(missed)}>"
        )


class _WithCovariances:
    """This gives the SDs of a result that has covariance matrices."""

    cov: Floats

    @property
    def sd(self) -> Floats:
        """The posterior standard deviations, of shape (clusters, q)."""
        variances: Floats = self.cov.diagonal(axis1=1, axis2=2).clip(min=0)
        return np.sqrt(variances)


@dataclass(frozen=True, eq=False)
class InnerPosterior(_WithCovariances):
    """This holds the posterior of the inner of two levels, whose `groups` are pairs of ids.

    `mean` and `cov` have the outer effects integrated out; `mode` is given their mode.
    """

    groups: NDArray[Any]
    mode: Floats
    mean: Floats
    cov: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Loglik, _WithCovariances):
    """This holds the law of each cluster's effects given its rows, beside the log-likelihood.

    Attributes
    ----------
    mode, mean : ndarray of shape (clusters, q)
    cov : ndarray of shape (clusters, q, q)
        At order 1, the inverse curvature at the mode.
    inner : InnerPosterior or None
        With nested levels the fields above are of the outer effects, and this of the inner ones.
    """

    mode: Floats
    mean: Floats
    cov: Floats
    inner: InnerPosterior | None


@dataclass(frozen=True, eq=False, repr=False)
class Derivatives(Loglik):
    """This holds derivatives of the log-likelihood in the model's flat vector, beside its value.

    Attributes
    ----------
    names : tuple of str
        The names of the vector's P entries.
    gradient : ndarray of shape (P,)
        The gradient of `total`.
    scores : ndarray of shape (clusters, P)
        The gradient of each cluster's log-likelihood, without weights.
    information : ndarray of shape (P, P), or None
        The observed information: minus the second derivatives of `total`.
    """

    names: tuple[str, ...]
    gradient: Floats
    scores: Floats
    information: Floats | None


@dataclass(frozen=True, eq=False)
class OrderStudy:
    """This holds the log-likelihood at increasing orders. Printing it gives a table.

    Attributes
    ----------
    orders : ndarray of int
    loglik : ndarray
    change : ndarray
        The change from the order before; NaN for the first.
    error : ndarray
        The signed difference from `reference`.
    worst_cluster_error : ndarray
        The largest difference from `reference` in any one cluster.
    reference : Loglik
        The result of ``order="auto"``.
    """

    orders: NDArray[np.int64]
    loglik: Floats
    change: Floats
    error: Floats
    worst_cluster_error: Floats
    reference: Loglik

    def __repr__(self) -> str:
        row, best = "{:>5} {:>17} {:>10} {:>10} {:>14}".format, self.reference
        lines = [row("order", "log-likelihood", "change", "error", "worst cluster")]
        for k, order in enumerate(self.orders):
            change = f"{self.change[k]:+.1e}" if k else ""
            errors = f"{self.error[k]:+.1e}", f"{self.worst_cluster_error[k]:.1e}"
            lines.append(row(order, f"{self.loglik[k]:.7f}", change, *errors))
        errors = f"{best.total_error:.1e}", f"{best.error.max():.1e}"
        return "\n".join([*lines, row("auto", f"{best.total:.7f}", "", *errors)])
