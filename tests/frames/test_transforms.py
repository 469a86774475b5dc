"""These tests cover splines beyond their bounds, and what a saved fit relies on to reopen."""

import json
import pickle

import numpy as np
import pytest
from frames.designs import fixed_columns, quick_fit
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline, CubicSpline

from quadmix.frames.expressions import parse_expression, spell
from quadmix.frames.transforms import checked_state, learn_state, transformed

RNG = np.random.default_rng(0)
X = np.r_[0, 10, RNG.uniform(0, 10, 58)]
DATA = {"y": RNG.normal(size=60), "x": X, "g": np.arange(60) % 6}
NEW = np.array([-3, 0, 4.5, 10, 14])


@pytest.mark.parametrize("degree", [1, 3])
@pytest.mark.parametrize(("rule", "at"), [("extend", NEW), ("clip", NEW.clip(0, 10))])
def test_b_splines_beyond_their_bounds(degree, rule, at):
    term = f"0 + bs(x, knots=[4], degree={degree}, extrapolation={rule!r})"
    knots = [0] * (degree + 1) + [4] + [10] * (degree + 1)
    expected = BSpline.design_matrix(at, knots, degree, extrapolate=True).toarray()[:, 1:]
    assert_allclose(fixed_columns(term, DATA, {"x": NEW}), expected, atol=1e-12)


def test_a_knot_on_the_upper_bound_adds_only_an_empty_column():
    found, expected = (quick_fit(f"y ~ bs(x, knots={k}) + (1 | g)", DATA) for k in ([4, 10], [4]))
    assert len(found.aliased) == 1
    assert found.loglik == pytest.approx(expected.loglik)


def test_cr_is_centred_and_goes_on_straight():
    knots, term = [0, 3, 6, 10], "0 + cr(x, knots=[3, 6])"
    assert_allclose(fixed_columns(term, DATA).mean(axis=0), 0, atol=1e-12)
    spline = CubicSpline(knots, fixed_columns(term, DATA, {"x": knots}), bc_type="natural")
    inside = NEW.clip(0, 10)
    expected = spline(inside) + (NEW - inside)[:, None] * spline(inside, nu=1)
    assert_allclose(fixed_columns(term, DATA, {"x": NEW}), expected, atol=1e-12)


def test_poly_is_the_orthonormalised_powers():
    q, r = np.linalg.qr(np.vander(X, 4, increasing=True))
    expected = (q * np.sign(np.diag(r)))[:, 1:]
    assert_allclose(fixed_columns("0 + poly(x, 3)", DATA), expected, atol=1e-12)


def learned(term):
    node = parse_expression(term).root
    return node, learn_state(node, X)


