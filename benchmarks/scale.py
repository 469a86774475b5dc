"""Time and peak memory of a default fit as the rows grow, and memory as the order grows.

Each case runs in a process of its own, so that its peak includes the data and nothing else.
"""

import timing  # isort: skip

import json
import resource
import subprocess
import sys
import time
from dataclasses import replace

from workloads import WORKLOADS

import quadmix as qm


def measure(clusters, order):
    workload = replace(WORKLOADS["logit2"], clusters=int(clusters))
    data, times = workload.simulate(1), []
    options = {"family": workload.family, "order": int(order) or "auto"}
    qm.fit(workload.formula, data[:1000], **options)  # which imports formulaic
    for workers in (1, 1, 2, 2):
        start = time.perf_counter()
        assert qm.fit(workload.formula, data, workers=workers, **options).converged
        times.append(time.perf_counter() - start)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return len(data), min(times[:2]), min(times[2:]), peak


def row(clusters, order):
    output = subprocess.check_output([sys.executable, __file__, str(clusters), str(order)])
    rows, one, two, peak = json.loads(output)
    return [
        f"{rows:,}",
        order or "auto",
        timing.duration(one),
        f"{one / two:.2f}x",
        f"{peak / 2**20:.0f} MiB",
    ]


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(*sys.argv[1:])))
    else:
        timing.print_machine()
        cases = [(5_000, 0), (50_000, 0), (500_000, 0), (5_000, 11), (5_000, 101)]
        header = ["rows of `logit2`", "order", "one worker", "two workers", "peak memory"]
        timing.print_table(header, (row(*case) for case in cases))
