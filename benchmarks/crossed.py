"""Crossed and deeply nested fits on one thread, beside the Laplace fits of glmm, lme4 and glmmTMB.

python benchmarks/crossed.py [glmm] [R] [large]

The part `R` needs Rscript with lme4 and glmmTMB, and times their fits alone.
"""

import timing  # isort: skip

import resource
import subprocess
import sys
from functools import partial
from pathlib import Path

import pandas as pd
from shapes import Shape, compared, converged, glmm_fitter

import quadmix as qm

ROOT = Path(__file__).parents[1]
SHAPES = {
    "crossed_gaussian": Shape("gaussian", "identity", 60_000, (25, 60), (1, 1), crossed=True),
    "crossed_logit": Shape("bernoulli", "logit", 8_000, (25, 300), (1, 1), crossed=True),
    "crossed_sparse": Shape("bernoulli", "logit", 15_000, (5, 30), (1, 1), crossed=True),
    "crossed_slopes": Shape("bernoulli", "logit", 6_000, (60, 100), (2, 2), crossed=True),
    "crossed_poisson": Shape("poisson", "log", 20_000, (10, 100, 1_000), (1, 1, 1), crossed=True),
    "three_levels": Shape("bernoulli", "logit", 30_000, (5, 50, 500), (1, 1, 1)),
}
TABLES = {
    "examples/data/verbagg.csv": (
        "yes ~ anger + male + scold + shout + self_blame + (1 | id) + (1 | item)",
        "bernoulli",
    ),
    "examples/data/penicillin.csv": ("diameter ~ 1 + (1 | plate) + (1 | sample)", "gaussian"),
    "tests/reference/data/slopes.csv": ("y ~ x + (x | subject) + (x | item)", "bernoulli"),
    "tests/reference/data/reading.csv": ("y ~ x + native + (x | subject) + (x | item)", "gaussian"),
    "tests/reference/data/schools.csv": (
        "y ~ term + private + (1 | school/class/pupil)",
        "gaussian",
    ),
}
R_FITS = """
arguments <- commandArgs(TRUE)
data <- read.csv(arguments[1]); formula <- as.formula(arguments[2])
family <- if (arguments[3] == "gaussian") gaussian() else binomial()
by_lme4 <- function() if (family$family == "gaussian")
  lme4::lmer(formula, data, REML = FALSE) else lme4::glmer(formula, data, family)
by_glmmTMB <- function() glmmTMB::glmmTMB(formula, data, family)
for (fit in c(by_lme4, by_glmmTMB)) cat(min(replicate(3, system.time(fit())[["elapsed"]])), "")
"""


def beside_glmm(name, shape):
    ours, theirs = shape.fitter(1), glmm_fitter(shape, 1)
    fit, (own, peer) = converged(ours), timing.best_times(ours, theirs, least=2)
    return f"`{name}`", *shape.cells(), *compared(fit, own, theirs(), peer)


def beside_r(path, formula, family):
    data = pd.read_csv(ROOT / path)
    own = timing.best_time(partial(qm.fit, formula, data, family=family, workers=1))
    command = ["Rscript", "-", ROOT / path, formula, family]
    peers = map(float, subprocess.check_output(command, input=R_FITS, text=True).split())
    cells = (f"{timing.duration(peer)}, {peer / own:.1f}x" for peer in peers)
    return f"`{Path(path).stem}`", family, f"{len(data):,}", timing.duration(own), *cells


def large(family, link):
    """The peak is that of the whole process, so the smaller case must come first."""
    fitter = Shape(family, link, 1_000_000, (10, 500), (1, 1), crossed=True).fitter(1)
    jobs = (partial(converged, partial(fitter, workers=count)) for count in (1, 2))
    one, two = timing.best_times(*jobs, least=2)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return family, timing.duration(one), f"{one / two:.2f}x", f"{peak / 2**30:.2f} GiB"


def main(parts):
    timing.print_machine()
    if "large" in parts:
        timing.print_table(
            ["100,000 by 2,000 levels", "one worker", "two workers", "peak memory"],
            (large(*each) for each in [("gaussian", "identity"), ("bernoulli", "logit")]),
        )
    if "glmm" in parts:
        described = ["shape", "rows", "rows a level", "effects"]
        timing.print_table(
            [*described, "glmm", "its error", "quadmix", "its error", "ratio"],
            (beside_glmm(*each) for each in SHAPES.items()),
        )
    if "R" in parts:
        timing.print_table(
            ["data", "family", "rows", "quadmix", "lme4", "glmmTMB"],
            (beside_r(path, *model) for path, model in TABLES.items()),
        )


if __name__ == "__main__":
    main(sys.argv[1:] or ["glmm", "R", "large"])
