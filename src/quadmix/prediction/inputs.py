"""This module reads the arguments of a prediction, and chooses its target."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._blas import one_blas_thread
from .._checks import Booleans, Floats, Integers, one_of
from .._threads import worker_count
from ..data.rows import OutcomeData
from ..estimation.result import FitResult
from ..families import LINKS, Family
from ..likelihood.prepared import PreparedModel
from .batches import ClusterBatch, NamedRows
from .breaks import find_breaks
from .estimability import require_estimable
from .gathering import gather_batch, training_history
from .linear import KnownParameters
from .rows import Rows, read_rows
from .survival import DiscreteSurvival, Survival, set_landmarks
from .targets import MEANS, CategoryProbabilities, LinkValue, PredictionTarget

TRAINING = "training"  # As a history, this stands for the rows that were fitted.
FINE_SEARCH = 128  # Time is cut into this many pieces to search a function that may jump and back.
Tables = dict[str, Any]
BothTables = list[list[NamedRows]]  # This holds the new tables, and then those of the history.


class RequiredColumns(NamedTuple):
    """RequiredColumns are what a prediction needs of its new rows, besides their predictors."""

    ids: bool = False  # They need ids even without a history.
    trials: bool = False
    time: str | None = None  # This column orders them.
    survival: Collection[str] = ()  # For these outcomes it matters until when there was no event.


@dataclass(eq=False, slots=True)
class PredictionRequest:
    """This is a target for a batch's one table of new rows. Those that are `over` get 0."""

    batch: ClusterBatch
    target: type[PredictionTarget]
    over: Booleans | None = None

    def apply(
        self, function: Callable[[PredictionTarget], Floats], most_rows: int | None = None
    ) -> Floats:
        """Call the function on a block of clusters at a time. Its results have the rows first."""
        batch = self.batch
        if len(batch.groupings[0].labels) == 1:
            found = function(self.target(batch, batch.new[0]))
        else:
            pieces, rows = [], []
            with one_blas_thread():
                for part in batch.split(min(most_rows or batch.block_rows, batch.block_rows)):
                    pieces.append(function(self.target(part, part.new[0])))
                    rows.append(part.new[0].data.positions)
            found = np.concatenate(pieces)[np.argsort(np.concatenate(rows), kind="stable")]
        if self.over is not None:
            found[self.over] = 0
        return found


def targets_of(family: Family) -> dict[str, type[PredictionTarget]]:
    """Return the kinds of prediction that an outcome has, with the default first."""
    if family.has_event_times:
        return {"survival": Survival}
    if family.has_categories:
        return {"probabilities": CategoryProbabilities, "link": LinkValue}
    targets = {"mean": MEANS[LINKS[family.link].scale], "link": LinkValue}
    return targets | {"survival": DiscreteSurvival} if family.is_binary else targets


def is_by_outcome(data: Any) -> bool:
    """Tell a dict of tables from one table, which may be a dict of columns."""
    return isinstance(data, Mapping) and all(
        each is None or isinstance(each, Rows | Mapping) or hasattr(each, "columns")
        for each in data.values()
    )


