"""This module computes the linear predictors of rows at known parameters."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from .._checks import Floats, Integers
from .._core.records import RowBlock
from ..data.rows import OutcomeData
from ..families.base import Values
from ..likelihood.backends.passes import row_block
from ..likelihood.coefficients import CoefficientMap
from ..likelihood.design import ColumnLayout
from ..spec.associations import ColumnKey
from ..spec.space import ParameterSpace


@dataclass(eq=False, slots=True)
class LinearRows:
    """LinearRows have the linear predictor ``eta + slopes . u``, where u is standard normal.

    `denominators` are their trials or exposures, and `values` are all else that the family needs.
    """

    eta: Floats
    slopes: Floats
    denominators: Any
    values: Values

    def block(
        self, kernel: str, offsets: Integers, y: Any, weights: Any, first: Any, second: Any
    ) -> RowBlock:
        """Return a block whose design columns are eta, the slopes, and any two extras."""
        rows, axes = len(self.eta), 1 + self.slopes.shape[1]
        with_first = axes + (first is not None)
        columns = 0, axes, with_first, with_first + (second is not None)
        block = row_block(kernel, offsets, columns, y, self.denominators, weights)
        block.design[0, :rows], block.design[1:axes, :rows] = self.eta, self.slopes.T
        if first is not None:
            block.design[axes, :rows] = first
        if second is not None:
            block.design[-1, :rows] = second
        return block


def plain_coefficients(space: ParameterSpace) -> CoefficientMap:
    """Return the map to the coefficients of all the predictors' columns, with none shared."""
    layouts = {}
    for name in space.spec.outcomes:
        columns = dict.fromkeys((key, column) for key, column, *_ in space.products(name))
        indices: dict[ColumnKey, list[int]] = {}
        for index, (key, _) in enumerate(columns):
            indices.setdefault(key, []).append(index)
        layouts[name] = ColumnLayout(indices, (0, len(columns)))
    return CoefficientMap(space, layouts)


class KnownParameters:
    """KnownParameters are a model's parameters at one flat vector, ready to apply to any rows."""

    def __init__(self, coefficients: CoefficientMap, vector: Floats) -> None:
        self.coefficients, space = coefficients, coefficients.space
        self.outcomes, values = space.spec.outcomes, space.values(vector)
        self.family_values = {name: space.family_values(name, values) for name in self.outcomes}
        self._by_predictor: dict[str, list[tuple[Any, ...]]] = {name: [] for name in self.outcomes}
        matrix = coefficients.at(values)
        for name, layout in coefficients.layouts.items():
            own, roles = matrix[coefficients.slices[name]], self.outcomes[name].family.predictors
            for predictor in dict.fromkeys(key for key, _ in layout.indices):
                x, z, offset = (layout.of(predictor, part) for part in ("x", "z", "offset"))
                is_extra = predictor in roles and roles[predictor].slot > 0
                coefficients_on = own[x, 0], own[z, 1:] if z else None, own[offset, 0]
                self._by_predictor[name].append((predictor, is_extra, *coefficients_on))

    def linear(self, name: str, rows: OutcomeData) -> LinearRows:
        """Return the predictors of the kernel's rows of an outcome."""
        eta: Any = None
        slopes: Any = None
        values = self.family_values[name]
        for predictor, is_extra, on_x, on_z, on_offset in self._by_predictor[name]:
            x, z, offset = rows.predictors[predictor]
            part = x.dot(on_x) if offset is None else x.dot(on_x) + on_offset * offset
            if is_extra:
                values = {**values, predictor: part}
            else:
                eta = part if eta is None else eta + part
            if on_z is not None:
                slopes = z.dot(on_z) if slopes is None else slopes + z.dot(on_z)
        slopes = np.empty((len(eta), 0)) if slopes is None else slopes
        return LinearRows(eta, slopes, *self.outcomes[name].family.for_rows(rows, eta, values))

    def block(
        self,
        name: str,
        linear: LinearRows,
        y: Any,
        offsets: Integers,
        weights: Floats | None = None,
    ) -> RowBlock:
        """Return rows of the outcome's own family, whose design columns are their predictors."""
        family = self.outcomes[name].family
        extras = family.extras(y, linear.values)
        return linear.block(family.kernel, offsets, y, family.multipliers(weights), *extras)


def unit_coefficients(blocks: list[RowBlock]) -> Floats:
    """Return the engine's coefficients for such blocks: each slope on its own u, the rest on 1."""
    return _unit_coefficients(tuple([block.column_offsets for block in blocks]))


@lru_cache(maxsize=64)
def _unit_coefficients(offsets: tuple[tuple[int, ...], ...]) -> Floats:
    axes = offsets[0][1]
    coefficients: Floats = np.eye(axes)[[k * (k < axes) for own in offsets for k in range(own[-1])]]
    return coefficients
