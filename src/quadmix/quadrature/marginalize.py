"""This module integrates the product of any factors over a mixing law."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._checks import flag
from .._threads import worker_count
from .batches import integrate_factors
from .factors import RAGGED_REMEDY, raggedness, terms_of
from .integrals import Integrals, check_integrals
from .schemes import Order, check_options
from .scipy_laws import as_mixing


@dataclass(frozen=True, eq=False)
class Marginal:
    """This holds integrals over the effects: numbers for one integral, and arrays for a batch.

    Attributes
    ----------
    log_value
    error
        The estimated absolute error of `log_value`, and so the relative error of `value`. NaN at
        an integer order without `tol`.
    converged
        Whether it was checked and found within `tol`.
    status
        "converged", or the reason why not; see docs/accuracy.md.
    """

    log_value: Any
    error: Any
    converged: Any
    status: Any

    @property
    def value(self) -> Any:
        """The integral itself, which may underflow to 0."""
        with np.errstate(under="ignore"):
            return np.exp(self.log_value)


def marginal_fields(integrals: Integrals, single: bool) -> tuple[Any, Any, Any, Any]:
    """Give the fields of a Marginal, as numbers if there is a `single` integral."""
    fields = integrals.values, integrals.errors, integrals.converged, integrals.status_names
    values, errors, converged, statuses = (field.item() if single else field for field in fields)
    return values, errors, converged, statuses


def marginalize(
    *log_factors: Any,
    mixing: Any,
    args: Sequence[ArrayLike] = (),
    order: Order = "auto",
    adaptive: bool = True,
    tol: float | None = None,
    smooth: bool = False,
    workers: int | None = 1,
) -> Marginal:
    """Integrate the product of some factors over the law of the effects that they share.

    Parameters
    ----------
    *log_factors : callable or scipy.LowLevelCallable
        ``factor(b, *args)`` maps points b of shape (points, q) to logs of shape (points,), with
        -inf for zero. It gets the points of many integrals at once, each with its row of every
        argument. docs/shared-effects.md gives the signature of a compiled factor.
    mixing : Normal, Discrete, NormalMixture or a univariate scipy.stats distribution
        Such as ``stats.t(4)`` or ``stats.Normal()``.
    args : tuple of array_like
        With arrays, there is one integral for each row, on a grid of its own. A scalar serves for
        every row. No row's result depends on the others.
    order, adaptive, tol
        As in `marginal_loglik`.
    smooth : bool
        True is your word that the factors have no spike, kink or jump. It skips the scan for
        them, which is most of the work on a smooth integral.
    workers : int or None
        The most threads that may call the factors at once; None is all cores.

    Warns
    -----
    QuadratureWarning
        If some integral is not known to be within `tol`.

    Examples
    --------
    >>> import quadmix as qm
    >>> from scipy.stats import norm
    >>> def log_f(b, y):
    ...     return norm.logpdf(y, loc=b[:, 0])
    >>> result = qm.marginalize(log_f, mixing=qm.Normal(0, 1), args=([0.0, 45.0],))
    >>> print(result.log_value.round(5), result.converged)
    [  -1.26551 -507.51551] [ True  True]
    """
    options, law = check_options(order, adaptive, tol), as_mixing(mixing)
    if not log_factors:
        raise TypeError("marginalize needs at least one log factor")
    rows, count = _batch_arguments(args)
    integrals = integrate_factors(
        terms_of(log_factors, rows),
        1 if count is None else count,
        law,
        options,
        worker_count(workers),
        smooth=flag("smooth", smooth),
    )
    check_integrals(integrals, options, "integral")
    return Marginal(*marginal_fields(integrals, count is None))


def _batch_arguments(args: Any) -> tuple[list[NDArray[Any]], int | None]:
    if not isinstance(args, tuple):
        raise TypeError(f"args must be a tuple, such as args=(y,), not a {type(args).__name__}")
    arrays = [_argument(f"args[{k}]", arg) for k, arg in enumerate(args)]
    lengths = {len(array) for array in arrays if array.ndim}
    if len(lengths) > 1:
        raise ValueError(
            f"args have the shapes {[array.shape for array in arrays]}, but each needs one row for "
            "every integral. Let the factor itself hold any data that the integrals share. If the "
            f"integrals have different numbers of observations, {RAGGED_REMEDY}"
        )
    count = lengths.pop() if lengths else None
    return [array if array.ndim else np.full(count or 1, array) for array in arrays], count


def _argument(name: str, arg: Any) -> NDArray[Any]:
    if np.ma.is_masked(arg):
        raise ValueError(f"{name} has masked values; fill them, or drop those rows")
    try:
        return np.asarray(arg)
    except ValueError as error:
        raise ValueError(raggedness(name, arg) or f"{name} is not an array: {error}") from None
