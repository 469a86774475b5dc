"""What a maximum amounts to: the estimates, their covariance, and whether to believe them."""

from dataclasses import dataclass

import numpy as np

from .._checks import Booleans, Floats
from .estimator import Estimator, Maximum
from .optimiser import Ending

_FLAT = 1e-4  # a standard error of 100 in the linear predictor
_RUNAWAY = 0.05  # a Newton step this long, that gains nothing, is on its way to infinity


@dataclass(frozen=True, eq=False)
class Findings:
    """`root` times its transpose is the covariance of `vector`.

    `boundary` and `undetermined` name quantities that have no standard error.
    """

    vector: Floats
    root: Floats
    loglik: float
    problem: str | None
    boundary: tuple[str, ...]
    undetermined: tuple[str, ...]


def find(estimator: Estimator, maximum: Maximum) -> Findings:
    summit, shape, basis = maximum.summit, maximum.summit.shape, maximum.basis
    vector, loglik = summit.point.vector, summit.point.value
    step = shape.newton_step
    resolution = 0.0 if shape.settled else 3 * np.linalg.norm(shape.slopes)
    loose = shape.curvatures < max(_FLAT * estimator.scale, min(resolution, 0.1 * estimator.scale))
    limits, undetermined, problem = [], [], None

    if summit.ending is Ending.CONVERGED:
        limits, undetermined, problem = _read_loose_axes(estimator, maximum, loose)
        # The last Newton step needs no further pass: the quadratic is exact at its length.
        step = np.where(loose | (abs(step) > _RUNAWAY), 0.0, step)
        moved = maximum.restrictions.return_to_surface(vector + basis @ (shape.axes @ step), basis)
        if moved is not None:
            vector, loglik = moved, loglik + shape.gain(step)
        vector = _snap_to_boundary(estimator, maximum, vector)
    else:
        names = _moved_by(estimator, maximum, shape.axes @ step)
        problem = f"{summit.ending.value}; the estimates still moving are {', '.join(names)}"
    if problem is None and summit.point.error > estimator.settings.tol * estimator.scale:
        problem = (
            f"the quadrature error at the maximum is about {summit.point.error:.2g}, above "
            f"tol={estimator.settings.tol:g}; accept a larger tol, or use fewer effects"
        )

    root = shape.axes / np.sqrt(shape.firm_curvatures)
    if estimator.settings.sandwich:
        root = root @ root.T @ _score_root(estimator, maximum)
    boundary = limits + _singular_quantities(estimator, maximum, vector)
    return Findings(
        vector,
        np.ascontiguousarray(basis @ root),
        float(loglik),
        problem,
        tuple(boundary),
        tuple(undetermined),
    )


def _shares(estimator: Estimator, maximum: Maximum, direction: Floats) -> Floats:
    """How much of a move each quantity makes, measured by its effect on the linear predictors."""
    vector, quantities = maximum.summit.point.vector, estimator.quantities
    move, first = maximum.basis @ direction, len(quantities.places)
    effects = np.linalg.norm(estimator.jacobian(estimator.start), axis=0)
    values = quantities.values(vector)
    changes = np.nan_to_num(abs(quantities.jacobian(vector) @ move))
    shares = abs(move) * effects
    sds = slice(first, first + len(estimator.typical_sds))
    shares[first:] = changes[first:]
    shares[sds] /= np.maximum(np.maximum(estimator.typical_sds, values[sds]), 1e-300)
    return shares


def _moved_by(estimator: Estimator, maximum: Maximum, direction: Floats) -> list[str]:
    shares = _shares(estimator, maximum, direction)
    leading = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares > 0.15 * shares.max())]
    return [estimator.quantities.names[k] for k in leading[:8]]


