"""This module chooses the quadrature rules of a fit. To the optimiser they are just accuracies."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from ..._limits import MAX_AUTOMATIC_EFFECTS, MAX_GRID_NODES
from ...quadrature.schemes import QuadratureOptions

Accuracy = QuadratureOptions

# This is the order of the rough rule, by the number of effects. With more, no rough rule pays.
_ROUGH_ORDERS = {1: 7, 2: 5, 3: 5, 4: 5, 5: 3, 6: 3}
_LEAST_LOUIS_ORDER = 5


class InformationQuality(Enum):
    """This says how far to trust the information that comes with an evaluation.

    That comes from Louis's identity, which holds for the integral but only roughly for a rule.
    """

    EXACT = auto()  # The rule is exact and cheap.
    CONTROLLED = auto()  # The error is estimated, and can be made smaller.
    DOUBTFUL = auto()  # It may be good enough, but must be tested.
    POOR = auto()  # It is of no use.


@dataclass(frozen=True)
class AccuracyPlan:
    """An AccuracyPlan lists the accuracies at which a fit may evaluate its objective.

    Attributes
    ----------
    target
        The one whose value is to be maximised.
    information
        The quality of the information at the target.
    rough, rough_pays
        A cheap one for the first steps, and whether it saves time on the way to the target.
    finer
        One whose information may hold where the target's is doubtful, if there is one.
    reference
        One against which the target's error can be measured, if there is one.
    """

    target: Accuracy
    information: InformationQuality
    rough: Accuracy
    rough_pays: bool
    finer: Accuracy | None
    reference: Accuracy | None

    def tightened(self, ratio: float) -> Accuracy:
        """Return a controlled target with its error multiplied by about this ratio."""
        return replace(self.target, tol=max((self.target.tol or 0) * ratio, 1e-12))


def plan_accuracy(order: int | None, tol: float, effects: int, directions: int, is_exact: bool) -> AccuracyPlan:
    """`order` is the user's, or None, and `tol` is the error allowed in one cluster."""
    automatic = Accuracy(None, True, tol)
    rough = Accuracy(_ROUGH_ORDERS.get(directions, 3), True, None, mode_tolerance=1e-3, is_rough=True)
    target, quality, finer = automatic, InformationQuality.CONTROLLED, None
    if is_exact:
        quality = InformationQuality.EXACT
    elif order is not None:
        target, quality = Accuracy(order, True, None), InformationQuality.POOR
        if order >= _LEAST_LOUIS_ORDER:
            quality = InformationQuality.DOUBTFUL
        if (order + 2) ** effects <= MAX_GRID_NODES:
            finer = replace(target, order=order + 2)
    reference = automatic if directions <= MAX_AUTOMATIC_EFFECTS else None
    return AccuracyPlan(target, quality, rough, directions in _ROUGH_ORDERS, finer, reference)
