"""Fits that a release saved open whole, and give the answers that they gave then."""

import json

import pytest
from numpy.testing import assert_allclose
from saved_files import KEPT, rewrite_as_javascript_would

import quadmix as qm

EXPECTED = {
    path.parent.name: json.loads(path.read_text()) for path in sorted(KEPT.glob("*/expected.json"))
}
SAMPLED = {"crossed", "three_levels"}  # Their posteriors come from draws, which may change.


def arguments(tables, expected, request):
    if "rows" in expected:
        return qm.Rows(**expected["rows"]), qm.Rows(**expected["rows"], y=expected["y"]), None
    history = {name: tables["history"][table] for name, table in request["history"].items()}
    return tables["new"][request["new"]], history.get("", history), request["submodel"] or None


@pytest.mark.parametrize(
    ("folder", "name"), [(folder, name) for folder, own in EXPECTED.items() for name in own["fits"]]
)
def test_a_kept_file_as_it_is_and_saved_again(folder, name, tmp_path):
    fit, path = qm.load(KEPT / folder / f"{name}.json"), tmp_path / "fit.json"
    fit.save(path)
    rewrite_as_javascript_would(path)
    for each in (fit, again := qm.load(path)):
        assert_answers(each, EXPECTED[folder], EXPECTED[folder]["fits"][name], name in SAMPLED)
    assert str(again.summary()) == str(fit.summary())


def assert_answers(fit, tables, expected, is_sampled):
    assert (fit.loglik, fit.converged) == (expected["loglik"], expected["converged"])
    assert list(fit.boundary) == expected["boundary"]
    assert fit.estimates == pytest.approx(expected["estimates"], rel=1e-9, nan_ok=True)
    assert fit.se == pytest.approx(expected["se"], rel=1e-9, nan_ok=True)
    for request in expected["requests"]:
        new, history, submodel = arguments(tables, expected, request)
        close = {"rtol": 1e-6, "atol": 1e-6}
        assert_allclose(fit.predict(new, submodel=submodel), request["population"], **close)
        given = fit.predict(new, history, submodel=submodel)
        assert_allclose(given, request["given"], **({"rtol": 0.03} if is_sampled else close))
        if fit.converged:
            found = fit.predict_interval(new, submodel=submodel).sd
            assert_allclose(found, request["sd"], rtol=1e-3, atol=1e-6)
