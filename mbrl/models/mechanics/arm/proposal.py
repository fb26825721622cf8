"""An arm's URDF as the prior, and what its motors and its own controller turn out to do."""

import warnings
from dataclasses import replace

import numpy as np
import scipy.linalg

from mbrl.core.errors import Array, InputError
from mbrl.models.mechanics.arm.regression import Regression, regress, while_moving
from mbrl.models.mechanics.arm.terms import TRIANGLE, Links
from mbrl.models.mechanics.form import Form, Layout, scale_of
from mbrl.models.mechanics.prior import POSSIBLE, UNUSUAL, Guess, Prior, Proposal
from mbrl.models.mechanics.segments import Record
from mbrl.models.mechanics.weak_form import WeakForm
from mbrl.system.spec import SystemSpec
from mbrl.system.tree import Tree
from mbrl.system.urdf import named_after

GRAVITY = 9.81  # [m/s²]
# On the links, and compensated: not at all, for the URDF's links, or for the payload too.
GRAVITIES = (GRAVITY, 0.0), (GRAVITY, GRAVITY), (0.0, 0.0)
LINK_ERROR, GAIN_ERROR = 0.1, 0.1  # shares: of a link's L, and of a torque constant
UNKNOWN_GAIN = 0.5  # the same for one that only the data gives
OFFSET = 0.02  # of a motor's strongest torque: a larger one would pass for gravity
PAYLOAD = 0.1  # a usual one's share of the arm's mass, and of its size
OTHER_UNITS = 3.0  # [nats] for each action, by which they must fit better than N m and N do
LEAST_INERTIA = 1e-12
ALWAYS = 0.0  # the price of a term that every arm has
ROUNDS = 8
LENGTHS = 3, 8  # [steps] of a segment at least


def check_arm(spec: SystemSpec) -> Tree:
    """The spec's tree, unless that can't be the model of all its states."""
    tree = spec.tree
    assert tree is not None
    if other := {*spec.states} - {*spec.velocities, *spec.velocities.values(), *spec.context}:
        raise InputError(
            f"{min(other)!r} is no joint's position or velocity, so the URDF can't predict it. "
            "If no action moves it, name it in `context`."
        )
    for i, joint in enumerate(tree.joints):
        if i not in tree.parents and not tree.inertias[i].any():
            raise InputError(
                f"Joint {joint!r} moves no mass. Give its link an <inertial>: a rough one will do."
            )
    return tree


def bare_arm(spec: SystemSpec, spread: Array, driven: np.ndarray) -> tuple[Form, Array]:
    """The form, and the URDF's coefficients (c,) for actions that push the `driven` joints (m,).

    The states vary by `spread` (n,).
    """
    tree, n = check_arm(spec), spec.n_states
    q, v = (
        np.array(spec.index(p))[tree.columns] for p in zip(*spec.velocities.items(), strict=True)
    )
    joints, origins = range(len(q)), tree.origins.copy()
    origins[tree.parents < 0, :3, 3] -= origins[0, :3, 3]  # moments about a far point lose digits
    wrists = [i for i in joints if i not in tree.parents and tree.parents[i] >= 0]
    gears = np.array([(i, tree.parents[i], sign) for i in wrists for sign in (1, -1)], int)
    inputs = [(joint, n + action) for action, joint in enumerate(driven)]
    inputs += [(joint, place) for place in (-1, *spec.index(spec.context)) for joint in joints]
    geometry = tree.parents, tree.sliding, origins, tree.inertias
    terms, scale = Links(*geometry, gears.reshape(-1, 3), np.array(inputs)), scale_of(spec, spread)
    form = Form(terms, n, q, v, q[:0], spec.dt, 1, scale, LEAST_INERTIA * scale[v].min() ** 2)
    places, coefficients = terms.places(form), np.zeros(Layout.of(form).size)
    coefficients[places.gravity], coefficients[places.gains[: len(driven)]] = GRAVITIES[0], 1
    coefficients[places.factors] = [_factor(inertia)[TRIANGLE] for inertia in tree.inertias]
    return form, coefficients


