"""From a model and the user's options to the record of a fit."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._blas import one_blas_thread
from .._checks import flag, one_of, real_number, whole_number
from .._threads import worker_count
from ..likelihood.likelihood import Likelihood, flat_vector
from ..quadrature.integrals import warn
from ..quadrature.schemes import Order, check_options
from .aliasing import Aliased
from .estimator import Estimator, Settings
from .findings import find
from .optimiser import Ending
from .progress import Progress
from .quantities import Quantities
from .record import Record
from .replication import (
    require_clusters_for_sandwich,
    require_enough_clusters,
    require_weighted_rows,
)
from .restarts import highest_maximum
from .restrictions import Restrictions
from .samples import LocalSample, Sample


class ConvergenceWarning(RuntimeWarning):
    """A fit did not reach a proper maximum. Its `converged` is False, and `message` says why."""


def warn_if_failed(record: Record) -> None:
    if record.findings.problem:
        warn(f"the fit did not converge: {record.findings.problem}", ConvergenceWarning)


def check_weighting(weighting: str, weighted: bool, choices: Iterable[str]) -> str:
    """Without weights each cluster is one copy, so only "frequency" then makes sense."""
    if one_of("weighting", weighting, choices) != "frequency" and not weighted:
        raise ValueError(f"weighting={weighting!r} needs weights")
    return weighting


def fit_settings(
    sampling: bool,
    order: Order,
    tol: float,
    se: str | None,
    max_iterations: int,
    workers: int | None,
) -> Settings:
    if se is not None:
        one_of("se", se, ("information", "sandwich"))
    if sampling and se == "information":
        raise ValueError("with sampling weights only se='sandwich' is valid")
    return Settings(
        check_options(order, True, None).order,
        real_number("tol", tol, 1e-9, 10.0),
        sampling,
        sampling or se == "sandwich",
        whole_number("max_iterations", max_iterations),
        worker_count(workers),
    )


@one_blas_thread()
def estimate(
    model: Likelihood | Sample,
    settings: Settings,
    start: Any,
    fixed: Any,
    progress: bool | None,
    aliased: Aliased | None = None,
) -> tuple[Record, Estimator]:
    """Fit a model. In a refit, `aliased` says which of those in `fixed` were dropped before."""
    sample = model if isinstance(model, Sample) else LocalSample(model)
    quantities = Quantities(sample.calculus.vector)
    restrictions = Restrictions(
        quantities, quantities.checked({} if fixed is None else fixed, "fixed")
    )
    require_enough_clusters(sample, restrictions)
    require_weighted_rows(sample)
    estimator = Estimator(sample, settings, restrictions)
    dropped = {quantities.index[name]: 0.0 for name in estimator.aliased}
    if dropped:
        restrictions = Restrictions(quantities, restrictions.held | dropped)
    if settings.sandwich:
        require_clusters_for_sandwich(sample, restrictions)
    if start is None or isinstance(start, Mapping):
        wanted = quantities.checked(start or {}, "start")
        vector = estimator.assign(estimator.start, dropped | wanted)
    else:
        vector = flat_vector(quantities.vector, start)
    with Progress(None if progress is None else flag("progress", progress)) as display:
        maximum = estimator.maximise(vector, restrictions.held, display)
        if start is not None and maximum.summit.ending is not Ending.CONVERGED:
            # The fault may be the start's, which must not be blamed on the data.
            second = estimator.maximise(estimator.start, restrictions.held, display)
            higher = max(maximum, second, key=lambda each: each.summit.point.value)
            maximum = replace(higher, passes=maximum.passes + second.passes)
        maximum = highest_maximum(estimator, maximum, restrictions.held, display)
    findings = find(estimator, maximum)
    census, error = sample.census, maximum.summit.point.error
    weighting = "sampling" if settings.sampling else "frequency"
    return Record(
        schema=sample.layout.schema,
        findings=findings,
        held={quantities.names[k]: value for k, value in restrictions.held.items()},
        order=settings.order,
        error=None if np.isnan(error) else error,
        standard_errors="sandwich" if settings.sandwich else "information",
        weighting=weighting if sample.weighted else None,
        rows=dict(zip(sample.layout.outcomes, census.rows.tolist(), strict=True)),
        clusters=census.clusters,
        inner_clusters=census.inner_clusters,
        sample_size=census.sample_size,
        passes=maximum.passes,
        aliased=(aliased or {}) | estimator.aliased,
    ), estimator
