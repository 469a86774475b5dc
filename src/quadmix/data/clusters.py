"""This module numbers the clusters of rows, from ids of any ordinary type."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._checks import Integers, aligned, is_missing, read_only, require
from .._core.grouping import counting_sort_order, encode_objects, run_offsets

_MISSING = "every row needs a cluster id; drop the row or give it one"
_TYPES_THAT_NUMPY_LACKS = ("string_view[pyarrow]", "Int128", "UInt128")


@dataclass(frozen=True, eq=False)
class Clusters:
    """Clusters hold the sorted ids of some rows, and where each cluster's rows begin.

    `order` sorts the rows by cluster, and is None if they are sorted already.
    """

    labels: NDArray[Any]
    order: Integers | None
    offsets: Integers

    def codes(self) -> Integers:
        """Return the number of each row's cluster, with the rows in the order given."""
        codes = np.repeat(np.arange(len(self.labels)), np.diff(self.offsets))
        if self.order is not None:
            codes[self.order] = codes.copy()
        return codes


@dataclass(frozen=True, eq=False)
class CodedIds:
    """CodedIds are ids that are already numbered, by their index among the sorted `labels`."""

    codes: Integers
    labels: NDArray[Any]


class Grouping(NamedTuple):
    """A Grouping holds the clusters of one grouping factor, each a run of the finest clusters.

    `offsets` say where each run begins. They are None for the finest grouping itself.
    """

    labels: NDArray[Any]
    offsets: Integers | None = None

    @property
    def first_members(self) -> Integers:
        """The first of the finest clusters in each cluster."""
        return np.arange(len(self.labels)) if self.offsets is None else self.offsets[:-1]

    def to_finest(self, values: Any) -> Any:
        """Repeat each cluster's value for all the finest clusters in it."""
        return values if self.offsets is None else values.repeat(np.diff(self.offsets), axis=0)

    def take(self, codes: Integers) -> "Grouping":
        """Return the grouping of some finest clusters, which lie in its clusters of these codes."""
        if self.offsets is None:
            return Grouping(self.labels[codes])
        kept, firsts = np.unique(codes, return_index=True)
        return Grouping(self.labels[kept], np.append(firsts, len(codes)))

    def from_finest(self, offsets: Any) -> Any:
        """Keep the entries of an array over the finest clusters at which each cluster begins."""
        return offsets if self.offsets is None else offsets[self.offsets]


def find_clusters(groups: Any, rows: int, name: str = "groups") -> Clusters:
    if isinstance(groups, CodedIds):
        found = find_clusters(groups.codes, rows)
        return Clusters(read_only(groups.labels[found.labels]), found.order, found.offsets)
    ids = _id_array(groups)
    if ids.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"{name} has shape {ids.shape}, but needs one id for each row ({rows})")
    ids = ids.reshape(rows)
    codes, order = _ascending_codes(ids, name), None
    if (offsets := run_offsets(codes)) is None:
        least, span = codes.min(), int(codes.max()) - int(codes.min()) + 1
        if span <= 4 * rows:
            order = counting_sort_order(codes - least, span)
        else:
            order = np.argsort(codes, kind="stable")
        offsets = run_offsets(codes[order])
        assert offsets is not None
    first_rows = offsets[:-1] if order is None else order[offsets[:-1]]
    return Clusters(read_only(ids[first_rows]), order, offsets)


def find_finest_clusters(groups: Sequence[Any], rows: int) -> Clusters:
    """Find the clusters that several groupings form together. Their labels are tuples of ids.

    Without any grouping, each row is a cluster.
    """
    if not groups:
        return Clusters(read_only(np.arange(rows)), None, np.arange(rows + 1))
    if len(groups) == 1:
        return find_clusters(groups[0], rows)
    each = [find_clusters(ids, rows, "inner_" * k + "groups") for k, ids in enumerate(groups)]
    found, codes = each[0], [own.codes() for own in each]
    for own, own_codes in zip(each[1:], codes[1:], strict=True):
        # Numbering them again at each step keeps the codes below the square of the row count.
        found = find_clusters(found.codes() * len(own.labels) + own_codes, rows)
    firsts = found.offsets[:-1] if found.order is None else found.order[found.offsets[:-1]]
    ids = (_as_objects(own.labels[k[firsts]]) for own, k in zip(each, codes, strict=True))
    labels = np.fromiter(zip(*ids, strict=True), object, len(firsts))
    return replace(found, labels=read_only(labels))


