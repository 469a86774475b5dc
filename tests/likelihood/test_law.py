import itertools

import numpy as np
import oracles
import pytest
from scipy import integrate, special, stats

import quadmix as qm

ETA, STAY = np.array([-0.3, 0.2, 0.6]), np.array([2.0, 1.0, 0.5])
VECTORS = np.array(list(itertools.product([0, 1], repeat=3)))
Y, R = np.repeat(VECTORS, 8, axis=0), np.tile(VECTORS, (8, 1))


def binary(eta, loading, custom):
    if not custom:
        return qm.Conditional("bernoulli", eta, loading)
    return qm.CustomConditional(
        lambda b, y: special.log_expit((2 * y - 1) * (eta + loading * b)), support=[0, 1]
    )


def binary_law(custom=False, loading=-1.2, mixing=None, **options):
    outcome, response = binary(ETA, 1.0, custom), binary(STAY, loading, custom)
    return qm.SharedEffectLaw(
        outcome, response, mixing or qm.Normal(0, 2), visits=3, tol=1e-10, **options
    )


@pytest.fixture(params=["built-in", "callables", "mixed"])
def probit_law(request):
    outcome, response = (
        qm.Conditional("gaussian", dispersion=1.0),
        qm.Conditional("bernoulli", link="probit"),
    )
    if request.param != "built-in":
        response = lambda b, r: special.log_ndtr((2 * r - 1) * b)  # noqa: E731
    if request.param == "callables":
        outcome = qm.CustomConditional(lambda b, y: stats.norm.logpdf(y, b), support="real")
    return qm.SharedEffectLaw(outcome, response, qm.Normal(0, 1), tol=1e-10)


def test_the_normal_probit_example(probit_law):
    half = 1 / (2 * np.sqrt(4 * np.pi))
    np.testing.assert_allclose(probit_law.joint(0.0, [1, 0]).value, half, rtol=1e-10)
    assert probit_law.outcome_marginal(0.0).value == pytest.approx(2 * half, rel=1e-10)
    y = np.linspace(-50, 50, 201)
    selection = special.log_ndtr(y / np.sqrt(6))
    exact = stats.norm.logpdf(y, 0, np.sqrt(2)) + selection
    np.testing.assert_allclose(probit_law.joint(y, 1).log_value, exact, rtol=0, atol=1e-10)
    np.testing.assert_allclose(probit_law.selection(1, y).log_value, selection, rtol=0, atol=1e-10)
    assert probit_law.observed_likelihood(np.nan, 0).value == pytest.approx(0.5, rel=1e-10)


def test_posterior_of_the_effect(probit_law):
    given_y, given_r = probit_law.posterior(y=[0.0, 30.0]), probit_law.posterior(r=1)
    np.testing.assert_allclose(given_y.mean, [[0], [15]], atol=1e-9)
    np.testing.assert_allclose(given_y.cov, 0.5, atol=1e-9)
    np.testing.assert_allclose(
        [given_r.mean[0], given_r.cov[0, 0]], stats.skewnorm.stats(1), atol=1e-9
    )
    unseen = probit_law.posterior(np.nan, 0, observed_only=True)
    np.testing.assert_allclose(unseen.mean, -given_r.mean, atol=1e-9)


MIXINGS = [
    qm.Normal(0.3, 2),
    qm.Discrete([-1, 0.5, 2], [0.2, 0.5, 0.3]),
    qm.NormalMixture([qm.Normal(-2, 0.3), qm.Normal(1, 1)], [0.4, 0.6]),
    stats.logistic(),
]


