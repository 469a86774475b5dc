"""This module turns the end of a search into the result of a fit."""

from typing import Any

import numpy as np

from .._checks import Floats
from ..data.rows import MEAN
from ..likelihood.objective import MarginalLikelihood
from ..likelihood.prepared import PreparedModel
from .constraints import FixedParameters
from .diagnostics import Diagnosis
from .problem import FitProblem, LocalMaximum
from .result import FitResult
from .trust_region import SHORT_MOVE, Termination


def result_at(problem: FitProblem, maximum: LocalMaximum, fixed: FixedParameters) -> FitResult:
    found, coordinates, options = maximum.found, maximum.coordinates, problem.options
    vector, loglik, quadratic = found.point.vector, found.point.value, found.quadratic
    diagnosis = Diagnosis(problem, maximum)
    report = diagnosis.report()
    if found.termination is Termination.CONVERGED:
        # The last Newton step needs no further pass: the quadratic is exact at its length.
        step = quadratic.newton_step
        step[diagnosis.flat | (abs(step) > SHORT_MOVE)] = 0
        target = vector + coordinates.basis @ (quadratic.axes @ step)
        if (moved := coordinates.fixed.return_to_surface(target, coordinates.basis)) is not None:
            vector, loglik = moved, loglik + quadratic.gain(step)
        vector = _snap_to_boundary(problem, maximum, vector)
    root = quadratic.covariance_root
    if options.reml:
        root = _apart_from_variances(problem, coordinates.basis, root)
    if options.se == "sandwich":
        root = root @ root.T @ _score_root(problem, maximum)
    names, counts = problem.space.names, problem.model.counts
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
        aliased=options.aliased | problem.aliased,
        order=options.fixed_order,
        sampled=problem.plan.samples,
        reml=options.reml,
        df=None,
        standard_errors=options.se,
        weighting=options.weighting if problem.model.has_cluster_weights else None,
        rows=tuple(counts.rows.tolist()),
        clusters=tuple(counts.clusters.tolist()),
        sample_size=counts.sample_size,
        passes=maximum.passes,
    )


def _apart_from_variances(problem: FitProblem, basis: Floats, root: Floats) -> Floats:
    """Return a root in which the fixed effects have their covariance given the variances.

    The variances keep their own, which is that of the restricted likelihood.
    """
    (block,) = problem.space.blocks(MEAN)
    is_variance = np.count_nonzero(basis[block.entries.stop :], axis=0) > 0
    spanned = np.linalg.qr(root[is_variance].T)[0]
    return np.where(is_variance[:, None], root, root - root @ spanned @ spanned.T)


def _snap_to_boundary(problem: FitProblem, maximum: LocalMaximum, vector: Floats) -> Floats:
    """Set to 0 each column of the covariance's root whose loss hardly changes the likelihood."""
    covariance, quadratic = problem.space.covariance, maximum.found.quadratic
    fixed, basis = maximum.coordinates.fixed, maximum.coordinates.basis
    allowed = 2 * problem.plan.negligible_gain * problem.scale
    for effect in range(covariance.count):
        entries = [k for k in covariance.column_entries(effect) if k in fixed.free]
        move = np.zeros(len(vector))
        move[entries] = vector[entries]
        if not move.any():
            continue
        along = np.linalg.solve(basis[fixed.free], move[fixed.free])
        loss = (along @ quadratic.axes) ** 2 @ quadratic.safe_curvatures
        if loss < allowed and np.linalg.norm(along) < SHORT_MOVE and fixed.holds_at(vector - move):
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
    point, power = maximum.found.point, 1.0 if problem.options.weighting == "sampling" else 0.5
    rule, workers = problem.objective.chain_rule, problem.options.workers
    at = {"vector": point.vector, "accuracy": problem.plan.target, "scores": True}
    at |= {"basis": maximum.coordinates.basis, "information": False}

    def own_root(part: PreparedModel, backend: Any, warm_start: Any) -> Any:
        objective: Any = MarginalLikelihood(rule, backend or part.backend, workers)
        scores = objective.evaluate(**at, warm_start=warm_start).scores
        if part.weights is not None:
            scores *= part.weights[:, None] ** power
        return np.linalg.qr(scores, mode="r")

    roots = problem.model.each(own_root, problem.backends, point.warm_start)
    return np.asarray(np.linalg.qr(np.concatenate(roots), mode="r")).T
