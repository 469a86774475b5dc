"""Fitting a joint model to the PBC data, and scoring patients with it, on one thread.

The hazard of death is tied to the current log bilirubin. A score is the probability of surviving
two more years, given a patient's visits so far.
"""

import timing  # isort: skip

from pathlib import Path

import numpy as np
import pandas as pd

import quadmix as qm

DATA = Path(__file__).parents[1] / "examples" / "data"
MANY, AHEAD = 100_000, 2.0

visits, patients = (pd.read_csv(DATA / f"{name}.csv") for name in ("pbcseq", "pbcseq_survival"))


def fit():
    outcome = qm.Submodel("log_bili ~ year + (1 + year | id)", visits, family="gaussian")
    event = qm.Submodel(
        "Surv(years, death) ~ trt",
        patients,
        family="weibull",
        association="current_value",
        time="year",
    )
    return qm.fit_joint({"outcome": outcome, "event": event}, workers=1)


def cohort(count):
    """The trial's patients over and over, under new ids: their horizons, and their visits."""
    copies = pd.DataFrame({"id": np.resize(patients["id"], count), "copy": np.arange(count)})
    last = visits.groupby("id", as_index=False)["year"].max()
    new = copies.merge(patients).merge(last).assign(years=lambda rows: rows["year"] + AHEAD)
    return (
        rows.assign(id=rows["copy"])[columns]
        for rows, columns in (
            (new, ["id", "years", "trt"]),
            (copies.merge(visits), ["id", "year", "log_bili"]),
        )
    )


def bilirubin_rows(years, y=None):
    design = np.ones((len(years), 2))
    design[:, 1] = years
    return qm.Rows(design, design, y)


def from_arrays(joint, years, log_bili, trt):
    new = qm.Rows(
        [1.0, trt],
        time=years[-1] + AHEAD,
        since=years[-1],
        current=lambda times, rows: bilirubin_rows(times),
    )
    return joint.predict(new, bilirubin_rows(years, log_bili), submodel="event", workers=1)


def from_frames(joint, new, history):
    return joint.predict(new, history, submodel="event", workers=1)


if __name__ == "__main__":
    timing.print_machine()
    joint, (new, history) = fit(), cohort(MANY)
    # Patient 3 of the trial, like most, has a handful of visits.
    one, own = new[new["id"] == 2], history[history["id"] == 2]
    arrays = own["year"].to_numpy(), own["log_bili"].to_numpy(), one["trt"].item()
    scores = [
        from_arrays(joint, *arrays)[0],
        from_frames(joint, one, own)[0],
        from_frames(joint, new, history)[2],
    ]
    assert joint.converged
    assert np.ptp(scores) < 1e-6
    jobs = [
        ("fit, from formulas to standard errors", fit, 0.1),
        (f"one patient ({len(own)} visits), arrays", lambda: from_arrays(joint, *arrays), 100e-6),
        ("the same patient, data frames", lambda: from_frames(joint, one, own), 5e-3),
        (f"{MANY:,} patients, data frames", lambda: from_frames(joint, new, history), 1.0),
    ]
    timing.print_table(
        ["Job", "Time", "Target"],
        (
            (name, timing.duration(timing.best_time(job)), timing.duration(target))
            for name, job, target in jobs
        ),
    )
