"""This module makes tables of missed visits and of dropout from the visits and their schedule."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._checks import Booleans, Floats, Integers, RowError, finite, flag, real_number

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
    """Return a row for each subject and scheduled time, with `observed` 1 if the visit was made.

    Parameters
    ----------
    visits : pandas or polars DataFrame, PyArrow Table, or dict of columns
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
    study = _Study(visits, id, time, keep, end)
    times, made, due = study.attendance(schedule, window, outcome, baseline)
    return study.table("observed", times, made, due)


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
    """Return a row for each scheduled time at which a subject was still at risk of dropping out.

    `dropout` is 1 at the first time after the subject's last visit. A missed visit before that one
    is not dropout. The arguments are those of `missed_visit_table`.
    """
    study = _Study(visits, id, time, keep, end)
    times, made, due = study.attendance(schedule, window, outcome, baseline)
    stays = np.logical_or.accumulate(made[:, ::-1], axis=1)[:, ::-1]
    stays[:, 0] |= baseline
    at_risk = np.c_[np.ones(len(stays), dtype=bool), stays[:, :-1]]
    return study.table("dropout", times, ~stays, due & at_risk)


class _Study:
    """A _Study holds the visits and their subjects. `first` is the first row of each subject."""

    def __init__(self, visits: Any, id: str, time: str, keep: Sequence[str], end: Any) -> None:
        # These load pandas, which importing quadmix must not do.
        from .columns import read_table
        from .groups import read_groups

        self.read, self.id, self.time, self.end = partial(read_table, visits), id, time, end
        self.keep = [keep] if isinstance(keep, str) else list(keep)
        constants = self.keep if end is None else [*self.keep, end]
        self.subjects = self.read([id, *constants], drop_missing=False)
        self.groups = read_groups((id,), self.subjects)
        self.first = np.unique(self.groups.codes, return_index=True)[1]
        for name in constants:
            column = self.subjects.columns[name]
            values = (column.exact or column).values
            for row in np.flatnonzero(values != values[self.first][self.groups.codes]):
                problem = f"{name!r} changes within a subject at row "
                raise RowError(problem, row, "; it must be constant")

    def attendance(self, schedule: ArrayLike, window: float, outcome: Any, baseline: bool) -> Any:
        """Return the scheduled times, and by subject and time whether a visit was made and due."""
        fewest, times = 1 + flag("baseline", baseline), finite("schedule", schedule)
        if times.ndim != 1 or len(times) < fewest or (np.diff(times) <= 0).any():
            raise ValueError(
                "schedule must be a list of ascending times, with at least one after any baseline"
            )
        rows = self.read([outcome or self.time], drop_missing=outcome is not None).rows
        timed = self.read([self.time], drop_missing=True)
        for row in np.setdiff1d(rows, timed.rows):
            raise RowError("the visit in row ", row, f" has no {self.time!r}; fill it in")
        rounding = 1e-9 * abs(times).max()
        reach = real_number("window", window, 0, np.inf) + rounding
        made = self._made(times, rows, timed.in_place(timed.numbers(self.time), 0)[rows], reach)
        due = np.ones_like(made)
        if (end := self.end) is not None:
            due = times <= self.subjects.numbers(end)[self.first, None] + rounding
            for who in self.groups.labels[(made & ~due).any(axis=1)].tolist():
                raise ValueError(
                    f"subject {who!r} made a visit that was scheduled after their {end!r}"
                )
        due[:, 0] &= not baseline
        return times, made, due

    def _made(self, times: Floats, rows: Integers, when: Floats, reach: float) -> Booleans:
        """Assign each visit to the one scheduled time that is within `reach` of `when` it was."""
        slots = np.searchsorted(times, when - reach)
        counts = np.searchsorted(times, when + reach, side="right") - slots
        for k in np.flatnonzero(counts != 1):
            problem = "several scheduled times; narrow" if counts[k] else "no scheduled time; widen"
            advice = f", at {when[k]:g}, is within the window of {problem} it"
            raise RowError("the visit in row ", rows[k], advice)
        cells = self.groups.codes[rows] * len(times) + slots
        tally = np.bincount(cells, minlength=len(self.first) * len(times))
        if tally.max() > 1:
            one, other = rows[cells == tally.argmax()][:2]
            raise ValueError(
                f"rows {one} and {other} are the same subject's visit at one scheduled time; "
                "keep one"
            )
        return tally.reshape(-1, len(times)) > 0

    def table(self, name: str, times: Floats, values: Any, rows: Any) -> "pd.DataFrame":
        """Return `values` as the column `name`, for the subjects and times where `rows` is true."""
        import pandas as pd

        if len({self.id, self.time, name, *self.keep}) < 3 + len(self.keep):
            raise ValueError(f"id, time, keep and {name!r} must all be different columns")
        subjects, slots = np.nonzero(rows)
        columns: dict[str, Any] = {self.id: self.groups.labels[subjects], self.time: times[slots]}
        columns[name] = values[rows].astype(np.int64)
        for each in self.keep:
            column = self.subjects.columns[each].take(self.first[subjects])
            exact = column.exact or column
            columns[each] = exact.plain()
            if column.kind == "categorical":
                columns[each] = pd.Categorical(columns[each], exact.labels, column.ordered)
        return pd.DataFrame(columns)
