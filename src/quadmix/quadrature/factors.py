"""This module calls a user's log factors, and checks what they return.

A factor is one of the functions whose product is integrated over the effects.
"""

import ctypes
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import LowLevelCallable

from .._checks import Floats, Integers, numeric
from .._core.callbacks import call_factor

SIGNATURE = "int (int, int, double *, int, double *, double *, void *)"
RAGGED_REMEDY = (
    "pad the rows to one length and pass a mask of the real entries as another argument, or pass "
    "row numbers and let the factor look up the data"
)
Integrand = Callable[[Floats, Integers], Floats]
"""This maps points (count, q), and the integral that owns each, to log values (count,)."""
Terms = Callable[[Floats, Integers], dict[str, Floats]]
"""This does so for each factor, by its name. The values may still hold NaN or +inf."""


def terms_of(factors: Sequence[Any], args: Sequence[NDArray[Any]]) -> Terms:
    """Give a function that calls each factor with the points and with their rows of `args`."""
    names = [f"factor {k} ({_name(factor)})" for k, factor in enumerate(factors)]
    calls = [_as_function(factor, name) for factor, name in zip(factors, names, strict=True)]

    def terms(effects: Floats, owners: Integers) -> dict[str, Floats]:
        rows = [arg.take(owners, axis=0) for arg in args]
        for shared in (effects, *rows):  # The next factor gets them too.
            shared.flags.writeable = False
        logs = {}
        for call, name in zip(calls, names, strict=True):
            try:
                # This is copied, since the factors may all return their values in one buffer.
                logs[name] = log_values(name, call(effects, *rows), effects)[:, 0].copy()
            except Exception as error:
                error.add_note(f"quadmix called {name} with points of shape {effects.shape}.")
                # An array of arrays suits a factor that loops, so it is suspect only on failure.
                for k, arg in enumerate(args):
                    if arg.dtype == object and (cause := raggedness(f"args[{k}]", arg)):
                        error.add_note(cause)
                raise
        return logs

    return terms


def raggedness(name: str, rows: Any) -> str | None:
    """Give what to tell the user if the rows of an argument differ in shape."""
    first = None
    for index, row in enumerate(rows):
        try:
            shape = np.shape(row)
        except ValueError:
            return raggedness(f"{name}[{index}]", row)
        if index == 0:
            first = shape
        elif shape != first:
            return (
                f"{name} is ragged: row 0 has shape {first}, and row {index} has shape {shape}. "
                f"To give the integrals different numbers of observations, {RAGGED_REMEDY}"
            )
    return None


def total_of(terms: dict[str, Floats], count: int) -> Floats:
    total = np.zeros(count)
    for values in terms.values():
        total += values
    return total


def require_defined(terms: dict[str, Floats], effects: Floats, owners: Integers) -> None:
    """Name the first factor that is NaN or +inf at one of the points."""
    for name, values in {**terms, "the sum of the factors": total_of(terms, len(effects))}.items():
        for point in np.flatnonzero(~(values < np.inf)):
            raise ValueError(
                f"{name} returned {values[point]} at b = {effects[point].tolist()} in integral "
                f"{owners[point]}. Wherever the mixing law or the integrand has mass, a log factor "
                "must be finite, or -inf for zero: compute it in logs."
            )


def log_values(name: str, returned: Any, effects: Floats, terms: int = 1) -> Floats:
    """Check the type and shape of what a factor returned. Give (points, 1) or (points, terms)."""
    values, count = numeric(f"the result of {name}", returned), len(effects)
    if values.shape not in ((count,), (count, 1), (count, terms)):
        raise ValueError(
            f"{name} returned shape {values.shape} for points of shape {effects.shape}, but must "
            f"return ({count},){f' or {(count, terms)}' * (terms > 1)}. The points are rows, so "
            "the first effect is b[:, 0]."
        )
    if values.dtype.kind == "b":
        raise TypeError(f"{name} returned booleans, but must return logs: 0 for 1, and -inf for 0")
    return values.reshape(count, -1)


def _name(factor: Any) -> str:
    return str(getattr(factor, "__name__", type(factor).__name__))


def _plain_types(signature: str) -> list[str]:
    """Split a C signature into words and marks, with "int" for every name that an int has here.

    On Windows a long is an int, and ctypes and Numba call an int by that name.
    """
    integers = {"int32_t": ctypes.c_int32, "long": ctypes.c_long}
    ints = {name for name, c in integers.items() if ctypes.sizeof(c) == ctypes.sizeof(ctypes.c_int)}
    words = re.findall(r"\w+|\S", signature)
    return ["int" if word in ints else word for word in words if word != "const"]


def _as_function(factor: Any, name: str) -> Any:
    if not isinstance(factor, LowLevelCallable):
        if not callable(factor):
            raise TypeError(
                f"{name} must be a function or a scipy.LowLevelCallable; pass the law as mixing="
            )
        return factor
    if _plain_types(factor.signature) != _plain_types(SIGNATURE):
        raise TypeError(
            f"{name} has the signature {factor.signature!r}, but needs {SIGNATURE!r}: points, "
            "effects, b, arguments, args, out, user data"
        )
    capsule = tuple.__getitem__(factor, 0)

    def call(effects: Floats, *rows: NDArray[Any]) -> Floats:
        count = len(effects)
        columns = [numeric("args", row).reshape(count, -1) for row in rows]
        table = np.concatenate([np.empty((count, 0)), *columns], axis=1)
        out = np.full(count, np.nan)  # This catches a factor that fails without saying so.
        if status := call_factor(
            capsule, np.ascontiguousarray(effects), np.ascontiguousarray(table), out
        ):
            raise RuntimeError(f"{name} returned the status {status}; 0 means success")
        return out

    return call
