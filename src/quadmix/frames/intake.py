"""From data frames to the rows that a prediction takes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._checks import Floats
from ..estimation.aliasing import Aliased
from ..prediction.cohort import table_name
from ..prediction.intake import FINE_SEARCH, ByOutcome, Intake, Needs, unknown_past
from ..prediction.predictor import Predictor
from ..prediction.rows import Rows
from .columns import Table, column_names_of
from .follow_up import Visits, competitors_of, require_visits_within_follow_up
from .readers import Reader
from .trajectories import Trend, trajectory


class FrameIntake(Intake):
    def __init__(
        self,
        predictor: Predictor,
        aliased: Aliased,
        readers: Mapping[str, Reader],
        kept: Mapping[str, Table],
    ) -> None:
        super().__init__(predictor, aliased)
        self.readers, self.kept = readers, kept
        self.trends = {
            name: Trend(readers[own.source], time)
            for name, own in self.schema.outcomes.items()
            if own.source is not None and (time := readers[name].time) is not None
        }
        # A formula that is smooth in time and uses nothing else leaves nothing to search for.
        self.searched = {
            name: FINE_SEARCH if trend.is_irregular else 1
            for name, trend in self.trends.items()
            if name in self.rules and (trend.covariates or trend.thresholds)
        }
        self.competitors = {name: competitors_of(name, readers) for name in readers}

    def other_outcomes_of(self, data: Any, name: str, history: bool) -> list[str]:
        if isinstance(data, Rows) or len(self.readers) == 1:
            return super().other_outcomes_of(data, name, history)
        available = set(column_names_of(data))
        needed = {other: reader.columns(history) for other, reader in self.readers.items()}
        if needed[name] <= available:
            return []
        return [other for other, own in needed.items() if own - needed[name] and own <= available]

    def as_response(self, name: str, draws: Floats) -> Any:
        return self.readers[name].coding.decode(draws, self.readers[name].family)

    def in_place(self, name: str, values: Floats) -> Floats:
        return self.kept[name].in_place(values, np.nan) if name in self.kept else values

    def as_rows(
        self, new: ByOutcome, history: ByOutcome, needs: Needs
    ) -> tuple[dict[str, Rows], dict[str, Rows]]:
        for name in new:
            if others := self.competitors[name]:
                raise ValueError(
                    f"{name!r} and {' and '.join(map(repr, others))} are competing risks, with the "
                    "same times and different events. The survival of one alone ignores that the "
                    "others end follow-up, so it cannot be predicted or simulated; for the "
                    "probability of no event of any cause, fit one Surv submodel for them all"
                )
        for data in (*new.values(), *history.values()):
            if isinstance(data, Rows):
                return super().as_rows(new, history, needs)
        # The visits' times show until when a subject was there.
        clocks = [self.readers[name].time for name in needs.survival if self.readers[name].terminal]
        before = {
            name: self._read(name, data, True, Needs(ids=True), clocks)
            for name, data in history.items()
            if _has_rows(data)
        }
        needs = needs._replace(ids=needs.ids or bool(before))
        after = {name: self._read(name, data, False, needs, []) for name, data in new.items()}
        past = {name: table for name, (table, _) in before.items()}
        for name, (table, arrays) in before.items():
            if self.schema.outcomes[name].has_event_times:
                visits = (Visits(own, self.readers[own], history[own], past[own]) for own in past)
                require_visits_within_follow_up(
                    name, self.readers[name], table, arrays["time"], visits
                )
        for name in needs.survival if past else ():
            own, (table, arrays) = self.schema.outcomes[name], after[name]
            from_zero = name in history and history[name] is None
            if own.has_event_times and own.association and not from_zero:
                arrays["since"] = self._last_visits(name, table, past)
            elif self.lacks_own_history(name, history):
                raise self._unknown_past(name)
        for name, (table, arrays) in (*before.items(), *after.items()):
            if (source := self.schema.outcomes[name].source) is None:
                continue
            current = arrays["current"] = trajectory(self.trends[name], table, past.get(source))
            if name in self.searched:
                ends = np.maximum(arrays["time"], arrays.get("since", 0.0))
                arrays["breaks"] = current.breaks(ends, self.rules[name])
        return (
            {name: Rows(**arrays) for name, (_, arrays) in after.items()},
            {name: Rows(**arrays) for name, (_, arrays) in before.items()},
        )

    def _read(
        self, name: str, data: Any, history: bool, needs: Needs, clocks: list[str | None]
    ) -> tuple[Table, dict[str, Any]]:
        reader = self.readers[name]
        optional = [clock for clock in clocks if clock and reader.effects]
        if name in self.trends:
            optional += self.trends[name].covariates
        available = column_names_of(data)
        extra = [column for column in optional if column in available]
        if (time := self._time_column(name, needs)) is not None:
            extra.append(time)
        table, arrays = reader.read(data, history, needs.ids, needs.trials, extra)
        if time is not None:
            arrays["time"] = table.numbers(time)
        return table, arrays

    def _time_column(self, name: str, needs: Needs) -> str | None:
        """That of a discrete-time outcome, for its current value or the order of its rows."""
        own, named = self.schema.outcomes[name], self.readers[name].time
        if own.has_event_times:
            return None
        if own.source is None:
            return (needs.time or named) if name in needs.survival else None
        if needs.time not in (None, named):
            raise ValueError(f"the time of {name!r} is {named!r}, not {needs.time!r}; leave it out")
        return named

    def _last_visits(self, name: str, table: Table, past: Mapping[str, Table]) -> Floats:
        """Whoever came to a visit was free of the event until then; 0 if its own row says more.

        That holds only for a terminal event.
        """
        reader, last = self.readers[name], np.zeros(len(table.rows))
        visited, timed, recorded = np.zeros((3, len(last)), dtype=bool)
        for other, rows in past.items():
            own, theirs, count = reader.match_rows(table, rows, ("new", table_name(other, True)))
            present = np.bincount(theirs, minlength=count)[own] > 0
            if other == name:
                recorded = present
            elif reader.terminal and reader.time is not None and reader.time in rows.columns:
                latest = np.zeros(count)
                np.maximum.at(latest, theirs, rows.numbers(reader.time))
                last, timed = np.maximum(last, latest[own]), timed | present
            else:
                visited |= present
        if (visited & ~timed & ~recorded).any():
            raise self._unknown_past(name)
        return np.where(recorded, 0.0, last)

    def _unknown_past(self, name: str) -> ValueError:
        if self.readers[name].terminal:
            return unknown_past(
                name,
                "for event times, you can also fit its Submodel with time=, the time column of "
                "the visits",
            )
        return unknown_past(name, "with terminal=False a visit does not show that")


def _has_rows(data: Any) -> bool:
    names = [] if data is None else column_names_of(data)
    return bool(names) and len(data[names[0]]) > 0
