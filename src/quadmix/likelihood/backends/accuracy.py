"""This module chooses the quadrature rules of a fit. To the optimiser they are just accuracies."""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from ..._limits import MAX_GRID_NODES, MAX_PASS_WORK
from ...quadrature.schemes import MOST_SAMPLES, QuadratureOptions, check_options, prefers_samples

Accuracy = QuadratureOptions

GRID_TOLERANCE, SAMPLE_TOLERANCE = 1e-3, 0.05  # These are the defaults for a fit.
# This is the order of the rough rule, by the number of directions. With more, it is of no use.
_ROUGH_ORDERS = {1: 7, 2: 4, 3: 4, 4: 3, 5: 3, 6: 3}
_LEAST_LOUIS_ORDER = 5
_LEAST_POOLED = 25  # With this many clusters, their errors can be judged by their total alone.
_ROUGH_SAMPLES, _STEP_SAMPLES, _MOST_STEP_SAMPLES = 192, 768, 2**14
_SAMPLE_RATE = 0.72  # The error of Sobol points falls about as this power of their number.
# These errors in a typical cluster's value keep the estimates and standard errors to their promise.
_GRID_STEP_ERROR, _SAMPLE_STEP_ERROR = 2e-3, 0.015
_NESTED_LEEWAY = 0.3  # Nested derivatives are not recentred, and so need less error.


class InformationQuality(Enum):
    """This says how far to trust the information that comes with an evaluation.

    That comes from Louis's identity, which holds for the integral but only roughly for a rule.
    """

    EXACT = auto()  # The rule is exact and cheap.
    CONTROLLED = auto()  # The error is estimated, and can be made smaller.
    DOUBTFUL = auto()  # It may be good enough, but must be tested.
    POOR = auto()  # It is of no use.


class IntegralSizes(NamedTuple):
    """IntegralSizes say what a fit must integrate. `weight` is that of all the clusters.

    `directions` has the most dimensions that the automatic rule needs at each level of grouping,
    and is empty if there is a closed form. `clusters` counts those of each level.
    """

    effects: int
    directions: tuple[int, ...]
    rows: int
    clusters: tuple[int, ...]
    weight: float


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
    rough, rough_pays, rough_is_far_cheaper
        A cheap one for the first steps, whether it saves any time, and whether it saves most.
    reference
        One against which the error of an integer order can be measured.
    step_error, leeway
        The most error at the last step, and a multiplier of what the curvature allows there. Above
        `tol`, the value is then found again on its own.
    finer
        One whose information may hold where the target's is doubtful, if there is one.
    """

    tol: float
    weight: float
    target: Accuracy
    information: InformationQuality
    rough: Accuracy
    rough_pays: bool
    reference: Accuracy
    step_error: float
    rough_is_far_cheaper: bool
    leeway: float = 1.0
    finer: Accuracy | None = None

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
        the error over its root. The constants are twice as strict as benchmarks/fit_errors.py needs.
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
        if accuracy.pools:  # A cluster's error is typically a third of its tolerance.
            tol = min(min(1.8, 0.1 * self.weight**0.5) * allowed / self.weight, 0.5 * tol * ratio**0.5)
        else:
            tol *= min(max(0.1 * ratio, 1e-4), 1e-2)
        if accuracy.samples is None:
            return replace(accuracy, tol=max(tol, 1e-12)) if accuracy.tol != 1e-12 else None
        most = _MOST_STEP_SAMPLES if for_steps else MOST_SAMPLES
        if accuracy.samples >= most or (accuracy.samples > most * ratio and not for_steps):
            return None  # The error falls no faster than the number of points grows.
        samples = min(accuracy.samples / min(0.9 * ratio, 0.75) ** (1 / _SAMPLE_RATE), most)
        return replace(accuracy, tol=0.2 * tol, samples=math.ceil(samples))


def plan_accuracy(order: int | None, tol: float | None, sizes: IntegralSizes) -> AccuracyPlan:
    """`order` and `tol` are the user's, or None."""
    each = (tol or SAMPLE_TOLERANCE) / math.sqrt(sizes.weight)
    samples = any(prefers_samples(count, each) for count in sizes.directions)
    plan = _plan_samples(tol, sizes) if samples else _plan_grids(tol, sizes)
    if order is None or not sizes.directions:
        nodes = math.prod(4096 if samples and d > 4 else 8**d for d in sizes.directions)
        _require_feasible(nodes, sizes, "use fewer random effects, or a sample of the clusters")
        return plan
    _require_feasible(order**sizes.effects, sizes, "use order='auto', or a lower order")
    target, quality = Accuracy(order, True, None), InformationQuality.POOR
    if order >= _LEAST_LOUIS_ORDER:
        quality = InformationQuality.DOUBTFUL
    finer = replace(target, order=order + 2)
    return replace(
        plan,
        tol=tol or GRID_TOLERANCE,
        target=target,
        information=quality,
        finer=finer if (order + 2) ** sizes.effects <= MAX_GRID_NODES else None,
    )


