"""This module chooses the quadrature rules of a fit. To the optimiser they are just accuracies."""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto

from ..._limits import MAX_GRID_NODES, MAX_PASS_WORK
from ...quadrature.schemes import (
    MOST_SAMPLES,
    QuadratureOptions,
    check_grid,
    check_options,
    prefers_samples,
)

Accuracy = QuadratureOptions

GRID_TOLERANCE, SAMPLE_TOLERANCE = 1e-3, 0.05  # These are the defaults for a fit.
# This is the order of the rough rule, by the number of directions; with more it is 3.
_ROUGH_ORDERS, _NESTED_ROUGH_ORDER = {1: 7, 2: 4, 3: 4}, 4
_LEAST_LOUIS_ORDER = 5
_LEAST_POOLED = 25  # With this many clusters, their errors can be judged by their total alone.
_ROUGH_SAMPLES, _STEP_SAMPLES, _MOST_STEP_SAMPLES = 192, 768, 2**14
# The error of Sobol points falls about as this power of their number: by a factor of 4, and beyond.
_FIRST_RATE, _LATER_RATE = 0.78, 0.95
# These errors in a typical cluster's value keep the estimates and standard errors to their promise.
_GRID_STEP_ERROR, _SAMPLE_STEP_ERROR = 2e-3, 0.015
_GRID_SHARE = 0.2  # In a sampled fit, any integrals by grids get this share of the error.
_FIRST_IMPORTANCE_SAMPLES = 64
STRATIFIED_SAMPLES = 256  # From so many on, the importance samples for scores are stratified.
_SCORE_NOISE = 0.008  # Importance samples may move an estimate with this SD, in standard errors.
_NESTED_LEEWAY = 0.3  # Nested derivatives are not recentred, and so need less error.


class InformationQuality(Enum):
    """This says how far to trust the information that comes with an evaluation.

    That comes from Louis's identity, which holds for the integral but only roughly for a rule.
    """

    EXACT = auto()  # The rule is exact and cheap.
    CONTROLLED = auto()  # The error is estimated, and can be made smaller.
    DOUBTFUL = auto()  # It may be good enough, but must be tested.
    AVERAGE = auto()  # It is not the observed one, but with secant updates it serves for steps.
    POOR = auto()  # It is of no use.


@dataclass(frozen=True)
class IntegralSizes:
    """IntegralSizes say what a fit must integrate. `weight` is that of all the clusters.

    `directions` has the most dimensions that the automatic rule needs at each level of grouping,
    and is empty if there is a closed form. `clusters` counts those of each level. If the groupings
    are `crossed`, its first entry counts the independent clusters.
    """

    effects: int
    directions: tuple[int, ...]
    rows: int
    clusters: tuple[int, ...]
    weight: float
    crossed: bool = False


@dataclass(frozen=True)
class AccuracyPlan:
    """An AccuracyPlan lists the accuracies at which a fit may evaluate its objective.

    Errors are those of the total, with clusters of a typical weight of 1.

    Attributes
    ----------
    tol, weight
        The error allowed in the maximum, and the total weight of the clusters.
    target, information
        The accuracy at which the steps end, and the quality of the information there.
    rough, rough_is_far_cheaper
        A cheap one for the first steps, and whether two of its passes cost less than one of those.
    reference
        One against which the error of an integer order can be measured.
    step_error, leeway
        The most error at the last step, and a multiplier of what the curvature allows there. Above
        `tol`, the value is then found again on its own. Where the backend estimates the noise of
        its gradient, `step_error` bounds that instead, in standard errors.
    finer
        One whose information may hold where the target's is doubtful, if there is one.
    most_samples
        With more Sobol points, a pass would be past the limit on its work.
    """

    tol: float
    weight: float
    target: Accuracy
    information: InformationQuality
    rough: Accuracy
    reference: Accuracy
    step_error: float
    rough_is_far_cheaper: bool
    leeway: float = 1.0
    finer: Accuracy | None = None
    most_samples: float = math.inf

    @property
    def samples(self) -> bool:
        return self.target.samples is not None

    @property
    def is_loose(self) -> bool:
        """Whether the steps may have more error than the value."""
        return self.samples or self.target.pools

    @property
    def cheapest(self) -> Accuracy:
        return self.target if self.information is InformationQuality.EXACT else self.rough

    @property
    def negligible_gain(self) -> float:
        """A rise of the likelihood by this much changes no estimate by as much as is promised."""
        return min(0.1 * self.tol, 1e-3 if self.samples else 1e-4)

    def allowed_at_step(self, least_curvature: float) -> float:
        """Return the error that keeps the promise even for the least certain estimate.

        A standard error suffers in proportion to the error over the curvature, and an estimate to
        the error over its root. benchmarks/fit_errors.py checks the constants.
        """
        if self.samples:
            return min(self.step_error, 0.1 * math.sqrt(max(least_curvature, 4)))
        if not self.target.pools:
            return min(self.step_error, 5e-6 * least_curvature)
        least = max(least_curvature, 0.05)
        return min(self.step_error, self.leeway * min(5e-3 * least, 0.02 * math.sqrt(least)))

    def tightened(
        self, accuracy: Accuracy, error: float, allowed: float, *, for_steps: bool
    ) -> Accuracy | None:
        """Return an automatic accuracy that should bring an error within what is allowed.

        Return None if none is needed, or if none would help.
        """
        if not allowed < error < math.inf:
            return None
        ratio, tol = allowed / error, accuracy.tol or 0
        if accuracy.samples is not None:
            most = min(self.most_samples, _MOST_STEP_SAMPLES if for_steps else MOST_SAMPLES)
            if accuracy.samples >= most or (accuracy.samples > most * ratio and not for_steps):
                return None  # The error falls no faster than the number of points grows.
            fall = max(1.1 / ratio, 1.3)
            growth = min(fall, 4) ** (1 / _FIRST_RATE) * max(fall / 4, 1) ** (1 / _LATER_RATE)
            tol = min(tol, _GRID_SHARE * allowed / self.weight)
            return replace(
                accuracy, tol=tol, samples=math.ceil(min(accuracy.samples * growth, most))
            )
        if accuracy.pools:
            # A cluster's error is typically a third of its tolerance, but few may all be near it.
            shares = min(1.8, 0.1 * self.weight**0.5)
            tol = min(shares * allowed / self.weight, 0.5 * tol * ratio**0.5)
        else:
            tol *= min(max(0.1 * ratio, 1e-4), 1e-2)
        return replace(accuracy, tol=max(tol, 1e-12)) if accuracy.tol != 1e-12 else None


