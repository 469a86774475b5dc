"""Two nested levels on one thread: time against the inner clusters, and a fit beside Laplace fits.

lme4 is run through Rscript (Debian: r-cran-lme4), which times the fit alone.
"""

import timing  # isort: skip

import shutil
import subprocess
import tempfile
from pathlib import Path

import glmm
import numpy as np
import pandas as pd
from scipy import special

import quadmix as qm

FORMULA = "y ~ x + (1 | school) + (1 | room)"
COEF, SDS, ROWS = [0.2, 0.5], np.array([1.0, 0.7]), 5
LME4 = f"""
data <- read.csv(commandArgs(TRUE)[1])
suppressMessages(library(lme4))
seconds <- system.time(fit <- glmer({FORMULA}, data, family = binomial))[["elapsed"]]
sds <- sapply(VarCorr(fit), attr, "stddev")
cat(format(packageVersion("lme4")), format(c(seconds, logLik(fit), rev(sds)), digits = 12))
"""


def simulate(schools, rooms_each):
    rng = np.random.default_rng(0)
    room = np.repeat(np.arange(schools * rooms_each), ROWS)
    school, x = room // rooms_each, rng.normal(size=len(room))
    eta = COEF[0] + COEF[1] * x + rng.normal(0, SDS[0], schools)[school]
    eta += rng.normal(0, SDS[1], schools * rooms_each)[room]
    y = rng.binomial(1, special.expit(eta))
    return pd.DataFrame({"y": y, "x": x, "school": school, "room": room})


def scaling(rooms_each):
    data = simulate(100, rooms_each)
    x = np.column_stack([np.ones(len(data)), data.x])
    outcome = qm.Outcome(data.y, x, None, data.school, family="bernoulli", inner_groups=data.room)
    model, params = qm.Model(outcome), qm.Parameters(coef=COEF, cov=np.diag(SDS**2))
    times = timing.best_times(
        lambda: model.loglik(params, workers=1), lambda: model.fit(workers=1), seconds=0.3, least=2
    )
    rooms = 100 * rooms_each
    return rooms_each, *(timing.duration(each / n) for each in times for n in (1, rooms))


def by_quadmix(data):
    def run():
        return qm.fit(FORMULA, data, family="bernoulli", workers=1)

    fit = run()
    return "quadmix, default", timing.best_time(run), fit.loglik, *fit.random_sd


def by_glmm(data):
    data = data.astype({"school": "category", "room": "category"})

    def run():
        return glmm.fit(data, FORMULA, "binomial", anova_test="Wald")

    fit = run()
    return "glmm, Laplace", timing.best_time(run), fit.loglik, *np.sqrt(fit.tau2)


def by_lme4(data):
    with tempfile.TemporaryDirectory() as folder:
        table, script = Path(folder) / "data.csv", Path(folder) / "fit.R"
        data.to_csv(table, index=False)
        script.write_text(LME4)
        version, *numbers = subprocess.check_output(["Rscript", script, table], text=True).split()
    return f"lme4 {version}, Laplace", *map(float, numbers)


if __name__ == "__main__":
    timing.print_machine()
    timing.print_table(
        [
            "Inner clusters in each of 100",
            "loglik",
            "per inner cluster",
            "fit",
            "per inner cluster",
        ],
        map(scaling, (5, 10, 20, 40, 80, 160)),
    )
    data = simulate(500, 20)
    results = [by_quadmix(data), by_glmm(data)]
    if shutil.which("Rscript"):
        results.append(by_lme4(data))
    else:
        print("\nRscript was not found, so lme4 is left out.")
    timing.print_table(
        [
            "50,000 binary rows",
            "Time",
            "Ratio to quadmix",
            "Log-likelihood",
            "Outer SD",
            "Inner SD",
        ],
        (
            (
                name,
                timing.duration(time),
                f"{time / results[0][1]:.2f}",
                *(f"{x:.3f}" for x in rest),
            )
            for name, time, *rest in results
        ),
    )
