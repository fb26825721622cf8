import gymnasium as gym
import pandas as pd
import pytest

from controllers import load
from mbrl.pictures import read_gif
from tests.play.puck import Puck
from tests.support import command

gym.register("Puck-v0", Puck, kwargs={"control": "position", "height": 36, "steps": 30})


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_plays_tries_goals_and_saves_a_policy_that_replays(capsys):
    assert command("play", "Puck-v0", "--trials", 3, "--episodes", 1) == 0
    assert len(load("runs/play-1/learner.mbrl").history) == 3
    assert len(read_gif("runs/play-1/play.gif", 0.1)) > 8
    printed, goals = capsys.readouterr().out, pd.read_csv("runs/play-1/goals.csv")
    assert f"The environment says {goals.is_success.sum()}." in printed
    assert command(*printed.split("with: mbrl ")[1].split(), "--episodes", 1) == 0


def test_too_little_play_is_a_failure_that_keeps_the_episodes(capsys):
    assert command("play", "Puck-v0", "--trials", 1, "--steps", 2) == 1
    assert "too few pushes" in capsys.readouterr().out
    assert len(load("runs/play-1/learner.mbrl").episodes) == 1
