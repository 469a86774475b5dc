"""This module defines a model whose rows are ready for the engine, in one piece or in several."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._checks import Floats, Integers, read_only, require, vector
from ..data.clusters import CodedIds, groupings_of, join_ids
from ..quadrature.integrals import Integrals, integrate
from ..quadrature.mixing import Mixing, MixingComponent
from ..spec.model import ModelSpec, RandomTerm
from ..spec.parameters import values_and_mixing
from ..spec.space import ParameterSpace
from .backends import choose_backend, crossed_backend
from .backends.accuracy import Accuracy
from .backends.base import Backend, BackendRequest, LocalBackend
from .coefficients import ChainRule, CoefficientMap
from .design import PreparedOutcome

Result = TypeVar("Result")
PerPartition = Any
"""Such an object has a value for each partition, which stays where that partition is."""


class DataCounts(NamedTuple):
    """DataCounts count a model's rows and clusters. Those of partitions add up."""

    rows: Integers  # There is a count for each outcome.
    clusters: Integers  # The independent ones come first; then those of each other grouping.
    weighted_clusters: int  # This many independent clusters have a weight above 0.
    weight: float  # This is their total weight.
    sample_size: float  # This is the number of rows, each times its cluster's weight.


class PartitionedModel(ABC):
    """A PartitionedModel has its rows in partitions, each a `PreparedModel` of whole clusters.

    Whatever a fit needs of the rows is a function of one partition, and then a combination of the
    results. A model in memory is its own single partition.
    """

    coefficients: CoefficientMap
    backend: Backend
    has_cluster_weights: bool
    is_integrated_over_time = False

    @property
    def space(self) -> ParameterSpace:
        return self.coefficients.space

    @cached_property
    def chain_rule(self) -> ChainRule:
        return ChainRule(self.coefficients, self.space)

    @cached_property
    def counts(self) -> DataCounts:
        return DataCounts(*self.total(PreparedModel.own_counts))

    @abstractmethod
    def each(
        self, function: Callable[..., Result], *kept: PerPartition, **shared: Any
    ) -> list[Result]:
        """Return ``function(partition, *kept, **shared)`` for every partition, in a fixed order."""

    @abstractmethod
    def keep(
        self, function: Callable[..., Any], *kept: PerPartition, **shared: Any
    ) -> PerPartition:
        """Do the same for results that are too large to move."""

    @abstractmethod
    def joined(self, backends: PerPartition) -> Backend:
        """Return one backend, from one for each partition."""

    @abstractmethod
    def in_memory(self, purpose: str) -> "PreparedModel":
        """Return the model with all its rows, or refuse if they are not in this process."""

    def total(self, function: Callable[..., Any], *kept: PerPartition, **shared: Any) -> list[Any]:
        """Return the sum over the partitions of each item that the function returns."""
        return [sum(own) for own in zip(*self.each(function, *kept, **shared), strict=True)]


