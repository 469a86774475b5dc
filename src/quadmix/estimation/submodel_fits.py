"""This module gives the estimates of a fit outcome by outcome."""

from dataclasses import dataclass

from ..data.rows import MEAN
from ..spec.associations import CURRENT_VALUE
from ..spec.model import qualified
from .result import FitResult


@dataclass(frozen=True)
class SubmodelFit:
    """A SubmodelFit holds one outcome's share of a fit.

    Attributes
    ----------
    family, link : str
    coef : dict
        The fixed effects by name.
    se : dict
        The standard errors of all the outcome's parameters, by name.
    dispersion : float or None
        The family's own parameter, or the first if it has several.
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


def submodel_fit(result: FitResult, name: str) -> SubmodelFit:
    """Pick one outcome's own out of all the estimates and standard errors."""
    errors: dict[str, float] = {}
    outcome, prefix, by_key = result.space.spec.outcomes[name], qualified(name, ""), {}
    for key, block in result.space.by_outcome[name].items():
        own = [each for each in result.space.all[block.entry_slice] if each.name in result.reported]
        by_key[key] = {each.label: result.estimates.item(each.entry) for each in own}
        errors |= {p.name.removeprefix(prefix): result.errors.item(p.entry) for p in own}
    return SubmodelFit(
        outcome.family.name,
        outcome.family.link,
        by_key[MEAN],
        errors,
        next(iter(by_key.get("family", {}).values()), None),
        tuple(by_key.get("thresholds", {}).values()),
        by_key.get("zero", {}),
        by_key.get("loadings", {}),
        by_key.get(CURRENT_VALUE, {}).get("alpha"),
    )
