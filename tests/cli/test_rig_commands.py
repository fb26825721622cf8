"""`mbrl fit`, `new`, `add` and `improve`."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from controllers import load
from tests.rigs import pendulum
from tests.support import command

EXAMPLES = Path(__file__).parents[2] / "examples"
RIG = EXAMPLES / "hardware_rig.toml"


@pytest.fixture(autouse=True)
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["a.csv", "b.csv"]):
        episode = pendulum(seed, 80, delay=1)
        rows = np.c_[0.05 * np.arange(81), episode.observations, np.append(episode.actions, 0)]
        pd.DataFrame(rows, columns=["t", "theta", "omega", "torque"]).to_csv(name, index=False)


def test_fit_reports_and_saves_and_never_overwrites(capsys):
    assert not command("fit", "a.csv", "b.csv", "--spec", RIG, "--out", "out")
    printed = capsys.readouterr().out
    assert "This model predicts well" in printed and "act 1 step (0.05 s) late" in printed
    assert load("out/model.mbrl").delay == 1
    assert Path("out/report.png").read_bytes().startswith(b"\x89PNG")
    errors = pd.read_csv("out/errors.csv")
    assert (errors.model < errors.hold).all()
    assert "already holds files" in command("fit", "a.csv", "--spec", RIG, "--out", "out")
    assert "named twice" in command("fit", "a.csv", "--test", "a.csv", "--spec", RIG)


@pytest.mark.filterwarnings("ignore:The loop didn't keep its rate")
def test_the_loop_from_the_shell(monkeypatch):
    assert not command("new", RIG, "--out", "rig")
    monkeypatch.setattr("sys.argv", ["hardware_trial.py", "rig", "trial1.csv"])
    runpy.run_path(str(EXAMPLES / "hardware_trial.py"))
    assert not command("add", "rig", "trial1.csv")
    assert not command("improve", "rig")
    learner, policy = load("rig/learner.mbrl"), load("rig/next.mbrl")
    assert learner.model.memory.derived == ("omega",)
    assert policy([0.3]) == pytest.approx(learner.explorer([0.3]))
    assert len(pd.read_csv("rig/history.csv")) == len(learner.episodes)


def test_a_refused_command_leaves_the_learner_as_it_was():
    assert "holds no rig's learner" in command("add", "rig", "a.csv")
    assert not command("new", RIG, "--out", "rig")
    assert "nothing to learn from" in command("improve", "rig")
    assert not command("add", "rig", "a.csv")
    assert "already holds files" in command("new", RIG, "--out", "rig")
    assert "a.csv has been added before" in command("add", "rig", "b.csv", "a.csv")
    assert "no file c.csv" in command("add", "rig", "b.csv", "c.csv")
    Path("rig/rig.toml").write_text(RIG.read_text().replace("0.05", "0.1"))
    assert "no longer the learner's" in command("add", "rig", "b.csv")
    assert len(load("rig/learner.mbrl").episodes) == 1
