"""A model's own rows, as a cohort to predict from."""

from collections.abc import Mapping

import numpy as np

from .._checks import Floats
from ..likelihood.likelihood import Likelihood
from ..likelihood.nested import NestedIntegrator
from ..likelihood.outcomes import Outcome
from .cohort import Cohort, Subjects
from .rows import Inputs, Rows


def _inputs(outcome: Outcome) -> Inputs:
    """Read back from the table, and so sorted by cluster."""
    design, places = outcome.design, outcome.places

    def columns(role: str) -> Floats | None:
        return design[places[role]].T if places.get(role) else None

    offset = design[places["unit"][0]] if outcome.schema.has_offset else None
    inputs = Inputs(design[places["x"]].T, design[places["z"]].T, outcome.y, outcome.sizes, offset)
    inputs.zero_x, inputs.current_x = columns("zero"), columns("current x")
    if "current offset" in places:
        inputs.current_offset = design[places["current offset"][0]]
    if "shape" in places:
        inputs.time = np.exp(design[places["shape"][0]])
        if len(outcome.y) > outcome.rows:  # the closed form, with two rows for each given
            inputs.start = np.zeros(len(outcome.y))
    return inputs


def training_cohort(
    model: Likelihood, shapes: Mapping[str, float | None], name: str, observed: bool = True
) -> tuple[Cohort, Subjects]:
    """The cohort, and one outcome's rows in the order in which they were given."""
    integrator, outcomes = model._integrator, model._layout.outcomes
    if isinstance(integrator, NestedIntegrator):
        assert model.inner_groups is not None
        cohort = Cohort(model._layout.schema, shapes, model.inner_groups, integrator.firsts)
        integrator = integrator.inner
    else:
        cohort = Cohort(model._layout.schema, shapes, model.groups, None)
    starts = dict(zip(outcomes, integrator.starts, strict=True))
    if observed:
        cohort.histories = [
            (own, _inputs(outcome), starts[own]) for own, outcome in outcomes.items()
        ]
    inputs, order = _inputs(outcomes[name]), outcomes[name].clusters.order
    clusters = np.repeat(np.arange(len(cohort.labels)), np.diff(starts[name]))
    if order is not None:
        inputs, clusters = inputs.take(np.argsort(order)), clusters[np.argsort(order)]
    return cohort, Subjects(name, Rows(inputs.x), inputs, clusters)
