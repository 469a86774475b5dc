"""This module evaluates a prepared model at a user's parameters, and checks the results."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..quadrature.integrals import Integrals, check_integrals
from ..quadrature.mixing import NormalMixture
from ..spec.parameters import flat_vector, values_and_mixing
from .backends.accuracy import Accuracy
from .objective import MarginalLikelihood
from .prepared import PreparedModel
from .results import Derivatives, InnerPosterior, Loglik, Posterior


def _loglik_fields(
    model: PreparedModel, integrals: Integrals, accuracy: Accuracy
) -> tuple[float, float, NDArray[Any], Integrals]:
    total, groups = model.backend.total, model.groupings[0].labels
    check_integrals(integrals, accuracy, "cluster", lambda: groups)
    return total(integrals.values), model.backend.total_error(integrals), groups, integrals


def _require_possible(model: PreparedModel, integrals: Integrals) -> None:
    for cluster in model.groupings[0].labels[integrals.values == -np.inf]:
        raise ValueError(
            f"the likelihood of cluster {cluster} is 0 at these parameters; move them closer "
            "to the data"
        )


def loglik_at(model: PreparedModel, params: Any, accuracy: Accuracy, workers: int) -> Loglik:
    integrals = model.integrate(*values_and_mixing(model.space, params), accuracy, workers)
    return Loglik(*_loglik_fields(model, integrals, accuracy))


def posterior_at(model: PreparedModel, params: Any, accuracy: Accuracy, workers: int) -> Posterior:
    values, mixing = values_and_mixing(model.space, params)
    if isinstance(mixing, NormalMixture):
        raise TypeError(
            "posterior needs Normal or Discrete mixing, as a mixture has no one mode; "
            "SharedEffectLaw.posterior gives the mean and covariance under a mixture"
        )
    found = model.integrate(values, mixing, accuracy, workers, posterior=True)
    _require_possible(model, found)
    pairs = zip(model.groupings[1:], found.finer, strict=True)
    inner = next((InnerPosterior(own.labels, *each.posterior) for own, each in pairs), None)
    return Posterior(*_loglik_fields(model, found, accuracy), *found.posterior, inner)


def derivatives_at(
    model: PreparedModel, params: Any, accuracy: Accuracy, workers: int, information: bool
) -> Derivatives:
    flat = flat_vector(model.space, params)
    objective = MarginalLikelihood(model.chain_rule, model.backend, workers)
    found = objective.evaluate(flat, accuracy, information=information, scores=True)
    _require_possible(model, found.integrals)
    matrix, integrals = found.information, found.integrals
    if accuracy.order is not None:  # The user asked for the derivatives of one approximation.
        if information and not model.backend.is_exact:
            squares = [np.mean(each.design**2, axis=1) for each in model.outcomes.values()]
            metric = np.diag(np.concatenate(squares) ** 0.5)
            sizes = replace(objective, metric=metric).step_sizes(flat)
            steps = objective.difference_step / np.where(sizes > 0, sizes, 1.0)
            matrix = objective.difference_information(found, steps, accuracy, np.eye(len(flat)))
        if accuracy.tol is not None:
            integrals = model.integrate(*values_and_mixing(model.space, flat), accuracy, workers)
    assert found.scores is not None
    fields = _loglik_fields(model, integrals, accuracy)
    return Derivatives(*fields, model.space.entry_names, found.gradient, found.scores, matrix)
