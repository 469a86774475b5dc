"""This module joins a model's parameter blocks, and converts among their three forms."""

import difflib
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from .._checks import Floats, real_number
from .._limits import MAX_PARAMETERS
from ..data.rows import MEAN
from ..families.base import FamilyParameter, Values
from .associations import Product, ValueIndices
from .blocks import (
    POSITIVE_RANGE,
    Coefficients,
    Parameter,
    ParameterBlock,
    PositiveParameters,
    Thresholds,
)
from .covariance import Covariance
from .model import ModelSpec, qualified

ONE = 0  # This is the index of the number 1 among the values.
_LOG_RANGE = np.log(POSITIVE_RANGE)


def _blocks_of(spec: ModelSpec, name: str) -> Iterator[tuple[str, ParameterBlock]]:
    """Yield an outcome's blocks in the order of the flat vector, each with its key."""
    outcome, family = spec.outcomes[name], spec.outcomes[name].family
    mean, *others = (
        (key, Coefficients(name, key, role, outcome.predictors[key].columns))
        for key, role in family.predictors.items()
    )
    yield mean
    if family.parameters:
        labels = tuple(each.name for each in family.parameters)
        yield "family", PositiveParameters(name, "dispersion", "Dispersion", labels)
    if family.categories:
        yield "thresholds", Thresholds(name, family.categories)
    yield from others
    for each in outcome.associations:
        labels = each.labels(spec.effects)
        yield each.name, ParameterBlock(name, "loadings", "Association", labels, each.name_pattern)


