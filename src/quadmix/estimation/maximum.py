"""This module turns the end of a search into the result of a fit."""

from typing import Any

import numpy as np

from .._checks import Floats
from ..likelihood.backends.accuracy import Accuracy
from ..likelihood.coefficients import ChainRule
from ..likelihood.objective import MarginalLikelihood
from ..likelihood.prepared import PreparedModel
from .aliasing import Aliased
from .constraints import FixedParameters
from .diagnostics import Diagnosis
from .problem import FitOptions, FitProblem, LocalMaximum
from .result import FitResult
from .trust_region import Termination

_SHORT = 0.02  # Over such a move of the linear predictors, the likelihood is a quadratic.


def result_at(
    problem: FitProblem, maximum: LocalMaximum, fixed: FixedParameters, aliased: Aliased
) -> FitResult:
    found, coordinates, options = maximum.found, maximum.coordinates, problem.options
    vector, loglik, quadratic = found.point.vector, found.point.value, found.quadratic
    diagnosis = Diagnosis(problem, maximum)
    report = diagnosis.report()
    if found.termination is Termination.CONVERGED:
        # The last Newton step needs no further pass: the quadratic is exact at its length.
        step = np.where(
            diagnosis.flat | (abs(quadratic.newton_step) > _SHORT), 0.0, quadratic.newton_step
        )
        target = vector + coordinates.basis @ (quadratic.axes @ step)
        if (moved := coordinates.fixed.return_to_surface(target, coordinates.basis)) is not None:
            vector, loglik = moved, loglik + quadratic.gain(step)
        vector = _snap_to_boundary(problem, maximum, vector)
    root = quadratic.axes / np.sqrt(quadratic.safe_curvatures)
    if options.sandwich:
        root = root @ root.T @ _score_root(problem, maximum)
    names, counts = problem.space.names, problem.model.counts
    weighting = "sampling" if options.sampling else "frequency"
    return FitResult(
        space=problem.space,
        vector=vector,
        root=np.ascontiguousarray(coordinates.basis @ root),
        loglik=float(loglik),
        error=None if np.isnan(found.point.error) else found.point.error,
        time_error=0.0,
        failure=report.failure,
        boundary=(*(names[k] for k in report.at_limits), *_singular(coordinates.fixed, vector)),
        undetermined=tuple(names[k] for k in report.undetermined),
        held={names[k]: value for k, value in fixed.held.items()},
        aliased=aliased,
        order=options.order,
        standard_errors="sandwich" if options.sandwich else "information",
        weighting=weighting if problem.model.has_cluster_weights else None,
        rows=tuple(counts.rows.tolist()),
        clusters=tuple(counts.clusters.tolist()),
        sample_size=counts.sample_size,
        passes=maximum.passes,
    )


def _snap_to_boundary(problem: FitProblem, maximum: LocalMaximum, vector: Floats) -> Floats:
    """Set to 0 each column of the covariance's root whose loss hardly changes the likelihood."""
    covariance, quadratic = problem.space.covariance, maximum.found.quadratic
    fixed, basis = maximum.coordinates.fixed, maximum.coordinates.basis
    allowed = 0.2 * min(problem.options.tol, 1e-3) * problem.scale
    for effect in range(covariance.count):
        pairs = zip(covariance.entries, covariance.pairs, strict=True)
        entries = [k for k, (_, column) in pairs if column == effect and k in fixed.free]
        move = np.zeros(len(vector))
        move[entries] = vector[entries]
        if not move.any():
            continue
        along = np.linalg.solve(basis[fixed.free], move[fixed.free])
        loss = (along @ quadratic.axes) ** 2 @ quadratic.safe_curvatures
        if loss < allowed and np.linalg.norm(along) < _SHORT and fixed.holds_at(vector - move):
            vector = vector - move
    return vector


def _singular(fixed: FixedParameters, vector: Floats) -> list[str]:
    """Return the SDs of 0, and the correlations of an effect that the later ones determine."""
    space, names = fixed.space, []
    root = space.covariance.root(vector)
    constant = np.count_nonzero(root, axis=1) == 0
    determined = (root.diagonal() == 0) & ~constant
    for k, each in enumerate(space.all[space.first_random :], space.first_random):
        estimated = k not in fixed.held and set(each.effects).isdisjoint(fixed.absent)
        tied = each.is_correlation and determined[each.effects[0]]
        if estimated and (tied or constant[list(each.effects)].any()):
            names.append(each.name)
    return names


def _score_root(problem: FitProblem, maximum: LocalMaximum) -> Floats:
    """Return a root of the middle of the sandwich, which is the variance of the total score."""
    point = maximum.found.point
    roots = problem.model.each(
        _own_score_root,
        problem.backends,
        point.warm_start,
        chain_rule=problem.objective.chain_rule,
        vector=point.vector,
        basis=maximum.coordinates.basis,
        accuracy=problem.plan.target,
        options=problem.options,
    )
    return np.asarray(np.linalg.qr(np.concatenate(roots), mode="r")).T


def _own_score_root(
    part: PreparedModel,
    backend: Any,
    warm_start: Any,
    chain_rule: ChainRule,
    vector: Floats,
    basis: Floats,
    accuracy: Accuracy,
    options: FitOptions,
) -> Floats:
    objective = MarginalLikelihood(chain_rule, backend or part.backend, options.workers)
    scores = objective.evaluate(
        vector, accuracy, information=False, scores=True, basis=basis, warm_start=warm_start
    ).scores
    assert scores is not None
    if (weights := part.weights) is not None:
        scores *= (weights if options.sampling else np.sqrt(weights))[:, None]
    return np.asarray(np.linalg.qr(scores, mode="r"))
