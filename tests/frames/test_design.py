"""Designs against matrices built by hand."""

import datetime
import decimal
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline, CubicSpline

from quadmix.frames import encoder
from quadmix.frames.columns import read_table
from quadmix.frames.design import build_design
from quadmix.frames.groups import read_groups

ROWS = 60
ONES = np.ones(ROWS)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    return {
        "y": rng.integers(0, 2, ROWS),
        "x": rng.integers(1, 400, ROWS) / 8,  # exact in float32
        "n": rng.integers(1, 9, ROWS),
        "flag": rng.random(ROWS) < 0.5,
        "arm": rng.choice(["b", "a", "c"], ROWS),
        "sex": rng.choice(["f", "m"], ROWS),
        "g": rng.integers(10, 20, ROWS),
    }


def fixed(terms, data, **options):
    return build_design(f"y ~ {terms} + (1 | g)", data, **options)


def assert_columns(matrix, *columns):
    assert_allclose(matrix, np.column_stack(columns).astype(float), rtol=1e-12, atol=1e-12)


def assert_same_span(matrix, expected):
    rank = np.linalg.matrix_rank
    assert matrix.shape[1] == rank(matrix) == rank(expected) == rank(np.hstack([matrix, expected]))


def groups_of(design):
    return read_groups(design.levels[0], design.table)


def ids_of(design):
    groups = groups_of(design)
    return groups.labels[groups.codes]


def encode(fitted, data):
    return fitted.encode(read_table(data, fitted.kinds, drop_missing=False))


def with_value(values, row, value):
    changed = values.tolist()
    changed[row] = value
    return changed


def test_every_part_of_a_design(data):
    formula = "cbind(y, n - y) ~ x * flag + offset(log(n)) + offset(x) + (x | g)"
    design = build_design(formula, data, zero_formula="~ sex", weights="n")
    x, n, flag = data["x"], data["n"], data["flag"]
    assert design.response.name == "cbind(y, n - y)"
    assert_array_equal(design.response.values, data["y"])
    assert_array_equal(design.response.trials, n)
    assert design.x_names == ("Intercept", "x", "flag", "x:flag")
    assert_columns(design.x, ONES, x, flag, x * flag)
    assert_allclose(design.offset, np.log(n) + x)
    assert (design.z_names, design.z_blocks) == (("Intercept", "x"), ((0, 1),))
    assert_columns(design.z, ONES, x)
    assert design.zero_names == ("Intercept", "sex[T.m]")
    assert_columns(design.zero_x, ONES, data["sex"] == "m")
    assert_array_equal(design.weights, n)
    assert_array_equal(ids_of(design), data["g"])
    assert (groups_of(design).name, design.table.dropped) == ("g", 0)
    assert design.x.flags.f_contiguous


def test_a_design_shares_no_memory_with_the_data(data):
    design = build_design("x ~ 0 + offset(x) + (0 + x | g)", data, weights="x")
    assert design.x.shape == (ROWS, 0)
    for array in (design.response.values, design.offset, design.z, design.weights):
        assert not np.shares_memory(array, data["x"])


@pytest.mark.parametrize(
    ("random", "blocks"),
    [
        ("(x || g)", ((0,), (1,))),
        ("(1 | g) + (0 + x | g)", ((0,), (1,))),
        ("(arm | g) + (0 + x + n || g)", ((0, 1, 2), (3,), (4,))),
    ],
)
def test_blocks(data, random, blocks):
    assert build_design(f"y ~ {random}", data).z_blocks == blocks


def test_treatment_coding(data):
    a, b, c = (data["arm"] == level for level in "abc")
    male = data["sex"] == "m"
    design = fixed("arm * sex", data)
    assert design.x_names[1:5] == ("arm[T.b]", "arm[T.c]", "sex[T.m]", "arm[T.b]:sex[T.m]")
    assert_columns(design.x, ONES, b, c, male, b & male, c & male)
    assert fixed("0 + arm", data).x_names == ("arm[a]", "arm[b]", "arm[c]")
    assert_columns(fixed("0 + arm + sex", data).x, a, b, c, male)
    assert_columns(fixed("C(arm, ref='b')", data).x, ONES, a, c)
    assert_columns(fixed("C(arm, levels=['c', 'unused', 'b', 'a'])", data).x, ONES, b, a)
    for terms in ("arm", "0 + arm"):
        assert_columns(fixed(terms, data, intercept=False).x, b, c)
    data["arm"] = pd.Categorical(data["arm"], ["unused", "c", "a", "b"])
    assert_columns(fixed("arm", data).x, ONES, a, b)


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
    design = fixed(" + ".join([str(seed % 2), *map(":".join, terms)]), data)
    assert_same_span(design.x, np.hstack(expected))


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
    design = fixed(term, data)
    assert design.x_names == ("Intercept", term)
    assert_columns(design.x, ONES, expected(**data))