def propose(record: Record) -> Proposal:
    """Each way to compensate gravity is tried, with actions in SI units and in any others."""
    spec, spread = record.spec, np.vstack(record.paths).std(0)
    v = spec.index(spec.velocities.values())
    spread[v] = np.maximum(spread[v], np.median(spread[v]) / 2)  # a stuck joint's is its noise
    form, mean = bare_arm(spec, spread, driven := _driven(record, spread))
    form = form._replace(substeps=record.substeps)
    terms, weak, trials = form.terms, while_moving(WeakForm.of(form, record)), []
    assert isinstance(terms, Links)
    places = terms.places(form)
    gains = places.gains[: spec.n_actions]
    for gravity in GRAVITIES:
        mean[places.gravity], mean[gains] = gravity, 0
        found = _gains(replace(weak, counts=None), mean)[0][driven, np.arange(len(driven))]
        size = np.median(abs(found))  # a payload alone makes it small
        factors = () if 0.2 < size < 2 else np.geomspace(1, 3, 6)
        options = [(f * found, OTHER_UNITS * len(found), UNKNOWN_GAIN) for f in factors]
        if 0.1 < size < 3:
            options += [(np.sign(found), OTHER_UNITS * (found < 0).sum(), GAIN_ERROR)]
            options += [(np.ones(len(found)), 0, GAIN_ERROR)] * int((found < 0).any())
        for mean[gains], price, gain_sd in options:
            prior, weights = _prior(terms, weak, mean.copy(), gain_sd)
            trial = Regression(weak, prior, weights, 1.0 * prior.core)
            trial = regress(trial, ROUNDS, gains=gain_sd > GAIN_ERROR)
            trials.append(trial._replace(loss=trial.loss + price))
    best = min(trials, key=lambda trial: trial.loss)
    best = regress(best, ROUNDS, gains=True, prune=True)

    # A simulation would bend the inertias to make up for its friction, so all is settled here.
    layout, mean, nothing = Layout.of(form), best.coefficients, 0 * best.weights
    mean[layout.lag] = best.weak.lag * spec.dt
    if stuck := [name for name in spec.velocities if record.stuck[spec.states.index(name)]]:
        warnings.warn(
            f"{', '.join(stuck)} hardly moved, so the friction there is a guess. Add data in which "
            "every joint moves both ways.",
            stacklevel=2,
        )
    # A joint that never moved has at least the friction that held it.
    held = np.quantile(abs(replace(best.weak, counts=None).errors(mean[None])[0]), 0.95, axis=0)
    mean[layout.dry] += record.stuck[form.velocities] * held
    prior = replace(best.prior, mean=mean, basis=np.diag(nothing), core=nothing > 0, root=best.root)
    return Proposal(form, prior, [Guess(nothing, nothing, best.weak.delay)], LENGTHS)


def _driven(record: Record, spread: Array) -> np.ndarray:
    """(m,): each action's joint, by its name, or else its place, or else as the data shows."""
    spec, tree = record.spec, check_arm(record.spec)
    for names in tree.joints, np.take(list(spec.velocities), tree.columns).tolist():
        named = [named_after(action, names) for action in spec.actions]
        if None not in named:
            return np.array([names.index(name) for name in named])
    if spec.n_actions == len(tree.joints):
        return tree.columns.argsort()
    form, mean = bare_arm(spec, spread, np.zeros(0, int))
    return _gains(WeakForm.of(form, record), mean)[1].argmax(0)


