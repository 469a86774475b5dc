"""Draw the effects of each cluster from their posterior."""

from collections.abc import Callable

import numpy as np

from .._checks import Floats, Integers
from .._limits import MAX_STORED_ENTRIES
from ..likelihood.integrator import Integrator
from ..likelihood.nested import NestedIntegrator, OuterIntegral, Shifted
from ..quadrature.schemes import Options, normal_scheme
from .cohort import OPTIONS, Cohort
from .predictor import Predictor

_BURN_IN, _THINNING, _MOST_CHAINS = 24, 4, 64
_DEGREES = 5  # of the proposals, whose tails are then heavier than any posterior's
_MOST_PROPOSALS = 2**20


def draw_effects(
    cohort: Cohort, predictor: Predictor, draws: int, rng: np.random.Generator, workers: int
) -> Floats:
    """Standardised effects u, of shape (draws, clusters, q)."""
    effects, inner = len(cohort.schema.effects), cohort.schema.inner_effects
    if draws * cohort.count * effects > MAX_STORED_ENTRIES:
        raise ValueError(
            f"{draws:,} draws for {cohort.count:,} clusters are past the limit of "
            f"{MAX_STORED_ENTRIES:,} values; take fewer draws, or the clusters in parts"
        )
    if not cohort.observed:
        u = rng.standard_normal((draws, cohort.count, effects))
        if cohort.firsts is not None:
            leaders = np.repeat(cohort.firsts[:-1], np.diff(cohort.firsts))
            u[:, :, :-inner] = u[:, leaders, :-inner]
        return u

    integrator, coefficients = cohort.integrator(predictor)
    _, means, covariances = cohort.integrals(predictor, OPTIONS, workers, True).posterior
    if isinstance(integrator, Integrator):
        return _metropolis(
            _conditional(integrator, coefficients, workers), means, covariances, draws, rng
        )
    return _nested(integrator, coefficients, means, covariances, draws, rng, workers)


def _conditional(
    integrator: Integrator, coefficients: Floats, workers: int
) -> Callable[[Floats, Integers], Floats]:
    """The log-likelihood of clusters at given effects, up to a constant."""
    at_zero = np.c_[coefficients[:, 0], np.zeros(len(coefficients))]
    shifted = Shifted(integrator, np.arange(integrator.clusters + 1), at_zero, coefficients[:, 1:])
    scheme = normal_scheme(Options(1, False, None), 1)

    def log_likelihood(u: Floats, owners: Integers) -> Floats:
        passes = (shifted.start(scheme, u[part], owners[part])[0] for part in shifted.parts(owners))
        return np.concatenate([each.run(workers).values for each in passes])

    return log_likelihood


def _nested(
    integrator: NestedIntegrator,
    coefficients: Floats,
    means: Floats,
    covariances: Floats,
    draws: int,
    rng: np.random.Generator,
    workers: int,
) -> Floats:
    """The outer effects with the inner integrated out, then the inner given those."""
    outer = OuterIntegral(integrator, OPTIONS, coefficients, integrator.outer_effects, workers)
    v = _metropolis(outer.integrand, means, covariances, draws, rng)
    owners = np.tile(np.arange(integrator.clusters), draws)
    given = outer.conditional_posterior(v.reshape(len(owners), -1), owners)[0].posterior
    v = np.repeat(v, np.diff(integrator.firsts), axis=1)
    flat = v.reshape(-1, v.shape[2])
    conditional = _conditional(integrator.inner, coefficients, workers)

    def log_likelihood(u: Floats, pairs: Integers) -> Floats:
        return conditional(np.hstack([flat[pairs], u]), pairs % integrator.inner.clusters)

    u = _metropolis(log_likelihood, *given[1:], 1, rng)
    return np.concatenate([v, u.reshape(draws, v.shape[1], -1)], axis=2)


def _metropolis(
    log_likelihood: Callable[[Floats, Integers], Floats],
    means: Floats,
    covariances: Floats,
    draws: int,
    rng: np.random.Generator,
) -> Floats:
    """Independence samplers, with t proposals that have about the posterior's own moments."""
    chains, q = min(draws, _MOST_CHAINS), means.shape[1]
    steps = _BURN_IN + _THINNING * ((draws - 1) // chains) + 1
    values, axes = np.linalg.eigh(covariances)
    roots = axes * np.sqrt(np.maximum(values, 0))[:, None]
    result, stride = np.empty((draws, len(means), q)), max(_MOST_PROPOSALS // (steps * chains), 1)
    for first in range(0, len(means), stride):
        owners = np.arange(first, min(first + stride, len(means)))
        shape = steps, chains, len(owners)
        scales = np.sqrt(_DEGREES / rng.chisquare(_DEGREES, (*shape, 1)))
        t = rng.standard_normal((*shape, q)) * scales
        u = means[owners] + np.einsum("nij,scnj->scni", roots[owners], t)
        with np.errstate(all="ignore"):
            logs = log_likelihood(u.reshape(-1, q), np.tile(owners, steps * chains))
        weights = np.where(logs < np.inf, logs, -np.inf).reshape(shape)  # overflow is rejected
        weights += (_DEGREES + q) / 2 * np.log1p((t**2).sum(-1) / _DEGREES) - (u**2).sum(-1) / 2
        for step, slack in enumerate(rng.exponential(size=shape)[1:], 1):
            stays = weights[step] + slack < weights[step - 1]
            u[step, stays], weights[step, stays] = u[step - 1, stays], weights[step - 1, stays]
        result[:, owners] = u[_BURN_IN::_THINNING].reshape(-1, len(owners), q)[:draws]
    return result
