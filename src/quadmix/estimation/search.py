"""One search for a maximum: cheap rules first, then the rule asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._checks import Floats
from .._limits import MAX_GRID_NODES
from ..likelihood.calculus import Point
from ..quadrature.schemes import Options
from .charts import Chart
from .limits import Asymptote, Limit, Move, Pinned, apexes
from .optimiser import Ending, Evaluate, Quadratic, Summit, climb, quadratic_at
from .progress import Progress

_LOUIS_TOLERANCE = 2e-3  # in the information, so half of it in a standard error
_INFORMATION_ERROR = 1e3  # on its faintest axis, as a multiple of the value's quadrature error
_ROUGH_ORDERS = {1: 7, 2: 5, 3: 5, 4: 5, 5: 3, 6: 3}  # by effects; with more, none pays
_LEAST_LOUIS_ORDER = 5
_INTERRUPTIONS = (Ending.RUNAWAY, Ending.NEAR_LIMIT, Ending.IN_VALLEY, Ending.ABANDONED)
_NARROW = 0.1  # a move that changes the model by a smaller share lies along a valley


class ImpossibleStart(ValueError):
    """The likelihood cannot be computed at the start of a search."""


@dataclass(frozen=True)
class Aim:
    options: Options  # of the rule to maximise
    goal: float  # the decrement to reach
    tol: float  # the quadrature error allowed in the total
    scale: float  # what a typical cluster weighs
    ceiling: float  # the largest spread of the random effects to follow
    typical_sds: Floats
    asymptotes: list[Asymptote]
    workers: int
    needs_information: bool  # for standard errors, and not only for steps
    minds_limits: bool = True
    radius: float = 2.0  # of the first trust region
    is_futile: Callable[[Chart, Point, Quadratic], bool] | None = None  # which abandons the search


@dataclass
class Tally:
    """What the searches of one fit share."""

    progress: Progress
    steps_left: int
    passes: int = 0


class Search:
    def __init__(self, chart: Chart, aim: Aim, tally: Tally) -> None:
        self.chart, self.calculus, self.basis = chart, chart.calculus, chart.basis
        self.aim, self.tally = aim, tally
        self.limits: list[Limit] = []
        if aim.minds_limits:
            self.limits = [*aim.asymptotes, *apexes(chart, aim.typical_sds)]
        self.last: Summit | None = None
        self.minds_valleys = False

    def run(self, vector: Floats, near: bool) -> Summit:
        """`near` says that the start is too close to the maximum to gain from a rough rule."""
        self.minds_valleys = True
        summit = self._by_stages(vector, near)
        if summit.ending is not Ending.IN_VALLEY:
            return summit
        self.minds_valleys, self.last = False, None
        square, vector = self.chart.squared(summit.point.vector)
        detour = Search(square, replace(self.aim, needs_information=False), self.tally)
        vector = detour._next_vector(detour._by_stages(vector, True))
        return self._by_stages(self.chart.adopt(square, vector), True)

    def approach(self, vector: Floats) -> Floats | None:
        """Climb to within about a standard error by the cheap rule; None if that is futile."""
        order = _ROUGH_ORDERS.get(len(self.calculus.layout.schema.effects), 3)
        rough = self._by_louis(Options(order, True, None, mode_tolerance=1e-3))
        summit = self._climb(rough, vector, 12, self.aim.scale)
        return None if self._is_futile(summit.point, summit.shape) else self._next_vector(summit)

    def _by_stages(self, vector: Floats, near: bool) -> Summit:
        options = self.aim.options
        if self.calculus.integrator.quadratic:
            return self._climb(self._by_louis(options), vector)
        low_order = options.order is not None and options.order < _LEAST_LOUIS_ORDER
        rough_order = _ROUGH_ORDERS.get(len(self.calculus.layout.schema.effects))
        if rough_order and (low_order or not near):
            # From near by, a low order needs only this rule's information, for its secants.
            rough = self._by_louis(Options(rough_order, True, None, mode_tolerance=1e-3))
            summit = self._climb(rough, vector, 0 if near else 12, 30 * self.aim.scale)
            if summit.ending is Ending.ABANDONED:
                return summit
            vector = vector if near else self._next_vector(summit)
        if options.order is None:
            return self._sharpened(self._climb(self._by_louis(options), vector))

        # At a fixed order Louis's identity is only as good as the rule. Where it is too poor for
        # the steps or for the standard errors, differences of the exact gradient take over.
        if not low_order:
            summit = self._climb(self._by_louis(options), vector, 8)
            if summit.ending in _INTERRUPTIONS:
                return summit
            if summit.ending is Ending.CONVERGED and (trusted := self._trusted(summit)):
                return trusted
            vector = summit.point.vector
        if self.last is not None:
            summit = self._climb(self._by_secants(options), vector, 40, self.aim.goal)
            if summit.ending in _INTERRUPTIONS:
                return summit
            if self._is_futile(summit.point, summit.shape):
                return replace(summit, ending=Ending.ABANDONED)
            vector = self._next_vector(summit)
        return self._climb(self._by_differences(options), vector)

    def _climb(
        self,
        evaluate: Evaluate,
        vector: Floats,
        most_steps: int | None = None,
        rough_goal: float | None = None,
    ) -> Summit:
        point = evaluate(vector, None if self.last is None else self.last.point)
        if point is None and self.last is not None:
            return replace(self.last, ending=Ending.STUCK)
        if point is None:
            raise ImpossibleStart(
                "the likelihood is 0, or overflows, at the starting values; check the offset, and "
                "any values in start= or fixed="
            )
        left = self.tally.steps_left
        self.last = climb(
            evaluate,
            point,
            self.chart.restrictions,
            self.basis,
            rough_goal or self.aim.goal,
            left if most_steps is None else min(left, most_steps),
            rough_goal is not None,
            self._interrupt,
            self.aim.radius,
        )
        self.tally.steps_left -= self.last.evaluations
        final = rough_goal is None and self.aim.needs_information
        if final and self.last.ending is Ending.CONVERGED and not self.last.shape.settled:
            self.last = self._on_the_crest(self.last, evaluate)
        return self.last

    def _on_the_crest(self, summit: Summit, evaluate: Evaluate) -> Summit:
        """Step on the firm axes alone. Just off a flat ridge, its bend passes for curvature."""
        shape, restrictions = summit.shape, self.chart.restrictions
        firm = shape.curvatures > 100 * np.linalg.norm(shape.slopes)
        step = self.basis @ (shape.axes @ np.where(firm, shape.newton_step, 0.0))
        vector = restrictions.return_to_surface(summit.point.vector + step, self.basis)
        point = None if vector is None else evaluate(vector, summit.point)
        if point is None:
            return summit
        return replace(summit, point=point, shape=quadratic_at(point, restrictions, self.basis))

    def _interrupt(self, point: Point, shape: Quadratic, steps: int) -> Ending | None:
        if steps and self.chart.spread(point.vector) > self.aim.ceiling:
            return Ending.RUNAWAY
        if self._is_futile(point, shape):
            return Ending.ABANDONED
        if self._pin(point.vector, shape):
            return Ending.NEAR_LIMIT
        slow = self.minds_valleys and steps >= 3
        if slow and self.chart.least_real_share(point.vector) < _NARROW:
            return Ending.IN_VALLEY
        return None

    def _is_futile(self, point: Point, shape: Quadratic) -> bool:
        return self.aim.is_futile is not None and self.aim.is_futile(self.chart, point, shape)

    def _pin(self, vector: Floats, shape: Quadratic | None) -> Pinned | None:
        """Go to every limit that draws the search; without a shape, to every one that is near."""
        pinned, move = None, None
        if self.limits and shape is not None:
            step = self.basis @ (shape.axes @ shape.newton_step)
            move = Move(step, shape.decrement / self.aim.scale)
        for limit in self.limits:
            pinned = limit.pin(*(pinned or (vector, self.chart.restrictions.held)), move) or pinned
        return pinned

    def limits_reached(self, summit: Summit) -> Pinned | None:
        """Far out on the flat the derivatives are all rounding, so a search may stick there."""
        stuck = summit.ending is Ending.STUCK
        return self._pin(summit.point.vector, None if stuck else summit.shape)

    def _sharpened(self, summit: Summit) -> Summit:
        """Climb on with a finer rule if the quadrature error is too large for the value, or could
        blur the least curvature, which sets the largest standard errors.
        """
        options, error, allowed = self.aim.options, summit.point.error, self.aim.tol
        if self.aim.needs_information:
            least = abs(summit.shape.curvatures).min(initial=np.inf)
            allowed = min(allowed, 5e-3 * least / _INFORMATION_ERROR)
        if summit.ending is not Ending.CONVERGED or error <= allowed:
            return summit
        assert options.tol is not None
        tol = max(options.tol * np.clip(0.1 * allowed / error, 1e-4, 1e-2), 1e-12)
        return self._climb(self._by_louis(replace(options, tol=float(tol))), summit.point.vector)

    def _next_vector(self, summit: Summit) -> Floats:
        shape, vector = summit.shape, summit.point.vector
        if summit.ending is not Ending.CONVERGED:
            return vector
        step = self.basis @ (shape.axes @ shape.step_within(0.5, np.inf))
        moved = self.chart.restrictions.return_to_surface(vector + step, self.basis)
        return vector if moved is None else moved

    def _evaluate(
        self, vector: Floats, previous: Point | None, options: Options, information: bool
    ) -> Point | None:
        if self.calculus.vector.out_of_range(vector):
            return None
        point = self.calculus.at(
            vector,
            options,
            self.aim.workers,
            information=information,
            basis=self.basis,
            modes=None if previous is None else previous.modes,
        )
        self.tally.passes += 1
        self.tally.progress.update(point.value)
        return point if point.is_finite else None

    def _by_louis(self, options: Options) -> Evaluate:
        return lambda vector, previous: self._evaluate(vector, previous, options, True)

    def _by_secants(self, options: Options) -> Evaluate:
        """The BFGS update of the information that the last climb left."""
        inverse_basis, fresh = np.linalg.pinv(self.basis, rtol=0), True

        def evaluate(vector: Floats, previous: Point | None) -> Point | None:
            nonlocal fresh
            point = self._evaluate(vector, previous, options, False)
            if point is None or previous is None or previous.information is None:
                return None
            information = previous.information
            step = inverse_basis @ (vector - previous.vector)
            change = previous.gradient - point.gradient
            if fresh:  # that gradient was of another rule, and that matrix may be indefinite
                values, axes = np.linalg.eigh(information)
                information, fresh = (axes * abs(values)) @ axes.T, False
            elif step @ change > 0.05 * (step @ (image := information @ step)) > 0:
                information = information + np.outer(change, change) / (step @ change)
                information -= np.outer(image, image) / (step @ image)
            return replace(point, information=information)

        return evaluate

    def _by_differences(self, options: Options) -> Evaluate:
        steps = np.full(self.basis.shape[1], self.calculus.integrator.difference_step)

        def evaluate(vector: Floats, previous: Point | None) -> Point | None:
            point = self._evaluate(vector, previous, options, False)
            if point is None:
                return None
            self.tally.passes += 2 * len(steps)
            information = self.calculus.difference_information(
                point, steps, options, self.aim.workers, self.basis
            )
            if not np.isfinite(information).all():
                return None
            return replace(point, information=information)

        return evaluate

    def _trusted(self, summit: Summit) -> Summit | None:
        """The summit with an information from Louis's identity that holds at the fixed order.

        It is tested on one step, of the same share of a standard error on every axis. The identity
        needs more nodes than the value does, so a higher order gets a turn too.
        """
        shape, point, options = summit.shape, summit.point, self.aim.options
        if not self.aim.needs_information or not len(shape.curvatures):
            return summit
        if not shape.curvatures.min() > 0:
            return None
        size, roots = 100 * self.calculus.integrator.difference_step, np.sqrt(shape.curvatures)
        step = shape.axes @ (size / roots)
        change = self.calculus.gradient_change(point, step, options, self.aim.workers, self.basis)
        self.tally.passes += 1

        def holds(information: Floats | None) -> bool:
            assert information is not None
            misses = (change + information @ step) @ shape.axes / roots
            return bool(abs(misses).max() < _LOUIS_TOLERANCE * size)

        if holds(point.information):
            return summit
        assert options.order is not None
        if (options.order + 2) ** len(self.calculus.layout.schema.effects) > MAX_GRID_NODES:
            return None
        finer = self._evaluate(point.vector, point, replace(options, order=options.order + 2), True)
        if finer is None or not holds(finer.information):
            return None
        point = replace(point, information=finer.information)
        return replace(
            summit, point=point, shape=quadratic_at(point, self.chart.restrictions, self.basis)
        )
