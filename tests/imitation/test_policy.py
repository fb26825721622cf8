import copy

import gymnasium as gym
import numpy as np
import pytest

import mbrl
from controllers import ImitationPolicy, load
from controllers.imitation.baselines import Replay
from tests.imitation.scenes import demonstration, recording, table


@pytest.fixture(scope="module")
def policy():
    return ImitationPolicy(demonstration())


class Fault(gym.Wrapper):
    """Changes each image by `fault(image, last)` once the policy has begun to descend."""

    def __init__(self, policy, fault):
        super().__init__(table())
        self.policy, self.fault, self.last = policy, fault, None

    def step(self, action):
        observation, *rest = self.env.step(action)
        if self.policy.status.keyframe:
            observation = {"image": self.fault(observation["image"], self.last)}
        self.last = observation["image"]
        return observation, *rest


@pytest.mark.parametrize("seed", [101, 102])
def test_it_does_the_task_where_the_object_now_lies(policy, seed):
    episode = mbrl.run_episode(table(), policy, seed=seed)
    assert episode.rewards[-1] == 1
    assert (policy.status.state, policy.status.ok, policy.status.halt) == ("done", True, True)


def test_replay_succeeds_only_where_it_was_recorded():
    replay = Replay(recording().actions)
    assert [mbrl.run_episode(table(), replay, seed=s).rewards[-1] for s in (100, 101)] == [1, 0]


def test_a_loaded_policy_acts_alike(policy, tmp_path):
    policy.save(tmp_path / "policy.mbrl")
    both = copy.deepcopy(policy), load(tmp_path / "policy.mbrl")
    episodes = [mbrl.run_episode(table(), one, seed=101, steps=12) for one in both]
    np.testing.assert_array_equal(episodes[0].actions, episodes[1].actions)


def test_without_the_object_it_stays_up_and_says_so(policy):
    observation, _ = table().reset(seed=101, options={"absent": True})
    policy.reset()
    while not policy.status.halt:
        observation, *_ = table().step(action := policy(observation))
        assert table().unwrapped.hand()[0][2] > 0.25
    assert (policy.status.state, policy.status.ok) == ("lost", False)
    assert action.tolist() == policy(observation).tolist() == [0] * 6 + [-1]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda image, last: last, "stalled: the images repeat"),
        (lambda image, last: 0 * image, "stalled: the images are blank"),
        (lambda image, last: np.roll(image, 70, axis=1), "lost: the obj"),
    ],
)
def test_a_failing_camera_stops_the_hand_at_once(policy, fault, reason):
    episode = mbrl.run_episode(Fault(policy, fault), policy, seed=101)
    assert policy.status.reason.startswith(reason) and not policy.status.ok
    assert not episode.actions[-8:, :6].any() and table().unwrapped.hand()[0][2] > 0.2


def test_a_blocked_arm_is_not_driven_on(policy):
    blocked = gym.wrappers.TransformAction(table(), lambda action: 0 * action, table().action_space)
    episode = mbrl.run_episode(blocked, policy, seed=101)
    assert policy.status.halt and not policy.status.ok
    assert episode.actions[:, 2].sum() * 0.2 < 0.15


def test_a_camera_that_reuses_its_buffer_is_not_taken_for_frozen(policy):
    buffer = np.zeros_like(recording().observations["image"][0])

    def reused(observation):
        buffer[:] = observation["image"]
        return {"image": buffer}

    env = gym.wrappers.TransformObservation(table(), reused, None)
    ours, theirs = (mbrl.run_episode(e, policy, seed=101, steps=6) for e in (env, table()))
    np.testing.assert_array_equal(ours.actions, theirs.actions)


def test_another_camera_is_refused(policy):
    with pytest.raises(mbrl.InputError, match="other proportions"):
        policy({"image": np.zeros((100, 200, 3), np.uint8)})
