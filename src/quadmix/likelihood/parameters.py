"""The values of a model's parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._checks import Floats, real_number, require, vector
from ..quadrature.mixing import Discrete, Mixing, Normal, NormalMixture
from .families import DISPERSION_RANGE
from .outcomes import Outcome

ByOutcome = ArrayLike | Mapping[str, Any] | None
ROLES = ("coef", "dispersion", "thresholds", "zero_coef", "loadings")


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
        Of an outcome with ``association="loadings"``.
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


def role_names(outcome: Outcome, effects: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    """The names of the entries of each of an outcome's parameters; empty if it has none."""
    dispersion = outcome.family.dispersion_name
    return {
        "coef": outcome.x_names,
        "dispersion": (dispersion,) if dispersion else (),
        "thresholds": tuple(map(str, range(1, outcome.categories or 1))),
        "zero_coef": outcome.zero_names,
        "loadings": effects if outcome.association else (),
    }


def mixing_of(params: Parameters, effects: int) -> Mixing:
    if (params.cov is None) == (params.mixing is None):
        raise ValueError("the parameters need either cov or mixing, and not both")
    mixing = params.mixing if params.cov is None else Normal(np.zeros(effects), params.cov)
    if not isinstance(mixing, Normal | Discrete | NormalMixture):
        raise TypeError(
            "mixing, for a Model, must be a quadmix.Normal, Discrete or NormalMixture; for other "
            "laws use SharedEffectLaw or marginalize"
        )
    if mixing.dim != effects:
        raise ValueError(f"mixing has {mixing.dim} effects, but z has {effects} columns")
    return mixing


def given_for(params: Parameters, role: str, outcomes: Mapping[str, Outcome]) -> Mapping[str, Any]:
    """A field of the parameters by outcome. A lone outcome has the empty name."""
    given = getattr(params, role)
    if "" in outcomes:
        return {"": given}
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not given.keys() <= outcomes.keys():
        raise ValueError(
            f"{role} must be a dict whose keys are among the outcomes {list(outcomes)}, not "
            f"{given!r:.100}"
        )
    return given


def checked_values(
    role: str, label: str, given: Any, names: tuple[str, ...], outcome: Outcome
) -> Floats:
    """One parameter of one outcome as a vector; the dispersion as its log."""
    if role == "zero_coef":
        outcome.family.check_option("zero_probability", given, label)
    elif role in ("dispersion", "thresholds"):
        outcome.family.check_option(role, given, label)
    if given is None:
        if names:
            raise ValueError(f"the parameters need {label}, with values for {list(names)}")
        return np.empty(0)
    if role == "loadings" and not names:
        raise ValueError(f"{label} is given, but the outcome lacks association='loadings'")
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
