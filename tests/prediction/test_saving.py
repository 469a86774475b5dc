"""Saved and pickled fits, and fits shared between threads."""

import copy
import json
import os
import pickle
import re
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, reduce
from operator import getitem

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from prediction.trials import PATIENTS, VISITS, clustered, line, pbc_fit
from saved_files import KEPT, VERSIONS, rewrite_as_javascript_would, write_with_checksum

import quadmix as qm

MODELS = {
    "gaussian": "scale(y) ~ bs(x, df=4) + cr(shift, df=3):arm + band + (scale(x) | id)",
    "binomial": "cbind(y, n - y) ~ poly(x, 2) + C(arm, ref='b') + offset(center(shift)) + (1 | id)",
    "ordinal": "y ~ x * arm + I(shift > 0) + (x || id)",
    "zero_inflated_negative_binomial": "y ~ C(visit) + offset(shift) + (1 | id)",
    "bernoulli": "I(y > 0) ~ 0 + (1 | arm:id)",
}


@cache
def fitted(family):
    data = clustered(family, "logit", clusters=40)
    data = data.assign(arm=["a", "b"] * 100, band=pd.cut(data["shift"], 3), visit=data.index % 3)
    data["id"] = "secret-" + data["id"]
    zero = {"zero_formula": "~ scale(x)"} if family.startswith("zero") else {}
    return qm.fit(MODELS[family], data, family=family, workers=1, **zero), data


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.json"


def kept(version):
    return json.loads((KEPT / f"version_{version}.json").read_text())


def reloaded(fit, path):
    fit.save(path)
    return qm.load(path)


def assert_same_answers(fit, other, new, history, **options):
    assert_array_equal(*(each.predict(new, **options) for each in (fit, other)))
    assert_array_equal(*(each.predict(new, history, **options) for each in (fit, other)))
    assert_array_equal(
        *(each.predict_interval(new[:3], history, **options) for each in (fit, other))
    )
    assert str(other.summary()) == str(fit.summary())
    assert_array_equal(other.cov, fit.cov)


@pytest.mark.parametrize("family", MODELS)
def test_a_reloaded_or_unpickled_fit_predicts_bit_for_bit(family, path):
    fit, data = fitted(family)
    for other in (reloaded(fit, path), pickle.loads(pickle.dumps(fit))):
        assert_same_answers(fit, other, data[:20], data[10:])
        assert_array_equal(*(each.simulate(data[:9], data, rng=0) for each in (fit, other)))
    assert_array_equal(other.fitted(), fit.fitted())
    assert_allclose(qm.load(path).predict(data, data), fit.fitted(), rtol=1e-6, atol=1e-6)
    first = path.read_bytes()
    qm.load(path).save(path)
    assert path.read_bytes() == first
    rewrite_as_javascript_would(path)
    assert_same_answers(fit, qm.load(path), data[:20], data[10:])


def test_labels_of_every_type_survive_another_json_writer(path):
    data = clustered("gaussian", clusters=40)
    labels = {"long": [2**60 + 1, 2**60 + 2], "part": [0.5, 2.0, 1e300], "text": ["1", "ü", "nan"]}
    data = data.assign(**{name: (own * 200)[:200] for name, own in labels.items()})
    data["text"] = data["text"].sample(frac=1, random_state=0).to_numpy()
    fit = qm.fit("y ~ C(long) + C(part) + C(text) + C(x > 0) + (1 | id)", data, family="gaussian")
    fit.save(path)
    rewrite_as_javascript_would(path)
    assert_same_answers(fit, qm.load(path), data[:20], data[10:])


def test_the_present_version_has_kept_files(path):
    fitted("ordinal")[0].save(path)
    assert json.loads(path.read_text())["version"] == VERSIONS[-1]


