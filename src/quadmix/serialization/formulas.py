"""This module converts what formulas learned in training to the saved format, and back.

An expression is saved as text, which is parsed again on loading and never run.
"""

import itertools
from collections.abc import Mapping
from typing import Any

from ..data.rows import MEAN
from ..frames.contrasts import CONTRASTS
from ..frames.design import expressions_of, predictors_of
from ..frames.encoder import ACCEPTED_KINDS, DesignEncoder, VariableColumn
from ..frames.expressions import Expression, Node, parse_expression, spell
from ..frames.formula import parse_formula
from ..frames.submodel_encoder import EFFECTS, SubmodelEncoder
from ..frames.transforms import STATEFUL, checked_state
from ..spec.model import ModelSpec
from .shapes import SUBMODEL, VARIABLE_COLUMN, attributes, expect, map_columns


def describe_encoder(encoder: SubmodelEncoder) -> dict[str, Any]:
    design = encoder.design

    def column(each: VariableColumn) -> dict[str, Any]:
        return attributes(each, VARIABLE_COLUMN, expression=spell(each.expression.root))

    return attributes(encoder, SUBMODEL) | {
        "matrices": map_columns(column, design.layouts),
        "column_kinds": design.kinds,
        "levels": {spell(each.root): levels for each, levels in design.levels.items()},
        "transforms": {spell(node): state for node, state in design.states.items()},
        "response_transforms": {
            spell(node): state for node, state in encoder.response_states.items()
        },
    }


def rebuild_encoders(saved: Mapping[str, Any], spec: ModelSpec) -> dict[str, SubmodelEncoder]:
    encoders = {name: _rebuild_encoder(saved[name], spec, name) for name in spec.outcomes}
    (groupings,) = {each.groupings for each in encoders.values()}
    expect(len(groupings) == len(spec.effects_by_grouping) and all(groupings), "the id columns")
    return encoders


def _rebuild_encoder(saved: dict[str, Any], spec: ModelSpec, name: str) -> SubmodelEncoder:
    outcome, formulas = spec.outcomes[name], (saved["formula"], saved["predictor_formulas"])
    offsets, predictors = parse_formula(saved["formula"]).offsets, predictors_of(*formulas)
    by_root, widths = {each.root: each for each in predictors}, {}

    def expression(text: str) -> Expression:
        return by_root[parse_expression(text).root]

    def states(key: str) -> dict[Node, Any]:
        found = {}
        for text, state in saved[key].items():
            node = parse_expression(text).root
            found[node], widths[node] = checked_state(node, state)
        return found

    def column(each: Any) -> VariableColumn:
        return VariableColumn(**each | {"expression": expression(each["expression"])})

    layouts = map_columns(column, saved["matrices"])
    levels = {expression(text): own for text, own in saved["levels"].items()}
    kinds = saved["column_kinds"]
    encoder = SubmodelEncoder(
        family=outcome.family,
        design=DesignEncoder(layouts, offsets, kinds, levels, states("transforms")),
        response_states=states("response_transforms"),
        effect_count=len(spec.effects),
        is_crossed=spec.is_crossed,
        **{key: saved[key] for key in SUBMODEL},
    )

    nodes = (node for each in expressions_of(*formulas) for node in each.root.walk())
    stateful = {node for node in nodes if node.operation in STATEFUL}
    expect(stateful == widths.keys(), "the transforms")
    used = {own for each in (*predictors, *offsets) for own in each.root.columns()}
    expect(kinds.keys() == used and set(kinds.values()) <= ACCEPTED_KINDS.keys(), "the columns")
    for each, position, _, coding in itertools.chain(*itertools.chain(*layouts.values())):
        kind = kinds.get(each.root.value)
        labelled = each.root.operation == "C" or kind in ("text", "categorical")
        expect(labelled == (each in levels), "the levels")
        expect(coding in (None, *(CONTRASTS if labelled else ["opposite"])), "the contrasts")
        width = len(levels[each]) - bool(coding) if labelled else widths.get(each.root, 1)
        expect(0 <= position < width, "the columns")
    counts = {key: len(own.columns) for key, own in outcome.predictors.items()}
    counts |= {
        MEAN: counts[MEAN] - len(outcome.baseline_names),
        EFFECTS: 1 if outcome.associations else len(encoder.effects),
    }
    expect(counts == {key: len(layout) for key, layout in layouts.items()}, "the columns")
    expect(counts.keys() == {MEAN, EFFECTS, *encoder.predictor_formulas}, "the formulas")
    expect(bool(encoder.effects) != bool(outcome.associations or not spec.effects), "the effects")
    expect(set(encoder.effects) <= set(range(len(spec.effects))), "the effects")
    expect(outcome.source is None or encoder.time is not None, "the time columns")
    expect(outcome.has_row_weights == (encoder.weights is not None), "the weights")
    labels = encoder.response_levels
    expect(labels is None or len(labels) == (outcome.family.categories or 2), "the labels")
    return encoder
