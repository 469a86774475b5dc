"""The rules of docs/architecture.md that can be read off the source."""

import ast
import re
from collections import Counter

import pytest
from family_oracles import ORACLES
from oracles import ROOT

SOURCE = ROOT / "src" / "quadmix"
TREES = {
    path.relative_to(SOURCE).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
    for path in sorted(SOURCE.rglob("*.py"))
}


def nodes(kind, inside="", outside=()):
    for name, tree in TREES.items():
        if name.startswith(inside) and not name.startswith(outside):
            yield from ((name, node) for node in ast.walk(tree) if isinstance(node, kind))


def test_nothing_outside_the_families_tests_for_one():
    names = {*ORACLES, "weibull", "hazard", "spline_hazard", "theta", "sigma", "phi", "shape"}
    found = [
        (name, node.lineno)
        for name, node in nodes(ast.Compare, outside=("families/",))
        if any(isinstance(part, ast.Constant) and part.value in names for part in ast.walk(node))
    ]
    assert found == []


def test_estimation_reads_no_private_attribute_of_another_object():
    own_kind = "self", "square", "detour"  # The last two are other instances of the same class.
    found = [
        (name, node.attr)
        for name, node in nodes(ast.Attribute, inside="estimation/")
        if re.match("_[a-z]", node.attr) and ast.unparse(node.value) not in own_kind
    ]
    assert found == []


def test_no_class_name_has_two_meanings():
    counts = Counter(node.name for _, node in nodes(ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


@pytest.mark.parametrize("kind", [ast.Module, ast.ClassDef])
def test_each_module_and_class_says_what_it_is(kind):
    silent = [
        (name, getattr(node, "name", ""))
        for name, node in nodes(kind)
        if not re.fullmatch(r"[A-Z].* .*\.", (ast.get_docstring(node) or "").partition("\n")[0])
    ]
    assert silent == []
