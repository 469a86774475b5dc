"""The user's log factors: how they are called, and what is accepted from them."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import LowLevelCallable

from .._checks import Floats, Integers, numeric
from .._core.callbacks import call_factor

SIGNATURE = "int (int, int, double *, int, double *, double *, void *)"
Integrand = Callable[[Floats, Integers], Floats]
"""From points (count, q), and the integral that each belongs to, to log values (count,)."""


def product_of(factors: Sequence[Any], args: Sequence[NDArray[Any]]) -> Integrand:
    """The log of the product of the factors, each called with the points and their rows of args."""
    names = [f"factor {k} ({_name(factor)})" for k, factor in enumerate(factors)]
    calls = [_as_function(factor, name) for factor, name in zip(factors, names, strict=True)]

    def integrand(effects: Floats, owners: Integers) -> Floats:
        rows = [np.take(arg, owners, axis=0) for arg in args]
        for shared in (effects, *rows):  # the next factor gets them too
            shared.flags.writeable = False
        total = np.zeros(len(effects))
        for call, name in zip(calls, names, strict=True):
            try:
                values = call(effects, *rows)
            except Exception as error:
                error.add_note(f"quadmix called {name} with points of shape {effects.shape}.")
                raise
            total += log_values(name, values, effects, owners)[:, 0]
        return total

    return integrand


def log_values(
    name: str, returned: Any, effects: Floats, owners: Integers, terms: int = 1
) -> Floats:
    """What a factor returned, checked, as an array (points, 1) or (points, terms)."""
    values, count = numeric(f"the result of {name}", returned), len(effects)
    if values.shape not in ((count,), (count, 1), (count, terms)):
        raise ValueError(
            f"{name} returned shape {values.shape} for points of shape {effects.shape}, but must "
            f"return ({count},){f' or {(count, terms)}' * (terms > 1)}. The points are rows, so "
            "the first effect is b[:, 0]."
        )
    if values.dtype.kind == "b":
        raise TypeError(f"{name} returned booleans, but must return logs: 0 for 1, and -inf for 0")
    values = values.reshape(count, -1)
    if not values.max() < np.inf:
        point, term = np.argwhere(~(values < np.inf))[0]
        raise ValueError(
            f"{name} returned {values[point, term]} at b = {effects[point].tolist()} in integral "
            f"{owners[point]}. A log factor must be finite, or -inf for zero, also far out in the "
            "tails: compute it in logs."
        )
    return values


def _name(factor: Any) -> str:
    return str(getattr(factor, "__name__", type(factor).__name__))


def _as_function(factor: Any, name: str) -> Any:
    if not isinstance(factor, LowLevelCallable):
        if not callable(factor):
            raise TypeError(
                f"{name} must be a function or a scipy.LowLevelCallable; pass the law as mixing="
            )
        return factor
    if re.sub(r"\bconst\b|\s", "", factor.signature) != SIGNATURE.replace(" ", ""):
        raise TypeError(
            f"{name} has the signature {factor.signature!r}, but needs {SIGNATURE!r}: points, "
            "effects, b, arguments, args, out, user data"
        )
    capsule = tuple.__getitem__(factor, 0)

    def call(effects: Floats, *rows: NDArray[Any]) -> Floats:
        count = len(effects)
        columns = [numeric("args", row).reshape(count, -1) for row in rows]
        table = np.concatenate([np.empty((count, 0)), *columns], axis=1)
        out = np.full(count, np.nan)  # so that a factor that fails without saying so is caught
        if status := call_factor(
            capsule, np.ascontiguousarray(effects), np.ascontiguousarray(table), out
        ):
            raise RuntimeError(f"{name} returned the status {status}; 0 means success")
        return out

    return call
