"""Whole fits, from formula to standard errors, beside the package glmm, on one thread.

python benchmarks/peers.py [SEED] [CHART.svg]
"""

import timing  # isort: skip

import json
import os
import subprocess
import sys

from workloads import WORKLOADS

import quadmix as qm

PEER_FAMILIES = {"bernoulli": "binomial", "negative_binomial": "negativebinomial"}


def data_of(workload, seed):
    return workload.simulate(seed).astype({"id": "category"})


def ours(workload, data, **options):
    fit = qm.fit(workload.formula, data, family=workload.family, **{"workers": 1} | options)
    assert fit.converged
    assert fit.se["time"] > 0
    return fit


def compare(workload, seed):
    import glmm

    data, results = data_of(workload, seed), {}
    family = PEER_FAMILIES.get(workload.family, workload.family)

    def peer(order):
        results[order] = glmm.fit(data, workload.formula, family, nagq=order, anova_test="Wald")

    times = timing.best_times(
        lambda: peer(workload.order),
        lambda: ours(workload, data, order=workload.order),
        lambda: peer(1),
        lambda: ours(workload, data),
        lambda: ours(workload, data, order=1),
        lambda: ours(workload, data, workers=2),
        least=2,
        seconds=0.3,
    )
    same_order = ours(workload, data, order=workload.order).loglik - results[workload.order].loglik
    return times, same_order, results[1].loglik - ours(workload, data).loglik


def own_times(seed):
    times = {}
    for name, workload in WORKLOADS.items():
        data = data_of(workload, seed)
        times[name] = timing.best_times(
            lambda w=workload, d=data: ours(w, d, order=w.order),
            lambda w=workload, d=data: ours(w, d),
            seconds=0.3,
        )
    return times


def draw_chart(results, path):
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.hashsalt": "quadmix", "svg.fonttype": "none"}
    figure, ax = plt.subplots(figsize=(7.5, 3.8), layout="constrained")
    bars = [
        (0, "glmm, quadrature", "#888888"),
        (2, "glmm, Laplace (approximate)", "#cccccc"),
        (3, "quadmix, default (accurate)", "#1f77b4"),
    ]
    for place, (column, label, colour) in enumerate(bars):
        lefts = [k + 0.27 * (place - 1) for k in range(len(results))]
        heights = [times[column] for times, _, _ in results.values()]
        ax.bar(lefts, heights, 0.27, label=label, color=colour, log=True)
    ax.set_xticks(range(len(results)), list(results))
    ax.set(ylabel="seconds for a fit, on one thread", ylim=(1e-3, 20))
    figure.legend(ncols=3, loc="outside upper center", frameon=False, fontsize=9)
    figure.savefig(path, metadata={"Date": None} if path.endswith("svg") else None)


def main(seed="1", chart=None):
    timing.print_machine()
    results = {name: compare(workload, int(seed)) for name, workload in WORKLOADS.items()}
    show = timing.duration
    timing.print_table(
        ["workload", "order", "glmm", "quadmix", "ratio", "difference of the maxima"],
        [
            [
                f"`{name}`",
                WORKLOADS[name].order,
                show(t[0]),
                show(t[1]),
                f"{t[0] / t[1]:.0f}x",
                f"{gap:+.0e}",
            ]
            for name, (t, gap, _) in results.items()
        ],
    )
    timing.print_table(
        [
            "workload",
            "glmm, Laplace",
            "its error",
            "quadmix, default",
            "ratio",
            "quadmix, Laplace",
            "default, two workers",
        ],
        [
            [
                f"`{name}`",
                show(t[2]),
                f"{error:+.2g}" if abs(error) < 10 else f"{error:+.0f}",
                show(t[3]),
                f"{t[2] / t[3]:.1f}x",
                show(t[4]),
                f"{t[3] / t[5]:.2f}x",
            ]
            for name, (t, _, error) in results.items()
        ],
    )
    builds, rows = qm.build_info().supported[1:], {name: [f"`{name}`"] for name in results}
    for build in builds:
        command, environment = (
            [sys.executable, __file__, "--own", seed],
            os.environ | {"QUADMIX_BUILD": build},
        )
        for name, (fixed, default) in json.loads(
            subprocess.check_output(command, env=environment)
        ).items():
            peer = results[name][0]
            rows[name].append(f"{peer[0] / fixed:.0f}x / {peer[2] / default:.1f}x")
    timing.print_table(["the two ratios on other builds", *builds], rows.values())
    if chart:
        draw_chart(results, chart)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--own"]:
        print(json.dumps(own_times(int(sys.argv[2]))))
    else:
        main(*sys.argv[1:])
