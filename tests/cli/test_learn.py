"""`mbrl learn`, `run` and `study`, and the command line as a whole."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from controllers import load
from tests.support import Sled, command

SLED = "TestSled-v0"
gym.register(SLED, Sled)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learn") / "run"
    assert command("learn", SLED, "--trials", 2, "--seed", 3, "--out", folder) == 0
    return folder


def test_help_imports_nothing_heavy():
    run = [sys.executable, "-X", "importtime", "-c", "from controllers.cli.app import main; main()"]
    done = subprocess.run([*run, "--help"], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "learn" in done.stdout and "typer" in imported
    assert not imported & {"torch", "casadi", "numba", "matplotlib", "pandas"}


def test_a_run_leaves_its_history_and_pictures(finished):
    history = pd.read_csv(finished / "history.csv")
    assert history.cost.tolist() == pytest.approx(
        [trial.cost for trial in load(finished / "learner.mbrl").history]
    )
    for name in "learning_curve.png", "prediction.png", "learning.gif":
        with Image.open(finished / name) as picture:
            assert np.asarray(picture.convert("L")).std() > 5


def test_an_interrupted_run_resumes_to_the_same_policy(finished, tmp_path, monkeypatch, capsys):
    step = Sled.step

    def interrupted(self, action):
        if len(self.sent) == 30:
            raise KeyboardInterrupt
        return step(self, action)

    with monkeypatch.context() as patch:
        patch.setattr(Sled, "step", interrupted)
        assert command("learn", SLED, "--trials", 2, "--seed", 3, "--out", tmp_path) == 130
    assert len(load(tmp_path / "learner.mbrl").history) == 1
    assert command("learn", "--resume", "--out", tmp_path) == 0
    resumed, whole = (load(folder / "learner.mbrl").policy for folder in (tmp_path, finished))
    assert resumed([0.4, 0.1]) == whole([0.4, 0.1])
    assert "Trial 2: cost" in capsys.readouterr().out


def test_an_earlier_run_is_left_alone(finished):
    before = (finished / "learner.mbrl").read_bytes()
    assert "--resume" in command("learn", SLED, "--out", finished)
    assert "seed 3, not 4" in command("learn", "--resume", "--seed", 4, "--out", finished)
    assert "Can't make" in command("learn", "Nowhere-v0", "--overwrite", "--out", finished)
    assert "discrete" in command("learn", "CartPole-v1", "--overwrite", "--out", finished)
    assert (finished / "learner.mbrl").read_bytes() == before


def test_run_replays_on_the_plant_that_it_learned_on(finished, tmp_path, capsys):
    gif = tmp_path / "replay.gif"
    assert command("run", finished / "learner.mbrl", "--episodes", 2, "--gif", gif) == 0
    assert capsys.readouterr().out.count("in 25 steps") == 2
    assert "exists already" in command("run", finished / "learner.mbrl", "--gif", gif)
    assert "history.csv" in command("run", finished / "history.csv")


def test_study_compares_settings(tmp_path):
    options = "--seeds", 2, "--trials", 1, "--episodes", 1, "--jobs", 1, "--out", tmp_path
    assert "Unknown name 'speed'" in command("study", SLED, "--vary", "speed=1", *options)
    assert command("study", SLED, "--vary", "iterations=1,2", *options) == 0
    summary = pd.read_csv(tmp_path / "summary.csv")
    assert summary.setting.tolist() == ["iterations=1", "iterations=2"]
    assert summary.seeds.tolist() == [2, 2] and (tmp_path / "curves.png").exists()
