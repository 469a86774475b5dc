"""Simulated trials, fits that several tests share, and survival integrals from first principles."""

from functools import cache

import numpy as np
import pandas as pd
from oracles import dataset, draw, random_options
from scipy import interpolate, special, stats

import quadmix as qm

VISITS, PATIENTS = dataset("pbcseq.csv"), dataset("pbcseq_survival.csv")
INTERVALS = dataset("pbcseq_intervals.csv")
BILIRUBIN = "log_bili ~ year + (1 + year | id)"


def shuffled(table, seed=0):
    return table.sample(frac=1, random_state=seed)


def clustered(family, link=None, sd=1.0, clusters=60, seed=0):
    """Five rows a cluster, shuffled, with a random intercept and slope and text ids."""
    rng = np.random.default_rng(seed)
    ids = np.repeat(np.arange(clusters), 5)
    x, shift = rng.uniform(-1, 1, (2, len(ids)))
    b = rng.normal(size=(clusters, 2))[ids] * [sd, 0.7]
    options = random_options(rng, family, len(ids))
    y = draw(rng, family, link, 0.3 + 0.6 * x + 0.2 * shift + b[:, 0] + b[:, 1] * x, **options)
    columns = {"y": y, "x": x, "shift": 0.2 * shift, "n": options.get("trials", 1)}
    return shuffled(pd.DataFrame(columns | {"id": [f"c{k}" for k in ids]})).reset_index(drop=True)


def joint_fit(visits, formula, event_formula, events, fixed=None, **event):
    outcome = qm.Submodel(formula, visits, family="gaussian")
    submodels = {"outcome": outcome, "event": qm.Submodel(event_formula, events, **event)}
    return qm.fit_joint(submodels, fixed=fixed, workers=1)


@cache
def pbc_fit(family="weibull", association="current_value", formula=BILIRUBIN):
    options = {"family": family, "association": association, "time": "year"}
    if family == "bernoulli":
        intervals = INTERVALS.assign(year=INTERVALS["start"])
        return joint_fit(VISITS, formula, "dropout ~ year + trt", intervals, **options)
    return joint_fit(VISITS, formula, "Surv(years, death) ~ trt", PATIENTS, **options)


def gaussian_posterior(fit, y, mean, z, step=0.25, reach=8.0):
    """A uniform grid of effects over their normal law given some visits, with the log terms of the
    integral of the visits' density.
    """
    sigma, cov = fit.submodels["outcome"].dispersion, fit.random_cov
    spread = np.linalg.inv(np.linalg.inv(cov) + z.T @ z / sigma**2)
    axis = np.arange(-reach, reach + step / 2, step)
    u = np.stack(np.meshgrid(*[axis] * len(cov)), -1).reshape(-1, len(cov))
    b = spread @ z.T @ (y - mean) / sigma**2 + u @ np.linalg.cholesky(spread).T
    logs = stats.norm.logpdf(u).sum(axis=1) + len(cov) * np.log(step)
    if len(y):
        logs += stats.multivariate_normal.logpdf(y, mean, z @ cov @ z.T + sigma**2 * np.eye(len(y)))
    return b, logs


def time_nodes(end, kinks=()):
    """A tanh-sinh rule on each smooth piece of (0, end), which takes a singularity at 0."""
    s = np.arange(-4.4, 3.01, 0.1)
    fractions = special.expit(np.pi * np.sinh(s))
    weights = 0.1 * np.pi * np.cosh(s) * fractions * special.expit(-np.pi * np.sinh(s))
    edges = np.array([0, *sorted(k for k in kinks if 0 < k < end), end])
    widths = np.diff(edges)[:, None]
    return (edges[:-1, None] + widths * fractions).ravel(), (widths * weights).ravel()


def spline_knots(times, events):
    return [*np.quantile(times[events == 1], [1 / 3, 2 / 3]), times.max()]


def log_baseline(event, times, knots):
    if event.family == "weibull":
        return np.log(event.dispersion) + (event.dispersion - 1) * np.log(times)
    coef = [0, *(value for name, value in event.coef.items() if name.startswith("baseline"))]
    spline = interpolate.BSpline([0] * 4 + knots + knots[-1:] * 3, coef, 3)
    return spline(np.minimum(times, knots[-1]))


def log_survival(log_hazard, end, kinks=()):
    """`log_hazard` maps times to an array (effects, times)."""
    if end == 0:
        return 0.0
    times, weights = time_nodes(end, kinks)
    return -np.exp(np.minimum(log_hazard(times), 500)) @ weights


def line(times):
    return np.column_stack([np.ones(len(times)), times])


class PbcPatient:
    """Brute-force integrals for one patient under a `pbc_fit` with a straight-line trend."""

    def __init__(self, fit, visits, trt, **grid):
        self.event, self.trt = fit.submodels["event"], trt
        self.beta, z = np.array([*fit.submodels["outcome"].coef.values()]), line(visits["year"])
        self.b, self.logs = gaussian_posterior(
            fit, visits["log_bili"].to_numpy(), z @ self.beta, z, **grid
        )
        spline = self.event.family == "spline_hazard"
        self.knots = spline_knots(PATIENTS["years"], PATIENTS["death"]) if spline else []

    def eta(self, times):
        event = self.event
        level = event.coef["Intercept"] + event.coef["trt"] * self.trt
        if event.alpha is None:
            return level + (self.b @ [*event.loadings.values()])[:, None] + 0 * times
        return level + event.alpha * (self.beta + self.b) @ line(times).T

    def log_hazard(self, times):
        return self.eta(times) + log_baseline(self.event, times, self.knots)

    def alive(self, time):
        """The log terms of the visits and of survival to that time."""
        return self.logs + log_survival(self.log_hazard, time, self.knots)

    def survival(self, time, since):
        return np.exp(special.logsumexp(self.alive(time)) - special.logsumexp(self.alive(since)))
