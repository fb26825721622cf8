"""Trials keep the state limits, with no model and with a wrong one."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mbrl
from controllers import PILCO, MPCLearner, SafetyFilter
from mbrl.models.response import fit_responses
from mbrl.policies.limit_guard import LimitGuard
from tests.support import CART_POLE, Sled, explore

RAIL = {"x": (-0.4, 0.4)}


class Cart(gym.Env):
    """A mass whose position alone is seen, with a motor of any strength and sign that acts late."""

    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, gain, dt, delay):
        self.gain, self.dt, self.delay = gain, dt, delay
        self.system_spec = mbrl.SystemSpec(
            ["x", "v"], {"u": (-1, 1)}, dt, velocities={"x": "v"}, state_limits=RAIL
        )
        self.cost = mbrl.SaturatingCost(self.system_spec, {"x": 0.1})

    def reset(self, *, seed=None, options=None):
        self.x, self.v, self.sent = 0.0, 0.0, [0.0] * self.delay
        return np.zeros(1), {}

    def step(self, action):
        self.sent.append(action[0])
        push = self.gain * self.sent[-1 - self.delay] * self.dt
        self.x, self.v = self.x + self.dt * (self.v + push / 2), self.v + push
        return np.round([self.x], 4), 0.0, False, len(self.sent) > 200, {}


def furthest(episode):
    return abs(episode.observations[:, 0]).max()


def on_the_rail(kind, **keywords):
    env = gym.make(CART_POLE)
    spec = dataclasses.replace(mbrl.spec_of(env), state_limits=RAIL)
    cost = mbrl.SaturatingCost(spec, env.unwrapped.cost.goal, env.unwrapped.cost.width)
    return env, kind(spec, cost, **keywords)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    gain=st.sampled_from([-40, -3, 2, 10, 100]),
    dt=st.sampled_from([0.005, 0.02, 0.05]),
    delay=st.integers(0, 1),
    seed=st.integers(0, 99),
)
def test_the_first_trial_keeps_the_limits_of_an_unknown_plant(gain, dt, delay, seed):
    env = Cart(gain, dt, delay)
    episode = mbrl.run_episode(env, PILCO.from_env(env, seed=seed).explorer)
    assert len(episode) >= 200 or abs(gain) * dt**2 >= 0.1  # that crosses the rail in three steps
    assert 0.01 < furthest(episode) < 0.4
    assert abs(episode.actions[0]) < 0.1


def test_a_response_has_the_plants_gain():
    env = Sled()
    response = fit_responses(env.system_spec, explore(env, 2), ["x"])["x"]
    assert response.gain / (response.block * response.dt) == pytest.approx([1], rel=0.15)


def test_a_plant_that_no_action_turns_is_stopped_before_its_limit():
    env = Cart(0, 0.05, 0)
    step = env.step
    env.step = lambda action: (setattr(env, "v", env.v + 0.05), step(action))[1]
    explorer = PILCO.from_env(env).explorer
    assert furthest(mbrl.run_episode(env, explorer)) < 0.4
    assert "no action is known" in explorer.status.reason


def test_a_fallback_takes_over_and_gives_back():
    env = Sled(steps=80, state_limits=RAIL)
    spec = env.system_spec
    responses = fit_responses(spec, explore(Sled(), 2), ["x"])
    pushing = mbrl.FunctionPolicy(spec, lambda _: [1.0])
    guard = LimitGuard(pushing, spec, responses, lambda x: [-1.25 if x[1] > -0.1 else 0.0])
    episode = mbrl.run_episode(env, guard, seed=0)
    first = np.flatnonzero(episode.actions == -1.25)[0]
    assert (episode.actions[first:] == 1).any()
    assert furthest(episode) < 0.4


@pytest.mark.parametrize(("kind", "exploration"), [(PILCO, None), (MPCLearner, 0.05)])
def test_the_swing_up_is_learned_on_a_short_rail(kind, exploration):
    env, learner = on_the_rail(kind, exploration=exploration)
    learner.learn(env, 3, progress=False)
    assert max(map(furthest, learner.episodes)) < 0.4
    assert mbrl.evaluate(env, learner.policy, 3)["success"] == 1


@pytest.mark.parametrize("seed", range(3))
def test_the_filter_keeps_the_rail_on_a_model_of_gentle_data(seed):
    env, learner = on_the_rail(MPCLearner, exploration=0.05, seed=seed)
    learner.learn(env, progress=False)
    for model in learner.model, learner.policy.model:
        assert (
            furthest(mbrl.run_episode(env, SafetyFilter(lambda _: [10.0], model), seed=seed)) < 0.4
        )


def test_a_level_that_a_pump_fills_has_a_response_though_it_has_no_inertia():
    spec = mbrl.SystemSpec(["level"], {"pump": (0, 100)}, 4.0)
    pump, level = np.random.default_rng(0).uniform(0, 100, 40), [2.0]
    for inflow in pump:
        level.append(level[-1] + 4 * (0.018 * inflow - 0.2 * np.sqrt(level[-1])))
    response = fit_responses(spec, [mbrl.Episode(level, pump)], ["level"])["level"]
    assert response.now[0] == pytest.approx(0.018, rel=0.05)
