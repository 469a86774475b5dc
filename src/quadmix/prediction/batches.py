"""This module gathers the clusters that a prediction is about, with their new and past rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._checks import Floats, Integers
from .._limits import MAX_STORED_ENTRIES
from ..data.clusters import (
    Grouping,
    find_finest_clusters,
    groupings_of,
    join_codes,
    offsets_of,
    sorting_order,
)
from ..data.rows import OutcomeData
from ..data.spelling import require_one_spelling
from ..likelihood.backends import choose_backend
from ..likelihood.backends.accuracy import Accuracy
from ..likelihood.backends.base import BackendRequest, LocalBackend
from ..likelihood.backends.passes import Queries
from ..likelihood.prepared import PreparedModel
from ..quadrature.integrals import Integrals, check_integrals
from ..quadrature.mixing import standard_normal
from ..spec.model import ModelSpec
from .linear import KnownParameters, unit_coefficients

# Any Sobol points stay the same as the parameters move, since intervals take differences in those.
ACCURACY = Accuracy(None, True, 1e-7, sample_tol=0.01, samples=2**15, common_points=True)


class NamedRows(NamedTuple):
    """NamedRows are rows with the name of their outcome."""

    name: str
    data: OutcomeData


@dataclass(eq=False, slots=True)
class ClusterBatch:
    """A ClusterBatch holds tables of new rows and of history, numbered by the same clusters."""

    spec: ModelSpec
    groupings: Sequence[Grouping]
    new: list[NamedRows]
    history: list[NamedRows]
    workers: int = 1
    _observed: list[tuple[str, OutcomeData, Integers]] | None = None

    @property
    def count(self) -> int:
        """The number of the finest clusters, by which the rows are numbered."""
        return len(self.groupings[-1].labels)

    def split(self, most_rows: int) -> Iterator["ClusterBatch"]:
        """Yield batches of about that many rows, without the clusters that have no new row."""
        codes = [each.to_finest(np.arange(len(each.labels))) for each in self.groupings]
        tables, independent = [*self.new, *self.history], len(self.groupings[0].labels)
        tallies = [np.bincount(codes[0][v.clusters], minlength=independent) for _, v in tables]
        asked = np.any(tallies[: len(self.new)], axis=0)
        loads = np.sum(tallies, axis=0) * asked
        part_of = np.where(asked, (loads.cumsum() - loads) // most_rows, -1)[codes[0]]
        numbers, parts = (part_of >= 0).cumsum() - 1, np.unique(part_of[part_of >= 0])

        def by_part(own: Integers) -> list[Integers]:
            order = np.argsort(own, kind="stable")
            return np.split(order, np.searchsorted(own[order], parts))[1:]

        rows = (by_part(part_of[data.clusters]) for _, data in tables)
        for members, *picks in zip(by_part(part_of), *rows, strict=True):
            taken = [NamedRows(k, v.take(own)) for (k, v), own in zip(tables, picks, strict=True)]
            for _, data in taken:
                data.clusters = numbers[data.clusters] - numbers[members[0]]
            groupings = [each.take(codes[k][members]) for k, each in enumerate(self.groupings)]
            history = [each for each in taken[len(self.new) :] if len(each.data)]
            yield ClusterBatch(self.spec, groupings, taken[: len(self.new)], history, self.workers)

    def _kernel_history(self) -> list[tuple[str, OutcomeData, Integers]]:
        """Return each table's sorted rows for the kernel. They are made once, after any split."""
        if self._observed is None:
            self._observed, count = [], self.count
            for name, data in self.history:
                rows, owners = self.spec.outcomes[name].kernel_rows(data)
                clusters = data.clusters if owners is None else data.clusters[owners]
                if (order := sorting_order(clusters, count)) is not None:
                    rows = rows.take(order)
                self._observed.append((name, rows, offsets_of(clusters, count)))
        return self._observed

    def backend(
        self, known: KnownParameters, accuracy: Accuracy, queries: Queries | None = None
    ) -> tuple[LocalBackend, BackendRequest]:
        """Return a backend over the history, and a request to it."""
        blocks = [
            known.block(name, known.linear(name, rows), rows.y, offsets, rows.weights)
            for name, rows, offsets in self._kernel_history()
        ]
        coefficients = unit_coefficients(blocks if queries is None else [*blocks, queries.block])
        backend = choose_backend(blocks, self.groupings, self.spec.random_terms, None, queries)
        return backend, BackendRequest(accuracy, coefficients, self.workers)

    def integrals(
        self, known: KnownParameters, accuracy: Accuracy = ACCURACY, *, posterior: bool = True
    ) -> Integrals:
        """Return the log-likelihood of each cluster's history, and by default its posterior."""
        backend, request = self.backend(known, accuracy)
        found = backend.integrate(request, standard_normal(request.effects), posterior)
        check_integrals(found, accuracy, "cluster", lambda: self.groupings[0].labels)
        return found

    def posterior_means(self, known: KnownParameters) -> Floats:
        """Return the mean of u, as an array (finest clusters, effects)."""
        found = self.integrals(known)
        pairs = zip(self.groupings, (found, *found.finer), strict=True)
        means = [grouping.to_finest(own.means) for grouping, own in pairs]
        return np.hstack(means) if means[1:] else means[0]

    def draw_effects(self, known: KnownParameters, draws: int, rng: np.random.Generator) -> Floats:
        """Return draws of u given the history, as an array (draws, finest clusters, effects)."""
        shape = draws, self.count, len(self.spec.effects)
        if np.prod(shape) > MAX_STORED_ENTRIES:
            raise ValueError(
                f"{draws:,} draws for {self.count:,} clusters are past the limit of "
                f"{MAX_STORED_ENTRIES:,} values; take fewer draws, or the clusters in parts"
            )
        if self.history:
            backend, request = self.backend(known, ACCURACY)
            return backend.sample_effects(request, self.integrals(known), draws, rng)
        u = rng.standard_normal(shape)
        for k, grouping in enumerate(self.groupings[:-1]):
            effects = self.spec.effects_by_grouping[k]
            u[:, :, effects] = u[:, :, effects][:, grouping.to_finest(grouping.first_members)]
        return u