class ParameterSpace:
    """A ParameterSpace holds all the blocks of a model; blocks.py describes their three forms.

    `by_outcome` has each outcome's blocks, keyed by the name of a predictor or of an association,
    or by "family" or "thresholds". The covariance comes last. Before it, a parameter's index among
    `all` is also that of its entry in the flat vector.
    """

    def __init__(self, spec: ModelSpec, square: bool = False) -> None:
        self.spec, self.covariance = spec, Covariance(spec, square)
        self.by_outcome = {name: dict(_blocks_of(spec, name)) for name in spec.outcomes}
        self.outcome_blocks = [block for own in self.by_outcome.values() for block in own.values()]
        self.by_field = {(block.outcome, block.field): block for block in self.outcome_blocks}
        self.size, self.value_count = 0, ONE + 1
        for block in (*self.outcome_blocks, self.covariance):
            self.value_count += block.place(self.size, self.value_count)
            self.size = block.entries.stop
        self.transformed = [block for block in self.outcome_blocks if block.is_transformed]
        self.first_random = self.covariance.entries.start

    def _require_within_limit(self) -> None:
        """Only the flat vector has a limit, since its derivatives are square matrices."""
        if self.size > MAX_PARAMETERS:
            raise ValueError(
                f"the model has {self.size:,} parameters, past the limit of {MAX_PARAMETERS:,}"
            )

    @cached_property
    def value_indices(self) -> Any:
        """For each entry of the flat vector, the index of the value that starts as its copy."""
        self._require_within_limit()
        return np.array([k for own in (*self.outcome_blocks, self.covariance) for k in own.values])

    @cached_property
    def log_entries(self) -> list[int]:
        return [entry for block in self.transformed for entry in block.log_entries]

    @cached_property
    def entry_names(self) -> tuple[str, ...]:
        self._require_within_limit()
        blocks = (*self.outcome_blocks, self.covariance)
        return tuple(qualified(own.outcome, name) for own in blocks for name in own.entry_names())

    @cached_property
    def all(self) -> list[Parameter]:
        found = []
        for block in self.outcome_blocks:
            mean = self.by_outcome[block.outcome][MEAN]
            for name, label, entry in zip(block.names(), block.labels, block.entries, strict=True):
                if block is not mean and name in mean.labels:  # A column may be called "sigma".
                    name = f"({name})"
                name = qualified(block.outcome, name)
                found.append(Parameter(name, label, block, entry, block.scale))
        return [*found, *self.covariance.parameters()]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.all)

    @cached_property
    def index(self) -> dict[str, int]:
        return {name: k for k, name in enumerate(self.names)}

    @cached_property
    def family_parameters(self) -> dict[int, FamilyParameter]:
        """The definitions of the families' own parameters, by index."""
        definitions = (p for own in self.spec.outcomes.values() for p in own.family.parameters)
        entries = (entry for block in self.blocks("family") for entry in block.entries)
        return dict(zip(entries, definitions, strict=True))

    def blocks(self, key: str) -> list[ParameterBlock]:
        """Return the block with this key of each outcome that has one."""
        return [own[key] for own in self.by_outcome.values() if key in own]

    def names_in(self, outcome: str, key: str) -> tuple[str, ...]:
        block = self.by_outcome[outcome].get(key)
        return () if block is None else self.names[block.entry_slice]

    def products(self, outcome: str) -> Iterator[Product]:
        """Yield the products that make the coefficients of an outcome's predictors."""
        spec, blocks = self.spec.outcomes[outcome], self.by_outcome[outcome]
        means = {name: own[MEAN].values for name, own in self.by_outcome.items()}
        indices = ValueIndices(ONE, means, self.covariance.value_rows)
        for name in spec.predictors:
            has_effects = name == MEAN and not spec.associations
            yield from indices.of_predictor(name, blocks[name].values, ONE, has_effects)
        for association in spec.associations:
            yield from association.products(blocks[association.name].values, indices)

    def values(self, vector: Floats) -> Floats:
        values = np.zeros(self.value_count)
        values[ONE], values[self.value_indices] = 1, vector
        for block in self.transformed:
            block.constrain(vector, values)
        return values

    def vector(self, values: Floats) -> Floats:
        vector: Floats = values[self.value_indices]
        for block in self.transformed:
            block.unconstrain(values, vector)
        return vector

    def family_values(self, outcome: str, values: Floats) -> Values:
        """Return the parameters that belong to an outcome's family, as its methods take them."""
        blocks, found = self.by_outcome[outcome], {}
        if own := blocks.get("family"):
            found = dict(zip(own.labels, values[own.reported].tolist(), strict=True))
        if own := blocks.get("thresholds"):
            found["thresholds"] = values[own.reported]
        return found

    def family_indices(self, outcome: str) -> list[tuple[str, int]]:
        """Return the name and the index of each value that an outcome's family may refer to."""
        blocks = (self.by_outcome[outcome].get(key) for key in ("family", "thresholds"))
        return [pair for own in blocks if own for pair in own.named_values()]

    def out_of_range(self, vector: Floats) -> str | None:
        """Return the name of an entry whose exponential the engine cannot take, if there is one."""
        low, high = _LOG_RANGE
        outside = (k for k in self.log_entries if not low <= vector[k] <= high)
        return next((self.entry_names[k] for k in outside), None)

    def jacobian(self, vector: Floats) -> Floats:
        """Return the derivatives of the values in the entries."""
        indices = self.value_indices
        jacobian = np.zeros((self.value_count, self.size))
        jacobian[indices, np.arange(self.size)] = 1
        for block in self.transformed:
            block.jacobian(vector, jacobian)
        return jacobian

    def curvature(self, jacobian: Floats, slopes: Floats) -> Floats:
        """Return the second derivatives of ``slopes . values``, which only exponentials have."""
        diagonal = np.zeros(self.size)
        for block in self.transformed:
            diagonal[block.log_entries] = block.curvature(jacobian, slopes)
        return np.diag(diagonal)

    def _reported(self, by_value: Floats) -> list[Floats]:
        return [by_value[block.reported] for block in self.outcome_blocks]

    def estimates(self, vector: Floats) -> Floats:
        """Return the parameters as users read them, in the order of `all`."""
        random = np.array(self.covariance.estimates(vector))
        return np.concatenate([*self._reported(self.values(vector)), random])

    def estimates_jacobian(self, vector: Floats) -> Floats:
        random = np.zeros((self.size - self.first_random, self.size))
        random[:, self.first_random :] = self.covariance.estimates_jacobian(vector)
        return np.concatenate([*self._reported(self.jacobian(vector)), random])

    def assign(self, vector: Floats, wanted: Mapping[int, float], spare_sds: Floats) -> Floats:
        """Return a vector with these parameters. The rest stay, as far as a valid model allows."""

        def own(block: ParameterBlock) -> dict[int, float]:
            return {k - block.entries.start: v for k, v in wanted.items() if k in block.entries}

        values = self.values(vector)
        for block in self.outcome_blocks:
            if given := own(block):
                block.assign(values, given)
        assigned, random = self.vector(values), own(self.covariance)
        return self.covariance.assigned(assigned, random, spare_sds) if random else assigned

    def find(self, name: str, argument: str) -> tuple[int, bool]:
        """Return a parameter's index, and whether the name is that of its square, a variance."""
        squared = name not in self.index and isinstance(name, str) and name.startswith("var[")
        if (index := self.index.get("sd" + name[3:] if squared else name)) is None:
            close = difflib.get_close_matches(str(name), self.names, 8, 0)
            raise ValueError(f"{argument} names {name!r}, which is no parameter; some are {close}")
        return index, squared

    def checked(self, given: Any, argument: str) -> dict[int, float]:
        """Return a user's dict of parameters by name as one by index."""
        if not isinstance(given, Mapping):
            raise TypeError(f"{argument} must be a dict from parameter names to values")
        values = {}
        for name, value in given.items():
            index, squared = self.find(name, argument)
            own, (low, high) = self.all[index], self.all[index].block.bounds
            low, high = max(own.scale.low, low), min(own.scale.high, high)
            number = real_number(f"{argument}[{name!r}]", value, low, high)
            if index in values:
                raise ValueError(f"{argument} gives {own.name} twice")
            values[index] = number**0.5 if squared else number
        return values

    def sd_index(self, effect: int) -> int:
        return self.first_random + effect

    def without_effect(self, held: Mapping[int, float], effect: int) -> dict[int, float]:
        """Return held parameters with an SD of 0 for an effect, which then has no correlations."""
        kept = {k: value for k, value in held.items() if effect not in self.all[k].effects}
        return kept | {self.sd_index(effect): 0}
