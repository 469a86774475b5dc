"""Measure how often a true null hypothesis is rejected at 5%, in Gaussian models of few clusters.

python benchmarks/false_positives.py [DATA_SETS]
"""

import timing  # isort: skip

import sys

import numpy as np
import pandas as pd
from scipy.special import ndtr

import quadmix as qm


def between_clusters(rng):
    """Five of ten unequal clusters are treated."""
    ids = np.repeat(np.arange(10), rng.integers(4, 17, 10))
    y = rng.normal(rng.normal(size=10)[ids])
    return "y ~ x + (1 | id)", {"y": y, "x": ids % 2, "id": ids}


def random_slope(rng):
    """The slope varies over ten clusters, with a mean of 0."""
    ids = np.repeat(np.arange(10), rng.integers(4, 17, 10))
    x, (level, slope) = rng.normal(size=len(ids)), rng.normal(size=(2, 10))[:, ids]
    return "y ~ x + (x | id)", {"y": rng.normal(level + 0.7 * slope * x), "x": x, "id": ids}


def between_items(rng):
    """Five of ten items are treated, and each of 20 subjects sees about eight."""
    subject, item = np.nonzero(rng.random((20, 10)) < 0.8)
    y = rng.normal(rng.normal(size=20)[subject] + rng.normal(size=10)[item])
    data = {"y": y, "x": item % 2, "subject": subject, "item": item}
    return "y ~ x + (1 | subject) + (1 | item)", data


def p_values(design, seed):
    formula, data = design(np.random.default_rng(seed))
    ml, reml = (
        qm.fit(formula, pd.DataFrame(data), family="gaussian", reml=reml, workers=1)
        for reml in (False, True)
    )
    assert ml.converged
    assert reml.converged
    normal = 2 * ndtr(-abs(ml.coef["x"]) / ml.se["x"])
    return normal, *(fit.table().loc["x", "p"] for fit in (ml, reml))


def row(design, count):
    shares = (np.array([p_values(design, seed) for seed in range(count)]) < 0.05).mean(axis=0)
    return design.__doc__.rstrip("."), *(f"{share:.1%}" for share in shares)


def main(count=2000):
    timing.print_table(
        ["design", "ML, normal", "ML, Satterthwaite", "REML, Satterthwaite"],
        (row(design, count) for design in (between_clusters, random_slope, between_items)),
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
