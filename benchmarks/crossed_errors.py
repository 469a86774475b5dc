"""Check the promise of crossed fits on random designs, against far heavier sampling.

python benchmarks/crossed_errors.py [DESIGNS [FIRST]]

A design has a random family, structure, size and intercept, and SDs from 0 to 5. Its reference is
a fit with other random numbers, a fifth of the tolerance, and at least 64 times the usual first
sample for its scores.
"""

import timing  # isort: skip

import sys
import time
import warnings
from unittest import mock

import numpy as np
import pandas as pd
from workloads import DRAWS

import quadmix as qm

INEXACT = [each for each in DRAWS.items() if each[0][0] != "gaussian"]
STRUCTURES = ["two crossed", "three crossed", "three nested", "nested and crossed", "slopes"]
NEGLIGIBLE = 5e-4  # A search ends within about this much of its maximum.
BANDS = {"below 1": (0, 1), "1 to 2.5": (1, 2.5), "2.5 to 5": (2.5, 5.01)}


def groupings(rng, structure, rows):
    finest = rng.integers(round(rows / rng.uniform(3, 30)), size=rows)

    def crossed():
        return rng.integers(max(round(rows / np.exp(rng.uniform(2, 5))), 5), size=rows)

    if structure == "three nested":
        return [finest, finest // 2, finest // 2 % max(finest.max() // 10, 5)]
    if structure == "nested and crossed":
        return [finest, finest % max(finest.max() // 5, 5), crossed()]
    return [finest, *(crossed() for _ in range(1 + (structure == "three crossed")))]


def design(seed):
    """Return the arguments of a fit, and the largest of its true SDs."""
    rng = np.random.default_rng([14, seed])
    (family, link), draw = INEXACT[rng.integers(len(INEXACT))]
    structure, rows = STRUCTURES[seed % len(STRUCTURES)], round(np.exp(rng.uniform(6, 8)))
    x, largest = rng.normal(size=rows), 5 * rng.random() ** 1.5
    data, terms, eta = pd.DataFrame({"x": x}), [], rng.uniform(-1.5, 1.5) + 0.5 * x
    every = groupings(rng, structure, rows)
    shares = rng.permutation([1, *(rng.random(len(every) - 1) * 1.2 - 0.2).clip(min=0)])
    for k, (ids, share) in enumerate(zip(every, shares, strict=True)):
        data[f"g{k}"], has_slope = ids, structure == "slopes" and rng.random() < 0.75
        effects = largest * share * rng.normal(size=(2, ids.max() + 1))[:, ids]
        eta = eta + effects[0] + 0.4 * has_slope * effects[1] * x
        terms.append(f"(1{' + x' * has_slope} | g{k})")
    data["y"] = draw(rng, eta.clip(-15, 15) if family == "beta" else eta.clip(-30, 30))
    formula = " + ".join(["y ~ x", *terms])
    return {"formula": formula, "data": data, "family": family, "link": link, "workers": 1}, largest


def errors(seed):
    arguments, largest = design(seed)
    start = time.process_time()
    fit = qm.fit(**arguments)
    found = {"sd": largest, "seconds": time.process_time() - start, "converged": fit.converged}
    if not fit.converged:
        return found
    data = arguments["data"]
    relabelled = data.assign(**{name: -data[name] for name in data if name.startswith("g")})
    with mock.patch("quadmix.likelihood.backends.accuracy._FIRST_IMPORTANCE_SAMPLES", 4096):
        reference = qm.fit(**arguments | {"data": relabelled}, tol=0.01)
    names = [k for k in fit.names if np.isfinite(fit.se[k] + reference.se[k])]
    gap = abs(fit.loglik - reference.loglik)
    return found | {
        "gap": gap,
        "beyond": gap > np.hypot(fit.loglik_error, reference.loglik_error) + NEGLIGIBLE,
        "estimate": max(
            abs(fit.estimates[k] - reference.estimates[k]) / reference.se[k] for k in names
        ),
        "se": max(abs(fit.se[k] / reference.se[k] - 1) for k in fit.coef),
    }


def row(name, found):
    done = found[found.converged]
    return (
        name,
        len(found),
        len(found) - len(done),
        f"{done.gap.max():.2g}",
        done.beyond.sum(),
        f"{done.estimate.max():.1%}",
        (done.estimate > 0.03).sum(),
        f"{done.se.max():.1%}",
        (done.se > 0.02).sum(),
        timing.duration(found.seconds.median()),
        timing.duration(found.seconds.max()),
    )


def main(designs=200, first=0):
    warnings.simplefilter("ignore", qm.ConvergenceWarning)
    found = pd.DataFrame(map(errors, range(first, first + designs)))
    header = ["largest SD", "fits", "not converged", "worst error", "above `loglik_error`"]
    timing.print_table(
        [*header, "worst estimate", "above 3%", "worst SE", "above 2%", "median time", "longest"],
        (row(name, found[found.sd.between(*own, "left")]) for name, own in BANDS.items()),
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
