"""Fits as JSON files. docs/prediction.md describes the format."""

import hashlib
import json
import os
import uuid
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from .._checks import Floats
from .._limits import MAX_CATEGORIES, MAX_EFFECTS, MAX_FILE_BYTES
from ..estimation.aliasing import coefficient_names
from ..estimation.findings import Findings
from ..estimation.inference import Inference
from ..estimation.record import Record
from ..likelihood.families import Hazard, find_family
from ..likelihood.hazards import SplineHazard, TimeRule
from ..likelihood.schema import OutcomeSchema, Schema
from ..likelihood.vectors import FlatVector

FORMAT, VERSION = "quadmix fit", 1
_MOST_TIME_NODES = 2**16  # for one subject
_Fit = TypeVar("_Fit", bound=Inference)
_Value = TypeVar("_Value")
# What Python raises on meeting content of the wrong shape.
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def save(fit: Inference, formulas: Any, path: str | os.PathLike[str]) -> None:
    record = fit._record
    if record.error is None:
        record = replace(record, error=fit.loglik_error - record.time_error)
    outcomes = [
        (name, fields_of(own) | {"family": (own.family.name, own.family.link)})
        for name, own in record.schema.outcomes.items()
    ]
    schema = fields_of(record.schema) | {"outcomes": outcomes}
    content = _to_json(
        {
            "estimates": fit.estimates,  # for people; the record has them as a flat vector
            "record": fields_of(record) | {"schema": schema},
            "formulas": formulas,
        }
    )
    document = {
        "format": FORMAT,
        "version": VERSION,
        "content": content,
        "sha256": _digest(content),
    }
    _write_atomically(json.dumps(document, allow_nan=False), Path(path).resolve())


def _write_atomically(text: str, target: Path) -> None:
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("x", encoding="utf-8") as file:
            if target.exists():  # so that a private file stays private
                temporary.chmod(target.stat().st_mode)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], make_fit: Callable[[Record, Any], _Fit]) -> _Fit:
    """`make_fit` takes the record, and whatever was saved of any formulas."""
    document = _read_document(Path(path))
    try:
        if document["sha256"] != _digest(document["content"]):
            raise ValueError("its checksum does not match")
        content = _from_json(document["content"])
        with np.errstate(all="ignore"):
            fit = make_fit(_rebuild_record(content["record"]), content["formulas"])
            fit.summary()  # which touches every part of the record
    except _DAMAGE as error:
        raise ValueError(f"{path} is damaged, so save the fit again: {error}") from None
    return fit


def _read_document(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
            raise ValueError(
                f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes for a saved fit"
            )
        text = file.read(MAX_FILE_BYTES)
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
            f"{path} has format version {document.get('version')!r:.20}, and this quadmix reads up "
            f"to {VERSION}; upgrade quadmix"
        )
    return document


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def fields_of(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _to_json(value: Any) -> Any:
    """What JSON lacks becomes an object with one key that starts with "$"."""
    if isinstance(value, np.generic):
        value = value.item()
    if is_dataclass(value):
        value = fields_of(value)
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


def typed(kind: type[_Value], saved: Mapping[str, Any], **rebuilt: Any) -> _Value:
    """A dataclass from its saved fields, which must have the types that it declares."""
    hints = get_type_hints(kind)
    for name in saved.keys() - rebuilt.keys():
        if not _conforms(saved[name], hints[name]):
            raise TypeError(f"{name} is {saved[name]!r:.60}")
    return kind(**{**saved, **rebuilt})


def _conforms(value: Any, hint: Any) -> bool:
    origin, parts = get_origin(hint), get_args(hint)
    if hint == Floats:
        return isinstance(value, np.ndarray)
    if origin is UnionType:
        return any(_conforms(value, part) for part in parts)
    if origin in (tuple, list):
        return isinstance(value, tuple) and all(_conforms(item, parts[0]) for item in value)
    if origin in (dict, Mapping):
        return isinstance(value, dict) and all(
            _conforms(key, parts[0]) and _conforms(item, parts[1]) for key, item in value.items()
        )
    return hint is Any or isinstance(value, int | float if hint is float else hint)


def expect(holds: Any, subject: str) -> None:
    if not holds:
        raise ValueError(f"{subject} do not fit the rest")


def _rebuild_outcome(saved: dict[str, Any]) -> OutcomeSchema:
    name, link = saved["family"]
    family = find_family(Hazard.name if name == SplineHazard.name else name, link)
    rule = None if saved["time_rule"] is None else typed(TimeRule, saved["time_rule"])
    own = typed(OutcomeSchema, saved, family=family, time_rule=rule)
    if rule is not None:
        expect(own.has_event_times and 1 <= rule.nodes <= 1000, "the nodes in time")
        expect(rule.nodes * len(rule.breaks) <= _MOST_TIME_NODES, "the nodes in time")
        ascending = all(
            (np.diff([0, *each, np.inf]) > 0).all() for each in (rule.breaks, rule.knots)
        )
        expect(ascending and 1 <= rule.power <= 40, "the times of the hazard")
    expect(own.family.name == name, "the family's names")
    allowed = range(2, MAX_CATEGORIES + 1) if family.support == "categories" else [None]
    expect(own.categories in allowed, "the categories")
    expect(bool(own.zero_names) == ("zero_probability" in family.options), "the zero terms")
    expect((own.source is not None) == (own.association == "current_value"), "the associations")
    return own


def _rebuild_record(saved: dict[str, Any]) -> Record:
    """Check all that sizes an array, since the engine trusts the shapes that it is given."""
    outcomes = {name: _rebuild_outcome(own) for name, own in saved["schema"]["outcomes"]}
    schema = typed(Schema, saved["schema"], outcomes=outcomes)
    direct = [name for name, own in outcomes.items() if own.association is None]
    sources = {own.source for own in outcomes.values()}
    expect(direct and sources <= {None, *direct}, "the associations")
    effects, blocked = len(schema.effects), [k for block in schema.blocks for k in block]
    expect(0 <= schema.inner_effects < effects <= MAX_EFFECTS, "the effects")
    expect(sorted(blocked) == list(range(effects)), "the effects")
    findings, flat = typed(Findings, saved["findings"]), FlatVector(schema)
    vector, root, size = findings.vector, findings.root, len(flat.names)
    expect(vector.shape == (size,) and np.isfinite(vector).all(), "the estimates")
    expect(flat.out_of_range(vector) is None, "the estimates")
    expect(root.ndim == 2 and root.shape[1] <= len(root) == size, "the covariances")
    record = typed(Record, saved, schema=schema, findings=findings)
    predictors = [
        coefficient_names(*each, role) for each in outcomes.items() for role in ("x", "zero")
    ]
    widths = {name: len(names) + 1 for names in predictors for name in names}
    for name, relation in record.aliased.items():
        expect(len(relation) == widths[name] and record.held[name] == 0, "the aliased columns")
    return record
