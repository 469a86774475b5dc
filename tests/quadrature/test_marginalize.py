import ctypes

import numpy as np
import oracles
import pytest
from scipy import LowLevelCallable, integrate, special, stats

import quadmix as qm

STANDARD = qm.Normal(0, 1)


def log_f(b, y, sd=1.0):
    return -0.5 * ((y - b[:, 0]) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))


def log_q(b, *_):
    return special.log_ndtr(b[:, 0])


def closed_form(y, sd=1.0):
    """log f(y, 1), from the normal posterior of b given y."""
    total = 1 + sd**2
    mean, variance = y / total, sd**2 / total
    return stats.norm.logpdf(y, 0, np.sqrt(total)) + special.log_ndtr(mean / np.sqrt(1 + variance))


def test_one_integral_gives_numbers():
    found = qm.marginalize(log_f, log_q, mixing=STANDARD, args=(0.0,), tol=1e-12)
    assert found.value == pytest.approx(1 / (2 * np.sqrt(4 * np.pi)), rel=1e-12)
    assert (found.converged, found.status) == (True, "converged")
    assert isinstance(found.log_value, float)


@pytest.mark.parametrize(("sd", "tol"), [(1.0, 1e-10), (0.01, 1e-9), (1e-6, 1e-6), (30.0, 1e-10)])
def test_narrow_peaks_far_out_in_the_tails(sd, tol):
    y = np.linspace(-50, 50, 401)
    found = qm.marginalize(log_f, log_q, mixing=STANDARD, args=(y, sd), tol=tol)
    np.testing.assert_allclose(found.log_value, closed_form(y, sd), rtol=0, atol=tol)


def test_a_batch_is_its_integrals_whatever_the_workers():
    y = np.random.default_rng(0).normal(0, 5, 5000)
    batch = qm.marginalize(log_f, log_q, mixing=STANDARD, args=(y,)).log_value
    threaded = qm.marginalize(log_f, log_q, mixing=STANDARD, args=(y,), workers=3).log_value
    assert np.array_equal(batch, threaded)
    for row in (0, 2500, 4999):
        assert batch[row] == qm.marginalize(log_f, log_q, mixing=STANDARD, args=(y[row],)).log_value
    assert qm.marginalize(log_f, mixing=STANDARD, args=(y[:0],)).value.shape == (0,)


@pytest.mark.parametrize(("family", "link"), oracles.KERNELS)
@pytest.mark.parametrize(
    ("effects", "wide", "count"), [(1, False, 60), (1, True, 60), (2, False, 4)]
)
def test_the_families_as_factors_agree_with_the_engine(family, link, effects, wide, count):
    data = oracles.random_clusters(np.random.default_rng(7), family, link, count, effects, wide, 10)
    conditionals = [oracles.cluster_of(data, cluster)[0] for cluster in range(count)]

    def factor(b, cluster):
        logs = np.empty(len(b))
        for each in np.unique(cluster):
            logs[cluster == each] = conditionals[each](b[cluster == each])
        return logs

    found = qm.marginalize(factor, mixing=qm.Normal(0, data["cov"]), args=(np.arange(count),))
    exact = qm.marginal_loglik(**data, tol=1e-8).per_cluster
    np.testing.assert_allclose(found.log_value, exact, rtol=0, atol=1e-6)


@pytest.mark.parametrize("order", [1, 2, 9, 200])
@pytest.mark.parametrize("adaptive", [True, False])
def test_integer_orders_are_the_rules_of_marginal_loglik(order, adaptive):
    data = oracles.random_clusters(np.random.default_rng(1), "poisson", "log", 1, 2)
    cov = np.array([[1, 0.4], [0.4, 0.5]])
    conditional, _ = oracles.cluster_of(data, 0)
    found = qm.marginalize(conditional, mixing=qm.Normal(0, cov), order=order, adaptive=adaptive)
    expected = qm.marginal_loglik(**data | {"cov": cov}, order=order, adaptive=adaptive).total
    assert found.log_value == pytest.approx(expected, abs=2e-6)
    assert np.isnan(found.error)
    assert found.status == "fixed_order"


