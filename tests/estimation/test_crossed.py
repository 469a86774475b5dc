"""Fits whose groupings are crossed or deeply nested, against independent answers."""

import pickle
import time

import numpy as np
import oracles
import pandas as pd
import pytest
from crossed_samples import CROSSED, TwoItems, gaussian_loglik, pupils, random_covariance, ratings
from numpy.testing import assert_allclose
from samples import fit

import quadmix as qm

ITEM, SUBJECT = "sd[Intercept | item]", "sd[Intercept | subject]"
DATA = ratings()


def assert_within_promise(found, expected, names=None, slack=1.0):
    """Either fit may be sampled. `names` maps those of the expected fit to the other's."""
    assert found.converged
    errors = found.loglik_error + expected.loglik_error
    assert found.loglik == pytest.approx(expected.loglik, abs=errors + 5e-4)
    for name, error in expected.se.items():
        own = (names or {}).get(name, name)
        if error > 0:
            moved = found.estimates[own] - expected.estimates[name]
            assert abs(moved) < 0.03 * slack * error, name
        if name in expected.coef:
            assert found.se[own] == pytest.approx(error, rel=0.02 * slack)


@pytest.mark.parametrize("case", oracles.reference("groupings"), ids=lambda case: case["name"])
def test_reference_fits(case):
    options = case["fit"] | {"data": pd.read_csv(oracles.ROOT / case["fit"]["data"])}
    found, is_sampled = qm.fit(**options), case["error"] > 1e-6
    assert found.converged
    assert found.loglik_error < (0.05 if is_sampled else 1e-8)
    gap = found.loglik_error + case["error"] + (5e-4 if is_sampled else 1e-5)
    assert found.loglik == pytest.approx(case["loglik"], abs=gap)
    for name, error in case["se"].items():
        allowed = (0.03 if is_sampled else 0.002) * error
        assert found.estimates[name] == pytest.approx(case["estimates"][name], abs=allowed)
        if name not in case["rough_se"]:
            assert found.se[name] == pytest.approx(error, rel=0.02 if is_sampled else 0.002)


@pytest.mark.parametrize("case", oracles.reference("crossed_laplace"), ids=lambda c: c["family"])
def test_order_one_is_glmmtmbs_laplace_fit(case):
    data = pd.read_csv(oracles.ROOT / case["data"])
    found, best = (fit(case["formula"], data, case["family"], order=k) for k in (1, "auto"))
    assert found.converged
    assert found.loglik == pytest.approx(case["loglik"], abs=1e-4)
    moved = np.subtract(list(found.coef.values()), case["coef"])
    assert abs(moved / case["se"]).max() < 0.005
    assert [found.se[name] for name in found.coef] == pytest.approx(case["se"], rel=0.005)
    # Its error is measured at its own estimates, where the integral is below its maximum.
    exact = fit(case["formula"], data, case["family"], fixed=found.estimates)
    assert found.loglik_error == pytest.approx(abs(exact.loglik - found.loglik), abs=0.11)
    assert exact.loglik < best.loglik + 0.05


