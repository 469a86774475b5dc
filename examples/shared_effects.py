"""The joint law of an outcome Y and its being observed, R, when both depend on one effect B.

B ~ N(0, 1), Y | b ~ N(b, 1), and P(R = 1 | b) = Phi(b).
"""

import numpy as np
from scipy import special, stats

import quadmix as qm

outcome = qm.Conditional("gaussian", dispersion=1.0)
response = qm.Conditional("bernoulli", link="probit")
law = qm.SharedEffectLaw(outcome, response, qm.Normal(0, 1), tol=1e-10)

print(f"f(0, 1) = {law.joint(0.0, 1).value:.10f}")
print(f"f(0, 0) = {law.joint(0.0, 0).value:.10f}")
print(f"f_Y(0)  = {law.outcome_marginal(0.0).value:.10f}, their sum")

# Given y, B is N(y / 2, 1 / 2), which gives the closed form.
y = np.linspace(-50, 50, 1001)
exact = stats.norm.logpdf(y, scale=np.sqrt(2)) + special.log_ndtr(y / np.sqrt(6))
by_hand = qm.marginalize(
    lambda b, y: stats.norm.logpdf(y, loc=b[:, 0]),
    lambda b, y: special.log_ndtr(b[:, 0]),
    mixing=qm.Normal(0, 1),
    args=(y,),
    tol=1e-10,
)
print("\nWorst error of log f(y, 1), for y from -50 to 50")
print(f"  built-in families  {abs(law.joint(y, 1).log_value - exact).max():.0e}")
print(f"  our own factors    {abs(by_hand.log_value - exact).max():.0e}")

print("\nP(R = 1 | y) at y = -4, 0, 4 under three laws for B, each of variance 1")
laws = {
    "normal": qm.Normal(0, 1),
    "Student t, 3 df": stats.t(3, scale=1 / np.sqrt(3)),
    "two points": qm.Discrete([-1, 1], [0.5, 0.5]),
}
for name, mixing in laws.items():
    selection = qm.SharedEffectLaw(outcome, response, mixing).selection(1, [-4.0, 0.0, 4.0])
    print(f"  {name:16} {selection.value.round(4)}")

print(f"\n{law.check()}")
