"""The flat, unconstrained vector of a model's parameters, and the chain rule into it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._checks import Floats, Integers
from .._limits import MAX_PARAMETERS
from ..quadrature.covariance import upper_factor
from ..quadrature.mixing import Normal
from .families import DISPERSION_RANGE
from .layout import Layout
from .parameters import ROLES, Parameters, mixing_of

_ENTRY_NAMES = {
    "coef": "{}",
    "dispersion": "log({})",
    "thresholds": "log(gap[{}])",
    "zero_coef": "zero[{}]",
    "loadings": "loading[{}]",
}


def qualified(outcome: str, name: str) -> str:
    return f"{outcome}.{name}" if outcome else name


class FlatVector:
    """Coefficients and loadings as they are; the log of a dispersion; the first threshold and the
    logs of the gaps; and the free entries of the upper triangle A, with ``cov = A A'``.
    """

    def __init__(self, layout: Layout, blocks: Sequence[Sequence[int]]) -> None:
        self.layout = layout
        names: list[str] = []
        self.entries: dict[tuple[str, str], slice] = {}
        for (outcome, role), places in layout.places.items():
            self.entries[outcome, role] = slice(places.start - 1, places.stop - 1)
            own = [_ENTRY_NAMES[role].format(name) for name in layout.names[outcome][role]]
            if role == "thresholds" and own:
                own[0] = "threshold[1]"
            names += [qualified(outcome, name) for name in own]
        self.pairs = sorted((i, j) for block in blocks for i in block for j in block if i <= j)
        self.first_factor = len(names)
        names += [f"factor[{layout.effects[i]}, {layout.effects[j]}]" for i, j in self.pairs]
        if len(names) > MAX_PARAMETERS:
            raise ValueError(
                f"the model has {len(names):,} parameters, past the limit of {MAX_PARAMETERS:,}"
            )
        self.names = tuple(names)
        factor_places = [layout.effect_place(i, 1 + j) for i, j in self.pairs]
        self.places = np.array([*range(1, layout.first_effect), *factor_places])
        self.thresholds = [e for (_, role), e in self.entries.items() if role == "thresholds"]
        self.thresholds = [e for e in self.thresholds if e.stop - e.start > 1]
        self.dispersions = [
            e.start
            for (_, role), e in self.entries.items()
            if role == "dispersion" and e.stop > e.start
        ]

    def pack(self, params: Parameters) -> Floats:
        values = self.layout.gather(params)
        mixing = mixing_of(params, len(self.layout.effects))
        if not isinstance(mixing, Normal) or mixing.mean.any():
            raise ValueError("derivatives and fits need normal effects with mean 0; give cov")
        allowed = np.zeros(mixing.cov.shape, dtype=bool)
        allowed[tuple(np.transpose(self.pairs))] = True
        for i, j in np.argwhere(np.triu(mixing.cov != 0) & ~allowed):
            raise ValueError(
                f"cov[{i}, {j}] is {mixing.cov[i, j]}, but the model's covariance holds these "
                "effects uncorrelated; set it to 0"
            )
        self.layout.effect_matrix(values)[:, 1:] = upper_factor(mixing.cov)
        vector: Floats = values[self.places]
        for entries in self.thresholds:
            vector[entries][1:] = np.log(np.diff(vector[entries]))
        return vector

    def values(self, vector: Floats) -> Floats:
        natural = vector.copy()
        for entries in self.thresholds:
            natural[entries][1:] = np.exp(vector[entries][1:])
            natural[entries] = natural[entries].cumsum()
        values = np.zeros(self.layout.size)
        values[0], values[self.places] = 1, natural
        return values

    def out_of_range(self, vector: Floats) -> str | None:
        """The name of an entry whose exponential the engine cannot take, if any."""
        low, high = np.log(DISPERSION_RANGE)
        gaps = [k for entries in self.thresholds for k in range(entries.start + 1, entries.stop)]
        return next(
            (self.names[k] for k in self.dispersions + gaps if not low <= vector[k] <= high), None
        )

    def factor(self, vector: Floats) -> Floats:
        return self.layout.effect_matrix(self.values(vector))[:, 1:]

    def unpack(self, vector: Floats) -> Parameters:
        values, factor = self.values(vector), self.factor(vector)
        by_role: dict[str, dict[str, Any]] = {role: {} for role in ROLES}
        for (outcome, role), places in self.layout.places.items():
            if places:
                part = values[places.start : places.stop]
                by_role[role][outcome] = float(np.exp(part[0])) if role == "dispersion" else part
        fields = {role: given.get("", given) for role, given in by_role.items() if given}
        return Parameters(cov=factor @ factor.T, **fields)

    def natural_jacobian(self, vector: Floats) -> Floats:
        """Of values[places], which differ from the vector only in the thresholds."""
        jacobian = np.eye(len(vector))
        for entries in self.thresholds:
            steps = np.r_[1, np.exp(vector[entries][1:])]
            jacobian[entries, entries] = np.tril(np.broadcast_to(steps, (len(steps), len(steps))))
        return jacobian

    def reach(self) -> Integers:
        """The coefficients that depend on the vector."""
        return np.unique(self.layout.targets[np.isin(self.layout.left, self.places)])

    def jacobian(self, vector: Floats) -> Floats:
        """Of the flattened coefficients."""
        layout, values = self.layout, self.values(vector)
        by_value = np.zeros((layout.columns * layout.axes, layout.size))
        np.add.at(by_value, (layout.targets, layout.left), values[layout.right])
        np.add.at(by_value, (layout.targets, layout.right), values[layout.left])
        jacobian: Floats = by_value[:, self.places]
        return jacobian @ self.natural_jacobian(vector) if self.thresholds else jacobian

    def curvature(self, vector: Floats, slopes: Floats, gradient: Floats) -> Floats:
        """What the bending of this map adds to the second derivatives of a function.

        `slopes` is the function's gradient in the coefficients, and `gradient` that in the vector.
        """
        layout = self.layout
        by_value = np.zeros((layout.size, layout.size))
        np.add.at(by_value, (layout.left, layout.right), slopes[layout.targets])
        curvature: Floats = (by_value + by_value.T)[self.places][:, self.places]
        for entries in self.thresholds:
            gaps = np.arange(entries.start + 1, entries.stop)
            curvature[gaps, gaps] += gradient[gaps]
        return curvature


@dataclass(frozen=True, eq=False)
class Terms:
    """Some of the engine's coefficients: their flat places, and their description for it."""

    places: Integers
    table: NDArray[np.intc]

    @classmethod
    def at(cls, layout: Layout, places: Integers) -> "Terms":
        columns = [
            (block, column, predictor)
            for block, outcome in enumerate(layout.outcomes.values())
            for predictor in range(3)
            for column in range(outcome.spans[predictor], outcome.spans[predictor + 1])
        ]
        table = [(*columns[place // layout.axes], place % layout.axes) for place in places.tolist()]
        return cls(places, np.array(table, dtype=np.intc))
