"""Parsing: what a formula means, and what is refused before any data are read."""

import contextlib
import random

import pytest

from quadmix.frames.formula import MAX_FORMULA_LENGTH, parse_formula, parse_zero_formula


def names(terms):
    return [":".join(factor.name for factor in term) or "1" for term in terms]


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("x + (1 | g)", ["1", "x"]),
        ("(1 | g)", ["1"]),
        ("(1|g)+x", ["1", "x"]),
        ("0 + (1 | g)", []),
        ("-1 + x + (1 | g)", ["x"]),
        ("x + (1 | g) - 1", ["x"]),
        ("x + 0 + (1 | g)", ["x"]),
        ("a * b + x + (1 | g)", ["1", "a", "b", "x", "a:b"]),
        ("a * b - a + (1 | g)", ["1", "b", "a:b"]),
        ("a / b + (1 | g)", ["1", "a", "a:b"]),
        ("(a + b + c)^2 + (1 | g)", ["1", "a", "b", "c", "a:b", "a:c", "b:c"]),
        ("a:b + b:a + (1 | g)", ["1", "a:b"]),
        ("I(x^2) + I(x ** 2) + (1 | g)", ["1", "I(x^2)"]),
        ("log (x) +\n (1 | g)", ["1", "log (x)"]),
        ("`a | (b` + Sepal.Length + class + (1 | g)", ["1", "a | (b", "Sepal.Length", "class"]),
        ("`1` + `0` + größe + (1 | g)", ["1", "1", "0", "größe"]),
        ("C(a, ref='(0, 5]') + (1 | g)", ["1", "C(a, ref='(0, 5]')"]),
    ],
)
def test_fixed_terms(right, expected):
    assert names(parse_formula(f"y ~ {right}").fixed) == expected


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("(1 | g)", [(["1"], ("g",), True)]),
        ("(x | g)", [(["1", "x"], ("g",), True)]),
        ("(0 + x | g)", [(["x"], ("g",), True)]),
        ("(x - 1|g)", [(["x"], ("g",), True)]),
        ("(x || g)", [(["1", "x"], ("g",), False)]),
        ("(I(a > 0 | b > 0) | g)", [(["1", "I(a > 0 | b > 0)"], ("g",), True)]),
        ("(1 | a:b)", [(["1"], ("a", "b"), True)]),
        ("(1 | a/b)", [(["1"], ("a",), True), (["1"], ("a", "b"), True)]),
    ],
)
def test_random_terms(right, expected):
    terms = parse_formula(f"y ~ {right}").random
    assert [(names(term.effects), term.grouping, term.correlated) for term in terms] == expected


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + 1|g", "own parentheses"),
        ("y ~ x * (1 | g)", "own parentheses"),
        ("y ~ (1 | g):(x)", "own parentheses"),
        ("y ~ x - (1 | g)", "own parentheses"),
        ("y ~ (1 | g | h)", "one bar"),
        ("y ~ x", r"no random term.*\(1 \| id\)"),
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
        ("y ~ bs(x, knots=[2, 1]) + (1 | g)", "increasing"),
        ("y ~ log(bs(x, 4)) + (1 | g)", "inside another"),
    ],
)
def test_mistakes_are_explained(formula, message):
    with pytest.raises(ValueError, match=message):
        parse_formula(formula)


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
        parse_formula(f"y ~ {term.format(path=str(path))} + (1 | g)")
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
        ("x" * MAX_FORMULA_LENGTH, "characters"),
    ],
    ids=lambda value: value[:20],
)
def test_limits(right, message):
    with pytest.raises(ValueError, match=message):
        parse_formula(f"y ~ {right} + (1 | g)")


@pytest.mark.parametrize("formula", ["y ~ x", "~ (1 | g)", "~ offset(x)", "~ 0"])
def test_zero_formula_has_fixed_terms_only(formula):
    with pytest.raises(ValueError, match="zero_formula takes"):
        parse_zero_formula(formula)


def test_scrambled_formulas_parse_or_raise_value_error():
    pieces = [*"ab01+-*:/^|()~,`'. =[]2", "||", "I(", "C(", "bs(", "offset(", " + ", "(1|h)"]
    rng = random.Random(0)
    parsed = []
    for _ in range(3000):
        right = "".join(rng.choices(pieces, k=rng.randint(1, 6)))
        with contextlib.suppress(ValueError):
            parsed.append(parse_formula(f"y ~ {right} + (1 | g)"))
    assert len(parsed) > 50
    assert all(formula.random[-1].grouping == ("g",) for formula in parsed)
