import gymnasium as gym
import numpy as np
import pytest
import scipy.linalg
import torch
from scipy.integrate import odeint

import mbrl
from mbrl.optim.collocation import Links, solve_chains
from mbrl.rollout.particles import Rollout
from mbrl.search.equilibrium import Equilibria
from mbrl.search.goal import find_goal
from mbrl.search.search import PolicySearch
from tests.support import PENDULUM, Sled, explore, fitted, tensor


def sled_search(cost=None, **spec):
    env = Sled(noise=1e-5, **spec)
    episodes = explore(Sled(noise=1e-5), 2)
    model = mbrl.Dynamics(env.system_spec, mbrl.LinearRegressor()).fit(episodes)
    return PolicySearch(model, cost or env.cost, episodes, 200, np.random.default_rng(0))


def test_the_goal_is_completed_from_the_model():
    model, episodes = fitted(PENDULUM)
    cost = mbrl.SaturatingCost(model.spec, {"theta": 0.4}, 0.2)
    goal, plant = (
        find_goal(model, cost, episodes, np.random.default_rng(0)),
        gym.make(PENDULUM).unwrapped,
    )
    assert goal.state == pytest.approx([0.4, 0], abs=0.03)
    assert goal.action == pytest.approx(plant.mass * 9.81 * plant.length / 2 * np.sin(0.4), rel=0.1)


def test_an_equilibrium_has_the_torque_that_balances_gravity():
    def pendulum(x, u):
        after = x + 0.1 * np.column_stack([x[:, 1], u[:, 0] - np.sin(x[:, 0])])
        return after, np.array([[[1, 0.1, 0], [-0.1 * np.cos(a), 1, 0.1]] for a in x[:, 0]])

    spec = mbrl.SystemSpec(["a", "w"], {"u": (-0.8, 0.8)}, 0.1, velocities={"a": "w"})
    wanted, free = np.array([[0.4, 0, 0], [1.5, 0, 0]]), np.array([False, False, True])
    found = Equilibria(mbrl.Memory(spec)).nearest(pendulum, wanted, free, np.ones(3), wanted, 6)
    np.testing.assert_allclose(found, [[0.4, 0, np.sin(0.4)], [1.5, 0, 0.8]], atol=1e-6)


def test_the_goal_of_a_users_cost_is_found():
    search = sled_search(lambda x, u: (x[..., 0] + 0.7).square())
    assert search.goal.state == pytest.approx([-0.7, 0], abs=0.01)


def test_the_holding_gain_is_lqr():
    planner = sled_search().planner
    a, b = np.array([[1, 0.0975], [0, 0.95]]), 2 * np.array([[0.005], [0.1]])
    value = scipy.linalg.solve_discrete_are(a, b, np.diag(planner.weights / planner.scale**2), 1)
    gain = -np.linalg.solve(1 + b.T @ value @ b, b.T @ value @ a)
    np.testing.assert_allclose(planner.hold.gains[0], gain, rtol=1e-2)


def test_collocation_finds_each_chains_least_squares_path():
    """x′ = x + u from 0 to a target in T steps: the cheapest u is the same in each."""
    chain, targets = np.repeat([0, 1], [5, 3]), np.zeros((8, 2))
    weights = np.tile([0.0, 1.0], (8, 1))
    weights[[0, 4, 5, 7], 0], targets[[4, 7], 0] = 1e6, [2, -3]

    def links(z):
        cost, slope = (weights * (z - targets) ** 2).sum(1), weights * (z - targets)
        return Links(z.sum(1, keepdims=True), np.ones((8, 1, 2)), cost, slope, weights.copy())

    z, _, values = solve_chains(links, np.ones((8, 2)), chain, 30)
    assert z[:, 1] == pytest.approx([0.5] * 4 + [0, -1.5, -1.5, 0], abs=1e-3)
    assert values == pytest.approx([1, 4.5], abs=1e-3)


