import dataclasses
import functools
import itertools

import numba
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mbrl
from mbrl.core import simd
from mbrl.core.simd import view
from mbrl.models.compiled.linearise import MeanStep
from mbrl.models.open_loop import open_loop
from mbrl.optim.base import TorchObjective
from mbrl.policies.setpoints import SetPoints
from mbrl.rollout.compiled import CompiledSimulator
from mbrl.rollout.particles import Particles
from mbrl.rollout.reference import TorchSimulator
from tests.rigs import rubbing
from tests.support import CART_POLE, fitted, tensor


@functools.cache
def odd_model(networks=False):
    """Two motors with uneven limits, two angles, and a memory."""
    spec = mbrl.SystemSpec(["a", "b", "c"], {"u": (0, 3), "w": (-2, 1)}, 0.1, angles=["a", "c"])
    actions = np.random.default_rng(0).uniform([0, -2], [3, 1], (40, 2))

    def step(x, u):
        return x + 0.2 * np.sin([x[1] + u[0], u[1] - x[2], x[0] * u[1]])

    states = list(itertools.accumulate(actions, step, initial=np.zeros(3)))
    regressor = mbrl.Ensemble(3, 7, 3, steps=40) if networks else None
    model = mbrl.Dynamics(spec, regressor, mbrl.Memory(spec, 1, 2))
    return model.fit(mbrl.Episode(states, actions))


@functools.cache
def guided_model():
    def equations(x, u, gain):
        rates = x[..., 1], gain * u[..., 0], x[..., 3], -20 * x[..., 2].sin() - x[..., 3].tanh()
        return torch.stack(rates, -1)

    return mbrl.Dynamics(fitted()[0].spec, physics=mbrl.Physics(equations, {"gain": 1})).fit(
        fitted()[1][0]
    )


MODELS = {
    "physics": guided_model,
    "gp": lambda: fitted()[0],
    "rigid body": lambda: fitted(CART_POLE, mbrl.RigidBody)[0],
    "linear": lambda: mbrl.Dynamics(fitted()[0].spec, mbrl.LinearRegressor()).fit(fitted()[1]),
    "odd sizes": odd_model,
    "ensemble": lambda: odd_model(networks=True),
    "dry friction": lambda: rubbing()[0],
}


def problem(model, network, count=19):
    rng, fit, goals = np.random.default_rng(0), model.fitted, int(network == "set-points")

    def random(*shape):
        return tensor(0.3 * rng.standard_normal(shape))

    m, f = model.spec.n_actions, fit.memory.space.feature_size + goals
    module = mbrl.RBFNetwork(random(7, f), random(7, m), random(7, m, f), random(f))
    if network == "linear":
        module = mbrl.LinearNetwork(random(m, f), random(m))
    policy = mbrl.NetworkPolicy(fit.memory, module, fit.origin, fit.scale)
    if goals:
        policy.setpoints = SetPoints({"b": (0, 1)}, random(1, fit.memory.size).numpy())
        policy.aims = rng.uniform(-1, 1, (count, 1))
    start = fit.origin + fit.scale * random(count, fit.memory.size).numpy()
    return policy, Particles.draw(model, start, 10, rng)


def objective(simulate, policy, clip=torch.inf):
    def loss():
        states, pre_tanh = simulate(policy, clip)
        return states.sin().sum() + pre_tanh.square().sum()

    return TorchObjective(loss, policy.parameters())


@pytest.mark.parametrize("clip", [torch.inf, 3.0])
@pytest.mark.parametrize("network", ["rbf", "linear", "set-points"])
@pytest.mark.parametrize("name", MODELS)
def test_compiled_equals_torch(name, network, clip):
    policy, particles = problem(MODELS[name](), network)
    ours, plain = (
        objective(s(particles), policy, clip) for s in (CompiledSimulator, TorchSimulator)
    )
    (value, gradient), (expected, expected_gradient) = ours(ours.get()), plain(ours.get())
    tolerance = 1e-5 if name == "rigid body" else 1e-7  # its Jacobian is a finite difference
    assert value == pytest.approx(expected, rel=1e-8)
    assert np.linalg.norm(gradient - expected_gradient) < tolerance * np.linalg.norm(gradient)


