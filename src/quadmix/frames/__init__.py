"""Formulas and data frames. Only this subpackage imports pandas and formulaic."""
