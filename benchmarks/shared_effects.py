"""10,000 values of a joint law f(y, r), beside SciPy's integrators, on one thread.

B ~ N(0, 1), Y | b ~ N(b, 1) and P(R = 1 | b) = Phi(b), which has a closed form. Each SciPy method
gets the loosest tolerance, and the cheapest of its rules, at which every value is within 1e-6.
"""

import timing  # isort: skip

import math

import numpy as np
from scipy import integrate, special

import quadmix as qm

COUNT, GOAL = 10_000, 1e-6
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

law = qm.SharedEffectLaw(
    qm.Conditional("gaussian", dispersion=1.0),
    qm.Conditional("bernoulli", link="probit"),
    qm.Normal(),
    workers=1,
)
draws = law.simulate(COUNT, np.random.default_rng(1))
y, r = draws.y[:, 0], draws.r[:, 0]
sign = 2.0 * r - 1
exact = -(y**2) / 4 - 0.5 * math.log(4 * math.pi) + special.log_ndtr(sign * y / math.sqrt(6))


def log_f(b, y, sign):
    return -0.5 * (y - b[:, 0]) ** 2 - LOG_ROOT_TWO_PI


def log_q(b, y, sign):
    return special.log_ndtr(sign * b[:, 0])


def integrand(b, y, sign):
    """The same two factors, times the mixing density."""
    logs = -0.5 * (y - b) ** 2 + special.log_ndtr(sign * b) - 0.5 * b**2
    return np.exp(logs - 2 * LOG_ROOT_TWO_PI)


def quad_loop(tol, limit, integrand=integrand):
    return np.log(
        [
            integrate.quad(integrand, -limit, limit, args=pair, epsabs=0, epsrel=tol)[0]
            for pair in zip(y.tolist(), sign.tolist(), strict=True)
        ]
    )


def quad_loop_on_factors(tol, limit):
    """The very functions that marginalize gets, each called on one point at a time."""

    def product(b, *pair):
        point = np.array([[b]])
        return math.exp(
            log_f(point, *pair)[0] + log_q(point, *pair)[0] - b * b / 2 - LOG_ROOT_TWO_PI
        )

    return quad_loop(tol, limit, product)


def quad_vec(tol, limit):
    return np.log(integrate.quad_vec(integrand, -limit, limit, args=(y, sign), epsrel=tol)[0])


def cubature(tol, limit):
    found = integrate.cubature(integrand, [-limit], [limit], args=(y, sign), rtol=tol)
    return np.log(found.estimate)


def marginalize(smooth):
    found = qm.marginalize(log_f, log_q, mixing=qm.Normal(), args=(y, sign), smooth=smooth)
    return found.log_value


def worst_error(log_values):
    return abs(log_values - exact).max()


def tuned(method, limit):
    tol = next(t for t in 10.0 ** -np.arange(1, 13) if worst_error(method(t, limit)) < GOAL)
    return lambda: method(tol, limit)


def main():
    timing.print_machine()
    methods = {
        "`quad` in a loop, on the same factors": tuned(quad_loop_on_factors, np.inf),
        "`quad` in a loop, on one scalar function": tuned(quad_loop, np.inf),
        "`quad_vec`": tuned(quad_vec, np.inf),
        "`cubature`": tuned(cubature, np.inf),
        "`marginalize`, Python factors": lambda: marginalize(smooth=False),
        "`marginalize`, Python factors, `smooth=True`": lambda: marginalize(smooth=True),
        "`SharedEffectLaw`, built-in families": lambda: law.joint(y, r).log_value,
    }
    times = timing.best_times(*methods.values(), least=2)
    timing.print_table(
        ["method", "time", "worst error", "against the two loops", "against the faster batch"],
        [
            [
                name,
                timing.duration(time),
                f"{worst_error(method()):.0e}",
                f"{times[0] / time:.0f}x / {times[1] / time:.0f}x",
                f"{min(times[2:4]) / time:.2f}x",
            ]
            for (name, method), time in zip(methods.items(), times, strict=True)
        ],
    )


if __name__ == "__main__":
    main()
