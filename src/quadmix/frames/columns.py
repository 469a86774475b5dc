"""This module reads the columns of a data frame or a dict into NumPy arrays.

It is the only place that indexes the user's data. pandas frames and dicts are read directly, and
any other frame through narwhals.
"""

from __future__ import annotations

import contextlib
import difflib
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._checks import Booleans, Floats, Integers, RowError, aligned
from .._core.grouping import run_offsets
from ..data.clusters import number_ids, python_scalar

Kind = Literal["numeric", "boolean", "text", "categorical"]

_WIDEST_DTYPE = {"f": np.float64, "i": np.int64, "u": np.uint64, "b": np.bool_}
_DTYPE_OF_CONTENT = {"floating": np.float64, "integer": np.int64, "boolean": np.bool_}


@dataclass(frozen=True, eq=False)
class Column:
    """A Column holds one column of the data.

    The `values` of a text or categorical column are positions in `labels`, and `ordered` says that
    the user chose the order of those. Integers stay integers, because float64 would merge long ids.
    For the same reason, where decimals or numbers of several types have become floats or text,
    `exact` has the same rows with the user's own numbers as labels.
    """

    name: str
    kind: Kind
    values: NDArray[Any]
    labels: NDArray[Any] | None = None
    ordered: bool = False
    exact: Column | None = None

    def take(self, rows: Integers) -> Column:
        exact = self.exact and self.exact.take(rows)
        return Column(self.name, self.kind, self.values[rows], self.labels, self.ordered, exact)

    def plain(self) -> NDArray[Any]:
        """Return the values, with labels in place of their codes."""
        return self.values if self.labels is None else self.labels[self.values]

    def value_at(self, index: int) -> Any:
        return self.plain().item(index)


class TooFewValues(ValueError):
    """This error says that the rows lack a level or a value that the model needs."""

    def after_dropping(self, dropped: int, missing: Mapping[str, int]) -> TooFewValues:
        """Return the error with a hint that the dropped rows may have had what is lacking."""
        if not dropped:
            return self
        return TooFewValues(
            f"{str(self).removesuffix('.')}. But first check the rows that were dropped for a "
            f"missing value, {dropped:,} in all ({_by_column(missing)}): if they have what is "
            "lacking, fill them in, or leave the incomplete column out of the model."
        )


@dataclass(frozen=True, eq=False)
class Table:
    """A Table holds some columns of the user's data, for the rows that have no missing value.

    `rows` gives the position of each of those in the user's data, and `dropped` counts the others.
    `missing` counts the missing values in each column.
    """

    columns: Mapping[str, Column]
    rows: Integers
    dropped: int
    missing: Mapping[str, int] = field(default_factory=dict)

    def too_few_values(self, message: str) -> TooFewValues:
        return TooFewValues(message).after_dropping(self.dropped, self.missing)

    def in_place(self, values: Floats, filler: float) -> Floats:
        """Put values for these rows at their positions in the user's data, and `filler` between."""
        if not self.dropped:
            return values
        whole = np.full((len(values) + self.dropped, *values.shape[1:]), filler)
        whole[self.rows] = values
        return whole

    def require_finite(self, values: NDArray[Any], subject: str) -> None:
        """Refuse a vector, or an array (rows, columns), that holds an infinity or NaN."""
        finite = np.isfinite(values)
        if not finite.all():
            index = finite.T.argmin()  # The search goes down one column after another.
            raise RowError(
                f"{subject} is {values.T.flat[index]} at row ",
                self.rows[index % len(values)],
                " (counting from 0). Every value must be finite: correct or remove that row, or "
                "change the formula.",
            )

    def numbers(self, name: str) -> Floats:
        """Return a column as finite float64, which may share memory with the user's data."""
        column = self.columns[name]
        if column.labels is not None:
            raise TypeError(
                f"Column {name!r} must be numeric here, but it holds {column.kind} values "
                f"such as {column.value_at(0)!r}. Convert it to numbers."
            )
        self._require_finite_column(column)
        try:
            return column.values.astype(np.float64, copy=False)
        except OverflowError:
            raise ValueError(f"Column {name!r} has an integer beyond 1e308. Rescale it.") from None

    def categories(self, column: Column) -> tuple[Integers, NDArray[Any]]:
        """Return a column as codes from 0, and the labels that occur."""
        self._require_finite_column(column)
        if column.labels is None:
            # Rows usually come in the order of their ids, which then need no hashing.
            integers = column.values.dtype == np.int64 and len(column.values)
            if integers and (starts := run_offsets(aligned(column.values))) is not None:
                numbers = np.arange(len(starts) - 1, dtype=np.int64)
                return numbers.repeat(np.diff(starts)), column.values[starts[:-1]]
            codes, labels = pd.factorize(column.values, sort=True)
            return codes.astype(np.int64, copy=False), labels
        codes = column.values.astype(np.int64)
        occurs = np.bincount(codes, minlength=len(column.labels)) > 0
        if not occurs.all():
            codes = (np.cumsum(occurs, dtype=np.int64) - 1)[codes]
        return codes, column.labels[occurs]

    def exact_categories(self, column: Column) -> tuple[Integers, NDArray[Any]]:
        """Return the same as `categories`, but with no number rounded or written as text."""
        if column.exact is None:
            return self.categories(column)
        self._require_finite_column(column)
        codes, labels = self.categories(column.exact)
        merged, distinct = number_ids(labels)
        return merged[codes], _simplest_numbers(distinct)

    def _require_finite_column(self, column: Column) -> None:
        if column.values.dtype.kind == "f":
            self.require_finite(column.values, f"Column {column.name!r}")


