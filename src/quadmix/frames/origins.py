"""Where each row of a Dask DataFrame came from, so that an error can name it after a shuffle."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd

_ROWS = 2**40  # more than a partition can hold
_NAMED_ROW = re.compile(r"\b((?:at|in|for) row) (\d+)")


def with_origins(rows: pd.DataFrame, partition: int) -> pd.DataFrame:
    """Indexed by partition and position, in one number that sorts as the user's data do."""
    return rows.set_axis(pd.RangeIndex(partition * _ROWS, partition * _ROWS + len(rows)))


@contextmanager
def naming_origins(rows: pd.DataFrame) -> Iterator[None]:
    """Errors name a position among these rows, which the user never saw. Give its origin."""

    def origin(match: re.Match[str]) -> str:
        if int(match[2]) >= len(rows):  # a label that happens to read so
            return match[0]
        partition, row = divmod(int(rows.index[int(match[2])]), _ROWS)
        return f"{match[1]} {row} of partition {partition}"

    try:
        yield
    except (ValueError, TypeError) as error:
        error.args = (_NAMED_ROW.sub(origin, str(error)),)
        raise
