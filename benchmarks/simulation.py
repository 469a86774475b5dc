"""Default fits of seeded data sets that are hard to fit: are they maxima, and do intervals cover?

python benchmarks/simulation.py [REPLICATES]     100 of each scenario by default

A fit that says it converged is false if its log-likelihood is more than 1e-3 from a far tighter
integral, or if SciPy's BFGS climbs more than 1e-3 higher from any of several starts: the estimates,
the truth, and the slopes between and within clusters, each with SDs from small to large.
"""

import timing  # isort: skip

import sys
import warnings
from collections import Counter
from dataclasses import dataclass, replace
from unittest import mock

import glmm
import numpy as np
import pandas as pd
from scipy import optimize, special

import quadmix as qm

TOLERANCE, THETA = 1e-3, 2.0
COLUMNS = ["Intercept", "time", "x", "treated"]
SLOPES = [0.5, -0.4, 0.6]
GLMM_FAMILIES = {"bernoulli": "binomial", "negative_binomial": "negativebinomial"}
GLMM_ORDERS = {1: 25, 2: 11, 3: 7}


@dataclass(frozen=True)
class Scenario:
    family: str
    clusters: int
    rows: int
    intercept: float
    sds: tuple[float, ...]
    reversal: float = 0.0  # the most by which the slope of x is lower within clusters than between
    giants: int = 0  # clusters of 150 rows with no effects, among others of up to `rows`
    sigma: float = 1.0

    @property
    def formula(self):
        terms = " + ".join(["1", *COLUMNS[1 : len(self.sds)]])
        return f"y ~ time + x + treated + ({terms} | id)"

    @property
    def truth(self):
        cov = (0.3 + 0.7 * np.eye(len(self.sds))) * np.outer(self.sds, self.sds)
        dispersion = {"negative_binomial": THETA, "gaussian": self.sigma}.get(self.family)
        return qm.Parameters(coef=[self.intercept, *SLOPES], cov=cov, dispersion=dispersion)

    @property
    def is_true_model(self):
        return not (self.reversal or self.giants)

    def simulate(self, rng):
        sizes = np.full(self.clusters, self.rows)
        if self.giants:
            sizes = rng.integers(1, self.rows + 1, self.clusters)
            sizes[: self.giants] = 150
        ids = np.repeat(np.arange(self.clusters), sizes)
        time, x = rng.uniform(-1, 1, len(ids)), rng.normal(size=len(ids))
        shortfall = 0.0
        if self.reversal:
            within = x * rng.uniform(0.1, 0.5)
            x = rng.normal(size=self.clusters)[ids] + within
            shortfall = within * rng.uniform(0.3, 1) * self.reversal
        design = np.column_stack([np.ones(len(ids)), time, x, ids % 2])
        effects = rng.multivariate_normal(np.zeros(len(self.sds)), self.truth.cov, self.clusters)
        effects[: self.giants] = 0
        eta = design @ self.truth.coef + (design[:, : len(self.sds)] * effects[ids]).sum(axis=1)
        eta -= shortfall
        if self.family == "bernoulli":
            y = rng.binomial(1, special.expit(eta))
        elif self.family == "poisson":
            y = rng.poisson(np.exp(eta))
        elif self.family == "negative_binomial":
            y = rng.negative_binomial(THETA, THETA / (THETA + np.exp(eta)))
        else:
            y = rng.normal(eta, self.sigma)
        return pd.DataFrame(design, columns=COLUMNS).assign(y=y, id=pd.Categorical(ids))


SCENARIOS = {
    "binary pairs": Scenario("bernoulli", 150, 2, 0.0, (1.5,)),
    "binary, SD 5": Scenario("bernoulli", 100, 5, -1.0, (5.0,)),
    "binary, SD 0": Scenario("bernoulli", 60, 5, 0.0, (0.0,)),
    "rare binary": Scenario("bernoulli", 150, 4, -4.5, (1.0,)),
    "binary slopes": Scenario("bernoulli", 80, 6, 0.0, (2.0, 1.0)),
    "binary, slope SD 0": Scenario("bernoulli", 60, 6, 0.0, (1.0, 0.0)),
    "binary, 3 effects": Scenario("bernoulli", 40, 12, 0.0, (1.0, 0.8, 0.5)),
    "counts, SD 2.5": Scenario("poisson", 60, 3, 0.0, (2.5,)),
    "rare counts, slopes": Scenario("poisson", 80, 4, -2.5, (1.0, 0.5)),
    "counts, 3 effects": Scenario("poisson", 50, 6, 0.5, (0.7, 0.4, 0.0)),
    "negative binomial": Scenario("negative_binomial", 60, 4, 0.5, (0.8,)),
    "gaussian slopes": Scenario("gaussian", 50, 4, 0.0, (1.0, 0.3)),
    "gaussian, two slopes": Scenario("gaussian", 30, 4, 0.0, (0.1,), reversal=3, sigma=0.3),
    "gaussian, two slopes, 2 effects": Scenario(
        "gaussian", 30, 5, 0.0, (0.1, 0.3), reversal=3, sigma=0.3
    ),
    "counts, two slopes": Scenario("poisson", 25, 4, 2.0, (0.1,), reversal=2),
    "binary, two slopes": Scenario("bernoulli", 40, 8, 0.0, (0.3,), reversal=10),
    "gaussian, unequal": Scenario("gaussian", 30, 3, 0.0, (0.8,), giants=4),
    "counts, unequal": Scenario("poisson", 30, 3, 0.0, (0.7,), giants=4),
    "negative binomial, unequal": Scenario("negative_binomial", 30, 3, 1.0, (0.8,), giants=4),
    "counts, unequal, 2 effects": Scenario("poisson", 30, 3, 0.0, (0.7, 0.4), giants=4),
}


