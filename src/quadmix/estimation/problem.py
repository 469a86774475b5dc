"""This module makes a model ready for fitting, and runs the searches that lead to a maximum."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from .._checks import Floats
from ..data.rows import MEAN
from ..likelihood.backends.accuracy import (
    InformationQuality,
    IntegralSizes,
    plan_accuracy,
    with_average_information,
)
from ..likelihood.coefficients import ChainRule
from ..likelihood.objective import MarginalLikelihood
from ..likelihood.prepared import PartitionedModel, PerPartition, PreparedModel
from ..likelihood.restricted import RestrictedLikelihood
from .aliasing import find_aliased
from .assignment import set_parameters
from .boundaries import FamilyLimit, InfiniteLimit, NoInflation
from .conditioning import condition
from .constraints import FixedParameters
from .inflation import InflationLogit
from .options import FitOptions
from .parameterization import Parameterization
from .progress import Progress
from .refinement import with_value_within
from .result import FitResult
from .search import Counters, Search, SearchSettings
from .secant_search import SecantSearch
from .starts import outcome_start, starting_vector
from .trust_region import OptimizeResult, Termination

_LARGEST_SPREAD = 50.0  # Beyond this SD of the linear predictors, a link is a step function.


@dataclass(frozen=True, eq=False)
class LocalMaximum:
    """A LocalMaximum is where a search ended.

    `pinned` are the parameters that went to one of the `limits`, and that `coordinates` hold there.
    `precision` is the rows' information on a typical cluster's effects, relative to the prior's.
    """

    found: OptimizeResult
    coordinates: Parameterization
    pinned: tuple[int, ...]
    limits: list[InfiniteLimit]
    passes: int
    precision: float = 0.0


class FitProblem:
    """A FitProblem is a model with its objective and its start, for a fit and for its profiles.

    `backends` are those of the partitions on orthonormal columns, or None if their own will do.
    `scale` is the weight of a typical cluster, by which all tolerances are multiplied.
    """

    def __init__(
        self, model: PartitionedModel, options: FitOptions, fixed: FixedParameters
    ) -> None:
        self.model, self.options, self.space = model, options, model.space
        space, coefficients = self.space, model.coefficients
        held = {space.names[k] for k in fixed.held}
        conditioned = {name: condition(model, name) for name in space.spec.outcomes}
        self.aliased = find_aliased(model, conditioned, held)
        starts = {name: outcome_start(model, name, own, held) for name, own in conditioned.items()}
        self.start = starting_vector(coefficients, conditioned, starts, fixed.absent)
        self.typical_sds = np.linalg.norm(space.covariance.root(self.start), axis=1)
        self.inflation_logits = [
            InflationLogit(model, (name, key), list(block.entries))
            for name, blocks in space.by_outcome.items()
            for key, block in blocks.items()
            if block.predictor and block.predictor.can_vanish
        ]

        metric, transform = np.zeros((2, coefficients.columns, coefficients.columns))
        for name, own in conditioned.items():
            rows = coefficients.slices[name]
            metric[rows, rows] = own.root
            metric[rows][: coefficients.layouts[name].offsets[1]] /= starts[name].unit
            transform[rows, rows] = np.eye(len(own.root)) if own.design is None else own.root
        chain_rule, backend, self.backends = model.chain_rule, model.backend, None
        if any(own.design is not None for own in conditioned.values()):
            self.backends = model.keep(_with_designs, *(own.design for own in conditioned.values()))
            backend = model.joined(self.backends)
            chain_rule = ChainRule(coefficients, space, transform)
        self.objective = MarginalLikelihood(chain_rule, backend, options.workers, metric)

        # Sampling weights have no natural scale, so the tolerances follow theirs.
        self.total_weight = model.counts.weight
        is_sampled = options.weighting == "sampling"
        self.scale = self.total_weight / int(model.counts.clusters[0]) if is_sampled else 1.0
        counts = model.counts
        self.sizes = IntegralSizes(
            space.covariance.count,
            self.objective.directions(),
            int(counts.rows.sum()),
            tuple(counts.clusters.tolist()),
            self.total_weight / self.scale,
            space.spec.is_crossed,
        )
        self.plan = plan_accuracy(options.fixed_order, options.tol, self.sizes)
        if options.reml:
            self.objective = self._restricted(fixed)
            self.plan = with_average_information(self.plan)

    def _restricted(self, fixed: FixedParameters) -> RestrictedLikelihood:
        own, dropped = self.objective, {self.space.index[name]: 0.0 for name in self.aliased}
        basis = self.fixed_effect_basis(fixed.held | dropped)
        (block,) = self.space.blocks(MEAN)
        return RestrictedLikelihood(**vars(own), fixed_effects=basis[block.entry_slice])

    def fixed_effect_basis(self, held: Mapping[int, float]) -> Floats:
        """Return a triangular basis of the fixed effects that are not held."""
        free = FixedParameters(self.space, {})
        free.free = [k for own in self.space.blocks(MEAN) for k in own.entries if k not in held]
        return free.basis(self.objective.scaled_jacobian(self.start))

    def error_of(self, vector: Floats, loglik: float) -> float:
        """Return how far an approximate value is from the integral."""
        at = {"flat": vector, "accuracy": self.plan.reference, "workers": self.options.workers}
        value, error = self.model.total(PreparedModel.value_and_error, **at)
        return float(abs(value - loglik) + error)

    def with_error_within(self, result: FitResult, allowed: float) -> FitResult:
        """Return a result of this problem with its log-likelihood found again, more precisely."""
        point = self.objective.evaluate(result.vector, self.plan.target, information=False)
        point, _ = with_value_within(self.objective, self.plan, point, allowed, 1.0)
        return replace(result, loglik=point.value, error=point.error)

    def _limits(self, held: Mapping[int, float]) -> list[InfiniteLimit]:
        """Return the infinite limits that a search can reach while these parameters are held."""
        of_families = (
            FamilyLimit(k, own.limit, self.start[k])
            for k, own in self.space.family_parameters.items()
            if own.limit is not None and k not in held
        )
        return [*of_families, *(NoInflation(logit, held) for logit in self.inflation_logits)]

    def _coordinates(self, held: Mapping[int, float]) -> Parameterization:
        return Parameterization.at(self.start, self.objective, FixedParameters(self.space, held))

    def assign(self, vector: Floats, wanted: Mapping[int, float]) -> Floats:
        return set_parameters(self.objective, vector, wanted, self.start)

    def maximise(
        self, start: Floats, held: Mapping[int, float], progress: Progress, *, near: bool = False
    ) -> LocalMaximum:
        """`near` says that the start is close to the maximum, and that only its value matters."""
        return self.run(*self.search_from(start, held, progress, near=near), near=near)

    def search_from(
        self, start: Floats, held: Mapping[int, float], progress: Progress, *, near: bool = False
    ) -> tuple[Search, Floats]:
        """Return a search that is ready to run, and its first vector."""
        vector, limits, tol = start.copy(), self._limits(held), self.plan.tol
        for logit in self.inflation_logits:
            NoInflation(logit, held).approach_held(vector)
        vector = self.assign(vector, held)
        for limit in limits:
            limit.move_off(vector)
        # With few clusters a share of a standard error is a long way, over which curvatures change.
        clusters = min(self.sizes.clusters[1:]) if self.sizes.crossed else self.sizes.weight
        few = min(clusters / 50, 1)
        settings = SearchSettings(
            self.plan,
            decrement_tol=min(0.1 * tol, (1e-3 if self.plan.samples else 1e-4) * few) * self.scale,
            error_tol=tol / (2 if self.model.is_integrated_over_time else 1),
            scale=self.scale,
            largest_spread=max(_LARGEST_SPREAD, 2 * self.objective.effect_spread(vector)),
            typical_sds=self.typical_sds,
            limits=limits,
            needs_information=not near,
        )
        counters = Counters(progress, self.options.max_iterations)
        kind = SecantSearch if self.plan.information is InformationQuality.AVERAGE else Search
        return kind(self._coordinates(held), settings, counters), vector

    def run(self, search: Search, vector: Floats, *, near: bool = False) -> LocalMaximum:
        found, coordinates = self._run_to_boundaries(search, vector, near=near)
        pinned = tuple(k for k in coordinates.fixed.held if k not in search.coordinates.fixed.held)
        limits, passes = search.settings.limits, search.counters.passes
        return LocalMaximum(found, coordinates, pinned, limits, passes)

    def _run_to_boundaries(
        self, search: Search, vector: Floats, *, near: bool
    ) -> tuple[OptimizeResult, Parameterization]:
        """Run a search, and hold at its boundary whatever the search was taking there."""
        found, settings = search.run(vector, near=near), search.settings
        abandoned = found.termination is Termination.ABANDONED
        if abandoned or not (reached := search.boundary_reached(found)):
            return found, search.coordinates
        narrower = search.like(self._coordinates(reached.held), settings)
        start = self.assign(reached.vector, reached.held)
        pinned = self._run_to_boundaries(narrower, start, near=True)
        if pinned[0].point.value > found.point.value - settings.decrement_tol:
            return pinned
        resumed = search.like(search.coordinates, replace(settings, watches_boundaries=False))
        return resumed.run(found.point.vector, near=True), search.coordinates


def _with_designs(part: PreparedModel, *designs: Floats | None) -> PerPartition:
    return part.backend.with_designs(designs)
