"""Seeded crossed designs, with answers from dense matrices and from brute force."""

import numpy as np
import oracles
import pandas as pd
from scipy import stats
from scipy.special import expit, logsumexp, roots_hermitenorm

CROSSED = "{} ~ x + (1 | subject) + (1 | item)"


def ratings(seed=0, subjects=30, items=12, rows=300, sds=(1.0, 0.7), slope_sd=0.0):
    """Responses of several families, in an unbalanced design of subjects by items."""
    rng = np.random.default_rng(seed)
    subject, item = (rng.permutation(rows) % count for count in (subjects, items))
    x, (level, slope) = rng.normal(size=rows), rng.normal(size=(2, subjects))[:, subject]
    eta = 0.2 + 0.5 * x + sds[0] * level + slope_sd * slope * x
    eta += sds[1] * rng.normal(size=items)[item]
    return pd.DataFrame({"subject": subject, "item": item, "x": x, "eta": eta}).assign(
        bernoulli=rng.binomial(1, expit(eta)),
        poisson=rng.poisson(np.exp(eta)),
        gaussian=rng.normal(eta, 0.8),
        ordinal=1 + np.searchsorted([-1, 0.5, 2], eta + rng.logistic(size=rows)),
    )


def pupils(seed=0, schools=12, sds=(0.6, 0.5, 0.7)):
    """Three rows for each of three pupils, in each of three classes of a school."""
    rng, rows = np.random.default_rng(seed), np.arange(27 * schools)
    x, levels = rng.normal(size=len(rows)), (rows // 27, rows // 9, rows // 3)
    effects = (sd * rng.normal(size=len(rows))[own] for sd, own in zip(sds, levels, strict=True))
    eta = 0.3 + 0.4 * x + sum(effects)
    ids = {"school": levels[0], "room": levels[1] % 3, "pupil": levels[2] % 3}
    return pd.DataFrame(ids).assign(
        x=x, eta=eta, poisson=rng.poisson(np.exp(eta)), gaussian=rng.normal(eta, 0.8)
    )


def random_covariance(fit, data, other=None):
    """The covariance of the random parts of two tables' rows, from a fit's estimates."""
    other, total = data if other is None else other, 0
    names = [name.partition(" | ") for name in fit.effect_names]
    for (i, j), entry in np.ndenumerate(fit.random_cov):
        ids = (names[i][2] or "subject").split(":")
        same = (data[ids].to_numpy()[:, None] == other[ids].to_numpy()).all(axis=2)
        left, right = (
            np.ones(len(own)) if names[k][0] == "Intercept" else own[names[k][0]].to_numpy()
            for own, k in ((data, i), (other, j))
        )
        total = total + entry * same * np.outer(left, right)
    return total


def gaussian_loglik(y, x, covariance, *, reml):
    """The log-likelihood at the best coefficients, and their covariance."""
    weighted = np.linalg.solve(covariance, x)
    spread = np.linalg.inv(x.T @ weighted)
    value = stats.multivariate_normal(x @ spread @ weighted.T @ y, covariance).logpdf(y)
    return value + reml * np.linalg.slogdet(2 * np.pi * spread)[1] / 2, spread


class TwoItems:
    """The posterior of a fit with two items, on a grid of both and of each subject's effect."""

    def __init__(self, fit, data, family, points=(61, 91), **options):
        found, self.family, self.options = fit.estimates, family, options
        self.fixed = found.get("Intercept", 0), found["x"]
        sds = found["sd[Intercept | item]"], found["sd[Intercept | subject]"]
        nodes, own_nodes = np.linspace(-5, 5, points[0]), np.linspace(-6, 6, points[1])
        self.items = sds[0] * np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2)
        self.sds, self.subjects = sds, sds[1] * own_nodes
        prior, own_prior = (np.log(w / w.sum()) for w in map(stats.norm.pdf, (nodes, own_nodes)))
        logs = np.tile(own_prior, (data.subject.max() + 1, len(self.items), 1))
        for row in data.itertuples():
            logs[row.subject] += self.log_density(getattr(row, family), self.eta(row))
        totals = logsumexp(logs, axis=2)
        joint = totals.sum(axis=0) + np.add.outer(prior, prior).ravel()
        self.loglik = logsumexp(joint)
        self.item_weights = np.exp(joint - self.loglik)
        self.weights = np.exp(logs - totals[:, :, None]) * self.item_weights[:, None]
        self.new_subject = np.outer(self.item_weights, np.exp(own_prior))

    def log_density(self, y, eta):
        link = oracles.ORACLES[self.family].links[0]
        return oracles.log_density(self.family, link, np.asarray(y), eta, **self.options)

    def eta(self, row):
        item = self.items[:, row.item, None] if row.item < 2 else np.zeros((len(self.items), 1))
        return self.fixed[0] + self.fixed[1] * row.x + item + self.subjects

    def mean(self, function, row):
        """The posterior mean of a function of a row's eta, whose levels may be new."""
        weights = self.weights[row.subject] if row.subject < len(self.weights) else self.new_subject
        nodes, masses = roots_hermitenorm(1 if row.item < 2 else 24)
        values = [(weights * function(self.eta(row) + self.sds[0] * k)).sum() for k in nodes]
        return values @ masses / masses.sum()
