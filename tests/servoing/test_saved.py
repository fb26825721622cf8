"""Files from the first release still load, and give the actions that they gave then."""

from pathlib import Path

import pytest
import torch

from controllers import load
from tests.servoing.cameras import actions

SAVED = Path(__file__).parent.parent / "saved"
ACTIONS = [-0.05779, -0.05785, -0.05997]
EXPLORED = [-0.03243, 0.02473, -0.0266]


def test_a_saved_learner_and_its_servo_act_as_they_did():
    learner, policy = (
        load(SAVED / name, features=torch.nn.AvgPool2d(24))
        for name in ("servo-learner.mbrl", "servo.mbrl")
    )
    frames = learner.episodes[0].observations
    seen = [{"image": image, "goal": frames["goal"][0]} for image in frames["image"]]
    assert actions(policy, seen).ravel() == pytest.approx(ACTIONS, abs=1e-4)
    assert actions(learner.policy, seen).ravel() == pytest.approx(ACTIONS, abs=1e-4)
    explorer = load(SAVED / "servo-explorer.mbrl", features=torch.nn.AvgPool2d(24))
    for each in explorer, learner.explorer:
        assert actions(each, seen).ravel() == pytest.approx(EXPLORED, abs=1e-4)
