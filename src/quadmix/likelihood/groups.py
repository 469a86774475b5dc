"""Cluster ids of any ordinary type."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._checks import Integers, aligned, is_missing, read_only, require
from .._core.clustering import counting_order, number_objects, run_starts

_MISSING = "every row needs a cluster id; drop the row or give it one"
_TYPES_THAT_NUMPY_LACKS = ("string_view[pyarrow]", "Int128", "UInt128")


@dataclass(frozen=True, eq=False)
class Clusters:
    """The sorted ids; the order that sorts the rows, if they need one; each cluster's start."""

    labels: NDArray[Any]
    order: Integers | None
    starts: Integers

    def codes(self) -> Integers:
        """The number of each row's cluster, in the rows' first order."""
        codes = np.repeat(np.arange(len(self.labels)), np.diff(self.starts))
        if self.order is not None:
            codes[self.order] = codes.copy()
        return codes


@dataclass(frozen=True, eq=False)
class Coded:
    """Ids that are already numbered, by their place among the sorted `labels`."""

    codes: Integers
    labels: NDArray[Any]

    def take(self, rows: Integers) -> "Coded":
        return Coded(self.codes[rows], self.labels)


def find_clusters(groups: Any, rows: int, name: str = "groups") -> Clusters:
    if isinstance(groups, Coded):
        found = find_clusters(groups.codes, rows)
        return Clusters(read_only(groups.labels[found.labels]), found.order, found.starts)
    ids = _id_array(groups)
    if ids.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"{name} has shape {ids.shape}, but needs one id for each row ({rows})")
    ids = ids.reshape(rows)
    codes, order = _ascending_codes(ids, name), None
    if (starts := run_starts(codes)) is None:
        least, span = codes.min(), int(codes.max()) - int(codes.min()) + 1
        if span <= 4 * rows:
            order = counting_order(codes - least, span)
        else:
            order = np.argsort(codes, kind="stable")
        starts = run_starts(codes[order])
        assert starts is not None
    first_rows = starts[:-1] if order is None else order[starts[:-1]]
    return Clusters(read_only(ids[first_rows]), order, starts)


def find_nested_clusters(groups: Any, inner_groups: Any, rows: int) -> Clusters:
    """The inner clusters, with pairs (outer id, inner id) as their labels."""
    outer, inner = find_clusters(groups, rows), find_clusters(inner_groups, rows, "inner_groups")
    pairs = find_clusters(outer.codes() * len(inner.labels) + inner.codes(), rows)
    first, second = np.divmod(pairs.labels, len(inner.labels))
    labels = zip(_as_objects(outer.labels[first]), _as_objects(inner.labels[second]), strict=True)
    return Clusters(read_only(np.fromiter(labels, object, len(first))), pairs.order, pairs.starts)


def outer_clusters(pairs: NDArray[Any]) -> Clusters:
    """Whose rows are the inner clusters."""
    return find_clusters([pair[0] for pair in pairs], len(pairs))


def _as_objects(ids: NDArray[Any]) -> list[Any]:
    return list(ids) if ids.dtype.kind in "mM" else ids.tolist()


def python_scalar(value: Any) -> Any:
    """Python compares its own numbers exactly, whereas NumPy's are rounded to a common type."""
    return value.item() if isinstance(value, np.integer | np.floating) else value


def comparable_id(label: Any) -> Any:
    """A decimal as the float that prints the same, if there is one, so that 0.1 is one id."""
    if isinstance(label, tuple):
        return tuple(map(comparable_id, label))
    if not isinstance(label, Decimal) or label == label.to_integral_value():
        return label
    return float(label) if Decimal(repr(float(label))) == label else label


def _id_array(groups: Any) -> NDArray[Any]:
    if type(groups) is np.ndarray:
        return groups
    if isinstance(groups, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(groups), np.array(None), groups.data.astype(object))
    if str(getattr(groups, "dtype", "")) in _TYPES_THAT_NUMPY_LACKS:
        groups = list(groups)
    if not isinstance(groups, list | tuple):
        return np.asarray(groups)
    # NumPy would turn mixed types, NaN among them, into text, and tuples into a matrix.
    kinds = set(map(type, groups))
    if len(kinds) <= 1 and not any(issubclass(kind, tuple | str) for kind in kinds):
        ids = np.asarray(groups)
        # It rounds integers to floats if only some of them need the range of uint64.
        if kinds != {int} or ids.dtype.kind != "f":
            return ids
    return np.fromiter(map(python_scalar, groups), dtype=object, count=len(groups))


def _ascending_codes(ids: NDArray[Any], name: str) -> Integers:
    """Integers that sort and compare as the ids do."""
    if np.can_cast(ids.dtype, np.int64):
        return aligned(ids.astype(np.int64, copy=False))
    if ids.dtype.kind in "ufmM":
        require(ids == ids, name, ids, _MISSING)
        return np.unique(ids, return_inverse=True)[1].astype(np.int64, copy=False)
    try:
        codes, distinct = number_ids(ids.astype(object))
    except TypeError as error:
        raise TypeError(f"{name} must hold numbers, text, dates or tuples: {error}") from None
    kinds = set(map(type, distinct))
    if kinds != {str}:
        require(~np.array([is_missing(each) for each in distinct])[codes], name, ids, _MISSING)
    ranks = np.empty(len(distinct), dtype=np.int64)
    try:
        ranks[sorted(range(len(distinct)), key=distinct.__getitem__)] = np.arange(len(distinct))
    except TypeError:
        names = " and ".join(sorted(kind.__name__ for kind in kinds))
        raise TypeError(
            f"{name} holds ids that cannot be compared ({names}), so it is unclear which are the "
            "same cluster; convert them to one type"
        ) from None
    return ranks[codes]


def number_ids(ids: NDArray[Any]) -> tuple[Integers, list[Any]]:
    """A code for each object, and the distinct ones. Equal numbers of any types are one id."""
    codes, distinct = number_objects(aligned(ids))
    kinds = set(map(type, distinct))
    if kinds == {tuple}:
        kinds = set(map(type, itertools.chain.from_iterable(distinct)))
    if not kinds >= {Decimal, float}:
        return codes, distinct
    merged, distinct = number_objects(np.fromiter(map(comparable_id, distinct), dtype=object))
    return merged[codes], distinct


def join_ids(each: Sequence[Clusters]) -> tuple[NDArray[Any], list[Integers]]:
    """The ids in any of several tables, and the place among them of each table's own."""
    if len(each) == 1:
        return each[0].labels, [np.arange(len(each[0].labels))]
    # Left to itself NumPy would join numbers to text as text, and large integers as floats.
    alike = len({clusters.labels.dtype.kind for clusters in each}) == 1
    ids = np.concatenate([c.labels if alike else c.labels.astype(object) for c in each])
    joined = find_clusters(ids, len(ids), "the tables' groups")
    edges = np.cumsum([len(clusters.labels) for clusters in each])
    return joined.labels, np.split(joined.codes(), edges[:-1])


def join_clusters(each: Sequence[Clusters]) -> tuple[NDArray[Any], list[Integers]]:
    """The ids in any of several outcomes, and each outcome's starts for all of them."""
    if len(each) == 1:
        return each[0].labels, [each[0].starts]
    labels, places = join_ids(each)
    sizes = np.zeros((len(each), len(labels) + 1), dtype=np.int64)
    for own, clusters, row in zip(places, each, sizes, strict=True):
        row[1 + own] = np.diff(clusters.starts)
    return labels, list(sizes.cumsum(axis=1))