@pytest.mark.parametrize("rank", [0, 1, 2, 3])
def test_correlated_and_singular_normals(rank):
    rng = np.random.default_rng(rank)
    root, mean, y = rng.normal(size=(3, rank)), rng.normal(size=3), rng.normal(size=(4, 3))
    found = qm.marginalize(
        lambda b, y: stats.norm.logpdf(y, b, [0.01, 1, 2]).sum(axis=1),
        mixing=qm.Normal(mean, root @ root.T),
        args=(y,),
    )
    exact = stats.multivariate_normal.logpdf(y, mean, root @ root.T + np.diag([1e-4, 1, 4]))
    np.testing.assert_allclose(found.log_value, exact, rtol=0, atol=1e-6)


def test_a_narrow_oblique_ridge():
    found = qm.marginalize(
        lambda b: stats.norm.logpdf(3, b.sum(axis=1), 1e-4), mixing=qm.Normal(0, np.eye(2))
    )
    assert found.log_value == pytest.approx(stats.norm.logpdf(3, 0, np.sqrt(2 + 1e-8)), abs=1e-6)


def test_discrete_mixing_is_an_exact_sum():
    rng = np.random.default_rng(0)
    points, probabilities, y = (
        rng.normal(size=700),
        rng.dirichlet(np.ones(700)),
        np.array([0, 40.0]),
    )
    found = qm.marginalize(log_f, mixing=qm.Discrete(points, probabilities), args=(y,))
    exact = special.logsumexp(stats.norm.logpdf(y[:, None], points), axis=1, b=probabilities)
    np.testing.assert_allclose(found.log_value, exact, rtol=1e-14)
    nothing = qm.marginalize(lambda b: np.full(len(b), -np.inf), mixing=qm.Discrete([0], [1]))
    assert (nothing.value, nothing.converged) == (0, True)


def test_a_mixture_of_normals():
    y, normals = np.linspace(-30, 30, 13), [qm.Normal(-20, 0.01), qm.Normal(3, 4), qm.Normal(0, 1)]
    found = qm.marginalize(log_f, mixing=qm.NormalMixture(normals, [0.25, 0.75, 0]), args=(y,))
    logs = [stats.norm.logpdf(y, -20, np.sqrt(1.01)), stats.norm.logpdf(y, 3, np.sqrt(5))]
    exact = special.logsumexp(logs, axis=0, b=[[0.25], [0.75]])
    np.testing.assert_allclose(found.log_value, exact, rtol=0, atol=1e-6)


@pytest.mark.parametrize("shape", [0.2, 3.0])
def test_gamma_mixing_of_poisson_counts_is_negative_binomial(shape):
    y = np.array([0, 1, 5, 80, 600])
    found = qm.marginalize(
        lambda b, y: stats.poisson.logpmf(y, b[:, 0]), mixing=stats.gamma(shape, scale=2), args=(y,)
    )
    np.testing.assert_allclose(
        found.log_value, stats.nbinom.logpmf(y, shape, 1 / 3), rtol=0, atol=1e-6
    )


@pytest.mark.parametrize("sd", [1.0, 0.01])
@pytest.mark.parametrize("y", [0.0, 4.0, 45.0])
@pytest.mark.parametrize("law", [stats.t(3), stats.cauchy(), stats.laplace(), stats.logistic(1, 2)])
def test_heavy_tailed_mixing(law, y, sd):
    found = qm.marginalize(log_f, mixing=law, args=(y, sd))
    exact, _ = integrate.quad(
        lambda b: stats.norm.pdf(y, b, sd) * law.pdf(b),
        y - 12 * sd,
        y + 12 * sd,
        points=[y, 0],
        epsabs=0,
    )
    assert found.log_value == pytest.approx(np.log(exact), abs=1e-6)


