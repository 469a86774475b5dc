"""This module reads the data frames that a prediction is given."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._checks import Floats
from ..data.rows import OutcomeData
from ..estimation.result import FitResult
from ..prediction.batches import NamedRows, history_name
from ..prediction.inputs import (
    FINE_SEARCH,
    BothTables,
    PredictionInput,
    RequiredColumns,
    Tables,
    unknown_past,
)
from ..prediction.linear import KnownParameters
from ..prediction.rows import Rows
from .columns import Table, column_names_of, row_count
from .follow_up import Visits, require_visits_within_follow_up
from .submodel_encoder import SubmodelEncoder
from .trajectories import Trend, trajectory


class FrameInput(PredictionInput):
    """A FrameInput reads what a fit from formulas is asked, as data frames or as `Rows`."""

    def __init__(
        self, result: FitResult, known: KnownParameters, encoders: Mapping[str, SubmodelEncoder]
    ) -> None:
        super().__init__(result, known)
        self.encoders = encoders
        self.trends = {
            name: Trend(encoders[own.source], time)
            for name, own in self.spec.outcomes.items()
            if own.source is not None and (time := encoders[name].time) is not None
        }
        # A formula that is smooth in time and uses nothing else leaves nothing to search for.
        self.searched = {
            name: FINE_SEARCH if trend.is_irregular else 1
            for name, trend in self.trends.items()
            if name in self.searched and (trend.covariates or trend.breakpoints)
        }

    def other_outcomes_of(self, data: Any, name: str, *, history: bool) -> list[str]:
        if isinstance(data, Rows) or len(self.encoders) == 1:
            return super().other_outcomes_of(data, name, history=history)
        available = set(column_names_of(data))
        needed = {k: set(v.columns(history=history)) for k, v in self.encoders.items()}
        if needed[name] <= available:
            return []
        return [other for other, own in needed.items() if own - needed[name] and own <= available]

    def as_response(self, name: str, draws: Floats) -> Any:
        levels, family = self.encoders[name].response_levels, self.encoders[name].family
        if levels is None:
            return draws
        return np.array(levels)[draws.astype(np.intp) - family.has_categories]

    def in_place(self, name: str, values: Floats) -> Floats:
        kept, dropped = self.encoders[name].kept, self.encoders[name].dropped
        return values if kept is None else Table({}, kept, dropped).in_place(values, np.nan)

    def read(self, new: Tables, history: Tables, required: RequiredColumns) -> BothTables:
        for name in new:
            if others := self.encoders[name].competitors:
                raise ValueError(
                    f"{name!r} and {' and '.join(map(repr, others))} are competing risks, with the "
                    "same times and different events. The survival of one alone ignores that the "
                    "others end follow-up, so it cannot be predicted or simulated; for the "
                    "probability of no event of any cause, fit one Surv submodel for them all"
                )
        for data in (*new.values(), *history.values()):
            if isinstance(data, Rows):
                return super().read(new, history, required)
        encoders, outcomes = self.encoders, self.spec.outcomes
        # The visits' times show until when a subject was there.
        times = [encoders[name].time for name in required.survival if encoders[name].terminal]
        before = {
            name: self._read(name, data, RequiredColumns(ids=True), times, history=True)
            for name, data in history.items()
            if data is not None and row_count(data)
        }
        required = required._replace(ids=required.ids or bool(before))
        after = {k: self._read(k, v, required, [], history=False) for k, v in new.items()}
        past = {name: table for name, (table, _) in before.items()}
        for name, (table, rows) in before.items():
            if outcomes[name].family.has_event_times:
                visits = (Visits(own, encoders[own], history[own], past[own]) for own in past)
                require_visits_within_follow_up(name, encoders[name], table, rows.time, visits)
        for name in required.survival if past else ():
            own, (table, rows) = outcomes[name], after[name]
            from_zero = name in history and history[name] is None
            if own.family.has_event_times and own.associations and not from_zero:
                rows.start = self._last_visits(name, table, past)
            elif self.lacks_own_history(name, history):
                raise self._unknown_past(name)
        for name, (table, rows) in (*before.items(), *after.items()):
            if (source := outcomes[name].source) is None:
                continue
            current = rows.current = trajectory(self.trends[name], table, past.get(source))
            if name in self.searched and (rule := outcomes[name].time_rule):
                ends = rows.time if rows.start is None else np.maximum(rows.time, rows.start)
                rows.breaks = current.breaks(ends, rule)
        return [[NamedRows(name, own[name][1]) for name in own] for own in (after, before)]

    def _read(
        self,
        name: str,
        data: Any,
        required: RequiredColumns,
        times: list[str | None],
        *,
        history: bool,
    ) -> tuple[Table, OutcomeData]:
        encoder, available = self.encoders[name], column_names_of(data)
        optional = [time for time in times if time and encoder.effects]
        if name in self.trends:
            optional += self.trends[name].covariates
        extra = [column for column in optional if column in available]
        if (time := self._time_column(name, required)) is not None:
            extra.append(time)
        table, rows = encoder.read(data, required, extra, history=history)
        if time is not None:
            rows.time = table.numbers(time)
        return table, rows

    def _time_column(self, name: str, required: RequiredColumns) -> str | None:
        """Return that of a discrete-time outcome, for its current value or its rows' order."""
        own, named = self.spec.outcomes[name], self.encoders[name].time
        if own.family.has_event_times:
            return None
        if own.source is None:
            return (required.time or named) if name in required.survival else None
        if required.time not in (None, named):
            raise ValueError(
                f"the time of {name!r} is {named!r}, not {required.time!r}; leave it out"
            )
        return named

    def _last_visits(self, name: str, table: Table, past: Mapping[str, Table]) -> Floats:
        """Return the time of each subject's last visit, or 0 if its own row says more.

        Whoever came to a visit was free of a terminal event until then.
        """
        encoder, last = self.encoders[name], np.zeros(len(table.rows))
        visited, timed, recorded = np.zeros((3, len(last)), dtype=bool)
        for other, rows in past.items():
            own, theirs, count = encoder.match_rows(table, rows, ("new", history_name(other)))
            present = np.bincount(theirs, minlength=count)[own] > 0
            if other == name:
                recorded = present
            elif encoder.terminal and encoder.time is not None and encoder.time in rows.columns:
                latest = np.zeros(count)
                np.maximum.at(latest, theirs, rows.numbers(encoder.time))
                last, timed = np.maximum(last, latest[own]), timed | present
            else:
                visited |= present
        if (visited & ~timed & ~recorded).any():
            raise self._unknown_past(name)
        return np.where(recorded, 0.0, last)

    def _unknown_past(self, name: str) -> ValueError:
        if self.encoders[name].terminal:
            return unknown_past(
                name,
                "for event times, you can also fit its Submodel with time=, the time column of "
                "the visits",
            )
        return unknown_past(name, "with terminal=False a visit does not show that")
