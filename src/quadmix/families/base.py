"""This module defines what a family must tell the rest of the package, and finds one by name."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._checks import Floats, by_row, finite, not_one_of, require
from .._spellings import family_advice, link_advice
from ..data.rows import MEAN, OutcomeData
from .links import LINKS

LARGEST_COUNT = 2.0**53
COUNT_ROUNDING = 2e-7  # A count may be this far from a whole number, relative to its size.
FAR = 1e50  # This stands for an infinite threshold or logit, and can still be squared and cubed.
_MOST_COUNT_ROUNDING = 1e-3
_NEGATIVE = "counts are whole numbers that cannot be negative"

Values = Mapping[str, Any]
"""A family's parameters and further predictors by name. Each is one number, or one for each row."""


class FamilyParameter(NamedTuple):
    """A FamilyParameter is a positive number, such as a dispersion, that is fitted as its log.

    At the value `limit` it is as good as 0 or infinite, and the family is a simpler one. It runs
    off to `degenerate_at`, 0 or infinity, if the effects fit the responses exactly.
    """

    name: str
    limit: float | None = None
    degenerate_at: float | None = None


class PredictorRole(NamedTuple):
    """A PredictorRole says what a named linear predictor is to a family.

    `slot` is the kernel's argument that it fills: 0 is eta, and 1 and 2 are the extras. A predictor
    that `can_vanish` is the logit of a probability, and the model is still proper if that is 0.
    """

    slot: int
    heading: str
    can_vanish: bool = False


class FamilyColumn(NamedTuple):
    """A FamilyColumn is a design column that a family adds to one of its kernel's slots.

    Its `coefficient` is a name such as "log(sigma)", "shape" or "threshold[2]". None stands for 1.
    """

    slot: int
    coefficient: str | None
    values: Any


@dataclass(frozen=True)
class Family:
    """A Family is the law of a response given its linear predictors, together with its link.

    A subclass that sets `name` is registered under it. Its log density is the engine's kernel
    ``{name}_{link}``, whose extras are the logs of `parameters` unless the subclass says otherwise.
    `categories` is the number of categories of an ordered response.
    """

    link: str
    categories: int | None = None

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]  # The first is the default.
    aliases: ClassVar[tuple[str, ...]] = ()  # An error suggests `name` for these.
    only_from: ClassVar[str | None] = None  # "arrays" or "formulas" keeps it out of the other.
    parameters: ClassVar[tuple[FamilyParameter, ...]] = ()
    predictors: ClassVar[Mapping[str, PredictorRole]] = {MEAN: PredictorRole(0, "Fixed effects")}
    options: ClassVar[tuple[str, ...]] = ()  # It takes these arguments, besides any dispersion.
    limiting_families: ClassVar[tuple[str, ...]] = ()  # It becomes these at a boundary.
    support: ClassVar[str] = "real"  # This is "real", "positive", "unit" or "counts".
    example: ClassVar[float] = 0.0  # This response is always possible.
    typical_effect_sd: ClassVar[float | None] = None  # None lets the residuals suggest one.

    has_successes: ClassVar[bool] = False  # The response counts successes, and may be two labels.
    is_binary: ClassVar[bool] = False
    has_categories: ClassVar[bool] = False  # Their thresholds take the place of an intercept.
    has_event_times: ClassVar[bool] = False
    has_spline_baseline: ClassVar[bool] = False
    weights_change_draws: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            FAMILIES[cls.name] = cls

    @cached_property
    def kernel(self) -> str:
        return f"{self.name}_{self.link}"

    @classmethod
    def takes(cls, option: str) -> bool:
        return bool(cls.parameters) if option == "dispersion" else option in cls.options

    def contains(self, other: "Family") -> bool:
        """Tell whether the other family is this one, or what this one becomes at a boundary."""
        return other.link == self.link and other.name in (self.name, *self.limiting_families)

    def check_option(self, option: str, value: Any, name: str | None = None) -> None:
        """Refuse an option that the family lacks, and the absence of one that it needs."""
        if value is None and self.takes(option):
            own = " and ".join(each.name for each in self.parameters)
            meaning = f" (its {own})" if option == "dispersion" else ""
            raise ValueError(f"the {self.name} family needs {name or option}{meaning}")
        if value is not None and not self.takes(option):
            takers = ", ".join(f.name for f in FAMILIES.values() if f.takes(option))
            raise ValueError(
                f"the {self.name} family has no {name or option}; leave it out, or use one of: "
                f"{takers}"
            )

    def checked(self, y: Floats, trials: Floats | None) -> Floats:
        """Return the responses with counts made whole, and refuse any outside the support."""
        return y

    def checked_response(self, y: ArrayLike, trials: ArrayLike | None) -> tuple[Floats, Any]:
        """Return the responses and their trials, from the arguments that a user gave."""
        response = finite("y", y)
        if response.size == 0 or response.shape[1:] not in ((), (1,)):
            raise ValueError(
                f"y has shape {response.shape}, but must be a vector with at least one row"
            )
        self.check_option("trials", trials)
        if trials is not None:
            trials = checked_counts("trials", by_row("trials", trials, len(response)))
        return self.checked(response.reshape(-1), trials), trials

    def with_categories(self, y: Floats, stated: int | None) -> "Family":
        """Return the family for these responses, if it depends on how many categories they have."""
        self.check_option("thresholds", stated, "categories")
        return self

    def support_of(self, trials: float | None) -> str | Floats:
        """Return the values that one response can take, or else the name of their range."""
        return self.support

    def is_one_choice(self, trials: Floats | None) -> bool:
        """Tell whether each response is one choice among categories, which shows no scale."""
        return self.has_categories

    def design_columns(self, data: OutcomeData) -> Iterator[FamilyColumn]:
        """Yield the columns through which the family's own parameters reach the kernel in a fit."""
        for slot, each in enumerate(self.parameters, 1):
            yield FamilyColumn(slot, f"log({each.name})", np.ones(len(data)))

    def extras(self, y: Any, values: Values) -> list[Any]:
        """Return the kernel's two extra arguments at known parameters, with None for one unused."""
        extras: list[Any] = [None, None]
        for k, each in enumerate(self.parameters):
            extras[k] = np.log(values[each.name])
        for name, role in self.predictors.items():
            if role.slot:
                extras[role.slot - 1] = values[name]
        return extras

    def for_rows(self, data: OutcomeData, eta: Floats, values: Values) -> tuple[Any, Values]:
        """Return the rows' trials or exposures and their own values; add any baseline to `eta`."""
        return data.trials, values

    def multipliers(self, weights: Floats | None) -> Floats | None:
        """Return what row weights multiply the log densities by."""
        return weights

    def log_mean_multiplier(self, values: Values) -> Any:
        """Return the log of the ratio of the mean to exp(eta), under the log link."""
        return 0.0

    def shape_near_zero(self, values: Values) -> float | None:
        """Return k if a cumulative hazard starts as time^k, for a k that may not be whole."""
        return None

    def sample(self, eta: Floats, trials: Any, values: Values, rng: np.random.Generator) -> Any:
        raise NotImplementedError

    def start_sums(self, data: OutcomeData, known: Any) -> Floats:
        """Return the sums over rows that the starting values need. `known` is eta's offset."""
        return np.zeros(0)

    def start_values(self, sums: Floats, subject: str) -> Values:
        """Return starting thresholds, or a level for each further predictor, from those sums."""
        return {}

    def start_target(self, data: OutcomeData, known: Any, sums: Floats) -> Any:
        """Return a rough value of eta less its offset in each row, for least squares to fit."""
        return self.rough_eta(data.y, data.trials) - known

    def rough_eta(self, y: Floats, trials: Floats | None) -> Any:
        """Return a finite linear predictor near each response."""
        return LINKS[self.link].apply(y)

    def start_parameters(self, residual_variance: float) -> tuple[float, ...]:
        """Return a start for each of `parameters`, from the variance of `rough_eta` about a fit."""
        return (1.0,) * len(self.parameters)


