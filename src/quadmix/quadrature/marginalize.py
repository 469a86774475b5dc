"""Integrate the product of any factors over a mixing law."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._checks import Floats, Integers
from .._core import engine
from .._threads import share, worker_count
from .factors import Integrand, product_of
from .integrals import Integrals, integrate, report_misses
from .mixing import Component, Mixing, QuantileComponent, as_mixing
from .schemes import Options, Order, check_options, scheme_for

_BATCH = 2048  # integrals that advance in step
_ROOM = 16384  # points in one call of the factors
# A factor that broadcasts points against points by mistake is caught while that is still cheap.
_FIRST_ROOM = 1024


@dataclass(frozen=True, eq=False)
class Marginal:
    """Integrals over the effects: numbers for one integral, and arrays for a batch.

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


def marginal_fields(integrals: Integrals, single: bool) -> list[Any]:
    fields = [integrals.values, integrals.errors, integrals.converged, integrals.status_names]
    return [field.item() for field in fields] if single else fields


def marginalize(
    *log_factors: Any,
    mixing: Any,
    args: Sequence[ArrayLike] = (),
    order: Order = "auto",
    adaptive: bool = True,
    tol: float | None = None,
    workers: int | None = 1,
) -> Marginal:
    """Integrate the product of some factors over the law of the effects that they share.

    Parameters
    ----------
    *log_factors : callable or scipy.LowLevelCallable
        ``factor(b, *args)`` maps points b of shape (points, q) to logs of shape (points,), with
        -inf for zero. It gets the points of many integrals at once, each with its row of every
        argument. docs/shared-effects.md gives the signature of a compiled factor.
    mixing : Normal, Discrete, NormalMixture or frozen continuous scipy.stats distribution
    args : tuple of array_like
        With arrays, there is one integral for each row, on a grid of its own. A scalar serves for
        every row.
    order, adaptive, tol
        As in `marginal_loglik`.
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
    integrand = product_of(log_factors, rows)
    integrals = integrate_factors(
        integrand, 1 if count is None else count, law, options, worker_count(workers)
    )
    report_misses(integrals, options, "integral")
    return Marginal(*marginal_fields(integrals, count is None))


def _batch_arguments(args: Any) -> tuple[list[NDArray[Any]], int | None]:
    if not isinstance(args, tuple):
        raise TypeError(f"args must be a tuple, such as args=(y,), not a {type(args).__name__}")
    arrays = [np.asarray(arg) for arg in args]
    for k, arg in enumerate(args):
        if np.ma.is_masked(arg):
            raise ValueError(f"args[{k}] has masked values; fill them, or drop those rows")
    lengths = {len(array) for array in arrays if array.ndim}
    if len(lengths) > 1:
        raise ValueError(
            f"args have the shapes {[array.shape for array in arrays]}, but each needs one row for "
            "every integral; let the factor itself hold any data that the integrals share"
        )
    count = lengths.pop() if lengths else None
    return [array if array.ndim else np.full(count or 1, array) for array in arrays], count


def integrate_factors(
    integrand: Integrand,
    count: int,
    mixing: Mixing,
    options: Options,
    workers: int,
    posterior: bool = False,
) -> Integrals:
    """`count` integrals, and on request the posterior mean and covariance in each."""

    def over(component: Component, options: Options) -> Integrals:
        driver = _Driver(integrand, count, component, scheme_for(component, options), posterior)
        share(driver.work, driver.stop, min(workers, len(driver.waiting)))
        return driver.results

    return integrate(mixing, options, over)


class _Driver:
    """Carries nodes from the engine to the integrand, and values back."""

    def __init__(
        self,
        integrand: Integrand,
        count: int,
        component: Component,
        scheme: engine.Scheme,
        posterior: bool,
    ) -> None:
        self.integrand, self.component, self.scheme = integrand, component, scheme
        self.waiting = deque(slice(n, min(n + _BATCH, count)) for n in range(0, count, _BATCH))
        self.stopped = False
        q = len(component.mean)
        self.results = Integrals(
            np.empty(count),
            np.empty(count),
            np.empty(count, dtype=np.int8),
            means=np.zeros((count, q)) if posterior else None,
            covariances=np.zeros((count, q, q)) if posterior else None,
        )

    def stop(self) -> None:
        self.stopped = True

    def work(self, _: bool) -> None:
        # Far out in the tails a sound factor overflows or takes the log of 0. NaN is still caught.
        with np.errstate(all="ignore"):
            while not self.stopped and (part := self._take()):
                self._run(part)

    def _take(self) -> slice | None:
        with suppress(IndexError):
            return self.waiting.popleft()
        return None

    def _run(self, part: slice) -> None:
        results, size = self.results, part.stop - part.start
        moments = None if results.means is None else _Moments(size, len(self.component.mean))
        batch = engine.Batch(self.scheme, size, moments is not None)
        nodes = np.empty((_ROOM, self.component.factor.shape[1]))
        owners = np.empty(_ROOM, dtype=np.int64)
        room = _ROOM if part.start else _FIRST_ROOM
        while not self.stopped and (used := batch.propose(nodes, owners[:room])):
            effects = self.component.effects(nodes[:used])
            values = self._evaluate(effects, owners[:used] + part.start)
            weights = None if moments is None else np.zeros(used)
            batch.absorb(values, room, weights)
            if moments is not None and weights is not None:
                moments.add(effects, owners[:used], weights)
            room = _ROOM
        batch.results(results.values[part], results.errors[part], results.statuses[part])
        if moments is not None and results.means is not None and results.covariances is not None:
            results.means[part], results.covariances[part] = moments.finish()

    def _evaluate(self, effects: Floats, owners: Integers) -> Floats:
        if not isinstance(self.component, QuantileComponent):
            return self.integrand(effects, owners)
        values, known = np.full(len(effects), -np.inf), ~np.isnan(effects[:, 0])
        if known.any():
            values[known] = self.integrand(effects[known], owners[known])
        return values


class _Moments:
    """Weighted means and covariances by integral, merged round by round without cancellation."""

    def __init__(self, count: int, q: int) -> None:
        self.mass, self.mean = np.zeros(count), np.zeros((count, q))
        self.scatter = np.zeros((count, q, q))

    def add(self, points: Floats, owners: Integers, weights: Floats) -> None:
        kept = weights > 0
        points, owners, weights = points[kept], owners[kept], weights[kept]
        old_mass, old_mean = self.mass.copy(), self.mean.copy()
        np.add.at(self.mass, owners, weights)
        shares = weights / self.mass[owners]
        np.add.at(self.mean, owners, shares[:, None] * (points - old_mean[owners]))
        shifts, deviations = self.mean - old_mean, points - self.mean[owners]
        self.scatter += np.einsum("n,ni,nj->nij", old_mass, shifts, shifts)
        np.add.at(self.scatter, owners, np.einsum("n,ni,nj->nij", weights, deviations, deviations))

    def finish(self) -> tuple[Floats, Floats]:
        return self.mean, self.scatter / self.mass[:, None, None]