def gather_batch(
    spec: ModelSpec, new: list[NamedRows], history: list[NamedRows], *, apart: bool
) -> ClusterBatch:
    """Number the rows' clusters: by their ids, or with `apart` as one for each row."""
    tables, depth = [data for _, data in (*new, *history)], len(spec.effects_by_grouping)
    for data in tables:
        data.positions = np.arange(count := len(data))
        data.clusters = data.positions if apart else np.zeros(count, dtype=np.int64)
    if apart or not any([data.groups for data in tables]):
        labels = tables[0].positions if apart else tables[0].positions[:1]
        coarser = [Grouping(labels, np.arange(len(labels) + 1)) for _ in range(1, depth)]
        return ClusterBatch(spec, [*coarser, Grouping(labels)], new, history)
    if any(len(data.groups) != depth or data.groups[0] is None for data in tables):
        needed = "groups and inner_groups" if depth > 1 else "groups, and no inner_groups"
        raise ValueError(f"if any rows have ids, then all must have {needed}")
    clusters = [find_finest_clusters(data.groups, len(data)) for data in tables]
    names = ["new"] * len(new) + [history_name(name) for name, _ in history]
    named = [(name, own.labels) for name, own in zip(names, clusters, strict=True)]
    require_one_spelling(named[: len(new)], named[len(new) :])
    labels, codes = join_codes(clusters)
    for data, own in zip(tables, codes, strict=True):
        data.clusters = own
    return ClusterBatch(spec, groupings_of(labels, depth), new, history)


def training_batch(model: PreparedModel, name: str, workers: int) -> ClusterBatch:
    """Return a model's own rows as a history, with one outcome's as new rows in the order given."""
    clusters, history = np.arange(len(model.groupings[-1].labels)), {}
    for own, outcome in model.outcomes.items():
        numbers = clusters.repeat(np.diff(model.row_offsets(own)))
        history[own] = NamedRows(own, replace(outcome.given_rows(), clusters=numbers))
    new, order = history[name].data, model.outcomes[name].clusters.order
    asked = NamedRows(name, new if order is None else new.take(np.argsort(order)))
    return ClusterBatch(model.spec, model.groupings, [asked], list(history.values()), workers)


def history_name(outcome: str) -> str:
    """Return what an error calls an outcome's table in a history."""
    return f"the history of {outcome!r}" if outcome else "the history"
