"""This module tells the labels of categories from numbers that were read from a file as text."""

import math
import re

import numpy as np
import pandas as pd

from .columns import Column, as_written

# This matches a number as people type it: 1.5, 1,5, 1 200, 2e-3, <0.1, $3, 12 kg, 40%.
_TYPED_NUMBER = re.compile(
    r"[-+\u2212<>=$€£\s]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*([^\W\d]|[%°/$€£]){0,8}\s*"
)
_WHOLE = re.compile(r"\d{1,9}")
# This matches a band of whole numbers: 3+, 3 or more, >2, <=1, 3-5.
_BAND = re.compile(
    r"(?P<sign>[<>]=?|[≤≥])\s*(?P<limit>\d+)"
    r"|(?P<low>\d+)\s*(\+|plus|or more|(-|\u2013|to)\s*(?P<high>\d+))"
)
_RANK = re.compile(r"\d+(st|nd|rd|th)")
_STAGE = re.compile(r"\d([a-dA-D])")
_MOST_NUMBERED_LABELS = 15


def refuse_numbers_in_text(column: Column, labels: list[str]) -> None:
    """Refuse text of which half the distinct values look like numbers, as probably misread.

    `labels` are those of the rows that are used.
    """
    sample = labels[:: 1 + len(labels) // 1000]
    numbers = [label for label in sample if _TYPED_NUMBER.fullmatch(label[:50])]
    are_few = len(labels) <= _MOST_NUMBERED_LABELS
    if 2 * len(numbers) < len(sample) or (are_few and _are_numbered_labels(labels, numbers)):
        return
    # Show a value that stopped the user's reader from seeing numbers, even from a dropped row.
    name, every = column.name, np.asarray(column.labels)
    unreadable = every[pd.isna(pd.to_numeric(every, errors="coerce"))]
    examples = dict.fromkeys([numbers[0], *unreadable[:1]])
    raise ValueError(
        f"Column {name!r} holds text that looks like numbers, such as "
        f"{' and '.join(map(repr, examples))}. Convert it to numbers, or write "
        f"C({as_written(name)}) if its values are categories."
    )


def _are_numbered_labels(labels: list[str], numbers: list[str]) -> bool:
    """Return whether the labels are like 1st and 2nd, like 1, 2a and 2b, or like 0, 1, 2 and 3+."""
    labels, numbers = ([label.strip()[:50] for label in each] for each in (labels, numbers))
    others = [label for label in numbers if not _WHOLE.fullmatch(label)]
    if others == numbers and all(map(_RANK.fullmatch, others)):
        return True
    if others and all(map(_STAGE.fullmatch, others)):
        return len({label[-1].lower() for label in others}) > 1  # One letter may be a unit.
    bands = list(filter(None, map(_BAND.fullmatch, labels)))
    wholes = list(map(int, filter(_WHOLE.fullmatch, labels)))
    # A band that holds one of the other values is a typing mistake, and not a category.
    overlap = any(low <= whole <= high for low, high in map(_ends, bands) for whole in wholes)
    return bool(bands) and all(map(_BAND.fullmatch, others)) and not overlap


def _ends(band: re.Match[str]) -> tuple[float, float]:
    """Return the lowest and the highest whole number in a band."""
    if band["low"]:
        return float(band["low"]), float(band["high"] or math.inf)
    limit, strict = float(band["limit"]), band["sign"] in ("<", ">")
    return (-math.inf, limit - strict) if band["sign"][0] in "<≤" else (limit + strict, math.inf)
