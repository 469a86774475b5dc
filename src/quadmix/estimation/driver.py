"""This module takes a model and a user's options through all the steps of a fit."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from .._blas import one_blas_thread
from .._checks import flag, one_of, real_number, whole_number
from .._threads import worker_count
from ..likelihood.prepared import PartitionedModel
from ..quadrature.integrals import warn
from ..quadrature.schemes import Order, check_options
from ..spec.parameters import flat_vector
from .aliasing import Aliased
from .constraints import FixedParameters
from .identifiability import require_clusters_for_sandwich, require_identifiable
from .maximum import result_at
from .problem import FitOptions, FitProblem
from .progress import Progress
from .restarts import highest_maximum
from .result import FitResult
from .trust_region import Termination

_TIME_REFINEMENTS = 2


class ConvergenceWarning(RuntimeWarning):
    """A fit did not reach a proper maximum. Its `converged` is False, and `message` says why."""


def warn_if_failed(result: FitResult) -> FitResult:
    if result.failure:
        warn(f"the fit did not converge: {result.failure}", ConvergenceWarning)
    return result


def check_weighting(weighting: str, weighted: bool, choices: Iterable[str]) -> str:
    """Without weights each cluster is one copy, so only "frequency" then makes sense."""
    if one_of("weighting", weighting, choices) != "frequency" and not weighted:
        raise ValueError(f"weighting={weighting!r} needs weights")
    return weighting


def fit_options(
    sampling: bool,
    order: Order,
    tol: float,
    se: str | None,
    max_iterations: int,
    workers: int | None,
) -> FitOptions:
    if se is not None:
        one_of("se", se, ("information", "sandwich"))
    if sampling and se == "information":
        raise ValueError("with sampling weights only se='sandwich' is valid")
    return FitOptions(
        check_options(order, True, None).order,
        real_number("tol", tol, 1e-9, 10.0),
        sampling,
        sampling or se == "sandwich",
        whole_number("max_iterations", max_iterations),
        worker_count(workers),
    )


@one_blas_thread()
def estimate(
    model: PartitionedModel,
    options: FitOptions,
    start: Any,
    fixed: Any,
    progress: bool | None,
    aliased: Aliased | None = None,
) -> tuple[FitResult, FitProblem]:
    """Fit a model. In a refit, `aliased` says which of those in `fixed` were dropped before.

    A hazard's integral over time is checked at the maximum, and refined until it is accurate.
    """
    result, problem = _maximise(model, options, start, fixed, progress, aliased or {})
    for remaining in range(_TIME_REFINEMENTS, -1, -1):
        if result.failure or not model.is_integrated_over_time:
            break
        coarser = model.in_memory("a hazard's integral over time")
        model = coarser.with_finer_time_rules(result.vector)
        arguments = result.vector, problem.plan.target, options.workers
        error = abs(model.value_and_error(*arguments)[0] - coarser.value_and_error(*arguments)[0])
        if error < 0.5 * options.tol * problem.scale:
            return replace(result, time_error=error), problem
        if remaining:
            result, problem = _maximise(
                model, options, result.vector, result.held, progress, result.aliased
            )
        else:
            failure = (
                f"the hazard's integral over time has an error of about {error:.2g}; the current "
                "value or the baseline changes too fast, so give it a smoother form in time"
            )
            result = replace(result, failure=failure, time_error=error)
    return result, problem


def _maximise(
    model: PartitionedModel,
    options: FitOptions,
    start: Any,
    given: Any,
    progress: bool | None,
    aliased: Aliased,
) -> tuple[FitResult, FitProblem]:
    space = model.space
    fixed = FixedParameters(space, space.checked({} if given is None else given, "fixed"))
    require_identifiable(model, fixed)
    problem = FitProblem(model, options, fixed)
    if dropped := {space.index[name]: 0.0 for name in problem.aliased}:
        fixed = FixedParameters(space, fixed.held | dropped)
    if options.sandwich:
        require_clusters_for_sandwich(model, fixed)
    if start is None or isinstance(start, Mapping):
        vector = problem.assign(problem.start, dropped | space.checked(start or {}, "start"))
    else:
        vector = flat_vector(space, start)
    with Progress(None if progress is None else flag("progress", progress)) as display:
        maximum = problem.maximise(vector, fixed.held, display)
        if start is not None and maximum.found.termination is not Termination.CONVERGED:
            # The fault may be the start's, which must not be blamed on the data.
            second = problem.maximise(problem.start, fixed.held, display)
            higher = max(maximum, second, key=lambda each: each.found.point.value)
            maximum = replace(higher, passes=maximum.passes + second.passes)
        maximum = highest_maximum(problem, maximum, fixed.held, display)
    return result_at(problem, maximum, fixed, aliased | problem.aliased), problem
