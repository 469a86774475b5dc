"""This module gathers new rows whose groupings are crossed, with the history that informs them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from .._checks import Floats, Integers
from ..data.clusters import Grouping, find_clusters, join_codes, offsets_of
from ..data.crossing import UNSEEN, find_crossing
from ..data.spelling import require_one_spelling
from ..likelihood.backends import crossed_backend
from ..likelihood.backends.accuracy import Accuracy, for_crossed_total
from ..likelihood.backends.base import BackendRequest
from ..likelihood.backends.crossed.posterior import CrossedPosterior
from ..likelihood.backends.passes import Queries
from ..likelihood.results import Loglik
from ..quadrature.integrals import check_integrals
from ..quadrature.mixing import standard_normal
from ..spec.model import ModelSpec
from .batches import ClusterBatch, NamedRows, history_name
from .linear import KnownParameters, unit_coefficients


class CrossedHistory:
    """A CrossedHistory holds past rows, crossed together with the levels of some new rows.

    `levels` are those of the new rows. The last posterior is kept, for the next block of them.
    """

    def __init__(
        self, spec: ModelSpec, past: NamedRows, labels: Sequence[NDArray[Any]], new: Integers
    ) -> None:
        self.spec, self.name, count = spec, past.name, len(past.data)
        codes, kept = np.concatenate([past.data.levels, new]).T.copy(), list(labels)
        for k, own in enumerate(codes[:-1]):  # A level that the history lacks needs no coordinate.
            seen = np.bincount(own[:count], minlength=len(labels[k])) > 0
            own[:], kept[k] = np.where(seen, seen.cumsum() - 1, UNSEEN)[own], labels[k][seen]
        self.crossing, levels = find_crossing(kept, list(codes))
        rows = spec.outcomes[self.name].kernel_rows(replace(past.data, levels=levels[:count]))[0]
        self.rows = rows.take(np.argsort(rows.levels[:, -1], kind="stable"))
        self.levels = levels[count:]
        self._last: tuple[KnownParameters, CrossedPosterior] | None = None

    def posterior(self, known: KnownParameters, workers: int) -> CrossedPosterior:
        if self._last is None or self._last[0] is not known:
            rows, clusters = self.rows, len(self.crossing.labels[-1])
            offsets = offsets_of(rows.levels[:, -1], clusters)
            block = known.block(
                self.name, known.linear(self.name, rows), rows.y, offsets, rows.weights
            )
            backend = crossed_backend(block, self.crossing, rows.levels, self.spec)
            self._last = known, CrossedPosterior(backend, unit_coefficients([block]), workers)
        return self._last[1]


@dataclass(eq=False, slots=True, kw_only=True)
class CrossedBatch(ClusterBatch):
    """In a CrossedBatch each new row counts as a cluster, and has `levels` that it may share."""

    past: CrossedHistory | None
    block_rows: ClassVar[int] = 2**18  # Each block needs a pass over the whole history.

    @property
    def _levels(self) -> Integers:
        """The levels of the new rows, as the history numbers them."""
        assert self.past is not None
        levels: Integers = self.past.levels[self.new[0].data.positions]
        return levels

    def _posterior(self, known: KnownParameters) -> CrossedPosterior:
        assert self.past is not None
        return self.past.posterior(known, self.workers)

    def split(self, most_rows: int) -> Iterator[ClusterBatch]:
        ((name, data),) = self.new
        for first in range(0, len(data), most_rows):
            part = data.take(np.arange(first, min(first + most_rows, len(data))))
            part.clusters = np.arange(len(part))
            yield replace(self, groupings=[Grouping(part.positions)], new=[NamedRows(name, part)])

    def loglik(self, known: KnownParameters, accuracy: Accuracy) -> Loglik:
        assert self.past is not None
        own, accuracy = self._posterior(known), for_crossed_total(accuracy)
        request = BackendRequest(accuracy, own.request.coefficients, self.workers)
        found = own.backend.integrate(request, standard_normal(request.effects), False)
        ids = self.past.crossing.groupings[0].labels
        check_integrals(found, accuracy, "cluster", lambda: ids)
        order = np.argsort(ids, kind="stable")
        by_id = replace(
            found,
            values=found.values[order],
            errors=found.errors[order],
            statuses=found.statuses[order],
        )
        return Loglik(float(found.values.sum()), own.backend.total_error(found), ids[order], by_id)

    def expect(self, known: KnownParameters, accuracy: Accuracy, queries: Queries) -> Floats:
        if self.past is None:
            return ClusterBatch.expect(self, known, accuracy, queries)
        own, levels = self._posterior(known), self._levels.repeat(np.diff(queries.offsets), axis=0)
        return own.expect(queries, unit_coefficients([own.layout.block, queries.block]), levels)

    def posterior_means(self, known: KnownParameters) -> Floats:
        pairs = zip(self._posterior(known).means(), self._levels.T, strict=True)
        return np.hstack([np.pad(means, [(0, 1), (0, 0)])[codes] for means, codes in pairs])

    def _drawn(self, known: KnownParameters, draws: int, rng: np.random.Generator) -> Floats:
        codes = self.new[0].data.levels
        if self.past is None:
            u = np.zeros((draws, self.count, len(self.spec.effects)))
            unseen = np.ones(codes.shape, bool)
        else:
            u = self._posterior(known).draw(self._levels, draws, rng)
            unseen = self._levels == UNSEEN
        for own, rows, effects in zip(
            codes.T, unseen.T, self.spec.effects_by_grouping, strict=True
        ):
            distinct, numbers = np.unique(own[rows], return_inverse=True)
            prior = rng.standard_normal((draws, len(distinct), len(effects)))
            u[:, rows, effects[0] : effects[-1] + 1] = prior[:, numbers]
        return u


def crossed_batch(
    spec: ModelSpec, new: list[NamedRows], history: list[NamedRows], labels: Sequence[NDArray[Any]]
) -> CrossedBatch:
    """Return the batch of at most one table of each kind, whose `levels` number these labels."""
    levels = new[0].data.levels if new else history[0].data.levels[:0]
    for _, data in new:
        data.clusters = data.positions = np.arange(len(data))
    past = CrossedHistory(spec, history[0], labels, levels) if history else None
    return CrossedBatch(spec, [Grouping(np.arange(len(levels)))], new, history, past=past)


def number_levels(new: list[NamedRows], history: list[NamedRows]) -> list[NDArray[Any]]:
    """Give the tables `levels` from their ids, and return the labels of each grouping."""
    tables, labels, codes = [data for _, data in (*new, *history)], [], []
    names = ["new"] * len(new) + [history_name(name) for name, _ in history]
    for ids in zip(*(data.groups for data in tables), strict=True):
        each = [find_clusters(own, len(data)) for own, data in zip(ids, tables, strict=True)]
        named = [(name, own.labels) for name, own in zip(names, each, strict=True)]
        require_one_spelling(named[: len(new)], named[len(new) :])
        own_labels, own_codes = join_codes(each)
        labels.append(own_labels)
        codes.append(own_codes)
    for data, *own in zip(tables, *codes, strict=True):
        data.levels = np.column_stack(own)
    return labels
