"""This module lays one outcome's rows out as the design columns that the engine takes."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._checks import Floats, Integers
from .._core.records import PADDING
from ..data.clusters import CodedIds, find_finest_clusters, offsets_of, sorting_order
from ..data.crossing import Crossing
from ..data.rows import MEAN, OutcomeData, Predictor
from ..spec.associations import ColumnKey
from ..spec.model import OutcomeSpec
from .backends.passes import row_block

# In a ColumnKey this marks a family's own column. The part names its coefficient, or is "" for 1.
FAMILY = ""


class ColumnLayout(NamedTuple):
    """A ColumnLayout says where an outcome's design columns are.

    `offsets` are where the columns of each of the kernel's three slots begin. In each slot those
    in `estimated` come first; the rest have the coefficient 1.
    """

    indices: dict[ColumnKey, list[int]]
    offsets: tuple[int, ...]
    estimated: tuple[range, ...] = ()

    def of(self, predictor: str, part: str = "x") -> list[int]:
        return self.indices.get((predictor, part), [])

    @property
    def effect_columns(self) -> int:
        """The number of columns that carry effects, which come first."""
        lasts = (max(own) for (_, part), own in self.indices.items() if part == "z")
        return 1 + max(lasts, default=-1)


class PreparedOutcome:
    """A PreparedOutcome holds a copy of one outcome's rows, sorted by cluster, for the engine.

    `clusters` are those of the rows as given. The `block` has several rows for each event time.
    `identities` may say what the columns of z and then x are made of. They then decide which are
    equal, so that all the partitions of one table have one layout, whatever their rows.
    With a `crossing`, the clusters are the levels of its last grouping, and `levels` are those of
    the block's rows.
    """

    def __init__(
        self,
        spec: OutcomeSpec,
        data: OutcomeData,
        identities: Sequence[Hashable] | None = None,
        crossing: Crossing | None = None,
    ) -> None:
        groups = data.groups if crossing is None else (data.levels[:, -1],)
        self.spec, self.clusters = spec, find_finest_clusters(groups, len(data))
        order, offsets, family = self.clusters.order, self.clusters.offsets, spec.family
        self._event_times: OutcomeData | None = None
        if data.positions is None and data.current is not None:
            data = replace(data, positions=np.arange(len(data)))
        if family.has_event_times and data.exposure is None:
            data = replace(data, clusters=self.clusters.codes())
            data = self._event_times = data.take(np.arange(len(data)) if order is None else order)
        rows, owners = spec.kernel_rows(data)
        if owners is not None:
            codes, count = data.clusters[owners], len(offsets) - 1
            order, offsets = sorting_order(codes, count), offsets_of(codes, count)
        self.layout, columns = _lay_out(spec, rows, identities)
        denominators = rows.trials if rows.exposure is None else rows.exposure
        vectors = rows.y, denominators, family.multipliers(rows.weights)
        in_order = [each if order is None else _sorted(each, order) for each in vectors]
        block = row_block(family.kernel, offsets, self.layout.offsets, *in_order)
        self.block = block._replace(effect_columns=self.layout.effect_columns)
        for column, place in zip(columns, self.design, strict=True):
            _sort_into(place, column, order)
        self.crossing, self.levels = crossing, rows.levels
        if crossing is not None and order is not None:
            self.levels = rows.levels.take(order, axis=0)
        # Only these two cannot be read back from the block.
        others = (rows.weights, rows.time) if owners is None else (None, None)
        self._weights, self._time = (_sorted(each, order) for each in others)

    @property
    def design(self) -> Floats:
        """The design columns of the block, as an array (columns, rows)."""
        return self.block.design[:, :-PADDING]

    def kernel_rows(self, *, with_predictors: bool = False) -> OutcomeData:
        """Return the block's rows, read back from it so that the data are not held twice."""
        block, predictors = self.block, {}
        for name in {name for name, _ in self.layout.indices} - {FAMILY} if with_predictors else ():
            x, z, offset = (self.layout.of(name, part) for part in Predictor._fields)
            parts = self.design[z].T if z else None, self.design[offset[0]] if offset else None
            predictors[name] = Predictor(self.design[x].T, *parts)
        rows = OutcomeData(predictors, block.response[:-PADDING])
        rows.weights, rows.time, rows.levels = self._weights, self._time, self.levels
        if block.denominators is not None:
            field = "exposure" if self.spec.family.has_event_times else "trials"
            setattr(rows, field, block.denominators[:-PADDING])
        return rows

    def given_rows(self, *, with_predictors: bool = True) -> OutcomeData:
        """Return the rows as they were given, but sorted by cluster."""
        return self._event_times or self.kernel_rows(with_predictors=with_predictors)

    def in_given_order(self, sorted_rows: OutcomeData) -> OutcomeData:
        order = self.clusters.order
        return sorted_rows if order is None else sorted_rows.take(np.argsort(order))

    @property
    def is_integrated_over_time(self) -> bool:
        return self._event_times is not None and self.spec.rule_for(self._event_times) is not None

    def with_spec(self, spec: OutcomeSpec) -> "PreparedOutcome":
        """Return the outcome with its hazard's rows made again, by another rule in time."""
        data = self.given_rows()
        ids = CodedIds(data.clusters, self.clusters.labels)
        return PreparedOutcome(spec, replace(data, groups=(ids,)), None, self.crossing)