class PredictionInput:
    """A PredictionInput reads what a fit is asked. This one takes `Rows`; a subclass takes frames.

    In its `spec` the rules in time suit the estimates. The hazards in `searched` have a current
    value that is searched for breaks, each in so many pieces.
    """

    def __init__(self, result: FitResult, known: KnownParameters) -> None:
        self.result, spec = result, result.space.spec
        outcomes = {k: v.with_rule_for(known.family_values[k]) for k, v in spec.outcomes.items()}
        self.spec = replace(spec, outcomes=outcomes)
        self.targets = {name: targets_of(own.family) for name, own in outcomes.items()}
        timed = (name for name, own in outcomes.items() if own.time_rule and own.source is not None)
        self.searched = dict.fromkeys(timed, FINE_SEARCH)

    def name(self, submodel: str | None) -> str:
        if submodel is not None:
            return one_of("submodel", submodel, self.targets)
        if len(self.spec.with_random_terms) > 1:
            raise ValueError(
                f"say which outcome is meant, with submodel= or a dict: {list(self.targets)}"
            )
        return self.spec.with_random_terms[0]

    def kind(self, name: str, kind: str | None) -> str:
        if kind is None:
            return next(iter(self.targets[name]))
        if isinstance(kind, str) and kind not in self.targets[name]:
            for other in (other for other, kinds in self.targets.items() if kind in kinds):
                raise ValueError(
                    f"{name!r} has no kind={kind!r}, but {other!r} has; pass submodel={other!r}"
                )
        family = self.spec.outcomes[name].family
        return one_of(f"kind, for the {family.name} family,", kind, self.targets[name])

    def asked_about(self, new: Any, submodel: str | None) -> str:
        """Return the outcome that new rows are for, unless they show `submodel` was forgotten."""
        name = self.name(submodel)
        if submodel is None and (meant := self.other_outcomes_of(new, name, history=False)):
            raise _other_outcome("new", name, meant, f"submodel={meant[0]!r}")
        return name

    def other_outcomes_of(self, data: Any, name: str, *, history: bool) -> list[str]:
        """If these cannot be the rows of one outcome, return the others that they could be of."""
        if not isinstance(data, Rows):
            return []
        outcomes = self.spec.outcomes
        if data.current is not None:
            return [other for other, own in outcomes.items() if own.source is not None]
        timed = data.time is not None and not history and "survival" not in self.targets[name]
        has_past = data.since is not None and not outcomes[name].family.has_event_times
        if (timed and data.z is None) or has_past:
            return [k for k, kinds in self.targets.items() if "survival" in kinds and k != name]
        return []

    def by_outcome(self, data: Any, argument: str) -> Tables:
        """Return a dict of tables as it is, and anything else as the rows of the main outcome."""
        if data is None:
            return {}
        if isinstance(data, Rows) or not is_by_outcome(data):
            name = self.name(None)
            if meant := self.other_outcomes_of(data, name, history=argument != "new"):
                remedy = f"a dict by submodel, such as {{{meant[0]!r}: rows}}"
                raise _other_outcome(argument, name, meant, remedy)
            return {name: data}
        if not data.keys() <= self.targets.keys():
            raise ValueError(
                f"the tables of {argument} are named {list(data)}, but the outcomes are "
                f"{list(self.targets)}"
            )
        return dict(data)

    def gather(
        self, new: Tables, history: Any, required: RequiredColumns, workers: int | None
    ) -> ClusterBatch:
        """The history may be a `PreparedModel`, whose own rows are then meant."""
        if isinstance(history, PreparedModel):
            after, _ = self.read(new, {}, required._replace(ids=True))
            before = training_history(history)
        else:
            after, before = self.read(new, self.by_outcome(history, "history"), required)
        if not after and not before:
            raise ValueError("the data have no rows")
        batch = gather_batch(self.spec, after, before, apart=not (before or required.ids))
        batch.workers = worker_count(workers)
        if self.result.aliased:
            require_estimable(batch, self.result)
        for name, data in (*batch.new, *batch.history):
            if data.breaks is None and name in self.searched:
                data.breaks = self._search_for_breaks(name, data)
        return batch

    def _search_for_breaks(self, name: str, data: OutcomeData) -> Floats:
        """Find where the caller's own function for the current value jumps or has a kink."""
        current, rule = data.current, self.spec.outcomes[name].time_rule
        assert current is not None
        assert rule is not None

        def columns(times: Floats, positions: Integers) -> Floats:
            return current(times, positions).all_columns()

        ends = data.time if data.start is None else np.maximum(data.time, data.start)
        found = find_breaks(columns, ends, rule.breaks, None, self.searched[name])
        if self.searched[name] == 1:
            return found
        # What is smooth on each short piece may not be so on the long panels that are left.
        return np.hstack([found, find_breaks(columns, ends, rule.breaks, found)])

    def request(
        self,
        new: Any,
        history: Any,
        submodel: str | None,
        kind: str | None,
        time: str | None,
        workers: int | None,
        trials: bool = False,
    ) -> PredictionRequest:
        name = self.asked_about(new, submodel)
        kind = self.kind(name, kind)
        target = self.targets[name][kind]
        if time is not None and target is not DiscreteSurvival:
            raise ValueError(
                "time= orders the rows of a bernoulli outcome, for kind='survival' only"
            )
        if target is DiscreteSurvival and (self.spec.is_crossed or not self.spec.effects):
            raise ValueError(
                "kind='survival' multiplies over a subject's rows, but with no grouping or crossed "
                "ones it is unclear which those are; fit with one grouping, or two nested ones"
            )
        survival = [name] if kind == "survival" else []
        required = RequiredColumns(target is DiscreteSurvival, trials, time, survival)
        batch = self.gather({name: new}, history, required, workers)
        events = set_landmarks(batch, batch.new[0]) if target is Survival else None
        return PredictionRequest(batch, target, None if events is None else events.by_horizon)

    def read(self, new: Tables, history: Tables, required: RequiredColumns) -> BothTables:
        """Return the checked rows of the new tables, and those of the history."""
        before = {name: rows for name, rows in history.items() if rows is not None}
        for rows in (*new.values(), *before.values()):
            if not isinstance(rows, Rows):
                raise TypeError(
                    f"expected quadmix.Rows, not {type(rows).__name__}: a fit to arrays takes no "
                    "data frames, and one call cannot mix the two"
                )
        if required.time is not None:
            raise ValueError("time= names a column, but Rows hold their own time; leave it out")
        for name in required.survival:
            if self.lacks_own_history(name, history) and before and new[name].since is None:
                raise unknown_past(name, "for event times, you can also give the rows since=")
        return [
            [NamedRows(name, read_rows(self.spec, name, own[name], history=past)) for name in own]
            for past, own in ((False, new), (True, before))
        ]

    def lacks_own_history(self, name: str, history: Tables) -> bool:
        return bool(self.spec.outcomes[name].associations) and name not in history

    def as_response(self, name: str, draws: Floats) -> Any:
        """Return draws in the form in which the user gave the response."""
        return draws

    def in_place(self, name: str, values: Floats) -> Floats:
        """Return values for the training rows that were used, among all the rows given."""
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
