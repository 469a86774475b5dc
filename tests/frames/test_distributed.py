"""A fit to a Dask DataFrame is the fit to the same rows in memory."""

import os
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import quadmix as qm
from quadmix.estimation.progress import Progress

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster):
    with dask.config.set(scheduler=cluster):
        yield cluster


@pytest.fixture(autouse=True)
def in_this_thread():
    """What does not depend on the scheduler is tested on the quickest."""
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def data():
    """The clusters straddle any partitions. One has all of a level, and of a grade."""
    rng = np.random.default_rng(5)
    rows, ids = 400, np.r_[rng.integers(1, 40, 392), [0] * 8]
    x, ward = rng.normal(size=rows), rng.integers(0, 2, rows)
    eta = 0.5 * x + rng.normal(size=40)[ids] * 0.8 + rng.normal(size=(40, 2))[ids, ward] * 0.5
    counts = rng.poisson(np.exp(eta))
    grade = np.digitize(eta + rng.logistic(size=rows), [-1, 1])
    grade[-3:] = 7
    frame = pd.DataFrame(
        {
            "id": ids,
            "ward": ward,
            "x": x,
            "year": 2000 + rng.uniform(0, 5, rows),
            "arm": np.where(ids == 0, "a", rng.choice(["b", "c"], rows)),
            "count": counts,
            "sparse": rng.poisson(3 * np.exp(eta)) * (rng.random(rows) > 0.3),
            "answer": np.where(eta + rng.logistic(size=rows) > 0, "yes", "no"),
            "failures": rng.poisson(3, rows),
            "grade": grade,
            "level": eta + rng.normal(size=rows),
            "time": rng.exponential(np.exp(-eta)),
            "event": rng.random(rows) < 0.7,
            "weight": 1.0 + ids % 3,
        }
    )
    frame.loc[[3, 150, 151], "x"] = np.nan
    return frame


def split(frame, partitions=3):
    return dd.from_pandas(frame, npartitions=partitions, sort=False)


def assert_same(found, expected):
    assert found.converged
    assert found.names == expected.names
    assert found.loglik == pytest.approx(expected.loglik, abs=1e-8)
    assert found.estimates == pytest.approx(expected.estimates, rel=1e-6, abs=1e-7)
    assert found.se == pytest.approx(expected.se, rel=1e-6, nan_ok=True)
    for name in ("n_rows", "n_clusters", "n_dropped"):
        assert getattr(found, name) == getattr(expected, name)
    # The other lines have the counts, the notes, and the BIC, which needs the weighted rows.
    lines, expected_lines = (
        [line for line in fit.summary().lines if not line.startswith("Log-likelihood")]
        for fit in (found, expected)
    )
    assert lines == expected_lines


def both(formula, frame, partitions=3, **options):
    fits = [qm.fit(formula, each, **options) for each in (split(frame, partitions), frame)]
    assert_same(*fits)
    return fits


def test_on_two_processes(client, data, tmp_path):
    found, expected = both("count ~ scale(x) + arm + (1 + x | id)", data, family="poisson")
    assert found.n_dropped == 3
    assert "Dropped for missing values: 3 rows" in str(found.summary())
    found.save(tmp_path / "fit.json")
    new = data.dropna()
    for fit in (found, qm.load(tmp_path / "fit.json")):
        np.testing.assert_allclose(fit.predict(new, new), expected.predict(new, new), rtol=1e-6)


def test_a_category_in_one_partition(client, data):
    found, _ = both("grade ~ year + (1 | id)", data, family="ordinal", se="sandwich")
    assert found.levels() == (0, 1, 2, 7)


def test_a_closed_client_is_named(cluster, data):
    with distributed.Client(cluster.scheduler.address):
        fit = qm.fit("count ~ x + (1 | id)", split(data, 2), family="poisson", order=3)
    for call in (fit.summary, lambda: fit.confint("x", method="profile")):
        with pytest.raises(ValueError, match=r"Dask cluster.*closed"):
            call()


