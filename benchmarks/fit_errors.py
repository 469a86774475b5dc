"""Check the promises of fits whose steps use loose rules, against far finer fits of the same data.

python benchmarks/fit_errors.py [DESIGNS]

A design has a random family, size, variances and intercept, with two or more effects.
"""

import timing  # isort: skip

import sys
import warnings

import numpy as np
import pandas as pd
from workloads import DRAWS

import quadmix as qm

INEXACT = [each for each in DRAWS.items() if each[0][0] != "gaussian"]
# Each shape has the effects of each level, the range of clusters, and the reference's tolerance.
SHAPES = {
    "2 effects": ((2,), (200, 2000), 1e-6),
    "3 effects": ((3,), (25, 500), 1e-6),
    "4 effects": ((4,), (25, 200), 2e-5),
    "nested, 1 and 1": ((1, 1), (200, 2000), 1e-6),
    "nested, 2 and 1": ((2, 1), (50, 400), 1e-6),
    "5 effects": ((5,), (30, 150), 0.004),
    "7 effects": ((7,), (40, 120), 0.008),
}


def design(rng, levels, clusters):
    (family, link), draw = INEXACT[rng.integers(len(INEXACT))]
    count = round(np.exp(rng.uniform(*np.log(clusters))))
    ids = np.repeat(np.arange(count), 1 + rng.poisson(rng.uniform(2, 6) * levels[0], count))
    x = np.c_[np.ones(len(ids)), rng.normal(size=(len(ids), max(*levels, 2) - 1))]
    data = pd.DataFrame(x).add_prefix("x")
    size = rng.uniform(0.4, 2.0 if link == "logit" and family != "beta" else 1.0)
    eta, terms = rng.uniform(-1.5, 1.5) + 0.4 * x[:, 1], []
    for k, effects in enumerate(levels):
        data[f"g{k}"] = group = ids // 8**k
        sds = size * np.r_[1, rng.uniform(0.1, 0.6, effects - 1)]
        eta = eta + (x[:, :effects] * (rng.normal(size=(count, effects)) * sds)[group]).sum(axis=1)
        terms.append(f"({' + '.join(['1', *data.columns[1:effects]])} | g{k})")
    formula = " + ".join(["y ~ x1", *terms])
    return {
        "formula": formula,
        "data": data.assign(y=draw(rng, eta)),
        "family": family,
        "link": link,
    }


def errors(arguments, tol):
    """Return the error of the maximum, that over its estimate, and those of the estimates."""
    fit, reference = qm.fit(**arguments), qm.fit(**arguments, tol=tol)
    if not reference.converged:
        return None
    names = [k for k in fit.names if np.isfinite(fit.se[k] + reference.se[k])]
    unpromised = ("cor", "sd") if "Sobol" in str(fit.summary()) else "cor"
    gap = abs(fit.loglik - reference.loglik)
    return (
        gap,
        gap > fit.loglik_error + reference.loglik_error,
        max(abs(fit.estimates[k] - reference.estimates[k]) / reference.se[k] for k in names),
        max(abs(fit.se[k] / reference.se[k] - 1) for k in names if not k.startswith(unpromised)),
        not fit.converged,
    )


def row(number, name, designs):
    levels, clusters, tol = SHAPES[name]
    drawn = (design(np.random.default_rng([number, k]), levels, clusters) for k in range(designs))
    found = np.array([each for arguments in drawn if (each := errors(arguments, tol))])
    (gap, _, moved, spread, _), counts = found.max(axis=0), found.sum(axis=0).astype(int)
    return name, len(found), f"{gap:.1g}", counts[1], f"{moved:.2%}", f"{spread:.2%}", counts[4]


if __name__ == "__main__":
    warnings.simplefilter("ignore", qm.ConvergenceWarning)
    designs = int(sys.argv[1]) if sys.argv[1:] else 40
    header = ["worst error", "above `loglik_error`", "worst estimate, in SEs", "worst SE"]
    timing.print_table(
        ["shape", "fits", *header, "not converged"],
        (row(number, name, designs) for number, name in enumerate(SHAPES)),
    )
