"""Many threads, many calls, failed allocations, and extreme values."""

import os
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracles
import pytest
from scripts import output_of

import quadmix as qm
from quadmix.quadrature.hermite import _cached_rule

needs_a_memory_cap = pytest.mark.skipif(
    sys.platform != "linux" or "asan" in os.environ.get("LD_PRELOAD", ""),
    reason="caps the address space, of which AddressSanitizer reserves terabytes",
)
CAP = """
    import resource
    def cap(mebibytes):
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        limit = used + mebibytes * 2**20 if mebibytes else resource.RLIM_INFINITY
        resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
"""


def test_sixteen_threads_match_the_serial_results():
    data = oracles.dataset("epil.csv")
    x = np.column_stack([np.ones(len(data)), data.visit])
    model = qm.Model(qm.Outcome(data.seizures, x, x, data.subject, family="negative_binomial"))
    params, shared = qm.Parameters(coef=[1.5, 0], cov=np.eye(2), dispersion=5.0), model.fit()
    rows = qm.Rows(x, x, data.seizures, data.subject)

    def new_rule(k):
        _cached_rule.cache_clear()
        return qm.hermite_rule(30 + k).log_weights

    tasks = [
        new_rule,
        lambda k: model.loglik(params, order=3 + k).per_cluster,
        lambda k: model.derivatives(params).information,
        lambda k: model.fit(start={"Intercept": k / 4}).cov,
        lambda k: shared.predict(qm.Rows(x + k, x, groups=data.subject), rows),
        lambda k: shared.simulate(qm.Rows(x, x, groups=data.subject), rows, rng=k),
    ]
    jobs = [(task, k) for k in range(16) for task in tasks]
    with ThreadPoolExecutor(16) as pool:
        threaded = list(pool.map(lambda job: job[0](job[1]).tobytes(), jobs))
    assert threaded == [task(k).tobytes() for task, k in jobs]


@needs_a_memory_cap
def test_a_hundred_thousand_calls_leak_nothing():
    """The resident size covers what the engine allocates, and the block count what Python does."""
    script = """
        model, params = model_of(2, 4, 2), qm.Parameters(cov=np.eye(2))
        vector = model.to_vector(params)
        def burst(count):
            for k in range(count):
                (model.loglik, model.posterior, model.derivatives)[k % 3](vector)
                if k % 50 == 0:
                    qm.marginalize(lambda b: -b[:, 0] ** 2, mixing=qm.Normal())
                    model_of(2, 4, 1).loglik(qm.Parameters(cov=1.0))
            gc.collect()
            sys._clear_type_cache()  # which holds up to 4,096 attribute names
            return int(open("/proc/self/statm").read().split()[1]), sys.getallocatedblocks()
        import gc
        before, after = burst(3000), burst(100_000)
        print(after[0] - before[0], after[1] - before[1])
    """
    pages, blocks = map(int, output_of(script).split())
    assert pages < 200
    assert blocks < 200


@needs_a_memory_cap
def test_a_failed_allocation_leaves_the_model_usable():
    script = """
    model, params = model_of(2, 1_000_000, 1), qm.Parameters(cov=1.0)
    before = model.loglik(params, workers=2).total
    for workers in (1, 2):
        cap(20)
        try:
            model.loglik(params, workers=workers)
        except MemoryError:
            cap(None)
            print(model.loglik(params, workers=workers).total == before)
    """
    assert output_of(CAP + script).split() == ["True", "True"]


@needs_a_memory_cap
def test_limits_are_refused_under_a_memory_cap():
    script = """
    data = {"y": np.arange(3000) % 2, "x": np.arange(3000.0), "id": np.arange(3000) // 2}
    fit = qm.fit("x ~ 1 + (1 | id)", data, family="gaussian", workers=1)
    def formula(text):
        return lambda: qm.fit(f"y ~ {text} + (1 | id)", data, family="bernoulli")
    calls = [
        lambda: qm.hermite_rule(10**9),
        lambda: qm.tensor_grid(10, dim=10),
        lambda: qm.tensor_grid(10_000, dim=10_000),
        lambda: model_of(2, 2, 65),
        lambda: model_of(2, 30, 25).loglik(qm.Parameters(cov=np.eye(25))),
        lambda: model_of(2, 2, 4).derivatives(qm.Parameters(cov=np.eye(4)), order=1000),
        lambda: qm.marginalize(abs, mixing=qm.Normal(0, np.eye(5)), order=100),
        lambda: qm.Outcome([1, 10**9], None, None, [0, 0], family="ordinal"),
        lambda: qm.SharedEffectLaw(abs, abs, qm.Normal(), visits=10**9),
        lambda: qm.SharedEffectLaw(abs, abs, qm.Normal(), visits=5000).pattern_table(),
        lambda: fit.simulate(data, rng=0, draws=10**9),
        formula("C(id)"),
        formula("bs(x, df=1000000000)"),
        formula(" + ".join(["x"] * 10**6)),
    ]
    cap(200)
    for call in calls:
        try:
            call()
        except ValueError as error:
            print("limit" in str(error) or "1 to 100" in str(error))
    """
    assert output_of(CAP + script).split() == ["True"] * 14


@pytest.mark.parametrize("seed", range(300))
def test_extreme_values_give_a_right_answer_or_a_clear_error(seed):
    """With effects that are negligible or absent the integral is the density itself; and whatever
    the scales, a discrete outcome's marginal likelihood is a probability.
    """
    rng = np.random.default_rng(seed)
    family, link = oracles.KERNELS[seed % len(oracles.KERNELS)]
    data = oracles.random_clusters(rng, family, link, 3, int(rng.integers(1, 3)), most_rows=5)
    plain = qm.marginal_loglik(**data | {"cov": data["cov"] * 10.0 ** rng.uniform(-320, -40)})
    densities = [oracles.cluster_of(data, k)[0](0 * data["cov"][0]) for k in range(3)]
    np.testing.assert_allclose(plain.per_cluster, densities, rtol=1e-9, atol=1e-9)

    name = rng.choice(["eta", "z", "cov", *(["dispersion"] * ("dispersion" in data))])
    factor = 10.0 ** rng.choice([-300, -30, 3, 8, 30, 150, 300])
    if isinstance(data[name], dict):
        data[name][rng.choice(list(data[name]))] *= factor
    else:
        data[name] = data[name] * factor
    if name in ("z", "cov"):  # in two dimensions such steep edges take the largest grid allowed
        data |= {"z": data["z"][:, :1], "cov": data["cov"][:1, :1]}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            found = qm.marginal_loglik(**data)
        except ValueError as error:
            found, message = None, str(error)
    if found is None:
        assert "overflows" in message or "dispersion must be between" in message
        return
    assert [each.category for each in caught] == [qm.QuadratureWarning] * (
        not found.converged.all()
    )
    assert not np.isnan(found.per_cluster).any()
    if not oracles.ORACLES[family].continuous:
        assert (found.per_cluster[found.converged] <= 1e-6).all()