def test_bases(data):
    x = data["x"]
    knots = [x.min()] * 4 + [10, 30] + [x.max()] * 4
    splines = BSpline.design_matrix(x, knots, 3).toarray()
    assert_columns(fixed("bs(x, knots=[10, 30])", data).x, ONES, splines[:, 1:])
    natural = CubicSpline(knots[3:-3], np.eye(4), bc_type="natural")(x)
    assert_same_span(fixed("cr(x, knots=[10, 30])", data).x, natural)
    assert_same_span(fixed("poly(x, 3)", data).x, np.vander(x, 4))
    assert_columns(fixed("poly(x, 2, raw=True)", data).x, ONES, x, x * x)
    assert fixed("cr(x, df=2)", data).x_names[1:] == ("cr(x, df=2)[1]", "cr(x, df=2)[2]")


@pytest.mark.parametrize("name", ["scale", "time", "C", "exp", "np", "I", "lambda", "`a b`"])
def test_a_column_may_be_named_like_a_function(data, name):
    x = data[name.strip("`")] = data["x"]
    design = fixed(f"{name} + scale({name}) + np.log({name})", data)
    assert_columns(design.x, ONES, x, (x - x.mean()) / x.std(ddof=1), np.log(x))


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
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("missing", [None, "y", "x", "n", "flag", "arm", "g", "sex"])
def test_every_container_gives_the_same_design(data, container, missing):
    columns = {name: values.tolist() for name, values in data.items()}
    if missing:
        columns[missing][3] = None
    design = fixed("scale(x) + I(n^4) + flag + arm", CONTAINERS[container](columns))
    rows = np.delete(np.arange(ROWS), [] if missing in (None, "sex") else [3])
    x, n, flag, arm = (data[name][rows] for name in ("x", "n", "flag", "arm"))
    assert_array_equal(design.table.rows, rows)
    assert design.table.dropped == ROWS - len(rows)
    assert design.x_names == ("Intercept", "scale(x)", "I(n^4)", "flag", "arm[T.b]", "arm[T.c]")
    scaled = (x - x.mean()) / x.std(ddof=1)
    assert_columns(design.x, ONES[rows], scaled, n**4, flag, arm == "b", arm == "c")
    assert_array_equal(ids_of(design), data["g"][rows])


@pytest.mark.parametrize("value", [np.nan, pd.NA, pd.NaT, decimal.Decimal("NaN")])
def test_every_spelling_of_missing(data, value):
    data |= {"n": with_value(data["n"], 0, value), "sex": with_value(data["sex"], 1, value)}
    assert fixed("x", data, weights="n", zero_formula="~ sex").table.rows[0] == 2


def test_nan_is_missing_where_it_differs_from_null(data):
    data["x"][0] = np.nan
    arrow = pa.table(data).to_pandas(types_mapper=pd.ArrowDtype)
    assert fixed("x", pl.DataFrame(data)).table.dropped == fixed("x", arrow).table.dropped == 1


def test_integer_levels_keep_their_names_beside_a_nan(data):
    data["n"] = np.array(with_value(data["n"] % 2, 0, np.nan))
    assert fixed("C(n)", data).x_names == ("Intercept", "C(n)[T.1]")