@pytest.mark.parametrize("wild", [np.nan, np.inf, 1e9])
@pytest.mark.parametrize("cost", [None, lambda x, u: -torch.exp(x[..., 0])], ids=["bounded", "not"])
def test_a_diverged_rollout_never_ranks_as_good(wild, cost):
    search = sled_search()
    search.objective.cost = cost or search.objective.cost
    states = tensor([[[0.5, 0]] * 11, [[-2, 0]] * 11])  # at the goal, and far from it
    states[0, 1:] = wild
    pre_tanh = torch.zeros(2, 10, 1, dtype=torch.float64, requires_grad=True)
    losses = search.objective(
        Rollout(states + pre_tanh.sum() * 0, pre_tanh), search.seeder.linear()
    )
    assert losses[0] > losses[1]
    assert torch.autograd.grad(losses.sum(), pre_tanh)[0].isfinite().all()


def test_leaving_the_limits_never_pays():
    search = sled_search(state_limits={"v": (-1, 1)})
    states = tensor([[[0.5, 0]] * 11, [[-2, 0]] * 11])
    states[0, 1, 1] = 1.01
    losses = search.objective(Rollout(states, 0 * states[:, 1:, :1]), search.seeder.linear())
    assert losses[0] > losses[1]


def test_a_wheel_whose_angle_nothing_depends_on_is_left_to_turn():
    states = ["wheel", "spin", "tilt", "rate"]
    rates = {"wheel": "spin", "tilt": "rate"}
    spec = mbrl.SystemSpec(states, {"torque": (-1, 1)}, 0.01, ["wheel", "tilt"], rates)
    rng = np.random.default_rng(0)
    actions, path = rng.uniform(-1, 1, (20, 1)).repeat(20, 0), [np.zeros(4)]

    def slope(x, _, torque):  # a pendulum with a flywheel
        on_body = -30 * np.sin(x[2]) - 10 * torque + 0.01 * x[1]
        return [x[1], 300 * torque - 0.3 * x[1] - on_body, x[3], on_body]

    for (torque,) in actions:
        path.append(odeint(slope, path[-1], [0, spec.dt], (torque,))[-1])
    episodes = [mbrl.Episode(path + 1e-3 * rng.standard_normal((401, 4)), actions)]
    model = mbrl.Dynamics(spec).fit(episodes)
    assert model.fitted.wheels == [0]
    assert model.for_control().fitted.stride >= 4  # the pendulum's pace, and not the wheel's
    for goal, wheels in [({"tilt": np.pi}, [0]), ({"tilt": np.pi, "wheel": 0}, [])]:
        assert find_goal(model, mbrl.SaturatingCost(spec, goal), episodes, rng).wheels == wheels


def test_a_large_plant_is_regulated_without_plans(monkeypatch):
    rng, n, m = np.random.default_rng(0), 12, 4
    a, b = 0.9 * np.eye(n) + 0.02 * rng.standard_normal((n, n)), 0.1 * rng.standard_normal((n, m))
    names, limits = [f"x{i}" for i in range(n)], {f"u{i}": (-1, 1) for i in range(m)}
    spec = mbrl.SystemSpec(names, limits, 0.05)

    def run(policy):
        path, actions = [np.zeros(n)], []
        for _ in range(80):
            actions.append(policy(path[-1]))
            path.append(a @ path[-1] + b @ actions[-1] + 1e-3 * rng.standard_normal(n))
        return mbrl.Episode(path, actions)

    episodes = [run(lambda _: rng.uniform(-1, 1, m))]
    model = mbrl.Dynamics(spec, mbrl.LinearRegressor()).fit(episodes)
    cost = mbrl.QuadraticCost(spec, {"x0": 0.3, "x1": -0.2})
    search = PolicySearch(model, cost, episodes, 80, rng)
    monkeypatch.setattr(search.planner, "plans", None)
    end = run(search.improve(search.seeds())).observations[-1]
    assert end[:2] == pytest.approx([0.3, -0.2], abs=0.02)
