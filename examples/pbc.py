"""Bilirubin and death in the Mayo Clinic trial in primary biliary cirrhosis, from fit to service.

Patients whose bilirubin rises fastest die first, and so leave fewer visits. This fits both
together, shows how much the trend depends on that link, saves the model, and scores a new patient
with the saved file. It writes pbc_model.json and pbc.png to the current directory.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import quadmix as qm
from quadmix import plots

DATA = Path(__file__).parent / "data"
visits = pd.read_csv(DATA / "pbcseq.csv")
patients = pd.read_csv(DATA / "pbcseq_survival.csv")

# The hazard of death follows each patient's underlying log bilirubin at the time.
outcome = qm.Submodel("log_bili ~ year + (1 + year | id)", visits, family="gaussian")
event = qm.Submodel(
    "Surv(years, death) ~ trt", patients, family="weibull", association="current_value", time="year"
)
joint = qm.fit_joint({"outcome": outcome, "event": event})
print(joint.summary())

# At alpha = 0 the two parts are fitted separately, as if death said nothing about bilirubin.
sensitivity = joint.sensitivity({"event.alpha": np.linspace(0, 2, 9)})
print("\nThe yearly rise in log bilirubin, by the strength of its link to death")
print(sensitivity.table()[["event.alpha", "outcome.year", "se(outcome.year)", "loglik"]].round(4))

drug, placebo = ({"years": [5.0], "trt": [trt]} for trt in (1, 0))
effect = joint.contrast(drug, placebo, submodel="event")
print(f"\nFive-year survival, drug less placebo: {effect.estimate:+.3f} (SE {effect.se:.3f})")

# A service needs only the file, which holds none of the trial's rows.
joint.save("pbc_model.json")
model = qm.load("pbc_model.json")
history = pd.DataFrame({"id": "new", "year": [0, 0.5, 1, 2], "log_bili": [0.4, 0.6, 0.9, 1.3]})
horizons = pd.DataFrame({"id": "new", "years": [3.0, 5.0, 7.0], "trt": 1})
alive = model.predict_interval(horizons, history, submodel="event")
print("\nA new patient's chance of being alive, given four visits, with 95% confidence limits")
print(horizons.assign(alive=alive.estimate, lower=alive.lower, upper=alive.upper).round(3))

figure, axes = plt.subplots(2, 3, figsize=(14, 8), layout="constrained")
years = np.linspace(0, 10, 51)
future = pd.DataFrame({"id": "new", "year": years, "years": years, "trt": 1})
observed = history["year"], history["log_bili"]
plots.trajectory(model, future, history, time="year", observed=observed, ax=axes[0, 0])
plots.survival(model, future, history, time="years", submodel="event", ax=axes[0, 1])
plots.sensitivity(sensitivity, "outcome.year", ax=axes[0, 2])
plots.random_effects(joint, "Intercept", ax=axes[1, 0])
plots.random_effects(joint, "year", ax=axes[1, 1])
plots.residuals(joint, ax=axes[1, 2])
figure.savefig("pbc.png")