def test_a_worker_is_lost(client, data, monkeypatch):
    formula, lost = "count ~ x + arm + (1 | id)", []
    expected = qm.fit(formula, data, family="poisson")

    def lose_a_worker(progress, loglik):
        progress.passes += 1
        if progress.passes == 2:
            held = client.has_what()
            lost.append(max(held, key=lambda address: len(held[address])))
            assert any("_prepare_partition" in str(key) for key in held[lost[0]])
            with pytest.raises(OSError, match=r"[Cc]losed|reset"):
                client.run(os._exit, 1, workers=lost)

    monkeypatch.setattr(Progress, "update", lose_a_worker)
    assert_same(qm.fit(formula, split(data, 4), family="poisson"), expected)
    assert lost[0] not in client.has_what()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("answer ~ x + I(arm == 'a') + (1 | id)", {"family": "bernoulli", "fixed": {"x": 0.4}}),
        ("cbind(count, failures) ~ C(ward) + (1 | id)", {"family": "binomial"}),
        ("count ~ x + (1 | id/ward)", {"family": "poisson"}),
        ("level ~ event / x + (0 + event | id)", {"family": "gaussian"}),
        ("level ~ C(ward, Sum) + (0 + C(ward, Sum) | id)", {"family": "gaussian"}),
        ("round(level) ~ ns(x, knots=[0]) + ordered(grade) + (1 | id)", {"family": "gaussian"}),
        ("ordered(grade) ~ factor(ward) + (1 | id)", {"family": "ordinal"}),
        ("count ~ x + offset(log(weight)) + (1 | id:ward)", {"family": "negative_binomial"}),
        ("sparse ~ x + (1 | id)", {"family": "zero_inflated_poisson", "zero_formula": "~ ward"}),
        ("scale(level) ~ scale(center(year)^2, center=1) + (1 | id)", {"family": "gaussian"}),
        ("level ~ bs(x, knots=[0]) + poly(year, 2, raw=True) + (1 | id)", {"family": "gaussian"}),
        (
            "Surv(time, event) ~ x + (1 | id)",
            {"family": "weibull", "weights": "weight", "weighting": "frequency"},
        ),
        ("count ~ (1 | id)", {"family": "poisson", "weights": "weight", "weighting": "sampling"}),
    ],
)
def test_models(data, formula, options):
    both(formula, data, **options)


def test_an_integer_order_and_a_profile(data):
    found, expected = both("count ~ x + (1 | id)", data, 2, family="poisson", order=1)
    assert found.loglik_error == pytest.approx(expected.loglik_error, rel=1e-5)
    intervals = [fit.confint("x", method="profile")["x"] for fit in (found, expected)]
    assert intervals[0] == pytest.approx(intervals[1], rel=1e-6)


def test_partitions_with_one_row_no_row_or_no_weight(data):
    frame = data[data.id < 6].assign(ward=lambda rows: rows.id % 2, weight=lambda rows: rows.id)
    frame = frame[(frame.id != 1) | ~frame.id.duplicated()].reset_index(drop=True)
    frame.loc[:7, "x"] = np.nan
    both(
        "level ~ x + ward + (1 | id)",
        frame,
        12,
        family="gaussian",
        weights="weight",
        weighting="frequency",
    )


def test_separation_is_diagnosed(data):
    frame = split(data.assign(answer=data.answer.where(data.arm != "c", "yes")), 2)
    with pytest.warns(qm.ConvergenceWarning, match=r"separation: arm\[T.c\]"):
        qm.fit("answer ~ arm + (1 | id)", frame, family="bernoulli")


@pytest.mark.parametrize(
    ("formula", "family", "remedy"),
    [
        ("count ~ bs(x, df=5) + (1 | id)", "poisson", "give knots="),
        ("count ~ ns(x, df=3) + (1 | id)", "poisson", "give knots="),
        ("count ~ answer + once + (1 | id)", "poisson", "only one level.*399 in 'once'"),
        ("count ~ cr(x, df=3) + (1 | id)", "poisson", r"use bs\(\)"),
        ("count ~ poly(x, 2) + (1 | id)", "poisson", "raw=True"),
        ("count ~ (1 | id) + (1 | ward)", "poisson", r"\(1 \| id/ward\)"),
        ("Surv(time, event) ~ (1 | id)", "spline_hazard", "family='weibull'"),
        ("count ~ arm + (1 | id)", "poisson", "CategoricalDtype"),
        ("count ~ yaer + (1 | id)", "poisson", "Did you mean 'year'"),
        ("count ~ empty + (1 | id)", "poisson", r"all 400 have a missing value \(400 in 'empty'"),
    ],
)
def test_refused_models(data, formula, family, remedy):
    frame = split(data.assign(empty=np.nan, once=data.year[:1])).astype({"arm": "category"})
    with pytest.raises(ValueError, match=remedy):
        qm.fit(formula, frame, family=family)


def test_what_needs_the_rows_is_refused(data):
    frame = split(data)
    fit = qm.fit("level ~ x + (1 | id)", frame, family="gaussian")
    other = qm.fit("level ~ x + ward + (1 | id)", data, family="gaussian")
    for method in (fit.random_effects, fit.fitted, fit.residuals, lambda: qm.compare(fit, other)):
        with pytest.raises(ValueError, match="they are in a Dask DataFrame"):
            method()
    submodel = qm.Submodel("level ~ (1 | id)", frame, family="gaussian")
    for call in (lambda: fit.predict(frame), lambda: qm.fit_joint({"a": submodel, "b": submodel})):
        with pytest.raises(TypeError, match=r"Only quadmix\.fit takes a Dask"):
            call()