def _require_feasible(nodes: int, sizes: IntegralSizes, remedy: str) -> None:
    if nodes <= MAX_GRID_NODES and nodes * sizes.rows > MAX_PASS_WORK:
        raise ValueError(
            f"every step of this fit would evaluate {sizes.rows:,} rows at about {nodes:,} nodes "
            f"each, past the limit of {MAX_PASS_WORK:.0e} in all, so it would take days; {remedy}"
        )


def _plan_samples(tol: float | None, sizes: IntegralSizes) -> AccuracyPlan:
    """The errors of independent scramblings add in squares. Clusters of low rank still get grids."""
    tol, pools = tol or SAMPLE_TOLERANCE, sizes.clusters[0] >= _LEAST_POOLED
    each = _SAMPLE_STEP_ERROR * min(math.sqrt(tol / SAMPLE_TOLERANCE), 1)
    step_error, on_grids = each * math.sqrt(sizes.weight), min(0.2 * tol / sizes.weight, 1e-4)
    target = Accuracy(None, True, on_grids, samples=_STEP_SAMPLES, pools=pools)
    rough = replace(target, tol=1e-3, samples=_ROUGH_SAMPLES, pools=True, is_rough=True)
    reference = check_options("auto", True, None)
    return AccuracyPlan(
        tol,
        sizes.weight,
        target,
        InformationQuality.CONTROLLED,
        rough,
        True,
        reference,
        step_error,
        True,
    )


def _plan_grids(tol: float | None, sizes: IntegralSizes) -> AccuracyPlan:
    """Give each cluster a share of the tolerance.

    A cluster's error estimate is under a quarter of its tolerance, so twice an equal share adds up
    to half of the fit's. The typical estimate is far smaller, so very many clusters get more, lest
    each cost more as they grow in number; the search checks the total. The upper bound is for the
    standard errors, and the lower is near rounding.
    """
    tol, directions = tol or GRID_TOLERANCE, sum(sizes.directions)
    share = 2 * tol / sizes.weight
    each = min(max(share, min(25 * share, 1e-4 * tol), 1e-12), 1e-5)
    target = reference = Accuracy(None, True, each, may_sample=False)
    rough = Accuracy(
        max(_ROUGH_ORDERS.get(directions, 3), 2 * len(sizes.directions)), True, None, 0.01, is_rough=True, pools=directions > 2
    )
    quality = InformationQuality.CONTROLLED if directions else InformationQuality.EXACT
    plan = AccuracyPlan(tol, sizes.weight, target, quality, rough, directions in _ROUGH_ORDERS, reference, tol, directions > 2)
    if directions < 2 or sizes.clusters[-1] < _LEAST_POOLED * (8 if directions == 2 else 1):
        return plan
    # A bias adds up over the clusters, while a standard error falls only as their root.
    leeway = min(tol / GRID_TOLERANCE, 1) * (_NESTED_LEEWAY if len(sizes.directions) > 1 else 1)
    each = max(_GRID_STEP_ERROR * leeway * min(math.sqrt(500 / sizes.weight), 1), 1e-12)
    target = replace(target, tol=each, pools=True)
    return replace(plan, target=target, step_error=each * sizes.weight, leeway=leeway)
