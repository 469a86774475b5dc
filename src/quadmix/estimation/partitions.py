"""A sample whose parts are Dask partitions. Parameters go to them, and sums come back.

Everything that stays on a worker is a persisted task, so the scheduler can rebuild it.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask
import numpy as np
from numpy.typing import NDArray

from .._checks import Floats
from ..likelihood.calculus import Calculus, Differentiator
from ..likelihood.integrator import Sums
from ..likelihood.layout import Layout
from ..likelihood.likelihood import Likelihood
from ..likelihood.vectors import FlatVector
from ..quadrature.integrals import Integrals
from ..quadrature.schemes import Options
from .samples import Kept, Result, Sample

_dask: Any = dask  # its functions have no annotations


class Partitions:
    """Delayed values, one for each partition, and functions over them."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values

    def _tasks(self, function: Callable[..., Any], kept: Sequence[Kept]) -> Iterator[Any]:
        task = _dask.delayed(function, pure=False)
        for k, value in enumerate(self.values):
            yield task(value, *(None if own is None else own[k] for own in kept))

    def each(self, function: Callable[..., Result], *kept: Kept, **arguments: Any) -> list[Result]:
        # Inside a partial the arguments are safe from Dask, which takes containers apart.
        with self._naming_a_closed_cluster():
            return list(_dask.compute(*self._tasks(partial(function, **arguments), kept)))

    def keep(self, function: Callable[..., Any], *kept: Kept, **arguments: Any) -> Kept:
        with self._naming_a_closed_cluster():
            return _dask.persist(*self._tasks(partial(function, **arguments), kept))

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


class PartModel(Likelihood):
    """The model of the clusters in one partition."""

    _is_whole = False

    def __sizeof__(self) -> int:
        """Dask sends a task to where its largest input is."""
        return sum(outcome.table.nbytes for outcome in self._layout.outcomes.values())


class PartitionedSample(Partitions, Sample):
    """`values` are persisted models with one layout, and no cluster in common."""

    def __init__(self, values: Sequence[Any]) -> None:
        super().__init__(values)
        ((self.layout, self.weighted, self.quadratic, self.difference_step),) = Partitions(
            values[:1]
        ).each(_outline)
        self.calculus = Calculus(self.layout, FlatVector(self.layout.schema), self.joined(None))

    def joined(self, integrators: Kept) -> Differentiator:
        parts = Partitions(self.values)
        return PartitionedIntegrator(parts, integrators, self.quadratic, self.difference_step)

    def whole(self, purpose: str) -> Likelihood:
        raise ValueError(
            f"{purpose} needs the training rows in this process, but they are in a Dask "
            "DataFrame; predict with a history, or loglik_of, takes any clusters that you fetch, "
            "and a fit to data.compute() has every method"
        )


class PartitionedIntegrator:
    """Its integrals are the weighted totals of the partitions, and its modes stay with them.

    `integrators` is None for the parts' own.
    """

    def __init__(
        self, parts: Partitions, integrators: Kept, quadratic: bool, difference_step: float
    ) -> None:
        self.parts, self.integrators = parts, integrators
        self.quadratic, self.difference_step = quadratic, difference_step

    def differentiate(
        self,
        options: Options,
        coefficients: Floats,
        terms: NDArray[np.intc],
        workers: int,
        information: bool,
        scores: bool,
        modes: Any,
    ) -> Sums:
        assert not scores, "there is a row of them for each cluster, so they stay with the parts"
        request = options, coefficients, terms, workers, information
        passes = self.parts.keep(_pass, self.integrators, modes, request=request)
        values, errors, statuses, gradients, matrices = zip(
            *Partitions(passes).each(_totals), strict=True
        )
        integrals = Integrals(np.array(values), np.array(errors), np.array(statuses))
        with np.errstate(all="ignore"):  # far from the data these overflow; callers test the value
            matrix = np.sum(matrices, axis=0) if information else None
            gradient = np.sum(gradients, axis=0)
        return Sums(integrals, gradient, matrix, None, Partitions(passes).keep(_modes))

    def total(self, by_cluster: Floats) -> float:
        return float(by_cluster.sum())


def _outline(part: Likelihood) -> tuple[Layout, bool, bool, float]:
    outcomes = {name: each._without_rows() for name, each in part._layout.outcomes.items()}
    layout, integrator = Layout(part._layout.schema, outcomes), part._integrator
    return layout, part.weights is not None, integrator.quadratic, integrator.difference_step


def _pass(
    part: Likelihood,
    integrator: Differentiator | None,
    modes: Any,
    request: tuple[Options, Floats, NDArray[np.intc], int, bool],
) -> dict[str, Any]:
    own = integrator or part._integrator
    sums = own.differentiate(*request, False, modes)
    found = sums.integrals
    totals = own.total(found.values), own.total(found.errors), found.statuses.max()
    return {"totals": (*totals, sums.gradient, sums.information), "modes": sums.modes}


def _totals(result: dict[str, Any]) -> Any:
    return result["totals"]


def _modes(result: dict[str, Any]) -> Any:
    return result["modes"]