@pytest.mark.parametrize("custom", [False, True])
@pytest.mark.parametrize("monotone", [False, True])
@pytest.mark.parametrize("mixing", MIXINGS, ids=["normal", "discrete", "mixture", "scipy"])
def test_a_discrete_law_sums_to_one_and_factorises_both_ways(custom, monotone, mixing):
    law = binary_law(custom, mixing=mixing, monotone=monotone)
    joint = law.joint(Y, R).value
    assert joint.sum() == pytest.approx(1, abs=1e-10)
    f_y, p_r = law.outcome_marginal(Y).value, law.response_marginal(R).value
    np.testing.assert_allclose(joint.reshape(8, 8).sum(axis=1), f_y[::8], rtol=1e-9)
    np.testing.assert_allclose(joint.reshape(8, 8).sum(axis=0), p_r[:8], rtol=1e-9)
    np.testing.assert_allclose(f_y * law.selection(R, Y).value, joint, rtol=1e-9)
    seen = p_r > 0
    assert seen.sum() == 8 * (4 if monotone else 8)
    np.testing.assert_allclose(
        p_r[seen] * law.pattern_mixture(Y[seen], R[seen]).value, joint[seen], rtol=1e-9
    )
    table = law.pattern_table()
    assert np.array_equal(table.patterns, VECTORS[seen[:8]])
    np.testing.assert_allclose(table.value, p_r[:8][seen[:8]], rtol=1e-9)


def test_dropout_against_quad():
    def integrand(b):
        p, stay = special.expit(ETA + b), special.expit(STAY - 1.2 * b)
        return p[0] * (1 - p[1]) * p[2] * stay[0] * (1 - stay[1]) * stats.norm.pdf(b, 0, np.sqrt(2))

    found = binary_law(monotone=True).joint([1, 0, 1], [1, 0, 0])
    assert found.value == pytest.approx(integrate.quad(integrand, -15, 15, epsabs=0)[0], rel=1e-9)


@pytest.mark.parametrize("custom", [False, True])
def test_the_observed_likelihood_sums_out_the_unobserved(custom):
    law = binary_law(custom)
    joint = law.joint(Y, R).value
    expected = [
        joint[(r == R).all(1) & (Y * r == y * r).all(1)].sum() for y, r in zip(Y, R, strict=True)
    ]
    found = law.observed_likelihood(np.where(R == 1, Y, np.nan), R)
    np.testing.assert_allclose(found.value, expected, rtol=1e-9)


def test_the_joint_law_is_the_product_of_its_marginals_only_without_a_loading():
    def gap(law):
        product = law.outcome_marginal(Y).log_value + law.response_marginal(R).log_value
        return abs(law.joint(Y, R).log_value - product).max()

    assert gap(binary_law(loading=0.0)) < 1e-9
    assert gap(binary_law()) > 1


@pytest.mark.parametrize("mixing", MIXINGS[1:3])
def test_posteriors_agree_between_the_two_kinds_of_law(mixing):
    built_in, custom = (
        binary_law(custom, mixing=mixing).posterior(Y, R) for custom in (False, True)
    )
    np.testing.assert_allclose(built_in.mean, custom.mean, atol=1e-8)
    np.testing.assert_allclose(built_in.cov, custom.cov, atol=1e-8)
    total_mean = built_in.value @ built_in.mean[:, 0]
    assert total_mean == pytest.approx(0.65 if isinstance(mixing, qm.Discrete) else -0.2, abs=1e-8)


@pytest.mark.parametrize("custom", [False, True])
@pytest.mark.parametrize(("monotone", "mixing"), list(zip([False, True] * 2, MIXINGS, strict=True)))
def test_simulated_frequencies_agree(custom, monotone, mixing):
    law = binary_law(custom, mixing=mixing, monotone=monotone)
    y, r, _ = law.simulate(40_000, np.random.default_rng(0))
    counts = np.bincount((np.c_[y, r] @ 2 ** np.arange(5, -1, -1)).astype(int), minlength=64)
    expected = 40_000 * law.joint(Y, R).value
    assert counts[expected == 0].sum() == 0
    assert stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 1e-3


