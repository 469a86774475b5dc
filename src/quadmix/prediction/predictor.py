"""From rows and parameter values to linear predictors, and to blocks for the engine."""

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
        self.factors = {}
        for name, own in schema.outcomes.items():
            loadings = self.parts[name, "loadings"]
            scaled = loadings * factor if own.source else factor
            self.factors[name] = (
                loadings[None] @ factor if own.association == "loadings" else scaled
            )

    def dispersion(self, name: str) -> float | None:
        log = self.parts[name, "dispersion"]
        return float(np.exp(log[0])) if len(log) else None

    def linear(self, name: str, inputs: Inputs) -> Linear:
        own, sizes = self.schema.outcomes[name], inputs.sizes
        eta = inputs.x @ self.parts[name, "coef"]
        if inputs.offset is not None:
            eta += inputs.offset
        if own.source is not None and inputs.current_x is not None:
            current = inputs.current_x @ self.parts[own.source, "coef"]
            if inputs.current_offset is not None:
                current += inputs.current_offset
            eta += self.parts[name, "loadings"][0] * current
        if own.family.name == "weibull" and inputs.time is not None and sizes is not None:
            shape, time = self.dispersion(name) or 1.0, inputs.time
            if inputs.start is not None:
                sizes = sizes * (time**shape - inputs.start**shape) / shape
                time = np.where(inputs.y, time, 1.0)  # type: ignore[arg-type]
            eta += (shape - 1) * np.log(time) + self.parts[name, "dispersion"][0]
        zero = None if inputs.zero_x is None else inputs.zero_x @ self.parts[name, "zero_coef"]
        return Linear(eta, inputs.z @ self.factors[name], sizes, zero)

    def conditions(self, name: str, linear: Linear, eta: Floats) -> Conditions:
        zero = None if linear.zero_logit is None else expit(linear.zero_logit)
        return Conditions(
            eta, linear.sizes, self.dispersion(name), self.parts[name, "thresholds"], zero
        )

    def block(self, name: str, linear: Linear, y: Any, starts: Integers) -> Block:
        """Rows of the outcome's own family."""
        own, first, second = self.schema.outcomes[name], None, linear.zero_logit
        if own.categories:
            bounds = np.concatenate([[-FAR], self.parts[name, "thresholds"], [FAR]])
            first, second = bounds[y.astype(np.intp)], bounds[y.astype(np.intp) - 1]
        elif own.family.dispersion_name and own.family.support != "events":
            first = self.parts[name, "dispersion"]
        return make_block(own.family.kernel, linear, y, linear.sizes, starts, first, second)


def make_block(
    kernel: str,
    linear: Linear,
    y: Any,
    sizes: Any,
    starts: Integers,
    first: Any = None,
    second: Any = None,
) -> Block:
    """The design columns are eta, the slopes and the extra predictors; see `unit_coefficients`."""
    rows, effects = linear.slopes.shape
    lead = 1 if sizes is None else 2
    spans = (
        0,
        1 + effects,
        2 + effects - (first is None),
        3 + effects - (first is None) - (second is None),
    )
    table = np.zeros((lead + spans[-1], rows + SPARE))
    table[0, :rows], table[lead, :rows] = y, linear.eta
    table[lead + 1 : lead + 1 + effects, :rows] = linear.slopes.T
    for place, column in ((1, sizes), (lead + spans[1], first), (-1, second)):
        if column is not None:
            table[place, :rows] = column
    return Block(kernel, table, starts, sizes is not None, spans)


def unit_coefficients(blocks: list[Block]) -> Floats:
    return _unit_coefficients(tuple(block.spans for block in blocks))


@lru_cache(maxsize=64)
def _unit_coefficients(spans: tuple[tuple[int, ...], ...]) -> Floats:
    axes = spans[0][1]
    return np.eye(axes)[[k if k < axes else 0 for own in spans for k in range(own[-1])]]
