"""These tests compare the designs of formulas with matrices that are written out."""

import datetime
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from frames.designs import (
    ONES,
    ROWS,
    assert_same_model,
    fixed,
    fixed_columns,
    ids_of,
    link,
    names,
    quick_fit,
    sample_columns,
    with_value,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline, CubicSpline
from scipy.linalg import block_diag

import quadmix as qm


@pytest.fixture
def data():
    return sample_columns()


def assert_columns(matrix, *columns):
    assert_allclose(matrix, np.column_stack(columns).astype(float), rtol=1e-12, atol=1e-12)


def assert_same_span(matrix, expected):
    rank = np.linalg.matrix_rank
    assert matrix.shape[1] == rank(matrix) == rank(expected) == rank(np.hstack([matrix, expected]))


def test_every_part_of_a_design(data):
    formula = "cbind(y, n - y) ~ x * flag + offset(log(n)) + offset(x / 50) + (x | g)"
    y, x, n, flag, g = (data[name] for name in ("y", "x", "n", "flag", "g"))
    found = quick_fit(formula, data, "binomial", weights="n", weighting="row")
    assert tuple(found.coef) == ("Intercept", "x", "flag", "x:flag")
    assert (found.effect_names, found.n_dropped) == (("Intercept", "x"), 0)
    assert "cor[Intercept, x]" in found.names
    assert "cbind(y, n - y)" in str(found.summary())
    assert_array_equal(ids_of(found), np.unique(g))
    design, effects = np.c_[ONES, x, flag, x * flag], np.c_[ONES, x]
    parts = {"trials": n, "offset": np.log(n) + x / 50, "weights": n}
    assert_same_model(found, qm.Outcome(y, design, effects, g, family="binomial", **parts))


def test_the_design_of_the_zero_probability(data):
    family = "zero_inflated_poisson"
    found = fixed("1", data, family=family, zero_formula="~ sex")
    assert found.names[1:3] == ("zero[Intercept]", "zero[sex[T.m]]")
    zero_x = np.c_[ONES, data["sex"] == "m"]
    assert_same_model(
        found, qm.Outcome(data["y"], ONES, None, data["g"], family=family, zero_x=zero_x)
    )


def test_a_fit_shares_no_memory_with_the_data(data):
    found = quick_fit(
        "x ~ 0 + offset(x) + (0 + x | g)", data, weights="x", weighting="row", fixed={"sigma": 1}
    )
    assert found.coef == {}
    before = found.fitted(), found.random_effects()
    data["x"][:] = 1
    assert_array_equal(found.fitted(), before[0])
    assert_array_equal(found.random_effects(), before[1])


@pytest.mark.parametrize(
    ("random", "blocks"),
    [
        ("(x || g)", [1, 1]),
        ("(1 | g) + (0 + x | g)", [1, 1]),
        ("(arm | g) + (0 + x + n || g)", [3, 1, 1]),
    ],
)
def test_only_effects_in_one_block_are_correlated(data, random, blocks):
    found = quick_fit(f"y ~ {random}", data)
    correlated = block_diag(*(np.ones((size, size)) for size in blocks))
    assert len(found.effect_names) == len(correlated)
    pairs = (
        (found.effect_names[i], found.effect_names[j])
        for i, j in np.argwhere(np.triu(correlated, 1))
    )
    expected = {f"cor[{one}, {other}]" for one, other in pairs}
    assert {name for name in found.names if name.startswith("cor[")} == expected


def test_treatment_coding(data):
    a, b, c = (data["arm"] == level for level in "abc")
    male = data["sex"] == "m"
    assert names("arm * sex", data)[1:5] == (
        "arm[T.b]",
        "arm[T.c]",
        "sex[T.m]",
        "arm[T.b]:sex[T.m]",
    )
    assert_columns(fixed_columns("arm * sex", data), ONES, b, c, male, b & male, c & male)
    assert names("0 + arm", data) == ("arm[a]", "arm[b]", "arm[c]")
    assert_columns(fixed_columns("0 + arm + sex", data), a, b, c, male)
    assert_columns(fixed_columns("C(arm, ref='b')", data), ONES, a, c)
    assert_columns(fixed_columns("C(arm, levels=['c', 'unused', 'b', 'a'])", data), ONES, b, a)
    for terms in ("arm", "0 + arm"):  # Thresholds take the place of the intercept.
        assert_columns(fixed_columns(terms, data, family="ordinal"), b, c)
    data["arm"] = pd.Categorical(data["arm"], ["unused", "c", "a", "b"])
    assert_columns(fixed_columns("arm", data), ONES, a, b)


@pytest.mark.parametrize("seed", range(20))
def test_any_set_of_terms_has_full_rank_and_spans_its_indicators(data, seed):
    rng = np.random.default_rng(seed)
    parts = {name: data[name][:, None] == np.unique(data[name]) for name in ("arm", "sex")}
    parts["x"] = data["x"][:, None]
    terms = [rng.choice(list(parts), rng.integers(1, 4), replace=False) for _ in range(3)]
    expected = [ONES[:, None]] * (seed % 2)
    for term in terms:
        product = ONES[:, None]
        for name in term:
            product = (product[:, :, None] * parts[name][:, None, :]).reshape(ROWS, -1)
        expected.append(product)
    design = fixed_columns(" + ".join([str(seed % 2), *map(":".join, terms)]), data)
    assert_same_span(design, np.hstack(expected))


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(n^2)", lambda x, n, **_: n * n),
        ("I(-n^2 + 2 * x^-1)", lambda x, n, **_: 2 / x - n * n),
        ("I(n^30)", lambda x, n, **_: n.astype(float) ** 30),
        ("I(flag + flag)", lambda flag, **_: 2 * flag),
        ("I(x > 9 & n < 5 | n == 8)", lambda x, n, **_: (x > 9) & (n < 5) | (n == 8)),
        ("I(arm != 'b')", lambda arm, **_: arm != "b"),
        ("np.log(sqrt(x) + exp(1e-1))", lambda x, **_: np.log(x**0.5 + np.exp(0.1))),
        ("scale(x)", lambda x, **_: (x - x.mean()) / x.std(ddof=1)),
        ("I(center(x)^2)", lambda x, **_: (x - x.mean()) ** 2),
    ],
)
def test_expressions(data, term, expected):
    assert names(term, data) == ("Intercept", term)
    assert_columns(fixed_columns(term, data), ONES, expected(**data))