@pytest.mark.parametrize(("family", "link"), oracles.KERNELS)
def test_every_family_passes_the_checks_and_simulates_its_own_law(family, link):
    rng = np.random.default_rng(1)
    options = oracles.random_options(rng, family, 2) | (
        {"dispersion": 30} if family == "beta" else {}
    )
    z = [[1, 0], [1, 1]]
    outcome = qm.Conditional(family, [0.3, -0.2], z, link=link, **options)
    response = qm.Conditional("bernoulli", [1, 0], z)
    law = qm.SharedEffectLaw(outcome, response, qm.Normal(0, [[0.3, 0.1], [0.1, 0.2]]))
    report = law.check()
    assert report, report
    assert report.kind == ("density" if oracles.ORACLES[family].continuous else "mass")
    # The mean of g(y) / f(y) under f is 1, for any law g; here that of a slightly narrower effect.
    narrower = qm.SharedEffectLaw(outcome, response, qm.Normal(0.1, 0.2 * np.eye(2)))
    y = law.simulate(4000, rng).y
    ratios = np.exp(narrower.outcome_marginal(y).log_value - law.outcome_marginal(y).log_value)
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / np.sqrt(4000)


def test_check_passes_the_example(probit_law):
    report = probit_law.check()
    assert (report.kind, report.failed) == ("density", ())


def test_check_names_what_failed():
    probit, normal = (
        qm.Conditional("bernoulli", link="probit"),
        qm.Conditional("gaussian", dispersion=1),
    )
    unnormalised = qm.CustomConditional(lambda b, y: -((y - b) ** 2), support="real")
    ignores_r = lambda b, r: special.log_ndtr(2 + b)  # noqa: E731
    report = qm.SharedEffectLaw(unnormalised, probit, qm.Normal()).check()
    assert report.failed == ("outcome law", "normalisation")
    assert "FAILED outcome law" in str(report)
    assert qm.SharedEffectLaw(normal, ignores_r, qm.Normal()).check().failed == (
        "response law",
        "normalisation",
    )
    assert qm.SharedEffectLaw(normal, probit, qm.Normal(), order=2).check().failed == ("stability",)


def test_check_finds_outcomes_far_from_zero():
    outcome = qm.Conditional("gaussian", [250, 1e4], [25, 0.1], dispersion=0.05)
    assert qm.SharedEffectLaw(outcome, qm.Conditional("bernoulli", [0, 0]), stats.t(5)).check()


@pytest.mark.parametrize(
    ("outcome", "mixing"),
    [
        (qm.Conditional("zero_inflated_poisson", 6.0, zero_probability=0.3), qm.Normal(0, 0.04)),
        (qm.Conditional("poisson"), qm.Discrete([0, 7], [0.5, 0.5])),
        (qm.Conditional("gaussian", dispersion=1.0), qm.Discrete([-30, 0, 50], [0.2, 0.3, 0.5])),
    ],
)
def test_check_looks_past_gaps_in_the_mass(outcome, mixing):
    report = qm.SharedEffectLaw(outcome, qm.Conditional("bernoulli"), mixing).check()
    assert report, report


def test_check_fails_counts_that_lack_mass():
    short = qm.CustomConditional(lambda b, y: -y - 1, support="counts")
    law = qm.SharedEffectLaw(short, qm.Conditional("bernoulli"), qm.Discrete([0], [1]))
    assert law.check().failed == ("outcome law", "normalisation")


@pytest.mark.parametrize("method", ["joint", "observed_likelihood", "selection", "pattern_mixture"])
def test_none_does_not_turn_one_law_into_another(method):
    for arguments in ((None, [1, 1, 0]), ([1, 1, 0], None)):
        with pytest.raises(TypeError, match="is None"):
            getattr(binary_law(), method)(*arguments)


def with_response(**options):
    return qm.SharedEffectLaw(
        qm.Conditional("ordinal", [0, 1], thresholds=[-1, 1]),
        qm.CustomConditional(lambda b, r: r * 0 - np.log(2), **options),
        qm.Normal(),
    )