def two_peaks(b, first, second, sd, other_sd):
    return np.logaddexp(log_f(b, first, sd), log_f(b, second, other_sd))


def test_factors_with_two_peaks():
    rng = np.random.default_rng(0)
    centres, sd = rng.uniform(-5, 5, (2, 400)), 10 ** rng.uniform(-1.5, 0, 400)
    sds = np.array([sd, sd * rng.uniform(0.5, 2, 400)])
    found = qm.marginalize(two_peaks, mixing=STANDARD, args=(*centres, *sds))
    exact = special.logsumexp(stats.norm.logpdf(centres, 0, np.sqrt(1 + sds**2)), axis=0)
    np.testing.assert_allclose(found.log_value, exact, rtol=0, atol=1e-6)


@pytest.mark.parametrize("count", [1, 400])
def test_a_spike_on_a_broad_base(count):
    """A contaminated normal."""
    rng = np.random.default_rng(0)
    y, sd = np.r_[3.22, rng.uniform(-5, 5, count - 1)], 0.013
    found = qm.marginalize(two_peaks, mixing=STANDARD, args=(y, y, sd, 0.7), workers=2)
    logs = stats.norm.logpdf(y, 0, np.hypot(1, [[sd], [0.7]]))
    np.testing.assert_allclose(found.log_value, special.logsumexp(logs, axis=0), rtol=0, atol=1e-6)


def test_a_spike_off_the_axes_and_diagonals():
    centres, sds = np.array([[2.42, -3.53], [-2.63, -3.23]]), np.array([[0.056], [0.76]])

    def factor(b):
        return special.logsumexp(stats.norm.logpdf(b[:, None], centres, sds).sum(axis=2), axis=1)

    exact = special.logsumexp(stats.norm.logpdf(centres, 0, np.hypot(1, sds)).sum(axis=1))
    found = qm.marginalize(factor, mixing=qm.Normal(0, np.eye(2)))
    assert found.log_value == pytest.approx(exact, abs=1e-6)


@pytest.mark.parametrize("tol", [1e-3, 1e-6])
def test_a_narrow_factor_with_heavy_tails(tol):
    y = np.linspace(-5, 5, 41)
    found = qm.marginalize(
        lambda b, y: stats.cauchy.logpdf(y, b[:, 0], 0.012), mixing=STANDARD, args=(y,), tol=tol
    )
    exact = np.log(special.voigt_profile(y, 1, 0.012))
    np.testing.assert_allclose(found.log_value, exact, rtol=0, atol=tol)


def test_a_kink_in_the_tail():
    y, scale = -4.8529, 1.524
    found = qm.marginalize(lambda b: -abs(b[:, 0] - y) / scale, mixing=STANDARD)
    sides = [side / scale + special.log_ndtr(-side - 1 / scale) for side in (y, -y)]
    assert found.log_value == pytest.approx(np.logaddexp(*sides) + 0.5 / scale**2, abs=1e-6)


def test_a_tiny_jump():
    found = qm.marginalize(lambda b: 1e-4 * (b[:, 0] > 1.5387), mixing=STANDARD)
    assert found.value == pytest.approx(1 + np.expm1(1e-4) * special.ndtr(-1.5387), abs=1e-6)


@pytest.mark.parametrize("mixing", [qm.Normal(1e9, 1e6), stats.norm(1e9, 1e3)])
def test_a_peak_near_the_spacing_of_doubles_is_marked(mixing):
    with pytest.warns(qm.QuadratureWarning, match="rounding"):
        found = qm.marginalize(log_f, mixing=mixing, args=(1e9 + 1517.9, 1e-3))
    assert abs(found.log_value - stats.norm.logpdf(1517.9, 0, 1e3)) < found.error < 1e-3


