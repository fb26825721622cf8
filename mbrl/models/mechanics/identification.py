"""Finding the coefficients of Lagrange's equations, by sparse Bayesian least squares."""

import itertools

import numpy as np

from mbrl.core.errors import Array
from mbrl.core.progress import report
from mbrl.core.simd import WIDTH, from_blocks, to_blocks
from mbrl.models.mechanics.equations import Form, next_states
from mbrl.system.space import StateSpace
from mbrl.system.spec import SystemSpec

MOST_JOINTS = 4
ROWS = 400  # the most that are used
ROUNDS = 30
SETTLING = 0.4  # the share of the rounds before any term is taken out
SUBSTEPS = 2
UNSEEN = 0.01  # the prior variance that a term keeps when it is taken out
TAILS = 4.0  # the degrees of freedom of the errors' Student distribution


def is_mechanism(spec: SystemSpec) -> bool:
    joints = len(spec.velocities)
    return 2 * joints == spec.n_states and joints <= MOST_JOINTS and not spec.derived


def form_of(spec: SystemSpec, rows: Array) -> Form:
    """For a plant with states and actions like `rows` (n, 2k + m).

    The harmonics are each angle, twice each, and the sums and differences of two: all that two
    joints in a row produce, whether their angles are absolute or relative.
    """
    positions, velocities = (
        np.array(spec.index(names)) for names in zip(*spec.velocities.items(), strict=True)
    )
    angles = np.eye(len(positions))[np.isin(positions, spec.space.angles)]
    pairs = [a + sign * b for a, b in itertools.combinations(angles, 2) for sign in (1, -1)]
    harmonics = np.reshape([*angles, *2 * angles, *pairs], (-1, len(positions)))
    states = rows[:, : spec.n_states]
    spread = spec.space.select(1.0, np.where(np.ptp(states, axis=0) == 0, 1, states.std(0)))
    return Form(
        positions, velocities, harmonics, spec.dt, SUBSTEPS, np.append(spread, spec.actuators.reach)
    )


def identify(
    form: Form,
    space: StateSpace,
    rows: Array,
    after: Array,
    forces: np.ndarray | None = None,
    most_rows: int = ROWS,
    worth: float = 1.0,
    centred: bool = False,
) -> tuple[Array, Array, Array, Array]:
    """From steps `rows` (n, 2k + m) to `after` (n, 2k): coefficients (c,), a root (c, c) of their
    covariance, and the variance (2k,) of a usual step's error. Last comes a root that allows
    for the terms that were taken out.

    `forces` (k, 2k + m + 1) marks which of a row's entries, and a constant, may act on each joint.
    A step counts as `worth` independent ones: less than one, where model error persists.
    If `centred`, the prior is on the inertia at the rows' poses, not on its mean over a turn.

    Levenberg-Marquardt steps alternate with new estimates of the noise and of each coefficient's
    prior variance (Tipping, JMLR 2001). The latter takes out the terms that the mechanism lacks.
    """
    change = after - rows[:, : after.shape[1]]
    usual = np.maximum(np.sqrt(np.square(change).mean(0)), 1e-9 * form.scale[: after.shape[1]])
    centre, unit = _prior(form, space, usual)
    if forces is not None:
        unit[-forces.size :] *= forces.ravel()
    basis = unit[:, None] * (_centring(form, rows) if centred else np.eye(len(unit)))
    some = np.random.default_rng(0).permutation(len(rows))[:most_rows]
    rows, after = rows[some], after[some]

    def errors(weights: Array) -> Array:
        """(sets, rows, 2k) for sets of standardised coefficients (sets, c)."""
        error = (predict_steps(form, centre + weights @ basis, rows) - after) / usual
        return np.nan_to_num(error, nan=1e3).clip(-1e3, 1e3)

    weights, variance = np.zeros(len(unit)), np.ones(len(unit))
    noise, root = np.ones(len(usual)), np.zeros((len(unit), len(unit)))
    for done in np.linspace(0, 1, ROUNDS):
        report("Fitting a rigid-body model", done)
        live = (unit > 0) & (variance > 1e-9)
        weights[~live] = 0
        nudges = 1e-6 * np.eye(len(unit))[live]
        error, *nudged = errors(np.vstack([weights, weights + nudges]))
        trust = (TAILS + len(noise)) / (TAILS + (error**2 / noise).sum(1, keepdims=True))
        # If the noise fell at once to that of the calm steps, the violent would pass for outliers.
        floor = 1e-8**done if done < SETTLING else 1e-8
        noise = np.maximum((trust * error**2).sum(0) / trust.sum(), floor)
        gain = np.sqrt(worth * trust / noise)
        jacobian = (gain * (np.array(nudged) - error) / 1e-6).reshape(len(nudges), -1).T * np.sqrt(
            variance[live]
        )
        curvatures, axes = np.linalg.eigh(jacobian.T @ jacobian)
        curvatures = curvatures.clip(min=0) + 1
        slope = axes.T @ (
            jacobian.T @ (gain * error).ravel() + weights[live] / np.sqrt(variance[live])
        )

        # Every damping is tried at once, in the lanes. The last one stays put.
        dampings = np.append(np.geomspace(1e-2, 1e8, WIDTH - 1), np.inf)[:, None]
        tried = np.tile(weights, (WIDTH, 1))
        tried[:, live] -= slope / (curvatures + dampings) @ axes.T * np.sqrt(variance[live])
        deviance = (TAILS + len(noise)) * np.log1p((errors(tried) ** 2 / noise).sum(-1) / TAILS)
        weights = tried[(worth * deviance.sum(1) + (tried**2 / variance).sum(1)).argmin()]
        root[:] = 0
        root[np.ix_(live, live)] = np.sqrt(variance[live])[:, None] * axes / np.sqrt(curvatures)
        if done > SETTLING:
            determined = 1 - np.square(root).sum(1) / variance
            variance = np.where(live, weights**2 / determined.clip(min=1e-6), 0).clip(1e-12, 10)
    # A term that the data gave no reason for may still matter where the data hasn't been.
    sd = np.sqrt(np.maximum(variance, UNSEEN)) * (unit > 0)
    error, *nudged = errors(np.vstack([weights, weights + 1e-6 * np.eye(len(unit))]))
    jacobian = (gain * (np.array(nudged) - error) / 1e-6).reshape(len(unit), -1).T * sd
    curvatures, axes = np.linalg.eigh(jacobian.T @ jacobian)
    wide = sd[:, None] * axes / np.sqrt(curvatures.clip(min=0) + 1)
    return centre + weights @ basis, basis.T @ root, noise * usual**2, basis.T @ wide


