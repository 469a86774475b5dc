"""Formulas as users of R write them, against the same columns made by hand or by R."""

import numpy as np
import pandas as pd
import pytest
from frames.designs import fixed_columns, link
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline, CubicSpline

import quadmix as qm

RNG, ROWS = np.random.default_rng(0), 150
DATA = pd.DataFrame(
    {
        "x": RNG.normal(size=ROWS),
        "w": RNG.normal(size=ROWS),
        "flag": RNG.random(ROWS) < 0.5,
        "arm": RNG.choice(list("abc"), ROWS),
        "grade": RNG.integers(1, 5, ROWS),
        "dose": np.r_[np.zeros(90), np.arange(1, 61)],
        "g": np.arange(ROWS) % 15,
    }
)
DATA["y"] = DATA.x * DATA.flag + RNG.normal(size=(15, 2))[DATA.g, 1 * DATA.flag]
DATA["y"] += RNG.normal(size=ROWS)
X, W, FLAG, DOSE = (DATA[name].to_numpy() for name in ("x", "w", "flag", "dose"))
A, B, C = (1.0 * (DATA.arm == level).to_numpy() for level in "abc")


def fit(terms, data=DATA):
    return qm.fit(f"y ~ {terms} + (1 | g)", data, family="gaussian")


def fit_to_columns(columns):
    x = np.column_stack([np.broadcast_to(each, ROWS) for each in columns])
    return qm.Model(qm.Outcome(DATA.y, x, None, DATA.g, family="gaussian")).fit()


def b_splines(values, inner):
    knots = np.pad([values.min(), *inner, values.max()], 3, mode="edge")
    return BSpline.design_matrix(values, knots, 3).toarray().T[1:]


THIRD = np.quantile(DOSE, 2 / 3)  # the knot at 1 / 3 falls among the zeros
LINEAR, QUADRATIC, CUBIC = (
    np.array(each)[DATA.grade - 1] / np.linalg.norm(each)
    for each in ([-3, -1, 1, 3], [1, -1, -1, 1], [-1, 3, -3, 1])
)


@pytest.mark.parametrize(
    ("terms", "columns"),
    [
        ("flag / x", [1, FLAG, ~FLAG * X, FLAG * X]),
        ("x:flag", [1, ~FLAG * X, FLAG * X]),
        ("0 + flag + arm", [~FLAG, FLAG, B, C]),
        ("0 + arm + flag", [A, B, C, FLAG]),
        ("w:I(x > 0)", [1, W * (X <= 0), W * (X > 0)]),
        ("x:w + x:flag", [1, X * W, X * FLAG]),
        ("0 + I(1 * flag)", [FLAG]),
        ("(arm + 0) / x", [A, B, C, A * X, B * X, C * X]),
        ("x * (-1 + arm)", [X, A, B, C, X * B, X * C]),
        ("(0 + x) + 1", [1, X]),
        ("0 + x - 1", [X]),
        ("factor(grade)", [1, *(DATA.grade == k for k in (2, 3, 4))]),
        ("factor(arm, levels=['c', 'a', 'b'])", [1, A, B]),
        ("ordered(grade)", [1, LINEAR, QUADRATIC, CUBIC]),
        ("C(arm, Sum) * x", [1, A - C, B - C, X, (A - C) * X, (B - C) * X]),
        ("0 + C(factor(arm), contr.sum)", [A, B, C]),
        ("round(x) + round(w, 1)", [1, np.rint(X), [round(each, 1) for each in W.tolist()]]),
        ("bs(dose, df=5)", [1, *b_splines(DOSE, [THIRD / 8, THIRD])]),
        ("bs(-dose, df=5)", [1, *b_splines(-DOSE, [-THIRD, -THIRD / 8])]),
        ("bs(dose, df=4)", [1, *b_splines(DOSE, [60 / 8])]),
    ],
)
def test_terms_give_their_columns_and_are_saved(terms, columns, tmp_path):
    found, expected = fit(terms), fit_to_columns(columns)
    assert found.loglik == pytest.approx(expected.loglik, abs=1e-6)
    assert_allclose(list(found.coef.values()), list(expected.coef.values()), atol=1e-3)
    found.save(tmp_path / "fit.json")
    loaded = qm.load(tmp_path / "fit.json")
    assert_allclose(loaded.predict(DATA[:1]), found.predict(DATA)[:1])
    assert_allclose(loaded.predict(DATA), found.predict(DATA))


def test_names():
    assert list(fit("flag / x").coef) == ["Intercept", "flag", "flag[False]:x", "flag[True]:x"]
    assert list(fit("flag * x").coef) == ["Intercept", "flag", "x", "flag:x"]
    assert list(fit("C(arm, Sum)").coef)[1:] == ["C(arm, Sum)[S.a]", "C(arm, Sum)[S.b]"]
    assert list(fit("ordered(arm)").coef)[1:] == ["ordered(arm)[L]", "ordered(arm)[Q]"]


def test_a_boolean_is_a_factor_in_random_terms_and_in_the_zero_formula():
    counts = np.random.default_rng(1).poisson(np.exp(1.5 + DATA.y / 3)) * (W > -0.5)
    data = DATA.assign(count=counts, word=np.where(FLAG, "yes", "no"))
    found, expected = (
        qm.fit(
            f"count ~ (0 + {name} | g)",
            data,
            family="zero_inflated_poisson",
            zero_formula=f"~ 0 + {name}",
        )
        for name in ("flag", "word")
    )
    assert list(found.estimates.values()) == pytest.approx(list(expected.estimates.values()))


