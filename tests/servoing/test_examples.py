"""These use the real ResNet, and skip themselves where its weights can't be had."""

import gymnasium as gym
import numpy as np
import pytest

import mbrl
from controllers import VisualServo, load
from controllers.servoing import Features
from mbrl.envs.plates import Plates
from tests.support import run_example


@pytest.fixture(autouse=True)
def real_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    try:
        Features()
    except mbrl.InputError as error:
        pytest.skip(str(error))


def test_the_camera_loop_returns_to_its_goal():
    names = run_example("servo_camera_loop")
    assert names["policy"].status.state == "converged"
    assert names["gimbal"].position == pytest.approx([150, 140], abs=1.5)


def test_the_car_example_saves_its_servo_and_pictures(tmp_path, monkeypatch):
    make, explore, learn = gym.make, VisualServo.learn_dynamics, VisualServo.learn
    monkeypatch.setattr(gym, "make", lambda *a, **k: make(*a, **k, max_episode_steps=2))
    monkeypatch.setattr(VisualServo, "learn_dynamics", lambda self, env: explore(self, env, 12))
    monkeypatch.setattr(VisualServo, "learn", lambda self, env, trials: learn(self, env, 1))
    assert len(run_example("servo_car")["table"]) == 10
    assert load("car_servo.mbrl").actuators.names == ("sideways", "forward", "up", "yaw")
    assert {file.suffix for file in tmp_path.iterdir()} == {".mbrl", ".png", ".gif"}


def test_six_axes_return_to_a_view_in_other_light_and_on_another_tabletop():
    policy = VisualServo.from_env(Plates()).learn_dynamics(Plates(), 220, progress=False).policy
    for changes in {"start": 2, "uneven_light": True}, {"new_tabletop": True}:
        env, errors = Plates(**changes), []
        observation, info = env.reset(seed=100)
        policy.reset()
        for _ in range(20):
            action = policy(observation)
            if policy.status.state == "converged":
                errors.append([info["distance"], info["angle"]])
            observation, *_, info = env.step(action)
        assert policy.status.state == "converged"
        assert np.less(
            [*errors, [info["distance"], info["angle"]]], [0.0015, np.radians(0.3)]
        ).all()
