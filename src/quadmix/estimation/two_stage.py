"""This module starts a joint fit of many Gaussian markers from the two-stage estimates.

The markers are first fitted to their own rows, in closed form, and the other outcomes then with the
markers held. Neither stage needs the derivatives that link the two, which cost the most.
"""

from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace

from .._checks import Floats
from ..likelihood.backends.accuracy import plan_accuracy
from .parameterization import Parameterization
from .problem import FitProblem
from .progress import Progress
from .search import ImpossibleStart, Search
from .trust_region import Termination


def two_stage_start(
    problem: FitProblem, start: Floats, held: Mapping[int, float], progress: Progress
) -> Floats:
    """Return a better start, or else `start` itself."""
    if problem.options.fixed_order or not (stages := problem.objective.stages()):
        return start
    space, start = problem.space, problem.assign(start, held)
    markers, estimates = {"", *space.spec.with_random_terms}, space.estimates(start)
    others = {
        k: estimates[k] for k, own in enumerate(space.all) if own.block.outcome not in markers
    }
    first = copy(problem)
    first.objective = stages[0]
    first.plan = plan_accuracy(None, 1, replace(problem.sizes, directions=()))
    with suppress(ImpossibleStart):  # The search proper then says so.
        found = first.maximise(start, others | dict(held), progress, near=True).found
        if found.termination is not Termination.CONVERGED:
            return start
        search, start = problem.search_from(found.point.vector, held, progress)
        fixed = copy(search.fixed)
        fixed.free = [k for k in fixed.free if k in others]
        if fixed.free and not fixed.curved:
            settings = replace(search.settings, watches_boundaries=False)
            second = Search(Parameterization.at(start, stages[1], fixed), settings, search.counters)
            start = start if (vector := second.approach(start)) is None else vector
    return start
