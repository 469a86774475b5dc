"""These helpers show the design that a formula gives, using only the public interface."""

import warnings

import numpy as np
import pytest

import quadmix as qm

ROWS = 60
ONES = np.ones(ROWS)


def sample_columns():
    rng = np.random.default_rng(0)
    return {
        "y": rng.integers(0, 2, ROWS),
        "x": rng.integers(1, 400, ROWS) / 8,  # exact in float32
        "n": rng.integers(1, 9, ROWS),
        "flag": rng.random(ROWS) < 0.5,
        "arm": rng.choice(["b", "a", "c"], ROWS),
        "sex": rng.choice(["f", "m"], ROWS),
        "g": rng.integers(10, 20, ROWS),
    }


def quick_fit(formula, data, family="gaussian", **options):
    """Return a fit that stops after one step, for tests that do not need its maximum."""
    with warnings.catch_warnings(action="ignore", category=qm.ConvergenceWarning):
        return qm.fit(formula, data, family=family, max_iterations=1, workers=1, **options)


def link(fit, rows):
    return fit.predict(rows, kind="link", effects="zero")


def fixed_columns(terms, data, new=None, **options):
    """Return the fixed design of `new` rows, or else of the data.

    A column is the linear predictor when its own coefficient is held at 1 and the others at 0.
    """
    formula, rows = f"y ~ {terms} + (1 | g)", data if new is None else new
    first = quick_fit(formula, data, **options)
    assert not first.aliased
    units = [{name: float(name == one) for name in first.coef} for one in first.coef]
    fits = [quick_fit(formula, data, fixed=unit, **options) for unit in units]
    return np.column_stack([link(fit, rows) for fit in fits])


def fixed(terms, data, **options):
    return quick_fit(f"y ~ {terms} + (1 | g)", data, **options)


def names(terms, data):
    return tuple(fixed(terms, data).coef)


def assert_same_model(fit, outcome):
    """Check that a fit has the likelihood of an Outcome that was built from arrays."""
    expected = qm.Model(outcome).loglik(fit.params).total
    assert fit.loglik == pytest.approx(expected, abs=1e-9 + 2 * abs(fit.loglik_error))


def ids_of(fit):
    return fit.random_effects().index


def with_value(values, row, value):
    changed = values.tolist()
    changed[row] = value
    return changed