@pytest.mark.parametrize("family", ["weibull", "spline_hazard"])
@pytest.mark.parametrize("association", ["loadings", "current_value"])
def test_joint_fits_too(family, association, path):
    fit = pbc_fit(family, association)
    for other in (reloaded(fit, path), pickle.loads(pickle.dumps(fit))):
        assert_same_answers(fit, other, PATIENTS[:5], VISITS, submodel="event")
    held = {"outcome.year": 0.1}
    assert other.sensitivity(held).fits[0].loglik == fit.sensitivity(held).fits[0].loglik


def test_fits_to_arrays_need_no_data_frame_library(path):
    data = clustered("poisson")
    model = qm.Model(qm.Outcome(data["y"], line(data["x"]), None, data["id"], family="poisson"))
    fit = pickle.loads(pickle.dumps(model)).fit(order=3, fixed={"x2": 0.5})
    assert fit.loglik == model.fit(order=3, fixed={"x2": 0.5}).loglik
    fit.save(path)
    script = (
        "import sys, quadmix as qm; fit = qm.load(sys.argv[1]); fit.save(sys.argv[1]);"
        "print(fit.predict(qm.Rows([1, 2]))[0], {'pandas', 'formulaic'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert output.split() == [str(fit.predict(qm.Rows([1, 2]))[0]), "set()"]
    with pytest.raises(ValueError, match="needs the training data"):
        qm.load(path).fitted()


def test_the_file_has_no_row_and_no_id(path):
    fit, data = fitted("binomial")
    fit.save(path)
    text = path.read_text()
    assert "secret" not in text
    assert not any(repr(value)[:10] in text for value in [*data["x"], *data["shift"]])
    larger = pd.concat([data.assign(id=data["id"] + str(k)) for k in range(20)])
    qm.fit(MODELS["binomial"], larger, family="binomial").save(path)
    assert path.stat().st_size < 1.05 * len(text)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_kept_file_of_each_version(version):
    fit = qm.load(KEPT / f"version_{version}.json")
    expected = json.loads((KEPT / f"expected_{version}.json").read_text())
    for name, values in expected["predictions"].items():
        found = fit.predict(expected["new"], expected["history"], submodel=name)
        assert_allclose(found, values, rtol=0, atol=1e-6)
    assert fit.se == pytest.approx(expected["se"], rel=1e-9)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    fitted("ordinal")[0].save(path)
    before = path.read_bytes()

    def full_disk(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        fitted("binomial")[0].save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:-40], "cut short"),
        (lambda text: "", "cut short"),
        (lambda text: "[" * 100_000, "cut short"),
        (lambda text: "id,y\n1,2\n", "not from Fit.save"),
        (lambda text: "[1, 2]", "not a fit that quadmix saved"),
        (lambda text: '{"format": "other"}', "not a fit that quadmix saved"),
        (lambda text: re.sub('"version": .', '"version": 99', text), "version 99.*upgrade"),
        (lambda text: text.replace('"passes": ', '"passes": 1'), "checksum"),
        (lambda text: text.replace("sha256", "sha"), "damaged"),
        (lambda text: text + " " * 10**6, "larger than the limit"),
    ],
)
@pytest.mark.parametrize("version", VERSIONS)
def test_bad_files_are_explained(version, edit, message, path, monkeypatch):
    monkeypatch.setattr("quadmix.serialization.files.MAX_FILE_BYTES", 10**6)
    path.write_text(edit((KEPT / f"version_{version}.json").read_text()))
    with pytest.raises(ValueError, match=message):
        qm.load(path)


