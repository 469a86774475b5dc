"""This module defines `Parameters`, in which users give and receive a model's values."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._checks import Floats, vector
from ..quadrature.covariance import checked_upper_cholesky, upper_cholesky
from ..quadrature.mixing import CholeskyNormal, Discrete, Mixing, Normal, NormalMixture
from .space import ONE, ParameterSpace

ByOutcome = ArrayLike | Mapping[str, Any] | None
# These fields belong to outcomes. Each is listed with the option that a family needs to have it.
_OPTIONS = {
    "coef": None,
    "dispersion": "dispersion",
    "thresholds": "thresholds",
    "zero_coef": "zero_probability",
    "loadings": None,
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Parameters:
    """This holds values for a model's parameters.

    For a model built from a dict of outcomes, each field but `cov` and `mixing` is a dict by
    outcome, which leaves out the outcomes that lack it.

    Attributes
    ----------
    coef : array_like or dict by column name
        The fixed effects.
    cov : array_like of shape (q, q)
        The covariance of normal effects with mean zero. It may be singular.
    mixing : Normal, Discrete or NormalMixture
        Another law for the effects, in place of `cov`.
    dispersion : float or dict by name
        The family's own parameter, such as sigma. A family that has several takes a dict of them,
        or a sequence.
    thresholds : array_like
        Of an ordinal outcome, ascending.
    zero_coef : array_like or dict by column name
        The coefficients of the logit of the zero probability.
    loadings : array_like or dict by effect name
        Of an outcome with ``association="loadings"``; for a `CurrentValue`, its alpha.
    """

    coef: ByOutcome = None
    cov: ArrayLike | None = None
    mixing: Mixing | None = None
    dispersion: ByOutcome = None
    thresholds: ByOutcome = None
    zero_coef: ByOutcome = None
    loadings: ByOutcome = None

    def __repr__(self) -> str:
        given = ((field.name, getattr(self, field.name)) for field in fields(self))
        return f"Parameters({', '.join(f'{n}={v!r}' for n, v in given if v is not None)})"


def mixing_of(params: Parameters, effects: int) -> Mixing:
    if (params.cov is None) == (params.mixing is None):
        raise ValueError("the parameters need either cov or mixing, and not both")
    if params.cov is not None:
        return CholeskyNormal(checked_upper_cholesky("cov", params.cov, effects))
    mixing = params.mixing
    if not isinstance(mixing, Normal | Discrete | NormalMixture):
        raise TypeError(
            "mixing, for a Model, must be a quadmix.Normal, Discrete or NormalMixture; for other "
            "laws use SharedEffectLaw or marginalize"
        )
    if mixing.dim != effects:
        raise ValueError(f"mixing has {mixing.dim} effects, but z has {effects} columns")
    return mixing


def values_of(space: ParameterSpace, params: Parameters) -> Floats:
    """Return the checked values of the outcomes' parameters, with zeros for the covariance."""
    values, outcomes = np.zeros(space.value_count), space.spec.outcomes
    values[ONE] = 1
    for field, option in _OPTIONS.items():
        every = getattr(params, field)
        if "" not in outcomes and every is not None:
            _require_by_outcome(field, every, list(outcomes))
        for name, outcome in outcomes.items():
            given = every.get(name) if name and every is not None else every
            block = space.by_field.get((name, field))
            if given is None and (block is None or not block.labels):
                continue
            argument = f"{field}[{name!r}]" if name else field
            if option:
                outcome.family.check_option(option, given, argument)
            if block is None:
                raise ValueError(f"{argument} is given, but the outcome lacks association=")
            if given is None:
                labels = list(block.labels)
                raise ValueError(f"the parameters need {argument}, with values for {labels}")
            block.read(argument, given, values)
    return values


def _require_by_outcome(field: str, given: Any, outcomes: list[str]) -> None:
    if not (isinstance(given, Mapping) and given.keys() <= set(outcomes)):
        raise ValueError(
            f"{field} must be a dict whose keys are among the outcomes {outcomes}, not "
            f"{given!r:.100}"
        )


def flat_vector(space: ParameterSpace, params: Parameters | ArrayLike) -> Floats:
    """Return a checked flat vector, from a user's own or from their `Parameters`."""
    if isinstance(params, Mapping):
        raise TypeError("params must be a quadmix.Parameters or a flat vector, not a dict")
    if not isinstance(params, Parameters):
        flat = vector("params", params, space.size, "of model.parameter_names")
        if name := space.out_of_range(flat):
            raise ValueError(f"{name} in params must lie between -92 and 92")
        return flat
    values, mixing = values_of(space, params), mixing_of(params, space.covariance.count)
    if isinstance(mixing, Normal) and not mixing.mean.any():
        mixing = CholeskyNormal(upper_cholesky(mixing.cov))
    if not isinstance(mixing, CholeskyNormal):
        raise ValueError("derivatives and fits need normal effects with mean 0; give cov")
    for i, j in np.argwhere(np.triu(mixing.cov != 0) & (space.covariance.may_correlate() == 0)):
        raise ValueError(
            f"cov[{i}, {j}] is {mixing.cov[i, j]}, but the model's covariance holds these "
            "effects uncorrelated; set it to 0"
        )
    space.covariance.matrix(values)[:, 1:] = mixing.cholesky
    return space.vector(values)


def values_and_mixing(
    space: ParameterSpace, params: Parameters | ArrayLike
) -> tuple[Floats, Mixing]:
    if isinstance(params, Parameters):
        return values_of(space, params), mixing_of(params, space.covariance.count)
    flat = flat_vector(space, params)
    return space.values(flat), CholeskyNormal(space.covariance.root(flat))


def parameters_of(space: ParameterSpace, flat: Floats) -> Parameters:
    values, root = space.values(flat), space.covariance.root(flat)
    by_field: dict[str, dict[str, Any]] = {}
    for block in space.outcome_blocks:
        if block.labels:
            by_field.setdefault(block.field, {})[block.outcome] = block.field_value(values)
    given = {field: own.get("", own) for field, own in by_field.items()}
    return Parameters(cov=root @ root.T, **given)