def test_a_zero_integrand_at_a_fixed_order_has_no_nan():
    with pytest.warns(qm.QuadratureWarning, match="no peak"):
        found = qm.marginalize(lambda b: b[:, 0] - np.inf, mixing=STANDARD, order=5, tol=1e-6)
    assert (found.value, found.error) == (0, np.inf)


def test_a_support_that_misses_the_prior_mean():
    def factor(b):  # (b - 2)^6 beyond 2
        return 6 * np.log(np.maximum(b[:, 0] - 2, 0))

    exact, _ = integrate.quad(lambda b: (b - 2) ** 6 * stats.norm.pdf(b), 2, 15, epsabs=0)
    assert qm.marginalize(factor, mixing=STANDARD).log_value == pytest.approx(
        np.log(exact), abs=1e-6
    )


@pytest.mark.parametrize(
    ("factor", "status"),
    [
        (lambda b: two_peaks(b, -2, 3, 1e-5, 1e-5), "several_peaks"),
        (lambda b: np.where(b[:, 0] > 0.3, 0, -np.inf), "node_limit"),
        (lambda b: np.where(abs(b[:, 0] - 3.21) < 1e-9, 0, -np.inf), "no_peak"),
        (lambda b: b[:, 0] ** 2, None),
    ],
    ids=["needles", "jump", "hidden support", "divergent"],
)
def test_what_cannot_be_vouched_for_is_marked(factor, status):
    with pytest.warns(qm.QuadratureWarning, match="integral 0"):
        found = qm.marginalize(factor, mixing=STANDARD)
    assert not found.converged
    assert found.error > 1e-6
    assert status in (None, found.status)


def test_beyond_the_tail_that_a_distribution_resolves():
    with pytest.warns(qm.QuadratureWarning):
        assert not qm.marginalize(log_f, mixing=stats.norm(), args=(100.0,)).converged


POINTER = ctypes.POINTER(ctypes.c_double)
INT = ctypes.c_int
COMPILED = ctypes.CFUNCTYPE(INT, INT, INT, POINTER, INT, POINTER, POINTER, ctypes.c_void_p)


def test_a_compiled_factor_gets_tiles_arguments_and_user_data():
    sizes = []

    @COMPILED
    def factor(points, effects, b, arguments, args, out, data):
        view = np.ctypeslib.as_array
        rows, sd = view(args, (points, arguments)), ctypes.cast(data, POINTER)[0]
        view(out, (points,))[:] = log_f(view(b, (points, effects)), rows.sum(axis=1), sd)
        sizes.append(points)
        return 0

    y, sd = np.linspace(-9, 9, 300), ctypes.c_double(0.5)
    compiled = LowLevelCallable(factor, ctypes.cast(ctypes.pointer(sd), ctypes.c_void_p))
    found = qm.marginalize(compiled, log_q, mixing=STANDARD, args=(np.outer(y, [2, 1]), -2 * y))
    np.testing.assert_allclose(found.log_value, closed_form(y, 0.5), rtol=0, atol=1e-6)
    assert max(sizes) == 512


@pytest.mark.parametrize("name", ["int", "int32_t", "long"])
@pytest.mark.parametrize("long_type", [ctypes.c_int32, ctypes.c_int64], ids=["Windows", "Linux"])
def test_an_int_is_accepted_by_any_name_that_it_has_on_the_platform(name, long_type, monkeypatch):
    @COMPILED
    def factor(points, effects, b, arguments, args, out, data):
        view = np.ctypeslib.as_array
        view(out, (points,))[:] = log_f(view(b, (points, effects)), 1.0)
        return 0

    signature = f"{name} ({name}, {name}, double const *, {name}, double *, double *, void *)"
    compiled = LowLevelCallable(factor, signature=signature)
    monkeypatch.setattr(ctypes, "c_long", long_type)
    if name == "long" and long_type is ctypes.c_int64:
        with pytest.raises(TypeError, match="has the signature 'long"):
            qm.marginalize(compiled, mixing=STANDARD)
    else:
        found = qm.marginalize(compiled, log_q, mixing=STANDARD)
        assert found.log_value == pytest.approx(closed_form(1.0), abs=1e-6)