def test_bases(data):
    x = data["x"]
    knots = [x.min()] * 4 + [10, 30] + [x.max()] * 4
    splines = BSpline.design_matrix(x, knots, 3).toarray()
    assert_columns(fixed_columns("bs(x, knots=[10, 30])", data), ONES, splines[:, 1:])
    natural = CubicSpline(knots[3:-3], np.eye(4), bc_type="natural")(x)
    assert_same_span(fixed_columns("cr(x, knots=[10, 30])", data), natural)
    assert_same_span(fixed_columns("poly(x, 3)", data), np.vander(x, 4))
    assert_columns(fixed_columns("poly(x, 2, raw=True)", data), ONES, x, x * x)
    assert names("cr(x, df=2)", data)[1:] == ("cr(x, df=2)[1]", "cr(x, df=2)[2]")


@pytest.mark.parametrize("name", ["scale", "time", "C", "exp", "np", "I", "lambda", "`a b`"])
def test_a_column_may_be_named_like_a_function(data, name):
    x = data[name.strip("`")] = data["x"]
    design = fixed_columns(f"0 + {name} + scale({name}) + np.log({name})", data)
    assert_columns(design, x, (x - x.mean()) / x.std(ddof=1), np.log(x))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("Arm", "Did you mean 'arm'"),
        ("log(zero)", r"log\(zero\) is -inf at row 7"),
        ("I(log(zero) > 1)", "-inf at row 7"),
        ("huge:I(huge + 1)", "inf at row 1"),
        ("infinite", "'infinite' is inf at row 7"),
        ("comma", r"'comma'.*'0,5'.*C\(comma\)"),
        ("mass", "'mass'.*'0 kg'"),
        ("stray", "'stray'.*'n/a'"),
        ("units", "'units'.*'mg'"),
        ("mixed", "'mixed'.*'n/a'"),
        ("log(arm)", "'arm' must be numeric"),
        ("date", "'date' holds dates"),
        ("stamp", "'stamp' holds dates"),
        ("nested", "'nested' holds nested"),
        ("constant", "only one level, 'k'"),
        ("scale(huge)", "at least 2 distinct"),
        ("poly(flag, 2)", "at least 3 distinct"),
        ("bs(x, df=2)", r"Cannot compute bs\(x, df=2\)"),
        ("bs(x, knots=[99])", "between its bounds"),
        ("C(arm, ref='d')", "one of its levels"),
        ("C(arm, levels=['a', 'b'])", "value 'c'"),
        ("I(arm == 'A')", "looks for 'A'"),
        ("C(x):C(g):arm", "limit is 500"),
        ("Intercept", "would be named 'Intercept'"),
        ("empty", "No rows are left.*60 in 'empty'"),
        ("short", "same length"),
        ("matrix", "one-dimensional"),
    ],
)
def test_bad_data_are_explained(data, terms, message):
    data |= {
        "y": with_value(data["y"], 0, None),  # so that rows are counted in the user's data
        "site": data["g"] // 5,
        "zero": with_value(data["x"], 7, 0),
        "huge": ONES * 1e200,
        "infinite": with_value(data["x"], 7, np.inf),
        "comma": [f"{row % 5},5" for row in range(ROWS)],
        "mass": [f"{row % 5} kg" for row in range(ROWS)],
        "stray": with_value(data["x"].astype(str), 7, "n/a"),
        "units": with_value(data["x"].astype(str), 0, "mg"),
        "mixed": with_value(data["x"], 7, "n/a"),
        "date": [datetime.date(2020, 1, 1)] * ROWS,
        "stamp": pd.date_range("2020", periods=ROWS),
        "nested": [[1]] * ROWS,
        "constant": ["k"] * ROWS,
        "Intercept": data["x"],
        "empty": [None] * ROWS,
        "short": [1, 2],
        "matrix": np.ones((ROWS, 2)),
    }
    with pytest.raises((ValueError, TypeError), match=message):
        fixed(terms, data)


