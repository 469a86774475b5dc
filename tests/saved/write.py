"""Write the kept file of the present format version, with what it predicts.

Run it once, when the version is new: the files of earlier versions must never change.
"""

import json
from pathlib import Path

import pandas as pd

import quadmix as qm
from quadmix.serialization.shapes import VERSION

HERE = Path(__file__).parent
DATA = HERE.parents[1] / "examples" / "data"
NEW = {"id": [1, 2], "year": [3.0, 1.0], "years": [6.0, 4.0], "arm": ["drug", "placebo"]}
HISTORY = {"id": [1, 1], "year": [0.0, 1.5], "bili": [1.2, 3.0], "arm": ["drug", "drug"]}

if __name__ == "__main__":
    patients = pd.read_csv(DATA / "pbcseq_survival.csv")
    patients["arm"] = patients["trt"].map({0: "placebo", 1: "drug"})
    visits = pd.read_csv(DATA / "pbcseq.csv").merge(patients)
    formula = "log(bili) ~ cr(year, df=2) + arm + offset(year / 10) + (scale(year) | id)"
    hazard = {"family": "spline_hazard", "association": "current_value", "time": "year"}
    fit = qm.fit_joint(
        {
            "outcome": qm.Submodel(formula, visits, family="gaussian"),
            "event": qm.Submodel("Surv(years, death) ~ arm", patients, **hazard),
        }
    )
    fit.save(HERE / f"version_{VERSION}.json")
    expected = {name: fit.predict(NEW, HISTORY, submodel=name).tolist() for name in fit.submodels}
    record = {"new": NEW, "history": HISTORY, "predictions": expected, "se": fit.se}
    (HERE / f"expected_{VERSION}.json").write_text(json.dumps(record, indent=1) + "\n")