@pytest.mark.parametrize(
    "term",
    [
        *("center(x)", "scale(x)", "scale(x, center=False, scale=2)"),
        *("poly(x)", "poly(x, 3)", "poly(x, 2, raw=True)"),
        *("bs(x)", "bs(x, df=5, degree=2)", "bs(x, knots=[0, 4, 4], upper_bound=12)"),
        *("ns(x)", "ns(x, df=3)", "cr(x, df=3)", "cr(x, knots=[2, 2, 5])"),
    ],
)
def test_a_state_survives_json_only_if_it_is_whole(term):
    node, state = learned(term)
    saved = json.loads(json.dumps(state))
    assert checked_state(node, saved) == (state, transformed(node, X, state).size // len(X))
    damaged = [None, saved | {"other": 1}]
    for key in saved:
        damaged.append({other: value for other, value in saved.items() if other != key})
        values = [None, True, "1", np.nan, 10**400, [1] * 1000, [np.inf] * np.size(saved[key]) or 1]
        damaged += [saved | {key: value} for value in values]
    for each in damaged:
        with pytest.raises((ValueError, TypeError, LookupError)):
            checked_state(node, each)


@pytest.mark.parametrize(
    ("term", "change"),
    [
        ("scale(x)", {"scale": 0}),
        ("center(x)", {"scale": 2}),
        ("scale(x, center=3)", {"center": 4}),
        ("poly(x)", {"squared_norms": [60, -1]}),
        ("bs(x, df=5)", {"knots": [6, 3]}),
        ("bs(x, knots=[4])", {"knots": [5]}),
        ("ns(x, df=2)", {"upper_bound": -1}),
        ("cr(x, df=3)", {"knots": [3, 3]}),
    ],
)
def test_a_state_must_agree_with_its_term(term, change):
    node, state = learned(term)
    with pytest.raises(ValueError, match="does not fit"):
        checked_state(node, state | change)


def call(functions, *arguments):
    """Return a strategy for the text of a call, which leaves out any argument that is empty."""
    parts = st.tuples(st.sampled_from(functions), *arguments)
    return parts.map(lambda each: f"{each[0]}({', '.join(filter(None, each[1:]))})")


def option(name, values):
    return st.just("") | values.map(lambda value: f"{name}={value}")


def quoted(mark):
    return st.text(st.characters(exclude_characters=mark), max_size=4).map(
        f"{mark}{{}}{mark}".format
    )


NUMBERS = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
CONSTANTS = NUMBERS.map(str) | quoted("'") | quoted('"') | st.sampled_from(["TRUE", "False"])
COLUMNS = quoted("`") | st.sampled_from(["x", "a.b", "class", "`True`", "`1e5`", "`2x`", "inf"])
OPERATORS = st.sampled_from(
    ["+", "-", "*", "/", "^", "**", "==", "!=", "<", "<=", ">", ">=", "&", "|"]
)
ARITHMETIC = st.recursive(
    COLUMNS | CONSTANTS,
    lambda inner: st.one_of(
        st.builds("({}) {} ({})".format, inner, OPERATORS, inner),
        st.builds("{}({})".format, st.sampled_from(["-", "+", "I", "np.log", "center"]), inner),
        call(["scale"], inner, option("center", NUMBERS), option("scale", st.booleans())),
        call(["round"], inner, option("digits", st.integers(-15, 15))),
    ),
    max_leaves=6,
)
KNOTS = st.lists(NUMBERS, max_size=3).map(sorted)
LEVELS = option("levels", (CONSTANTS | st.just("-1e999")).map("[{}, 'other']".format))
EXPRESSIONS = st.one_of(
    ARITHMETIC,
    call(["cbind", "Surv"], ARITHMETIC, ARITHMETIC),
    call(["bs", "ns", "cr"], ARITHMETIC, option("knots", KNOTS), option("lower_bound", NUMBERS)),
    call(["factor", "ordered"], ARITHMETIC, LEVELS),
    call(["C"], ARITHMETIC, option("ref", CONSTANTS), LEVELS),
    call(["C"], call(["factor"], COLUMNS, LEVELS), st.sampled_from(["Sum", "contr.poly", ""])),
)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(EXPRESSIONS)
def test_a_spelled_expression_parses_to_the_same_tree(text):
    node = parse_expression(text).root
    assert repr(parse_expression(spell(node)).root) == repr(node)  # This tells True from 1.


@pytest.mark.parametrize("text", ["x" + " + x" * 100, "x" + " & x" * 100, "-" * 100 + "x"], ids=len)
def test_the_deepest_expressions_can_be_spelled(text):
    node = parse_expression(text).root
    assert parse_expression(spell(node)).root == node


@pytest.mark.parametrize(("x", "kind"), [([1, np.inf], ValueError), (["1", "2"], TypeError)])
def test_an_error_keeps_its_row_between_processes(x, kind):
    with pytest.raises(kind) as caught:
        quick_fit("y ~ x + (1 | g)", DATA).predict({"x": x})
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (caught.type, str(caught.value))
    assert str(copy) == f"{copy.before}{copy.row}{copy.after}"
    assert isinstance(copy, ValueError) == (kind is ValueError)
