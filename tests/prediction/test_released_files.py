"""Fits that a release saved open whole, and give the answers that they gave then."""

import json

import pytest
from numpy.testing import assert_allclose
from oracles import ROOT

import quadmix as qm

FOLDER = ROOT / "tests" / "saved" / "kinds_1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def arguments(expected, request):
    if "rows" in expected:
        return qm.Rows(**expected["rows"]), qm.Rows(**expected["rows"], y=expected["y"]), None
    history = {name: EXPECTED["history"][table] for name, table in request["history"].items()}
    return EXPECTED["new"][request["new"]], history.get("", history), request["submodel"] or None


@pytest.mark.parametrize("name", EXPECTED["fits"])
def test_a_version_1_file(name):
    fit, expected = qm.load(FOLDER / f"{name}.json"), EXPECTED["fits"][name]
    assert (fit.loglik, fit.converged) == (expected["loglik"], expected["converged"])
    assert list(fit.boundary) == expected["boundary"]
    assert fit.estimates == pytest.approx(expected["estimates"], rel=1e-9, nan_ok=True)
    assert fit.se == pytest.approx(expected["se"], rel=1e-9, nan_ok=True)
    for request in expected["requests"]:
        new, history, submodel = arguments(expected, request)
        close = {"rtol": 1e-6, "atol": 1e-6}
        assert_allclose(fit.predict(new, submodel=submodel), request["population"], **close)
        assert_allclose(fit.predict(new, history, submodel=submodel), request["given"], **close)
        if fit.converged:
            found = fit.predict_interval(new, submodel=submodel).sd
            assert_allclose(found, request["sd"], rtol=1e-3, atol=1e-6)