def _simplest_numbers(numbers: list[Any]) -> NDArray[Any]:
    """Return the values with whole numbers as integers, and as int64 if all of them fit."""
    simplest = [int(each) if abs(each) < 1e308 and each == int(each) else each for each in numbers]
    all_fit = all(type(each) is int and abs(each) < 2**63 for each in simplest)
    return np.array(simplest, dtype=np.int64 if all_fit else object)


def read_table(data: Any, names: Iterable[str], *, drop_missing: bool) -> Table:
    """Read the named columns. Rows with a missing value are dropped, or else refused."""
    frame, available = _opened(data)
    columns, masks = {}, {}
    for name in dict.fromkeys(names):
        require_one_column(name, available)
        columns[name], masks[name] = _read_column(name, frame[name])

    lengths = {name: len(mask) for name, mask in masks.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns must have the same length, but they have {lengths}.")
    # A model with no predictors reads no column, but still has one result for each row.
    size = max(lengths.values()) if lengths else row_count(frame)
    require_rows(size)

    masks = {name: mask for name, mask in masks.items() if mask.any()}
    if not masks:
        return Table(columns, np.arange(size, dtype=np.int64), dropped=0)
    if not drop_missing:
        name, mask = next(iter(masks.items()))
        remedy = " (counting from 0). Fill it in or remove that row."
        raise RowError(f"Column {name!r} has a missing value at row ", mask.argmax(), remedy)
    rows = np.flatnonzero(~np.any(list(masks.values()), axis=0)).astype(np.int64, copy=False)
    missing = {name: int(mask.sum()) for name, mask in masks.items()}
    if not rows.size:
        raise no_rows_left(size, missing)
    kept = {name: column.take(rows) for name, column in columns.items()}
    return Table(kept, rows, size - rows.size, missing)


def require_rows(size: int) -> None:
    if not size:
        raise ValueError("The data have no rows.")


def no_rows_left(size: int, missing: Mapping[str, int]) -> ValueError:
    return ValueError(
        f"No rows are left: all {size} have a missing value ({_by_column(missing)}). "
        "Fill them in, or leave those columns out of the model."
    )


def _by_column(missing: Mapping[str, int]) -> str:
    return ", ".join(f"{count} in {name!r}" for name, count in missing.items() if count)


def missing_values(frame: pd.DataFrame) -> Booleans:
    """Return an array (columns, rows) that is true where a value is missing."""
    return np.array([_read_column(name, frame[name])[1] for name in frame.columns])


def as_written(name: str) -> str:
    """Return a column's name as a formula must spell it."""
    return name if name.replace(".", "_").isidentifier() else f"`{name}`"


def is_dask_frame(value: Any) -> bool:
    # Whoever holds a Dask DataFrame has imported Dask, so we never need to.
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(value, frames.DataFrame)


def column_names_of(data: Any) -> list[Any]:
    return _opened(data)[1]


def row_count(data: Any) -> int:
    """Return the number of rows, complete or not. Data without columns have none."""
    frame, names = _opened(data)
    return len(frame[names[0]]) if names else 0


def _opened(data: Any) -> tuple[Any, list[Any]]:
    """Return the data as something that gives a column by its name, and the names."""
    if isinstance(data, Mapping):
        return data, list(data)
    if isinstance(data, pd.DataFrame):
        return data, data.columns.tolist()
    if is_dask_frame(data):
        raise TypeError(
            "Only quadmix.fit takes a Dask DataFrame. For a joint fit or a prediction, pass "
            "data.compute(), or some of its partitions."
        )
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return frame, frame.columns
    advice = " It is lazy, so collect its rows first." if isinstance(frame, nw.LazyFrame) else ""
    raise TypeError(
        "The data must be a pandas or polars DataFrame, a PyArrow Table, or a dict of columns, "
        f"not {type(data).__name__}.{advice}"
    )


def require_one_column(name: str, available: list[Any]) -> None:
    count = available.count(name)
    if count > 1:
        raise ValueError(f"The data have {count} columns named {name!r}. Rename or drop the rest.")
    if count == 0:
        by_lowercase = {str(other).lower(): other for other in available}
        hint = f"The columns are {available[:20]}{' and more' if available[20:] else ''}."
        if close := difflib.get_close_matches(name.lower(), by_lowercase):
            hint = f"Did you mean {' or '.join(repr(by_lowercase[key]) for key in close)}?"
        raise ValueError(f"The data have no column {name!r}. {hint}")


def _read_column(name: str, source: Any) -> tuple[Column, Booleans]:
    """Return the column and where it is missing. Its values there are arbitrary."""
    if isinstance(source, list | tuple | range):
        # They are read as objects, so that one None does not turn integer ids into floats.
        return _from_objects(name, pd.Series(source, dtype=object))
    if getattr(source, "ndim", None) == 1:
        return _from_pandas(name, source if isinstance(source, pd.Series) else pd.Series(source))
    series = nw.from_native(source, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        raise TypeError(f"Column {name!r} must be a list or a one-dimensional array.")
    return _from_narwhals(name, series)


def _from_narwhals(name: str, series: nw.Series[Any]) -> tuple[Column, Booleans]:
    dtype = series.dtype
    # NumPy has neither decimals nor 128-bit integers, so those are read as objects below.
    if dtype.is_float() or dtype == nw.Boolean or (dtype.is_integer() and "128" not in str(dtype)):
        if not series.null_count():
            return _from_numbers(name, series.to_numpy())
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return _from_numbers(name, filled.to_numpy(), series.is_null().to_numpy())
    if series.implementation.is_pyarrow():  # The types of narwhals omit a dictionary's order.
        return _from_arrow(name, series.to_native())
    if dtype not in (nw.String, nw.Categorical, nw.Enum):
        return _read_column(name, series.to_list())
    if isinstance(dtype, nw.Enum):
        labels = list(dtype.categories)
    else:
        labels = series.unique().cast(nw.String).drop_nulls().sort().to_list()
    codes = series.replace_strict(labels, range(len(labels)), default=-1, return_dtype=nw.Int32)
    kind: Kind = "text" if dtype == nw.String else "categorical"
    column = Column(name, kind, codes.to_numpy(), np.array(labels, dtype=object), dtype == nw.Enum)
    return column, column.values < 0


def _from_arrow(name: str, array: Any) -> tuple[Column, Booleans]:
    """Read an Arrow array of any type but plain numbers and booleans."""
    arrow, own = sys.modules["pyarrow"], array.type
    is_coded = arrow.types.is_dictionary(own)
    content = own.value_type if is_coded else own
    # pandas can neither sort nor take from these two types, so they become their common relatives.
    if str(content) == "string_view":
        content = arrow.large_string()
    elif arrow.types.is_decimal(content) and content.bit_width < 128:
        content = arrow.decimal128(content.precision, content.scale)
    if not is_coded:
        return _from_objects(name, pd.Series(pd.arrays.ArrowExtensionArray(array.cast(content))))
    array = array.cast(arrow.dictionary(own.index_type, content, own.ordered))
    coded = pd.Categorical(array.to_pandas())
    if not coded.ordered:  # An Arrow dictionary lists its values as they first appear.
        coded = coded.reorder_categories(coded.categories.sort_values())
    return _from_categorical(name, coded)


def _from_pandas(name: str, series: pd.Series[Any]) -> tuple[Column, Booleans]:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _from_categorical(name, pd.Categorical(series.array))
    if dtype.kind not in _WIDEST_DTYPE:
        if isinstance(dtype, pd.ArrowDtype):
            return _from_arrow(name, series.array.__arrow_array__())
        return _from_objects(name, series)
    if isinstance(dtype, np.dtype):
        return _from_numbers(name, series.to_numpy())
    widest = _WIDEST_DTYPE[dtype.kind]
    filled = series.fillna(widest(0).item()).to_numpy(dtype=widest)
    return _from_numbers(name, filled, series.isna().to_numpy())


def _from_numbers(name: str, values: NDArray[Any], missing: Any = None) -> tuple[Column, Booleans]:
    """Read numbers or booleans. NaN is missing too, also in a library that tells it from null."""
    kind = values.dtype.kind
    values = values.astype(_WIDEST_DTYPE.get(kind, object), copy=False)
    is_nan = np.isnan(values) if kind == "f" else np.zeros(len(values), dtype=bool)
    column = Column(name, "boolean" if kind == "b" else "numeric", values)
    return column, is_nan if missing is None else missing | is_nan


def _from_categorical(name: str, coded: pd.Categorical[Any]) -> tuple[Column, Booleans]:
    categories = coded.categories
    is_numeric = categories.dtype.kind in _WIDEST_DTYPE
    # Labels such as the intervals of pandas.cut become text, which a saved fit can hold.
    is_plain = is_numeric or categories.inferred_type == "string"
    plain = categories if is_plain else categories.map(str)
    labels = plain.to_numpy(dtype=_WIDEST_DTYPE.get(categories.dtype.kind, object))
    # astype("category") sorts text alphabetically, which is nobody's choice of order.
    ordered = bool(coded.ordered) or is_numeric or not categories.is_monotonic_increasing
    column = Column(name, "categorical", coded.codes, labels, ordered)
    if not is_plain:
        own = np.fromiter(map(python_scalar, categories), dtype=object, count=len(categories))
        if _are_numbers(own):
            column = replace(column, exact=replace(column, labels=own))
    return column, coded.codes < 0


def _are_numbers(labels: NDArray[Any]) -> bool:
    return set(map(type, labels)) <= {int, float, Decimal}


def _from_objects(name: str, series: pd.Series[Any]) -> tuple[Column, Booleans]:
    if series.dtype == object and pd.api.types.infer_dtype(series.to_numpy()).startswith("mixed"):
        series = pd.Series(list(map(python_scalar, series)), dtype=object)
    try:
        codes, distinct = pd.factorize(series, sort=True)
    except (TypeError, NotImplementedError):
        raise TypeError(
            f"Column {name!r} holds nested values or several types of value. "
            "Convert it to numbers or to text."
        ) from None
    labels, missing = distinct.to_numpy(dtype=object), codes < 0
    content = pd.api.types.infer_dtype(labels)
    if content in ("string", "empty"):
        return Column(name, "text", codes, labels), missing
    if content in _DTYPE_OF_CONTENT:
        with contextlib.suppress(OverflowError):  # Longer ids stay exact as Python integers.
            labels = labels.astype(_DTYPE_OF_CONTENT[content])
        return _from_numbers(name, labels[codes], missing)
    if _are_numbers(labels):
        exact = Column(name, "categorical", codes, labels)
        return Column(name, "numeric", labels.astype(np.float64)[codes], exact=exact), missing
    if content.startswith(("date", "time", "period")):
        raise TypeError(
            f"Column {name!r} holds dates or times, such as {labels[0]}. Convert it to numbers "
            "in a unit of your choice (days since the first visit, say), or to text."
        )
    examples = {type(label): label for label in labels}.values()
    raise TypeError(
        f"Column {name!r} must hold only numbers, only booleans or only text, but it holds "
        f"{' and '.join(map(repr, examples))}. Convert it to one of those types."
    )
