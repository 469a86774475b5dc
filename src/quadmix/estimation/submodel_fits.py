"""The estimates of a fit, outcome by outcome."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..likelihood.schema import OutcomeSchema
from .quantities import Quantities


@dataclass(frozen=True)
class SubmodelFit:
    """One outcome's share of a fit.

    Attributes
    ----------
    family, link : str
    coef : dict
        The fixed effects by name.
    se : dict
        The standard errors of all the outcome's parameters, by name.
    dispersion : float or None
    thresholds : tuple of float
    zero_coef, loadings : dict
    alpha : float or None
        The coefficient of the current value.
    """

    family: str
    link: str
    coef: dict[str, float]
    se: dict[str, float]
    dispersion: float | None
    thresholds: tuple[float, ...]
    zero_coef: dict[str, float]
    loadings: dict[str, float]
    alpha: float | None


def submodel_fit(
    name: str,
    schema: OutcomeSchema,
    quantities: Quantities,
    estimates: Mapping[str, float],
    errors: Mapping[str, float],
) -> SubmodelFit:
    """Pick one outcome's own out of all the estimates and standard errors."""
    own = [
        each
        for each in quantities.all[: len(quantities.places)]
        if each.outcome == name and each.name in estimates
    ]

    def role(wanted: str) -> dict[str, float]:
        return {each.label: estimates[each.name] for each in own if each.role == wanted}

    loadings = role("loadings")
    return SubmodelFit(
        schema.family.name,
        schema.family.link,
        role("coef"),
        {each.name[len(name) + bool(name) :]: errors[each.name] for each in own},
        next(iter(role("dispersion").values()), None),
        tuple(role("thresholds").values()),
        role("zero_coef"),
        {} if schema.source else loadings,
        loadings["alpha"] if schema.source else None,
    )