@pytest.mark.parametrize(
    ("blocked", "frame"), [("polars", "dict"), ("pyarrow", "__import__('polars').DataFrame")]
)
def test_optional_packages_are_not_needed(blocked, frame):
    script = f"""
import sys
sys.modules[{blocked!r}] = None
from quadmix.frames.columns import read_table
from quadmix.frames.design import build_design
from quadmix.frames.groups import read_groups
data = {frame}(dict(y=[True, False, None], a=["p", "q", "p"], g=["u", "v", "u"]))
print(build_design("y ~ a + (1 | g)", data).x.tolist())
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.strip() == "[[1.0, 0.0], [1.0, 1.0]]"


@pytest.mark.parametrize(
    ("y", "codes", "levels", "ordered"),
    [
        ([2, 0, 1], [2, 0, 1], None, False),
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
    response = build_design("y ~ (1 | g)", {"y": y, "g": [1, 1, 2]}).response
    assert response.values.dtype == np.float64
    assert (response.values.tolist(), response.levels, response.ordered) == (codes, levels, ordered)


@pytest.mark.parametrize(
    "make", [list, pd.array, pl.Series, lambda ids: pd.Categorical(ids, [ids[0], 7, ids[1]])]
)
def test_long_integer_ids_stay_exact(make):
    ids = [2**60 + 1, 2**60, None, 2**60 + 1]
    design = build_design("y ~ (1 | g)", {"y": [0, 1, 0, 1], "g": make(ids)})
    assert groups_of(design).labels.dtype == groups_of(design).codes.dtype == np.int64
    assert groups_of(design).labels.tolist() == [2**60, 2**60 + 1]
    assert groups_of(design).codes.tolist() == [1, 0, 1]


def test_ids_beyond_64_bits_stay_apart():
    ids = [-1, 2**63, 2**63 + 1]
    assert ids_of(build_design("y ~ (1 | g)", {"y": [0, 1, 0], "g": ids})).tolist() == ids


def test_a_combined_factor_has_tuples_for_ids(data):
    design = build_design("y ~ (1 | arm:g) + (0 + x | g:arm)", data)
    pairs = list(zip(data["arm"].tolist(), data["g"].tolist(), strict=True))
    assert groups_of(design).name == "arm:g"
    assert groups_of(design).labels.tolist() == sorted(set(pairs))
    assert ids_of(design).tolist() == pairs


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("(1 | arm)", "crossed.*independent clusters"),
        ("(1 | site) + (1 | g:arm)", "3 grouping levels.*limit is two"),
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


def test_bad_arguments_are_explained(data, monkeypatch):
    frame = pd.DataFrame(data)
    with pytest.raises(ValueError, match="2 columns named 'x'"):
        fixed("x", frame.rename(columns={"n": "x"}))
    with pytest.raises(ValueError, match="no rows"):
        fixed("x", frame[:0])
    with pytest.raises(TypeError, match="not ndarray"):
        fixed("x", frame.to_numpy())
    with pytest.raises(TypeError, match="weights must be a string"):
        fixed("x", frame, weights=ONES)
    monkeypatch.setattr(encoder, "MAX_CELLS", ROWS)
    with pytest.raises(ValueError, match="60 rows and 2 columns"):
        fixed("x", frame)


def test_new_rows_are_encoded_as_they_were_in_training(data):
    formula = "y ~ bs(x, df=5) + cr(n, 3):sex + arm + offset(center(x)) + (scale(x) | g)"
    design = build_design(formula, data, zero_formula="~ poly(x, 2) + C(n)")
    restored = pickle.loads(pickle.dumps(design.encoder))
    predictors = pd.DataFrame(data).drop(columns=["y", "g"])
    picks = [np.random.default_rng(size).integers(0, ROWS, size) for size in range(1, 12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(encode, [restored] * len(picks), [predictors.iloc[rows] for rows in picks])
        )
    for rows, encoded in zip(picks, results, strict=True):
        for part in ("x", "offset", "z", "zero_x"):
            assert_allclose(getattr(encoded, part), getattr(design, part)[rows], atol=1e-14)


def test_the_encoder_does_not_grow_with_the_data(data):
    larger = {name: np.tile(values, 50) for name, values in data.items()}
    larger["g"] = np.arange(50 * ROWS)
    small, large = (fixed("bs(x, 4) + cr(x, 3) + arm", rows).encoder for rows in (data, larger))
    assert len(pickle.dumps(large)) == len(pickle.dumps(small))


def test_a_model_without_predictors_encodes_every_row(data):
    assert encode(fixed("1", data).encoder, {"g": [1, 2]}).x.tolist() == [[1], [1]]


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
    fitted = fixed("bs(x, df=4) + arm", data).encoder
    with pytest.raises((ValueError, TypeError), match=message):
        encode(fitted, {"x": [9.0, 10.0], "arm": ["a", "b"]} | change)
