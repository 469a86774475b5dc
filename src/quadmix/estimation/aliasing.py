"""This module finds the fixed-effect columns that are linear combinations of earlier ones.

A fit holds such a coefficient at 0 and does not report it. It remembers the relation that the
training rows obey, because a new row that breaks it has no prediction.
"""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from .._checks import Booleans, Floats
from ..data.rows import MEAN
from ..likelihood.prepared import PartitionedModel, PreparedModel
from ..spec.associations import CURRENT_VALUE
from .conditioning import Conditioned, triangular_root

Aliased = dict[str, tuple[float, ...]]
"""By parameter name, this has the weights of a predictor's columns and of 1 that add up to 0."""


def breaks_relation(relation: tuple[float, ...], rows: Floats) -> Booleans:
    """Tell which rows do not obey it. They may lack a spline baseline, which has no part in it."""
    weights, constant = np.array(relation[: rows.shape[1]]), relation[-1]
    sizes = abs(rows) @ abs(weights) + abs(constant)
    return np.asarray(abs(rows @ weights + constant) > 1e-6 * sizes)


def find_aliased(
    model: PartitionedModel, conditioned: Mapping[str, Conditioned], held: Collection[str]
) -> Aliased:
    found = {}
    for name, own in conditioned.items():
        for predictor in (
            model.space.spec.outcomes[name].predictors if own.design is not None else ()
        ):
            names = model.space.names_in(name, predictor)
            for column, relation in _relations(model, name, predictor, own, held):
                if predictor == MEAN and (obstacle := _obstacle(model, name, relation, held)):
                    raise ValueError(
                        f"the fixed-effect column {names[column]!r} is a combination of earlier "
                        f"ones, and cannot be dropped because {obstacle}; remove its term"
                    )
                found[names[column]] = relation
    return found


def _relations(
    model: PartitionedModel,
    name: str,
    predictor: str,
    conditioned: Conditioned,
    held: Collection[str],
) -> Iterator[tuple[int, tuple[float, ...]]]:
    layout, names = model.coefficients.layouts[name], model.space.names_in(name, predictor)
    free = [k for k, each in enumerate(names) if each not in held]
    if not (indices := [layout.of(predictor)[k] for k in free]):
        return
    rows = conditioned.root[: layout.offsets[1]] if predictor == MEAN else conditioned.root
    sizes = conditioned.sizes[indices]
    root = triangular_root(rows[:, indices], sizes)
    dependent = root.diagonal() == 0
    null = np.linalg.inv(root + np.diag(dependent))
    for k in np.flatnonzero(dependent).tolist():
        # The thresholds of an ordinal outcome are its intercept, so its columns were centred.
        weights = np.append(null[:, k], -conditioned.centres[indices] @ null[:, k])
        weights[abs(weights) * np.append(sizes, 1) < 1e-9 * sizes[k]] = 0
        relation = np.zeros(len(names) + 1)
        relation[[*free, -1]] = weights
        yield free[k], tuple(relation.tolist())


def _obstacle(
    model: PartitionedModel, name: str, relation: tuple[float, ...], held: Collection[str]
) -> str | None:
    """Say why leaving out a column of the mean would change the model, if it would."""
    outcomes = model.space.spec.outcomes
    if any(relation[-1 - len(outcomes[name].baseline_names) : -1]):
        return "the baseline hazard is among them"
    if relation[-1] and any(each in held for each in model.space.names_in(name, "thresholds")):
        return "the thresholds, which act as an intercept, are held"
    for other in (other for other, own in outcomes.items() if own.source == name):
        if any(model.each(_differs_in_current_value, name=other, relation=relation)):
            return f"it differs from them in the current value that {other!r} needs"
    return None


def _differs_in_current_value(part: PreparedModel, name: str, relation: tuple[float, ...]) -> bool:
    outcome = part.outcomes[name]
    return bool(breaks_relation(relation, outcome.design[outcome.layout.of(CURRENT_VALUE)].T).any())
