"""A fit that knows its formulas, and so predicts from data frames."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from .._checks import Floats
from ..estimation.estimator import Estimator
from ..estimation.record import Record
from ..prediction.fit import Fit, Needs
from ..prediction.rows import Rows
from .columns import Table, column_names_of
from .readers import Reader, covariates_of, match_rows, trajectory


class FormulaFit(Fit):
    """A `Fit` from formulas. Where a method takes rows, it takes data frames too."""

    _readers: Mapping[str, Reader]
    _kept: Mapping[str, Any]  # by submodel, which of the training rows were used, if not all

    def __init__(
        self,
        record: Record,
        estimator: Estimator | None,
        readers: Mapping[str, Reader],
        kept: Mapping[str, Any],
    ) -> None:
        super().__init__(record, estimator)
        self._set(_readers=readers, _kept=kept)

    def _like(self, record: Record, estimator: Estimator) -> Self:
        return type(self)(record, estimator, self._readers, self._kept)

    @property
    def n_dropped(self) -> int:
        """How many rows were left out for a missing value."""
        return self._record.dropped

    def levels(self, submodel: str | None = None) -> tuple[Any, ...] | None:
        """The labels of an ordinal response in order, or those of failure and success."""
        return self._readers[self._name(submodel)].coding.levels

    def _as_response(self, name: str, draws: Floats) -> Any:
        return self._readers[name].coding.decode(draws, self._readers[name].family)

    def _in_place(self, name: str, values: Floats) -> Floats:
        if (kept := self._kept.get(name)) is None:
            return values
        whole = np.full((len(kept), *values.shape[1:]), np.nan)
        whole[kept] = values
        return whole

    def _as_rows(
        self, new: dict[str, Any], history: dict[str, Any], needs: Needs
    ) -> tuple[dict[str, Rows], dict[str, Rows]]:
        given = [data for data in (*new.values(), *history.values()) if data is not None]
        if any(isinstance(data, Rows) for data in given):
            return super()._as_rows(new, history, needs)
        past = {
            name: data for name, data in history.items() if data is not None and _has_rows(data)
        }
        needs = needs._replace(ids=needs.ids or bool(past))
        before = {
            name: self._read(name, data, True, Needs(ids=True)) for name, data in past.items()
        }
        after = {name: self._read(name, data, False, needs) for name, data in new.items()}
        for name, (table, arrays) in (*before.items(), *after.items()):
            source, own_time = self._record.schema.outcomes[name].source, self._readers[name].time
            if source is not None and own_time is not None:
                visits = before[source][0] if source in before else None
                arrays["current"] = trajectory(self._readers[source], own_time, table, visits)
        for name, (table, arrays) in after.items():
            if name in needs.survival and before and name not in history and len(self._readers) > 1:
                self._assume_present(
                    name, table, arrays, {each: own for each, (own, _) in before.items()}
                )
        return (
            {name: Rows(**arrays) for name, (_, arrays) in after.items()},
            {name: Rows(**arrays) for name, (_, arrays) in before.items()},
        )

    def _read(
        self, name: str, data: Any, history: bool, needs: Needs
    ) -> tuple[Table, dict[str, Any]]:
        reader, source = self._readers[name], self._record.schema.outcomes[name].source
        available, extra = column_names_of(data), []
        if source is not None and reader.time is not None:
            extra = [
                each
                for each in covariates_of(self._readers[source], reader.time)
                if each in available
            ]
        if history and reader.effects:  # their times show until when a subject was there
            extra += [each.time for each in self._readers.values() if each.time in available]
        clock = None
        if reader.family.support != "events" and (
            source is not None or reader.time in available or needs.time
        ):
            clock = reader.time if source is not None else needs.time or reader.time
        table, arrays = reader.read(
            data, history, needs.ids, needs.trials, extra + [clock] * (clock is not None)
        )
        if clock is not None:
            arrays["time"] = table.numbers(clock)
        return table, arrays

    def _assume_present(
        self, name: str, table: Table, arrays: dict[str, Any], visits: Mapping[str, Table]
    ) -> None:
        """Whoever came to a visit was free of the event until then."""
        reader = self._readers[name]
        timed = [own for own in visits.values() if reader.time in own.columns]
        if reader.family.support != "events" or reader.time is None or not timed:
            raise ValueError(
                f"survival depends on how long a subject is known to have been free of the event: put "
                f"the rows of {name!r} so far in the history, or give {name!r}: None for a start at 0"
            )
        arrays["since"] = np.zeros(len(table.rows))
        for own in timed:
            subjects, theirs, count = match_rows(reader, table, own)
            last = np.zeros(count)
            np.maximum.at(last, theirs, own.numbers(reader.time))
            arrays["since"] = np.maximum(arrays["since"], last[subjects])


def _has_rows(data: Any) -> bool:
    names = column_names_of(data)
    return bool(names) and len(data[names[0]]) > 0
