"""Default fits of other shapes than the seven workloads: many effects, nesting, slow families.

python benchmarks/shapes.py [SEED]
"""

import timing  # isort: skip

import sys
import tracemalloc
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from peers import PEER_FAMILIES
from workloads import DRAWS

import quadmix as qm

DATA = Path(__file__).parents[1] / "examples" / "data"
MARKERS = ["log_bili", "albumin", "log_protime", "log_ast", "log_platelet"]


class Shape(NamedTuple):
    """For each level, inner first, `sizes` has the mean rows of a cluster and `effects` a count."""

    family: str
    link: str
    rows: int
    sizes: tuple[int, ...]
    effects: tuple[int, ...]
    crossed: bool = False

    def simulate(self, seed):
        """Return a formula and its data. Clusters are unbalanced, and effects correlated."""
        rng, columns = np.random.default_rng(seed), max(4, *self.effects)
        x = np.c_[np.ones(self.rows), rng.normal(size=(self.rows, columns - 1))]
        names = ["1", *(f"x{k}" for k in range(1, columns))]
        data, terms = pd.DataFrame(x[:, 1:], columns=names[1:]), names[1:]
        eta = x[:, :4] @ [0.3, 0.5, -0.3, 0.2]
        inner = rng.integers(self.rows // self.sizes[0], size=self.rows)
        sd = 1.1 if self.family in ("gaussian", "bernoulli", "ordinal") else 0.66
        for level, (size, effects) in enumerate(zip(self.sizes, self.effects, strict=True)):
            ids = inner // (size // self.sizes[0])
            if self.crossed:
                ids = rng.integers(self.rows // size, size=self.rows)
            own, shared = (rng.normal(size=(ids.max() + 1, k)) for k in (effects, 1))
            b = (0.8**0.5 * own + 0.2**0.5 * shared) * np.r_[1, [0.5] * (effects - 1)]
            eta += sd * 0.8**level * (x[:, :effects] * b[ids]).sum(axis=1)
            data[f"g{level}"] = pd.Categorical(ids)
            terms.append(f"({' + '.join(names[:effects])} | g{level})")
        return f"y ~ {' + '.join(terms)}", data.assign(y=DRAWS[self.family, self.link](rng, eta))

    def fitter(self, seed):
        options = {"family": self.family, "link": self.link, "workers": 1}
        return partial(qm.fit, *self.simulate(seed), **options)

    def cells(self):
        return f"{self.rows:,}", *(", ".join(map(str, own)) for own in (self.sizes, self.effects))


BESIDE_GLMM = {
    "gaussian1": Shape("gaussian", "identity", 200_000, (10,), (1,)),
    "gaussian3": Shape("gaussian", "identity", 50_000, (10,), (3,)),
    "gaussian8": Shape("gaussian", "identity", 20_000, (40,), (8,)),
    "probit2": Shape("bernoulli", "probit", 50_000, (10,), (2,)),
    "gamma2": Shape("gamma", "log", 50_000, (10,), (2,)),
    "logit4": Shape("bernoulli", "logit", 15_000, (30,), (4,)),
    "poisson4": Shape("poisson", "log", 10_000, (20,), (4,)),
    "logit6": Shape("bernoulli", "logit", 12_000, (40,), (6,)),
    "nested_gaussian": Shape("gaussian", "identity", 50_000, (5, 100), (1, 1)),
    "nested_logit": Shape("bernoulli", "logit", 50_000, (5, 100), (1, 1)),
    "nested_slopes": Shape("poisson", "log", 16_000, (8, 80), (2, 2)),
}
# glmm lacks these families.
BESIDE_POISSON = {
    "beta2": Shape("beta", "logit", 20_000, (10,), (2,)),
    "beta3": Shape("beta", "logit", 3_000, (10,), (3,)),
    "ordinal2": Shape("ordinal", "logit", 50_000, (10,), (2,)),
    "zip2": Shape("zero_inflated_poisson", "log", 50_000, (10,), (2,)),
    "nested_zip_slopes": Shape("zero_inflated_poisson", "log", 1_200, (6, 60), (2, 2)),
}


def converged(fitter):
    fit = fitter()
    assert fit.converged
    return fit


def glmm_fitter(shape, seed):
    import glmm

    (formula, data), family = shape.simulate(seed), PEER_FAMILIES.get(shape.family, shape.family)
    options = {"reml": False} if shape.family == "gaussian" else {"link": shape.link}
    return partial(glmm.fit, data, formula, family, anova_test="Wald", **options)


def compared(fit, seconds, peer_fit, peer_seconds):
    """Return the cells for glmm's time and error, for ours, and for the ratio of the times."""
    peer = timing.duration(peer_seconds), f"{round(peer_fit.loglik - fit.loglik, 1) + 0:g}"
    own = timing.duration(seconds), f"{fit.loglik_error:.0e}"
    return *peer, *own, f"{peer_seconds / seconds:.1f}x"


def beside_glmm(name, shape, seed):
    ours, theirs = shape.fitter(seed), glmm_fitter(shape, seed)
    fit, larger = converged(ours), shape._replace(rows=10 * shape.rows)
    jobs = [ours, theirs, partial(converged, larger.fitter(seed))]
    if len(shape.sizes) == 1:  # glmm would take minutes over the larger nested sets.
        jobs.append(glmm_fitter(larger, seed))
    own, peer, tenfold, *peer_tenfold = timing.best_times(*jobs, least=2)
    return (
        f"`{name}`",
        *shape.cells(),
        *compared(fit, own, theirs(), peer),
        f"{tenfold / own:.1f}",
        f"{peer_tenfold[0] / tenfold:.1f}x" if peer_tenfold else "",
    )


def beside_poisson(name, shape, seed):
    fitters = (each.fitter(seed) for each in (shape, shape._replace(family="poisson", link="log")))
    own, poisson = timing.best_times(*(partial(converged, each) for each in fitters))
    times = timing.duration(own), timing.duration(poisson)
    return f"`{name}`", *shape.cells(), *times, f"{own / poisson:.1f}"


def joint_fitter(count):
    """Each marker has an intercept and a slope, and the hazard follows the first one's value."""
    visits, patients = (pd.read_csv(DATA / f"pbcseq_{k}.csv") for k in ("markers", "survival"))
    submodels = {
        name: qm.Submodel(f"{name} ~ year + (1 + year | id)", visits, family="gaussian")
        for name in MARKERS[:count]
    }
    tie = {"association": "current_value", "time": "year", "source": MARKERS[0]}
    submodels["death"] = qm.Submodel("Surv(years, death) ~ trt", patients, family="weibull", **tie)
    return partial(converged, partial(qm.fit_joint, submodels, workers=1))


def memory(tol, seed):
    fitter = BESIDE_GLMM["logit6"].fitter(seed)
    tracemalloc.start()
    fitter(tol=tol)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    seconds = timing.best_time(partial(fitter, tol=tol), least=1)
    return tol, timing.duration(seconds), f"{peak / 2**20:.1f} MiB"


def main(seed=1):
    timing.print_machine()
    described = ["shape", "rows", "rows a cluster", "effects"]
    timing.print_table(
        [
            *described,
            "glmm",
            "its error",
            "quadmix",
            "its error",
            "ratio",
            "growth",
            "ratio then",
        ],
        (beside_glmm(*each, seed) for each in BESIDE_GLMM.items()),
    )
    timing.print_table(
        [*described, "time", "as Poisson", "Poisson fits"],
        (beside_poisson(*each, seed) for each in BESIDE_POISSON.items()),
    )
    times = timing.best_times(*map(joint_fitter, range(1, 6)))
    timing.print_table(
        ["markers", *"12345"],
        [
            ["time", *map(timing.duration, times)],
            ["ratio", *(f"{t / times[0]:.1f}" for t in times)],
        ],
    )
    timing.print_table(
        ["`tol` for `logit6`", "time", "peak allocated"],
        (memory(tol, seed) for tol in (0.05, 0.005)),
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
