"""Write glmm_laplace.json: the Laplace fits that the glmm package makes of some reference cases."""

import json
from importlib.metadata import version
from pathlib import Path

import glmm
import pandas as pd

HERE = Path(__file__).parent
FAMILIES = {"bernoulli": "binomial", "negative_binomial": "negativebinomial"}
CASES = (
    *("cbpp_logit", "cbpp_cloglog", "toenail_logit", "bacteria_probit", "contraception_slope"),
    *("epil_poisson", "epil_poisson_slope", "epil_negative_binomial", "verbagg_three_effects"),
)

fits = {}
for case in json.loads((HERE / "fits.json").read_text()):
    if case["name"] in CASES:
        data = pd.read_csv(HERE.parents[1] / "examples" / "data" / case["data"])
        group = case["formula"].rpartition("|")[2].strip(" )")
        family = FAMILIES.get(case["family"], case["family"])
        data = data.astype({group: "category"})
        fit = glmm.fit(data, case["formula"], family, link=case["link"], anova_test="Wald")
        fits[case["name"]] = {"loglik": fit.loglik, "coef": list(fit.beta), "se": list(fit.se)}
source = f"glmm {version('glmm')} at its default nagq=1, by {Path(__file__).name}"
(HERE / "glmm_laplace.json").write_text(
    json.dumps({"source": source, "fits": fits}, indent=1) + "\n"
)
