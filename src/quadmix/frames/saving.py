"""What a saved fit holds of its formulas: their text, and what they learned in training."""

import copy
import itertools
import operator
from typing import Any

import numpy as np

from ..likelihood.schema import OutcomeSchema, Schema
from ..prediction.saving import expect, fields_of, typed
from .contrasts import CONTRASTS
from .design import expressions_of, predictors_of
from .encoder import ACCEPTED_KINDS, Encoder, Factor, Layout
from .expressions import MAX_BASIS_SIZE, Node
from .formula import parse_formula
from .readers import Reader
from .responses import Coding
from .variables import STATEFUL, transformed


def _nodes(formula: str, zero_formula: str | None) -> list[Node]:
    """Every node of a formula, in an order that its text alone decides."""
    expressions = expressions_of(formula, zero_formula)
    return [node for expression in expressions for node in expression.root.walk()]


def reader_fields(reader: Reader) -> dict[str, Any]:
    """Expressions are written as places in the formula, which is parsed again on loading."""
    encoder, nodes = reader.encoder, _nodes(reader.formula, reader.zero_formula)
    predictors = predictors_of(reader.formula, reader.zero_formula)

    def factor(own: Factor) -> tuple[Any, ...]:
        fields = predictors.index(own.expression), own.position, own.name
        return fields if own.coding is None else (*fields, own.coding)

    def layout(columns: Layout | None) -> Any:
        return columns and [list(map(factor, column)) for column in columns]

    own = {name: value for name, value in fields_of(reader).items() if name != "family"}
    return own | {
        "coding": reader.coding.levels,
        "response_states": {
            nodes.index(node): state for node, state in reader.response_states.items()
        },
        "encoder": {
            **{name: layout(getattr(encoder, name)) for name in ("x", "z", "zero_x")},
            "kinds": encoder.kinds,
            "levels": {predictors.index(each): levels for each, levels in encoder.levels.items()},
            "states": {nodes.index(node): state for node, state in encoder.states.items()},
        },
    }


def rebuild_readers(saved: dict[str, Any], schema: Schema) -> dict[str, Reader]:
    readers = {name: _rebuild_reader(saved[name], own) for name, own in schema.outcomes.items()}
    effects, inner = len(schema.effects), schema.inner_effects
    expect(len({reader.levels for reader in readers.values()}) == 1, "the id columns")
    for name, reader in readers.items():
        own, places = schema.outcomes[name], reader.effects
        expect((reader.split, reader.effect_count) == (effects - inner, effects), "the effects")
        expect(len(places) == (0 if own.association else len(reader.encoder.z)), "the effects")
        expect(set(places) <= set(range(effects)), "the effects")
        expect(len(reader.levels) == 1 + bool(inner) and all(reader.levels), "the id columns")
        expect(own.source is None or reader.time is not None, "the time columns")
        expect(own.has_row_weights == (reader.weights is not None), "the weights")
        if reader.coding.levels is not None:
            expect(len(reader.coding.levels) == (own.categories or 2), "the response's levels")
    return readers


def _width(node: Node, state: dict[str, Any]) -> int:
    """The columns of a transform, tried once: from a partial state it would learn from new rows."""
    expect(len(state.get("knots", ())) <= 4 * MAX_BASIS_SIZE, "the knots")
    tried = copy.deepcopy(state)
    result = transformed(node, np.full(2, float(state.get("lower_bound", 0))), tried)
    expect(tried.keys() == state.keys(), "the transforms")
    return result.size // 2


def _rebuild_reader(saved: dict[str, Any], outcome: OutcomeSchema) -> Reader:
    texts = saved["formula"], saved["zero_formula"]
    nodes, predictors, parts = _nodes(*texts), predictors_of(*texts), saved["encoder"]
    parsed = parse_formula(texts[0])
    levels = {predictors[k]: tuple(own) for k, own in parts["levels"].items()}
    states = {nodes[k]: dict(state) for k, state in parts["states"].items()}
    response_states = {nodes[k]: dict(state) for k, state in saved["response_states"].items()}
    stateful = {node for node in nodes if node.operation in STATEFUL}
    expect(stateful == {*states, *response_states}, "the transforms")
    widths = {node: _width(node, state) for node, state in (states | response_states).items()}

    def layout(columns: Any) -> Layout:
        return tuple(
            tuple(
                Factor(predictors[k], operator.index(position), str(label), *coding)
                for k, position, label, *coding in column
            )
            for column in columns
        )

    encoder = Encoder(
        x=layout(parts["x"]),
        offsets=parsed.offsets,
        z=layout(parts["z"]),
        zero_x=None if parts["zero_x"] is None else layout(parts["zero_x"]),
        kinds=parts["kinds"],
        levels=levels,
        states=states,
    )
    used = {name for each in (*predictors, *parsed.offsets) for name in each.root.columns()}
    expect(encoder.kinds.keys() == used, "the columns")
    expect(set(encoder.kinds.values()) <= ACCEPTED_KINDS.keys(), "the columns")
    for each, position, _, coded in itertools.chain(
        *encoder.x, *encoder.z, *(encoder.zero_x or ())
    ):
        root = each.root
        labelled = root.operation == "C" or encoder.kinds.get(root.value) in ("text", "categorical")
        expect(labelled == (each in levels), "the levels")
        expect(coded in (None, *(CONTRASTS if labelled else ["opposite"])), "the contrasts")
        width = len(levels[each]) - bool(coded) if labelled else widths.get(root, 1)
        expect(0 <= position < width, "the columns")
    coding = typed(Coding, {"levels": saved["coding"]})
    rebuilt = {"encoder": encoder, "coding": coding, "response_states": response_states}
    return typed(Reader, saved, family=outcome.family, **rebuilt)
