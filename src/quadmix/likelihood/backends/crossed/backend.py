"""This module defines the backend for groupings that are crossed, or nested more than two deep."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...._checks import Floats, aligned
from ....quadrature.integrals import Integrals, Status
from ....quadrature.mixing import MixingComponent
from ..accuracy import STRATIFIED_SAMPLES, Accuracy
from ..base import (
    NO_COEFFICIENTS,
    BackendRequest,
    CoefficientDerivatives,
    LocalBackend,
    WorkingModel,
)
from ..passes import EngineData
from .derivatives import NormalDerivatives
from .layout import CrossedLayout
from .normal import NormalLaw
from .sampling import ImportanceSampler, KeptDraws, Proposal, WeightedSums, plan_proposal
from .scores import sampled_scores, unit_for
from .sites import (
    CrossedModel,
    NormalApproximation,
    Sites,
    expand_at_mode,
    propagate,
)
from .working import working_models

_SLIGHT_MOVE = 0.1  # A proposal serves until the slopes on the effects change by this share.
# Maps that bend more than this suit only the law for which they were learnt, so any move ends them.
_SLIGHT_BEND = 0.6


@dataclass(frozen=True, eq=False)
class CrossedStart:
    """A CrossedStart holds what an evaluation at `coefficients` leaves for the next one.

    `sites` gave its `law`, and `next_sites` fit a little better. The `proposal` was planned at
    the coefficients in `planned`, and its `draws` serve again in differences.
    """

    coefficients: Floats
    sites: Sites
    next_sites: Sites
    law: NormalLaw | None
    log_integrals: Floats
    with_extras: Floats | None = None
    proposal: Proposal | None = None
    planned: Floats | None = None
    draws: KeptDraws = field(default_factory=dict)

    def with_plan_of(self, other: "CrossedStart") -> "CrossedStart":
        return replace(self, proposal=other.proposal, planned=other.planned)

    def has_proposal_for(self, coefficients: Floats) -> bool:
        if self.proposal is None or self.planned is None:
            return False
        if self.proposal.maps is not None and self.proposal.maps.bend > _SLIGHT_BEND:
            return np.array_equal(coefficients, self.planned)
        change = np.linalg.norm((coefficients - self.planned)[:, 1:], axis=0).max()
        return bool(change < _SLIGHT_MOVE * np.linalg.norm(coefficients[:, 1:], axis=0).max())

    def __reduce__(self) -> tuple[Any, ...]:
        """The law and the draws are large, and are made again where they are needed."""
        return type(self), tuple((vars(self) | {"law": None, "draws": {}}).values())


class CrossedBackend(LocalBackend):
    """This backend is exact for Gaussian rows. For others the accuracy chooses the method.

    A rough one is expectation propagation, order 1 is Laplace's, and any other is sampled. Its
    information is only an average one, which serves for steps.
    """

    difference_step = 1e-5

    def __init__(self, layout: CrossedLayout) -> None:
        self.layout, self.weights = layout, layout.data.weights
        self.is_exact = layout.data.compiled.quadratic

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.layout,)

    def directions(self, coefficients: Floats) -> tuple[int, ...]:
        return () if self.is_exact else (self.layout.q,)

    def with_designs(self, designs: Sequence[Floats | None]) -> "CrossedBackend":
        (design,), block = designs, self.layout.block
        block = block if design is None else block._replace(design=aligned(design))
        data = EngineData([block], self.weights, None)
        return type(self)(CrossedLayout(data, self.layout.levels))

    def integrate(
        self, request: BackendRequest, law: MixingComponent, posterior: bool
    ) -> Integrals:
        """A singular law has fewer axes, each of which goes back among those of its grouping."""
        assert not posterior, "CrossedPosterior gives that, by level"
        coefficients = np.zeros((len(request.coefficients), 1 + len(law.cholesky)))
        coefficients[:, 0] = request.coefficients[:, 0]
        for axes in self.layout.axes:
            own = 1 + np.flatnonzero(law.cholesky[axes].any(axis=0))
            first = 1 + axes.start
            coefficients[:, first : first + len(own)] = request.coefficients[:, own]
        whole = request._replace(coefficients=coefficients, wanted=NO_COEFFICIENTS)
        return self.derivatives(whole, None).integrals

    @np.errstate(all="ignore")  # Far from the data these overflow; callers test the value.
    def derivatives(self, request: BackendRequest, warm_start: Any) -> CoefficientDerivatives:
        try:
            at = self.approximate(request, warm_start)
        except np.linalg.LinAlgError:
            failed = np.full(self.layout.components, np.nan)
            statuses = np.full(len(failed), Status.NO_PEAK, "i1")
            return CoefficientDerivatives.zero(request, Integrals(failed, failed, statuses))
        normal, accuracy = NormalDerivatives(at, request.wanted, self.weights), request.accuracy
        if at.is_matched and not accuracy.is_rough:
            found = self._sampled(request, normal, warm_start)
        else:
            values, errors = at.log_integrals(), self._errors(at)
            integrals = Integrals.exact(values, errors, accuracy)
            if at.is_matched:  # Sites that fit badly can give any value, so it is marked down.
                integrals.values, integrals.errors = values - errors, errors
            start = CrossedStart(request.coefficients, at.sites, at.next_sites, at.law, values)
            if warm_start is not None:
                start = start.with_plan_of(warm_start)
            gradient = normal.gradient() if len(request.wanted) else np.zeros(0)
            scores = normal.scores(normal.adjoints) if request.scores else None
            found = CoefficientDerivatives(integrals, gradient, None, scores, start)
        return found._replace(information=normal.information() if request.information else None)

    def approximate(
        self, request: BackendRequest, start: CrossedStart | None
    ) -> NormalApproximation:
        accuracy, known = request.accuracy, start.law if start else None
        model = CrossedModel(self.layout, request.coefficients, request.workers, known)
        if self.is_exact or accuracy.order == 1:
            return expand_at_mode(model, start.next_sites.aligned() if start else None)
        if start is None:
            return propagate(model, None, roughly=accuracy.is_rough)
        if accuracy.common_points and start.with_extras is not None:
            # The sites follow the extras, so that the proposal moves as the posterior does.
            change, linear = request.coefficients - start.coefficients, start.sites.linear.copy()
            for slot, own in enumerate(start.with_extras, 1):
                linear[: len(own)] -= own * model.predictor(slot, change)[: len(own)]
            sites = start.sites._replace(linear=linear).aligned()
            return NormalApproximation.of(model, sites, model.fixed, matched=True)
        has_moved = not np.array_equal(start.coefficients, request.coefficients)
        sites = (start.next_sites if has_moved else start.sites).aligned()
        return propagate(model, sites, roughly=accuracy.is_rough)

    @np.errstate(all="ignore")
    def working_models(
        self, request: BackendRequest, columns: Floats, warm_start: Any
    ) -> list[WorkingModel]:
        return working_models(self.approximate(request, warm_start), columns)

    def _errors(self, at: NormalApproximation) -> Floats:
        """Return how far the values may be from those that this approximation settles at."""
        if at.is_matched:
            return self.layout.row_sums(at.misfits + 1e-6)
        variances = np.square(at.law.slopes).sum(axis=0)
        sizes = abs(at.site_slopes * at.eta) + at.law.precisions * variances
        return self.layout.row_sums(np.finfo(float).eps * (sizes + abs(at.rows.values)))

    def rule_tolerance(self, accuracy: Accuracy) -> float:
        """Return the error allowed in a cluster. Its bias adds up, in the value and the scores."""
        clusters, total = self.layout.clusters, (accuracy.tol or 1e-2) * self.layout.components
        return max(min(3e-3 * math.sqrt(min(total, 1e-2) / clusters), 20 * total / clusters), 1e-11)

    def _rule_share(self, accuracy: Accuracy) -> float:
        """Return the part of the total's tolerance that is left for the rules."""
        return self.total(np.full(self.layout.components, accuracy.tol))

    def _sampled(
        self, request: BackendRequest, normal: NormalDerivatives, start: CrossedStart | None
    ) -> CoefficientDerivatives:
        at, accuracy = normal.at, request.accuracy
        if start and start.proposal and start.with_extras is not None and accuracy.common_points:
            start = replace(start, law=None)
        else:
            start = self._with_proposal(request, normal, start)
        assert start.proposal is not None
        assert start.with_extras is not None
        kept = start.draws if accuracy.pools else None
        sampler = ImportanceSampler(
            at, start.proposal, start.log_integrals, unit_for(accuracy), kept
        )
        if not len(request.wanted):
            tolerance = accuracy.sample_tol
            sums = (
                sampler.sums_within(tolerance, self.weights)
                if tolerance
                else sampler.sums(0, accuracy.samples or 0)
            )
            found = CoefficientDerivatives.zero(request, self.integrals(sampler, sums, accuracy))
            return found._replace(warm_start=start)
        with_extras, draws = aligned(start.with_extras), accuracy.samples or 0
        # Where the rules alone miss by far more than their share, more draws would gain nothing.
        if start.proposal.error > 10 * self._rule_share(accuracy):
            draws = min(draws, STRATIFIED_SAMPLES)
        sums, scores, deviations = sampled_scores(sampler, normal, with_extras, draws)
        weights = np.ones(len(scores)) if self.weights is None else self.weights
        noise = np.concatenate(deviations * weights[:, None, None], axis=1)
        return CoefficientDerivatives(
            self.integrals(sampler, sums, accuracy),
            weights @ scores,
            None,
            scores if request.scores else None,
            start,
            noise @ noise.T,
        )

    def _with_proposal(
        self, request: BackendRequest, normal: NormalDerivatives, start: CrossedStart | None
    ) -> CrossedStart:
        at, coefficients = normal.at, request.coefficients
        approximation = at.sites, at.next_sites, at.law, at.log_integrals(), normal.with_extras
        found = CrossedStart(coefficients, *approximation, planned=coefficients)
        if start and start.has_proposal_for(coefficients):
            found = found.with_plan_of(start)
        tolerance, proposal = self.rule_tolerance(request.accuracy), found.proposal
        # What the rules lose is measured again wherever the value itself is wanted.
        if proposal is None or proposal.tolerance > tolerance or request.accuracy.sample_tol:
            proposal = plan_proposal(at, tolerance, self.weights, proposal)
        return replace(found, proposal=proposal)

    def integrals(
        self, sampler: ImportanceSampler, sums: WeightedSums, accuracy: Accuracy
    ) -> Integrals:
        """The errors are scaled so that their squares add up to the total's, rules included."""
        values, variances = sampler.log_integrals(sums)
        found = Integrals(values, 3 * np.sqrt(variances) + 1e-100, np.zeros(len(values), "i1"))
        found.sampled = True
        of_rules = sampler.proposal.error
        if not accuracy.sample_tol:  # The rules' losses were measured at another point.
            of_rules += 0.3 * self._rule_share(accuracy)
        found.errors *= 1 + of_rules / self.total_error(found)
        is_within = self.total_error(found) <= (accuracy.sample_tol or np.inf)
        found.statuses[:] = Status.CONVERGED if is_within else Status.NODE_LIMIT
        return found
