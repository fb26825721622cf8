"""Planning with discrete actions."""

import gymnasium as gym
import numpy as np
import pytest

import mbrl
from controllers import MPC, MPCLearner, SafetyFilter
from mbrl.policies.limit_guard import LimitGuard
from tests.relays import Room, random_episodes, thermostat
from tests.support import PENDULUM, Sled


def test_mpc_plans_only_at_the_levels_and_does_as_well_as_a_thermostat():
    spec = mbrl.spec_of(env := Room())
    model = mbrl.Dynamics(spec, mbrl.LinearRegressor(), mbrl.Memory(spec))
    model.fit(random_episodes(env, 2))
    mpc = MPC(model, mbrl.QuadraticCost(spec, {"x0": 21}, {"x0": 1, "u0": 0.1, "u1": 0.1}), 8)
    ours, theirs = (mbrl.evaluate(env, policy, 1)["return"] for policy in (mpc, thermostat))
    assert ours > 1.2 * theirs
    assert {*mpc.plan.actions.ravel()} <= {0, 1}
    with pytest.raises(mbrl.InputError, match="discrete"):
        SafetyFilter(thermostat, model, state_limits={"x0": (10, 30)})


def test_a_pendulum_swings_up_on_three_torques():
    class Relay(gym.ActionWrapper):
        def action(self, action):
            return np.array([(-2.5, 0.0, 2.5)[action]])

    env = Relay(gym.make(PENDULUM))
    env.action_space = gym.spaces.Discrete(3)
    assert MPCLearner.from_env(env, seed=100).learn(env, 2, progress=False).history[-1].worked


def test_the_brake_keeps_a_limit_with_levels_alone():
    env = Sled(steps=60)
    free = mbrl.spec_of(env)
    (name,), position = free.actions, free.states[0]
    own = {"levels": {name: free.actions[name]}, "safe_action": [free.actions[name][0]]}
    spec = mbrl.SystemSpec(**free.state() | own | {"state_limits": {position: (-2, 2)}})
    learner = MPCLearner(spec, env.cost)
    learner.add(random_episodes(env, 2), force=True)
    push = mbrl.FunctionPolicy(spec, lambda _: [free.actions[name][1]])
    guard = LimitGuard(push, spec, learner._responses([position]))
    episode = mbrl.run_episode(env, guard, seed=0)
    assert len(episode) == 60
    assert 1 < episode.observations[:, 0].max() < 2
    assert {*episode.actions.ravel()} == {*free.actions[name]}
