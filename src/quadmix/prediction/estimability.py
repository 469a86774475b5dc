"""This module refuses rows whose prediction needs a coefficient that was dropped as aliased."""

from functools import partial

import numpy as np

from .._checks import Floats, Integers
from ..data.rows import MEAN, Predictor, PredictorAtTimes
from ..estimation.aliasing import breaks_relation
from ..estimation.result import FitResult
from .batches import ClusterBatch, table_name


def require_estimable(batch: ClusterBatch, result: FitResult) -> None:
    """Check the rows now, and any current value when its times are known."""
    for history, tables in enumerate((batch.new, batch.history)):
        for name, data in tables:
            table, source = (
                table_name(name, history=bool(history)),
                batch.spec.outcomes[name].source,
            )
            for predictor, columns in data.predictors.items():
                _check(
                    result, result.space.names_in(name, predictor), table, columns.x, data.positions
                )
            if source is not None and data.current is not None:
                names = result.space.names_in(source, MEAN)
                data.current = partial(_checked_current, data.current, result, names, table)


def _checked_current(
    current: PredictorAtTimes,
    result: FitResult,
    names: tuple[str, ...],
    table: str,
    times: Floats,
    positions: Integers,
) -> Predictor:
    found = current(times, positions)
    _check(result, names, table, found.x, positions)
    return found


def _check(
    result: FitResult, names: tuple[str, ...], table: str, x: Floats, positions: Integers
) -> None:
    for name in filter(result.aliased.__contains__, names):
        for row in positions[np.flatnonzero(breaks_relation(result.aliased[name], x))]:
            raise ValueError(
                f"row {row} of {table} needs the coefficient {name!r}, which was dropped because "
                "the training data cannot tell it from the others: they have no row with this "
                "combination of values. Remove the row, or fit a model without that term"
            )