@pytest.mark.parametrize("row", [0, 60])  # in the specimen, and not; after two dropped rows
@pytest.mark.parametrize(
    ("column", "value"), [("count", -1), ("x", np.inf), ("year", -1), ("weight", -1)]
)
def test_errors_name_the_users_row(data, column, value, row):
    frame = data.copy()
    frame.loc[100 + row, column] = value
    formula = "count ~ x + scale(log(year)) + (1 | id)"
    with pytest.raises(ValueError, match=f"row {row} of partition 1"):
        qm.fit(formula, split(frame, 4), family="poisson", weights="weight", weighting="frequency")


def test_parquet_files_keep_their_partitions(data, tmp_path):
    pytest.importorskip("pyarrow")
    frame = data.copy()
    frame.loc[399, "sparse"] = -1
    split(frame, 8).to_parquet(tmp_path)
    stored = dd.read_parquet(tmp_path)
    stored = stored[stored.year > 0]
    fits = [qm.fit("count ~ (1 | id)", each, family="poisson") for each in (stored, frame)]
    assert_same(*fits)
    with pytest.raises(ValueError, match="row 49 of partition 7"):
        qm.fit("sparse ~ (1 | id)", stored, family="poisson")


def objects(convert):
    return lambda ids: pd.Series(list(map(convert, ids.tolist())), ids.index, dtype=object)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pd.Series.copy, lambda ids: ids.astype(float)),
        (pd.Series.copy, objects(int)),
        (objects(int), objects(float)),
        (objects(Decimal), objects(lambda k: Decimal(f"{k}.0"))),
        (objects(lambda k: k / 10), objects(lambda k: Decimal(k) / 10)),
        (lambda ids: ids + 10**17, objects(lambda k: Decimal(k + 10**17))),
        (lambda ids: ids + 10**17, lambda ids: (ids + 10**17).astype(np.uint64)),
    ],
)
def test_ids_of_another_type_in_one_partition(data, first, second):
    parts = data[:200].assign(id=first(data.id[:200])), data[200:].assign(id=second(data.id[200:]))
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_delayed(list(map(dask.delayed, parts)), parts[0][:0], verify_meta=False)
    assert_same(*(qm.fit("count ~ (1 | id)", each, family="poisson") for each in (frame, data)))


def test_numbers_that_dask_made_into_two_texts_are_refused(data):
    ids = pd.concat([objects(int)(data.id[:200]), objects(float)(data.id[200:])])
    with pytest.raises(ValueError, match=r"text ids '\d+' and '\d+\.0'.*convert-string"):
        qm.fit("count ~ (1 | id)", split(data.assign(id=ids)), family="poisson")


def test_a_local_fit_does_not_import_dask():
    code = (
        "import sys, pandas, quadmix\n"
        "data = pandas.DataFrame({'y': [2, 4, 0, 1, 9, 7], 'id': list('aabbcc')})\n"
        "quadmix.fit('y ~ (1 | id)', data, family='poisson')\n"
        "sys.exit('dask' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_five_effects(family):
    """The Sobol points of a cluster come from its rows, whichever partition has them."""
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(40), 20)
    z = rng.normal(size=(len(ids), 5))
    y = rng.poisson(np.exp(1 + (z * rng.normal(0, 0.3, (40, 5))[ids]).sum(axis=1)))
    frame = pd.DataFrame(z, columns=[*"abcde"]).assign(id=ids, y=y)
    both("y ~ a + (0 + a + b + c + d + e || id)", frame, family=family)


@pytest.mark.parametrize(("terms", "reml"), [("", False), (" + (1 | id)", True)])
def test_gaussian_fits_keep_their_degrees_of_freedom(data, terms, reml):
    found, expected = both(f"log(count + 1) ~ x{terms}", data, family="gaussian", reml=reml)
    assert found.df == pytest.approx(expected.df, rel=1e-4)


def test_three_gaussian_levels_reach_the_same_maximum(data):
    """Each partition approximates its own information, so the steps differ and the ends agree."""
    formula, options = (
        "log(count + 1) ~ x + (1 | id/ward/arm)",
        {"family": "gaussian", "reml": True},
    )
    found, expected = (qm.fit(formula, own, **options) for own in (split(data), data))
    assert found.converged
    assert found.loglik == pytest.approx(expected.loglik, abs=1e-8)
    assert found.estimates == pytest.approx(expected.estimates, rel=1e-6, abs=1e-7)
    assert found.se == pytest.approx(expected.se, rel=5e-4, nan_ok=True)
    assert found.df == pytest.approx(expected.df, rel=5e-4)


def test_three_levels_are_sampled_on_the_workers(client, data):
    formula = "count ~ x + (1 | id/ward/arm)"
    found, expected = (qm.fit(formula, own, family="poisson") for own in (split(data), data))
    assert found.converged
    assert found.loglik_error < 0.05
    assert found.loglik == pytest.approx(expected.loglik, abs=0.07)
    for name in found.coef:
        error = expected.se[name]
        assert found.coef[name] == pytest.approx(expected.coef[name], abs=0.04 * error)
        assert found.se[name] == pytest.approx(error, rel=0.03)