def _sorted(values: Floats | None, order: Integers | None) -> Floats | None:
    return None if values is None else _sort_into(np.empty(len(values)), values, order)


def _sort_into(place: Floats, values: Any, order: Integers | None) -> Floats:
    # This test spares a constant the sorting, and brings other values into the cache for it.
    if order is None or (values == values[0]).all():
        place[:] = values
    else:  # Any mode but the default writes straight into the output.
        np.take(np.asarray(values, np.float64), order, out=place, mode="clip")
    return place


def _lay_out(
    spec: OutcomeSpec, rows: OutcomeData, identities: Sequence[Hashable] | None
) -> tuple[ColumnLayout, list[Any]]:
    """Return the layout and the design columns. Some equal columns are stored only once."""
    # Each slot has a list for columns whose coefficient is estimated, and one for the rest.
    lists: list[list[tuple[ColumnKey, Any]]] = [[], [], [], [], [], []]
    for name in spec.predictors_with_effects:
        z = rows.predictors[name].z
        lists[0] += [((name, "z"), z[:, k]) for k in range(z.shape[1])]
    for name, (x, _, offset) in rows.predictors.items():
        role = spec.family.predictors.get(name)  # An association's predictor has none.
        lists[2 * role.slot if role else 0] += [((name, "x"), x[:, k]) for k in range(x.shape[1])]
        if offset is not None:
            lists[2 * role.slot + 1 if role else 0].append(((name, "offset"), offset))
    for slot, coefficient, values in spec.family.design_columns(rows):
        lists[2 * slot + (coefficient is None)].append(((FAMILY, coefficient or ""), values))

    coming = None if identities is None else iter(identities)
    indices: dict[ColumnKey, list[int]] = {}
    shareable: list[tuple[int, Any, Hashable]] = []
    columns: list[Any] = []
    edges = [0]
    for own in lists:
        for key, values in own:
            identity = None if coming is None else next(coming, object())
            taken = indices.setdefault(key, [])
            # A fit may move the mean of x into the thresholds, but it cannot move that of z.
            apart = own is not lists[0] or (spec.family.has_categories and key == (MEAN, "x"))
            for index, *other in () if apart else shareable:
                # Two equal columns of x must stay apart, so that a fit sees that one is aliased.
                if (key[1] != "x" or index not in taken) and _are_equal(values, identity, *other):
                    break
            else:
                index = len(columns)
                columns.append(values)
                # Any column that repeats is likely to be an effect's, or else the intercept.
                if key[1] == "z" or (key == (MEAN, "x") and not taken):
                    shareable.append((index, values, identity))
            taken.append(index)
        edges.append(len(columns))
    estimated = tuple(map(range, edges[::2], edges[1::2]))
    return ColumnLayout(indices, tuple(edges[::2]), estimated), columns


def _are_equal(values: Any, identity: Hashable, other: Any, other_identity: Hashable) -> bool:
    if identity is not None:
        return identity == other_identity
    return bool(values[-1] == other[-1]) and not np.count_nonzero(values != other)