def fewest_substeps(form: Form, coefficients: Array, rows: Array, noise: Array) -> Form:
    """`form` with a single substep, if on `rows` the difference is lost in the `noise`."""
    coarse, some = form._replace(substeps=1), rows[:: -(-len(rows) // ROWS)].copy()
    gap = predict_steps(form, coefficients[None], some) - predict_steps(
        coarse, coefficients[None], some
    )
    return coarse if (np.square(gap).mean((0, 1)) < 0.02 * noise).all() else form


def predict_steps(form: Form, coefficients: Array, rows: Array) -> Array:
    """The next states (sets, n, 2k) after `rows`, for sets of coefficients (sets, c)."""
    blocks = to_blocks(coefficients)
    after = np.empty((len(blocks), len(rows), 2 * len(form.positions), WIDTH))
    next_states(form, blocks, rows, after)
    return from_blocks(after, len(coefficients))


def _centring(form: Form, rows: Array) -> Array:
    """(c, c): row j is coefficient j, less the constant inertia that it adds on average.

    On a short arc a cosine is nearly constant. It would stand in for the fixed coefficient, let all
    the others shrink, and leave an inertia that is wildly wrong further out.
    """
    k, phases = len(form.positions), rows[:, form.positions] @ form.harmonics.T
    entries, means = k * (k + 1) // 2, np.stack([np.cos(phases), np.sin(phases)], -1).mean(0)
    series = np.einsum("hw,te->htwe", means, np.eye(1 + entries, entries, -1)).reshape(-1, entries)
    basis = np.eye(entries + len(series) + k * (len(form.scale) + 1))
    basis[entries : entries + len(series), :entries] = -series
    return basis


def _prior(form: Form, space: StateSpace, usual: Array) -> tuple[Array, Array]:
    """Each coefficient's mean and sd (c,), in an energy unit that makes M about the identity."""
    speed, acceleration = form.scale[form.velocities], usual[form.velocities] / form.dt
    rows, columns = np.tril_indices(len(speed))
    inertia = 1 / (speed[rows] * speed[columns])
    force = acceleration / speed**2
    potentials = [force[harmonic != 0].min() for harmonic in form.harmonics]
    series = [np.repeat([potential, *inertia / 2], 2) for potential in potentials]
    on_inputs = np.append(space.extended(len(form.scale) - space.size).select(0, 1 / form.scale), 1)
    sd = np.concatenate([inertia, *series, np.outer(force, on_inputs).ravel()])
    mean = np.zeros_like(sd)
    mean[: len(inertia)] = inertia * (rows == columns)
    sd[0] = 0  # scaling every coefficient alike changes nothing, so one of them is fixed
    return mean, sd