RAGGED = [np.ones(2), np.ones(2), np.ones(3)]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ((0.0, RAGGED), r"args\[1\] is ragged: row 0 has shape \(2,\), and row 2 has shape \(3,\)"),
        (([[[1], [2]], [[1], [2, 3]]],), r"args\[0\]\[1\] is ragged"),
        ((np.array(RAGGED, dtype=object),), r"args\[0\] is ragged"),
        (tuple(RAGGED), "different numbers of observations"),
    ],
)
@pytest.mark.parametrize("factor", [log_f, LowLevelCallable(COMPILED(lambda *_: 0))])
def test_ragged_arguments_are_named_with_the_remedy(args, cause, factor):
    with pytest.raises((ValueError, TypeError), match=f"{cause}.*pad the rows to one length"):
        qm.marginalize(factor, mixing=STANDARD, args=args)


@pytest.mark.parametrize(
    ("factor", "error", "message"),
    [
        (lambda b, y: b[:, 0].sum(), ValueError, r"factor 1 \(<lambda>\) returned shape \(\)"),
        (lambda b, y: y - b, ValueError, r"the first effect is b\[:, 0\]"),
        (lambda b, y: np.log(b[:, 0] + y), ValueError, r"returned nan at b = \[.*in integral 0"),
        (lambda b, y: b[:, 0] > 0, TypeError, "must return logs"),
        (lambda b, y: None, ValueError, "returned shape"),
        (lambda b, y: 1 // 0, ZeroDivisionError, "quadmix called factor 1"),
        (lambda b: 0, TypeError, "quadmix called factor 1"),
        (lambda b, y: b.__iadd__(1), ValueError, "read-only"),
        (STANDARD, TypeError, "pass the law as mixing="),
        (LowLevelCallable(COMPILED(lambda *_: 7)), RuntimeError, "status 7"),
        (LowLevelCallable(COMPILED(lambda *_: 0)), ValueError, "returned nan"),
        (LowLevelCallable(ctypes.CFUNCTYPE(INT, INT)(abs)), TypeError, "signature '.*needs"),
    ],
)
def test_faults_in_a_factor_reach_the_user(factor, error, message):
    with pytest.raises(error, match=message):
        qm.marginalize(log_f, factor, mixing=STANDARD, args=(np.arange(5000.0),), workers=1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: qm.marginalize(mixing=STANDARD), TypeError, "at least one"),
        (lambda: qm.marginalize(log_q, mixing=stats.poisson(2)), TypeError, "continuous"),
        (lambda: qm.marginalize(log_q, mixing=stats.t), TypeError, "frozen"),
        (lambda: qm.marginalize(log_q, mixing=stats.t(-1)), ValueError, "valid parameters"),
        (lambda: qm.marginalize(log_q, mixing=STANDARD, args=np.ones(3)), TypeError, "tuple"),
        (lambda: qm.marginalize(log_q, mixing=STANDARD, args=([1], [1, 2])), ValueError, "one row"),
        (lambda: qm.marginalize(log_q, mixing=STANDARD, smooth="yes"), TypeError, "smooth must"),
        (lambda: qm.Normal([0, 0], 1), ValueError, "2 by 2"),
        (lambda: qm.Discrete([0, 1], [0.5, 0.6]), ValueError, "sum to 1.1"),
        (lambda: qm.Discrete([0, 1], [1.5, -0.5]), ValueError, "negative"),
        (
            lambda: qm.NormalMixture([STANDARD, qm.Normal(0, np.eye(2))], [1, 0]),
            ValueError,
            "one dim",
        ),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