@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_matches_finite_differences(name):
    policy, particles = problem(MODELS[name](), "rbf")
    loss = objective(CompiledSimulator(particles), policy)
    x = loss.get()
    for direction in 1e-5 * np.random.default_rng(1).standard_normal((3, len(x))):
        difference = (loss(x + direction)[0] - loss(x - direction)[0]) / 2
        assert loss(x)[1] @ direction == pytest.approx(difference, rel=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_in_pushes_equals_torchs(name):
    policy, particles = problem(MODELS[name](), "rbf")
    pushes = tensor(np.random.default_rng(1).uniform(-0.3, 0.3, (19, 10, policy.spec.n_actions)))
    ours, plain = (
        torch.autograd.grad(
            simulator(particles)(policy, pushes=pushes.requires_grad_()).states.sin().sum(), pushes
        )[0]
        for simulator in (CompiledSimulator, TorchSimulator)
    )
    assert (ours - plain).norm() < 1e-5 * plain.norm()


def test_a_policy_remembers_the_actions_that_it_sent_and_not_the_pushes():
    policy, particles = problem(odd_model(), "linear")
    policy.network.gain_schedule()[3].data[..., [*range(6), -2, -1]] = (
        0  # it sees only its last two actions
    )
    simulate, pushes = CompiledSimulator(particles), torch.full((19, 10, 2), 0.3, dtype=float)
    with torch.no_grad():
        free, pushed = simulate(policy), simulate(policy, pushes=pushes)
    assert not torch.allclose(free.states[..., :3], pushed.states[..., :3])
    torch.testing.assert_close(free.pre_tanh, pushed.pre_tanh)


def test_a_policy_relative_to_its_context_is_compiled_too():
    spec = mbrl.SystemSpec(["x", "aim"], {"u": (-1, 1)}, 0.1, context=["aim"])
    actions = np.random.default_rng(0).uniform(-1, 1, 30)
    episode = mbrl.Episode(np.c_[np.cumsum([0, *actions]), np.ones(31)], actions)
    policy, particles = problem(mbrl.Dynamics(spec, mbrl.LinearRegressor()).fit(episode), "rbf")
    policy.shift = np.array([[0, 0], [0.7, 0]])
    ours, plain = (objective(s(particles), policy) for s in (CompiledSimulator, TorchSimulator))
    for found, expected in zip(ours(ours.get()), plain(ours.get()), strict=True):
        assert found == pytest.approx(expected, rel=1e-7, abs=1e-9)


def test_threads_change_nothing(monkeypatch):
    policy, particles = problem(fitted()[0], "rbf", count=70)
    loss, gradients = objective(CompiledSimulator(particles), policy), []
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        gradients.append(loss(loss.get())[1])
    assert np.array_equal(*gradients)


@pytest.mark.parametrize("name", MODELS)
def test_the_compiled_jacobian_equals_autograds(name):
    model = MODELS[name]()
    step, states = model.transition(), problem(model, "rbf")[1].start
    opaque = dataclasses.replace(step, function=lambda x: step.function(x))
    actions = np.full((len(states), model.spec.n_actions), 0.4)
    results = (MeanStep(transition).linearise(states, actions) for transition in (step, opaque))
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    after = step(tensor(states), tensor(actions))
    for transition in (step, opaque):
        np.testing.assert_allclose(MeanStep(transition)(states, actions), after, atol=1e-6)


@pytest.mark.parametrize("count", [1, 19])
@pytest.mark.parametrize("name", MODELS)
def test_the_compiled_open_loop_equals_torchs(name, count):
    model, rng = MODELS[name](), np.random.default_rng(0)
    particles = problem(model, "rbf", count)[1]
    actions = rng.uniform(0, 1, (10, count, model.spec.n_actions))
    bounds = particles.origin + np.outer([-0.5, 0.5], particles.scale)
    for arguments in (actions[:, 0],), (actions, particles.process.swapaxes(0, 1), bounds):
        found = open_loop(particles.transition, particles.start, *arguments)
        expected = open_loop(particles.transition.__call__, particles.start, *arguments)
        np.testing.assert_allclose(found, expected, atol=1e-6)


@numba.njit
def elementary(rows):
    x = view(rows)
    x[1], x[2] = simd.exp(x[0]), simd.tanh(x[0])
    x[3], x[4] = simd.sincos(x[0])


@given(st.lists(st.floats(-190, 190), min_size=simd.WIDTH, max_size=simd.WIDTH))
def test_the_vector_functions_equal_numpys(x):
    elementary(rows := np.tile(x, (5, 1)))
    np.testing.assert_allclose(rows[1], np.exp(x), rtol=1e-12)
    np.testing.assert_allclose(rows[2:], [np.tanh(x), np.sin(x), np.cos(x)], atol=1e-12)
