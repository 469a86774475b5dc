"""This module takes a model and a user's options through all the steps of a fit."""

from collections.abc import Mapping
from dataclasses import replace

from .._blas import one_blas_thread
from ..likelihood.prepared import PartitionedModel
from ..quadrature.integrals import warn
from ..spec.parameters import flat_vector
from .constraints import FixedParameters
from .identifiability import (
    require_clusters_for_sandwich,
    require_gaussian_for_reml,
    require_identifiable,
)
from .maximum import result_at
from .options import FitOptions
from .problem import FitProblem
from .progress import Progress
from .restarts import highest_maximum
from .result import FitResult
from .trust_region import Termination
from .two_stage import two_stage_start

_TIME_REFINEMENTS = 2


class ConvergenceWarning(RuntimeWarning):
    """A fit did not reach a proper maximum. Its `converged` is False, and `message` says why."""


def warn_if_failed(result: FitResult) -> FitResult:
    if result.failure:
        warn(f"the fit did not converge: {result.failure}", ConvergenceWarning)
    return result


@one_blas_thread()
def estimate(
    model: PartitionedModel, options: FitOptions, display: Progress
) -> tuple[FitResult, FitProblem]:
    """Fit a model. A hazard's integral over time is refined until it is right at the maximum."""
    result, problem = _maximise(model, options, display)
    for remaining in range(_TIME_REFINEMENTS, -1, -1):
        if result.failure or not model.is_integrated_over_time:
            break
        coarser = model.in_memory("a hazard's integral over time")
        model = coarser.with_finer_time_rules(result.vector)
        arguments = result.vector, replace(problem.plan.target, common_points=True), options.workers
        error = abs(model.value_and_error(*arguments)[0] - coarser.value_and_error(*arguments)[0])
        if error < 0.5 * problem.plan.tol * problem.scale:
            return replace(result, time_error=error), problem
        if remaining:
            again = replace(options, start=result.vector, fixed=result.held, aliased=result.aliased)
            result, problem = _maximise(model, again, display)
        else:
            failure = (
                f"the hazard's integral over time has an error of about {error:.2g}; the current "
                "value or the baseline changes too fast, so give it a smoother form in time"
            )
            result = replace(result, failure=failure, time_error=error)
    return result, problem


def _maximise(
    model: PartitionedModel, options: FitOptions, display: Progress
) -> tuple[FitResult, FitProblem]:
    space, start, given = model.space, options.start, options.fixed
    fixed = FixedParameters(space, space.checked({} if given is None else given, "fixed"))
    if options.reml:
        require_gaussian_for_reml(model)
    require_identifiable(model, fixed)
    problem = FitProblem(model, options, fixed)
    if dropped := {space.index[name]: 0.0 for name in problem.aliased}:
        fixed = FixedParameters(space, fixed.held | dropped)
    if options.se == "sandwich":
        require_clusters_for_sandwich(model, fixed)
    if start is None or isinstance(start, Mapping):
        vector = problem.assign(problem.start, dropped | space.checked(start or {}, "start"))
    else:
        vector = flat_vector(space, start)
    if start is None:
        vector = two_stage_start(problem, vector, fixed.held, display)
    maximum = problem.maximise(vector, fixed.held, display)
    if start is not None and maximum.found.termination is not Termination.CONVERGED:
        # The fault may be the start's, which must not be blamed on the data.
        second = problem.maximise(problem.start, fixed.held, display)
        higher = max(maximum, second, key=lambda each: each.found.point.value)
        maximum = replace(higher, passes=maximum.passes + second.passes)
    maximum = highest_maximum(problem, maximum, fixed.held, display)
    return result_at(problem, maximum, fixed), problem
