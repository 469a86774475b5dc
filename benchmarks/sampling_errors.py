"""How often Sobol points miss by more than their reported error, with 5 to 12 effects.

python benchmarks/sampling_errors.py [CLUSTERS] [SEED]

The rows fall into groups, each of which sees its own one of a set of orthogonal directions. So the
integral is a product of integrals in one dimension, which brute force gives. The directions are
rotated at random, and the effects correlated, so that the engine cannot tell.
"""

import timing  # isort: skip

import sys
import time
import warnings
from pathlib import Path

import numpy as np

import quadmix as qm

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import oracles


def main(count=500, seed=1):
    warnings.simplefilter("ignore", qm.QuadratureWarning)
    rng, found = np.random.default_rng(seed), []
    for k in range(count):
        family, link = oracles.KERNELS[k % len(oracles.KERNELS)]
        data, exact = oracles.separable_cluster(rng, family, link, rng.integers(5, 13))
        start = time.process_time()
        result = qm.marginal_loglik(**data, workers=1)
        seconds = time.process_time() - start
        found.append((abs(result.total - exact), result.error[0], not result.converged[0], seconds))
    errors, reported, marked, seconds = np.transpose(found)
    misses = errors > np.maximum(reported, 1e-9)
    timing.print_table(
        ["clusters", "error above the reported one", "worst ratio", "marked", "median time"],
        [
            [
                count,
                f"{misses.sum()} ({misses.mean():.1%})",
                f"{(errors / np.maximum(reported, 1e-9)).max():.2g}",
                int(marked.sum()),
                timing.duration(np.median(seconds)),
            ]
        ],
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
