import contextlib

import pytest
import torch

from mbrl.envs.poster import Poster
from tests.servoing.cameras import TARGET, actions, explored


@contextlib.contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def learned_actions():
    env = Poster(target=TARGET, steps=5)
    servo = explored(env, 25, features=torch.nn.AvgPool2d(8), box=[0.6, 0.2, 0.8, 0.5])
    return actions(servo.learn(env, 1, progress=False).policy)


def test_torchs_global_modes_change_nothing():
    expected = learned_actions()
    for mode in float64_by_default, torch.inference_mode:
        with mode():
            assert learned_actions() == pytest.approx(expected, abs=1e-4)