class PreparedModel(PartitionedModel):
    """A PreparedModel joins outcomes by their cluster ids, and has a backend for them.

    `groupings` are its clusters, the coarsest first. `weights` are for those coarsest ones, which
    are independent. They may be given by id, or in the order of the sorted ids. Crossed rows have
    one outcome, and as groupings their independent clusters and the levels of their largest factor.
    """

    backend: LocalBackend

    def __init__(
        self,
        outcomes: Mapping[str, PreparedOutcome],
        effects: tuple[str, ...],
        random_terms: Sequence[RandomTerm],
        weights: Any = None,
    ) -> None:
        specs = {name: each.spec for name, each in outcomes.items()}
        self.outcomes, first = outcomes, next(iter(outcomes.values()))
        crossing = self.crossing = first.crossing
        self.spec = ModelSpec(specs, effects, tuple(random_terms), crossing is not None)
        labels, indices = join_ids([each.clusters for each in outcomes.values()])
        self._indices = dict(zip(outcomes, indices, strict=True))
        if crossing is None:
            self.groupings = groupings_of(labels, len(self.spec.effects_by_grouping))
        else:
            self.groupings = crossing.groupings
        ids = self.groupings[0].labels
        self.weights = None if weights is None else _checked_weights(weights, ids)
        self.has_cluster_weights = weights is not None
        layouts = {name: each.layout for name, each in outcomes.items()}
        self.coefficients = CoefficientMap(ParameterSpace(self.spec), layouts)
        blocks = [
            each.block._replace(row_offsets=self._spread(name, each.block.row_offsets))
            for name, each in outcomes.items()
        ]
        if crossing is None:
            self.backend = choose_backend(blocks, self.groupings, self.spec, self.weights)
        else:
            self.backend = crossed_backend(
                blocks[0], crossing, first.levels, self.spec, self.weights
            )

    def __sizeof__(self) -> int:
        """Dask sends a task to where its largest input is."""
        return sum(each.block.design.nbytes for each in self.outcomes.values())

    def _spread(self, name: str, offsets: Integers) -> Integers:
        """Return offsets over an outcome's own clusters as offsets over all those of the model."""
        if len(offsets) == (length := len(self.groupings[-1].labels) + 1):
            return offsets
        counts = np.zeros(length, dtype=np.int64)
        counts[1 + self._indices[name]] = np.diff(offsets)
        return counts.cumsum()

    def row_offsets(self, name: str) -> Integers:
        """Return where each of the finest clusters begins among an outcome's sorted rows."""
        return self._spread(name, self.outcomes[name].clusters.offsets)

    @property
    def finest_weights(self) -> Floats:
        """The weight of the independent cluster that each of the finest clusters is in."""
        coarsest = self.groupings[0]
        weights = np.ones(len(coarsest.labels)) if self.weights is None else self.weights
        return np.asarray(coarsest.to_finest(weights))

    def row_levels(self, name: str) -> list[CodedIds]:
        """Return the ids of an outcome's sorted rows, in the grouping of each of the terms."""
        if self.crossing is not None:
            codes = self.outcomes[name].given_rows(with_predictors=False).levels.T
            return list(map(CodedIds, codes, self.crossing.labels))
        sizes, groupings = np.diff(self.row_offsets(name)), self.groupings
        return [
            CodedIds(own.to_finest(np.arange(len(own.labels))).repeat(sizes), own.labels)
            for own in groupings[: len(self.spec.effects_by_grouping)]
        ]

    def own_counts(self) -> DataCounts:
        offsets, weights = [self.row_offsets(name) for name in self.outcomes], self.weights
        clusters = [len(each.labels) for each in self.groupings]
        if self.crossing is not None:
            clusters[1:] = map(len, self.crossing.labels)
        by_cluster = (np.diff(self.groupings[0].from_finest(each)) for each in offsets)
        return DataCounts(
            np.array([each[-1] for each in offsets]),
            np.array(clusters),
            clusters[0] if weights is None else int(np.count_nonzero(weights)),
            clusters[0] if weights is None else float(weights.sum()),
            sum(map(self.backend.total, by_cluster)),
        )

    def integrate(
        self,
        values: Floats,
        mixing: Mixing,
        accuracy: Accuracy,
        workers: int,
        posterior: bool = False,
    ) -> Integrals:
        """Return the log-likelihood of each independent cluster, without checking it."""

        def over(component: MixingComponent, accuracy: Accuracy) -> Integrals:
            request = BackendRequest(accuracy, self.coefficients.under(values, component), workers)
            return self.backend.integrate(request, component, posterior)

        return integrate(mixing, accuracy, over)

    def value_and_error(
        self, flat: Floats, accuracy: Accuracy, workers: int
    ) -> tuple[float, float]:
        found = self.integrate(*values_and_mixing(self.space, flat), accuracy, workers)
        return self.backend.total(found.values), self.backend.total_error(found)

    @property
    def is_integrated_over_time(self) -> bool:  # type: ignore[override]
        return any(each.is_integrated_over_time for each in self.outcomes.values())

    def with_finer_time_rules(self, flat: Floats) -> "PreparedModel":
        values, outcomes = self.space.values(flat), dict(self.outcomes)
        for name, each in self.outcomes.items():
            if each.is_integrated_over_time:
                own = self.space.family_values(name, values)
                outcomes[name] = each.with_spec(each.spec.with_rule_for(own, finer=True))
        return PreparedModel(outcomes, self.spec.effects, self.spec.random_terms, self.weights)

    def each(
        self, function: Callable[..., Result], *kept: PerPartition, **shared: Any
    ) -> list[Result]:
        return [function(self, *kept, **shared)]

    def keep(
        self, function: Callable[..., Any], *kept: PerPartition, **shared: Any
    ) -> PerPartition:
        return function(self, *kept, **shared)

    def joined(self, backends: PerPartition) -> Backend:
        return backends  # type: ignore[no-any-return]

    def in_memory(self, purpose: str) -> "PreparedModel":
        return self


def _checked_weights(weights: Any, ids: NDArray[Any]) -> Floats:
    if hasattr(weights, "keys"):  # A dict or a pandas Series has them by id.
        by_id = dict(weights.items())
        for cluster in ids:
            if cluster not in by_id:
                raise ValueError(f"weights has no entry for cluster {cluster}")
        weights = [by_id[cluster] for cluster in ids]
    checked = vector("weights", weights, len(ids), "cluster, in the order of the sorted ids")
    require(checked >= 0, "weights", checked, "none may be negative")
    return read_only(checked.copy())


def require_some_weight(weight: float) -> None:
    if not weight:
        raise ValueError("weights are all 0, which leaves no data")
