"""This module defines a model whose partitions are on Dask workers.

Parameters go to the workers, and sums come back. Everything that stays on a worker is a persisted
task, so the scheduler can rebuild it.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import itemgetter
from typing import Any

import dask
import numpy as np

from .._checks import Floats
from ..quadrature.integrals import Integrals
from .backends.base import Backend, BackendRequest, CoefficientDerivatives
from .prepared import PartitionedModel, PerPartition, PreparedModel, Result

_dask: Any = dask  # Its functions have no annotations.


class Partitions:
    """Partitions hold one delayed value for each partition, and map functions over them."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values

    def _tasks(self, function: Callable[..., Any], kept: Sequence[PerPartition]) -> Iterator[Any]:
        task = _dask.delayed(function, pure=False)
        for k, value in enumerate(self.values):
            yield task(value, *(None if own is None else own[k] for own in kept))

    def each(
        self, function: Callable[..., Result], *kept: PerPartition, **shared: Any
    ) -> list[Result]:
        # Inside a partial the arguments are safe from Dask, which takes containers apart.
        with self._naming_a_closed_cluster():
            return list(_dask.compute(*self._tasks(partial(function, **shared), kept)))

    def keep(
        self, function: Callable[..., Any], *kept: PerPartition, **shared: Any
    ) -> PerPartition:
        with self._naming_a_closed_cluster():
            return _dask.persist(*self._tasks(partial(function, **shared), kept))

    @contextmanager
    def _naming_a_closed_cluster(self) -> Iterator[None]:
        """Dask reports only the keys of the tasks that it can no longer find."""
        try:
            yield
        except Exception as error:
            # Whoever had a cluster has imported distributed, so we never need to.
            distributed = sys.modules.get("distributed")
            held = distributed.futures_of(list(self.values)) if distributed else []
            if not any(each.client.status != "running" or each.cancelled() for each in held):
                raise
            raise ValueError(
                "this needs the rows that the Dask cluster held, but the cluster or its client "
                "has been closed or restarted; fit again, and ask before it closes. Estimates, "
                "Wald intervals and predictions need no cluster"
            ) from error


class DaskModel(Partitions, PartitionedModel):
    """A DaskModel has persisted models as `values`, with one layout and no cluster in common."""

    def __init__(self, values: Sequence[Any]) -> None:
        super().__init__(values)
        (outline,) = Partitions(values[:1]).each(_outline)
        self.coefficients, self.has_cluster_weights, self._traits = outline
        self.backend = self.joined(None)

    def joined(self, backends: PerPartition) -> Backend:
        return DaskBackend(Partitions(self.values), backends, *self._traits)

    def in_memory(self, purpose: str) -> PreparedModel:
        raise ValueError(
            f"{purpose} needs the training rows in this process, but they are in a Dask "
            "DataFrame; predict with a history, or loglik_of, takes any clusters that you fetch, "
            "and a fit to data.compute() has every method"
        )


class DaskBackend(Backend):
    """This backend adds up those of the partitions, or else `backends` if that is not None.

    Its integrals are the weighted totals of the partitions, and its warm start stays with them.
    """

    def __init__(
        self, partitions: Partitions, backends: PerPartition, is_exact: bool, difference_step: float
    ) -> None:
        self.partitions, self.backends = partitions, backends
        self.is_exact, self.difference_step = is_exact, difference_step

    def directions(self, coefficients: Floats) -> tuple[int, ...]:
        found = self.partitions.each(_directions, self.backends, coefficients=coefficients)
        return tuple(map(max, zip(*found, strict=True)))

    def derivatives(self, request: BackendRequest, warm_start: Any) -> CoefficientDerivatives:
        assert not request.scores, (
            "each cluster has a row of them, so they stay with the partitions"
        )
        if (
            request.accuracy.sample_tol
        ):  # This is for the total, in which the errors add in squares.
            request = request._replace(
                accuracy=request.accuracy.scaled(len(self.partitions.values) ** -0.5)
            )
        passes = Partitions(self.partitions.keep(_pass, self.backends, warm_start, request=request))
        totals, starts = passes.each(itemgetter("totals")), passes.keep(itemgetter("start"))
        values, errors, statuses, gradients, matrices, noises = zip(*totals, strict=True)
        # Each partition counts twice: for its grids with its value, and for its samples with none.
        integrals = Integrals(
            np.outer(values, [1, 0]).ravel(), np.ravel(errors), np.repeat(statuses, 2)
        )
        integrals.sampled = np.tile([False, True], len(values))
        with np.errstate(all="ignore"):  # Far from the data these overflow; callers test the value.
            matrix = np.sum(matrices, axis=0) if request.information else None
            gradient = np.sum(gradients, axis=0)
        noise = None if any(own is None for own in noises) else np.sum(noises, axis=0)
        return CoefficientDerivatives(integrals, gradient, matrix, None, starts, noise)


def _outline(part: PreparedModel) -> tuple[Any, ...]:
    traits = part.backend.is_exact, part.backend.difference_step
    return part.coefficients, part.has_cluster_weights, traits


def _directions(
    part: PreparedModel, backend: Backend | None, coefficients: Floats
) -> tuple[int, ...]:
    return (backend or part.backend).directions(coefficients)


def _pass(
    part: PreparedModel, backend: Backend | None, warm_start: Any, request: BackendRequest
) -> dict[str, Any]:
    own = backend or part.backend
    found, gradient, information, _, warm_start, noise = own.derivatives(request, warm_start)
    totals = own.total(found.values), own.total_errors(found), found.statuses.max()
    return {"totals": (*totals, gradient, information, noise), "start": warm_start}
