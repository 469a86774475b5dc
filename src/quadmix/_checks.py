"""This module turns arguments into clean values, or says what is wrong with them."""

import math
import numbers
from collections.abc import Iterable
from typing import Any, SupportsInt, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Booleans = NDArray[np.bool_]
_Array = TypeVar("_Array", bound=NDArray[Any])


class _AboutOneRow(Exception):
    """The message is `before`, then the number of a `row`, then `after`.

    They are kept apart so that a caller who has selected or reordered rows can correct the number.
    """

    def __init__(self, before: str, row: SupportsInt, after: str) -> None:
        self.before, self.row, self.after = self.args = before, int(row), after

    def __str__(self) -> str:
        return f"{self.before}{self.row}{self.after}"


class RowError(_AboutOneRow, ValueError):
    """A RowError is a ValueError that names one row of the data."""


class RowTypeError(_AboutOneRow, TypeError):
    """A RowTypeError is a TypeError that names one row of the data."""


def read_only(array: _Array) -> _Array:
    array.flags.writeable = False
    return array


def aligned(array: _Array) -> _Array:
    """Copy an array that is not aligned in memory, since compiled code cannot read it.

    Such arrays come from packed records and from Dask's messages.
    """
    return array if array.flags.aligned else array.copy()


def is_missing(value: Any) -> bool:
    """Return whether a value is None, NaN, NaT or pandas' NA, or a tuple that holds one."""
    if isinstance(value, tuple):
        return any(map(is_missing, value))
    same = value == value  # For NA this is not a boolean.
    return value is None or not (same is True or same is np.True_)


def _error_at(
    kind: type[Exception], before: str, shape: tuple[int, ...], flat_index: int, after: str
) -> Exception:
    """Return a ValueError or a TypeError with the place of an array's entry in its message."""
    index = tuple(map(int, np.unravel_index(flat_index, shape)))
    if len(index) not in (1, 2):
        return kind(f"{before} at {index}{after}" if index else before + after)
    after = f", column {index[1]}{after}" if index[1:] else after
    return (RowTypeError if kind is TypeError else RowError)(f"{before} in row ", index[0], after)


def require(valid: Any, name: str, values: NDArray[Any], rule: str) -> None:
    """Refuse the first entry of `values` that is not `valid`, saying which `rule` it breaks."""
    if not valid.all():
        first = int(np.argmin(np.broadcast_to(valid, values.shape)))
        problem = f"{name} is {values.flat[first]}"
        raise _error_at(ValueError, problem, values.shape, first, f", but {rule}")


def numeric(name: str, value: ArrayLike) -> NDArray[Any]:
    """Return booleans, integers or floats, with NaN for what is missing. It may not be a copy."""
    if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(value), np.nan, numeric(name, value.data))
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind in "biuf":
        return aligned(array)
    if array.dtype != object:
        raise TypeError(f"{name} holds {array.dtype} values; convert it to real numbers")
    result = np.empty(array.shape)
    for index, item in enumerate(array.flat):
        if isinstance(item, numbers.Number | np.bool_) and not isinstance(item, complex):
            result.flat[index] = item
        elif np.ndim(item) == 0 and is_missing(item):
            result.flat[index] = np.nan
        else:
            problem = f"{name} holds {item!r:.60}"
            raise _error_at(TypeError, problem, array.shape, index, "; convert it to real numbers")
    return result


def finite(name: str, value: ArrayLike) -> Floats:
    """Return finite doubles of any shape, which may share memory with `value`."""
    array = numeric(name, value)
    # For a few numbers Python's sum is several times faster than NumPy's test.
    few_and_finite = array.size <= 32 and math.isfinite(sum(array.ravel().tolist()))
    if not few_and_finite and array.dtype.kind == "f":
        require(np.isfinite(array), name, array, "it must be finite; remove or replace the value")
    return array.astype(np.float64, copy=False)


def vector(name: str, value: ArrayLike, length: int, each: str) -> Floats:
    """Return a finite vector of known length. `each` says what an entry stands for."""
    array = finite(name, value)
    if array.shape == (length,):
        return array
    if array.size != length or array.squeeze().ndim > 1:
        raise ValueError(
            f"{name} has shape {array.shape}, but needs one entry for each {each} ({length})"
        )
    return array.reshape(length)


def by_row(name: str, value: ArrayLike, rows: int) -> Floats:
    """Return one finite number for each row, given as such or as one number for all."""
    array = finite(name, value)
    return np.full(rows, array) if array.ndim == 0 else vector(name, array, rows, "row")


def columns(name: str, value: ArrayLike, rows: int) -> Floats:
    """Return a finite matrix with a known number of rows. A vector counts as one column."""
    array = finite(name, value)
    if array.ndim not in (1, 2) or len(array) != rows:
        raise ValueError(f"{name} has shape {array.shape}, but needs {rows} rows, as many as y")
    return array[:, None] if array.ndim == 1 else array


def real_number(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be one number, not {value!r:.60}")
    if not low <= float(value) <= high:
        raise ValueError(f"{name} must be between {low:g} and {high:g}, not {value}")
    return float(value)


def whole_number(name: str, value: Any, most: int | None = None) -> int:
    """Return an integer that is at least 1, and no more than `most`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be an integer, not {value!r:.60}")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, not {value}")
    if most is not None and value > most:
        raise ValueError(f"{name} is {value:,}, past the limit of {most:,}; use a smaller one")
    return int(value)


def generator(rng: Any) -> np.random.Generator:
    if isinstance(rng, bool) or not isinstance(rng, np.random.Generator | int | np.integer):
        raise TypeError(f"rng must be a numpy.random.Generator or a seed, not {rng!r:.60}")
    return np.random.default_rng(rng)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r:.60}")
    return bool(value)


def one_of(name: str, value: Any, choices: Iterable[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(not_one_of(name, value, choices))
    return value


def not_one_of(name: str, value: Any, choices: Iterable[str]) -> str:
    return f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r:.60}"


class Immutable:
    """An Immutable refuses assignment, so that it can be shared between threads."""

    def _set(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(
            f"{type(self).__name__} is immutable; build a new one to change {name}"
        )

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)
