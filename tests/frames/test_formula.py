"""Parsing: what a formula means, and what is refused before any data are read."""

import contextlib
import random

import numpy as np
import pytest
from frames.designs import quick_fit

RNG, ROWS = np.random.default_rng(0), 48
NUMERIC = ["y", "x", "c", "a | (b", "Sepal.Length", "class", "1", "0", "größe"]
DATA = {name: RNG.uniform(1, 2, ROWS) for name in NUMERIC} | {
    "a": np.arange(ROWS) % 4 - 1,
    "b": np.arange(ROWS) % 3 - 1,
    "g": np.arange(ROWS) // 4,
    "h": np.arange(ROWS) // 12,
    "band": RNG.choice(["(0, 5]", "(-5, 0]"], ROWS),
}


def fit(formula, **options):
    return quick_fit(formula, DATA, **options)


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("x + (1 | g)", ["Intercept", "x"]),
        ("(1 | g)", ["Intercept"]),
        ("(1|g)+x", ["Intercept", "x"]),
        ("0 + (1 | g)", []),
        ("-1 + x + (1 | g)", ["x"]),
        ("x + (1 | g) - 1", ["x"]),
        ("x + 0 + (1 | g)", ["x"]),
        ("a * b + x + (1 | g)", ["Intercept", "a", "b", "x", "a:b"]),
        ("a * b - a + (1 | g)", ["Intercept", "b", "a:b"]),
        ("a / b + (1 | g)", ["Intercept", "a", "a:b"]),
        ("(a + b + c)^2 + (1 | g)", ["Intercept", "a", "b", "c", "a:b", "a:c", "b:c"]),
        ("a:b + b:a + (1 | g)", ["Intercept", "a:b"]),
        ("I(x^2) + I(x ** 2) + (1 | g)", ["Intercept", "I(x^2)"]),
        ("log (x) +\n (1 | g)", ["Intercept", "log (x)"]),
        (
            "`a | (b` + Sepal.Length + class + (1 | g)",
            ["Intercept", "a | (b", "Sepal.Length", "class"],
        ),
        ("`1` + `0` + größe + (1 | g)", ["Intercept", "1", "0", "größe"]),
        ("C(band, ref='(0, 5]') + (1 | g)", ["Intercept", "C(band, ref='(0, 5]')[T.(-5, 0]]"]),
    ],
)
def test_fixed_terms(right, expected):
    assert list(fit(f"y ~ {right}").coef) == expected


@pytest.mark.parametrize(
    ("right", "effects", "grouping", "correlations"),
    [
        ("(1 | g)", ["Intercept"], "g", 0),
        ("(x | g)", ["Intercept", "x"], "g", 1),
        ("(0 + x | g)", ["x"], "g", 0),
        ("(x - 1|g)", ["x"], "g", 0),
        ("(x || g)", ["Intercept", "x"], "g", 0),
        ("(I(a > 0 | b > 0) | g)", ["Intercept", "I(a > 0 | b > 0)"], "g", 1),
        ("(1 | a:b)", ["Intercept"], "ab", 0),
        ("(1 | a/b)", ["Intercept | a", "Intercept | a:b"], "a", 0),
    ],
)
def test_random_terms(right, effects, grouping, correlations):
    found = fit(f"y ~ {right}")
    assert list(found.effect_names) == effects
    assert sum(name.startswith("cor[") for name in found.names) == correlations
    ids = sorted(set(zip(*(DATA[name].tolist() for name in grouping), strict=True)))
    assert found.random_effects().index.tolist() == [id if id[1:] else id[0] for id in ids]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + 1|g", "own parentheses"),
        ("y ~ x * (1 | g)", "own parentheses"),
        ("y ~ (1 | g):(x)", "own parentheses"),
        ("y ~ x - (1 | g)", "own parentheses"),
        ("y ~ (1 | g | h)", "one bar"),
        ("y ~ diag(x)", r"diag\(1 \+ x \| id\)"),
        ("y ~ (0 | g)", "needs an effect"),
        ("y ~ ( | g)", "needs an effect"),
        ("y ~ (1 | log(g))", "Cannot group by"),
        ("y ~ (1 | g) + (x | g)", "Intercept appears twice"),
        ("y ~ (a:b | g) + (0 + b:a | g)", "b:a appears twice"),
        ("x + (1 | g)", "exactly one ~"),
        ("~ x + (1 | g)", "one response"),
        ("y + w ~ (1 | g)", "one response"),
        ("y ~ x + (1 | g", "unmatched"),
        ("y ~ `x + (1 | g)", "unmatched"),
        ("y ~ . + (1 | g)", "List them"),
        ("y ~ body mass + (1 | g)", "backquotes"),
        ("y ~ 'x' + (1 | g)", "backquotes"),
        ("y ~ x + (1 | g) +", "misplaced"),
        ("y ~ 2:x + (1 | g)", "misplaced"),
        ("y ~ x^2 + (1 | g)", r"I\(x\^2\)"),
        ("y ~ a - b + (1 | g)", r"I\(a - b\)"),
        ("y ~ a - offset(b) + (1 | g)", r"offset\(-a\)"),
        ("y ~ a:offset(b) + (1 | g)", "misplaced"),
        ("y ~ (offset(b) | g)", "misplaced"),
        ("cbind(y) ~ (1 | g)", "successes, failures"),
        ("y ~ log(x, 2) + (1 | g)", r"log\(x\)"),
        ("y ~ bs(x, 4, df=5) + (1 | g)", "write it as"),
        ("y ~ bs(df=4, df=5) + (1 | g)", "write it as"),
        ("y ~ bs(x, knots=[2, 1]) + (1 | g)", "increasing"),
        ("y ~ log(bs(x, 4)) + (1 | g)", "inside another"),
    ],
)
def test_mistakes_are_explained(formula, message):
    with pytest.raises(ValueError, match=message):
        fit(formula)