class ImportancePlan(AccuracyPlan):
    """In an ImportancePlan the backend draws as many samples as the value needs, by itself."""

    def tightened(
        self, accuracy: Accuracy, error: float, allowed: float, *, for_steps: bool
    ) -> Accuracy | None:
        """The samples for the scores are too few, or in too few units, to give a sure error."""
        if accuracy.order or (accuracy.sample_tol or math.inf) <= allowed:
            return None
        return _importance_accuracy(allowed, self.weight, None)


def _importance_accuracy(tol: float, weight: float, samples: int | None) -> Accuracy:
    """Give a number of samples, or if that is None, a tolerance for the total."""
    return Accuracy(
        None, True, _GRID_SHARE * tol / weight, sample_tol=None if samples else tol, samples=samples
    )


def for_crossed_total(accuracy: Accuracy) -> Accuracy:
    """Take a user's tolerance as one for the total. The default is that of a fit."""
    tol = SAMPLE_TOLERANCE if accuracy.sample_tol or not accuracy.tol else accuracy.tol
    return _importance_accuracy(tol, 1.0, None)


def plan_accuracy(order: int | None, tol: float | None, sizes: IntegralSizes) -> AccuracyPlan:
    """`order` and `tol` are the user's, or None."""
    if sizes.crossed:
        return _plan_crossed(order, tol, sizes)
    each = math.inf if tol is None else tol * math.sqrt(sizes.clusters[0]) / sizes.weight
    samples = any(prefers_samples(count, each) for count in sizes.directions)
    plan = _plan_samples(tol, sizes) if samples else _plan_grids(tol, sizes)
    if order is None or not sizes.directions:
        gridded = [d for d in sizes.directions if not (samples and prefers_samples(d, 1))]
        nodes, sampled = 8 ** sum(gridded), len(sizes.directions) - len(gridded)
        _require_feasible(nodes * 4096**sampled, sizes, "use fewer random effects, or a larger tol")
        return replace(
            plan, most_samples=(MAX_PASS_WORK / nodes / sizes.rows) ** (1 / (sampled or 1))
        )
    if len(sizes.directions) == 1:
        check_grid(order, sizes.effects)
    _require_feasible(order**sizes.effects, sizes, "use order='auto', or a lower order")
    target, quality = Accuracy(order, True, None), InformationQuality.POOR
    if order >= _LEAST_LOUIS_ORDER:
        quality = InformationQuality.DOUBTFUL
    fits = (order + 2) ** sizes.effects <= MAX_GRID_NODES
    finer = replace(target, order=order + 2) if fits else None
    return replace(plan, tol=tol or GRID_TOLERANCE, target=target, information=quality, finer=finer)


