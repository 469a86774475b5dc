"""Where the likelihood has several maxima, a default fit reports the highest."""

import ast

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from oracles import dataset, log_density
from samples import first_search_only, fit
from scipy import optimize, special, stats

import quadmix as qm

GRID = np.linspace(-7, 7, 281)


def slopes_that_differ(seed, clusters=None):
    """A slope of 1 between clusters, and a negative one within them."""
    rng = np.random.default_rng(seed)
    count = clusters or rng.integers(10, 60)
    g = np.repeat(np.arange(count), rng.integers(2, 6, count))
    between, within = rng.normal(size=count)[g], rng.normal(0, rng.uniform(0.1, 0.5), len(g))
    eta = between - rng.uniform(0, 2) * within
    y = eta + rng.normal(0, rng.uniform(0.1, 0.5), len(g))
    columns = {"y": y, "x": between + within, "t": rng.uniform(-1, 1, len(g)), "g": g}
    return pd.DataFrame(columns).assign(count=rng.poisson(np.exp(2.5 + eta)), site=g // 3)


def gaussian_profile(data, ratio):
    """The closed form of y ~ x, where the effects add `ratio` times the residual variance."""
    root = np.linalg.cholesky(np.eye(len(data)) + ratio)
    white = np.linalg.solve(root, np.column_stack([data.y, np.ones(len(data)), data.x]))
    squares = np.linalg.lstsq(white[:, 1:], white[:, 0])[1][0]
    return (
        -len(data) / 2 * (np.log(2 * np.pi * squares / len(data)) + 1)
        - np.log(root.diagonal()).sum()
    )


def same(ids):
    return np.equal.outer(ids.to_numpy(), ids.to_numpy())


def highest_over_sd(profile, logs):
    best = max(logs, key=lambda log: profile(np.exp(log)))
    bounds = best - 0.5 - 10 * (best == logs[0]), best + 0.5
    return -optimize.minimize_scalar(lambda log: -profile(np.exp(log)), bounds=bounds).fun


def integrated(log_rows, groups):
    """From each row's log density on the grid of effects, by the trapezoid rule."""
    logs = np.add.reduceat(log_rows, np.flatnonzero(np.diff(groups, prepend=-1)))
    return special.logsumexp(logs + stats.norm.logpdf(GRID), axis=1, b=GRID[1] - GRID[0]).sum()


def poisson_loglik(data, intercept, slope, sd):
    eta = intercept + slope * data.x.to_numpy()[:, None] + sd * GRID
    return integrated(log_density("poisson", "log", data["count"].to_numpy()[:, None], eta), data.g)


def test_gaussian_slopes_that_differ_within_and_between():
    rescued = 0
    for seed in range(24):
        data = slopes_that_differ(seed)
        found = fit("y ~ x + (1 | g)", data, "gaussian")
        best = highest_over_sd(
            lambda sd, data=data: gaussian_profile(data, sd**2 * same(data.g)),
            np.arange(-6, 5, 0.5),
        )
        assert found.converged
        assert found.loglik == pytest.approx(best, abs=1e-3)
        with first_search_only():
            rescued += fit("y ~ x + (1 | g)", data, "gaussian").loglik < best - 0.01
    assert rescued >= 3


TWO_HILLS = slopes_that_differ(32)


@pytest.mark.parametrize(
    ("effects", "options"),
    [
        ("(1 + t | g)", {}),
        ("(1 + x | g)", {}),
        ("(1 + t || g)", {}),
        ("(1 | site/g)", {}),
        ("(1 | g)", {"order": 1}),
        ("(1 | g)", {"start": {"x": 1, "sd[Intercept]": 0}}),
        ("(1 | g)", {"weights": "one", "weighting": "sampling"}),
    ],
)
def test_larger_models_and_other_options_reach_that_hill_too(effects, options):
    data = TWO_HILLS.assign(one=1)
    upper = highest_over_sd(lambda sd: gaussian_profile(data, sd**2 * same(data.g)), np.arange(5.0))
    assert fit(f"y ~ x + {effects}", data, "gaussian", **options).loglik > upper - 1e-3
    with first_search_only():
        assert fit(f"y ~ x + {effects}", data, "gaussian", **options).loglik < upper - 1


def test_a_crossed_grouping_does_not_hide_that_hill():
    rescued, formula = 0, "y ~ x + (1 | g) + (1 | rater)"
    for seed in range(24):
        data = slopes_that_differ(seed).assign(rater=lambda own: np.arange(len(own)) % 7)
        found = fit(formula, data, "gaussian")
        assert found.loglik > fit("y ~ x + (1 | g)", data, "gaussian").loglik - 1e-3
        with first_search_only():
            rescued += fit(formula, data, "gaussian").loglik < found.loglik - 0.01
    assert rescued >= 2


def test_a_dask_frame_reaches_it():
    found = fit("y ~ x + (1 | g)", dd.from_pandas(TWO_HILLS, 3), "gaussian")
    assert found.loglik == pytest.approx(fit("y ~ x + (1 | g)", TWO_HILLS, "gaussian").loglik)
    assert found.coef["x"] < 0


def large_clusters_among_tiny_ones(seed):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(24), [80, 120, 100, *rng.integers(1, 4, 21)])
    x = rng.normal(size=len(g))
    counts = rng.poisson(np.exp(0.3 * x + (g > 2) * rng.normal(0, 0.9, 24)[g]))
    return pd.DataFrame({"count": counts, "x": x, "g": g})


