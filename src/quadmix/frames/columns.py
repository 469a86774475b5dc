"""Columns of pandas frames, polars frames and dicts, read into one NumPy form."""

from __future__ import annotations

import contextlib
import difflib
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._checks import Booleans, Floats, Integers, aligned
from .._core.clustering import run_starts
from ..likelihood.groups import number_ids, python_scalar

Kind = Literal["numeric", "boolean", "text", "categorical"]

_WIDEST_DTYPE = {"f": np.float64, "i": np.int64, "u": np.uint64, "b": np.bool_}


@dataclass(frozen=True, eq=False)
class Column:
    """One column of the data.

    Text and categorical columns hold codes into `labels`; `ordered` says that the user chose the
    order of those labels. Integers stay integers here, because float64 would merge long ids.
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
        """The values, with labels in place of their codes."""
        return self.values if self.labels is None else self.labels[self.values]

    def value_at(self, index: int) -> Any:
        if self.labels is None:
            return self.values.item(index)
        return self.labels.item(self.values[index])


class TooFewValues(ValueError):
    """The rows lack a level or a value that the model needs, perhaps because some were dropped."""

    def after_dropping(self, dropped: int, missing: Mapping[str, int]) -> TooFewValues:
        if not dropped:
            return self
        return TooFewValues(
            f"{str(self).removesuffix('.')}. But first check the rows that were dropped for a "
            f"missing value, {dropped:,} in all ({_by_column(missing)}): if they have what is "
            "lacking, fill them in, or leave the incomplete column out of the model."
        )


@dataclass(frozen=True, eq=False)
class Table:
    """Columns with no missing value, and the position of each row in the user's data.

    `missing` counts, by column, the values for which rows were dropped.
    """

    columns: Mapping[str, Column]
    rows: Integers
    dropped: int
    missing: Mapping[str, int] = field(default_factory=dict)

    def too_few_values(self, message: str) -> TooFewValues:
        return TooFewValues(message).after_dropping(self.dropped, self.missing)

    def in_place(self, values: Floats, filler: float) -> Floats:
        """Values for these rows, at their places in the user's data."""
        if not self.dropped:
            return values
        whole = np.full((len(values) + self.dropped, *values.shape[1:]), filler)
        whole[self.rows] = values
        return whole

    def require_finite(self, values: NDArray[Any], subject: str) -> None:
        finite = np.isfinite(values)
        if not finite.all():
            index = finite.argmin()
            raise ValueError(
                f"{subject} is {values[index]} at row {self.rows[index]} (counting from 0). "
                "Every value must be finite: correct or remove that row, or change the formula."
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
            if integers and (starts := run_starts(aligned(column.values))) is not None:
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
        """As `categories`, but no number is rounded or written as text."""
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
    """The same values, with whole numbers as integers, and as int64 if all of them fit."""
    simplest = [int(each) if abs(each) < 1e308 and each == int(each) else each for each in numbers]
    if all(type(each) is int and abs(each) < 2**63 for each in simplest):
        return np.array(simplest, dtype=np.int64)
    return np.array(simplest, dtype=object)


def read_table(data: Any, names: Iterable[str], *, drop_missing: bool) -> Table:
    """Read the named columns. Rows with a missing value are dropped, or else refused."""
    available = column_names_of(data)
    columns = {}
    masks = {}
    for name in dict.fromkeys(names):
        require_one_column(name, available)
        columns[name], masks[name] = _read_column(name, data[name])

    lengths = {name: len(mask) for name, mask in masks.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns must have the same length, but they have {lengths}.")
    if not lengths and available:  # a model with no predictors still has one result per row
        lengths = {available[0]: len(data[available[0]])}
    size = max(lengths.values(), default=0)
    require_rows(size)

    masks = {name: mask for name, mask in masks.items() if mask.any()}
    if not masks:
        return Table(columns, np.arange(size, dtype=np.int64), 0)
    if not drop_missing:
        name, mask = next(iter(masks.items()))
        raise ValueError(
            f"Column {name!r} has a missing value at row {mask.argmax()} (counting from 0). "
            "Fill it in or remove that row."
        )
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
    """An array (columns, rows)."""
    return np.array([_read_column(name, frame[name])[1] for name in frame.columns])


def as_written(name: str) -> str:
    """Return a column's name as a formula must spell it."""
    return name if name.replace(".", "_").isidentifier() else f"`{name}`"


def _is_polars(value: Any, class_name: str) -> bool:
    # Whoever holds a polars object has imported polars, so we never need to.
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(value, getattr(polars, class_name))


def is_dask_frame(value: Any) -> bool:
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(value, frames.DataFrame)


def column_names_of(data: Any) -> list[Any]:
    if isinstance(data, Mapping):
        return list(data)
    if isinstance(data, pd.DataFrame):
        return data.columns.tolist()
    if _is_polars(data, "DataFrame"):
        return list(data.columns)
    if is_dask_frame(data):
        raise TypeError(
            "Only quadmix.fit takes a Dask DataFrame. For a joint fit or a prediction, pass "
            "data.compute(), or some of its partitions."
        )
    raise TypeError(
        "The data must be a pandas or polars DataFrame, or a dict of columns, "
        f"not {type(data).__name__}."
    )


def require_one_column(name: str, available: list[Any]) -> None:
    count = available.count(name)
    if count > 1:
        raise ValueError(f"The data have {count} columns named {name!r}. Rename or drop the rest.")
    if count == 0:
        by_lowercase = {str(other).lower(): other for other in available}
        close = difflib.get_close_matches(name.lower(), by_lowercase)
        if close:
            hint = f"Did you mean {' or '.join(repr(by_lowercase[key]) for key in close)}?"
        else:
            hint = f"The columns are {available[:20]}{' and more' if available[20:] else ''}."
        raise ValueError(f"The data have no column {name!r}. {hint}")


def _read_column(name: str, source: Any) -> tuple[Column, Booleans]:
    """Return the column and where it is missing; its values there are arbitrary."""
    if _is_polars(source, "Series"):
        return _from_polars(name, source)
    if isinstance(source, list | tuple | range):
        # As objects, so that one None does not turn integer ids into floats.
        source = pd.Series(source, dtype=object)
    elif getattr(source, "ndim", None) != 1:
        raise TypeError(f"Column {name!r} must be a list or a one-dimensional array.")
    return _from_pandas(name, source if isinstance(source, pd.Series) else pd.Series(source))


def _from_polars(name: str, series: Any) -> tuple[Column, Booleans]:
    polars = sys.modules["polars"]
    dtype = series.dtype
    missing = series.is_null().to_numpy()
    if dtype in (polars.String, polars.Categorical, polars.Enum):
        kind: Kind = "text" if dtype == polars.String else "categorical"
        ordered = dtype == polars.Enum
        if not ordered:
            series = series.cast(polars.String)
            series = series.cast(polars.Enum(series.drop_nulls().unique().sort()))
        labels = np.array(series.dtype.categories.to_list(), dtype=object)
        codes = series.to_physical().fill_null(0).to_numpy()
        return Column(name, kind, codes, labels, ordered), missing
    # NumPy has no 128-bit integers.
    if (dtype.is_numeric() or dtype == polars.Boolean) and "128" not in str(dtype):
        values = series.fill_null(strategy="zero").to_numpy()
        column, not_a_number = _read_column(name, values)
        return column, missing | not_a_number
    return _read_column(name, series.to_list())


def _with_common_arrow_type(series: pd.Series[Any]) -> pd.Series[Any]:
    """The same values, in place of an Arrow type that pandas can neither sort nor take from."""
    if not isinstance(series.dtype, pd.ArrowDtype):
        return series
    arrow, own = sys.modules["pyarrow"], series.dtype.pyarrow_dtype
    coded = arrow.types.is_dictionary(own)
    values = own.value_type if coded else own
    if str(values) == "string_view":
        common = arrow.large_string()
    elif arrow.types.is_decimal(values) and values.bit_width < 128:
        common = arrow.decimal128(values.precision, values.scale)
    else:
        return series
    if coded:
        common = arrow.dictionary(own.index_type, common, own.ordered)
    cast = series.array.__arrow_array__().cast(common)
    return pd.Series(pd.arrays.ArrowExtensionArray(cast))


def _from_pandas(name: str, series: pd.Series[Any]) -> tuple[Column, Booleans]:
    series = _with_common_arrow_type(series)
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _from_categorical(name, pd.Categorical(series.array))
    if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "ordered"):
        coded = pd.Categorical(series.array.__arrow_array__().to_pandas())
        if not coded.ordered:  # an Arrow dictionary lists its values as they first appear
            coded = coded.reorder_categories(coded.categories.sort_values())
        return _from_categorical(name, coded)
    if dtype.kind not in _WIDEST_DTYPE:
        return _from_objects(name, series)
    widest = _WIDEST_DTYPE[dtype.kind]
    if isinstance(dtype, np.dtype):
        values: NDArray[Any] = series.to_numpy().astype(widest, copy=False)
        return _from_numbers(name, values, np.zeros(len(values), dtype=bool))
    missing = series.isna().to_numpy()
    return _from_numbers(name, series.fillna(widest(0).item()).to_numpy(dtype=widest), missing)


def _from_numbers(name: str, values: NDArray[Any], missing: Booleans) -> tuple[Column, Booleans]:
    if values.dtype.kind == "f":
        missing = missing | np.isnan(values)
    return Column(name, "boolean" if values.dtype.kind == "b" else "numeric", values), missing


def _from_categorical(name: str, coded: pd.Categorical[Any]) -> tuple[Column, Booleans]:
    categories = coded.categories
    is_numeric = categories.dtype.kind in _WIDEST_DTYPE
    # Labels such as the intervals of pandas.cut become text, which a saved fit can hold.
    plain = (
        categories if is_numeric or categories.inferred_type == "string" else categories.map(str)
    )
    labels = plain.to_numpy(dtype=_WIDEST_DTYPE.get(categories.dtype.kind, object))
    # astype("category") sorts text alphabetically, which is nobody's choice of order.
    ordered = bool(coded.ordered) or is_numeric or not categories.is_monotonic_increasing
    column = Column(name, "categorical", coded.codes, labels, ordered)
    if plain is not categories:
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
    labels = distinct.to_numpy(dtype=object)
    missing = codes < 0
    content = pd.api.types.infer_dtype(labels)
    if content in ("string", "empty"):
        return Column(name, "text", codes, labels), missing
    if content == "boolean":
        return _from_numbers(name, labels.astype(bool)[codes], missing)
    if content == "integer":
        with contextlib.suppress(OverflowError):  # longer ids stay exact as Python integers
            labels = labels.astype(np.int64)
        return _from_numbers(name, labels[codes], missing)
    if content == "floating":
        return _from_numbers(name, labels.astype(np.float64)[codes], missing)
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
