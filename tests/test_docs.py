"""The examples in the manual, the docstrings and examples/ run, and print what they show."""

import doctest
import os
import pkgutil
import re
import subprocess
import sys
from importlib import import_module

import pytest
from oracles import ROOT

import quadmix

FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Importing a build of the engine that the processor lacks would end the process.
MODULES = [
    module.name
    for module in pkgutil.walk_packages(quadmix.__path__, "quadmix.")
    if not module.name.startswith("quadmix._core.")
]
os.environ["MPLBACKEND"] = "agg"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    text = page.read_text(encoding="utf-8")
    assert "```python" not in text, "write examples as pycon blocks, which are run"
    session = "\n".join(re.findall(r"```pycon\n(.*?)```", text, re.DOTALL))
    test = doctest.DocTestParser().get_doctest(session, {}, page.name, str(page), 0)
    assert doctest.DocTestRunner(optionflags=FLAGS).run(test).failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_docstrings():
    results = [doctest.testmod(import_module(name), optionflags=FLAGS) for name in MODULES]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 20


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_example(script, tmp_path):
    command = [sys.executable, "-W", "error::RuntimeWarning", script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout
