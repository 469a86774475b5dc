"""Fits as JSON files. docs/prediction.md describes the format."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from .._limits import MAX_EFFECTS, MAX_FILE_BYTES
from ..estimation.findings import Findings
from ..estimation.record import Record
from ..likelihood.families import find_family
from ..likelihood.hazards import TimeRule
from ..likelihood.schema import OutcomeSchema, Schema
from ..prediction.fit import Fit
from .design import predictors_of
from .encoder import Encoder, Factor, Layout
from .expressions import Node
from .formula import parse_formula
from .formula_fit import FormulaFit
from .readers import Reader
from .responses import Coding

FORMAT, VERSION = "quadmix fit", 1


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    record = fit._record
    if record.error is None:
        record = replace(record, error=fit.loglik_error - record.time_error)
    readers = fit._readers if isinstance(fit, FormulaFit) else None
    content = _to_json(
        {
            "record": _fields(record)
            | {"schema": _schema_fields(record.schema), "findings": _fields(record.findings)},
            "formulas": readers
            and {name: _reader_fields(reader) for name, reader in readers.items()},
        }
    )
    document = {
        "format": FORMAT,
        "version": VERSION,
        "estimates": _to_json(fit.estimates),  # for people; load reads only the content
        "content": content,
        "sha256": _digest(content),
    }
    target = Path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("x", encoding="utf-8") as file:
            if target.exists():  # so that a private file stays private
                temporary.chmod(target.stat().st_mode)
            json.dump(document, file, allow_nan=False)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Fit:
    with Path(path).open("rb") as file:
        too_large = os.fstat(file.fileno()).st_size > MAX_FILE_BYTES
        text = b"" if too_large else file.read(MAX_FILE_BYTES)
    if too_large:
        raise ValueError(
            f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes for a saved fit"
        )
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError(
            f"{path} is not whole JSON: it is cut short, or not from Fit.save"
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is JSON, but not a fit that quadmix saved")
    if document.get("version") != VERSION:
        raise ValueError(
            f"{path} has format version {document.get('version')!r:.20}, and this quadmix reads up to "
            f"{VERSION}; upgrade quadmix"
        )
    try:
        if document["sha256"] != _digest(document["content"]):
            raise ValueError("its checksum does not match")
        return _rebuild(_from_json(document["content"]))
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise ValueError(f"{path} is damaged, so save the fit again: {error}") from None


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _to_json(value: Any) -> Any:
    """What JSON lacks becomes an object with one key that starts with "$"."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray):
        return {"$array": [list(value.shape), _to_json(value.ravel().tolist())]}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _to_json(item) for key, item in value.items()}
        return {"$pairs": _to_json(list(value.items()))}
    if isinstance(value, list | tuple):
        return [_to_json(item) for item in value]
    return {"$float": repr(value)} if isinstance(value, float) and not np.isfinite(value) else value


def _from_json(value: Any) -> Any:
    match value:
        case {"$array": [shape, entries]}:
            return np.array(_from_json(entries), dtype=np.float64).reshape(shape)
        case {"$pairs": pairs}:
            return dict(_from_json(pairs))
        case {"$float": text}:
            return float(text)
        case dict():
            return {key: _from_json(item) for key, item in value.items()}
        case list():
            return tuple(map(_from_json, value))
    return value


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _schema_fields(schema: Schema) -> dict[str, Any]:
    outcomes = [
        (name, asdict(own) | {"family": (own.family.name, own.family.link)})
        for name, own in schema.outcomes.items()
    ]
    return _fields(schema) | {"outcomes": outcomes}


def _nodes(formula: str, zero_formula: str | None) -> list[Node]:
    """Every node of a formula, in an order that its text alone decides."""

    def walk(node: Node) -> Iterator[Node]:
        yield node
        for operand in node.operands:
            yield from walk(operand)

    parsed = parse_formula(formula)
    expressions = [parsed.response, *predictors_of(formula, zero_formula), *parsed.offsets]
    return [node for expression in expressions for node in walk(expression.root)]


def _reader_fields(reader: Reader) -> dict[str, Any]:
    """Expressions are written as places in the formula, which is parsed again on loading."""
    encoder, nodes = reader.encoder, _nodes(reader.formula, reader.zero_formula)
    predictors = predictors_of(reader.formula, reader.zero_formula)

    def layout(columns: Layout | None) -> Any:
        return columns and [
            [(predictors.index(f.expression), *f[1:]) for f in column] for column in columns
        ]

    own = {name: value for name, value in _fields(reader).items() if name != "family"}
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


def _rebuild_reader(saved: dict[str, Any], outcome: OutcomeSchema) -> Reader:
    texts = saved["formula"], saved["zero_formula"]
    nodes, predictors, parts = _nodes(*texts), predictors_of(*texts), saved["encoder"]

    def layout(columns: Any) -> Any:
        return columns and tuple(
            tuple(Factor(predictors[k], *rest) for k, *rest in each) for each in columns
        )

    encoder = Encoder(
        x=layout(parts["x"]),
        offsets=parse_formula(texts[0]).offsets,
        z=layout(parts["z"]),
        zero_x=layout(parts["zero_x"]),
        kinds=parts["kinds"],
        levels={predictors[k]: levels for k, levels in parts["levels"].items()},
        states={nodes[k]: state for k, state in parts["states"].items()},
    )
    states = {nodes[k]: state for k, state in saved["response_states"].items()}
    rebuilt = {"encoder": encoder, "coding": Coding(saved["coding"]), "response_states": states}
    return Reader(**saved | rebuilt, family=outcome.family)


def _rebuild(content: dict[str, Any]) -> Fit:
    saved, outcomes = content["record"], {}
    for name, own in saved["schema"]["outcomes"]:
        rule = own["time_rule"] and TimeRule(**own["time_rule"])
        outcomes[name] = OutcomeSchema(
            **own | {"family": find_family(*own["family"]), "time_rule": rule}
        )
    schema = Schema(**saved["schema"] | {"outcomes": outcomes})
    if len(schema.effects) > MAX_EFFECTS or any(
        (own.categories or 0) > 10**4 for own in outcomes.values()
    ):
        raise ValueError("its model is past the limits")
    record = Record(**saved | {"schema": schema, "findings": Findings(**saved["findings"])})
    if content["formulas"] is None:
        fit = Fit(record, None)
    else:
        readers = {
            name: _rebuild_reader(content["formulas"][name], own) for name, own in outcomes.items()
        }
        fit = FormulaFit(record, None, readers, {})
    fit.summary()  # which touches every part of the record
    return fit
