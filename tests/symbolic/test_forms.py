"""CasADi's forms against torch, whose derivatives come from its own autograd."""

import copy
import dataclasses
import functools

import casadi
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mbrl
from mbrl.core.tracing import from_torch
from mbrl.models.physics import Physics
from mbrl.symbolic import ParametricDynamics, cost_function, dynamics_function
from tests.mpc.plants import SLED, pendulum, pendulum_episodes, sled_episode, sled_model
from tests.symbolic.rough import rough_model


def assert_same_to_second_order(symbolic, function, point, split):
    """Both take a state and an action, which are `point` cut at `split`."""
    z = casadi.MX.sym("z", len(point))
    value = symbolic(z[:split], z[split:])
    jacobian = casadi.jacobian(value, z)
    found = casadi.Function("f", [z], [value, jacobian, casadi.jacobian(casadi.vec(jacobian.T), z)])

    def whole(z):
        return function(z[None, :split], z[None, split:]).ravel()

    for own in found(point):
        assert own.full().ravel() == pytest.approx(
            whole(torch.tensor(point)).detach().ravel(), rel=1e-7, abs=1e-8
        )
        whole = functools.partial(torch.autograd.functional.jacobian, whole, create_graph=True)


def swing(states, actions, gravity):
    return torch.stack([states[..., 1], actions[..., 0] - gravity * states[..., 0].sin()], -1)


def with_physics(spec):
    return mbrl.Dynamics(spec, mbrl.LinearRegressor(), physics=Physics(swing, {"gravity": 10}))


MODELS = {
    "gp": lambda: pendulum()[1],
    "linear, with a delay": lambda: sled_model(delay=2),
    "ensemble": lambda: mbrl.Dynamics(SLED, mbrl.Ensemble(2, 4, 2, steps=3)).fit(sled_episode()),
    "rigid body": lambda: mbrl.RigidBody(pendulum()[1].spec).fit(pendulum_episodes()),
    "physics": lambda: with_physics(pendulum()[1].spec).fit(pendulum_episodes()),
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_has_torchs_value_jacobian_and_hessian(kind):
    model = MODELS[kind]()
    size = model.memory.size
    point = np.random.default_rng(0).uniform(-4, 4, size + 1)
    assert_same_to_second_order(dynamics_function(model), model.transition(), point, size)


@functools.cache
def cost_and_form(kind):
    spec = pendulum()[1].spec
    cost = kind(spec, {"theta": 3.0}, {"theta": 2.0, "theta_dot": 3.0, "torque": 1.5})
    return cost, cost_function(cost)


@pytest.mark.parametrize("kind", [mbrl.QuadraticCost, mbrl.SaturatingCost])
@given(seed=st.integers(0, 1000))
def test_a_cost_has_them_too_for_any_goal(kind, seed):
    (cost, form), rng = cost_and_form(kind), np.random.default_rng(seed)
    moved = cost.with_goal({"theta": rng.uniform(-7, 7), "torque": rng.normal()})
    point = rng.uniform(-4, 4, 3)
    assert_same_to_second_order(lambda x, u: form(x, u, moved.target), moved, point, 2)


def test_a_users_cost_is_translated():
    def cost(states, actions):
        return (states[..., 0] - 1).abs().sqrt() * actions.sigmoid().sum(-1) + states.relu().mean(
            -1
        )

    assert_same_to_second_order(cost_function(cost, SLED), cost, np.array([-0.3, 0.8, 2.0]), 2)


def in_place(x, u):
    (y := x.clone())[0, 1:].mul_(u[0]).sin_()
    return y


@pytest.mark.parametrize(
    "function",
    [
        in_place,
        lambda x, u: torch.addcmul(1 - x, x, u, value=2).clamp_min(0).roll(1, -1).t(),
        lambda x, u: (
            torch.stack(x.unbind(-1)).T @ (x[0] @ torch.outer(x[0], x[0])) * x[0].dot(x[0])
        ),
        lambda x, u: torch.nn.functional.softplus(x, 2) * torch.nn.functional.silu(u) * u.rsqrt(),
        lambda x, u: torch.lerp(x, x**3, u) + x.new_ones(2),  # by torch's decomposition
    ],
)
def test_torchs_operations_keep_their_derivatives(function):
    examples = {"x": np.ones(2), "u": np.ones(1)}
    form = from_torch("f", lambda x, u: function(x[None], u[None]), examples)
    assert_same_to_second_order(form, function, np.array([-0.3, 0.8, 0.4]), 2)


def test_a_refit_changes_only_the_parameters():
    model = mbrl.Dynamics(pendulum()[1].spec, mbrl.GaussianProcess(12), pendulum()[1].memory)
    form = ParametricDynamics(model.fit(pendulum_episodes()[:2]))
    for fit in (copy.copy(model), model.fit(pendulum_episodes())):
        found = form.function([1.0, 2.0], 0.5, form.parameters(fit)).full().ravel()
        assert found == pytest.approx(fit.predict([1.0, 2.0], [0.5]).mean, abs=1e-9)
    with pytest.raises(mbrl.InputError, match="more inducing points"):
        form.parameters(pendulum()[1])


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if x[0] > 0 else -x, "no branch on a value"),
        (lambda x: x.cumsum(0), "`cumsum` has no CasADi form"),
        (lambda x: x + torch.rand(2), "no state or randomness"),
    ],
)
def test_what_has_no_form_is_refused(function, words):
    with pytest.raises(mbrl.InputError, match=words):
        from_torch("cost", function, {"x": np.ones(2)})


def test_one_function_serves_whatever_form_the_default_model_takes():
    spec, episodes = pendulum()[1].spec, pendulum_episodes()
    short = mbrl.Episode(episodes[0].observations[:13], episodes[0].actions[:12])
    early, late = (mbrl.Dynamics(spec).fit(data) for data in (short, episodes))
    assert early.mechanism is None
    assert late.mechanism is not None
    bent = copy.copy(late)
    inputs = torch.tensor(np.random.default_rng(0).normal(size=(30, 4)))
    bent._core = dataclasses.replace(
        late.core,
        mechanism=late.mechanism.reformed(substeps=3),
        residual=mbrl.GaussianProcess(10).fit(inputs, inputs[:, :1].sin()),
    )
    form, point = ParametricDynamics(early), np.array([1.0, 2.0, 0.5])
    for fit in early, late, bent:
        symbolic = functools.partial(lambda p, x, u: form.function(x, u, p), form.parameters(fit))
        assert_same_to_second_order(symbolic, fit.transition(), point, 2)


def test_a_rough_rigs_model_has_both_forms():
    model = rough_model()
    assert model.memory.motors
    assert model.memory.actions == model.delay > 0
    point = np.random.default_rng(0).uniform(-1, 1, model.memory.size + 1)
    (*state, action), form = point, ParametricDynamics(model)
    expected = model.step(point[:-1], point[-1:]).mean
    found = form.function(state, action, form.parameters(model)).full().ravel()
    assert found[:4] == pytest.approx(expected[:4], abs=1e-9)
    assert dynamics_function(model)(state, action).full().ravel() == pytest.approx(found, abs=1e-9)
