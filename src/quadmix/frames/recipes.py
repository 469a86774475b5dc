"""How to make a model from its submodels' arrays, again if a hazard needs a finer rule in time."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..estimation.estimator import Estimator, value_and_error
from ..estimation.fitting import estimate
from ..estimation.record import Record
from ..likelihood.families import Hazard
from ..likelihood.hazards import TimeRule
from ..likelihood.likelihood import Likelihood
from ..likelihood.outcomes import CurrentValue, Outcome
from ..prediction.predictor import Predictor
from ..prediction.rows import Inputs, over_time
from .readers import Ids, Reader
from .trajectories import Trajectory

_REFINEMENTS = 3


@dataclass(frozen=True, eq=False)
class OutcomeRecipe:
    """A submodel's arrays, with one row for each of its table's, and their columns' names."""

    reader: Reader
    inputs: Inputs
    ids: Ids
    x_names: tuple[str, ...]
    z_names: Sequence[str]
    zero_names: tuple[str, ...] | None
    association: str | None
    current: tuple[str, Trajectory] | None  # the source of a current value
    identities: Sequence[Hashable] | None = None  # of the columns, if these are only some rows

    def make(self, rule: TimeRule | None) -> Outcome:
        family, inputs, rows = self.reader.family, self.inputs, None
        if rule is not None:
            inputs, rows = over_time(inputs, rule)
        elif family.support == "events" and inputs.time is not None:
            rows = np.flatnonzero(inputs.time)  # who is censored at 0 adds nothing
            inputs = inputs.take(rows)
        outer, inner = (ids if ids is None or rows is None else ids.take(rows) for ids in self.ids)
        arguments = self.reader.effect_columns(inputs.z)
        arguments["association"] = self.association
        if self.current is not None and inputs.time is not None:
            source, trajectory = self.current
            at = trajectory(inputs.time, np.arange(len(inputs.time)) if rows is None else rows)
            association = CurrentValue(source, at.x, at.offset)
            arguments = {"z": at.z, "inner_z": at.inner_z, "association": association}
        arguments["exposure" if family.support == "events" else "trials"] = inputs.sizes
        if family.support == "categories" and self.reader.coding.levels is not None:
            arguments["categories"] = len(self.reader.coding.levels)
        spline = rule.baseline_names() if rule else ()
        assert inputs.y is not None
        outcome = Outcome(
            inputs.y,
            inputs.x,
            groups=outer,
            inner_groups=inner,
            family=Hazard.name if spline else family.name,
            link=family.link,
            offset=inputs.offset,
            weights=inputs.weights,
            zero_x=inputs.zero_x,
            time=inputs.time if "time" in family.options else None,
            x_names=self.x_names + spline,
            z_names=self.z_names,
            zero_names=self.zero_names,
            _identities=self.identities,
            **arguments,
        )
        return outcome if rule is None else outcome._with_time_rule(rule, self._by_subject())

    def _by_subject(self) -> Outcome:
        """The rows of a hazard as they were given, with each one's time as its exposure."""
        inputs, (outer, inner) = self.inputs, self.ids
        assert inputs.y is not None
        return Outcome(
            inputs.y,
            inputs.x,
            groups=outer,
            inner_groups=inner,
            family=Hazard.name,
            offset=inputs.offset,
            exposure=inputs.time,
            weights=inputs.weights,
            association=self.association and "loadings",
            x_names=self.x_names,
            z_names=None if self.association else self.z_names,
            **self.reader.effect_columns(inputs.z),
        )


@dataclass(frozen=True, eq=False)
class ModelRecipe:
    """An outcome that needs no rule in time is made once; the others keep their recipes."""

    outcomes: Mapping[str, Outcome | OutcomeRecipe]
    weights: Mapping[Any, float] | None
    blocks: Sequence[Sequence[int]]

    def make(self, rules: Mapping[str, TimeRule]) -> Likelihood:
        outcomes = {
            name: each if isinstance(each, Outcome) else each.make(rules[name])
            for name, each in self.outcomes.items()
        }
        return Likelihood(outcomes.get("", outcomes), weights=self.weights, covariance=self.blocks)

    def refine(
        self, record: Record, estimator: Estimator, progress: bool | None
    ) -> tuple[Record, Estimator]:
        """Check the quadrature over time at a maximum, and fit with finer rules until it holds."""
        settings = estimator.settings
        for remaining in reversed(range(_REFINEMENTS)):
            if record.findings.problem:
                break
            vector = record.findings.vector
            finer = self.make(self._finer_rules(record, estimator))
            error = abs(
                _total(finer, vector, estimator) - _total(estimator.model, vector, estimator)
            )
            if error < 0.5 * settings.tol * estimator.scale:
                return replace(record, time_error=error), estimator
            if remaining:
                record, estimator = estimate(
                    finer, settings, vector, record.held, progress, record.aliased
                )
                continue
            problem = (
                f"the hazard's integral over time has an error of about {error:.2g}; the current "
                "value or the baseline changes too fast, so give it a smoother form in time"
            )
            findings = replace(record.findings, problem=problem)
            record = replace(record, findings=findings, time_error=error)
        return record, estimator

    def _finer_rules(self, record: Record, estimator: Estimator) -> dict[str, TimeRule]:
        shapes = Predictor(estimator.quantities.vector, record.findings.vector).dispersions
        return {
            name: own.time_rule.for_shape(shapes[name], finer=True)
            for name, own in record.schema.outcomes.items()
            if own.time_rule is not None
        }


def _total(model: Likelihood, vector: Any, estimator: Estimator) -> float:
    return value_and_error(model, vector, estimator.options, estimator.settings.workers)[0]
