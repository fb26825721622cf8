from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

from controllers import GraspLearner, load
from tests.grasping import bars  # noqa: F401
from tests.support import command

SMALL = "grasp", "Bars-v0", "--pretraining", 2, "--tests", 2


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def history(folder):
    return pd.read_csv(Path(folder, "history.csv")).drop(columns="compute_seconds")


def test_a_run_that_is_stopped_resumed_or_replayed_is_the_same_run(capsys):
    assert command(*SMALL, "--attempts", 12, "--seed", 3) == 0
    assert "In 2 new attempts" in capsys.readouterr().out
    whole = history("runs/grasp-1")
    assert len(whole) == 12 and whole["push"].notna().sum() == whole["pushed"].sum() > 0
    assert Path("runs/grasp-1/attempts.png").exists()
    assert command("run", "runs/grasp-1/learner.mbrl", "--episodes", 1) == 0

    improve = GraspLearner._improve

    def interrupted(self, rng):
        if len(self.history) == 5:
            raise KeyboardInterrupt
        improve(self, rng)

    with mock.patch.object(GraspLearner, "_improve", interrupted):
        assert command(*SMALL, "--attempts", 12, "--seed", 3, "--out", "part") == 130
    assert len(load("part/learner.mbrl").history) == 5
    assert "has the seed 3, not 4" in command("grasp", "--resume", "--out", "part", "--seed", 4)
    assert "--overwrite" in command(*SMALL, "--out", "part")
    assert "own record" in command("grasp", "--replay", "part", "--out", "part", "--overwrite")
    assert "no run of `mbrl curriculum`" in command("curriculum", "--replay", "part")
    assert command("grasp", "--resume", "--out", "part") == 0
    assert command("grasp", "--replay", "part", "--out", "again") == 0
    for folder in "part", "again":
        pd.testing.assert_frame_equal(history(folder), whole)