def is_nested(inner: CodedIds, outer: CodedIds) -> bool:
    """Tell whether all the rows of each inner cluster are in one outer cluster."""
    parent = np.empty(len(inner.labels), dtype=np.int64)
    parent[inner.codes] = outer.codes
    return np.array_equal(parent[inner.codes], outer.codes)


def groupings_of(finest: NDArray[Any], count: int) -> tuple[Grouping, ...]:
    """Return that many nested groupings, the coarsest first, from the labels of the finest."""
    coarser = (
        find_clusters([each[:depth] if depth > 1 else each[0] for each in finest], len(finest))
        for depth in range(1, count)
    )
    return (*(Grouping(each.labels, each.offsets) for each in coarser), Grouping(finest))


def offsets_of(codes: Integers, count: int) -> Integers:
    """Return where each of that many codes would begin if they were sorted, and the end."""
    if count == 1:  # This is the usual case in a service, and is much faster.
        return np.array([0, len(codes)])
    return np.concatenate([[0], np.bincount(codes, minlength=count).cumsum()])


def sorting_order(codes: Integers, count: int) -> Integers | None:
    """Return the order that sorts that many codes, or None if they are sorted already."""
    if count == 1 or (codes[1:] >= codes[:-1]).all():
        return None
    return np.argsort(codes, kind="stable")


def _as_objects(ids: NDArray[Any]) -> list[Any]:
    return list(ids) if ids.dtype.kind in "mM" else ids.tolist()


def python_scalar(value: Any) -> Any:
    """Python compares its own numbers exactly, whereas NumPy's are rounded to a common type."""
    return value.item() if isinstance(value, np.integer | np.floating) else value


def comparable_id(label: Any) -> Any:
    """Return a decimal as the float that prints the same, if any does, so that 0.1 is one id."""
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
    """Return integers that sort and compare as the ids do."""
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
    """Return a code for each object, and the distinct ones. Equal numbers are always one id."""
    codes, distinct = encode_objects(aligned(ids))
    kinds = set(map(type, distinct))
    if kinds == {tuple}:
        kinds = set(map(type, itertools.chain.from_iterable(distinct)))
    if not kinds >= {Decimal, float}:
        return codes, distinct
    merged, distinct = encode_objects(np.fromiter(map(comparable_id, distinct), dtype=object))
    return merged[codes], distinct


def join_ids(each: Sequence[Clusters]) -> tuple[NDArray[Any], list[Integers]]:
    """Return the ids in any of several tables, and the index among them of each table's own."""
    if len(each) == 1:
        return each[0].labels, [np.arange(len(each[0].labels))]
    # Left to itself NumPy would join numbers to text as text, and large integers as floats.
    alike = len({clusters.labels.dtype.kind for clusters in each}) == 1
    ids = np.concatenate([c.labels if alike else c.labels.astype(object) for c in each])
    joined = find_clusters(ids, len(ids), "the tables' groups")
    edges = np.cumsum([len(clusters.labels) for clusters in each])
    return joined.labels, np.split(joined.codes(), edges[:-1])


def join_codes(each: Sequence[Clusters]) -> tuple[NDArray[Any], list[Integers]]:
    """Return the ids in any of several tables, and the index among them of each table's rows."""
    labels, indices = join_ids(each)
    return labels, [own[clusters.codes()] for own, clusters in zip(indices, each, strict=True)]