def test_visits_that_depend_on_each_other():
    def response(b, r):  # both visits are attended, or neither
        return np.where(r[:, 0] == r[:, 1], special.log_ndtr((2 * r[:, 0] - 1) * b[:, 0]), -np.inf)

    def outcome(b, y):
        return stats.multivariate_normal.logpdf(y - b, cov=[[1, 0.5], [0.5, 1]])

    law = qm.SharedEffectLaw(outcome, response, qm.Normal(), visits=2)
    exact = stats.multivariate_normal.pdf([0, 0], cov=[[2, 1.5], [1.5, 2]]) / 2
    assert law.joint([0, 0], [1, 1]).value == pytest.approx(exact, rel=1e-6)
    with pytest.raises(ValueError, match="one term for each visit"):
        law.observed_likelihood([0, np.nan], [1, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda law: law.joint([1, np.nan, 0], [1, 0, 1]), "observed_likelihood leaves out"),
        (
            lambda law: law.observed_likelihood([1, np.nan, 0], [1, 1, 1]),
            "y is nan in row 0, column 1",
        ),
        (lambda law: law.joint([1, 0], [1, 1, 1]), "one vector of 3 visits"),
        (lambda law: law.joint(Y, R[:5]), "y has 64 rows, but r has 5"),
        (lambda law: law.joint(Y, R * 2), "r is 2.0 in row 1, column 2"),
        (lambda law: law.joint(Y * 3, R), "y is 3.0 in row 8, column 2"),
        (lambda law: law.pattern_mixture([1, 1, 1], [0, 1, 1]), "cannot occur"),
        (lambda law: law.posterior(), "give y, r or both"),
        (lambda _: qm.CustomConditional(abs, support=[]), "at least one value"),
        (lambda _: with_response(support=[1, 2]), r"support must be \[0, 1\]"),
        (lambda _: with_response().joint([[1, 1], [1, 4]], [1, 1]), "y is 4.0 in row 1, column 1"),
        (
            lambda _: with_response(sample=lambda b, rng: rng.random((len(b), 2))).simulate(3, 0),
            "sample is .* must be 0 or 1",
        ),
        (lambda _: qm.Conditional("gaussian"), "needs dispersion"),
        (lambda _: qm.Conditional("poisson", [0, 0], [1, 1, 1]), "a row for each visit"),
        (lambda _: binary_law(mixing=qm.Normal(0, np.eye(2))), "mixing has 2 effects"),
        (
            lambda _: qm.SharedEffectLaw(binary(ETA, 1, False), binary(0, 1, False), qm.Normal()),
            "agree",
        ),
        (
            lambda _: qm.SharedEffectLaw(abs, qm.Conditional("poisson"), qm.Normal()),
            "must be bernoulli",
        ),
        (
            lambda _: qm.SharedEffectLaw(abs, abs, qm.Normal(), visits=40).pattern_table(),
            "past the limit",
        ),
        (lambda _: qm.SharedEffectLaw(abs, abs, qm.Normal()).check(), "needs its support"),
        (
            lambda _: qm.SharedEffectLaw(abs, abs, qm.Normal()).simulate(
                1, np.random.default_rng()
            ),
            "sample=",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(binary_law(monotone=True))


@pytest.mark.parametrize("custom", [False, True])
def test_six_effects(custom):
    """Each visit has an independent effect of its own, so the law is a product over the visits."""
    y, r, u = np.array([0, 1, 1, 0, 1, 1]), np.array([1, 1, 0, 1, 1, 0]), np.linspace(-9, 9, 721)
    outcome = qm.Conditional("bernoulli", np.full(6, 0.3), np.eye(6))
    response = qm.Conditional("bernoulli", np.ones(6), -0.8 * np.eye(6))
    if custom:
        response = lambda b, r: special.log_expit((2 * r - 1) * (1 - 0.8 * b))  # noqa: E731
    found = qm.SharedEffectLaw(outcome, response, qm.Normal(0, np.eye(6)), visits=6).joint(y, r)
    chances = special.expit(np.outer(2 * y - 1, 0.3 + u))
    chances *= special.expit(np.outer(2 * r - 1, 1 - 0.8 * u))
    exact = np.log(np.average(chances, axis=1, weights=stats.norm.pdf(u))).sum()
    assert found.converged
    assert found.log_value == pytest.approx(exact, abs=1e-3)
