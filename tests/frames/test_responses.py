"""What qm.fit makes of the left side of a formula, and of weights."""

import numpy as np
import pytest
from prediction.trials import clustered

import quadmix as qm

DATA = clustered("bernoulli", "logit", clusters=30)
DATA = DATA.assign(word=np.where(DATA["y"], "well", "ill"), three=list("abc") * 50, w=DATA.index)


def test_the_success_level_is_shown():
    plain = qm.fit("y ~ x + (1 | id)", DATA, family="bernoulli")
    fit = qm.fit("C(word, ref='well') ~ x + (1 | id)", DATA, family="bernoulli")
    assert fit.levels() == ("well", "ill")
    assert "Success is 'ill'" in str(fit.summary())
    assert fit.coef["x"] == pytest.approx(-plain.coef["x"], abs=1e-4)


def test_rows_with_missing_values_are_counted():
    fit = qm.fit("y ~ x + (1 | id)", DATA.assign(x=DATA["x"][3:]), family="bernoulli")
    assert (fit.n_rows, fit.n_dropped) == (147, 3)
    assert "Dropped for missing values: 3 rows" in str(fit.summary())
    assert fit.loglik == pytest.approx(
        qm.fit("y ~ x + (1 | id)", DATA[3:], family="bernoulli").loglik
    )


@pytest.mark.parametrize(
    ("response", "options", "message"),
    [
        ("C(y)", {"family": "gaussian"}, "must be numeric"),
        ("word", {"family": "poisson"}, "must be numeric.*'ill'"),
        ("three", {"family": "bernoulli"}, "needs two levels"),
        ("three", {"family": "ordinal"}, "order of the categories"),
        ("I(w - 5)", {"family": "poisson"}, r"-4\.0 in row 1"),
        ("cbind(y, x)", {"family": "binomial"}, "whole numbers"),
        ("cbind(y, n)", {"family": "poisson"}, "needs family='binomial'"),
        ("y", {"family": "poisson", "zero_formula": "~ x"}, "has no zero_formula"),
        ("y", {"family": "bernoulli", "weights": "w"}, "whole clusters"),
    ],
)
def test_bad_responses_are_explained(response, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        qm.fit(f"{response} ~ x + (1 | id)", DATA.assign(x=DATA["x"][1:]), **options)