def _gains(weak: WeakForm, unpowered: Array) -> tuple[Array, Array]:
    """(k, m): how the URDF's torques follow each command, and the shares of them that do.

    What friction or a constant could explain is taken out of both.
    """
    torques, form = weak.errors(unpowered[None])[0], weak.form
    commands, gains, shares = weak.smoothed(weak.commands), [], []
    for torque, speed in zip(torques.T, weak.states[:, form.velocities].T, strict=True):
        known = weak.smoothed(np.c_[speed, np.sign(speed), np.ones(len(speed))])
        both = np.c_[torque, commands]
        both -= known @ np.linalg.lstsq(known, both)[0]
        products, squares = both[:, 0] @ both[:, 1:], np.square(both).sum(0) + 1e-300
        shares.append(products**2 / (squares[0] * squares[1:] + 1e-300))
        gains.append(np.where(shares[-1] > 0.25, products / squares[1:], 1))
    return np.array(gains), np.array(shares)


def _prior(terms: Links, weak: WeakForm, mean: Array, gain_sd: float) -> tuple[Prior, Array]:
    """Round this `mean`, and weights to begin with, at which no slope is zero by symmetry.

    `gain_sd` is the share by which the motors' gains may be off.
    """
    form, record, spec = weak.form, weak.steps.record, weak.steps.record.spec
    tree, places, layout, m = check_arm(spec), terms.places(form), Layout.of(form), spec.n_actions
    sd, price, weights = np.zeros(layout.size), np.full(layout.size, UNUSUAL), np.zeros(layout.size)

    gains, (joints, inputs), speed = (
        mean[places.gains[:m]],
        terms.inputs.T,
        form.scale[form.velocities],
    )
    driving = np.bincount(joints[:m], abs(gains) * weak.commands.std(0), len(speed))
    force = np.maximum(driving, replace(weak, counts=None).errors(mean[None])[0].std(0))
    push = np.maximum(weak.smoothed(weak.pushes).std(0), 0.1 * record.rate * speed)
    sizes = np.c_[force / push, np.maximum(np.c_[force / speed, force / 2], tree.friction)]
    motors = np.c_[places.motors, layout.dry]
    sd[motors], price[motors], sd[places.shared] = sizes, ALWAYS, sizes[terms.gears[:, 0]]
    sd[places.shared[record.stuck[form.velocities[terms.gears[:, :2]]].any(1)]] = 0
    weights[motors[:, 1:]] = tree.friction / np.maximum(sizes[:, 1:], 1e-300)
    strongest = np.bincount(joints[:m], abs(gains) * spec.actuators.reach, len(speed))
    stray = np.minimum(force / 5, np.where(strongest > 0, strongest, np.inf) * OFFSET)
    sd[places.gains] = np.where(inputs < 0, stray[joints], force[joints] / form.scale[inputs])
    sd[places.gains[:m]], price[places.gains[:m]] = gain_sd * gains, POSSIBLE
    basis = np.diag(sd)

    # A link's L changes by A δ for a triangular δ, where A Aᵀ is about the link, or a payload.
    load = PAYLOAD * tree.inertias[:, 3, 3].sum()
    ball = np.diag([*[(PAYLOAD * tree.size) ** 2] * 3, 1])
    changes = np.eye(16)[4 * TRIANGLE[0] + TRIANGLE[1]].reshape(10, 4, 4)
    for own, inertia, leaf in zip(places.factors, tree.inertias, terms.leaves, strict=True):
        about = _factor(inertia + load * ball * (1 if leaf else 0.01))
        basis[np.ix_(own, own)] = (about @ changes)[:, *TRIANGLE] * (1 if leaf else LINK_ERROR)
        price[own[-1]] = POSSIBLE
        if leaf:
            price[own], weights[own] = ALWAYS, 0.3 * np.eye(4)[TRIANGLE]
    positive = np.isin(np.arange(layout.size), [*motors.flat, *places.shared.flat])
    return Prior(
        mean,
        basis,
        price,
        positive,
        np.zeros(layout.size, bool),
        np.count_nonzero(basis, axis=1) > 0,
    ), weights


def _factor(inertia: Array) -> Array:
    """An upper triangular L with L Lᵀ = `inertia` (4, 4), which may be singular."""
    values, axes = np.linalg.eigh(inertia)
    factor = scipy.linalg.rq(axes * np.sqrt(values.clip(min=0)), mode="r")
    return factor * np.where(factor.diagonal() < 0, -1, 1)
