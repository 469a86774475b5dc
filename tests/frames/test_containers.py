"""These tests check that every kind of frame and column is read alike."""

import decimal
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from frames.designs import (
    ONES,
    ROWS,
    assert_same_model,
    fixed,
    ids_of,
    names,
    quick_fit,
    sample_columns,
    with_value,
)
from numpy.testing import assert_allclose, assert_array_equal

import quadmix as qm

UNIT_VARIANCES = {"sigma": 1, "sd[Intercept]": 1}


@pytest.fixture
def data():
    return sample_columns()


CONTAINERS = {
    "lists": lambda columns: columns,
    "pandas": pd.DataFrame,
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "arrow": lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
    "narrow": lambda columns: pd.DataFrame(columns).astype({"x": "float32", "n": "Int8"}),
    "categories": lambda columns: pd.DataFrame(columns).astype(
        {"arm": "category", "g": "category"}
    ),
    "dictionary": lambda columns: pa.table(
        columns | {"arm": pa.array(columns["arm"]).dictionary_encode()}
    ).to_pandas(types_mapper=pd.ArrowDtype),
    "repeated index": lambda columns: pd.DataFrame(columns, index=["r"] * ROWS),
    "polars": pl.DataFrame,
    "polars types": lambda columns: pl.DataFrame(columns).cast(
        {"arm": pl.Categorical, "x": pl.Decimal(10, 3), "n": pl.UInt8, "g": pl.Int128}
    ),
    "table": pa.table,
    "table types": lambda columns: pa.table(
        columns
        | {
            "arm": pa.array(columns["arm"]).dictionary_encode(),
            "x": pa.array(columns["x"]).cast(pa.decimal64(10, 3)),
            "n": pa.array(columns["n"], pa.uint8()),
            "sex": pa.array(columns["sex"], pa.string_view()),
        }
    ),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("missing", [None, "y", "x", "n", "flag", "arm", "g", "sex"])
def test_every_container_gives_the_same_design(data, container, missing):
    columns = {name: values.tolist() for name, values in data.items()}
    if missing:
        columns[missing][3] = None
    found = fixed("scale(x) + I(n^4) + flag + arm", CONTAINERS[container](columns))
    rows = np.delete(np.arange(ROWS), [] if missing in (None, "sex") else [3])
    y, x, n, flag, arm, g = (data[name][rows] for name in ("y", "x", "n", "flag", "arm", "g"))
    assert_array_equal(used_rows(found), rows)
    assert found.n_dropped == ROWS - len(rows)
    assert tuple(found.coef) == ("Intercept", "scale(x)", "I(n^4)", "flag", "arm[T.b]", "arm[T.c]")
    scaled = (x - x.mean()) / x.std(ddof=1)
    design = np.c_[ONES[rows], scaled, n**4, flag, arm == "b", arm == "c"]
    assert_same_model(found, qm.Outcome(y, design, None, g, family="gaussian"))
    assert_array_equal(ids_of(found), np.unique(g))


def test_an_arrow_table_gives_the_fit_and_the_predictions_of_pandas(data):
    frame = pd.DataFrame(data).astype({"arm": pd.CategoricalDtype(["c", "a", "b"], ordered=True)})
    whole = pa.table(frame)
    whole = whole.set_column(5, "sex", whole["sex"].cast(pa.string_view()))
    table = pa.concat_tables([whole[:25], whole[25:]])  # Each column now has two chunks.
    formula = "y ~ ns(x, df=2) + arm + sex + flag + (1 | g)"
    found, expected = (qm.fit(formula, rows, family="bernoulli") for rows in (table, frame))
    assert (found.loglik, found.estimates) == (expected.loglik, expected.estimates)
    assert_array_equal(found.predict(table[:9]), expected.predict(frame[:9]))
    assert_array_equal(found.predict(table[:9], table), expected.predict(frame[:9], frame))


def used_rows(fit):
    return np.flatnonzero(~np.isnan(fit.fitted()))


@pytest.mark.parametrize("value", [np.nan, pd.NA, pd.NaT, decimal.Decimal("NaN")])
def test_every_spelling_of_missing(data, value):
    data |= {"n": with_value(data["n"], 0, value), "sex": with_value(data["sex"], 1, value)}
    options = {"weights": "n", "weighting": "row", "zero_formula": "~ sex"}
    assert used_rows(fixed("x", data, family="zero_inflated_poisson", **options))[0] == 2


def test_nan_is_missing_where_it_differs_from_null(data):
    data["x"][0] = np.nan
    table = pa.table(data)
    for rows in (pl.DataFrame(data), table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert fixed("x", rows).n_dropped == 1


def test_integer_levels_keep_their_names_beside_a_nan(data):
    data["n"] = np.array(with_value(data["n"] % 2, 0, np.nan))
    assert names("C(n)", data) == ("Intercept", "C(n)[T.1]")


@pytest.mark.parametrize(
    ("blocked", "frame"), [("polars", "dict"), ("pyarrow", "__import__('polars').DataFrame")]
)
def test_optional_packages_are_not_needed(blocked, frame):
    script = f"""
import sys
sys.modules[{blocked!r}] = None
import quadmix as qm
data = {frame}(dict(y=[True, False, None], a=["p", "q", "p"], g=["u", "v", "u"]))
held = {{"Intercept": 1, "a[T.q]": 2, "sd[Intercept]": 1}}
fit = qm.fit("y ~ a + (1 | g)", data, family="bernoulli", fixed=held)
print(fit.n_dropped, fit.predict(data, kind="link", effects="zero").round(9).tolist())
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.strip() == "1 [1.0, 3.0, 1.0]"


@pytest.mark.parametrize(
    ("y", "codes", "levels", "ordered"),
    [
        ([2, 0, 1], [2, 0, 1], (0, 1, 2), True),
        ([True, False, True], [1, 0, 1], (False, True), True),
        ([True, True, True], [1, 1, 1], (False, True), True),
        (["yes", "no", "yes"], [1, 0, 1], ("no", "yes"), False),
        (pd.Categorical(["lo", "hi", "lo"], ["lo", "mid", "hi"]), [0, 1, 0], ("lo", "hi"), True),
        (pd.Categorical(["lo", "hi", "lo"]), [1, 0, 1], ("hi", "lo"), False),
        (pd.Categorical(["a", "b", "a"], ordered=True), [0, 1, 0], ("a", "b"), True),
        (pd.Categorical([5, 1, 3]), [2, 0, 1], (1, 3, 5), True),
        (pl.Series(["lo", "hi", "lo"], dtype=pl.Enum(["lo", "hi"])), [0, 1, 0], ("lo", "hi"), True),
    ],
)
def test_responses(y, codes, levels, ordered):
    family = "bernoulli" if len(levels) == 2 else "ordinal"
    data = {"y": y, "x": [0.1, 0.7, -0.4], "g": [1, 1, 2]}
    found, expected = (
        fixed("0 + offset(x)", rows, family=family, fixed={"sd[Intercept]": 1})
        for rows in (data, data | {"y": codes})
    )
    assert (found.levels(), found.loglik) == (levels, expected.loglik)
    if not ordered:
        with pytest.raises(ValueError, match="order of the categories of y is unknown"):
            fixed("1", data, family="ordinal")
    elif len(set(codes)) > 1:
        assert fixed("1", data, family="ordinal").levels() == levels


@pytest.mark.parametrize(
    "make",
    [
        list,
        pd.array,
        pl.Series,
        lambda ids: pa.chunked_array([ids]),
        lambda ids: pd.Categorical(ids, [ids[0], 7, ids[1]]),
    ],
)
def test_long_integer_ids_stay_exact(make):
    ids = [2**60 + 1, 2**60, None, 2**60 + 1]
    found = fixed("0", {"y": [1, -1, 0, 2], "g": make(ids)}, fixed=UNIT_VARIANCES)
    assert ids_of(found).dtype == np.int64
    assert ids_of(found).tolist() == [2**60, 2**60 + 1]
    assert_allclose(found.random_effects()["mean", "Intercept"], [-1 / 2, 3 / 3])


def test_ids_beyond_64_bits_stay_apart():
    ids = [-1, 2**63, 2**63 + 1]
    assert ids_of(fixed("0", {"y": [0, 1, 0], "g": ids}, fixed=UNIT_VARIANCES)).tolist() == ids


def test_a_combined_grouping_has_tuples_for_ids(data):
    found = quick_fit("y ~ (1 | arm:g) + (0 + x | g:arm)", data)
    pairs = list(zip(data["arm"].tolist(), data["g"].tolist(), strict=True))
    assert ids_of(found).tolist() == sorted(set(pairs))
    codes, effects = [sorted(pairs).index(pair) for pair in pairs], np.c_[ONES, data["x"]]
    assert_same_model(found, qm.Outcome(data["y"], ONES, effects, codes, family="gaussian"))
