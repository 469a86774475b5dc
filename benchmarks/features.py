"""Every public feature through each interface, small and large, on one thread.

The shapes are not those on which the engine was tuned. Give a word to run only the cases with it.
"""

import timing  # isort: skip

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from scipy import special, stats

import quadmix as qm

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import oracles

SIZES = 500, 50_000  # rows
TERMS = ["1", "t", "a", "b", "w0", "w1"]


def simulate(rows, family="bernoulli", link="logit", effects=1, size=6, giant=False, wide=0):
    """A frame, and the arguments of `fit` for it."""
    rng = np.random.default_rng(rows + effects)
    groups = np.sort(rng.integers(0, max(rows // size, 5), rows))
    if giant:
        groups[: rows // 2] = 0
    data = pd.DataFrame(
        rng.normal(0, 0.7, (rows, 3 + wide)),
        columns=["t", "a", "b", *(f"w{k}" for k in range(wide))],
    )
    z = np.column_stack([np.ones(rows), data])[:, :effects]
    b = rng.normal(size=(groups.max() + 1, effects)) * [1.0, 0.6, 0.5, 0.4, 0.4, 0.4][:effects]
    options = oracles.random_options(np.random.default_rng(0), family, rows)
    eta = (0.2 + 0.5 * data.t - 0.3 * data.a).to_numpy() + (z * b[groups]).sum(axis=1)
    fixed = " + ".join(data.columns)
    data = data.assign(y=oracles.draw(rng, family, link, eta, **options), id=groups)
    response = "y"
    if family == "binomial":
        data, response = data.assign(misses=options["trials"] - data.y), "cbind(y, misses)"
    formula = f"{response} ~ {fixed} + ({' + '.join(TERMS[:effects])} | id)"
    return {"formula": formula, "data": data, "family": family, "link": link, "workers": 1}


def fit_of(rows, convert=None, **shape):
    arguments = simulate(rows, **shape)
    if convert:
        arguments["data"] = convert(arguments["data"])
    return partial(qm.fit, **arguments)


def shuffled_text(data):
    return data.assign(id="patient " + data.id.astype(str)).sample(frac=1, random_state=0)


def evaluation(rows, how):
    data = simulate(rows, effects=2)["data"]
    x, cov = np.column_stack([np.ones(rows), data.t]), np.diag([1, 0.4])
    if how in ("marginal_loglik", "order_study"):
        return partial(getattr(qm, how), data.y, x @ [0.2, 0.5], x, data.id, cov, workers=1)
    model = qm.Model(qm.Outcome(data.y, x, x, data.id, family="bernoulli"))
    params = [] if how == "fit" else [qm.Parameters(coef=[0.2, 0.5], cov=cov)]
    return partial(getattr(model, how), *params, workers=1)


def after_fit(rows, use):
    arguments = simulate(rows, effects=2)
    return partial(use, qm.fit(**arguments), arguments["data"])


def save_and_load(fit, _):
    with tempfile.TemporaryDirectory() as folder:
        fit.save(f"{folder}/fit.json")
        return qm.load(f"{folder}/fit.json")


def joint(rows, family, association):
    visits = simulate(rows, "gaussian", "identity", effects=2)["data"]
    level, rng = visits.groupby("id").y.mean(), np.random.default_rng(0)
    times = rng.exponential(np.exp(-0.5 * level))
    events = pd.DataFrame({"id": level.index, "until": np.minimum(times, 2), "died": times < 2})
    formula = "died ~ 1" if family == "bernoulli" else "Surv(until, died) ~ 1"
    # The visits were drawn without regard to the events, and so go on after them.
    options = {"time": "t", "terminal": False} if association == "current_value" else {}
    submodels = {
        "outcome": qm.Submodel("y ~ t + (1 + t | id)", visits, family="gaussian"),
        "event": qm.Submodel(formula, events, family=family, association=association, **options),
    }
    return partial(qm.fit_joint, submodels, workers=1)


def nested(rows, family, link, effects, fixed=""):
    arguments, numbers = simulate(rows, family, link, effects, size=50), np.arange(rows)
    data = arguments["data"].assign(part=numbers % 10, level=numbers % (rows // 167 + 1))
    formula = f"{arguments['formula']} + (1 | id:part){fixed}"
    return partial(qm.fit, **arguments | {"data": data, "formula": formula})


def factors(rows, mixing):
    def factor(b, y):
        return -0.5 * (y - b.sum(axis=1)) ** 2 + special.log_expit(b[:, 0])

    y = np.random.default_rng(0).normal(0, 1.5, rows // 6)
    return partial(qm.marginalize, factor, mixing=mixing, args=(y,))


def law(rows):
    z = np.column_stack([np.ones(6), np.linspace(0, 1, 6)])
    shared = qm.SharedEffectLaw(
        qm.Conditional("poisson", np.zeros(6), z),
        qm.Conditional("bernoulli", np.full(6, 2.0), -z),
        qm.Normal(0, np.diag([0.5, 0.2])),
        monotone=True,
        workers=1,
    )
    return partial(shared.observed_likelihood, *shared.simulate(rows // 6, 0)[:2])


def cases():
    for how in ("marginal_loglik", "order_study", "loglik", "posterior", "derivatives", "fit"):
        prefix = "" if "_" in how else "Model."
        yield f"`{prefix}{how}`, 2 effects", partial(evaluation, how=how)
    for name, convert in (
        ("pandas", None),
        ("polars", pl.from_pandas),
        ("shuffled text ids", shuffled_text),
    ):
        yield f"`fit`, 2 effects, {name}", partial(fit_of, effects=2, convert=convert)
    for family, link in oracles.KERNELS:
        for effects in (1, 2):
            yield (
                f"`fit`, {family} {link}, q = {effects}",
                partial(fit_of, family=family, link=link, effects=effects),
            )
    for effects in (3, 4, 6):
        yield (
            f"`fit`, {effects} effects, 25 rows a cluster",
            partial(fit_of, effects=effects, size=25, wide=max(effects - 4, 0)),
        )
    for size in (2, 5000):
        yield f"`fit`, {size:,} rows a cluster", partial(fit_of, size=size)
    yield "`fit`, one giant cluster", partial(fit_of, effects=2, giant=True)
    yield "`fit`, 100 columns, Poisson", partial(fit_of, family="poisson", link="log", wide=97)
    for family, association in (
        ("bernoulli", "loadings"),
        ("weibull", "current_value"),
        ("spline_hazard", "current_value"),
    ):
        yield (
            f"`fit_joint`, {family}, {association}",
            partial(joint, family=family, association=association),
        )
    for family, link, effects in (
        ("bernoulli", "logit", 1),
        ("gaussian", "identity", 1),
        ("poisson", "log", 2),
    ):
        yield (
            f"nested `fit`, {family}, {effects} + 1 effects",
            partial(nested, family=family, link=link, effects=effects),
        )
    yield (
        "nested `fit`, bernoulli, a factor of 3 or 300 levels",
        partial(nested, family="bernoulli", link="logit", effects=1, fixed=" + C(level)"),
    )
    uses = {
        "`predict`, population": lambda fit, data: fit.predict(data, workers=1),
        "`predict`, with history": lambda fit, data: fit.predict(data, data, workers=1),
        "`predict_interval`": lambda fit, data: fit.predict_interval(data, workers=1),
        "`simulate`, with history": lambda fit, data: fit.simulate(data, data, rng=0, workers=1),
        "`random_effects`": lambda fit, _: fit.random_effects(),
        "profile intervals, all 7": lambda fit, _: fit.confint(method="profile"),
        "`save` and `load`": save_and_load,
    }
    for name, use in uses.items():
        yield name, partial(after_fit, use=use)
    mixings = {
        "normal": qm.Normal(),
        "2 normal effects": qm.Normal(0, np.eye(2)),
        "Student t": stats.t(4),
    }
    for name, mixing in mixings.items():
        yield f"`marginalize`, {name}, rows / 6 integrals", partial(factors, mixing=mixing)
    yield "`SharedEffectLaw`, 6 visits, 2 effects", law


def measure(prepare, rows):
    least = 2 if rows == SIZES[0] else 1  # a first call may import something
    return timing.duration(timing.best_time(prepare(rows), seconds=0.1, least=least))


def main(word=""):
    timing.print_machine()
    timing.print_table(
        ["feature", *(f"{rows:,} rows" for rows in SIZES)],
        (
            [name, *(measure(prepare, rows) for rows in SIZES)]
            for name, prepare in cases()
            if word in name
        ),
    )
    ours, base = timing.best_times(
        *(
            partial(subprocess.check_call, [sys.executable, "-c", f"import {modules}"])
            for modules in ("quadmix", "scipy.linalg, scipy.special")
        )
    )
    print(f"\nPython with quadmix: {timing.duration(ours)}; SciPy alone: {timing.duration(base)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
