"""This module serves objectives whose information is only an average one.

The steps improve on it by secant updates. At the end, differences of the gradient give the observed
information.
"""

import math
from dataclasses import replace

import numpy as np

from .._checks import Floats
from ..likelihood.backends.accuracy import STRATIFIED_SAMPLES, Accuracy
from ..likelihood.objective import Evaluation, Objective
from .trust_region import Evaluate, OptimizeResult

_KEPT_SECANTS = 4
# Over a longer move of the linear predictors, the curvature changes too much for a secant.
_LONGEST_SECANT = 0.4
_MOST_SCORE_SAMPLES = 2**17
# A need for more than this shows weights with a long tail, whose noise a sample understates.
_MANY_SAMPLES = 512
_SAMPLE_STEP = 16


class Secants:
    """Secants remember the last few steps, and correct each new information to agree with them."""

    def __init__(self, basis: Floats) -> None:
        self.inverse_basis = np.linalg.pinv(basis, rtol=0)
        self.pairs: list[tuple[Floats, Floats]] = []

    def over(self, evaluate: Evaluate) -> Evaluate:
        def corrected(vector: Floats, previous: Evaluation | None) -> Evaluation | None:
            if (point := evaluate(vector, previous)) is None:
                return None
            if previous is not None and previous.accuracy == point.accuracy:
                self._remember(vector - previous.vector, previous.gradient - point.gradient)
            return replace(point, information=self._updated(point.information))

        return corrected

    def _remember(self, move: Floats, change: Floats) -> None:
        step = self.inverse_basis @ move
        if np.linalg.norm(step) < _LONGEST_SECANT:
            self.pairs = [*self.pairs[1 - _KEPT_SECANTS :], (step, change)]
        else:  # The earlier secants hold only where they were taken, which is now far behind.
            self.pairs = []

    def _updated(self, information: Floats | None) -> Floats:
        """Apply the BFGS formula, for each pair that curves the right way."""
        assert information is not None
        for step, change in self.pairs:
            image = information @ step
            if 0 < 0.1 * (step @ image) < step @ change < 10 * (step @ image):
                information = information + np.outer(change, change) / (step @ change)
                information -= np.outer(image, image) / (step @ image)
        return information


def score_noise(found: OptimizeResult, scale: float) -> float:
    """Return the largest SD that sampling gives an estimate, in standard errors, or 0."""
    if found.point.noise is None:
        return 0.0
    root = found.quadratic.covariance_root
    # Along a flat axis there is no estimate to move.
    root = root[:, found.quadratic.curvatures > 0.1 * scale]
    return math.sqrt(((found.point.noise @ root) * root).sum(axis=0).max(initial=0) / scale)


def with_less_noise(accuracy: Accuracy, noise: float, allowed: float) -> Accuracy | None:
    """Return an accuracy with enough samples, or None if it has them or no number would do."""
    if not noise > allowed or accuracy.samples is None or accuracy.samples >= _MOST_SCORE_SAMPLES:
        return None
    samples = 1.4 * accuracy.samples * (noise / allowed) ** 2
    if accuracy.samples < STRATIFIED_SAMPLES < samples:  # Strata usually save three in four.
        samples = max(samples / 4, STRATIFIED_SAMPLES)
    if not samples < 16 * _MOST_SCORE_SAMPLES:
        return None
    samples = min(samples + max(samples - _MANY_SAMPLES, 0) / 2, _MOST_SCORE_SAMPLES)
    return replace(accuracy, samples=_SAMPLE_STEP * math.ceil(samples / _SAMPLE_STEP))


def for_differences(accuracy: Accuracy) -> Accuracy:
    """The same draws serve on both sides of a difference, and so fewer are needed."""
    for_scores = accuracy.samples or 0
    samples = max(for_scores / 8, (for_scores - _MANY_SAMPLES) / 5)
    return replace(accuracy, samples=_SAMPLE_STEP * math.ceil(samples / _SAMPLE_STEP), pools=True)


def observed_information(objective: Objective, at: Evaluation, basis: Floats) -> tuple[Floats, int]:
    """Return it from forward differences, with their number. `at` has the average information.

    They are taken along that one's principal axes, so that a flat axis keeps its digits. Where the
    objective is quadratic in the fixed effects, the average information is exact for those.
    """
    assert at.information is not None
    moving = np.eye(basis.shape[1])
    if objective.is_quadratic and moving.size:
        linear = [k for own in objective.space.outcome_blocks if own.predictor for k in own.entries]
        others = np.delete(basis, linear, axis=0)
        sizes = np.linalg.norm(others, axis=1)
        _, values, axes = np.linalg.svd(
            others[sizes > 0] / sizes[sizes > 0, None], full_matrices=False
        )
        moving = axes[values > 1e-12].T
    curvatures, axes = np.linalg.eigh(moving.T @ at.information @ moving)
    moving, accuracy = moving @ axes, replace(at.accuracy, common_points=True)
    steps = objective.difference_step / np.sqrt(1 + abs(curvatures) / 100)
    changes = [objective.gradient_change(at, step, accuracy, basis) for step in (moving * steps).T]
    misses = -np.reshape(changes, moving.T.shape).T / steps - at.information @ moving
    within = moving.T @ misses
    correction = moving @ (within + within.T) / 2 @ moving.T
    return at.information + correction, len(steps)
