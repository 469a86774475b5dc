"""Fixed-effect columns that are linear combinations of earlier ones, and so are dropped.

A fit holds such a coefficient at 0 and does not report it. It remembers the relation that the
training rows obey, because a new row that breaks it has no prediction.
"""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from .._checks import Booleans, Floats
from ..likelihood.likelihood import Likelihood
from ..likelihood.schema import OutcomeSchema, qualified
from .conditioning import Conditioned, triangular_root
from .samples import Sample

Aliased = dict[str, tuple[float, ...]]
"""By parameter name, the weights of a predictor's columns, and a constant, that add up to 0."""


def coefficient_names(outcome: str, schema: OutcomeSchema, role: str) -> list[str]:
    """The parameter names of the columns of the role "x" or "zero"."""
    labels = schema.x_names if role == "x" else [f"zero[{each}]" for each in schema.zero_names]
    return [qualified(outcome, label) for label in labels]


def breaks_relation(relation: tuple[float, ...], rows: Floats) -> Booleans:
    """Which rows do not obey it. They may lack a spline baseline's columns, which have no part."""
    weights, constant = np.array(relation[: rows.shape[1]]), relation[-1]
    broken: Booleans = abs(rows @ weights + constant) > 1e-6 * (
        abs(rows) @ abs(weights) + abs(constant)
    )
    return broken


def find_aliased(
    sample: Sample, conditioned: Mapping[str, Conditioned], held: Collection[str]
) -> Aliased:
    found = {}
    for name, own in conditioned.items():
        schema = sample.layout.outcomes[name].schema
        for role in ("x", "zero") if own.table is not None else ():
            names = coefficient_names(name, schema, role)
            for column, relation in _relations(sample, name, role, own, held):
                if obstacle := _obstacle(sample, name, role, relation, held):
                    raise ValueError(
                        f"the fixed-effect column {names[column]!r} is a combination of earlier "
                        f"ones, and cannot be dropped because {obstacle}; remove its term"
                    )
                found[names[column]] = relation
    return found


def _relations(
    sample: Sample, name: str, role: str, conditioned: Conditioned, held: Collection[str]
) -> Iterator[tuple[int, tuple[float, ...]]]:
    outcome = sample.layout.outcomes[name]
    names = coefficient_names(name, outcome.schema, role)
    free = [k for k, each in enumerate(names) if each not in held]
    if not (places := [outcome.places[role][k] for k in free]):
        return
    rows = conditioned.root[: outcome.spans[1]] if role == "x" else conditioned.root
    sizes = conditioned.sizes[places]
    root = triangular_root(rows[:, places], sizes)
    dependent = root.diagonal() == 0
    null = np.linalg.inv(root + np.diag(dependent))
    for k in np.flatnonzero(dependent).tolist():
        # The thresholds of an ordinal outcome are its intercept, so its columns were centred.
        weights = np.append(null[:, k], -conditioned.centres[places] @ null[:, k])
        weights[abs(weights) * np.append(sizes, 1) < 1e-9 * sizes[k]] = 0
        relation = np.zeros(len(names) + 1)
        relation[[*free, -1]] = weights
        yield free[k], tuple(relation.tolist())


def _obstacle(
    sample: Sample, name: str, role: str, relation: tuple[float, ...], held: Collection[str]
) -> str | None:
    """Why leaving a column out would change the model, if it would."""
    outcomes = sample.layout.schema.outcomes
    if role != "x":
        return None
    if any(relation[-1 - len(outcomes[name].baseline_names) : -1]):
        return "the baseline hazard is among them"
    if relation[-1] and any(each.startswith(qualified(name, "threshold[")) for each in held):
        return "the thresholds, which act as an intercept, are held"
    for other in (other for other, own in outcomes.items() if own.source == name):
        if any(sample.each(_differs_in_current_value, name=other, relation=relation)):
            return f"it differs from them in the current value that {other!r} needs"
    return None


def _differs_in_current_value(part: Likelihood, name: str, relation: tuple[float, ...]) -> bool:
    outcome = part._layout.outcomes[name]
    return bool(breaks_relation(relation, outcome.design[outcome.places["current x"]].T).any())