@pytest.mark.parametrize(
    "right", ["x + (offset(w)) + (1 | g)", "(offset(w) + x + (1 | factor(g)))"]
)
def test_parentheses_around_offsets_and_random_terms(right):
    found = qm.fit(f"y ~ {right}", DATA, family="gaussian")
    assert found.loglik == pytest.approx(fit("x", DATA.assign(y=DATA.y - W)).loglik)


def test_ns_has_the_columns_of_r():
    """From splines::ns(x, knots = c(2, 5), Boundary.knots = c(1, 10)) in R 4.6.1."""
    expected = [
        [0.1831448589, -0.4761766332, 0.2930317743],
        [-0.1191867766, 0.5390522859, -0.3313238426],
        [0.4319518539, 0.3469251799, 0.1461229662],
        [-0.6434108527, 0.4728682171, 1.1705426357],
    ]
    terms = "0 + ns(dose, knots=[2, 5], lower_bound=1, upper_bound=10)"
    assert_allclose(fixed_columns(terms, DATA, {"dose": [0, 2.5, 7, 12]}), expected, atol=1e-9)


def test_ns_spans_the_natural_splines_and_goes_on_straight(tmp_path):
    knots = [0, THIRD / 8, THIRD, 60]
    cardinal = CubicSpline(knots, np.eye(4), bc_type="natural")
    found, expected = fit("ns(dose, df=3)"), fit_to_columns(cardinal(DOSE).T)
    assert found.loglik == pytest.approx(expected.loglik, abs=1e-6)
    found.save(tmp_path / "fit.json")
    rows = [cardinal(0) - 5 * cardinal(0, 1), cardinal(7), cardinal(60) + 30 * cardinal(60, 1)]
    predicted = qm.load(tmp_path / "fit.json").predict({"dose": [-5, 7, 90]})
    assert_allclose(predicted, np.dot(rows, list(expected.coef.values())), atol=1e-4)
    assert fit("ns(x, df=1)").loglik == pytest.approx(fit("x").loglik)


def test_round_takes_halves_as_r_does():
    new = {"x": [0.15, 0.25, 0.35, 2.5, 1e300]}
    tenths, wholes = (link(fit(f"0 + offset(round(x, {digits}))"), new) for digits in (1, 0))
    assert tenths.tolist() == [0.1, 0.2, 0.3, 2.5, 1e300]
    assert wholes.tolist() == [0, 0, 0, 2, 1e300]


def test_an_ordered_response():
    data = DATA.assign(letter=np.array(list("pqrs"))[DATA.grade - 1])
    found, expected = (
        qm.fit(f"{response} ~ x + (1 | g)", data, family="ordinal")
        for response in ("ordered(letter)", "grade")
    )
    assert (found.levels(), found.loglik) == (tuple("pqrs"), expected.loglik)


@pytest.mark.parametrize(
    "labels", ["0|1|2|3+", "1|2|3|>3", "0|1|2-4|5 or more", "1st|2nd|3rd|4th", "1|2a|2b|3"]
)
def test_numbered_labels_are_categories(labels):
    data = DATA.assign(label=np.array(labels.split("|"))[DATA.grade - 1])
    assert fit("label", data).loglik == pytest.approx(fit("C(grade)").loglik)


@pytest.mark.parametrize(
    "labels", ["0|1|2|n/a", "0|1|2|1,5", "0|1+|2|3", "1|2|3|<0.1", "0.5|1.5|2.5|3+", "1|2|3|37C"]
)
def test_spoilt_numbers_are_not(labels):
    with pytest.raises(ValueError, match="looks like numbers"):
        fit("label", DATA.assign(label=np.array(labels.split("|"))[DATA.grade - 1]))


@pytest.mark.parametrize(
    ("terms", "advice"),
    [
        ("as.factor(grade)", r"write factor\(x\)"),
        ("relevel(factor(arm), ref='b')", r"write C\(x, ref="),
        ("bs(x, knots=c(0, 1))", "square brackets"),
        ("C(arm, c('a', 'b'))", "square brackets"),
        ("ns(x, 3, Boundary.knots=c(0, 1))", "lower_bound= and upper_bound="),
        ("pmax(x, 0)", r"\(x - a\) \* \(x > a\)"),
        ("splines::ns(x, 3)", "without its package"),
        ("I(arm %in% c('a', 'b'))", "x == 'a'"),
        ("I(!flag)", "flag == False"),
        ("C(arm, Treatment('b'))", "ref='level'"),
        ("C(arm, Sum, ref='b')", "no reference level"),
        ("cr(x, df=1)", "df of 2 or more.*straight line"),
        ("bs(x, df=2)", "at least the degree, 3"),
        ("ns(x, knots=[9])", "between its bounds"),
        ("ns(x, 2, knots=[0])", "df or knots"),
    ],
)
def test_errors_give_our_spelling(terms, advice):
    with pytest.raises(ValueError, match=advice):
        fit(terms)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"family": "nbinom2"}, "write family='negative_binomial'"),
        ({"family": "Gamma"}, "write family='gamma'"),
        ({"family": "beta_family()"}, "write family='beta'$"),
        ({"family": 'binomial(link = "probit")'}, "write family='binomial', link='probit'"),
        ({"family": "ordinal", "link": "logistic"}, "write link='logit'"),
    ],
)
def test_errors_give_our_name_for_a_family(options, advice):
    with pytest.raises(ValueError, match=advice):
        qm.fit("grade ~ (1 | g)", DATA, **options)
    with pytest.raises(ValueError, match=advice):
        qm.Outcome(DATA.grade, None, None, DATA.g, **options)
