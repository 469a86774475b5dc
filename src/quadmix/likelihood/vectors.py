"""The flat, unconstrained vector of a model's parameters."""

from typing import Any

import numpy as np

from .._checks import Floats
from .._limits import MAX_PARAMETERS
from ..quadrature.covariance import upper_factor
from ..quadrature.mixing import FactoredNormal, Normal
from .families import DISPERSION_RANGE
from .parameters import Parameters, effect_matrix, gather, mixing_of
from .schema import ONE, ROLES, Schema, qualified

_ENTRY_NAMES = {
    "coef": "{}",
    "dispersion": "log({})",
    "thresholds": "log(gap[{}])",
    "zero_coef": "zero[{}]",
    "loadings": "loading[{}]",
}
_LOG_RANGE = np.log(DISPERSION_RANGE)


class FlatVector:
    """Coefficients and loadings as they are; the log of a dispersion; the first threshold and the
    logs of the gaps; and the free entries of the upper triangle A, with ``cov = A A'``.

    If `square`, A has the entries below its diagonal too.
    """

    def __init__(self, schema: Schema, square: bool = False) -> None:
        self.schema = schema
        names: list[str] = []
        self.entries: dict[tuple[str, str], slice] = {}
        for (outcome, role), labels in schema.names.items():
            self.entries[outcome, role] = slice(len(names), len(names) + len(labels))
            own = [_ENTRY_NAMES[role].format(label) for label in labels]
            if role == "thresholds" and own:
                own[0] = "threshold[1]"
            if role == "loadings" and schema.outcomes[outcome].source is not None:
                own = list(labels)
            names += [qualified(outcome, name) for name in own]
        self.pairs = sorted(
            (i, j) for block in schema.blocks for i in block for j in block if square or i <= j
        )
        self.first_factor = len(names)
        names += [f"factor[{schema.effects[i]}, {schema.effects[j]}]" for i, j in self.pairs]
        if len(names) > MAX_PARAMETERS:
            raise ValueError(
                f"the model has {len(names):,} parameters, past the limit of {MAX_PARAMETERS:,}"
            )
        self.names = tuple(names)
        factor_places = [schema.effect_place(i, 1 + j) for i, j in self.pairs]
        self.places = np.array([*range(ONE + 1, schema.first_effect), *factor_places])
        self.thresholds = [e for (_, role), e in self.entries.items() if role == "thresholds"]
        self.thresholds = [entries for entries in self.thresholds if entries.stop > entries.start]
        self.gaps = [
            k for entries in self.thresholds for k in range(entries.start + 1, entries.stop)
        ]
        self.dispersions = [place - (ONE + 1) for place in schema.exponentials]

    def pack(self, params: Parameters) -> Floats:
        values = gather(self.schema, params)
        mixing = mixing_of(params, len(self.schema.effects))
        if isinstance(mixing, Normal) and not mixing.mean.any():
            mixing = FactoredNormal(upper_factor(mixing.cov))
        if not isinstance(mixing, FactoredNormal):
            raise ValueError("derivatives and fits need normal effects with mean 0; give cov")
        allowed = np.zeros(mixing.cov.shape, dtype=bool)
        allowed[tuple(np.transpose(self.pairs))] = True
        for i, j in np.argwhere(np.triu(mixing.cov != 0) & ~allowed):
            raise ValueError(
                f"cov[{i}, {j}] is {mixing.cov[i, j]}, but the model's covariance holds these "
                "effects uncorrelated; set it to 0"
            )
        effect_matrix(self.schema, values)[:, 1:] = mixing.factor
        return self.from_values(values)

    def from_values(self, values: Floats) -> Floats:
        vector: Floats = values[self.places]
        for entries in self.thresholds:
            vector[entries][1:] = np.log(np.diff(vector[entries]))
        return vector

    def values(self, vector: Floats) -> Floats:
        natural = vector.copy()
        for entries in self.thresholds:
            natural[entries][1:] = np.exp(vector[entries][1:])
            natural[entries] = natural[entries].cumsum()
        values = np.zeros(self.schema.size)
        values[ONE], values[self.places] = 1, natural
        for log, place in self.schema.exponentials.items():
            values[place] = np.exp(values[log])
        return values

    def out_of_range(self, vector: Floats) -> str | None:
        """The name of an entry whose exponential the engine cannot take, if any."""
        low, high = _LOG_RANGE
        logs = self.dispersions + self.gaps
        return next((self.names[k] for k in logs if not low <= vector[k] <= high), None)

    def factor(self, vector: Floats) -> Floats:
        factor = np.zeros((len(self.schema.effects),) * 2)
        for pair, entry in zip(self.pairs, vector[self.first_factor :], strict=True):
            factor[pair] = entry
        return factor

    def with_factor(self, vector: Floats, factor: Floats) -> Floats:
        return np.append(vector[: self.first_factor], [factor[pair] for pair in self.pairs])

    def unpack(self, vector: Floats) -> Parameters:
        values, factor = self.values(vector), self.factor(vector)
        by_role: dict[str, dict[str, Any]] = {role: {} for role in ROLES}
        for (outcome, role), places in self.schema.places.items():
            if places:
                part = values[places.start : places.stop]
                by_role[role][outcome] = float(np.exp(part[0])) if role == "dispersion" else part
        fields = {role: given.get("", given) for role, given in by_role.items() if given}
        return Parameters(cov=factor @ factor.T, **fields)

    def jacobian(self, vector: Floats) -> Floats:
        """Of the values."""
        jacobian = np.zeros((self.schema.size, len(vector)))
        jacobian[self.places, np.arange(len(vector))] = 1
        for entries in self.thresholds:
            steps = np.r_[1, np.exp(vector[entries][1:])]
            jacobian[self.places[entries], entries] = np.tri(len(steps)) * steps
        for entry, place in zip(self.dispersions, self.schema.exponentials.values(), strict=True):
            jacobian[place, entry] = np.exp(vector[entry])
        return jacobian

    def curvature(self, jacobian: Floats, slopes: Floats) -> Floats:
        """The second derivatives of slopes . values, which come from the exponentials alone."""
        diagonal = np.zeros(jacobian.shape[1])
        diagonal[self.gaps] = slopes @ jacobian[:, self.gaps]
        for entry, place in zip(self.dispersions, self.schema.exponentials.values(), strict=True):
            diagonal[entry] = slopes[place] * jacobian[place, entry]
        return np.diag(diagonal)
