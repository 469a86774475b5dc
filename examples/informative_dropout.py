"""Ignoring informative dropout biases a trial's results; the joint fit does not.

Symptoms are scored at six visits. Patients whose scores are rising tend to leave, by their
underlying slope and not by the scores seen so far, so the visits are missing not at random. More
of them leave under placebo, which makes it look better than it is and hides part of the benefit.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

import quadmix as qm

SCHEDULE = np.arange(6.0)
TRUTH = {"month": 0.5, "month:treated": -0.4}
FORMULA = "score ~ month + month:treated + (1 + month | id)"


def simulate_visits(rng, patients=400):
    treated = np.arange(patients) % 2
    level, own_slope = rng.normal(size=(2, patients)) * [[1.0], [0.5]]
    slope = TRUTH["month"] + TRUTH["month:treated"] * treated + own_slope
    leaves = rng.random((patients, len(SCHEDULE))) < expit(-2.5 + 3 * slope)[:, None]
    leaves[:, 0] = False
    who, visit = np.nonzero(~np.logical_or.accumulate(leaves, axis=1))
    month = SCHEDULE[visit]
    score = rng.normal(level[who] + slope[who] * month, 1.0)
    return pd.DataFrame({"id": who, "month": month, "treated": treated[who], "score": score})


def analyse(visits):
    """For each analysis and coefficient: its estimate, and whether its interval has the truth."""
    at_risk = qm.dropout_table(visits, SCHEDULE, id="id", time="month", keep=["treated"])
    outcome = qm.Submodel(FORMULA, visits, family="gaussian")
    event = qm.Submodel("dropout ~ treated", at_risk, family="bernoulli", association="loadings")
    fits = {
        "visits alone": (qm.fit(FORMULA, visits, family="gaussian"), ""),
        "joint": (qm.fit_joint({"outcome": outcome, "event": event}), "outcome."),
    }
    for analysis, (fit, prefix) in fits.items():
        for name, truth in TRUTH.items():
            low, high = fit.confint()[prefix + name]
            yield name, analysis, fit.coef[prefix + name] - truth, low < truth < high


def study(trials=60, seed=1):
    rng = np.random.default_rng(seed)
    rows = [row for _ in range(trials) for row in analyse(simulate_visits(rng))]
    results = pd.DataFrame(rows, columns=["coefficient", "analysis", "error", "covered"])
    return results.groupby(["coefficient", "analysis"]).agg(
        bias=("error", "mean"), se_of_bias=("error", "sem"), coverage=("covered", "mean")
    )


if __name__ == "__main__":
    print(f"True coefficients: {TRUTH}")
    print(study().round(3))
