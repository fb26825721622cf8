import dataclasses
import warnings

import numpy as np
import pytest

import mbrl
from controllers import PolicyAdjustment, load
from controllers.adjustment import Feasibility
from mbrl.system.actuators import Actuators
from tests.adjustment.carts import (
    Cart,
    adjusted_to,
    gap,
    learner_for,
    source_episodes,
    spring,
    weak,
)

TARGETS = {
    "a slope": Cart(bias=-1.0),
    "a reversed motor in other units": Cart([-0.01], [(-600, 600)]),
    "a motor in percent": Cart([0.1], [(0, 100)], bias=-5.0),
    "two unlike motors": Cart([1.0, -0.2], [(-2, 2), (-10, 10)]),
}


def test_a_weak_motor_gets_the_same_force():
    for state in source_episodes()[0].observations[::4]:
        assert 0.4 * weak().policy(state) == pytest.approx(spring(state), abs=0.05)
    assert weak().feasibility.ok and not any(trial.note for trial in weak().history)


@pytest.mark.parametrize("cart", TARGETS.values(), ids=TARGETS)
def test_the_motion_comes_back(cart):
    learner = learner_for(cart)
    assert gap(cart, learner.policy) > 0.08
    assert gap(cart, learner.learn(cart, 2, progress=False).policy) < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_the_source_itself_is_left_alone(seed):
    cart = Cart()
    learner = learner_for(cart, seed=seed)
    for _ in range(3):
        assert gap(cart, learner.learn(cart, progress=False).policy) < 0.01


def test_a_trial_is_one_episode_and_needs_no_reward():
    cart = Cart([0.4])
    adjusted_to(cart, 2)
    assert cart.resets == 2
    by_hand = learner_for(cart)
    for episode in weak().episodes:
        by_hand.add(mbrl.Episode(episode.observations, episode.actions))
        by_hand.improve()
    assert by_hand.policy([0.1, 0.2]) == weak().policy([0.1, 0.2])


@pytest.mark.parametrize(
    "regressor", [mbrl.Ensemble(members=3, width=16, steps=300), mbrl.LinearRegressor()]
)
def test_it_takes_another_regressor(regressor, tmp_path):
    cart = Cart([0.4])
    learner = adjusted_to(cart, regressor=regressor)
    assert type(learner.inverse.regressor) is type(regressor)
    assert gap(cart, learner.policy) < 0.03
    learner.save(tmp_path / "learner.mbrl")
    assert load(tmp_path / "learner.mbrl", source_policy=spring).regressor == regressor


def test_loading_asks_for_the_source_policy(tmp_path):
    weak().save(tmp_path / "learner.mbrl")
    with pytest.raises(mbrl.InputError, match="source_policy="):
        load(tmp_path / "learner.mbrl")


def test_limits_that_are_in_the_way_are_named():
    with pytest.warns(UserWarning, match="infeasible.*limits are the cause.*Give a `cost`"):
        verdict = adjusted_to(Cart([0.4], [(-1.5, 1.5)]), 1).feasibility
    wanted = np.vstack([episode.actions for episode in source_episodes()]) / 0.4
    assert verdict.infeasible == pytest.approx((abs(wanted) > 1.75).mean(), abs=0.05)
    assert verdict.needed["u0"][1] == pytest.approx(wanted.max(), rel=0.15)


@pytest.mark.parametrize("actions", [lambda _: [0.3], spring], ids=["constant", "pure feedback"])
def test_too_little_excitation_is_refused_and_learning_goes_on(actions):
    cart = Cart([0.4])
    learner = learner_for(cart)
    learner.add(mbrl.run_episode(cart, actions, seed=0))
    with pytest.raises(mbrl.InputError, match=r"excitation.*'u0'"):
        learner.improve()
    assert gap(cart, learner.learn(cart, 2, progress=False).policy) < 0.02


def test_a_motor_without_effect_changes_nothing():
    with pytest.warns(UserWarning, match="excitation.*u0"):
        learner = adjusted_to(Cart([0.0]), 1)
    assert learner.policy([0.1, 0.2]) == pytest.approx(spring([0.1, 0.2]))


def test_a_source_that_fails_on_the_target_gets_the_safe_action():
    def fragile(observation):
        return spring(observation) if observation[0] < 0.6 else [np.nan]

    with pytest.warns(UserWarning, match="source policy returns NaN"):
        policy = adjusted_to(Cart(bias=1.5), 1, policy=fragile).policy
    assert policy([0.7, 0.0]).tolist() == [0]
    assert "NaN" in policy.status.reason


def test_derived_velocities_serve():
    class Blind(Cart):
        def __init__(self, gain):
            super().__init__([gain], noise=1e-4)
            self.observation_space = type(self.action_space)(-np.inf, np.inf, (1,))

        def reset(self, **options):
            return super().reset(**options)[0][:1], {}

        def step(self, action):
            observation, *rest = super().step(action)
            return observation[:1], *rest

    def slow(observation):
        return 0.5 - observation

    episodes = [mbrl.run_episode(Blind(1), slow, seed=seed) for seed in range(2)]
    cart = Blind(0.4)
    learner = PolicyAdjustment(cart.system_spec, slow, episodes)
    with warnings.catch_warnings(action="error"):
        learner.learn(cart, 3, progress=False)
    path = mbrl.run_episode(cart, learner.policy, seed=0).observations
    assert path == pytest.approx(episodes[0].observations, abs=0.05)


def test_a_clock_and_a_constant_among_the_states_do_no_harm():
    spec = dataclasses.replace(Cart().system_spec, states=["x", "v", "time", "load"])

    def clocked(episode):
        steps = np.arange(len(episode) + 1.0)
        return mbrl.Episode(np.c_[episode.observations, steps, 0 * steps], episode.actions)

    learner = PolicyAdjustment(spec, spring, [clocked(e) for e in source_episodes()])
    learner.add([clocked(episode) for episode in weak().episodes])
    learner.improve()
    assert learner.feasibility.ok
    for state in clocked(source_episodes()[0]).observations[::4]:
        assert 0.4 * learner.adjusted(state) == pytest.approx(spring(state), abs=0.1)


def test_a_verdict_names_the_actions_that_are_furthest_beyond_their_limits():
    actuators = Actuators(dict.fromkeys("abcde", (-1, 1)))
    commands = np.array([[1.1, -3.0, 2.0, 0.0, 1.2], [0.0, 0.0, -2.5, 1.5, 0.0]])
    verdict = Feasibility._count(actuators, commands, np.zeros(2, bool), abs(commands) > 1)
    ranges = "c from -2.5 to 2, b from -3 to 1, d from -1 to 1.5, and more of 2 others."
    assert str(verdict).endswith(ranges)
