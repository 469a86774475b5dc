"""One evaluation of the marginal likelihood: against NumPy, on threads, and on every build."""

import timing  # isort: skip

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
from scipy.special import logsumexp, roots_hermitenorm
from workloads import EFFECT_COVARIANCE, WORKLOADS

import quadmix as qm
from quadmix.quadrature.hermite import _cached_rule

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import oracles

ORDER = 11
KERNEL_CASES = [(1, 20_000, 15), (2, 2_000, 11), (3, 200, 11)]  # effects, clusters, order


def arrays_of(name, seed=1):
    workload = WORKLOADS[name]
    data, q = workload.simulate(seed), workload.effects
    eta = 0.3 + 0.5 * data.time - 0.6 * data.treated + 0.3 * data.x1 - 0.2 * data.x2
    z = np.column_stack([np.ones(len(data)), data.time, data.x1][:q])
    return data.y.to_numpy(), eta.to_numpy(), z, data.id.to_numpy(), EFFECT_COVARIANCE[:q, :q]


def dense_numpy(y, eta, z, groups, cov):
    """The plain rule on an array of rows by nodes. It checks nothing, and looks for no modes."""
    grid = qm.tensor_grid(ORDER, cov=cov)
    linear = eta[:, None] + z @ grid.nodes.T
    logs = y[:, None] * linear - np.logaddexp(0, linear)
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    return logsumexp(np.add.reduceat(logs, starts) + grid.log_weights, axis=1).sum()


def against_numpy():
    arrays = arrays_of("logit2")
    plain = qm.marginal_loglik(*arrays, order=ORDER, adaptive=False).total
    assert abs(plain - dense_numpy(*arrays)) < 1e-6

    def ours(workers=1, calls=1):
        for _ in range(calls):
            qm.marginal_loglik(*arrays, order=ORDER, workers=workers)

    def two_callers(calls=10):
        other = threading.Thread(target=ours, args=(1, calls))
        other.start()
        ours(1, calls)
        other.join()

    dense, one, two, serial, callers, automatic = timing.best_times(
        lambda: dense_numpy(*arrays),
        ours,
        lambda: ours(2),
        lambda: ours(1, 20),
        two_callers,
        lambda: qm.marginal_loglik(*arrays, workers=1),
    )
    show = timing.duration
    timing.print_table(
        [f"`logit2`, order {ORDER}", "time a call", "speed-up"],
        [
            ["NumPy on the dense grid", show(dense), ""],
            ["`marginal_loglik`, one worker", show(one), f"{dense / one:.1f}x NumPy"],
            ["two workers", show(two), f"{one / two:.2f}x one"],
            ["two calling threads", show(callers / 20), f"{serial / callers:.2f}x one"],
            ['`order="auto"`, one worker', show(automatic), f"{dense / automatic:.1f}x NumPy"],
        ],
    )


def small_calls():
    def uncached(order):
        _cached_rule.cache_clear()
        qm.hermite_rule(order)

    rows = []
    for order in (5, 20, 100):
        ours, theirs = timing.best_times(
            lambda n=order: uncached(n), lambda n=order: roots_hermitenorm(n), seconds=0.2
        )
        ratio = f"{theirs / ours:.1f}x `roots_hermitenorm`"
        rows.append([f"`hermite_rule({order})`, uncached", timing.duration(ours), ratio])
    y, eta, z, _, cov = arrays_of("logit2")
    model = qm.Model(qm.Outcome(y[:10], eta[:10], z[:10], [0] * 10, family="bernoulli"))
    params = qm.Parameters(coef=np.ones(1), cov=cov)
    time = timing.best_time(lambda: model.loglik(params))
    rows.append(["`Model.loglik`, one cluster of 10 rows, 2 effects", timing.duration(time), ""])
    timing.print_table(["small calls", "time", "speed-up"], rows)


def kernel_costs():
    """Nanoseconds a row and node of a prepared model, the mode search included."""
    costs = {}
    for family, link in oracles.KERNELS:
        for effects, clusters, order in KERNEL_CASES:
            data = oracles.random_clusters(
                np.random.default_rng(0), family, link, clusters, effects
            )
            model, params = oracles.prepared(data | {"cov": 0.3 * np.eye(effects)})
            time = timing.best_time(
                lambda m=model, p=params, n=order: m.loglik(p, order=n, workers=1), seconds=0.1
            )
            cost = 1e9 * time / (len(data["y"]) * order**effects)
            costs.setdefault(f"{family}, {link}", []).append(f"{cost:.2f}")
    return costs


def every_build():
    builds, costs = qm.build_info().supported, []
    for build in builds:
        environment = os.environ | {"QUADMIX_BUILD": build}
        command = [sys.executable, __file__, "--kernels"]
        costs.append(json.loads(subprocess.check_output(command, env=environment)))
    timing.print_table(
        ["ns a row and node, with 1 / 2 / 3 effects", *builds],
        [[kernel, *(" / ".join(each[kernel]) for each in costs)] for kernel in costs[0]],
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["--kernels"]:
        print(json.dumps(kernel_costs()))
    else:
        timing.print_machine()
        against_numpy()
        small_calls()
        every_build()
