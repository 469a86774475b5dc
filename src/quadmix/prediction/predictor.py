"""From rows and parameter values to linear predictors, and to blocks for the engine."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import expit

from .._checks import Floats, Integers
from ..likelihood.families import Conditions
from ..likelihood.integrator import Block
from ..likelihood.outcomes import FAR
from ..likelihood.vectors import FlatVector
from ..quadrature.schemes import SPARE
from .rows import Inputs


@dataclass(eq=False, slots=True)
class Linear:
    """Rows whose predictor is ``eta + slopes . u``, with u standard normal."""

    eta: Floats
    slopes: Floats
    sizes: Floats | None
    zero_logit: Floats | None


class Predictor:
    """A model's parameters at one value of the flat vector."""

    def __init__(self, flat: FlatVector, vector: Floats) -> None:
        self.schema = schema = flat.schema
        values, factor = flat.values(vector), flat.factor(vector)
        self.parts = {
            key: values[places.start : places.stop] for key, places in schema.places.items()
        }
        self.dispersions: dict[str, float | None] = {}
        self.factors, self.current_coefs = {}, {}
        for name, own in schema.outcomes.items():
            log, loadings = self.parts[name, "dispersion"], self.parts[name, "loadings"]
            self.dispersions[name] = float(np.exp(log[0])) if len(log) else None
            if own.source is not None:
                self.factors[name] = loadings * factor
                self.current_coefs[name] = loadings * self.parts[own.source, "coef"]
            else:
                self.factors[name] = loadings[None] @ factor if own.association else factor

    def linear(self, name: str, inputs: Inputs) -> Linear:
        eta, sizes = inputs.x.dot(self.parts[name, "coef"]), inputs.sizes
        if inputs.offset is not None:
            eta += inputs.offset
        if inputs.current_x is not None:
            eta += inputs.current_x.dot(self.current_coefs[name])
        if inputs.current_offset is not None:
            eta += self.parts[name, "loadings"] * inputs.current_offset
        if self.schema.outcomes[name].family.name == "weibull":
            log_baseline, sizes = _weibull(inputs, self.dispersions[name])
            eta += log_baseline
        zero = None if inputs.zero_x is None else inputs.zero_x @ self.parts[name, "zero_coef"]
        return Linear(eta, inputs.z.dot(self.factors[name]), sizes, zero)

    def conditions(self, name: str, linear: Linear, eta: Floats) -> Conditions:
        zero = None if linear.zero_logit is None else expit(linear.zero_logit)
        return Conditions(
            eta, linear.sizes, self.dispersions[name], self.parts[name, "thresholds"], zero
        )

    def block(
        self, name: str, linear: Linear, y: Any, starts: Integers, weights: Floats | None = None
    ) -> Block:
        """Rows of the outcome's own family."""
        own, first, second = self.schema.outcomes[name], None, linear.zero_logit
        if own.categories:
            bounds = np.concatenate([[-FAR], self.parts[name, "thresholds"], [FAR]])
            first, second = bounds[y.astype(np.intp)], bounds[y.astype(np.intp) - 1]
        elif own.family.dispersion_name and own.family.support != "events":
            first = self.parts[name, "dispersion"]
        multipliers, log_scales = own.family.weighted(weights)
        if log_scales is not None:
            first = self.parts[name, "dispersion"] + log_scales
        kernel = own.family.kernel
        return make_block(kernel, linear, y, linear.sizes, starts, first, second, multipliers)


def _weibull(inputs: Inputs, shape: float | None) -> tuple[Floats, Floats | None]:
    """The log baseline hazard and the exposure. A closed form has its integral as the exposure."""
    time, sizes = inputs.time, inputs.sizes
    assert time is not None
    assert shape is not None
    if inputs.start is not None and inputs.y is not None and sizes is not None:
        sizes = (time**shape - inputs.start**shape) / shape * sizes
        time = np.where(inputs.y, time, 1.0)
    return (shape - 1) * np.log(time) + math.log(shape), sizes


def make_block(
    kernel: str,
    linear: Linear,
    y: Any,
    sizes: Any,
    starts: Integers,
    first: Any = None,
    second: Any = None,
    multipliers: Floats | None = None,
) -> Block:
    """The design columns are eta, the slopes, and the family's `first` and `second` predictors."""
    rows, effects = linear.slopes.shape
    lead, axes = 1 + (sizes is not None) + (multipliers is not None), 1 + effects
    with_first = axes + (first is not None)
    spans = 0, axes, with_first, with_first + (second is not None)
    table = np.zeros((lead + spans[-1], rows + SPARE))
    filled = table[:, :rows]
    filled[0], filled[lead], filled[lead + 1 : lead + axes] = y, linear.eta, linear.slopes.T
    if sizes is not None:
        filled[1] = sizes
    if multipliers is not None:
        filled[lead - 1] = multipliers
    if first is not None:
        filled[lead + axes] = first
    if second is not None:
        filled[-1] = second
    return Block(kernel, table, starts, sizes is not None, spans, multipliers is not None)


def unit_coefficients(blocks: list[Block]) -> Floats:
    """The engine's coefficients for such blocks: each slope on its own axis, the rest on 1."""
    return _unit_coefficients(tuple([block.spans for block in blocks]))


@lru_cache(maxsize=64)
def _unit_coefficients(spans: tuple[tuple[int, ...], ...]) -> Floats:
    axes = spans[0][1]
    coefficients: Floats = np.eye(axes)[[k * (k < axes) for own in spans for k in range(own[-1])]]
    return coefficients
