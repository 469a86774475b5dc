"""This module refuses rows whose prediction needs a coefficient that was dropped as aliased."""

from functools import partial
from typing import Any

from .._checks import Floats, Integers
from ..data.rows import MEAN, Predictor
from ..estimation.aliasing import breaks_relation
from ..estimation.result import FitResult
from .batches import ClusterBatch, history_name


def require_estimable(batch: ClusterBatch, result: FitResult) -> None:
    """Check the rows now, and any current value when its times are known."""
    tables = [(each, "new") for each in batch.new]
    for (name, data), table in tables + [(own, history_name(own.name)) for own in batch.history]:
        for predictor, columns in data.predictors.items():
            _check(result, (name, predictor), table, columns, data.positions)
        if (source := batch.spec.outcomes[name].source) is not None:
            check = partial(_check, result, (source, MEAN), table)
            data.current = partial(_checked_current, data.current, check)


def _checked_current(current: Any, check: Any, times: Floats, positions: Integers) -> Any:
    check(found := current(times, positions), positions)
    return found


def _check(
    result: FitResult, key: tuple[str, str], table: str, columns: Predictor, positions: Integers
) -> None:
    for name in filter(result.aliased.__contains__, result.space.names_in(*key)):
        for row in positions[breaks_relation(result.aliased[name], columns.x)]:
            raise ValueError(
                f"row {row} of {table} needs the coefficient {name!r}, which was dropped because "
                "the training data cannot tell it from the others: they have no row with this "
                "combination of values. Remove the row, or fit a model without that term"
            )
