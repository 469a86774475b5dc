"""The values of a model's parameters."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._checks import Floats, real_number, require, vector
from ..quadrature.covariance import checked_upper_factor
from ..quadrature.mixing import Discrete, FactoredNormal, Mixing, Normal, NormalMixture
from .families import DISPERSION_RANGE, Family
from .schema import ONE, ROLES, Schema

ByOutcome = ArrayLike | Mapping[str, Any] | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Parameters:
    """Values for a model's parameters.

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
    dispersion : float
        The family's sigma, theta, shape or phi.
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
        return FactoredNormal(checked_upper_factor("cov", params.cov, effects))
    mixing = params.mixing
    if not isinstance(mixing, Normal | Discrete | NormalMixture):
        raise TypeError(
            "mixing, for a Model, must be a quadmix.Normal, Discrete or NormalMixture; for other "
            "laws use SharedEffectLaw or marginalize"
        )
    if mixing.dim != effects:
        raise ValueError(f"mixing has {mixing.dim} effects, but z has {effects} columns")
    return mixing


def effect_matrix(schema: Schema, values: Floats) -> Floats:
    """A view of [mean | factor]."""
    end = schema.effect_place(len(schema.effects), 0)
    return values[schema.first_effect : end].reshape(-1, schema.axes)


def gather(schema: Schema, params: Parameters) -> Floats:
    """The checked values, with zeros for those of the effects."""
    values = np.zeros(schema.size)
    values[ONE] = 1
    lone = "" in schema.outcomes
    for role in () if lone else ROLES:
        _require_by_outcome(role, getattr(params, role), schema)
    for (name, role), names in schema.names.items():
        given = getattr(params, role)
        if given is not None and not lone:
            given = given.get(name)
        if names or given is not None:
            label, places = role if lone else f"{role}[{name!r}]", schema.places[name, role]
            checked = _checked(role, label, given, names, schema.outcomes[name].family)
            values[places.start : places.stop] = checked
    for log, place in schema.exponentials.items():
        values[place] = math.exp(values[log])
    return values


def _require_by_outcome(role: str, given: Any, schema: Schema) -> None:
    if given is not None and not (
        isinstance(given, Mapping) and given.keys() <= schema.outcomes.keys()
    ):
        raise ValueError(
            f"{role} must be a dict whose keys are among the outcomes {list(schema.outcomes)}, not "
            f"{given!r:.100}"
        )


def _checked(role: str, label: str, given: Any, names: tuple[str, ...], family: Family) -> Floats:
    """One parameter of one outcome as a vector; the dispersion as its log."""
    if role == "zero_coef":
        family.check_option("zero_probability", given, label)
    elif role in ("dispersion", "thresholds"):
        family.check_option(role, given, label)
    if given is None:
        raise ValueError(f"the parameters need {label}, with values for {list(names)}")
    if role == "loadings" and not names:
        raise ValueError(f"{label} is given, but the outcome lacks association=")
    if role == "dispersion":
        return np.log([real_number(label, given, *DISPERSION_RANGE)])
    if hasattr(given, "keys") and all(isinstance(key, str) for key in given.keys()):  # noqa: SIM118
        if set(given.keys()) != set(names):
            raise ValueError(f"{label} has the names {list(given.keys())}, but needs {list(names)}")
        given = [given[name] for name in names]
    each = {"thresholds": "threshold", "loadings": "effect"}.get(role, "column")
    values = vector(label, given, len(names), each)
    if role == "thresholds":
        rising = np.diff(values, prepend=-np.inf) > 0
        require(rising, label, values, "each threshold must be above the one before")
    return values
