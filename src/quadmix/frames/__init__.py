"""This package reads formulas and data frames. No other loads pandas or formulaic at import."""
