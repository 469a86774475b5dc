from ..estimation.model import Model, estimate, fit_settings
from ..estimation.results import Fit
from ..likelihood.outcomes import Outcome
def fit(formula, data, *, family, link=None, start=None, fixed=None, **kw):
    from .design import build_design
    d = build_design(formula, data, intercept=family != "ordinal")
    o = Outcome(d.response.values, d.x, d.z, d.group_codes, family=family, link=link, trials=d.response.trials, offset=d.offset, x_names=d.x_names, z_names=d.z_names)
    return Model(o, covariance=d.z_blocks).fit(start=start, fixed=fixed, **kw)
