"""What a maximum amounts to: the estimates, their covariance, and whether to believe them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._checks import Floats
from ..likelihood.calculus import Calculus, Differentiator
from ..likelihood.likelihood import Likelihood
from ..quadrature.schemes import Options
from .diagnosis import Diagnosis
from .estimator import Estimator, Maximum, Settings
from .optimiser import Ending
from .restrictions import Restrictions

_SHORT = 0.02  # a move of the linear predictors over which the likelihood is a quadratic


@dataclass(frozen=True, eq=False)
class Findings:
    """`root` times its transpose is the covariance of `vector`.

    `boundary` and `undetermined` name quantities that have no standard error.
    """

    vector: Floats
    root: Floats
    loglik: float
    problem: str | None
    boundary: tuple[str, ...]
    undetermined: tuple[str, ...]


def find(estimator: Estimator, maximum: Maximum) -> Findings:
    summit, shape, chart = maximum.summit, maximum.summit.shape, maximum.chart
    vector, loglik = summit.point.vector, summit.point.value
    diagnosis = Diagnosis(estimator, maximum)
    verdict = diagnosis.verdict()
    if summit.ending is Ending.CONVERGED:
        # The last Newton step needs no further pass: the quadratic is exact at its length.
        step = np.where(diagnosis.faint | (abs(shape.newton_step) > _SHORT), 0.0, shape.newton_step)
        target = vector + chart.basis @ (shape.axes @ step)
        if (moved := chart.restrictions.return_to_surface(target, chart.basis)) is not None:
            vector, loglik = moved, loglik + shape.gain(step)
        vector = _snap_to_boundary(estimator, maximum, vector)

    root = shape.axes / np.sqrt(shape.firm_curvatures)
    if estimator.settings.sandwich:
        root = root @ root.T @ _score_root(estimator, maximum)
    names = estimator.quantities.names
    return Findings(
        vector,
        np.ascontiguousarray(chart.basis @ root),
        float(loglik),
        verdict.problem,
        (*(names[k] for k in verdict.limits), *_singular_quantities(chart.restrictions, vector)),
        tuple(names[k] for k in verdict.undetermined),
    )


def _snap_to_boundary(estimator: Estimator, maximum: Maximum, vector: Floats) -> Floats:
    """Set to 0 each column of the factor whose loss the data cannot feel."""
    flat, shape = estimator.quantities.vector, maximum.summit.shape
    restrictions, basis = maximum.chart.restrictions, maximum.chart.basis
    allowed = 0.2 * min(estimator.settings.tol, 1e-3) * estimator.scale
    for effect in range(len(flat.schema.effects)):
        column = [flat.first_factor + k for k, (_, j) in enumerate(flat.pairs) if j == effect]
        entries = [k for k in column if k in restrictions.free]
        move = np.zeros(len(vector))
        move[entries] = vector[entries]
        if not move.any():
            continue
        along = np.linalg.solve(basis[restrictions.free], move[restrictions.free])
        loss = (along @ shape.axes) ** 2 @ shape.firm_curvatures
        unfelt = loss < allowed and np.linalg.norm(along) < _SHORT
        if unfelt and restrictions.holds_at(vector - move):
            vector = vector - move
    return vector


def _singular_quantities(held: Restrictions, vector: Floats) -> list[str]:
    """SDs of 0; and the correlations of an effect that the later ones determine."""
    quantities = held.quantities
    factor = quantities.vector.factor(vector)
    constant = np.count_nonzero(factor, axis=1) == 0
    determined = (factor.diagonal() == 0) & ~constant
    names = []
    for k, each in enumerate(quantities.all[len(quantities.places) :], len(quantities.places)):
        estimated = k not in held.held and set(each.place).isdisjoint(held.absent)
        tied = each.role == "cor" and determined[each.place[0]]
        if estimated and (tied or constant[list(each.place)].any()):
            names.append(each.name)
    return names


def _score_root(estimator: Estimator, maximum: Maximum) -> Floats:
    """A root of the middle of the sandwich, the variance of the total score."""
    point = maximum.summit.point
    roots = estimator.sample.each(
        _own_score_root,
        estimator.integrators,
        point.modes,
        transform=estimator.calculus.transform,
        vector=point.vector,
        basis=maximum.chart.basis,
        options=estimator.options,
        settings=estimator.settings,
    )
    return np.asarray(np.linalg.qr(np.concatenate(roots), mode="r")).T


def _own_score_root(
    part: Likelihood,
    integrator: Differentiator | None,
    modes: Any,
    transform: Floats | None,
    vector: Floats,
    basis: Floats,
    options: Options,
    settings: Settings,
) -> Floats:
    calculus = Calculus(part._layout, part._vector, integrator or part._integrator, transform)
    scores = calculus.at(
        vector, options, settings.workers, information=False, scores=True, basis=basis, modes=modes
    ).scores
    assert scores is not None
    if (weights := part.weights) is not None:
        scores *= (weights if settings.sampling else np.sqrt(weights))[:, None]
    return np.asarray(np.linalg.qr(scores, mode="r"))
