import pandas as pd

from controllers import load
from tests.support import command


def test_a_schedule_on_any_attribute_is_resumed_and_tested_at_its_hardest(tmp_path, capsys):
    way = "--attribute", "steps", "--span", 2, 6  # the longer the episode, the "harder"
    line = "curriculum", "--teacher", "schedule", *way, "--tests", 1, "--out", tmp_path
    assert command(*line, "--trials", 2) == 0
    assert "at full difficulty: return -6," in capsys.readouterr().out
    assert command("curriculum", "--resume", "--out", tmp_path, "--trials", 3) == 0
    table = pd.read_csv(tmp_path / "history.csv")
    assert table["difficulty"].tolist() == [0, 1, 1] and table["steps"].tolist() == [2, 6, 6]
    assert (tmp_path / "curriculum.png").exists()

    assert "no attribute 'wind'" in command(*line, "--overwrite", "--attribute", "wind")
    assert "two numbers" in command(*line, "--overwrite", "--span", "low", "high")
    assert len(load(tmp_path / "learner.mbrl").history) == 3
