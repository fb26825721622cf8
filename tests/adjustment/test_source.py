import dataclasses

import gymnasium as gym
import numpy as np
import pytest
import torch

import mbrl
from controllers import PolicyAdjustment, load
from tests.adjustment.carts import Cart, source_episodes, spring

SPEC = Cart().system_spec
WIDE = mbrl.Episode(np.ones((4, 3)), np.ones((3, 1)))


@pytest.mark.parametrize(
    ("policy", "episodes", "message"),
    [
        (spring, [], "Record some"),
        (spring, None, "Record some"),
        (spring, [np.zeros((5, 2))], "list of mbrl.Episode"),
        (spring, [WIDE], "3 columns.*2 states"),
        (spring, [WIDE, *source_episodes()], "differ"),
        ("policy.mbrl", source_episodes(), "must be callable"),
        (lambda _: [np.nan], source_episodes(), "returns NaN"),
        (lambda _: [0.0, 0.0], source_episodes(), "returns 2 actions"),
        (lambda x: -spring(x), source_episodes(), "didn't make"),
        (lambda x: 0.5 * spring(x), source_episodes(), "didn't make"),
        (lambda _: [9.0], source_episodes(), "didn't make"),
        (spring, [mbrl.run_episode(Cart(), lambda _: [0.0], seed=0)], "didn't make"),
    ],
)
def test_a_source_that_does_not_fit_is_refused(policy, episodes, message):
    with pytest.raises(mbrl.InputError, match=message):
        PolicyAdjustment(SPEC, policy, episodes)


def test_another_control_period_is_refused():
    with pytest.raises(mbrl.InputError, match="same control period"):
        PolicyAdjustment(dataclasses.replace(SPEC, dt=0.05), spring, source_episodes())


def test_a_source_that_relied_on_its_motors_limit_keeps_it():
    episodes = [mbrl.run_episode(Cart(limits=[(-1, 1)]), spring, seed=0)]
    assert PolicyAdjustment(SPEC, spring, episodes).policy([0.0, 0.0]).tolist() == [1]


def test_a_source_with_a_memory_is_reset():
    class Counting:
        steps = 0

        def reset(self):
            self.steps = 0

        def __call__(self, observation):
            self.steps += 1
            return [0.01 * self.steps]

    policy = PolicyAdjustment(SPEC, Counting(), mbrl.run_episode(Cart(), Counting())).policy
    for _ in range(2):
        policy.reset()
        assert [policy([0.0, 0.0])[0] for _ in range(2)] == [0.01, 0.02]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_network_gets_the_dtype_that_its_robot_gave(dtype, tmp_path):
    env = gym.wrappers.TransformObservation(Cart(), lambda x: dtype(np.float32(x)), None)
    gains = torch.from_numpy(dtype([[-4, -2.5]]))

    def network(observation):
        return (2 + gains @ torch.from_numpy(observation)).numpy()

    PolicyAdjustment(SPEC, network, mbrl.run_episode(env, network)).save(tmp_path / "saved.mbrl")
    assert load(tmp_path / "saved.mbrl", source_policy=network).policy([0.25, 0.0]).tolist() == [1]
