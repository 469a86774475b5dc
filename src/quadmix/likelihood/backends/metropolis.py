"""This module draws the effects of each cluster from their posterior."""

from collections.abc import Callable

import numpy as np

from ..._checks import Floats
from ...quadrature.integrals import Integrals

_BURN_IN, _THINNING, _MOST_CHAINS = 24, 4, 64
_DEGREES = 5  # With these degrees of freedom the proposals' tails are heavier than any posterior's.
_MOST_PROPOSALS = 2**20


def metropolis(
    log_likelihood: Callable[..., Floats],
    posterior: Integrals,
    draws: int,
    rng: np.random.Generator,
) -> Floats:
    """Run independence samplers, whose t proposals have about the posterior's own moments.

    `log_likelihood` takes points u, and the cluster that owns each.
    """
    _, means, covariances = posterior.posterior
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
        weights = np.where(logs < np.inf, logs, -np.inf).reshape(shape)  # Reject overflow.
        weights += (_DEGREES + q) / 2 * np.log1p((t**2).sum(-1) / _DEGREES) - (u**2).sum(-1) / 2
        for step, slack in enumerate(rng.exponential(size=shape)[1:], 1):
            stays = weights[step] + slack < weights[step - 1]
            u[step, stays], weights[step, stays] = u[step - 1, stays], weights[step - 1, stays]
        result[:, owners] = u[_BURN_IN::_THINNING].reshape(-1, len(owners), q)[:draws]
    return result
