"""This module converts a fit's model and estimates to the saved format, and back."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._limits import MAX_CATEGORIES, MAX_EFFECTS
from ..estimation.result import FitResult
from ..families import find_family
from ..spec.associations import ASSOCIATIONS, CURRENT_VALUE
from ..spec.model import ModelSpec, OutcomeSpec, PredictorSpec, RandomTerm
from ..spec.space import ParameterSpace
from ..spec.time_rules import TimeRule
from .shapes import FIT, MODEL, OUTCOME, PARAMETER, RANDOM_TERM, TIME_RULE, attributes, expect

_MOST_TIME_NODES = 2**16  # This is for one subject.


def describe_result(result: FitResult) -> dict[str, Any]:
    spec = result.space.spec
    outcomes = [
        attributes(
            own,
            OUTCOME,
            name=name,
            family=own.family.name,
            link=own.family.link,
            categories=own.family.categories,
            predictors={key: each._asdict() for key, each in own.predictors.items()},
            associations=[{"name": each.name, "source": each.source} for each in own.associations],
            time_rule=own.time_rule and attributes(own.time_rule, TIME_RULE),
        )
        for name, own in spec.outcomes.items()
    ]
    terms = [attributes(term, RANDOM_TERM) for term in spec.random_terms]
    return {
        "model": attributes(spec, MODEL, outcomes=outcomes, random_terms=terms),
        "parameters": describe_parameters(
            result.space, result.estimates, result.vector, result.root
        ),
        "fit": attributes(result, FIT),
    }


def describe_parameters(
    space: ParameterSpace, estimates: Any, vector: Any, root: Any
) -> dict[str, Any]:
    pairs = zip(space.all, estimates, strict=True)
    fields = {own.name: (value, vector[own.entry], root[own.entry]) for own, value in pairs}
    return {name: dict(zip(PARAMETER, own, strict=True)) for name, own in fields.items()}


def rebuild_space(saved: dict[str, Any]) -> ParameterSpace:
    """Check all that sizes an array, since the engine trusts the shapes that it is given."""
    outcomes = {each["name"]: _rebuild_outcome(each) for each in saved["outcomes"]}
    terms = tuple(RandomTerm(**each) for each in saved["random_terms"])
    spec = ModelSpec(outcomes, saved["effects"], terms, saved["is_crossed"])
    sources, direct = {own.source for own in outcomes.values()}, spec.with_random_terms
    expect(direct and sources <= {None, *direct}, "the associations")
    in_order = [k for effects in spec.effects_by_grouping for k in effects]
    expect(in_order == list(range(len(spec.effects))), "the effects")
    expect(len(spec.effect_columns) <= MAX_EFFECTS, "the effects")
    expect(spec.effects or list(outcomes) == [""], "the effects")
    expect(all(term.covariance == "unstructured" for term in terms), "the covariance structures")
    depth = len(spec.effects_by_grouping)
    expect(depth > 1 and len(outcomes) == 1 if spec.is_crossed else depth <= 2, "the groupings")
    return ParameterSpace(spec)


def _rebuild_outcome(saved: dict[str, Any]) -> OutcomeSpec:
    family = find_family(saved["family"], saved["link"], None)
    family = replace(family, categories=saved["categories"])
    allowed = range(2, MAX_CATEGORIES + 1) if family.has_categories else [None]
    expect(family.categories in allowed, "the categories")
    expect(saved["predictors"].keys() == family.predictors.keys(), "the predictors")
    predictors = {key: PredictorSpec(**saved["predictors"][key]) for key in family.predictors}
    associations = tuple(ASSOCIATIONS[k["name"]](k["source"]) for k in saved["associations"])
    for each in associations:
        expect((each.source is None) != (each.name == CURRENT_VALUE), "the associations")
    if rule := saved["time_rule"] and TimeRule(**saved["time_rule"]):
        expect(family.has_event_times and 1 <= rule.nodes <= 1000, "the nodes in time")
        expect(rule.nodes * len(rule.breaks) <= _MOST_TIME_NODES, "the nodes in time")
        ascending = all((np.diff([0, *v, np.inf]) > 0).all() for v in (rule.breaks, rule.knots))
        expect(ascending and 1 <= rule.power <= 40, "the times of the hazard")
    own = OutcomeSpec(family, predictors, associations, rule, saved["has_row_weights"])
    expect(family.has_spline_baseline == bool(own.baseline_names), "the baseline's knots")
    return own


def rebuild_result(content: dict[str, Any]) -> FitResult:
    space, saved = rebuild_space(content["model"]), content["parameters"]
    expect(saved.keys() == space.index.keys(), "the parameters")
    in_order = [saved[own.name] for own in sorted(space.all, key=lambda own: own.entry)]
    vector = np.array([each["unconstrained"] for each in in_order])
    root = np.array([each["covariance_root"] for each in in_order])
    expect(np.isfinite(vector).all() and space.out_of_range(vector) is None, "the estimates")
    expect(root.shape[1] <= len(root), "the covariances")
    expect(all(k in space.index and v > 0 for k, v in content["fit"]["df"].items()), "the tests")
    aliased, held = content["fit"]["aliased"], content["fit"]["held"]
    predictors = (space.names[own.entry_slice] for own in space.outcome_blocks if own.predictor)
    widths = {name: len(names) + 1 for names in predictors for name in names}
    for name, relation in aliased.items():
        expect(len(relation) == widths[name] and held[name] == 0, "the aliased columns")
    ordered = {name: aliased[name] for name in space.names if name in aliased}
    return FitResult(space=space, vector=vector, root=root, **content["fit"] | {"aliased": ordered})
