"""This module defines version 2 of the saved format, as the shape that its content must have.

A dict is an object with just those keys, and ``{str: shape}`` is an object with any keys. A list
is an array of its one item, and ``(shape, None)`` also allows null. Keys may be in any order.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

VERSION = 2
LABEL = "label"  # This is a category's label: text, a boolean or a number.
_LARGEST_EXACT = 2**53  # Many JSON writers round a larger integer, so it is written as text.

TIME_RULE = {"nodes": int, "power": float, "breaks": [float], "knots": [float], "searched": float}
RANDOM_TERM = {"grouping": int, "effects": [int], "columns": [str], "covariance": str}
OUTCOME = {
    "name": str,
    "family": str,
    "link": str,
    "categories": (int, None),
    "predictors": {str: {"columns": [str], "has_offset": bool}},
    "associations": [{"name": str, "source": (str, None)}],
    "time_rule": (TIME_RULE, None),
    "has_row_weights": bool,
}
MODEL = {"outcomes": [OUTCOME], "effects": [str], "random_terms": [RANDOM_TERM], "is_crossed": bool}
PARAMETER = {"estimate": float, "unconstrained": float, "covariance_root": [float]}
FIT = {
    "loglik": float,
    "error": float,
    "time_error": float,
    "failure": (str, None),
    "boundary": [str],
    "undetermined": [str],
    "held": {str: float},
    "aliased": {str: [float]},
    "order": (int, None),
    "sampled": bool,
    "reml": bool,
    "df": {str: float},
    "standard_errors": str,
    "weighting": (str, None),
    "rows": [int],
    "clusters": [int],
    "sample_size": float,
    "passes": int,
}
SUBMODEL = {
    "formula": str,
    "predictor_formulas": {str: str},
    "response_levels": ([LABEL], None),
    "groupings": [[str]],
    "effects": [int],
    "time": (str, None),
    "terminal": bool,
    "competitors": [str],
    "weights": (str, None),
    "trials": (str, None),
    "notes": [str],
    "dropped": int,
}
VARIABLE_COLUMN = {"expression": str, "position": int, "name": str, "coding": (str, None)}
ENCODING = {
    "matrices": {str: [[VARIABLE_COLUMN]]},
    "column_kinds": {str: str},
    "levels": {str: [LABEL]},
    "transforms": {str: {str: Any}},
    "response_transforms": {str: {str: Any}},
}
CONTENT = {
    "model": MODEL,
    "parameters": {str: PARAMETER},
    "fit": FIT,
    "submodels": {str: SUBMODEL | ENCODING},
}


def attributes(source: Any, shape: Mapping[str, Any], **others: Any) -> dict[str, Any]:
    """Return an object's attribute for each key of a shape, unless it is among the `others`."""
    return {key: others[key] if key in others else getattr(source, key) for key in shape}


def map_columns(function: Any, matrices: Mapping[str, Any]) -> dict[str, Any]:
    """Apply a function to each variable's column in each column of some matrices."""
    return {k: tuple(tuple(map(function, column)) for column in v) for k, v in matrices.items()}


def to_json(value: Any) -> Any:
    """Return a value in the types that every JSON writer keeps as they are."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, int) and abs(value) > _LARGEST_EXACT:
        return {"integer": str(value)}
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


def from_json(value: Any, shape: Any, key: str = "content") -> Any:
    """Return a value with tuples for arrays and the right type of number, if it has the shape."""
    match shape, value:
        case tuple([inner, None]), _:
            return None if value is None else from_json(value, inner, key)
        case list([inner]), list():
            return tuple([from_json(item, inner, key) for item in value])
        case dict(), dict() if str in shape or shape.keys() == value.keys():
            return {
                own: from_json(item, shape.get(own, shape.get(str)), own)
                for own, item in value.items()
            }
        case "label", {"integer": str(digits)}:
            return int(digits)
    is_number = type(value) in (int, float)
    if shape is float and (is_number or value in ("nan", "inf", "-inf")):
        return float(value)
    if shape in (int, LABEL) and is_number and value == int(value):
        return int(value)
    if (
        shape is Any
        or type(value) is shape
        or (shape is LABEL and type(value) in (str, bool, float))
    ):
        return value
    raise TypeError(f"{key} is {value!r:.60}")


def expect(holds: Any, subject: str) -> None:
    if not holds:
        raise ValueError(f"{subject} do not fit the rest")