@pytest.mark.parametrize(
    "term",
    [
        "open({path!r}, 'w')",
        "I(open({path!r}, 'w'))",
        "{{open({path!r}, 'w')}}",
        "np.savetxt({path!r}, x)",
        "I(x.tofile({path!r}))",
        "bs(x, df=open({path!r}, 'w'))",
        "I([open({path!r}, 'w') for _ in x])",
        "I((lambda: open({path!r}, 'w'))())",
    ],
)
def test_a_formula_runs_no_code(term, tmp_path):
    path = tmp_path / "written"
    with pytest.raises(ValueError, match=r"Cannot (use|read)"):
        fit(f"y ~ {term.format(path=str(path))} + (1 | g)")
    assert not path.exists()


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("*".join(f"x{i}" for i in range(40)), "too many terms"),
        (f"({'+'.join(f'x{i}' for i in range(40))})^9", "too many terms"),
        (":".join("abcdefg"), "more than 6 variables"),
        ("(a + b)^1000000000", "order from 1 to 9"),
        ("bs(x, df=10**9)", "from 1 to 100"),
        ("poly(x, 1000000000)", "from 1 to 100"),
        (f"I({'x+' * 200}x)", "deep"),
        (f"I({'-' * 9000}x)", "Cannot (read|use)"),
        ("x" * 10_000, "characters"),
    ],
    ids=lambda value: value[:20],
)
def test_limits(right, message):
    with pytest.raises(ValueError, match=message):
        fit(f"y ~ {right} + (1 | g)")


@pytest.mark.parametrize("formula", ["y ~ x", "~ (1 | g)", "~ offset(x)", "~ 0"])
def test_zero_formula_has_fixed_terms_only(formula):
    with pytest.raises(ValueError, match="zero_formula takes"):
        fit("g ~ (1 | h)", family="zero_inflated_poisson", zero_formula=formula)


def test_scrambled_formulas_are_fitted_or_raise_value_error():
    pieces = [*"ab01+-*:/^|()~,`'. =[]2", "||", "I(", "C(", "bs(", "offset(", " + ", "(1|h)"]
    rng = random.Random(0)
    fits = []
    for _ in range(3000):
        right = "".join(rng.choices(pieces, k=rng.randint(1, 6)))
        with contextlib.suppress(ValueError):
            fits.append(fit(f"y ~ {right} + (1 | g)"))
    assert len(fits) > 50
    for each in fits:
        assert each.effect_names[-1] == "Intercept | g" or each.n_clusters == 12