@pytest.mark.parametrize(("version", "key"), [(1, "formulas"), (2, "submodels")])
def test_a_formula_in_a_file_is_never_run(version, key, path):
    document, marker = kept(version), path.with_name("ran")
    formula = f"y ~ I(open({marker.as_posix()!r}, 'w')) + (1 | id)"
    document["content"][key]["outcome"]["formula"] = formula
    write_with_checksum(document, path)
    with pytest.raises(ValueError, match=r"open\(\) is not one of the functions"):
        qm.load(path)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        ("record.findings.vector", {"$array": [[2], [1, 2]]}),
        ("record.schema.inner_effects", 2),
        ("record.schema.outcomes.1.1.time_rule.nodes", 10**9),
        ("record.schema.outcomes.1.1.categories", 10**9),
        ("formulas.outcome.encoder.levels", {}),
        ("formulas.outcome.encoder.states", {}),
        ("formulas.outcome.encoder.states.$pairs.0.1", {}),
        ("formulas.outcome.encoder.x.1.0.1", 7),
        ("formulas.event.levels", [["year"]]),
        ("parameters.sd[Intercept].covariance_root", [1.0]),
        ("parameters.sd[Intercept].unconstrained", "inf"),
        ("model.random_terms.0.grouping", 1),
        ("model.random_terms.0.effects", [0, 5]),
        ("model.random_terms.0.covariance", "banded"),
        ("model.outcomes.1.time_rule.nodes", 10**9),
        ("model.outcomes.1.time_rule", None),
        ("model.outcomes.1.categories", 10**9),
        ("model.outcomes.1.associations.0.source", "event"),
        ("fit.rows", [1]),
        ("submodels.outcome.levels", {}),
        ("submodels.outcome.transforms", {}),
        ("submodels.outcome.matrices.mean.1.0.position", 7),
        ("submodels.outcome.matrices.mean.1.0.expression", "bili"),
        ("submodels.outcome.matrices.effects", [[]]),
        ("submodels.event.groupings", [["year"]]),
    ],
)
def test_content_that_does_not_hang_together_is_refused_on_loading(keys, value, path):
    document = kept(1 if keys.startswith(("record", "formulas")) else 2)
    *parents, last = (int(key) if key.isdigit() else key for key in keys.split("."))
    reduce(getitem, parents, document["content"])[last] = value
    write_with_checksum(document, path)
    with pytest.raises(ValueError, match="is damaged"):
        qm.load(path)


def places_in(value):
    keys = value if isinstance(value, dict) else range(len(value) * isinstance(value, list))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list) and key not in ("$array", "covariance_root"):
            yield from places_in(value[key])


def mutate(document, rng):
    document = copy.deepcopy(document)
    places = list(places_in(document["content"]))
    parent, key = places[rng.integers(len(places))]
    values = [None, -1, 0, 1, 3, 10**9, 0.5, 1e308, True, "", "year", [], {}, [[]], [7] * 3]
    values += ["nan", {"$float": "nan"}, {"$array": [[2], [1, 2]]}]
    if key == "unconstrained":  # An SD of 1e9 is a valid model, which takes the largest grid.
        values[values.index(10**9)] = 30
    if rng.random() < 0.2:
        del parent[key]
    else:
        parent[key] = values[rng.integers(len(values))]
    return document


@pytest.mark.parametrize("version", VERSIONS)
def test_edited_files_with_a_good_checksum_work_or_are_refused(version, path):
    document, rng = kept(version), np.random.default_rng(0)
    rows, refused = json.loads((KEPT / "expected_1.json").read_text()), 0
    for _ in range(400):
        write_with_checksum(mutate(document, rng), path)
        try:
            fit = qm.load(path)
        except ValueError:
            refused += 1
            continue
        with suppress(ValueError, TypeError), warnings.catch_warnings(action="ignore"):
            assert fit.predict(rows["new"], rows["history"], submodel="event").shape == (2,)
    assert refused > 200


def test_many_threads_share_one_fit():
    fit, ids = qm.load(KEPT / "version_1.json"), range(1, 41)
    patients, visits = PATIENTS.assign(arm="drug"), VISITS.assign(arm="drug")

    def score(person):
        new, history = (table[table["id"] == person] for table in (patients, visits))
        return fit.predict(new.assign(years=16.0), history, submodel="event")

    with ThreadPoolExecutor(8) as pool:
        assert_array_equal(list(pool.map(score, ids)), list(map(score, ids)))
