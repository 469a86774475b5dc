"""Maximise a model's likelihood: cheap rules first, then the rule asked for."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._checks import Floats
from .._limits import MAX_AUTOMATIC_EFFECTS
from ..likelihood.calculus import Calculus, Point
from ..likelihood.likelihood import Likelihood
from ..quadrature.schemes import Options
from .conditioning import check_fixed_effects, condition
from .optimiser import Ending, Evaluate, Summit, climb
from .progress import Progress
from .restrictions import Restrictions
from .starts import guess, starting_values

_LOUIS_TOLERANCE = 2e-3  # in the information, so half of it in a standard error
_ROUGH_ORDERS = {1: 7, 2: 5, 3: 5, 4: 5}


@dataclass(frozen=True)
class Settings:
    """`order` is None for "auto"; `tol` bounds the error of the maximum."""

    order: int | None
    tol: float
    sampling: bool
    sandwich: bool
    max_iterations: int
    workers: int


@dataclass(frozen=True, eq=False)
class Maximum:
    summit: Summit
    basis: Floats
    restrictions: Restrictions
    passes: int


class Estimator:
    """A model made ready for fitting, once, for the fit itself and for its profiles."""

    def __init__(self, model: Likelihood, settings: Settings, held: Restrictions) -> None:
        self.model, self.settings, self.quantities = model, settings, held.quantities
        layout, held_names = model._layout, {held.quantities.names[k] for k in held.held}
        conditioned = {name: condition(outcome) for name, outcome in layout.outcomes.items()}
        guesses = {}
        self.metric, transform = np.zeros((2, layout.columns, layout.columns))
        for name, outcome in layout.outcomes.items():
            own, first = conditioned[name], layout.first_columns[name]
            check_fixed_effects(name, outcome, own, held_names)
            guesses[name] = guess(name, outcome, own)
            block = slice(first, first + outcome.spans[-1])
            self.metric[block, block] = own.root
            self.metric[first : first + outcome.spans[1]] /= guesses[name].unit
            transform[block, block] = np.eye(len(own.root)) if own.table is None else own.root
        self.start = model._vector.from_values(
            starting_values(layout.schema, layout.outcomes, conditioned, guesses, held.absent)
        )
        self.typical_sds = np.linalg.norm(model._vector.factor(self.start), axis=1)

        self.calculus = model._calculus
        if any(each.table is not None for each in conditioned.values()):
            tables = [
                outcome.table if each.table is None else each.table
                for outcome, each in zip(
                    layout.outcomes.values(), conditioned.values(), strict=True
                )
            ]
            integrator = model._integrator.with_tables(tables)
            self.calculus = Calculus(layout, model._vector, integrator, transform)

        weights = model.weights
        self.total_weight = len(model.groups) if weights is None else float(weights.sum())
        # Sampling weights have no natural scale, so the tolerances follow theirs.
        self.scale = self.total_weight / len(model.groups) if settings.sampling else 1.0

    @cached_property
    def accurate(self) -> Options:
        """A cluster's error estimate is under a quarter of its tolerance, so these add up to half
        of the fit's. The upper bound is for the standard errors, and the lower is near rounding.
        """
        share = 2 * self.settings.tol * self.scale / self.total_weight
        return Options(None, True, float(np.clip(share, 1e-12, 1e-5)))

    @property
    def options(self) -> Options:
        order = self.settings.order
        return self.accurate if order is None else Options(order, True, None)

    def jacobian(self, vector: Floats) -> Floats:
        """Of the coefficients on orthonormal columns."""
        return self.calculus.full_jacobian(vector, self.metric)

    def error_of(self, vector: Floats, loglik: float) -> float:
        """How far a value at a fixed order is from the integral; NaN with too many effects."""
        if len(self.model.effect_names) > MAX_AUTOMATIC_EFFECTS:
            return np.nan
        found = self.model._integrate(
            *self.model._values(vector), self.accurate, self.settings.workers, False
        )
        total = self.model._integrator.total
        return abs(total(found.values) - loglik) + total(found.errors)

    def maximise(
        self, start: Floats, restrictions: Restrictions, progress: Progress, near: bool = False
    ) -> Maximum:
        """`near` says that the start is close to the maximum, and that only its height matters."""
        search = _Search(self, restrictions, progress)
        summit = search.run(
            self.quantities.assign(start, restrictions.held, self.typical_sds), near
        )
        return Maximum(summit, search.basis, restrictions, search.passes)


class _Search:
    def __init__(
        self, estimator: Estimator, restrictions: Restrictions, progress: Progress
    ) -> None:
        self.estimator, self.restrictions, self.progress = estimator, restrictions, progress
        self.calculus, self.settings = estimator.calculus, estimator.settings
        self.basis = restrictions.basis(estimator.jacobian(estimator.start))
        self.goal = 0.1 * min(self.settings.tol, 1e-3) * estimator.scale
        self.passes, self.steps_left = 0, self.settings.max_iterations

    def run(self, vector: Floats, near: bool) -> Summit:
        order, options = self.settings.order, self.estimator.options
        if self.calculus.integrator.quadratic:
            return self._climb(self._by_louis(self.estimator.accurate), vector, None)

        previous = None
        rough_order = _ROUGH_ORDERS.get(len(self.calculus.layout.schema.effects), 3)
        if order is not None and len(self.calculus.layout.schema.effects) > 6:
            rough_order = 0  # even order 3 would cost more than differences at the order given
        if rough_order and (not near or (order or 5) < 5):
            rough = self._by_louis(Options(rough_order, True, None, mode_tolerance=1e-3))
            summit = self._climb(rough, vector, None, goal=30 * self.estimator.scale, most_steps=12)
            vector, previous = self._next_vector(summit), summit.point
        if order is None:
            return self._climb(self._by_louis(options), vector, previous)

        # At a fixed order Louis's identity is only as good as the rule. Where it is too poor for
        # the steps or for the standard errors, differences of the exact gradient take over.
        if order >= 5:
            summit = self._climb(self._by_louis(options), vector, previous, most_steps=8)
            if summit.ending is Ending.CONVERGED and (near or self._louis_holds(summit)):
                return summit
            vector, previous = summit.point.vector, summit.point
        if previous is not None:
            summit = self._climb(self._by_secants(options), vector, previous, self.goal, 40)
            vector, previous = self._next_vector(summit), summit.point
        return self._climb(self._by_differences(options), vector, previous)

    def _climb(
        self,
        evaluate: Evaluate,
        vector: Floats,
        previous: Point | None,
        goal: float | None = None,
        most_steps: int | None = None,
    ) -> Summit:
        """With a `goal` of its own a climb is only a rough one, to be followed by another."""
        point = evaluate(vector, previous)
        if point is None:
            raise ValueError(
                "the likelihood is 0, or overflows, at the starting values; check the offset, and "
                "any values in start= or fixed="
            )
        steps = min(self.steps_left, most_steps or self.steps_left)
        summit = climb(
            evaluate,
            point,
            self.restrictions,
            self.basis,
            goal or self.goal,
            steps,
            goal is not None,
        )
        self.steps_left -= summit.evaluations
        return summit

    def _next_vector(self, summit: Summit) -> Floats:
        shape, vector = summit.shape, summit.point.vector
        if summit.ending is not Ending.CONVERGED:
            return vector
        step = self.basis @ (shape.axes @ shape.step_within(0.5, np.inf))
        moved = self.restrictions.return_to_surface(vector + step, self.basis)
        return vector if moved is None else moved

    def _evaluate(
        self, vector: Floats, previous: Point | None, options: Options, information: bool
    ) -> Point | None:
        if self.calculus.vector.out_of_range(vector):
            return None
        point = self.calculus.at(
            vector,
            options,
            self.settings.workers,
            information=information,
            basis=self.basis,
            modes=None if previous is None else previous.modes,
        )
        self.passes += 1
        self.progress.update(point.value)
        parts = (point.value, point.gradient, point.information if information else 0)
        return point if all(np.isfinite(part).all() for part in parts) else None  # type: ignore[arg-type]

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
            step, change = (
                inverse_basis @ (vector - previous.vector),
                previous.gradient - point.gradient,
            )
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
            self.passes += 2 * len(steps)
            information = self.calculus.difference_information(
                point, steps, options, self.settings.workers, self.basis
            )
            return (
                replace(point, information=information) if np.isfinite(information).all() else None
            )

        return evaluate

    def _louis_holds(self, summit: Summit) -> bool:
        """Test the information on one step, of the same share of a standard error on every axis."""
        shape, point = summit.shape, summit.point
        if not shape.curvatures.min(initial=1) > 0 or not len(shape.curvatures):
            return not len(shape.curvatures)
        assert point.information is not None
        size, roots = 100 * self.calculus.integrator.difference_step, np.sqrt(shape.curvatures)
        step = shape.axes @ (size / roots)
        change = self.calculus.gradient_change(
            point, step, self.estimator.options, self.settings.workers, self.basis
        )
        self.passes += 1
        misses = (change + point.information @ step) @ shape.axes / roots
        return bool(abs(misses).max() < _LOUIS_TOLERANCE * size)
