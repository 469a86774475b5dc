"""Independent answers: textbook densities, and brute-force integrals on fine uniform grids."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
from family_oracles import ORACLES
from scipy import optimize, special

import quadmix as qm

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "tests" / "reference"
KERNELS = [(family, link) for family, oracle in ORACLES.items() for link in oracle.links]
BY_ROW = ("trials", "zero_probability")


def reference(name):
    return json.loads((REFERENCE / f"{name}.json").read_text())


def reference_case(file, name):
    return next(case for case in reference(file) if case["name"] == name)


def dataset(file):
    return pd.read_csv(ROOT / "examples" / "data" / file)


def log_density(family, link, y, eta, **options):
    return ORACLES[family](link, **options).log_density(y, eta)


def random_options(rng, family, rows):
    return ORACLES[family].random_options(rng, rows)


def draw(rng, family, link, eta, **options):
    return ORACLES[family](link, **options).draw(rng, eta)


def random_clusters(rng, family, link, count, effects, wide=False, most_rows=30):
    """Arguments of marginal_loglik. Each cluster's own covariance is folded into its z.

    Ordinary clusters have SDs of 0.3 to 4. Wide ones have an intercept SD of 4 to 50, and offsets
    up to 5 SDs from zero.
    """
    sizes = rng.integers(1, most_rows + 1, count)
    groups = np.repeat(np.arange(count), sizes)
    sds = np.exp(rng.uniform(np.log(0.3), np.log(4), (count, effects)))
    shift = rng.normal(0, 1.5, count)
    if wide:
        sds[:, 0] = np.exp(rng.uniform(np.log(4), np.log(50), count))
        shift = sds[:, 0] * rng.uniform(-5, 5, count) * rng.choice([0.2, 1], count)
    mixing = np.tril(rng.normal(size=(count, effects, effects)), -1) * 0.6 + np.eye(effects)
    factors = sds[:, :, None] * mixing / np.linalg.norm(mixing, axis=2, keepdims=True)
    design = np.column_stack([np.ones(len(groups)), rng.uniform(-1, 1, (len(groups), effects - 1))])
    z = np.einsum("nj,njk->nk", design, factors[groups])
    eta = shift[groups] + rng.normal(0, 0.7, len(groups))
    options = random_options(rng, family, len(groups))
    truth = eta + (z * rng.normal(size=(count, effects))[groups]).sum(axis=1)
    y = draw(rng, family, link, truth, **options)
    arrays = {"y": y, "eta": eta, "z": z, "groups": groups, "cov": np.eye(effects)}
    return {**arrays, "family": family, "link": link, **options}


def cluster_of(data, cluster):
    """The log-likelihood of one cluster as a function of points u, and its slopes on u."""
    rows = data["groups"] == cluster
    slopes = data["z"][rows] @ np.linalg.cholesky(data["cov"])
    options = {name: data[name][rows] for name in BY_ROW if name in data}
    options |= {name: data[name] for name in ("dispersion", "thresholds") if name in data}

    def conditional(u):
        eta = data["eta"][rows] + u @ slopes.T
        with np.errstate(all="ignore"):
            return log_density(data["family"], data["link"], data["y"][rows], eta, **options).sum(
                -1
            )

    return conditional, slopes


def uniform_grid(conditional, slopes):
    """Points that hold all the posterior's mass, and the logs of their trapezoid terms.

    The box is found by a scan. The step is a fraction of the narrowest peak, and of the distance
    over which any linear predictor changes by 1.
    """
    effects = slopes.shape[1]

    def log_integrand(u):
        return conditional(u) - 0.5 * (u**2).sum(-1) - 0.5 * effects * np.log(2 * np.pi)

    def evaluate(axes):
        points = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, effects)
        parts = np.array_split(points, 1 + len(points) * len(slopes) // 100_000)
        return points, np.concatenate([log_integrand(part) for part in parts])

    low, high = np.full(effects, -60.0), np.full(effects, 60.0)
    scan = {1: 600, 2: 60, 3: 24}[effects]
    for _ in range(8):
        points, logs = evaluate(np.linspace(low, high, scan).T)
        best, gap = points[logs.argmax()], (high - low) / (scan - 1)
        held = points[logs > logs.max() - 60]
        shrunk = held.min(0) - 2 * gap, held.max(0) + 2 * gap
        settled = np.all(shrunk[1] - shrunk[0] > 0.6 * (high - low))
        low, high = shrunk
        if settled:
            break
    curvature = (2 * logs.max() - log_integrand(best + np.diag(gap / 4))
                 - log_integrand(best - np.diag(gap / 4))) / (gap / 4) ** 2  # fmt: skip
    steps = np.minimum(0.55 / np.sqrt(np.maximum(curvature, 1)), 0.3 / abs(slopes).max(axis=0))
    while True:
        axes = [np.arange(a, b + step, step) for a, b, step in zip(low, high, steps, strict=True)]
        points, logs = evaluate(axes)
        held = points[logs > logs.max() - 30]
        short = held.min(0) < low + steps, held.max(0) > high - steps
        if not np.any(short):
            logs += np.log(steps).sum()
            # Halving the step at least squares the error, so this much agreement is plenty.
            # One coarse grid may agree by chance, so each shifted copy of it must agree too.
            table = logs.reshape([len(axis) for axis in axes])
            halves = itertools.product([slice(0, None, 2), slice(1, None, 2)], repeat=effects)
            coarse = np.array([special.logsumexp(table[half]) for half in halves])
            move = abs(coarse + effects * np.log(2) - special.logsumexp(logs)).max()
            if move < (1e-10, 1e-6, 1e-4)[effects - 1]:
                return points, logs
            steps /= 2 if effects == 1 else 1.5
        low, high = low - short[0] * (high - low) / 2, high + short[1] * (high - low) / 2


def brute_force(data):
    return np.array(
        [
            special.logsumexp(uniform_grid(*cluster_of(data, g))[1])
            for g in np.unique(data["groups"])
        ]
    )


def separable_cluster(rng, family, link, effects):
    """Arguments of marginal_loglik for one cluster, and its log-likelihood.

    Each row sees one of a set of independent directions, so the integral is a product of integrals
    in one dimension. A random linear map of the effects hides that from the engine.
    """
    data = random_clusters(rng, family, link, effects, 1, most_rows=8)
    data["z"] = np.clip(data["z"], 0, 2) * rng.uniform(0.3, 1, (len(data["y"]), 1))
    exact = brute_force(data).sum()
    root = np.linalg.qr(rng.normal(size=(effects, effects)))[0] * rng.uniform(0.5, 2, effects)
    z = (data["z"] * np.eye(effects)[data["groups"]]) @ np.linalg.inv(root)
    return data | {"z": z, "cov": root @ root.T, "groups": 0 * data["groups"]}, exact


def dense_gauss_hermite(data, cluster, order, adaptive):
    """The textbook rule, from NumPy's nodes and a numerical mode and curvature."""
    conditional, _ = cluster_of(data, cluster)
    factor = np.linalg.cholesky(data["cov"])
    effects = len(factor)
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    x = np.array(list(itertools.product(nodes, repeat=effects)))
    log_weights = np.log(list(itertools.product(weights / weights.sum(), repeat=effects))).sum(1)
    if not adaptive:
        return special.logsumexp(conditional(x) + log_weights)

    def loss(b):
        u = np.linalg.solve(factor, b.T).T
        return 0.5 * (u**2).sum(-1) - conditional(u)

    def gradient(b):
        return differences(loss, b, 1e-3)

    mode = optimize.minimize(loss, np.zeros(effects)).x
    for _ in range(3):
        curvature = differences(gradient, mode, 1e-2)
        mode -= np.linalg.solve(curvature, gradient(mode))
    scale = np.linalg.inv(np.linalg.cholesky(curvature)).T
    volume = np.log(scale.diagonal() / factor.diagonal()).sum()
    return volume + special.logsumexp(log_weights + 0.5 * (x**2).sum(1) - loss(mode + x @ scale.T))


def differences(function, point, step):
    """Fourth-order central differences, with one row for each coordinate."""
    return np.array(
        [
            (8 * (function(point + h) - function(point - h))
             - (function(point + 2 * h) - function(point - 2 * h))) / (12 * step)
            for h in step * np.eye(len(point))
        ]
    )  # fmt: skip


def prepared(data, **model_options):
    """The Model and Parameters for some arguments of marginal_loglik."""
    fields = {name: data.get(name) for name in ("cov", "dispersion", "thresholds")}
    options = {name: data.get(name) for name in ("family", "link", "trials", "weights")}
    if "thresholds" in data:
        options["categories"] = len(data["thresholds"]) + 1
    if "zero_probability" in data:
        options["zero_x"] = np.column_stack([special.logit(data["zero_probability"]), data["eta"]])
        fields["zero_coef"] = [1, 0]
    x = np.column_stack([data["eta"], np.ones(len(data["y"]))])
    outcome = qm.Outcome(data["y"], x, data["z"], data["groups"], **options)
    return qm.Model(outcome, **model_options), qm.Parameters(coef=[1, 0], **fields)
