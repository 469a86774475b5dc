"""This package has rules, grids and mixing laws, and integrates any product of factors."""
