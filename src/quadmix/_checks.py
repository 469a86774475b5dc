"""Turn arguments into clean values, or say what is wrong with them."""

import math
import numbers
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Booleans = NDArray[np.bool_]
_Array = TypeVar("_Array", bound=NDArray[Any])


def read_only(array: _Array) -> _Array:
    array.flags.writeable = False
    return array


def aligned(array: _Array) -> _Array:
    """Compiled code needs whole words, which packed records and Dask's messages may not have."""
    return array if array.flags.aligned else array.copy()


def is_missing(value: Any) -> bool:
    """None, NaN, NaT or pandas' NA, whose comparisons are not booleans."""
    if isinstance(value, tuple):
        return any(map(is_missing, value))
    same = value == value
    return value is None or not (same is True or same is np.True_)


def _place(shape: tuple[int, ...], flat_index: int) -> str:
    index = tuple(map(int, np.unravel_index(flat_index, shape)))
    if len(index) == 2:
        return f" in row {index[0]}, column {index[1]}"
    return f" in row {index[0]}" if len(index) == 1 else f" at {index}" if index else ""


def require(valid: Any, name: str, values: NDArray[Any], rule: str) -> None:
    """Name the first entry of `values` that breaks a rule."""
    if not valid.all():
        first = int(np.argmin(np.broadcast_to(valid, values.shape)))
        raise ValueError(f"{name} is {values.flat[first]}{_place(values.shape, first)}, but {rule}")


def numeric(name: str, value: ArrayLike) -> NDArray[Any]:
    """An array of booleans, integers or floats, with NaN for what is missing. May share memory."""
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
            raise TypeError(
                f"{name} holds {item!r:.60}{_place(array.shape, index)}; convert it to real numbers"
            )
    return result


def finite(name: str, value: ArrayLike) -> Floats:
    """Finite doubles of any shape. May share memory with `value`."""
    array = numeric(name, value)
    # For a few numbers Python's sum is several times faster than NumPy's test.
    few_and_finite = array.size <= 32 and math.isfinite(sum(array.ravel().tolist()))
    if not few_and_finite and array.dtype.kind == "f":
        require(np.isfinite(array), name, array, "it must be finite; remove or replace the value")
    return array.astype(np.float64, copy=False)


def vector(name: str, value: ArrayLike, length: int, each: str) -> Floats:
    """A finite vector of known length; `each` says what an entry stands for."""
    array = finite(name, value)
    if array.shape == (length,):
        return array
    if array.size != length or array.squeeze().ndim > 1:
        raise ValueError(
            f"{name} has shape {array.shape}, but needs one entry for each {each} ({length})"
        )
    return array.reshape(length)


def by_row(name: str, value: ArrayLike, rows: int) -> Floats:
    """One finite number for each row, given as such or as one number for all."""
    array = finite(name, value)
    return np.full(rows, array) if array.ndim == 0 else vector(name, array, rows, "row")


def columns(name: str, value: ArrayLike, rows: int) -> Floats:
    """A finite matrix with a known number of rows; a vector is one column."""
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
    """An integer from 1 up."""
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
        raise ValueError(
            f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r:.60}"
        )
    return value


class Immutable:
    """Refuses assignment, so that an instance can be shared between threads."""

    def _set(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(
            f"{type(self).__name__} is immutable; build a new one to change {name}"
        )

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)
