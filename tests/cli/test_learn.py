"""`mbrl learn`, `run` and `study`, and the command line as a whole."""

import sys
from pathlib import Path

import filelock
import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mbrl
from controllers import load
from controllers.cli.plants import Filmed, frame_time, make_env
from mbrl import InputError
from mbrl.pictures import read_gif, save_gif
from tests.support import Sled, command

SLED = "TestSled-v0"
gym.register(SLED, Sled)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learn") / "run"
    assert command("learn", SLED, "--trials", 2, "--seed", 3, "--out", folder) == 0
    return folder


def test_a_run_leaves_its_history_and_pictures(finished):
    history = pd.read_csv(finished / "history.csv")
    assert history.cost.tolist() == pytest.approx(
        [trial.cost for trial in load(finished / "learner.mbrl").history]
    )
    assert load(finished / "policies/trial-2.mbrl")([0.4, 0.1]).shape == (1,)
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


def test_a_folder_in_use_is_refused(finished):
    with filelock.FileLock(finished / ".lock"):
        for option in "--resume", "--overwrite":
            assert "in use by another" in command("learn", SLED, option, "--out", finished)


def test_learning_goes_on_while_a_spreadsheet_holds_the_history(tmp_path, monkeypatch):
    replace = Path.replace

    def as_on_windows(self, target):
        if Path(target).name == "history.csv":
            raise PermissionError(13, "Access is denied")
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", as_on_windows)
        assert command("learn", SLED, "--trials", 1, "--out", tmp_path) == 0
    assert len(pd.read_csv(tmp_path / "history.new.csv")) == 1
    assert command("learn", "--resume", "--out", tmp_path) == 0
    assert [file.name for file in tmp_path.glob("*.csv")] == ["history.csv"]


@pytest.mark.filterwarnings("ignore:.*No render fps")
def test_a_film_needs_no_stated_frame_rate(finished, tmp_path, monkeypatch):
    monkeypatch.setitem(Sled.metadata, "render_fps", None)
    assert command("run", finished / "learner.mbrl", "--gif", tmp_path / "film.gif") == 0
    with Image.open(tmp_path / "film.gif") as film:
        assert film.info["duration"] % 50 == 0


def test_an_environment_is_found_in_the_current_folder(tmp_path, monkeypatch):
    text = "import gymnasium\ngymnasium.register('Local-v0', 'tests.support:Sled')\n"
    (tmp_path / "local_rig.py").write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    assert isinstance(make_env("local_rig:Local-v0").unwrapped, Sled)


@pytest.mark.parametrize(
    ("env_id", "keyword"), [("mbrl/CartPoleSwingUp-v0", "pole_mass"), ("Pendulum-v1", "g")]
)
def test_a_wrong_constant_gets_a_list_of_the_right_ones(env_id, keyword):
    with pytest.raises(InputError, match=rf"Unknown name 'weight'.*Use one of:.* {keyword},"):
        make_env(env_id, weight=2)


def test_a_fast_plant_is_filmed_to_its_end_in_real_time(tmp_path):
    with Filmed(make_env("mbrl/RoughCartPoleSwingUp-v0", dt=0.002)) as env:
        mbrl.run_episode(env, lambda _: [0.0], seed=0)
    save_gif(tmp_path / "film.gif", env.frames, frame_time(env))
    assert len(read_gif(tmp_path / "film.gif", 0.1)) == pytest.approx(41, abs=1)


def test_the_method_may_be_mpc_and_a_resumed_run_keeps_it(tmp_path):
    assert command("learn", SLED, "--method", "mpc", "--trials", 2, "--out", tmp_path) == 0
    assert type(load(tmp_path / "learner.mbrl")).__name__ == "MPCLearner"
    assert (tmp_path / "learning_curve.png").exists()
    assert "the method mpc" in command("learn", "--resume", "--method", "pilco", "--out", tmp_path)
