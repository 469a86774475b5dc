"""This module remembers where each row of a Dask DataFrame came from, so that errors can say."""

from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd

from .._checks import RowError, RowTypeError

_ROWS = 2**40  # No partition can hold this many.


def with_origins(rows: pd.DataFrame, partition: int) -> pd.DataFrame:
    """Index the rows by partition and position, in one number that sorts as the user's data do."""
    return rows.set_axis(pd.RangeIndex(partition * _ROWS, partition * _ROWS + len(rows)))


@contextmanager
def naming_origins(rows: pd.DataFrame) -> Iterator[None]:
    """Make an error about one of these rows name its place in the user's own partitions.

    The rows have been filtered or shuffled, so a position among them would mean nothing to a user.
    """
    try:
        yield
    except (RowError, RowTypeError) as error:
        partition, row = divmod(int(rows.index[error.row]), _ROWS)
        raise type(error)(error.before, row, f" of partition {partition}{error.after}") from None
