"""This package holds all that is known of each family, apart from its kernel in the engine."""

from . import binary, continuous, counts, ordinal, survival
from .base import Family, checked_counts, find_family
from .links import LINKS

__all__ = ["LINKS", "Family", "checked_counts", "find_family"]
__all__ += ["binary", "continuous", "counts", "ordinal", "survival"]  # These register the families.
