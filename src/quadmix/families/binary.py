"""This module defines the families of successes and failures."""

from typing import Any, ClassVar

import numpy as np

from .._checks import Floats, require
from .base import COUNT_ROUNDING, Family, Values, checked_counts
from .links import LINKS


class Binomial(Family):
    """A binomial response is the number of successes in a known number of trials."""

    name = "binomial"
    links = ("logit", "probit", "cloglog")
    options: ClassVar[tuple[str, ...]] = ("trials",)
    has_successes = True

    def checked(self, y: Floats, trials: Floats | None) -> Floats:
        most = np.ones(1) if trials is None else trials
        y = checked_counts("y", y, most)
        require(y <= most, "y", y, "it cannot exceed the row's trials")
        return y

    def support_of(self, trials: float | None) -> Floats:
        return np.arange(2.0 if trials is None else trials + 1.0)

    def is_one_choice(self, trials: Floats | None) -> bool:
        return trials is None or bool(trials.max() <= 1)

    def rough_eta(self, y: Floats, trials: Floats | None) -> Any:
        link = LINKS[self.link].apply
        if trials is None:  # Two possible values need only two evaluations of the link.
            return link(np.array([0.2, 1.2]) / 1.4)[y.astype(np.intp)]
        return link((y + 0.2) / (trials + 0.4))

    def sample(self, eta: Floats, trials: Any, values: Values, rng: np.random.Generator) -> Any:
        counts = 1 if trials is None else trials.astype(np.int64)
        return rng.binomial(counts, LINKS[self.link].invert(eta))


class Bernoulli(Binomial):
    """A Bernoulli response is 0 or 1."""

    name = "bernoulli"
    aliases = ("binary", "logistic", "logit")
    options = ()
    is_binary = True

    def checked(self, y: Floats, trials: Floats | None) -> Floats:
        rule = "a bernoulli response is 0 or 1; recode it, or use the binomial family with trials"
        binary = (y > 0.5).astype(np.float64)
        require(np.abs(y - binary) <= COUNT_ROUNDING, "y", y, rule)
        return binary
