import gymnasium as gym
import pandas as pd
import pytest

from controllers import load
from mbrl.envs.poster import Poster
from mbrl.pictures import read_gif
from tests.support import command

gym.register("Poster-v0", Poster, kwargs={"steps": 12})
SMALL = "--features", "pixels", "--steps", 70, "--episodes", 1


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_trains_compares_and_saves_a_servo_that_replays(capsys):
    assert command("servo", "Poster-v0", *SMALL, "--trials", 1) == 0
    costs = pd.read_csv("runs/servo-1/comparison.csv", index_col="controller").cost
    assert costs["learned weights"] < costs["do nothing"] / 3
    assert len(load("runs/servo-1/learner.mbrl").history) == 1
    assert len(read_gif("runs/servo-1/servo.gif", 0.1)) == 12
    printed = capsys.readouterr().out
    assert "Trial 1" in printed and "comparison.png" in printed
    assert command(*printed.split("with: mbrl ")[1].split(), "--episodes", 1) == 0


def test_an_earlier_run_is_kept(tmp_path):
    (tmp_path / "servo.mbrl").write_text("dear")
    assert "--overwrite" in command("servo", "Poster-v0", *SMALL, "--out", tmp_path)
    assert (tmp_path / "servo.mbrl").read_text() == "dear"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["Pendulum-v1", *SMALL], '{"image": ..., "goal": ...}'),
        (["Poster-v0", *SMALL, "--box", 10, 10, 50, 50], "Divide pixels"),
        (["Poster-v0", "--weights", "absent.safetensors"], "no file"),
    ],
)
def test_misuse_is_one_line(arguments, cause):
    assert cause in command("servo", *arguments)