FAMILIES: dict[str, type[Family]] = {}


def find_family(name: str, link: str | None, source: str | None = "arrays") -> Family:
    """Return a family by name. `source` is "arrays" or "formulas", or None for either."""
    family = FAMILIES.get(name) if isinstance(name, str) else None
    if family is None or (source and family.only_from not in (None, source)):
        offered = {k: own.aliases for k, own in FAMILIES.items() if own.only_from in (None, source)}
        raise ValueError(f"{not_one_of('family', name, offered)}{family_advice(name, offered)}")
    if link is not None and (not isinstance(link, str) or link not in family.links):
        refusal = not_one_of(f"link, for the {name} family,", link, family.links)
        raise ValueError(f"{refusal}{link_advice(link, family.links)}")
    return family(link or family.links[0])


def checked_counts(name: str, values: Floats, trials: Floats | None = None) -> Floats:
    """Return whole numbers from 0, without the rounding error of a product like share * trials."""
    counts: Floats = np.rint(values)
    if not np.array_equal(counts, values):
        # The error grows with the numbers multiplied, which may have been in single precision.
        size = np.maximum(np.abs(values if trials is None else trials), 1)
        near = np.abs(values - counts) <= np.minimum(COUNT_ROUNDING * size, _MOST_COUNT_ROUNDING)
        require(near | (values > 0), name, values, _NEGATIVE)
        rule = "counts are whole numbers"
        if trials is not None and values.max() <= 1:
            rule += "; if it is a proportion, multiply it by the trials, or give those as weights="
        require(near, name, values, rule)
    require(counts >= 0, name, values, _NEGATIVE)
    require(counts <= LARGEST_COUNT, name, values, "a count can be at most 2^53")
    return np.abs(counts, out=counts)  # A rounding error below 0 has left -0.0.
