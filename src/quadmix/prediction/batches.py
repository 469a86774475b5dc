"""This module gathers the clusters that a prediction is about, with their new and past rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from .._checks import Floats, Integers
from .._limits import MAX_STORED_ENTRIES
from ..data.clusters import Grouping, offsets_of, sorting_order
from ..data.rows import OutcomeData
from ..likelihood.backends import choose_backend
from ..likelihood.backends.accuracy import Accuracy
from ..likelihood.backends.base import BackendRequest, HierarchicalBackend
from ..likelihood.backends.passes import Queries
from ..likelihood.results import Loglik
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
    block_rows: ClassVar[int] = 2**14  # So many rows are worked on at a time, to bound the memory.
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

    def _backend(
        self, known: KnownParameters, accuracy: Accuracy, queries: Queries | None = None
    ) -> tuple[HierarchicalBackend, BackendRequest]:
        """Return a backend over the history, and a request to it."""
        blocks = [
            known.block(name, known.linear(name, rows), rows.y, offsets, rows.weights)
            for name, rows, offsets in self._kernel_history()
        ]
        coefficients = unit_coefficients(blocks if queries is None else [*blocks, queries.block])
        backend = choose_backend(blocks, self.groupings, self.spec, None, queries)
        return backend, BackendRequest(accuracy, coefficients, self.workers)

    def _integrals(
        self, known: KnownParameters, accuracy: Accuracy = ACCURACY, *, posterior: bool = True
    ) -> Integrals:
        """Return the log-likelihood of each cluster's history, and by default its posterior."""
        backend, request = self._backend(known, accuracy)
        found = backend.integrate(request, standard_normal(request.effects), posterior)
        check_integrals(found, accuracy, "cluster", lambda: self.groupings[0].labels)
        return found

    def loglik(self, known: KnownParameters, accuracy: Accuracy) -> Loglik:
        found, ids = self._integrals(known, accuracy, posterior=False), self.groupings[0].labels
        return Loglik(float(found.values.sum()), float(found.errors.sum()), ids, found)

    def expect(self, known: KnownParameters, accuracy: Accuracy, queries: Queries) -> Floats:
        """Return the posterior mean of the likelihood of each query."""
        backend, request = self._backend(known, accuracy, queries)
        found, expectations = backend.expect(request)
        check_integrals(found, accuracy, "cluster", lambda: self.groupings[0].labels)
        return expectations

    def posterior_means(self, known: KnownParameters) -> Floats:
        """Return the mean of u, as an array (finest clusters, effects)."""
        found = self._integrals(known)
        pairs = zip(self.groupings, (found, *found.finer), strict=True)
        means = [grouping.to_finest(own.means) for grouping, own in pairs]
        return np.hstack(means) if means[1:] else means[0]

    def draw_effects(self, known: KnownParameters, draws: int, rng: np.random.Generator) -> Floats:
        """Return draws of u given the history, as an array (draws, finest clusters, effects)."""
        if draws * self.count * len(self.spec.effects) > MAX_STORED_ENTRIES:
            raise ValueError(
                f"{draws:,} draws for {self.count:,} clusters are past the limit of "
                f"{MAX_STORED_ENTRIES:,} values; take fewer draws, or the clusters in parts"
            )
        return self._drawn(known, draws, rng)

    def _drawn(self, known: KnownParameters, draws: int, rng: np.random.Generator) -> Floats:
        if self.history:
            backend, request = self._backend(known, ACCURACY)
            return backend.sample_effects(request, self._integrals(known), draws, rng)
        u = rng.standard_normal((draws, self.count, len(self.spec.effects)))
        for k, grouping in enumerate(self.groupings[:-1]):
            effects = self.spec.effects_by_grouping[k]
            u[:, :, effects] = u[:, :, effects][:, grouping.to_finest(grouping.first_members)]
        return u


def history_name(outcome: str) -> str:
    """Return what an error calls an outcome's table in a history."""
    return f"the history of {outcome!r}" if outcome else "the history"
