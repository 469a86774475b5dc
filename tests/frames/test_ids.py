"""Ids keep their exact values, whichever type holds them."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import quadmix as qm

RNG = np.random.default_rng(0)
NUMBERS = RNG.permutation(np.repeat(np.arange(12), 5))
Y = RNG.normal(size=12)[NUMBERS] + RNG.normal(size=60)
LONG = [10**17 + k for k in NUMBERS.tolist()]
DECIMALS = list(map(Decimal, LONG))
FRACTIONS = [each / 1000 for each in DECIMALS]
TEXT = [f"s{k:02}" for k in NUMBERS]


def arrow(values, kind):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values, kind)))


def objects(values):
    return pd.Series(values, dtype=object)


def fit(ids, formula="y ~ 1 + (1 | g)"):
    return qm.fit(formula, {"y": Y, "g": ids}, family="gaussian")


PLAIN = fit(NUMBERS)
VIEWS = pa.DictionaryArray.from_arrays(NUMBERS, pa.array(sorted(set(TEXT)), pa.string_view()))
COLUMNS = {
    "decimals": objects(DECIMALS),
    "fractions": objects(FRACTIONS),
    "polars": pl.Series(DECIMALS, dtype=pl.Decimal(38, 0)),
    "polars fractions": pl.Series(FRACTIONS, dtype=pl.Decimal(38, 3)),
    "polars 128 bits": pl.Series([10**30 + each for each in LONG], dtype=pl.Int128),
    "arrow": arrow(DECIMALS, pa.decimal128(20, 1)),
    "arrow 64 bits": arrow(DECIMALS, pa.decimal64(18, 0)),
    "categorical": objects(DECIMALS).astype("category"),
    "short categorical": objects([Decimal(k) for k in NUMBERS.tolist()]).astype("category"),
    "integers and a float": objects([0.5 if each == 10**17 else each for each in LONG]),
    "three types": [(Decimal, int, np.int64)[row % 3](each) for row, each in enumerate(LONG)],
    "across 63 bits": [2**63 - 5 + k for k in NUMBERS.tolist()],
    "tenths": objects([Decimal(k) / 10 for k in NUMBERS.tolist()]),
    "string_view": arrow(TEXT, pa.string_view()),
    "dictionary of string_view": pd.Series(pd.arrays.ArrowExtensionArray(VIEWS)),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_ids_stay_apart_and_keep_their_values(kind):
    ids = COLUMNS[kind]
    own = sorted({int(each) if isinstance(each, np.int64) else each for each in ids})
    arrays = qm.Model(qm.Outcome(Y, np.ones(60), None, ids, family="gaussian")).fit()
    for found in (fit(ids), arrays):
        assert found.loglik == pytest.approx(PLAIN.loglik, abs=1e-6)
        assert found.random_effects().index.tolist() == own


@pytest.mark.parametrize(
    ("new", "past"),
    [
        (LONG, COLUMNS["decimals"]),
        (COLUMNS["categorical"], LONG),
        (COLUMNS["arrow"], COLUMNS["polars"]),
        (FRACTIONS, COLUMNS["polars fractions"]),
    ],
)
def test_a_history_is_joined_by_value(new, past):
    assert_allclose(PLAIN.predict({"g": new}, {"g": past, "y": Y}), PLAIN.fitted(), atol=1e-6)


def test_tables_are_joined_by_value():
    second = 0.5 * Y + np.random.default_rng(1).normal(size=60)

    def joint(one, other):
        first = qm.Submodel("y ~ (1 | g)", {"y": Y, "g": one}, family="gaussian")
        rows = {"y": second, "g": other}
        tied = qm.Submodel("y ~ 1", rows, family="gaussian", association="loadings")
        return qm.fit_joint({"first": first, "second": tied}).loglik

    assert joint(COLUMNS["categorical"], COLUMNS["polars"]) == pytest.approx(
        joint(NUMBERS, NUMBERS)
    )


def test_long_decimals_as_levels_are_saved(tmp_path):
    data = {"y": Y, "site": DECIMALS, "g": np.arange(60) // 3}
    found = qm.fit("y ~ C(site) + (1 | g)", data, family="gaussian")
    assert list(found.coef)[1:] == [f"C(site)[T.{10**17 + k}]" for k in range(1, 12)]
    found.save(tmp_path / "fit.json")
    assert_allclose(qm.load(tmp_path / "fit.json").predict({"site": LONG}), found.predict(data))
    with pytest.raises(ValueError, match="differ only after 15 digits"):
        qm.fit("y ~ C(site) + (1 | g)", data | {"site": FRACTIONS}, family="gaussian")


def test_a_schedule_keeps_long_ids():
    visits = {"id": DECIMALS[:3], "site": FRACTIONS[:3], "week": [0, 0, 0]}
    table = qm.dropout_table(visits, [0, 1], id="id", time="week", keep=["site"])
    assert table["id"].tolist() == sorted(DECIMALS[:3])
    assert table["site"].tolist() == sorted(FRACTIONS[:3])


def test_a_float_is_the_decimal_that_it_prints_as():
    ids = [(Decimal(k) / 10, k / 10)[row % 2] for row, k in enumerate(NUMBERS.tolist())]
    arrays = qm.Model(qm.Outcome(Y, np.ones(60), None, ids, family="gaussian")).fit()
    assert [fit(ids).loglik, arrays.loglik] == pytest.approx([PLAIN.loglik] * 2, abs=1e-6)
