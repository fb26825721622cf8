import collections
import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

import mbrl
from mbrl.learner.environment.tasks import check_env, task_of
from tests.support import CART_POLE, Sled

POSITION = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)


class Repeat(gym.Wrapper):
    times = 3

    def step(self, action):
        for _ in range(self.times):
            outcome = self.env.step(action)
        return outcome


class Uneven(gym.Wrapper):
    def step(self, action):
        for _ in range(self.np_random.integers(1, 4)):
            outcome = self.env.step(action)
        return outcome


class Late(gym.Wrapper):
    def reset(self, **keywords):
        self.waiting = collections.deque([np.zeros(1)])
        return self.env.reset(**keywords)

    def step(self, action):
        self.waiting.append(action)
        return self.env.step(self.waiting.popleft())


class Noisy(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.rng = np.random.default_rng(0)

    def observation(self, observation):
        return self.rng.normal(observation, 0.2)


def seen_as(function, space=None):
    return lambda env: wrappers.TransformObservation(env, function, space)


@pytest.mark.parametrize(
    "wrap",
    [
        Late,
        Noisy,
        wrappers.ClipAction,
        wrappers.RecordEpisodeStatistics,
        wrappers.FlattenObservation,
        lambda env: wrappers.TimeLimit(env, 5),
        lambda env: wrappers.DelayObservation(env, 2),
        seen_as(np.float32),
        lambda env: wrappers.TransformReward(env, lambda reward: 10 * reward + 1),
        seen_as(lambda x: x.round(1)),
        seen_as(lambda x: x[:1], POSITION),
    ],
)
def test_a_harmless_wrapper_keeps_the_task_and_the_plant_is_left_alone(wrap):
    sled = Sled(state_limits={"x": (-1, 1)})
    env = wrap(sled)
    assert task_of(env) == (sled.system_spec, sled.cost)
    check_env(env, sled.system_spec)
    assert (sled.resets, sled.sent) == (0, [])


def test_a_wrappers_own_state_is_left_alone():
    env = Noisy(Sled())
    task_of(env)
    assert env.rng.random() == np.random.default_rng(0).random()


def test_clipped_actions_have_the_plants_limits():
    env = wrappers.TimeLimit(wrappers.ClipAction(gym.make("Pendulum-v1")), 3)
    assert mbrl.spec_of(env).actions == {"u0": (-2, 2)}
    assert mbrl.run_episode(env, lambda _: [5.0]).actions.tolist() == [[2.0]] * 3


@pytest.mark.parametrize(("stated", "force"), [(None, 0), ([-1.0], -1)])
def test_rescaled_actions_keep_the_task_and_the_safe_action(stated, force):
    sled = Sled(safe_action=stated)
    env = wrappers.RescaleAction(sled, np.float64(-1), np.float64(3))
    spec, cost = task_of(env)
    assert (spec.states, spec.actions, cost.spec) == (("x", "v"), {"force": (-1, 3)}, spec)
    assert cost([0.2, 0.0], [1.0]) == sled.cost([0.2, 0.0], [0.0])
    mbrl.run_episode(env, mbrl.FunctionPolicy(spec), steps=1)
    assert sled.sent == pytest.approx([force])
    with pytest.raises(mbrl.InputError, match="RescaleAction, which changes the actions"):
        check_env(env, sled.system_spec)


def test_a_cost_that_no_longer_holds_is_dropped():
    sled = Sled()
    assert task_of(wrappers.TransformReward(sled, lambda r: -r)) == (sled.system_spec, None)
    sled.cost = mbrl.QuadraticCost(sled.system_spec, {"x": 0.5}, {"x": 1, "force": 1})
    assert task_of(wrappers.RescaleAction(sled, np.float64(0), np.float64(1)))[1] is None


@pytest.mark.parametrize("change", [np.degrees, np.flip, np.negative, lambda x: x + 1])
def test_changed_observations_are_undescribed_or_refused(change):
    sled = Sled(safe_action=[-1.0])
    env = seen_as(change)(sled)
    assert task_of(env) == (None, None)
    spec = mbrl.spec_of(env)
    assert (spec.states, spec.dt, spec.safe_action) == (("x0", "x1"), 0.1, {"u0": -1})
    with pytest.raises(mbrl.InputError, match="TransformObservation"):
        check_env(env, sled.system_spec)
    with pytest.raises(mbrl.InputError, match=r"TransformObservation.*state limits"):
        task_of(seen_as(change)(Sled(state_limits={"x": (-1, 1)})))


def test_a_running_normalisation_is_refused_by_name():
    env = wrappers.NormalizeObservation(gym.make(CART_POLE))
    for use in task_of, mbrl.spec_of, lambda e: check_env(e, e.unwrapped.system_spec):
        with pytest.raises(mbrl.InputError, match="NormalizeObservation"):
            use(env)


def test_repeated_actions_lengthen_the_step():
    sled = Sled()
    spec, cost = task_of(Late(Repeat(sled)))
    assert spec.dt == cost.spec.dt == pytest.approx(0.3)
    assert mbrl.spec_of(Repeat(gym.make("Pendulum-v1"))).dt == pytest.approx(0.15)
    check_env(Repeat(sled), spec)
    with pytest.raises(mbrl.InputError, match="Repeat, which changes the control period"):
        check_env(Repeat(sled), sled.system_spec)


def test_an_unknown_number_of_repeats_is_refused_until_the_wrapper_describes_itself():
    env = Uneven(Sled())
    with pytest.raises(mbrl.InputError, match="Uneven repeats actions"):
        task_of(env)
    env.dt = 0.2
    assert task_of(env)[0].dt == 0.2
    env.system_spec = dataclasses.replace(env.unwrapped.system_spec, dt=0.25)
    assert task_of(env) == (env.system_spec, env.unwrapped.cost)


def test_a_vector_environment_is_refused():
    env = gym.make_vec("Pendulum-v1", 2)
    for use in mbrl.run_episode, mbrl.evaluate, lambda e, _: mbrl.spec_of(e):
        with pytest.raises(mbrl.InputError, match="vector environment"):
            use(env, lambda _: [0.0])
