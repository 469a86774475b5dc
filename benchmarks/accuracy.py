"""The evaluation promise, on many random clusters, against brute force.

python benchmarks/accuracy.py [SCALE] [SEED]
"""

import timing  # isort: skip

import sys
import warnings
from pathlib import Path

import numpy as np

import quadmix as qm

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import oracles

TOLERANCES = (1e-4, 1e-6, 1e-8)
# Effects, whether wide, clusters for each family and link, and the most rows in one.
CASES = [
    (1, False, 1000, 30),
    (1, True, 1000, 30),
    (2, False, 100, 30),
    (2, True, 6, 8),
    (3, False, 3, 6),
]


def study(rng, effects, wide, count, most_rows):
    worst, marked, total = np.zeros(len(TOLERANCES)), np.zeros(len(TOLERANCES), int), 0
    for family, link in oracles.KERNELS:
        for size in np.diff(np.linspace(0, count, 6).astype(int)):
            if size == 0:
                continue
            data = oracles.random_clusters(rng, family, link, size, effects, wide, most_rows)
            exact = oracles.brute_force(data)
            total += size
            for k, tol in enumerate(TOLERANCES):
                found = qm.marginal_loglik(**data, tol=tol)
                ratios = np.where(found.converged, abs(found.per_cluster - exact) / tol, 0)
                worst[k] = max(worst[k], ratios.max())
                marked[k] += np.count_nonzero(~found.converged)
                if ratios.max() > 1:
                    print(f"MISSED {family} {link} tol={tol}: {ratios.max():.3g} tol", flush=True)
    return [
        f"{'wide' if wide else 'ordinary'}, q = {effects}",
        f"{total:,}",
        " / ".join(f"{ratio:.2g}" for ratio in worst),
        " / ".join(map(str, marked)),
    ]


def main(scale=1.0, seed=1):
    warnings.simplefilter("ignore", qm.QuadratureWarning)
    rng = np.random.default_rng(int(seed))
    timing.print_table(
        ["clusters", "count", "worst error / tol, at tol 1e-4 / 1e-6 / 1e-8", "marked"],
        (study(rng, q, wide, int(count * scale), rows) for q, wide, count, rows in CASES),
    )


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
