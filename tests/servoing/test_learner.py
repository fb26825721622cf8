import copy
import functools

import gymnasium as gym
import numpy as np
import pytest
import torch

import mbrl
from controllers import VisualServo
from controllers.servoing import Features
from mbrl.core.errors import NotReadyError
from mbrl.envs.poster import Poster
from tests.servoing.cameras import TARGET, actions, approach, explored, final_error

LIMITS = {"pan": (-1, 1), "tilt": (-1, 1)}
COARSE = torch.nn.AvgPool2d(8)  # a user's own features, with a quarter of the cells of pixels


@functools.cache
def pan_tilt():
    return explored(Poster(), 60, features=COARSE)


@pytest.mark.parametrize(("axes", "limit"), [(("zoom", "roll", "pan"), 500.0), (("tilt",), 1e-3)])
def test_it_needs_no_reward_whatever_the_axes_and_units(axes, limit):
    env = Poster(axes, limit, steps=14)
    servo = explored(env, 100, features=COARSE)
    assert (servo.dynamics.steps, servo.history) == (100, [])
    assert servo.dynamics.response.tolist() == [1]
    assert final_error(env, servo.policy) < 0.3


def test_rewards_teach_it_to_follow_a_target_off_centre():
    env, servo = Poster(target=TARGET, steps=20), copy.deepcopy(pan_tilt())
    before = servo.policy
    servo.learn(env, 3, progress=False)
    assert (servo.box[:2] + servo.box[2:]) / 2 == pytest.approx(TARGET, abs=0.06)
    assert final_error(env, servo.policy) < 1 < 20 < final_error(env, before)


def test_a_trial_adds_half_a_typical_step_of_noise():
    servo, seen = pan_tilt(), approach()
    explorer = servo.explorer
    explorer.policy.decide = lambda _: np.zeros(2)
    noise = actions(explorer, seen[:1] * 300)
    assert noise.std(0) / servo.dynamics.typical_effort == pytest.approx(0.5, rel=0.2)


def test_a_still_scene_gets_no_box():
    still = copy.deepcopy(pan_tilt()).learn(Poster(steps=14), 3, progress=False)
    assert still.box is None and final_error(Poster(steps=12), still.policy) < 0.2


def test_the_published_model_law_and_fqi_work():
    env = Poster(steps=25)
    servo = explored(env, 250, features=COARSE, method="published", shared=False)
    servo.learn(env, 2, progress=False)
    weights = servo.candidate.weights
    assert weights.channels.min() >= 0 and np.ptp(weights.channels) > 0
    observation, _ = env.reset(seed=0)
    env.pose[:2] = 4, -3
    policy = servo.candidate
    for _ in range(10):
        *_, info = env.step(policy(observation | {"image": env.look()}))
    assert info["error"] < 1


def test_trials_alone_teach_the_dynamics_and_no_reward_leaves_the_weights_equal():
    env = gym.wrappers.TransformReward(Poster(steps=30), lambda _: 0.0)
    servo = VisualServo(LIMITS, COARSE).learn(env, 2, progress=False)
    assert servo.dynamics.steps == 60 and "No reward" in servo.history[-1].note
    assert np.ptp(servo.policy.weights.cells) == 0
    assert final_error(Poster(steps=15), servo.policy) < 0.3


def test_more_exploring_leaves_a_policy_as_it_was():
    servo = copy.deepcopy(pan_tilt())
    policy = servo.policy
    before = actions(policy)
    servo.learn_dynamics(Poster(), 20, progress=False)
    assert np.array_equal(actions(policy), before)
    assert not np.array_equal(actions(servo.policy), before)


def test_it_rests_at_a_safe_action_that_is_not_zero():
    env = gym.wrappers.RescaleAction(Poster(steps=12), np.float32(1000), np.float32(2000))
    with pytest.raises(mbrl.InputError, match="safe_action"):
        VisualServo.from_env(env, features="pixels")
    policy = explored(env, 50, safe_action=[1500, 1500]).policy
    assert final_error(env, policy) < 0.3
    blank = np.zeros((96, 128, 3), np.uint8)
    assert policy({"image": blank, "goal": blank}).tolist() == [1500, 1500]


def test_misuse_is_named_and_changes_nothing():
    servo, black = VisualServo(LIMITS, "pixels"), np.zeros((3, 32, 32, 3), np.uint8)
    with pytest.raises(NotReadyError, match="learn_dynamics"):
        _ = servo.policy
    for source, cause in [
        (Poster(["pan"]), "the servo has 2"),
        (mbrl.Episode(np.zeros((3, 2)), np.zeros((2, 2))), "image"),
        (mbrl.Episode({"image": black, "goal": black}, np.zeros((2, 3))), "actions"),
        (mbrl.Episode({"image": black, "goal": black}, np.zeros((2, 2))), "blank"),
        ([], "no step"),
    ]:
        with pytest.raises(mbrl.InputError, match=cause):
            servo.learn_dynamics(source, progress=False)
    assert servo.dynamics.steps == 0
    with pytest.raises(mbrl.InputError, match="aligned, published"):
        VisualServo(LIMITS, "pixels", method="paper")


def test_no_setting_is_ignored():
    assert VisualServo(LIMITS, "pixels").method == "flow"
    servo = VisualServo(LIMITS, "pixels", kernel=5)
    assert (servo.method, servo.dynamics.kernel, servo.dynamics.shared) == ("aligned", 5, True)
    with pytest.raises(mbrl.InputError, match="no filters for shared"):
        VisualServo(LIMITS, "pixels", method="flow", shared=False)
    with pytest.raises(mbrl.InputError, match="device 'gpu'"):
        VisualServo(LIMITS, Features("pixels"), device="gpu")


def test_an_action_that_exploring_never_reached_is_named_and_not_called_converged():
    env = Poster(("pan", "tilt", "roll"), steps=10)
    with pytest.warns(UserWarning, match="^roll never moved"):
        policy = explored(env, 26).policy
    assert final_error(env, policy, seed=1) > 3
    assert policy.status.state != "converged"
