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
        ("y", {"family": "bernoulli", "weights": "w", "weighting": "frequency"}, "whole clusters"),
    ],
)
def test_bad_responses_are_explained(response, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        qm.fit(f"{response} ~ x + (1 | id)", DATA.assign(x=DATA["x"][1:]), **options)


@pytest.mark.parametrize("precision", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("rounded", "exact", "family"),
    [
        ("cbind(share * n, (1 - share) * n)", "cbind(k, n - k)", "binomial"),
        ("I(share * n)", "k", "poisson"),
        ("I(share * n)", "k", "negative_binomial"),
        ("I(y + 0.3 - 0.1 - 0.2)", "y", "bernoulli"),
    ],
)
def test_counts_with_rounding_error(rounded, exact, family, precision):
    rng = np.random.default_rng(0)
    n = rng.integers(1, 200, len(DATA))
    k = rng.binomial(n, 0.3 + 0.4 * DATA["y"])
    data = DATA.assign(n=n, k=k, share=(k / n).astype(precision))
    fits = [qm.fit(f"{each} ~ x + (1 | id)", data, family=family) for each in (rounded, exact)]
    assert fits[0].loglik == fits[1].loglik
    assert np.array_equal(*(fit.predict(data, data) for fit in fits))


@pytest.mark.parametrize(
    ("response", "family", "message"),
    [
        ("cbind(y - 1, 2)", "binomial", "successes is -1.0.*cannot be negative"),
        ("cbind(y, -2)", "binomial", "failures is -2.0.*cannot be negative"),
        ("I(y / 2)", "binomial", "proportion"),
        ("I(y + 1e-5)", "poisson", "whole numbers$"),
        ("I(y + 1e9 + 0.25)", "poisson", "whole numbers$"),
    ],
)
def test_bad_counts_are_told_apart(response, family, message):
    with pytest.raises(ValueError, match=message):
        qm.fit(f"{response} ~ x + (1 | id)", DATA, family=family)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("n ~ word", "poisson"),
        ("n ~ scale(y)", "poisson"),
        ("n ~ I(word == 'well')", "poisson"),
        ("n ~ C(word, ref='well')", "poisson"),
        ("word ~ 1", "bernoulli"),
        ("y ~ 1", "ordinal"),
        ("Surv(w + 1, y) ~ 1", "weibull"),
    ],
)
def test_dropped_rows_are_named_when_values_are_lacking(formula, family):
    data, formula = DATA.assign(x=DATA["x"].where(DATA["y"] == 0)), f"{formula} + x + (1 | id)"
    with pytest.raises(ValueError, match=rf"missing value.*{DATA['y'].sum():.0f} in 'x'"):
        qm.fit(formula, data, family=family)
    with pytest.raises(ValueError, match=r"^(?!.*missing)"):
        qm.fit(formula, data.dropna(), family=family)