@pytest.mark.parametrize(("family", "link"), oracles.KERNELS)
def test_two_nested_levels_agree_with_quadrature(family, link):
    """A third level whose SD is 0 changes the method, and not the model."""
    rng, data = np.random.default_rng(1), pupils(schools=20, sds=(0.6, 0.7, 0))
    options = oracles.random_options(rng, family, len(data))
    options |= {"dispersion": 2.0} if "dispersion" in options and family != "student_t" else {}
    data["y"] = oracles.draw(rng, family, link, data.eta.to_numpy(), **options)
    data = data.assign(region=data.school // 2, failures=options.get("trials", 0) - data.y)
    formula = f"{'cbind(y, failures)' if family == 'binomial' else 'y'} ~ x + (1 | school/room)"
    expected = fit(formula, data, family, link=link)
    held = {"sd[Intercept | region]": 0}
    found = fit(f"{formula} + (1 | region)", data, family, link=link, fixed=held)
    assert found.boundary == expected.boundary
    assert_within_promise(found, expected)


@pytest.mark.parametrize("family", ["weibull", "spline_hazard"])
def test_two_nested_frailties_agree_with_quadrature(family):
    rng, data = np.random.default_rng(2), pupils(schools=16, sds=(0.6, 0.7, 0))
    times = (rng.exponential(size=len(data)) / np.exp(data.eta)) ** 0.8
    data = data.assign(time=times.clip(upper=2), event=times < 2, region=data.school // 2)
    formula, held = "Surv(time, event) ~ x + (1 | school/room)", {"sd[Intercept | region]": 0}
    expected = fit(formula, data, family)
    found = fit(f"{formula} + (1 | region)", data, family, fixed=held)
    assert_within_promise(found, expected)
    new = data[::50]
    for history in (None, "training"):
        assert_allclose(found.predict(new, history), expected.predict(new, history), atol=0.01)
    assert found.simulate(new, "training", rng=0).shape == (len(new), 2)


@pytest.mark.parametrize("slopes", [1, 2, 3, 4])
def test_many_effects_of_the_largest_grouping_agree_with_its_own_rule(slopes):
    rng, data = np.random.default_rng(slopes), ratings(rows=600, sds=(0.7, 0))
    x, effects = rng.normal(size=(600, slopes)), 0.4 * rng.normal(size=(30, slopes))
    data["y"] = rng.poisson(np.exp(data.eta + (x * effects[data.subject]).sum(axis=1)))
    data = data.join(pd.DataFrame(x).add_prefix("x"))
    formula = f"y ~ x + (1 + {' + '.join(data.columns[-slopes:])} || subject)"
    expected = fit(formula, data, "poisson", tol=0.01 if slopes == 4 else None)
    found = fit(f"{formula} + (1 | item)", data, "poisson", fixed={ITEM: 0})
    names = {name: name.replace("]", " | subject]") for name in expected.names if "sd[" in name}
    assert_within_promise(found, expected, names)


@pytest.mark.parametrize(("family", "sds"), [("bernoulli", (3, 2)), ("poisson", (1.5, 1))])
@pytest.mark.parametrize("tol", [None, 0.002])
def test_the_value_is_that_of_brute_force(family, sds, tol):
    data = ratings(3, subjects=20, items=2, rows=60, sds=sds)
    held = {"Intercept": 0.2, "x": 0.5, SUBJECT: sds[0], ITEM: sds[1]}
    # Other labels give other draws, and the error is three standard errors over those.
    labels = (np.random.default_rng(seed).permutation(20)[data.subject] for seed in range(40))
    options = {"fixed": held, "tol": tol}
    fits = [fit(CROSSED.format(family), data.assign(subject=k), family, **options) for k in labels]
    exact = TwoItems(fits[0], data, family, points=(61, 181)).loglik
    misses = np.array([own.loglik for own in fits]) - exact
    errors = np.array([own.loglik_error for own in fits])
    assert errors.max() <= (tol or 0.05)
    assert (abs(misses) > errors).sum() <= 1
    assert abs(misses.mean()) < errors.mean() / 4


@pytest.mark.parametrize("reml", [False, True])
@pytest.mark.parametrize(
    ("terms", "data"),
    [
        ("(1 + x | subject) + (1 + x || item)", ratings(1, slope_sd=0.5)),
        ("(1 | subject) + (1 | item) + (1 | subject:item)", ratings(2, rows=400)),
        ("(1 + x | school) + (1 | school:room) + (1 | school:room:pupil)", pupils()),
        ("(1 | subject) + (1 | item)", ratings(4, subjects=330, items=300, rows=1000)),
    ],
)
def test_gaussian_fits_are_exact(terms, data, reml):
    found = fit(f"gaussian ~ x + {terms}", data, "gaussian", reml=reml)
    x, noise = np.c_[np.ones(len(data)), data.x], found.dispersion**2 * np.eye(len(data))
    random = random_covariance(found, data)
    value, spread = gaussian_loglik(data.gaussian, x, random + noise, reml=reml)
    assert found.converged
    assert found.loglik == pytest.approx(value, abs=1e-6)
    for share in (0.98, 1.02):
        assert gaussian_loglik(data.gaussian, x, share * random + noise, reml=reml)[0] < value
    if reml:
        assert_allclose(found.cov[:2, :2], spread, rtol=2e-3, atol=1e-6)


def test_a_row_weight_of_two_counts_the_row_twice():
    data = DATA.assign(w=np.arange(len(DATA)) % 3)
    found = fit(CROSSED.format("poisson"), data, "poisson", weights="w", weighting="row")
    copied = fit(CROSSED.format("poisson"), data.loc[data.index.repeat(data.w)], "poisson")
    assert_within_promise(found, copied, slack=1.4)


@pytest.mark.parametrize("family", ["poisson", "gaussian"])
def test_independent_clusters_take_weights_and_sandwich_errors(family):
    data, formula = pupils(schools=24), f"{family} ~ x + (1 | school/room/pupil)"
    data["w"] = 1 + data.school % 2
    found = fit(formula, data, family, weights="w", weighting="frequency")
    copies = pd.concat([data, data[data.w == 2].assign(school=lambda own: own.school + 100)])
    assert found.n_clusters == 24
    assert_within_promise(found, fit(formula, copies, family), slack=1.4)
    held = {"sd[Intercept | school:room:pupil]": 0}
    robust = fit(formula, data, family, se="sandwich", fixed=held)
    expected = fit(f"{family} ~ x + (1 | school/room)", data, family, se="sandwich")
    assert_within_promise(robust, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"se": "sandwich"}, "there are 1, since rows that share any level are not independent"),
        ({"weights": "item", "weighting": "frequency"}, "linked through other rows"),
        ({"order": 7}, "order='auto' .* or order=1"),
    ],
)
def test_what_needs_independent_clusters_says_so(options, message):
    with pytest.raises(ValueError, match=message):
        fit(CROSSED.format("poisson"), DATA, "poisson", **options)


