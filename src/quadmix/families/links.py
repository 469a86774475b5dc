"""This module defines the link functions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri


class Link(NamedTuple):
    """A Link maps a mean to the linear predictor, and `invert` maps it back.

    `scale` names the link under which an average of such means can be any number. The likelihood
    of `kernel` at y = 1 is the inverse link, so the engine can average a mean over the effects.
    """

    apply: Callable[[Any], Any]
    invert: Callable[[Any], Any]
    scale: str
    kernel: str = ""


LINKS = {
    "identity": Link(np.asarray, np.asarray, "identity"),
    "log": Link(np.log, np.exp, "log", "hazard_log"),
    "logit": Link(logit, expit, "logit", "bernoulli_logit"),
    "probit": Link(ndtri, ndtr, "logit", "bernoulli_probit"),
    "cloglog": Link(
        lambda p: np.log(-np.log1p(-p)),
        lambda eta: -np.expm1(-np.exp(eta)),
        "logit",
        "bernoulli_cloglog",
    ),
}
