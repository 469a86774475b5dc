"""Editing saved fits as another program would, from the manual's description of the format."""

import hashlib
import json

from oracles import ROOT

KEPT = ROOT / "tests" / "saved"
VERSIONS = sorted(int(path.stem.removeprefix("version_")) for path in KEPT.glob("version_*.json"))


def map_numbers(value, function):
    if isinstance(value, dict):
        return {key: map_numbers(item, function) for key, item in value.items()}
    if isinstance(value, list):
        return [map_numbers(item, function) for item in value]
    return function(value) if type(value) in (int, float) else value


def write_with_checksum(document, path):
    content = document["content"]
    if document["version"] > 1:
        content = map_numbers(content, lambda number: float(number) + 0.0)
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    path.write_text(json.dumps(document | {"sha256": digest}))


def rewrite_as_javascript_would(path):
    """Whole numbers lose their decimal point, all become doubles, and keys change their order."""

    def respelt(number):
        return int(float(number)) if float(number).is_integer() and abs(number) < 1e21 else number

    document = map_numbers(json.loads(path.read_text()), respelt)
    text = json.dumps(document, sort_keys=True, indent=2, ensure_ascii=False)
    path.write_text(text, encoding="utf-8")
