"""This module finds ids that one table lacks only because it spells them another way."""

import re
import unicodedata
from collections.abc import Collection, Hashable, Iterable, Sequence
from itertools import combinations
from typing import Any

from numpy.typing import NDArray

Labelled = tuple[str, NDArray[Any]]  # This is a table's name in an error, and its distinct ids.

_WHOLE_NUMBER = re.compile(r"([-+]?)0*(\d+)(?:\.0*)?")
_SPACING = re.compile(r"[\s\u200b\ufeff]")


def require_one_spelling(tables: Sequence[Labelled], history: Sequence[Labelled] = ()) -> None:
    """Refuse ids that look alike but would be taken for different clusters.

    Two tables may each lack ids of the other, so it takes a pair that are both unmatched. But a
    history is there for the rows of `tables`, so an id that it lacks must be unlike all of its own.
    """
    every = [*tables, *history]
    if len(every) < 2 or all(labels.dtype.kind in "iu" for _, labels in every):
        return
    levels = [[(name, set(labels.tolist())) for name, labels in every]]
    # Nested ids are pairs, and a new inner cluster still learns from its outer one.
    if all(isinstance(labels[0], tuple) for _, labels in every):
        levels.append([(name, {pair[0] for pair in ids}) for name, ids in levels[0]])
    for named in levels:
        known = set().union(*(ids for _, ids in named[len(tables) :]))
        for name, ids in named[: len(tables)]:
            _refuse_alike(name, ids - known, "the history", known)
        for (name, ids), (other_name, other) in combinations(named, 2):
            _refuse_alike(name, ids - other, other_name, other - ids)


def _refuse_alike(
    name: str, ids: Collection[Any], other_name: str, others: Collection[Any]
) -> None:
    if not ids or not others:
        return
    # A long integer loses its last digits when it is converted to a float.
    as_floats = any(isinstance(part, float) for part in _parts([*ids, *others]))
    by_key = {_key(other, as_floats): other for other in others}
    alike = [(own, by_key[key]) for own in ids if (key := _key(own, as_floats)) in by_key]
    if not alike:
        return
    own, other = min(alike, key=repr)
    if [*map(type, _parts([own]))] == [*map(type, _parts([other]))]:
        remedy = "spell each id in one way, or rename one of these if they are different clusters"
    else:
        remedy = "these are ids that cannot be compared, so convert them to one type"
    raise ValueError(f"{name} has the id {own!r}, where {other_name} has {other!r}; {remedy}")


def _parts(ids: Iterable[Any]) -> Iterable[Any]:
    for each in ids:
        yield from _parts(each) if isinstance(each, tuple) else [each]


def _key(label: Any, as_floats: bool) -> Hashable:
    """Return an id without its type, letter case, spacing and leading zeros."""
    if isinstance(label, tuple):
        return tuple(_key(part, as_floats) for part in label)
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    text = _SPACING.sub("", unicodedata.normalize("NFKC", text)).casefold()
    if number := _WHOLE_NUMBER.fullmatch(text):
        text = number[1].strip("+") + number[2]
        return str(float(text)) if as_floats else text
    return text
