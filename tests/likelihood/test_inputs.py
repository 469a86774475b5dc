"""Data as users have it gives the result of clean data; bad input is refused by name."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracles import KERNELS, random_clusters

import quadmix as qm

DATA = random_clusters(np.random.default_rng(0), "bernoulli", "logit", 9, 2, most_rows=6)
DATA["eta"], DATA["z"] = (np.float64(np.float32(DATA[name])) for name in ("eta", "z"))
ROWS = len(DATA["y"])
CLEAN = qm.marginal_loglik(**DATA).per_cluster


def with_entry(name, row, value, dtype=float):
    array = DATA[name].astype(dtype)
    array[row] = value
    return {name: array}


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    """It starts at an odd address, which the sanitizer would catch compiled code reading."""
    return np.frombuffer(b" " + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(("family", "link"), KERNELS)
def test_the_order_of_rows_does_not_matter(family, link):
    rng = np.random.default_rng(1)
    data = random_clusters(rng, family, link, 40, 2)
    order = rng.permutation(len(data["y"]))
    by_row = {"y", "eta", "z", "groups", "trials", "zero_probability"} & data.keys()
    shuffled = qm.marginal_loglik(**data | {name: data[name][order] for name in by_row}, order=5)
    np.testing.assert_allclose(
        shuffled.per_cluster, qm.marginal_loglik(**data, order=5).per_cluster, rtol=1e-9
    )


@pytest.mark.parametrize(
    "rename",
    [
        lambda g: g * 10**17 - 2**62,
        lambda g: g.astype(np.uint64) + 2**63,
        lambda g: g.astype(np.int8) - 4,
        lambda g: g / 4,
        lambda g: [f"id {k}" for k in g],
        lambda g: g.astype(str),
        lambda g: g.astype("S"),
        lambda g: g.astype(np.dtypes.StringDType()),
        lambda g: [("site", int(k)) for k in g],
        lambda g: [10**30 + int(k) for k in g],
        lambda g: np.datetime64("2020-01-01") + g,
        lambda g: [datetime.date(2020, 1, 1 + k) for k in g],
        lambda g: pd.Series(g, dtype="Int64"),
        lambda g: pd.Series(g.astype(str), dtype="string[pyarrow]"),
        lambda g: pd.Categorical(g.astype(str), categories=list("9876543210")),
        lambda g: pl.Series(g.astype(str)),
    ],
)
def test_ids_of_any_type(rename):
    order = np.random.default_rng(2).permutation(ROWS)
    shuffled = {name: DATA[name][order] for name in ("y", "eta", "z")}
    found = qm.marginal_loglik(**DATA | shuffled | {"groups": rename(DATA["groups"][order])})
    np.testing.assert_allclose(found.per_cluster, CLEAN, rtol=1e-12)
    assert list(found.groups) == list(rename(np.arange(9)))


@pytest.mark.parametrize(
    "convert",
    [
        np.float32,
        np.ndarray.tolist,
        np.asfortranarray,
        np.ma.masked_invalid,
        read_only,
        unaligned,
        lambda a: a.astype(">f8"),
        lambda a: a.astype(object),
        lambda a: np.repeat(a, 2, axis=0)[::2],
        lambda a: a[::-1].copy()[::-1],
        lambda a: np.vectorize(lambda v: decimal.Decimal(float(v)))(a),
        lambda a: pd.DataFrame(a).astype("Float64"),
        lambda a: pd.DataFrame(a).astype("float64[pyarrow]"),
        lambda a: pl.DataFrame(a.reshape(ROWS, -1)),
    ],
)
def test_numbers_in_any_container(convert):
    found = qm.marginal_loglik(**DATA | {name: convert(DATA[name]) for name in ("y", "eta", "z")})
    assert np.array_equal(found.per_cluster, CLEAN)


def test_unaligned_ids_and_columns():
    found = qm.marginal_loglik(**DATA | {"groups": unaligned(DATA["groups"])})
    assert np.array_equal(found.per_cluster, CLEAN)
    columns = {name: DATA[name] for name in ("y", "eta", "groups")}
    frame = pd.DataFrame({name: unaligned(each) for name, each in columns.items()}, copy=False)
    assert not frame["groups"].to_numpy().flags.aligned
    found, expected = (
        qm.fit("eta ~ y + (1 | groups)", data, family="gaussian") for data in (frame, columns)
    )
    assert found.estimates == expected.estimates


def test_counts_and_trials_with_rounding_error():
    binomial = DATA | {"family": "binomial"}
    rounded = {"y": DATA["y"] + 0.3 - 0.1 - 0.2, "trials": 0.3 / 0.1}
    found, expected = (qm.marginal_loglik(**binomial | each) for each in (rounded, {"trials": 3}))
    assert np.array_equal(found.per_cluster, expected.per_cluster)
    assert qm.Conditional("binomial", trials=0.3 / 0.1).supports[0].tolist() == [0, 1, 2, 3]


def test_boolean_responses():
    for y in (DATA["y"] == 1, pd.array(DATA["y"] == 1, dtype="boolean")):
        assert np.array_equal(qm.marginal_loglik(**DATA | {"y": y}).per_cluster, CLEAN)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"eta": DATA["eta"][1:]}, "eta has shape"),
        ({"z": DATA["z"].T}, "z has shape"),
        ({"groups": DATA["groups"][1:]}, "groups has shape"),
        ({"y": DATA["z"]}, "y has shape"),
        ({"y": [], "eta": []}, "at least one row"),
        ({"cov": np.eye(3)}, "2 by 2"),
        ({"cov": 1.0}, "2 by 2"),
        (with_entry("eta", 4, np.nan), "eta is nan in row 4"),
        (with_entry("z", (5, 1), np.inf), "z is inf in row 5, column 1"),
        (with_entry("y", 3, pd.NA, object), "y is nan in row 3"),
        ({"y": np.ma.masked_equal(DATA["y"], 1)}, "y is nan"),
        (with_entry("y", 2, 2), "y is 2.0 in row 2, but a bernoulli"),
        (with_entry("y", 2, 0.5) | {"family": "poisson", "link": None}, "row 2.*whole number"),
        ({"family": "binomial", "trials": 0}, "cannot exceed"),
        ({"family": "binomial", "trials": 2.5}, "trials is 2.5"),
        ({"family": "gamma", "link": None, "dispersion": 1}, "positive"),
        ({"family": "beta", "dispersion": 1}, "strictly between"),
        ({"family": "ordinal", "thresholds": [0]}, "1, 2, 3"),
        ({"family": "ordinal", "thresholds": [0], "y": DATA["y"] + 2}, "only 2 categories"),
        ({"family": "ordinal", "thresholds": [1, 0], "y": DATA["y"] + 1}, "above the one before"),
        (with_entry("groups", 6, np.nan), "groups is nan in row 6"),
        (with_entry("groups", 6, None, object), "groups is None in row 6"),
        ({"groups": ["a"] * (ROWS - 1) + [np.nan]}, "needs a cluster id"),
        ({"groups": pd.array(["a"] * (ROWS - 1) + [None])}, "needs a cluster id"),
        (with_entry("groups", 1, "NaT", "datetime64[D]"), "groups is NaT in row 1"),
        ({"cov": [[1, 0.5], [0, 1]]}, "not symmetric"),
        ({"cov": [[1, 2], [2, 1]]}, "semidefinite"),
        ({"family": "logistic"}, "family must be one of"),
        ({"link": "log"}, "link, for the bernoulli family"),
        ({"trials": 1}, "bernoulli family has no trials"),
        ({"dispersion": 1.0}, "bernoulli family has no dispersion"),
        ({"thresholds": [0]}, "has no thresholds"),
        ({"zero_probability": 0.1}, "has no zero_probability"),
        ({"family": "binomial"}, "needs trials"),
        ({"family": "gaussian", "link": None}, r"needs dispersion \(its sigma\)"),
        ({"family": "gaussian", "link": None, "dispersion": 0}, "dispersion must be between"),
        ({"family": "zero_inflated_poisson", "link": None, "zero_probability": 1}, "below 1"),
        ({"order": 0}, "order must be at least 1"),
        ({"order": "high"}, "'auto' or an integer"),
        ({"order": 10**9}, "past the limit"),
        ({"z": np.ones((ROWS, 6)), "cov": np.eye(6), "order": 26}, "highest order is 25"),
        ({"z": np.ones((ROWS, 25)), "cov": np.eye(25), "order": 1}, "limit is 24"),
        ({"z": np.ones((ROWS, 65)), "cov": np.eye(65)}, "limit is 64"),
        ({"adaptive": False}, "needs an integer order"),
        ({"tol": 0}, "tol must be between"),
        ({"tol": np.nan}, "tol must be between"),
        ({"workers": -1}, "workers must be at least 1"),
        ({"z": DATA["z"] * 1e200, "cov": 1e300 * np.eye(2)}, "overflows"),
    ],
)
def test_bad_values(change, message):
    with pytest.raises(ValueError, match=message):
        qm.marginal_loglik(**DATA | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": DATA["y"].astype(str)}, "y holds <U"),
        (with_entry("eta", 3, "1,5", object), "eta holds '1,5' in row 3"),
        ({"eta": DATA["eta"] + 0j}, "complex"),
        ({"groups": [1, "1"] + [2] * (ROWS - 2)}, "int and str"),
        ({"order": 5.0}, "order must be an integer"),
        ({"adaptive": "no", "order": 5}, "True or False"),
        ({"family": "gaussian", "link": None, "dispersion": [1, 2]}, "one number"),
    ],
)
def test_bad_types(change, message):
    with pytest.raises(TypeError, match=message):
        qm.marginal_loglik(**DATA | change)
