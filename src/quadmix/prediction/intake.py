"""From the arguments of a prediction to the questions that answer it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._blas import one_blas_thread
from .._checks import Booleans, Floats, one_of
from ..estimation.aliasing import Aliased
from ..likelihood.schema import OutcomeSchema
from .breaks import find_breaks
from .cohort import Cohort, Subjects, gather_cohort
from .estimability import require_estimable
from .predictor import Predictor
from .questions import Categories, LinkValue, Probability, Question, Rate
from .rows import Rows, current_columns
from .survival import DiscreteSurvival, Survival, set_landmarks

BLOCK_ROWS = 2**14  # worked on at a time, which bounds the memory and stays in cache
# The pieces into which time is cut to search a function that may jump and soon jump back.
FINE_SEARCH = 128

Asker = Callable[[Cohort, Subjects], Question]
ByOutcome = dict[str, Any]


class Needs(NamedTuple):
    """What a request needs from its new rows, beyond their predictors."""

    ids: bool = False  # even without a history
    trials: bool = False
    time: str | None = None  # the column that orders them
    survival: Collection[str] = ()  # outcomes for which it matters until when there was no event


@dataclass(eq=False, slots=True)
class Request:
    """A question about a cohort's one table of new rows. Those that are `over` answer 0."""

    cohort: Cohort
    asker: Asker
    over: Booleans | None = None

    def answer(self, function: Callable[[Question], Floats], most_rows: int = BLOCK_ROWS) -> Floats:
        """Put the question to a block of clusters at a time. Results have the rows first."""
        cohort = self.cohort
        if len(cohort.labels) == 1:
            answers = function(self.asker(cohort, cohort.new[0]))
        else:
            pieces, rows = [], []
            with one_blas_thread():
                for part in cohort.split(most_rows):
                    pieces.append(function(self.asker(part, part.new[0])))
                    rows.append(part.new[0].sources)
            answers = np.concatenate(pieces)[np.argsort(np.concatenate(rows), kind="stable")]
        if self.over is not None:
            answers[self.over] = 0
        return answers


def askers_of(own: OutcomeSchema) -> dict[str, Asker]:
    """The kinds of prediction that an outcome has, with the default first."""
    if own.has_event_times:
        return {"survival": Survival}
    if own.categories:
        return {"probabilities": Categories, "link": LinkValue}
    by_link: dict[str, Asker] = {"identity": LinkValue, "log": Rate}
    askers = {"mean": by_link.get(own.family.link, Probability), "link": LinkValue}
    return askers | {"survival": DiscreteSurvival} if own.family.name == "bernoulli" else askers


def is_by_outcome(data: Any) -> bool:
    """Whether it is a dict of tables, as opposed to one table, which may be a dict of columns."""
    return isinstance(data, Mapping) and all(
        each is None or isinstance(each, Rows | Mapping) or hasattr(each, "columns")
        for each in data.values()
    )


