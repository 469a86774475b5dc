"""Tables of missed visits and of dropout, from the visits made and their schedule."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._checks import Floats, Integers, finite, flag, real_number

if TYPE_CHECKING:
    import pandas as pd


def missed_visit_table(
    visits: Any,
    schedule: ArrayLike,
    *,
    id: str,
    time: str,
    window: float = 0.0,
    outcome: str | None = None,
    keep: Sequence[str] = (),
    end: str | None = None,
    baseline: bool = True,
) -> "pd.DataFrame":
    """A row for each subject and scheduled time, with `observed` 1 if the visit was made.

    Parameters
    ----------
    visits : pandas or polars DataFrame, or dict of columns
        A row for each visit made.
    schedule : array_like
        The ascending times at which visits were due.
    id, time : str
        The columns of the subject and of the visit's time. The result has them too.
    window : float
        How far a visit may be from its scheduled time.
    outcome : str, optional
        A column whose missing values mean that the visit was not made.
    keep : sequence of str
        Columns to carry over, each constant for a subject.
    end : str, optional
        A column with the end of each subject's planned follow-up, after which nothing is due.
    baseline : bool
        Whether the first scheduled time is enrolment, which cannot be missed and gets no row.

    Raises
    ------
    ValueError
        If it is unclear to which scheduled time a visit belongs.
    """
    attendance = _Attendance(visits, schedule, id, time, window, outcome, keep, end, baseline)
    return attendance.table("observed", attendance.made, attendance.due)


def dropout_table(
    visits: Any,
    schedule: ArrayLike,
    *,
    id: str,
    time: str,
    window: float = 0.0,
    outcome: str | None = None,
    keep: Sequence[str] = (),
    end: str | None = None,
    baseline: bool = True,
) -> "pd.DataFrame":
    """A row for each scheduled time at which a subject was still at risk of dropping out.

    `dropout` is 1 at the first time after the subject's last visit. A missed visit before that one
    is not dropout. The arguments are those of `missed_visit_table`.
    """
    attendance = _Attendance(visits, schedule, id, time, window, outcome, keep, end, baseline)
    stays = np.logical_or.accumulate(attendance.made[:, ::-1], axis=1)[:, ::-1]
    stays[:, 0] |= baseline
    at_risk = np.c_[np.ones(len(stays), dtype=bool), stays[:, :-1]]
    return attendance.table("dropout", ~stays, attendance.due & at_risk)


class _Attendance:
    """By subject and scheduled time: whether a visit was `made`, and whether one was `due`."""

    def __init__(
        self,
        visits: Any,
        schedule: ArrayLike,
        id: str,
        time: str,
        window: float,
        outcome: str | None,
        keep: Sequence[str],
        end: str | None,
        baseline: bool,
    ) -> None:
        from .columns import read_table
        from .groups import read_groups

        self.times = _checked_schedule(schedule, flag("baseline", baseline))
        self.id, self.time, self.keep = id, time, [keep] if isinstance(keep, str) else list(keep)
        constants = self.keep if end is None else [*self.keep, end]
        self.subjects = read_table(visits, [id, *constants], drop_missing=False)
        self.groups = read_groups((id,), self.subjects)
        self.first = np.unique(self.groups.codes, return_index=True)[1]
        for name in constants:
            column = self.subjects.columns[name]
            values = (column.exact or column).values
            for row in np.flatnonzero(values != values[self.first][self.groups.codes]):
                raise ValueError(
                    f"{name!r} changes within a subject at row {row}; it must be constant"
                )

        rows = read_table(visits, [outcome or time], drop_missing=outcome is not None).rows
        timed = read_table(visits, [time], drop_missing=True)
        for row in np.setdiff1d(rows, timed.rows):
            raise ValueError(f"the visit in row {row} has no {time!r}; fill it in")
        rounding = 1e-9 * abs(self.times).max()
        reach = real_number("window", window, 0, np.inf) + rounding
        self.made = self._tally(rows, timed.in_place(timed.numbers(time), np.nan)[rows], reach)
        self.due = np.ones_like(self.made)
        if end is not None:
            self.due = self.times <= self.subjects.numbers(end)[self.first, None] + rounding
            for subject in self.groups.labels[(self.made & ~self.due).any(axis=1)].tolist():
                raise ValueError(
                    f"subject {subject!r} made a visit that was scheduled after their {end!r}"
                )
        self.due[:, 0] &= not baseline

    def _tally(self, rows: Integers, when: Floats, reach: float) -> Any:
        slots = np.searchsorted(self.times, when - reach)
        counts = np.searchsorted(self.times, when + reach, side="right") - slots
        for k in np.flatnonzero(counts != 1):
            problem = "several scheduled times; narrow" if counts[k] else "no scheduled time; widen"
            raise ValueError(
                f"the visit in row {rows[k]}, at {when[k]:g}, is within the window of {problem} it"
            )
        cells = self.groups.codes[rows] * len(self.times) + slots
        tally = np.bincount(cells, minlength=len(self.first) * len(self.times))
        if tally.max() > 1:
            one, other = rows[cells == tally.argmax()][:2]
            raise ValueError(
                f"rows {one} and {other} are the same subject's visit at one scheduled time; "
                "keep one"
            )
        return tally.reshape(-1, len(self.times)) > 0

    def table(self, name: str, values: Any, rows: Any) -> "pd.DataFrame":
        import pandas as pd

        if len({self.id, self.time, name, *self.keep}) < 3 + len(self.keep):
            raise ValueError(f"id, time, keep and {name!r} must all be different columns")
        subjects, slots = np.nonzero(rows)
        columns: dict[str, Any] = {
            self.id: self.groups.labels[subjects],
            self.time: self.times[slots],
            name: values[rows].astype(np.int64),
        }
        for each in self.keep:
            column = self.subjects.columns[each].take(self.first[subjects])
            exact = column.exact or column
            columns[each] = exact.plain()
            if column.kind == "categorical":
                columns[each] = pd.Categorical(columns[each], exact.labels, column.ordered)
        return pd.DataFrame(columns)


def _checked_schedule(schedule: ArrayLike, baseline: bool) -> Floats:
    times = finite("schedule", schedule)
    if times.ndim != 1 or len(times) < 1 + baseline or (np.diff(times) <= 0).any():
        raise ValueError(
            "schedule must be a list of ascending times, with at least one after any baseline"
        )
    return times
