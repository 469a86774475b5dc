import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracles
import pandas as pd
import pytest
from oracles import KERNELS, differences
from samples import assert_same_fit, fit
from scipy import special, stats

import quadmix as qm

COEF = np.array([0.2, 0.5])


def schools(seed=0, outer=20, inner=4, rows=(4, 5), sds=(1.0, 0.8)):
    """Class labels repeat from school to school; `room` numbers the classes uniquely."""
    rng = np.random.default_rng(seed)
    room = np.repeat(np.arange(outer * inner), rng.choice(rows, outer * inner))
    x = rng.normal(size=len(room))
    eta = COEF[0] + COEF[1] * x + sds[0] * rng.normal(size=outer)[room // inner]
    eta += sds[1] * rng.normal(size=outer * inner)[room]
    columns = {"school": room // inner, "label": room % inner, "room": room, "x": x, "eta": eta}
    return pd.DataFrame(columns).assign(
        Intercept=1.0,
        bernoulli=rng.binomial(1, special.expit(eta)),
        poisson=rng.poisson(np.exp(eta)),
        gaussian=rng.normal(eta),
    )


def nested_model(data, y, family, outer=1, inner=1, weights=None, **options):
    x = data[["Intercept", "x"]].values
    levels = {"inner_groups": data.label, "inner_z": x[:, :inner]}
    outcome = qm.Outcome(y, x, x[:, :outer], data.school, family=family, **levels, **options)
    return qm.Model(outcome, weights=weights)


def grid_terms(data, log_rows, coef, sds, step=0.1):
    """The logs of each class's trapezoid terms, as (outer node, inner node, class), and the nodes
    with their log weights. The first array leaves out the outer weights.
    """
    u = np.arange(-7.5, 7.51, step)
    log_weights = stats.norm.logpdf(u) + np.log(step)
    eta = coef[0] + coef[1] * data.x.values + sds[0] * u[:, None, None] + sds[1] * u[:, None]
    by_class = np.add.reduceat(log_rows(eta), np.flatnonzero(np.diff(data.room, prepend=-1)), 2)
    return by_class + log_weights[:, None], u, log_weights


def brute_force(data, log_rows, coef, sds, step=0.1):
    terms, u, log_weights = grid_terms(data, log_rows, coef, sds, step)
    given_outer = special.logsumexp(terms, axis=1).reshape(len(u), data.school.nunique(), -1)
    return special.logsumexp(given_outer.sum(axis=2) + log_weights[:, None], axis=0)


def binary_rows(data):
    return lambda eta: special.log_expit(eta * (2 * data.bernoulli.values - 1))


@pytest.mark.parametrize(("family", "link"), KERNELS)
def test_every_family_matches_brute_force(family, link):
    rng, data = np.random.default_rng(1), schools(outer=3, inner=2, rows=(1, 2, 3))
    options = oracles.random_options(rng, family, len(data))
    y = oracles.draw(rng, family, link, data.eta.values, **options)
    fields = {name: options.get(name) for name in ("dispersion", "thresholds")}
    if "zero_probability" in options:
        fields["zero_coef"] = special.logit(options["zero_probability"][:1])
    categories = 5 if family == "ordinal" else None
    model = nested_model(
        data, y, family, link=link, trials=options.get("trials"), categories=categories
    )
    found = model.loglik(qm.Parameters(coef=COEF, cov=np.diag([0.8, 0.6]) ** 2, **fields))

    def log_rows(eta):
        with np.errstate(divide="ignore"):
            return oracles.log_density(family, link, y, eta, **options)

    assert found.converged.all()
    expected = brute_force(data, log_rows, COEF, (0.8, 0.6))
    np.testing.assert_allclose(found.per_cluster, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("outer", "inner"), [(1, 1), (2, 1), (1, 2)])
def test_a_full_tensor_grid_agrees_on_tiny_clusters(outer, inner):
    data, rng = schools(outer=2, inner=2, rows=(2, 3)), np.random.default_rng(0)
    roots = [np.tril(rng.uniform(0.3, 0.7, (size, size))) for size in (outer, inner)]
    cov = np.zeros((outer + inner,) * 2)
    cov[:outer, :outer], cov[outer:, outer:] = (root @ root.T for root in roots)
    nodes, weights = np.polynomial.hermite_e.hermegauss(12)
    places = np.array(list(itertools.product(range(12), repeat=outer + 2 * inner)))
    expected = []
    for _, rows in data.groupby("school"):
        x = rows[["Intercept", "x"]].values
        own = [(rows.label.values == k)[:, None] * (x[:, :inner] @ roots[1]) for k in (0, 1)]
        eta = x @ COEF + nodes[places] @ np.hstack([x[:, :outer] @ roots[0], *own]).T
        masses = (weights / weights.sum())[places].prod(axis=1)
        expected.append(np.log(masses @ np.exp(binary_rows(rows)(eta).sum(axis=1))))
    model = nested_model(data, data.bernoulli, "bernoulli", outer, inner)
    found = model.loglik(qm.Parameters(coef=COEF, cov=cov))
    np.testing.assert_allclose(found.per_cluster, expected, rtol=0, atol=1e-6)


def gaussian_closed_form(data, coef, sigma, cov, outer):
    totals = []
    for _, rows in data.groupby("school"):
        x, same = rows[["Intercept", "x"]].values, rows.room.values[:, None] == rows.room.values
        wide, narrow = x[:, :outer], x[:, : len(cov) - outer]
        variance = wide @ cov[:outer, :outer] @ wide.T + sigma**2 * np.eye(len(x))
        variance += same * (narrow @ cov[outer:, outer:] @ narrow.T)
        totals.append(stats.multivariate_normal.logpdf(rows.gaussian, x @ coef, variance))
    return sum(totals)


@pytest.mark.parametrize(("outer", "inner"), [(1, 1), (2, 1), (1, 2), (2, 2)])
def test_a_gaussian_fit_is_the_maximum_of_the_closed_form(outer, inner):
    data = schools(outer=12)
    model = nested_model(data, data.gaussian, "gaussian", outer, inner)
    found = model.fit(workers=1)

    def loglik(vector):
        params = model.from_vector(vector)
        return gaussian_closed_form(data, params.coef, params.dispersion, params.cov, outer)

    vector = model.to_vector(found.params)
    assert found.converged
    assert found.loglik == pytest.approx(loglik(vector), abs=1e-5)
    assert abs(differences(loglik, vector, 1e-3)).max() < 0.01


@pytest.mark.parametrize(("absent", "groups"), [("school", "room"), ("school:label", "school")])
def test_a_variance_of_zero_gives_the_single_level_fit(absent, groups):
    data, fixed = schools(), {f"sd[Intercept | {absent}]": 0}
    found = fit("poisson ~ x + (1 | school/label)", data, "poisson", fixed=fixed)
    expected = fit(f"poisson ~ x + (1 | {groups})", data, "poisson")
    assert_same_fit(found, expected, ["Intercept", "x"])
    assert found.random_sd.max() == pytest.approx(expected.random_sd[0], abs=1e-3)


@pytest.mark.parametrize(
    ("sds", "absent", "groups"), [((0, 1), "school", "room"), ((1, 0), "school:label", "school")]
)
def test_an_estimate_of_zero_is_flagged(sds, absent, groups):
    data = schools(1, sds=sds)
    # Copies of one school, or of one class in each school, vary less than chance would make them.
    copied = data[data.school == 0] if absent == "school" else data[data.label == 0]
    level = absent.rpartition(":")[2]
    data = pd.concat(copied.assign(**{level: k}) for k in range(4))
    data["room"] = 4 * data.school + data.label
    found = fit("poisson ~ x + (1 | school/label)", data, "poisson")
    assert found.boundary == (f"sd[Intercept | {absent}]",)
    assert_same_fit(found, fit(f"poisson ~ x + (1 | {groups})", data, "poisson"), ["x"])


def test_small_binary_classes_with_a_large_sd_meet_both_promises():
    data = schools(outer=15, inner=5, rows=(2, 3), sds=(1.2, 2.5))
    model, rows = nested_model(data, data.bernoulli, "bernoulli"), binary_rows(data)
    at_truth = model.loglik(qm.Parameters(coef=COEF, cov=np.diag([1.2, 2.5]) ** 2))
    expected = brute_force(data, rows, COEF, (1.2, 2.5))
    np.testing.assert_allclose(at_truth.per_cluster, expected, rtol=0, atol=1e-6)

    def loglik(values):
        return brute_force(data, rows, values[:2], values[2:], 0.25).sum()

    found = model.fit(workers=1)
    point, steps = np.array(list(found.estimates.values())), 0.01 * np.eye(4)
    curvature = np.zeros((4, 4))
    for i, j in itertools.combinations_with_replacement(range(4), 2):
        corners = itertools.product((1, -1), repeat=2)
        total = sum(a * b * loglik(point + a * steps[i] + b * steps[j]) for a, b in corners)
        curvature[i, j] = curvature[j, i] = -total / 4e-4
    errors = np.sqrt(np.linalg.inv(curvature).diagonal())
    assert found.loglik == pytest.approx(loglik(point), abs=1e-3)
    assert (abs(np.linalg.solve(curvature, differences(loglik, point, 0.01))) < 0.01 * errors).all()
    np.testing.assert_allclose(list(found.se.values()), errors, rtol=0.005)


@pytest.mark.parametrize("order", [1, 3, "auto"])
@pytest.mark.parametrize(
    ("family", "outer", "inner"),
    [("bernoulli", 1, 1), ("negative_binomial", 1, 1), ("bernoulli", 2, 1), ("poisson", 1, 2)],
)
def test_derivatives_match_differences(family, outer, inner, order):
    data = schools(outer=3, inner=2, rows=(2, 4))
    y = data.bernoulli if family == "bernoulli" else data.poisson
    model = nested_model(data, y, family, outer, inner, weights=[1, 2, 0.5])
    vector = 0.5 + 0.2 * np.cos(np.arange(len(model.parameter_names)))
    options = {"workers": 1} | ({"tol": 1e-9} if order == "auto" else {"order": order})
    found = model.derivatives(vector, **options)
    scores = differences(lambda v: model.loglik(v, **options).per_cluster, vector, 1e-2).T
    second = differences(
        lambda v: model.derivatives(v, information=False, **options).gradient, vector, 1e-2
    )
    np.testing.assert_allclose(found.scores, scores, rtol=0, atol=5e-5)
    np.testing.assert_allclose(found.gradient, model.weights @ scores, rtol=0, atol=1e-4)
    np.testing.assert_allclose(found.information, -second, rtol=0, atol=1e-4 * abs(second).max())


def test_effects_by_level_match_brute_force():
    data = schools(outer=10, inner=3)
    found = fit(
        "bernoulli ~ x + (1 | school/label)",
        data,
        "bernoulli",
        fixed={"sd[Intercept | school]": 1.0, "sd[Intercept | school:label]": 1.5},
    )
    rows = data[data.school == 4]
    terms, u, log_weights = grid_terms(
        rows, binary_rows(rows), list(found.coef.values()), (1, 1.5), 0.02
    )
    outer = special.softmax(special.logsumexp(terms, axis=1).sum(axis=1) + log_weights)
    given_outer = special.softmax(terms[:, :, 2], axis=1)
    for table, key, mass, b, peak in (
        (found.random_effects(), 4, outer, u, outer),
        (
            found.random_effects("inner"),
            (4, 2),
            outer @ given_outer,
            1.5 * u,
            given_outer[outer.argmax()],
        ),
    ):
        mean, mode, sd = table.loc[key]
        assert mean == pytest.approx(mass @ b, abs=1e-5)
        assert sd == pytest.approx(np.sqrt(mass @ (b - mass @ b) ** 2), abs=1e-5)
        assert mode == pytest.approx(b[peak.argmax()], abs=0.03)


@pytest.mark.parametrize(
    "terms",
    [
        "(1 | school) + (1 | school:label)",
        "(1 | school) + (1 | room)",
        "(1 | room) + (1 | school)",
        "(1 | school/room)",
    ],
)
def test_each_way_of_writing_two_levels_gives_one_fit(terms):
    data = schools()
    expected = fit("poisson ~ x + (1 | school/label)", data, "poisson")
    found = fit(f"poisson ~ x + {terms}", data.sample(frac=1, random_state=0), "poisson")
    assert_same_fit(found, expected, ["Intercept", "x"])
    np.testing.assert_allclose(found.random_sd, expected.random_sd, rtol=1e-4)
    assert "Clusters: 20 and 80 inside them" in str(found.summary())


def test_weights_copy_whole_schools():
    data, formula = schools(), "bernoulli ~ x + (1 | school/label)"
    copied = pd.concat([data, data[data.school < 5].assign(school=data.school + 100)])
    found = fit(
        formula,
        data.assign(w=1 + (data.school < 5)),
        "bernoulli",
        weights="w",
        weighting="frequency",
    )
    assert_same_fit(found, fit(formula, copied, "bernoulli"))


def test_a_level_is_tested_against_the_fit_without_it():
    data = schools()
    both = fit("poisson ~ x + (1 | school/label)", data, "poisson")
    for groups, edge in (("school", "school:label"), ("room", "school")):
        single = fit(f"poisson ~ x + (1 | {groups})", data, "poisson")
        test = qm.compare(single, both)
        assert (test.df, test.boundary) == (1, (f"sd[Intercept | {edge}]",))
        assert test.p == pytest.approx(
            stats.chi2.sf(2 * (both.loglik - single.loglik), 1) / 2, abs=0
        )


def test_profiles_of_both_sds():
    data, formula = schools(outer=10), "poisson ~ x + (1 | school/label)"
    found = fit(formula, data, "poisson")
    for name, ends in found.confint(found.names[2:], method="profile").items():
        for end in ends:
            held = fit(formula, data, "poisson", fixed={name: end})
            assert 2 * (found.loglik - held.loglik) == pytest.approx(3.8415, abs=0.01)


def test_levels_that_coincide_or_correlate_are_not_fitted():
    data = schools(inner=1)
    with pytest.warns(qm.ConvergenceWarning, match="do not determine sd"):
        fit("poisson ~ x + (1 | school/label)", data, "poisson")
    with pytest.raises(ValueError, match="independent between the levels"):
        nested_model(data, data.poisson, "poisson").loglik(
            qm.Parameters(coef=COEF, cov=np.eye(2) + 1)
        )


def test_threads_share_a_model_and_change_no_bit():
    data = schools(outer=60)
    model = nested_model(data, data.bernoulli, "bernoulli")
    vector = [0.2, 0.5, 1.0, 0.8]
    expected = model.derivatives(vector, workers=1)
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(
            lambda workers: model.derivatives(vector, workers=workers), (1, 2, 4)
        ):
            np.testing.assert_array_equal(found.per_cluster, expected.per_cluster)
            np.testing.assert_array_equal(found.information, expected.information)


@pytest.mark.parametrize("sds", [(0.5, 0.5), (6.0, 1.0), (1.0, 6.0), (6.0, 6.0)])
def test_regular_and_irregular_schools_in_one_pass(sds):
    """With a large SD, a school of equal responses has an edge that no shared grid resolves."""
    data = schools(outer=8, inner=3, sds=sds)
    model = nested_model(data, data.bernoulli, "bernoulli")
    found = model.derivatives(qm.Parameters(coef=COEF, cov=np.diag(sds) ** 2))

    def exact(coef):
        return brute_force(data, binary_rows(data), coef, sds, step=0.08)

    assert found.per_cluster == pytest.approx(exact(COEF), abs=1e-6)
    slopes = [(exact(COEF + step) - exact(COEF - step)) / 2e-4 for step in 1e-4 * np.eye(2)]
    assert found.scores[:, :2] == pytest.approx(np.transpose(slopes), abs=1e-5)
