"""This package describes a model and its parameters, without any rows of data."""