def test_bad_arguments_are_explained(data):
    frame = pd.DataFrame(data)
    with pytest.raises(ValueError, match="2 columns named 'x'"):
        fixed("x", frame.rename(columns={"n": "x"}))
    with pytest.raises(ValueError, match="no rows"):
        fixed("x", frame[:0])
    with pytest.raises(TypeError, match="not ndarray"):
        fixed("x", frame.to_numpy())
    with pytest.raises(TypeError, match=r"not LazyFrame.*collect its rows"):
        fixed("x", pl.LazyFrame(data))
    with pytest.raises(TypeError, match="weights must be a string"):
        fixed("x", frame, weights=ONES)
    many = np.arange(4_300_000) % 500
    with pytest.raises(ValueError, match="4,300,000 rows and 500 columns"):
        fixed("C(x)", {"y": many, "x": many, "g": many})


def test_new_rows_are_encoded_as_they_were_in_training(data, tmp_path):
    formula = "y ~ bs(x, df=5) + cr(n, 3):sex + arm + offset(center(x) / 50) + (scale(x) | g)"
    found = quick_fit(formula, data, "zero_inflated_poisson", zero_formula="~ poly(x, 2) + C(n)")
    found.save(tmp_path / "fit.json")
    restored = qm.load(tmp_path / "fit.json")
    assert restored.loglik_of(data).total == pytest.approx(found.loglik, abs=1e-3)
    predictors = pd.DataFrame(data).drop(columns=["y", "g"])
    picks = [np.random.default_rng(size).integers(0, ROWS, size) for size in range(1, 12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(restored.predict, [predictors.iloc[rows] for rows in picks]))
    for rows, predicted in zip(picks, results, strict=True):
        assert_allclose(predicted, found.predict(predictors)[rows], rtol=1e-10)


def test_a_saved_fit_does_not_grow_with_the_data(data, tmp_path):
    larger = {name: np.tile(values, 50) for name, values in data.items()}
    larger["g"] = np.arange(50 * ROWS) // 2
    sizes = []
    for rows in (data, larger):
        fixed("bs(x, 4) + cr(n, 3) + arm", rows).save(tmp_path / "fit.json")
        sizes.append((tmp_path / "fit.json").stat().st_size)
    assert sizes[1] < sizes[0] + 1000  # Only the digits of the numbers and the message may differ.


def test_a_model_without_predictors_predicts_every_row(data):
    assert_columns(fixed_columns("1", data, {"g": [1, 2]}), [1, 1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [1.0, np.nan]}, "'x' has a missing value at row 1"),
        ({"arm": ["a", "d"]}, "'arm' has the value 'd' at row 1"),
        ({"arm": [1.0, 2.0]}, "'arm' was text.*row 0 has 1.0"),
        ({"x": ["1", "2"]}, "'x' was numeric.*row 0 has '1'"),
        ({"x": [9.0, 1e3]}, r"bs\(x, df=4\).*1000 for row 1.*extrapolation"),
    ],
)
def test_bad_new_rows_are_explained(data, change, message):
    fitted = fixed("bs(x, df=4) + arm", data)
    with pytest.raises((ValueError, TypeError), match=message):
        link(fitted, {"x": [9.0, 10.0], "arm": ["a", "b"]} | change)