def test_joint_models_refuse_crossed_groupings():
    marker = qm.Submodel(CROSSED.format("gaussian"), DATA, family="gaussian")
    other = qm.Submodel("poisson ~ 1", DATA, family="poisson", association="loadings")
    with pytest.raises(ValueError, match="groupings of 'marker' are crossed"):
        qm.fit_joint({"marker": marker, "other": other})


def test_a_grouping_with_one_level_is_refused():
    with pytest.raises(ValueError, match=r"only one cluster, so sd\[Intercept \| site\]"):
        fit(CROSSED.format("poisson") + " + (1 | site)", DATA.assign(site=1), "poisson")


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_two_groupings_with_the_same_levels_are_refused(family):
    with pytest.raises(ValueError, match=r"copy\] and sd.*item\] belong to groupings with the"):
        fit(CROSSED.format(family) + " + (1 | copy)", DATA.assign(copy=-DATA.item), family)


def test_separation_is_named():
    data = DATA.assign(flag=DATA.bernoulli * (DATA.x > 1))
    with pytest.warns(qm.ConvergenceWarning, match="separation: flag"):
        fit(CROSSED.format("bernoulli") + " + flag", data, "bernoulli")


def test_too_many_linked_levels_are_refused_at_once():
    rows = np.arange(100_000)
    data = {"y": rows % 2, "x": np.sin(rows), "subject": rows // 4, "item": rows % 20_001}
    start = time.process_time()
    with pytest.raises(ValueError, match=r"20,001 linked effects.*limit is 20,000"):
        fit(CROSSED.format("y"), data, "bernoulli")
    assert time.process_time() - start < 20  # One factorisation would take minutes.


@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
@pytest.mark.parametrize("absent", [[ITEM], [SUBJECT], [ITEM, SUBJECT]])
def test_sds_at_zero_are_boundaries(family, absent):
    """Each level that is to have no variance sees both responses equally often."""
    rng, (subject, item) = np.random.default_rng(0), np.indices((24, 12)).reshape(2, -1)
    chosen = [item if name == SUBJECT else subject for name in absent]
    if len(absent) == 2:
        y = (subject + item) % 2
    else:  # The response follows the other grouping, and a third of it is noise.
        y = (chosen[0] % 2) ^ ((subject + item) // 2 % 6 == 0)
    data = pd.DataFrame({"subject": subject, "item": item, "y": y, "x": rng.normal(size=len(y))})
    found = fit(CROSSED.format("y"), data, family)
    kept = [f"(1 | {name[15:-1]})" for name in (ITEM, SUBJECT) if name not in absent]
    simpler = fit(" + ".join(["y ~ x", *kept]), data, family)
    assert set(found.boundary) == set(absent)
    assert_within_promise(found, simpler, {"sd[Intercept]": ITEM if SUBJECT in absent else SUBJECT})
    assert np.isfinite(found.predict(data[:3], "training")).all()
    assert (found.random_effects(absent[0][15:-1]) == 0).all(axis=None)
    assert found.confint(absent[0], method="profile")[absent[0]][0] == 0


@pytest.mark.parametrize(("family", "within"), [("gaussian", 0.01), ("bernoulli", 0.2)])
def test_profiles_end_where_the_likelihood_has_fallen_enough(family, within):
    found = fit(CROSSED.format(family), DATA, family)
    for name, ends in found.confint([SUBJECT, "x"], method="profile").items():
        for end in ends:
            held = fit(CROSSED.format(family), DATA, family, fixed={name: end})
            assert 2 * (found.loglik - held.loglik) == pytest.approx(3.8415, abs=within)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_compare_tests_each_grouping(family):
    data = ratings(5, sds=(0.5, 0.15))
    terms = ["", " + (1 | subject)", " + (1 | item)", " + (1 | item) + (1 | subject)"]
    none, subjects, items, both = (
        fit(f"{family} ~ x{own}", data, family, tol=2e-3) for own in terms
    )
    for small, added in ((none, {ITEM, SUBJECT}), (subjects, {ITEM}), (items, {SUBJECT})):
        test = qm.compare(small, both)
        assert (test.df, set(test.boundary)) == (len(added), added)
        assert test.statistic == pytest.approx(2 * (both.loglik - small.loglik), abs=0.01)
    with pytest.raises(ValueError, match="different rows"):
        qm.compare(none, fit(CROSSED.format(family), data[1:], family))


@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
def test_the_order_of_rows_and_terms_and_the_type_of_ids_do_not_matter(family):
    expected = fit(CROSSED.format(family), DATA, family)
    shuffled = fit(
        f"{family} ~ (1 | item) + x + (1 | subject)", DATA.sample(frac=1, random_state=0), family
    )
    assert shuffled.estimates == pytest.approx(expected.estimates, abs=1e-3)
    renamed = DATA.assign(item=DATA.item.map("i{}".format), subject=pd.Categorical(-DATA.subject))
    assert_within_promise(fit(CROSSED.format(family), renamed, family), expected, slack=1.4)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_number_of_threads_changes_no_bit(family):
    """These data have several chunks of rows, and several tiles of the dense matrix."""
    data = ratings(6, subjects=1500, items=400, rows=33_000, sds=(0.5, 0.3))
    one, *others = (fit(CROSSED.format(family), data, family, workers=k) for k in (1, 2, 3))
    for other in others:
        assert (other.loglik, other.estimates, other.se) == (one.loglik, one.estimates, one.se)


def test_a_badly_scaled_design_gives_the_same_fit():
    data = ratings(7, slope_sd=0.5)
    terms = "poisson ~ {0} + (1 + {0} | subject) + (1 | item)"
    expected = fit(terms.format("x"), data, "poisson")
    found = fit(terms.format("year"), data.assign(year=2000 + data.x), "poisson")
    assert found.converged
    assert found.loglik == pytest.approx(expected.loglik, abs=0.05)
    assert found.coef["year"] == pytest.approx(expected.coef["x"], abs=0.04 * expected.se["x"])


def test_a_fit_survives_pickling():
    found = fit(CROSSED.format("poisson"), DATA, "poisson")
    copy = pickle.loads(pickle.dumps(found))
    assert copy.random_effects("item").equals(found.random_effects("item"))


def test_the_summary_names_the_levels_and_the_method():
    text = str(fit(CROSSED.format("poisson"), DATA, "poisson").summary())
    assert "Levels: 12 of item, 30 of subject\n" in text
    assert "(importance sampling)" in text
    deep = fit("gaussian ~ x + (1 | school/room/pupil)", pupils(), "gaussian").summary()
    assert "36 of school:room, 108 of school:room:pupil, in 12 independent clusters" in str(deep)


def test_levels_whose_responses_are_all_alike_keep_the_promise():
    """Their posteriors have a steep edge and a long tail, which the proposal must follow."""
    data = ratings(5, subjects=12, items=4, rows=1200, sds=(5, 0))
    assert data.groupby("subject").bernoulli.nunique().min() == 1
    data["item"] = np.arange(1200) // 20  # With more levels than the subjects, these are not drawn.
    expected = fit("bernoulli ~ x + (1 | subject)", data, "bernoulli")
    found = fit(CROSSED.format("bernoulli"), data, "bernoulli", fixed={ITEM: 0})
    assert_within_promise(found, expected, {"sd[Intercept]": SUBJECT})
