"""This module prepares a model from users' outcomes, which hold arrays."""

import operator
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit

from .._checks import by_row, finite, numeric, one_of, require
from ..data.rows import MEAN
from ..families.base import FAR, find_family
from ..spec.associations import CURRENT_VALUE
from ..spec.model import RandomTerm
from .outcome import INNER_SUFFIX, Outcome
from .prepared import PreparedModel, require_some_weight

CovarianceStructure = str | Sequence[Sequence[int]]


def prepare_model(
    outcomes: Any, weights: Any = None, covariance: CovarianceStructure = "full"
) -> PreparedModel:
    """Check the arguments of `Model`, and prepare it."""
    if isinstance(outcomes, Outcome):
        outcomes = {"": outcomes}
    elif not isinstance(outcomes, Mapping) or not all(
        name and isinstance(name, str) and isinstance(outcome, Outcome)
        for name, outcome in outcomes.items()
    ):
        raise TypeError(
            "a model takes one Outcome, or a dict from names to Outcomes, such as "
            "{'outcome': visits, 'event': dropout}"
        )
    first = _defining_outcome(outcomes)
    terms = [
        RandomTerm(grouping, own, tuple([first.z_names[k].removesuffix(INNER_SUFFIX) for k in own]))
        for grouping, own in _correlated_sets(covariance, first.z_counts)
    ]
    prepared = {name: each.prepared for name, each in outcomes.items()}
    model = PreparedModel(prepared, first.z_names, terms, weights)
    if model.weights is not None:
        require_some_weight(model.weights.max())
    return model


def _defining_outcome(outcomes: Mapping[str, Outcome]) -> Outcome:
    """Return the first outcome that has effects of its own, once all the others agree with it."""
    direct = {name: each for name, each in outcomes.items() if not each.prepared.spec.associations}
    if not direct:
        raise ValueError("one outcome must define the effects: leave its association out")
    first = next(iter(direct.values()))
    for name, outcome in outcomes.items():
        names, effects, spec = outcome.z_names, first.z_names, outcome.prepared.spec
        has_all_columns = name in direct or spec.source is not None
        if has_all_columns and (
            len(names) != len(effects) or (names != effects and set(names) == set(effects))
        ):
            raise ValueError(
                f"the outcomes share their effects, so their z columns must match, but {name!r} "
                f"has {names}, not {effects}; use association='loadings', or columns of zeros "
                "for unused effects"
            )
        if spec.source is not None and (
            spec.source not in direct
            or len(outcome.prepared.layout.of(CURRENT_VALUE))
            != len(direct[spec.source].prepared.layout.of(MEAN))
        ):
            raise ValueError(
                f"the CurrentValue of {name!r} must name one of {list(direct)}, and have the same "
                "x columns as that outcome"
            )
        counts = outcome.z_counts
        if len(counts) != len(first.z_counts) or (has_all_columns and counts != first.z_counts):
            raise ValueError("either no outcome has inner_groups, or all do, with inner_z alike")
    return first


def _correlated_sets(
    covariance: CovarianceStructure, counts: tuple[int, ...]
) -> list[tuple[int, tuple[int, ...]]]:
    """Return each set of effects that may be correlated, after the number of its grouping."""
    groupings = [grouping for grouping, count in enumerate(counts) for _ in range(count)]
    if isinstance(covariance, str):
        if one_of("covariance", covariance, ("full", "diagonal")) == "diagonal":
            return [(grouping, (k,)) for k, grouping in enumerate(groupings)]
        edges = pairwise(accumulate(counts, initial=0))
        return [(grouping, tuple(range(*own))) for grouping, own in enumerate(edges)]
    try:
        sets = [tuple(sorted(map(operator.index, each))) for each in covariance if each]
    except (TypeError, ValueError):
        sets = []
    if sorted(k for each in sets for k in each) != list(range(len(groupings))) or any(
        groupings[each[0]] != groupings[each[-1]] for each in sets
    ):
        raise ValueError(
            "covariance must be 'full', 'diagonal', or lists of effects of one level that may "
            f"correlate, with each of 0 to {len(groupings) - 1} in one list; to give its value, "
            "use Parameters(cov=)"
        )
    return [(groupings[each[0]], each) for each in sets]


def known_outcome(
    y: ArrayLike, eta: ArrayLike, z: ArrayLike | None, groups: Any, **options: Any
) -> tuple[Outcome, dict[str, Any]]:
    """Return an outcome from the arguments of `marginal_loglik`, and its fields of Parameters."""
    fields = {name: options.pop(name, None) for name in ("dispersion", "thresholds")}
    probability, y = options.pop("zero_probability", None), np.atleast_1d(numeric("y", y))
    for name in options.keys() - {"family", "link", "trials", "inner_groups", "inner_z"}:
        raise TypeError(f"{name} is not an argument of marginal_loglik")
    family = find_family(options.setdefault("family", "bernoulli"), options.get("link"))
    if family.has_event_times:
        raise ValueError(
            f"the {family.name} family needs times or exposures; use Outcome and Model"
        )
    family.check_option("zero_probability", probability)
    family.check_option("thresholds", fields["thresholds"])
    if probability is not None:
        probability = by_row("zero_probability", probability, len(y))
        valid = (probability >= 0) & (probability < 1)
        require(valid, "zero_probability", probability, "it must be at least 0 and below 1")
        options["zero_x"], fields["zero_coef"] = np.maximum(logit(probability), -FAR), 1.0
    if fields["thresholds"] is not None:
        options["categories"] = finite("thresholds", fields["thresholds"]).size + 1
    outcome = Outcome(y, by_row("eta", eta, len(y)), z, groups, x_names=["eta"], **options)
    return outcome, fields | {"coef": 1.0}