def true_loglik(model, params):
    return model.loglik(params, tol=1e-7, workers=1).total


def best_from(model, params):
    """Where an optimiser that shares nothing with the fit's gets to."""

    def loss(vector):
        found = model.derivatives(vector, information=False, workers=1)
        return -found.total, -found.gradient

    # A variance of 0 has no gradient, whether or not it is the maximum.
    start = model.to_vector(params) + 0.02
    best = optimize.minimize(loss, start, jac=True, method="BFGS", options={"gtol": 1e-3})
    return true_loglik(model, best.x)


def starts(scenario, fit):
    yield from (fit.params, scenario.truth)
    unit = np.eye(len(scenario.sds))
    for sd, share in ((0.02, 0.0), (0.6, 0.0), (2.0, 0.6)):
        coef = np.array(scenario.truth.coef) - [0, 0, share * scenario.reversal, 0]
        yield replace(scenario.truth, coef=coef, cov=sd**2 * unit)


def first_maximum(scenario, data):
    """The log-likelihood at which a fit would end if it looked for no other maximum."""
    with mock.patch("quadmix.estimation.driver.highest_maximum", lambda _, first, *rest: first):
        return qm.fit(scenario.formula, data, family=scenario.family, workers=1).loglik


def glmm_estimates(scenario, data):
    effects, family = len(scenario.sds), scenario.family
    options = {"reml": False} if family == "gaussian" else {"nagq": GLMM_ORDERS[effects]}
    fit = glmm.fit(
        data, scenario.formula, GLMM_FAMILIES.get(family, family), anova_test="Wald", **options
    )
    if not (np.isfinite(fit.beta).all() and np.isfinite(fit.loglik)):
        return None
    cov = np.zeros((effects, effects))
    cov[np.triu_indices(effects)] = fit.varcorr[0]
    dispersion = {"negative_binomial": fit.dispersion, "gaussian": fit.dispersion**0.5}.get(family)
    return qm.Parameters(coef=fit.beta, cov=cov + np.triu(cov, 1).T, dispersion=dispersion)


def examine(scenario, data):
    """What one data set adds to its scenario's counts."""
    fit = qm.fit(scenario.formula, data, family=scenario.family, workers=1)
    if not fit.converged:
        return Counter({"no maximum": 1})
    x = data[COLUMNS]
    z = x.iloc[:, : len(scenario.sds)]
    model = qm.Model(qm.Outcome(data.y, x, z, data.id.cat.codes, family=scenario.family))
    height, peer = true_loglik(model, fit.params), glmm_estimates(scenario, data)
    best = max(best_from(model, start) for start in starts(scenario, fit))
    lead = np.inf if peer is None else height - true_loglik(model, peer)
    wald = np.array(list(fit.confint(COLUMNS).values()))
    low, high = fit.confint("sd[Intercept]", method="profile")["sd[Intercept]"]
    coef = scenario.truth.coef
    counts = {
        "converged": 1,
        "boundary": bool(fit.boundary),
        "false": max(abs(fit.loglik - height), best - fit.loglik) > TOLERANCE,
        "moved": fit.loglik > first_maximum(scenario, data) + TOLERANCE,
        "glmm higher": lead < -TOLERANCE,
        "glmm lower": lead > TOLERANCE,
        "passes": fit.passes,
    }
    if scenario.is_true_model:
        counts["true models"] = 1
        counts["coefficients"] = np.mean((wald[:, 0] <= coef) & (coef <= wald[:, 1]))
        counts["SD"] = low <= scenario.sds[0] <= high
    return Counter({name: float(count) for name, count in counts.items()})


def row(name, counts):
    totals = ("converged", "no maximum", "boundary", "false", "moved", "glmm higher", "glmm lower")
    true = counts["true models"]
    return (
        name,
        *(f"{counts[each]:.0f}" for each in totals),
        f"{counts['passes'] / counts['converged']:.1f}",
        *(f"{counts[each] / true:.1%}" if true else "" for each in ("coefficients", "SD")),
    )


def rows(replicates, overall):
    for number, (name, scenario) in enumerate(SCENARIOS.items()):
        counts = Counter()
        for seed in range(replicates):
            counts += examine(scenario, scenario.simulate(np.random.default_rng([number, seed])))
        overall += counts
        yield row(name, counts)
    yield row("All", overall)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # fits without a maximum are counted instead
    overall = Counter()
    timing.print_table(
        [
            *("Scenario", "Converged", "No maximum", "On a boundary", "False convergence"),
            *(
                "Higher than the first maximum",
                "glmm higher",
                "glmm lower",
                "Passes",
                "Wald cover, coefficients",
                "Profile cover, SD",
            ),
        ],
        rows(int(sys.argv[1]) if len(sys.argv) > 1 else 100, overall),
    )
    sys.exit(bool(overall["false"] or overall["glmm higher"]))