def _require_feasible(nodes: int, sizes: IntegralSizes, remedy: str) -> None:
    if nodes * sizes.rows > MAX_PASS_WORK:
        raise ValueError(
            f"every step of this fit would evaluate {sizes.rows:,} rows at about {nodes:,} nodes "
            f"each, past the limit of {MAX_PASS_WORK:.0e} in all, and it would take many hours; "
            f"{remedy}"
        )


def with_average_information(plan: AccuracyPlan) -> AccuracyPlan:
    return replace(plan, rough=plan.target, information=InformationQuality.AVERAGE)


def _plan_crossed(order: int | None, tol: float | None, sizes: IntegralSizes) -> AccuracyPlan:
    if not sizes.directions:
        return with_average_information(_plan_grids(tol, sizes))
    if order not in (None, 1):
        raise ValueError(
            "crossed or deeply nested effects cannot be split into grids of an order; use "
            "order='auto' for the accurate answer, or order=1 for the Laplace approximation"
        )
    allowed = tol or SAMPLE_TOLERANCE
    # With few rows, more samples cost less than the pass that would show the need for them.
    work = sizes.rows + 4 * sizes.clusters[-1]
    samples = _FIRST_IMPORTANCE_SAMPLES * (8 if work < 800 else 4 if work < 3000 else 1)
    target = _importance_accuracy(allowed, sizes.weight, samples)
    plan = ImportancePlan(
        tol=allowed,
        weight=sizes.weight,
        target=target,
        information=InformationQuality.AVERAGE,
        rough=replace(target, is_rough=True),
        rough_is_far_cheaper=True,
        reference=_importance_accuracy(allowed, sizes.weight, None),
        step_error=_SCORE_NOISE * math.sqrt(allowed / SAMPLE_TOLERANCE),
    )
    laplace = replace(plan, tol=tol or GRID_TOLERANCE, target=Accuracy(1, True, None))
    return plan if order is None else with_average_information(laplace)


def _plan_samples(tol: float | None, sizes: IntegralSizes) -> AccuracyPlan:
    """The errors of the clusters add in squares. Those that see few directions still get grids."""
    tol, pools = tol or SAMPLE_TOLERANCE, sizes.clusters[0] >= _LEAST_POOLED
    each = _SAMPLE_STEP_ERROR * min(math.sqrt(tol / SAMPLE_TOLERANCE), 1)
    on_grids = min(_GRID_SHARE * tol / sizes.weight, 1e-4)
    target = Accuracy(None, True, on_grids, samples=_STEP_SAMPLES, pools=pools)
    return AccuracyPlan(
        tol=tol,
        weight=sizes.weight,
        target=target,
        information=InformationQuality.CONTROLLED,
        rough=replace(target, tol=1e-3, samples=_ROUGH_SAMPLES, pools=True, is_rough=True),
        rough_is_far_cheaper=True,
        reference=check_options("auto", True, None),
        step_error=each * sizes.weight / math.sqrt(sizes.clusters[0]),
    )


def _plan_grids(tol: float | None, sizes: IntegralSizes) -> AccuracyPlan:
    """Give each cluster a share of the tolerance, or where that costs much, pool their errors.

    A cluster's error estimate is under a quarter of its tolerance, so twice an equal share adds up
    to half of the fit's. The typical estimate is far smaller, so very many clusters get more, lest
    each cost more as they grow in number; the search checks the total. The upper bound is for the
    standard errors, and the lower is near rounding.
    """
    tol, directions, levels = tol or GRID_TOLERANCE, sum(sizes.directions), len(sizes.directions)
    share = 2 * tol / sizes.weight
    each = min(max(share, min(25 * share, 1e-4 * tol), 1e-12), 1e-5)
    strict = Accuracy(None, True, each, may_sample=False)
    rough_order = _NESTED_ROUGH_ORDER if levels > 1 else _ROUGH_ORDERS.get(directions, 3)
    plan = AccuracyPlan(
        tol=tol,
        weight=sizes.weight,
        target=strict,
        information=InformationQuality.CONTROLLED if directions else InformationQuality.EXACT,
        rough=Accuracy(rough_order, True, None, 0.01, is_rough=True, pools=directions > 2),
        rough_is_far_cheaper=directions > 2,
        reference=strict,
        step_error=tol,
    )
    if directions < 2 or sizes.clusters[-1] < _LEAST_POOLED * (8 if directions == 2 else 1):
        return plan
    # A bias adds up over the clusters, while a standard error falls only as their root.
    leeway = min(tol / GRID_TOLERANCE, 1) * (_NESTED_LEEWAY if levels > 1 else 1)
    each = max(_GRID_STEP_ERROR * leeway * min(math.sqrt(500 / sizes.weight), 1), 1e-12)
    pooled = replace(strict, tol=each, pools=True)
    return replace(plan, target=pooled, step_error=each * sizes.weight, leeway=leeway)
