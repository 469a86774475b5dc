"""Fit a logistic mixed model to a trial of two treatments for toenail infection."""

from pathlib import Path

import pandas as pd

import quadmix as qm

data = pd.read_csv(Path(__file__).parent / "data" / "toenail.csv")
fit = qm.fit("severe ~ terbinafine * time + (1 | patient)", data, family="bernoulli")
print(fit.summary())

# At these estimates, how good are the usual approximations?
eta = fit.predict(data, kind="link")
arguments = data.severe, eta, None, data.patient, fit.random_cov
best = qm.marginal_loglik(*arguments)
print(f"\nMarginal log-likelihood  {best.total:.5f}  (error {best.total_error:.0e})")
for name, order in (("Laplace", 1), ("Order 11", 11)):
    total = qm.marginal_loglik(*arguments, order=order).total
    print(f"{name:24} {total:.5f}  (off by {total - best.total:+.2f})")
