from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from controllers import ImitationPolicy, load
from controllers.imitation import PoseNetwork
from mbrl.pictures import read_gif
from tests.imitation.scenes import LIMITS, network, recording, table
from tests.support import command

gym.register("LateTable-v0", lambda render_mode=None: table.__wrapped__(), disable_env_checker=True)
DESCRIBED = "--dt", 0.2, "--actions", ",".join(LIMITS)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network().save("runs/pose.mbrl")


def test_a_recording_becomes_a_policy_and_a_film(capsys):
    np.savez("mine.npz", images=recording().observations["image"], actions=recording().actions)
    assert command("imitate", "mine.npz", "--env", "LateTable-v0", "--episodes", 1) == 0
    scores = pd.read_csv("runs/imitate-1/comparison.csv", index_col="policy")
    assert scores.success.to_dict() == {"replay": 0, "imitation": 1}
    assert isinstance(load("runs/imitate-1/policy.mbrl"), ImitationPolicy)
    assert len(read_gif("runs/imitate-1/imitation.gif", 0.2)) > 10
    assert "0.20 s late" in capsys.readouterr().out


def test_imagine_saves_a_network_and_spares_an_older_one():
    assert "--overwrite" in command("imagine", "--steps", 1)
    assert command("imagine", "--steps", 1, "--out", "new.mbrl") == 0
    assert isinstance(load("new.mbrl"), PoseNetwork)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["damaged.npz"], "--dt 0.1 --actions"),
        (["damaged.npz", *DESCRIBED], "np.savez"),
        (["runs/pose.mbrl", *DESCRIBED], "holds no Episode"),
        (["--env", "LateTable-v0"], "needs a demonstration"),
        (["--task", "juggle"], "grasp, place, insert"),
    ],
)
def test_misuse_is_one_line(arguments, cause):
    Path("damaged.npz").write_bytes(b"PK")
    assert cause in command("imitate", *arguments)