def test_a_few_large_clusters_among_tiny_ones():
    data = large_clusters_among_tiny_ones(16)
    ends = (
        optimize.minimize(lambda v: -poisson_loglik(data, *v), [0, 0.3, sd], tol=1e-4).fun
        for sd in (0.01, 0.7)
    )
    lower, upper = sorted(-end for end in ends)
    assert fit("count ~ x + (1 | g)", data, "poisson").loglik == pytest.approx(upper, abs=1e-3)
    with first_search_only():
        assert fit("count ~ x + (1 | g)", data, "poisson").loglik == pytest.approx(lower, abs=1e-3)
    assert lower < upper - 0.05


@pytest.mark.parametrize("family", ["zero_inflated_poisson", "gamma"])
def test_rows_with_a_slope_and_no_curvature_start_no_search(family):
    """Their quadratic rises for ever, and a search from an SD of 1,000 would take minutes."""
    rng = np.random.default_rng(0)
    g, x = rng.integers(0, 700, 2000), rng.normal(size=2000)
    mean = np.exp(0.5 * x + rng.normal(0, 0.8, 700)[g])
    y = rng.gamma(0.3, mean) if family == "gamma" else rng.poisson(mean) * (rng.random(2000) > 0.3)
    data = pd.DataFrame({"y": y, "x": x, "g": g})
    with first_search_only():
        first = fit("y ~ x + (1 | g)", data, family)
    assert fit("y ~ x + (1 | g)", data, family).passes == first.passes


def test_a_profile_that_finds_a_higher_point_moves_there():
    right = fit("y ~ x + (1 | g)", TWO_HILLS, "gaussian")
    with first_search_only():
        lower = fit("y ~ x + (1 | g)", TWO_HILLS, "gaussian")
        with pytest.warns(qm.ConvergenceWarning, match="higher maximum") as caught:
            table = lower.table(level=1 - 1e-9, method="profile")
        start = ast.literal_eval(str(caught[0].message).partition("start=")[2])
        again = fit("y ~ x + (1 | g)", TWO_HILLS, "gaussian", start=start)
    assert again.loglik == pytest.approx(right.loglik, abs=1e-6)
    np.testing.assert_allclose(table.estimate, list(right.estimates.values()), atol=1e-3)
    assert (table.lower < table.estimate).all()
    assert (table.estimate < table.upper).all()


SALAMANDERS = dataset("salamanders.csv")
SPECIES = " + ".join(name for name in SALAMANDERS if name.startswith("spp"))


def test_the_face_without_inflation_at_unmined_sites():
    """An independent integral, climbed from 50 starts, has maxima at -814.708 and -817.10."""
    terms = f"{SPECIES} + mined"
    family = "zero_inflated_negative_binomial"
    found = fit(f"count ~ {terms} + (1 | site)", SALAMANDERS, family, zero_formula=f"~ {terms}")
    assert found.converged
    assert found.loglik == pytest.approx(-814.70823, abs=1e-3)
    assert found.boundary == ("zero[Intercept]", "zero[mined]")
    assert np.isfinite(found.se["zero[spp_dm]"])


def inflated_in_two_arms_of_three():
    rng, g = np.random.default_rng(1), np.repeat(np.arange(45), 8)
    counts = rng.binomial(8, special.expit(rng.normal(0, 0.6, 45)[g]))
    y = np.where(g % 3 == 0, np.maximum(counts, 1), counts * (rng.random(360) > 0.3))
    return pd.DataFrame({"y": y, "arm": np.array(list("abc"))[g % 3], "g": g})


ARMS = inflated_in_two_arms_of_three()


def arms_maximum(first_logit):
    """With the zero logit of arm a held, and the others free."""
    y, arm = ARMS.y.to_numpy()[:, None], ARMS.g.to_numpy() % 3

    def loss(v):
        zero = special.expit(np.r_[first_logit, v[2:]])[arm, None]
        eta = np.full((len(y), 1), v[0]) + v[1] * GRID
        rows = log_density("zero_inflated_poisson", "log", y, eta, zero_probability=zero)
        return -integrated(rows, ARMS.g)

    return -optimize.minimize(loss, [1.3, 0.2, -1, -1], tol=1e-4).fun


@pytest.mark.parametrize(
    ("zero_formula", "boundary"),
    [
        ("~ arm", ("zero[Intercept]", "zero[arm[T.b]]", "zero[arm[T.c]]")),
        ("~ 0 + arm", ("zero[arm[a]]",)),
        ("~ C(arm, ref='b')", ("zero[C(arm, ref='b')[T.a]]",)),
    ],
)
def test_a_level_without_inflation_is_a_boundary_in_any_coding(zero_formula, boundary):
    found = fit("y ~ 1 + (1 | g)", ARMS, "zero_inflated_poisson", zero_formula=zero_formula)
    assert (found.converged, found.boundary) == (True, boundary)
    assert found.loglik == pytest.approx(arms_maximum(-100), abs=1e-3)
    constant = fit("y ~ 1 + (1 | g)", ARMS, "zero_inflated_poisson")
    assert qm.compare(constant, found).df == 2
    interval = found.predict_interval({"arm": ["a", "b"]})
    assert (interval.lower < interval.estimate).all()
    assert (interval.upper < 1.5 * interval.estimate).all()
    ends = found.confint(method="profile")
    assert ends["Intercept"] == pytest.approx(found.confint()["Intercept"], abs=0.01)
    low, high = ends[boundary[0]]
    assert low == -np.inf
    if "ref" not in zero_formula:  # the first parameter is then the logit of arm a
        assert 2 * (found.loglik - arms_maximum(high)) == pytest.approx(3.8415, abs=0.01)
