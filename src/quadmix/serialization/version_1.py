"""This module migrates the content of a version 1 file to version 2.

Version 1 marked what JSON lacks by objects with the one key "$array", "$pairs" or "$float". It
named an expression by its position in the parsed formula, and held formulaic's transform states.
"""

import hashlib
import json
from typing import Any

import numpy as np

from ..spec.model import RandomTerm
from .results import describe_parameters, rebuild_space
from .shapes import FIT, MODEL, VARIABLE_COLUMN, expect, from_json, map_columns, to_json


def checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def migrate(content: Any) -> Any:
    """Return the content as version 2 would have it. Keys that early files lack get defaults."""
    old = _decoded(content)
    record, formulas = old["record"], old["formulas"] or {}
    schema, findings = record["schema"], record["findings"]
    effects, outer = schema["effects"], len(schema["effects"]) - schema["inner_effects"]
    columns = [name.partition(" | ")[0] for name in effects]
    terms = [
        RandomTerm(int(block[0] >= outer), block, tuple(columns[k] for k in block))._asdict()
        for block in schema["blocks"]
    ]
    outcomes = [_outcome(name, own) for name, own in schema["outcomes"]]
    model = to_json(
        {"outcomes": outcomes, "effects": effects, "random_terms": terms, "is_crossed": False}
    )
    space = rebuild_space(from_json(model, MODEL))
    expect(len(findings["vector"]) == len(findings["root"]) == space.size, "the estimates")
    estimates = [old["estimates"].get(name, 0.0) for name in space.names]
    fit = {"aliased": {}, "sampled": False, "reml": False, "df": {}} | record | findings
    fit |= {
        "failure": findings["problem"],
        "rows": [record["rows"][name] for name in space.spec.outcomes],
        "clusters": [record["clusters"], record["inner_clusters"]][
            : 1 + bool(schema["inner_effects"])
        ],
    }
    submodels = {
        name: _submodel(name, formulas, has_zero=bool(own["zero_names"]))
        | {"notes": record["notes"][name], "dropped": 0}
        for name, own in (schema["outcomes"] if formulas else ())
    }
    for first in list(submodels.values())[:1]:  # Only the total of the dropped rows was saved.
        first["dropped"] = record["dropped"]
    parameters = describe_parameters(space, estimates, findings["vector"], findings["root"])
    content = {"model": model, "parameters": parameters, "fit": {key: fit[key] for key in FIT}}
    return to_json(content | {"submodels": submodels})


def _decoded(value: Any) -> Any:
    match value:
        case {"$array": [shape, entries]}:
            return np.array(_decoded(entries), dtype=np.float64).reshape(shape)
        case {"$pairs": pairs}:
            return dict(_decoded(pairs))
        case {"$float": text}:
            return float(text)
        case dict():
            return {key: _decoded(item) for key, item in value.items()}
        case list():
            return tuple(map(_decoded, value))
    return value


def _outcome(name: str, old: dict[str, Any]) -> dict[str, Any]:
    predictors = {"mean": {"columns": old["x_names"], "has_offset": old["has_offset"]}}
    if old["zero_names"]:
        predictors["zero"] = {"columns": old["zero_names"], "has_offset": False}
    return {
        "name": name,
        **dict(zip(("family", "link"), old["family"], strict=True)),
        "categories": old["categories"],
        "predictors": predictors,
        "associations": [{"name": old["association"], "source": old["source"]}]
        * bool(old["association"]),
        "time_rule": old["time_rule"] and {"searched": 0.0} | old["time_rule"],
        "has_row_weights": old.get("has_row_weights", False),
    }


def _submodel(name: str, formulas: dict[str, Any], *, has_zero: bool) -> dict[str, Any]:
    # These load pandas, which a fit to arrays does not need.
    from ..frames.design import expressions_of, predictors_of
    from ..frames.expressions import spell
    from ..frames.formula import parse_formula

    old, encoder = formulas[name], formulas[name]["encoder"]
    others = {} if old["zero_formula"] is None else {"zero": old["zero_formula"]}
    predictors = [spell(each.root) for each in predictors_of(old["formula"], others)]
    nodes = [node for each in expressions_of(old["formula"], others) for node in each.root.walk()]
    layouts = {"mean": encoder["x"], "effects": encoder["z"]}
    if has_zero:  # Without a formula its predictor was a constant.
        others, layouts["zero"] = others or {"zero": "~ 1"}, encoder["zero_x"] or [[]]

    def column(old: tuple[Any, ...]) -> dict[str, Any]:
        return dict(zip(VARIABLE_COLUMN, (predictors[old[0]], *old[1:], None), strict=False))

    def transforms(states: dict[int, Any]) -> dict[str, Any]:
        return {spell(nodes[k]): _state(nodes[k], own) for k, own in states.items()}

    # If a file does not list them, submodels compete if they have one time and different events.
    responses = {k: parse_formula(v["formula"]).response.root for k, v in formulas.items()}
    pairs = {key: root.operands for key, root in responses.items() if root.operation == "Surv"}
    time, event = pairs.get(name, (None, None))
    competitors = [key for key, (own, other) in pairs.items() if own == time and other != event]
    defaults = {"terminal": True, "competitors": competitors, "weights": None, "trials": None}
    return {key: value if old.get(key) is None else old[key] for key, value in defaults.items()} | {
        **{key: old[key] for key in ("formula", "effects", "time")},
        "predictor_formulas": others,
        "response_levels": old["coding"],
        "groupings": old["levels"],
        "matrices": map_columns(column, layouts),
        "column_kinds": encoder["kinds"],
        "levels": {predictors[k]: own for k, own in encoder["levels"].items()},
        "transforms": transforms(encoder["states"]),
        "response_transforms": transforms(old["response_states"]),
    }


def _state(node: Any, old: dict[str, Any]) -> dict[str, Any]:
    """Translate formulaic's state of a transform into ours; see frames/transforms.py."""
    kind, options = node.operation, dict(node.options)
    if kind in ("center", "scale"):
        # A step that was left out was None, and a number from the formula was an array.
        neutral = {"center": 0.0, "scale": 1.0}
        return neutral | {k: np.asarray(old[k]).item() for k in neutral if old[k] is not None}
    if kind == "poly":
        # Both sequences were mappings from the degree, in no particular order.
        names = () if options.get("raw") else (("shifts", "alpha"), ("squared_norms", "norms2"))
        return {new: [old[key][k] for k in range(len(old[key]))] for new, key in names}
    # The knots included the bounds, which bs repeated once more for each degree.
    ends = 1 + (options.get("degree", 3) if kind == "bs" else 0)
    means = {"means": np.ravel(old["constraints"])} if kind == "cr" else {}
    bounds = {key: old[key] for key in ("lower_bound", "upper_bound")}
    return bounds | {"knots": old["knots"][ends:-ends]} | means
