"""This package lays rows out for the engine, and evaluates their marginal likelihood."""