def _read_loose_axes(
    estimator: Estimator, maximum: Maximum, loose: Booleans
) -> tuple[list[str], list[str], str | None]:
    """The quantities at a limit that is a model of its own, those undetermined, and the problem."""
    shape, quantities = maximum.summit.shape, estimator.quantities
    if not loose.any():
        return [], [], None
    vector, schema = maximum.summit.point.vector, quantities.vector.schema
    moved = (_moved_by(estimator, maximum, axis) for axis in shape.axes.T[loose])
    names = list(dict.fromkeys(name for each in moved for name in each))

    limits, rest = [], []
    for name in names:
        index = quantities.index[name]
        quantity = quantities.all[index]
        own = schema.outcomes.get(quantity.outcome)
        poisson = quantity.role == "dispersion" and quantity.label == "theta" and vector[index] > 5
        uninflated = (
            quantity.role == "zero_coef" and own and len(own.zero_names) == 1 and vector[index] < -5
        )
        (limits if poisson or uninflated else rest).append(name)
    if not rest:
        return limits, [], None

    indices = [quantities.index[name] for name in rest]
    coefficients = [quantities.names[k] for k in indices if quantities.all[k].role.endswith("coef")]
    if (
        coefficients
        and not estimator.calculus.integrator.quadratic
        and _saturated(estimator, vector)
    ):
        return (
            limits,
            rest,
            (
                f"separation: {', '.join(coefficients)} can predict some responses perfectly, so the "
                "likelihood has no maximum and the estimates run off to infinity; remove the term, "
                "merge its levels, or hold it with fixed="
            ),
        )
    return (
        limits,
        rest,
        (
            f"the data do not determine {', '.join(rest)}: the likelihood is flat along a combination "
            "of them; simplify the model, or hold one with fixed="
        ),
    )


def _saturated(estimator: Estimator, vector: Floats) -> bool:
    """Whether some linear predictor has gone far from where the data started it."""
    layout, flat = estimator.calculus.layout, estimator.calculus.vector
    change = layout.coefficients(flat.values(vector)) - layout.coefficients(
        flat.values(estimator.start)
    )
    return any(
        abs(change[first : first + len(outcome.design), 0] @ outcome.design).max() > 5
        for first, outcome in zip(
            layout.first_columns.values(), layout.outcomes.values(), strict=True
        )
    )


def _snap_to_boundary(estimator: Estimator, maximum: Maximum, vector: Floats) -> Floats:
    """Set to 0 each column of the factor whose loss the data cannot feel."""
    flat, restrictions = estimator.quantities.vector, maximum.restrictions
    if restrictions.curved:
        return vector
    shape, basis = maximum.summit.shape, maximum.basis[restrictions.free]
    allowed = 0.2 * min(estimator.settings.tol, 1e-3) * estimator.scale
    for effect in range(len(flat.schema.effects)):
        column = [flat.first_factor + k for k, (_, j) in enumerate(flat.pairs) if j == effect]
        move = np.zeros(len(vector))
        move[column] = vector[column]
        move = move[restrictions.free]
        if move.any():
            along = np.linalg.solve(basis, move) @ shape.axes
            if along**2 @ shape.firm_curvatures < allowed and np.linalg.norm(along) < _RUNAWAY:
                vector = vector.copy()
                vector[restrictions.free] -= move
    return vector


def _singular_quantities(estimator: Estimator, maximum: Maximum, vector: Floats) -> list[str]:
    """SDs of 0; and the correlations of an effect that the later ones determine."""
    quantities, held = estimator.quantities, maximum.restrictions
    factor = quantities.vector.factor(vector)
    constant = ~factor.any(axis=1)
    determined = (factor.diagonal() == 0) & ~constant
    return [
        each.name
        for k, each in enumerate(quantities.all)
        if each.role in ("sd", "cor")
        and k not in held.held
        and not set(each.place) & set(held.absent)
        and (constant[list(each.place)].any() or (each.role == "cor" and determined[each.place[0]]))
    ]


def _score_root(estimator: Estimator, maximum: Maximum) -> Floats:
    """A root of the middle of the sandwich, the variance of the total score."""
    point, weights = maximum.summit.point, estimator.model.weights
    scores = estimator.calculus.at(
        point.vector,
        estimator.options,
        estimator.settings.workers,
        information=False,
        scores=True,
        basis=maximum.basis,
        modes=point.modes,
    ).scores
    assert scores is not None
    if weights is not None:
        scores *= (weights if estimator.settings.sampling else np.sqrt(weights))[:, None]
    root: Floats = np.linalg.qr(scores, mode="r").T
    return root
