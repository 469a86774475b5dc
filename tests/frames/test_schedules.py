"""Tables of missed visits and dropout, against tables written by hand."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import quadmix as qm

SCHEDULE = [0, 1, 2, 3]
# Ann comes to all, Bob misses one, Cy leaves after the second, and Di comes only to the first.
VISITS = {
    "who": ["Bob", "Ann", "Ann", "Cy", "Ann", "Bob", "Di", "Cy", "Ann", "Bob"],
    "month": [3.1, 0, 1.2, 0.9, 2, 0, 0, 0, 2.8, 2],
    "arm": list("baaaabbaab"),
    "planned": [3, 3, 3, 1, 3, 3, 2, 1, 3, 3],
    "y": [None, 1, 1, 1, 1, 1, 1, 1, 1, 1],
}
COLUMNS = {"id": "who", "time": "month", "window": 0.25}


def patterns(table, column):
    return {who: "".join(map(str, rows[column])) for who, rows in table.groupby("who")}


@pytest.mark.parametrize("container", [dict, pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("options", "observed", "dropout"),
    [
        ({}, "111 011 100 000", "000 000 01 1"),
        ({"baseline": False}, "1111 1011 1100 1000", "0000 0000 001 01"),
        ({"outcome": "y"}, "111 010 100 000", "000 001 01 1"),
        ({"end": "planned"}, "111 011 1 00", "000 000 0 1"),
    ],
)
def test_tables(container, options, observed, dropout):
    visits = container(pd.DataFrame(VISITS).to_dict("list"))
    for make, column, expected in (
        (qm.missed_visit_table, "observed", observed),
        (qm.dropout_table, "dropout", dropout),
    ):
        table = make(visits, SCHEDULE, **COLUMNS, keep=["arm"], **options)
        assert " ".join(patterns(table, column).values()) == expected
        assert table.columns.tolist() == ["who", "month", column, "arm"]
        assert table["month"].tolist()[:3] == SCHEDULE[options.get("baseline", True) :][:3]
        assert ((table["arm"] == "b") == table["who"].isin(["Bob", "Di"])).all()


def test_a_kept_category_keeps_its_order():
    visits = pd.DataFrame(VISITS).astype({"arm": pd.CategoricalDtype(["b", "a"])})
    table = qm.dropout_table(visits, SCHEDULE, **COLUMNS, keep="arm")
    assert table["arm"].cat.categories.tolist() == ["b", "a"]
    assert table["arm"].tolist()[:4] == ["a", "a", "a", "b"]


def test_rounding_in_the_times_is_no_mismatch():
    visits = {"who": [1, 1], "month": [0.0, 0.3], "planned": [0.3, 0.3]}
    schedule = np.arange(5) * 0.1
    table = qm.missed_visit_table(visits, schedule, id="who", time="month", end="planned")
    assert table["observed"].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"window": 0.15}, r"row 2, at 1\.2.*no scheduled time; widen"),
        ({}, {"window": 0.9}, "row 2.*several scheduled times; narrow"),
        ({}, {"window": -1}, "window must be"),
        ({}, {"schedule": [0, 2, 1]}, "ascending"),
        ({}, {"schedule": [0, 1, 1]}, "ascending"),
        ({}, {"schedule": [0]}, "at least one after"),
        ({}, {"keep": ["month"]}, "'month' changes within a subject"),
        ({}, {"keep": ["who"]}, "different columns"),
        ({}, {"id": "Who"}, "Did you mean 'who'"),
        ({"month": 2.1}, {}, "rows 0 and 9 are the same subject's visit"),
        ({"month": None}, {}, "'month' has a missing value at row 0"),
        ({"month": None, "y": 1}, {"outcome": "y"}, "row 0 has no 'month'"),
        ({"who": None}, {}, "'who' has a missing value at row 0"),
        ({"who": "Cy", "planned": 1}, {"end": "planned"}, "'Cy' made a visit"),
    ],
)
def test_ambiguity_is_an_error(change, options, message):
    visits = VISITS | {name: [first, *VISITS[name][1:]] for name, first in change.items()}
    with pytest.raises(ValueError, match=message):
        qm.dropout_table(visits, **{"schedule": SCHEDULE} | COLUMNS | options)
