import gymnasium as gym
import numpy as np
import pytest

import mbrl
from tests.support import Sled


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        ([[0], [np.nan]], [[0]], r"observations must be finite, but entry \[1, 0\]"),
        ([[0], [1]], [[np.inf]], "actions must be finite"),
        ([[0]], [[0]], "needs 2 observations"),
        ([[0], [1, 2]], [[0]], "rows of one length"),
    ],
)
def test_a_bad_episode_is_refused(observations, actions, message):
    with pytest.raises(mbrl.InputError, match=message):
        mbrl.Episode(observations, actions)


def test_actions_are_recorded_as_the_plant_got_them():
    episode = mbrl.run_episode(gym.make("Pendulum-v1"), lambda _: [5.0], seed=0, steps=4)
    assert episode.observations.shape == (5, 3)
    assert episode.actions.tolist() == [[2.0]] * 4
    assert episode.rewards.shape == (4,)
    assert not episode.terminated


def test_a_nan_from_a_plain_function_never_reaches_the_plant():
    env = Sled()
    with pytest.raises(mbrl.InputError, match="action must be finite"):
        mbrl.run_episode(env, lambda _: [np.nan])
    assert env.sent == []


def test_a_failing_sensor_ends_the_episode_with_the_safe_action():
    sled = Sled()
    env = gym.wrappers.TransformObservation(sled, lambda x: x * np.nan if sled.t > 5 else x, None)
    with pytest.warns(UserWarning, match="NaN"):
        episode = mbrl.run_episode(env, mbrl.FunctionPolicy(sled.system_spec, lambda _: 1))
    assert len(episode) == 5
    assert sled.sent[-2:] == [1, 0]


def test_a_state_limit_ends_the_episode_with_the_safe_action():
    env = Sled(state_limits={"x": (-0.3, 0.3)}, safe_action=[-0.1])
    episode = mbrl.run_episode(env, mbrl.FunctionPolicy(env.system_spec, lambda _: 2))
    assert episode.terminated
    assert (episode.observations[:-2, 0] <= 0.3).all()
    assert env.sent == [2] * (len(episode) - 1) + [-0.1]


def test_a_spec_comes_from_the_spaces():
    spec = mbrl.spec_of(gym.make("Pendulum-v1"))
    assert (spec.n_states, spec.actions, spec.dt) == (3, {"u0": (-2, 2)}, 0.05)
    assert mbrl.spec_of(gym.make("CartPole-v1")).levels == {"u0": (0, 1)}
    env = Sled()
    env.action_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    with pytest.raises(mbrl.InputError, match="must be finite"):
        mbrl.spec_of(env)


def test_the_policy_sees_whole_observations_and_the_episode_holds_what_is_kept():
    env = gym.make("Pendulum-v1")
    episode = mbrl.run_episode(env, lambda seen: seen[2:], seed=0, steps=3, keep=lambda x: -x[:2])
    whole = mbrl.run_episode(env, lambda seen: seen[2:], seed=0, steps=3)
    np.testing.assert_array_equal(episode.observations, -whole.observations[:, :2])