class Intake:
    """Reads what a fit is asked. This one takes `Rows`; that of a formula takes data frames too."""

    def __init__(self, predictor: Predictor, aliased: Aliased) -> None:
        self.aliased = aliased
        self.schema, outcomes = predictor.schema, predictor.schema.outcomes
        self.askers = {name: askers_of(own) for name, own in outcomes.items()}
        self.direct = [name for name, own in outcomes.items() if not own.association]
        self.rules = {
            name: own.time_rule.for_shape(predictor.dispersions[name])
            for name, own in outcomes.items()
            if own.time_rule is not None and not own.has_closed_form
        }
        # The hazards whose `Rows.current` is searched for breaks, each in so many pieces.
        self.searched = {
            name: FINE_SEARCH for name in self.rules if outcomes[name].source is not None
        }

    def name(self, submodel: str | None) -> str:
        if submodel is not None:
            return one_of("submodel", submodel, self.askers)
        if len(self.direct) > 1:
            raise ValueError(
                f"say which outcome is meant, with submodel= or a dict: {list(self.askers)}"
            )
        return self.direct[0]

    def kind(self, name: str, kind: str | None) -> str:
        if kind is None:
            return next(iter(self.askers[name]))
        if isinstance(kind, str) and kind not in self.askers[name]:
            for other in (other for other, kinds in self.askers.items() if kind in kinds):
                raise ValueError(
                    f"{name!r} has no kind={kind!r}, but {other!r} has; pass submodel={other!r}"
                )
        family = self.schema.outcomes[name].family
        return one_of(f"kind, for the {family.name} family,", kind, self.askers[name])

    def asked_about(self, new: Any, submodel: str | None) -> str:
        """The outcome that new rows are for, unless they show that `submodel` was forgotten."""
        name = self.name(submodel)
        if submodel is None and (meant := self.other_outcomes_of(new, name, history=False)):
            raise _other_outcome("new", name, meant, f"submodel={meant[0]!r}")
        return name

    def other_outcomes_of(self, data: Any, name: str, history: bool) -> list[str]:
        """If these cannot be the rows of one outcome, the others whose rows they could be."""
        if not isinstance(data, Rows):
            return []
        outcomes = self.schema.outcomes
        if data.current is not None:
            return [other for other, own in outcomes.items() if own.source is not None]
        timed = data.time is not None and not history and "survival" not in self.askers[name]
        if (timed and data.z is None) or (
            data.since is not None and not outcomes[name].has_event_times
        ):
            return [
                other
                for other, kinds in self.askers.items()
                if "survival" in kinds and other != name
            ]
        return []

    def by_outcome(self, data: Any, argument: str) -> ByOutcome:
        """A dict of tables as it is; anything else as the rows of the main outcome."""
        if data is None:
            return {}
        if isinstance(data, Rows) or not is_by_outcome(data):
            name = self.name(None)
            if meant := self.other_outcomes_of(data, name, history=argument != "new"):
                remedy = f"a dict by submodel, such as {{{meant[0]!r}: rows}}"
                raise _other_outcome(argument, name, meant, remedy)
            return {name: data}
        if not data.keys() <= self.askers.keys():
            raise ValueError(
                f"the tables of {argument} are named {list(data)}, but the outcomes are "
                f"{list(self.askers)}"
            )
        return dict(data)

    def gather(self, new: ByOutcome, history: Any, needs: Needs) -> Cohort:
        after, before = self.as_rows(new, self.by_outcome(history, "history"), needs)
        if not after and not before:
            raise ValueError("the data have no rows")
        cohort = gather_cohort(self.schema, self.rules, after, before, not (before or needs.ids))
        if self.aliased:
            require_estimable(cohort, self.aliased)
        for each in (*cohort.new, *cohort.history):
            if each.inputs.breaks is None and each.name in self.searched:
                each.inputs.breaks = self._search_for_breaks(each)
        return cohort

    def _search_for_breaks(self, subjects: Subjects) -> Floats:
        """Where the caller's own function for the current value jumps or bends."""
        name, ends, since = subjects.name, subjects.inputs.time, subjects.inputs.start
        assert ends is not None
        assert subjects.current is not None
        columns = partial(current_columns, self.schema, name, subjects.current)
        ends, shared = ends if since is None else np.maximum(ends, since), self.rules[name].breaks
        if (pieces := self.searched[name]) == 1:
            return find_breaks(columns, ends, shared, None)
        # What is smooth on each short piece may not be so on the long panels that are left.
        found = find_breaks(columns, ends, shared, None, pieces)
        return np.hstack([found, find_breaks(columns, ends, shared, found)])

    def request(
        self,
        new: Any,
        history: Any,
        submodel: str | None,
        kind: str | None,
        time: str | None,
        trials: bool = False,
    ) -> Request:
        name = self.asked_about(new, submodel)
        kind = self.kind(name, kind)
        asker = self.askers[name][kind]
        if time is not None and asker is not DiscreteSurvival:
            raise ValueError(
                "time= orders the rows of a bernoulli outcome, for kind='survival' only"
            )
        needs = Needs(asker is DiscreteSurvival, trials, time, [name] if kind == "survival" else [])
        cohort = self.gather({name: new}, history, needs)
        events = set_landmarks(cohort, cohort.new[0]) if asker is Survival else None
        return Request(cohort, asker, None if events is None else events.by_horizon)

    def as_rows(
        self, new: ByOutcome, history: ByOutcome, needs: Needs
    ) -> tuple[dict[str, Rows], dict[str, Rows]]:
        before = {name: rows for name, rows in history.items() if rows is not None}
        for rows in (*new.values(), *before.values()):
            if not isinstance(rows, Rows):
                raise TypeError(
                    f"expected quadmix.Rows, not {type(rows).__name__}: a fit to arrays takes no "
                    "data frames, and one call cannot mix the two"
                )
        if needs.time is not None:
            raise ValueError("time= names a column, but Rows hold their own time; leave it out")
        for name in needs.survival:
            if self.lacks_own_history(name, history) and before and new[name].since is None:
                raise unknown_past(name, "for event times, you can also give the rows since=")
        return new, before

    def lacks_own_history(self, name: str, history: ByOutcome) -> bool:
        return self.schema.outcomes[name].association is not None and name not in history

    def as_response(self, name: str, draws: Floats) -> Any:
        return draws

    def in_place(self, name: str, values: Floats) -> Floats:
        """Values for the training rows that were used, at their places among those given."""
        return values


def _other_outcome(argument: str, name: str, meant: list[str], remedy: str) -> ValueError:
    return ValueError(
        f"the rows of {argument} are taken for those of the submodel {name!r} by default, but "
        f"they have what {' or '.join(map(repr, meant))} needs instead; pass {remedy}"
    )


def unknown_past(name: str, advice: str) -> ValueError:
    return ValueError(
        "survival depends on how long a subject is known to have been free of the event: put its "
        f"rows of {name!r} so far in the history, or {name!r}: None there for a start at 0; "
        f"{advice}"
    )
