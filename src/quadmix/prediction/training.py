"""A model's own rows, as a cohort to predict from."""

import numpy as np

from .._checks import Floats
from ..likelihood.likelihood import Likelihood
from ..likelihood.nested import NestedIntegrator
from ..likelihood.outcomes import Outcome
from .cohort import Cohort, Subjects
from .rows import Inputs


def _inputs(outcome: Outcome) -> Inputs:
    """Read back from the table, and so sorted by cluster."""
    design, places = outcome.design, outcome.places

    def columns(role: str) -> Floats | None:
        return design[places[role]].T if places.get(role) else None

    offset = design[places["unit"][0]] if outcome.schema.has_offset else None
    inputs = Inputs(design[places["x"]].T, design[places["z"]].T, outcome.y, outcome.sizes, offset)
    inputs.weights = outcome.weights
    inputs.zero_x, inputs.current_x = columns("zero"), columns("current x")
    if "current offset" in places:
        inputs.current_offset = design[places["current offset"][0]]
    if "shape" in places:
        inputs.time = np.exp(design[places["shape"][0]])
        if len(outcome.y) > outcome.rows:  # the closed form, with two rows for each given
            inputs.start = np.zeros(len(outcome.y))
    return inputs


def training_cohort(model: Likelihood, name: str) -> Cohort:
    """It has observed every row, and its new rows are one outcome's, in the order given."""
    integrator, outcomes, firsts = model._integrator, model._layout.outcomes, None
    if isinstance(integrator, NestedIntegrator):
        firsts, integrator = integrator.firsts, integrator.inner
    starts = dict(zip(outcomes, integrator.starts, strict=True))
    sorted_inputs = {own: _inputs(outcome) for own, outcome in outcomes.items()}
    clusters = np.repeat(np.arange(integrator.clusters), np.diff(starts[name]))
    new = Subjects(name, sorted_inputs[name], clusters, np.arange(len(clusters)))
    if (order := outcomes[name].clusters.order) is not None:
        new = new.take(np.argsort(order))
    observed = [(own, sorted_inputs[own], starts[own]) for own in outcomes]
    return Cohort(model._layout.schema, {}, model.groups, firsts, [new], [], observed)
