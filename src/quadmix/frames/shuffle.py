"""This module brings all the rows of each cluster of a Dask DataFrame into one partition."""

from collections.abc import Sequence
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..data.clusters import comparable_id
from ..likelihood.dask import Partitions
from .columns import Table, read_table
from .origins import naming_origins

_KEY = "`cluster`"  # No formula can name a column that has backquotes, so this cannot clash.


def shuffle_by_cluster(parts: Partitions, like: pd.DataFrame, ids: Sequence[str]) -> Partitions:
    """Return as many partitions, with each cluster in one. `like` has the rows' column types."""
    keyed = parts.keep(_with_keys, ids=ids)
    meta = like.infer_objects().iloc[:0].assign(**{_KEY: np.zeros(0, dtype=np.uint32)})
    # Left to itself Dask would turn every column of objects into text.
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_delayed(list(keyed), meta=meta, verify_meta=False)
    # Unlike the other methods, a shuffle by tasks can rebuild one lost partition by itself.
    return Partitions(frame.shuffle(on=_KEY, shuffle_method="tasks").to_delayed())


def _with_keys(rows: pd.DataFrame, ids: Sequence[str]) -> pd.DataFrame:
    """Add a hash of the ids' values. Dask's own hash of an object depends on how it prints."""
    table, keys = read_table(rows, ids, drop_missing=False), np.zeros(len(rows), dtype=np.uint64)
    for column in table.columns.values():
        with naming_origins(rows):
            codes, labels = table.exact_categories(column)
        keys = pd.util.hash_array(keys) ^ _hashes(labels)[codes]
    return rows.assign(**{_KEY: keys.astype(np.uint32)})


def _hashes(labels: NDArray[Any]) -> NDArray[np.uint64]:
    if isinstance(labels[0], str):
        return pd.util.hash_array(_without_zero_decimals(labels), categorize=False)
    # Python gives equal numbers one hash, whatever their types, and the same in every process.
    numbers = map(comparable_id, labels) if labels.dtype == object else labels.tolist()
    return pd.util.hash_array(np.fromiter(map(hash, numbers), dtype=np.int64))


def _without_zero_decimals(labels: NDArray[Any]) -> NDArray[Any]:
    return pd.Series(labels).str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True).to_numpy(dtype=object)


def refuse_numbers_split_as_text(table: Table, ids: Sequence[str]) -> None:
    """Refuse text ids such as "1" beside "1.0", which the shuffle sends to one partition.

    Dask turns a column of objects into text before we see it, so they may have been one number.
    """
    for name in ids:
        if table.columns[name].kind != "text":
            continue
        labels = np.asarray(table.columns[name].labels)
        stems = _without_zero_decimals(labels)
        for stem in stems[pd.Index(stems).duplicated()]:
            one, other = labels[stems == stem][:2]
            raise ValueError(
                f"column {name!r} has the text ids {one!r} and {other!r}, which may have been one "
                "number before Dask turned its objects into text; give the column a numeric type, "
                "or make the DataFrame under dask.config.set({'dataframe.convert-string': False}); "
                "if they are two clusters, rename one"
            )
