"""This module writes the file of a fit safely, and reads one of any version."""

import hashlib
import json
import os
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from .._limits import MAX_FILE_BYTES
from ..estimation.result import FitResult
from . import version_1
from .results import describe_result, rebuild_result
from .shapes import CONTENT, VERSION, from_json, to_json

FORMAT = "quadmix fit"
_Fit = TypeVar("_Fit")
# Python raises these on meeting content of the wrong shape.
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def write_fit(result: FitResult, encoders: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    submodels = {}
    if encoders:
        from .formulas import describe_encoder  # This loads pandas, which arrays do not need.

        submodels = {name: describe_encoder(each) for name, each in encoders.items()}
    content = to_json(describe_result(result) | {"submodels": submodels})
    document = {"format": FORMAT, "version": VERSION, "content": content}
    document["sha256"] = _checksum(content)
    _write_atomically(json.dumps(document, allow_nan=False), Path(path).resolve())


def _checksum(content: Any) -> str:
    """Every number counts as a double, since another JSON writer may spell 1.0 as 1, or -0 as 0."""

    def double(text: str) -> float:
        return float(text) + 0.0

    canonical = json.loads(json.dumps(content), parse_int=double, parse_float=double)
    return hashlib.sha256(json.dumps(canonical, sort_keys=True).encode()).hexdigest()


def _write_atomically(text: str, target: Path) -> None:
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("x", encoding="utf-8") as file:
            if target.exists():  # A private file must stay private.
                temporary.chmod(target.stat().st_mode)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def read_fit(path: str | os.PathLike[str], make_fit: Callable[[FitResult, Any], _Fit]) -> _Fit:
    """`make_fit` takes the result and the encoders. Its errors count as damage to the file."""
    document = _read_document(Path(path))
    try:
        content, is_first = document["content"], document["version"] == 1
        if document["sha256"] != (version_1.checksum if is_first else _checksum)(content):
            raise ValueError("its checksum does not match")
        with np.errstate(all="ignore"):
            content = from_json(version_1.migrate(content) if is_first else content, CONTENT)
            result, encoders = rebuild_result(content), {}
            if content["submodels"]:
                from .formulas import rebuild_encoders

                encoders = rebuild_encoders(content["submodels"], result.space.spec)
            return make_fit(result, encoders)
    except _DAMAGE as error:
        raise ValueError(f"{path} is damaged, so save the fit again: {error}") from None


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
    if document.get("version") not in range(1, VERSION + 1):
        raise ValueError(
            f"{path} has format version {document.get('version')!r:.20}, and this quadmix reads up "
            f"to {VERSION}; upgrade quadmix"
        )
    return document
