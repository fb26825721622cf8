import functools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mbrl
from mbrl.studies.pruning import levels_of
from tests.support import command

pytest.importorskip("optuna")
tune = functools.partial(mbrl.tune, jobs=1, progress=False)
SPACE = {"rate": (1e-5, 1.0, "log"), "layers": (1, 9), "shape": [[8, 8], "=wide", None]}


def climb(seed, rate, layers=3, shape=None):
    """Six tests that rise towards a height, which is greatest at 1e-3, 3 and None."""
    if layers == 9:
        raise RuntimeError("out of memory")
    height = -abs(np.log10(rate) + 3) - abs(layers - 3) / 3 - (shape is not None)
    for trial in range(1, 7):
        yield {"trial": trial, "return": height - 1 / trial, "used": seed}


def test_the_search_beats_chance_prunes_laggards_and_survives_failures(tmp_path):
    tuning = tune(climb, SPACE, candidates=40, fresh_seeds=2, against={"slow": {"rate": 1e-5}})
    table, winner = tuning.table, tuning.winner
    # By chance a candidate is this good with a probability of 0.014.
    assert (table.score[8:] > -0.7).sum() >= 4 and tuning.best["shape"] is None
    assert winner.score == table.score.max() == list(climb(0, **tuning.best))[-1]["return"]
    assert set(table.state) == {"complete", "pruned", "failed"}
    assert ((table.state == "failed") == (table.layers == 9)).all()
    for one in tuning.candidates:
        if one.state == "pruned":
            assert 2 <= len(one.runs[0].rows) < 6
            assert list(climb(0, **one.setting))[-1]["return"] < winner.score
    assert winner.runs[0].rows[0]["used"] == 1000
    assert set(tuning.fresh.table.used) == {0, 1}
    assert set(tuning.fresh.table.setting) == {"slow", "tuned"}
    tuning.plot(tmp_path / "lines.png")
    assert np.asarray(Image.open(tmp_path / "lines.png")).std() > 0


def test_luck_does_not_outlast_the_fresh_seeds():
    def luck(seed, x):
        return {"loss": np.random.default_rng([seed, int(1e9 * x)]).standard_normal()}

    tuning = tune(luck, {"x": (0.0, 1.0)}, "loss", minimise=True, candidates=24, fresh_seeds=30)
    fresh = tuning.fresh.summary("loss").iloc[0]
    assert tuning.winner.score < -1 < fresh.low < 0 < fresh.high


def test_a_middling_candidate_is_as_likely_to_go_on_with_any_number_of_seeds():
    rng = np.random.default_rng(0)
    for seeds in 1, 4:
        early, level, *rest = levels_of(rng.standard_normal((2000, 6)), seeds)
        survives = (rng.standard_normal((4000, seeds)) > level).all(1).mean()
        assert early is None and len(rest) == 3 and survives == pytest.approx(0.5, abs=0.05)


def test_a_learning_curve_is_stopped_while_it_runs():
    pytest.importorskip("stable_baselines3")
    from mbrl.studies.pruning import Pruned

    dqn = mbrl.Baseline("DQN", "CartPole-v1", steps=10**6, episodes=1, tested=[5, 10])
    rows = Pruned(dqn, "return", 1, [None, 1e9])(0, net_arch=[4])
    assert [(row["total_steps"], row.get("pruned")) for row in rows] == [(5, None), (10, True)]


EXPERIMENT = """
import os, pathlib

def bowl(seed, x):
    with open("calls", "a") as file:
        file.write(f"{seed} {x}\\n")
    if pathlib.Path("calls").read_text().count("\\n") == 7:
        os._exit(9)
    return [{"trial": trial, "loss": x * x + 1 / trial} for trial in (1, 2, 3)]
"""


def test_a_killed_search_resumes_as_if_never_stopped(tmp_path, monkeypatch):
    (tmp_path / "own_bowl.py").write_text(EXPERIMENT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    line = "tune --experiment own_bowl:bowl --over x=-1..2.0 --column loss --minimise --jobs 1"
    line = [*line.split(), "--fresh-seeds", "2", "--candidates", "12", "--out"]
    main = f"import sys; sys.path = {sys.path}; from controllers.cli.app import main; main()"
    assert subprocess.run([sys.executable, "-c", main, *line, "a"], check=False).returncode == 9
    assert command(*line, "a") == 0
    assert len((tmp_path / "calls").read_text().splitlines()) == 12 + 2 + 1
    assert command(*line, "b") == 0
    resumed, whole = (pd.read_csv(f"{f}/candidates.csv").drop(columns="cpu_seconds") for f in "ab")
    pd.testing.assert_frame_equal(resumed, whole)


def test_the_commands_tune_and_compare_model_free_methods(tmp_path):
    pytest.importorskip("stable_baselines3")
    common = "CartPole-v1", "--env", "max_episode_steps=3", "--episodes", 1, "--jobs", 1
    tuning = "tune", *common, "--method", "dqn", "--trials", 1, "--out", tmp_path / "tune"
    assert "gama" in command(*tuning, "--over", "gama=0.5..0.9")
    over = "--over", "net_arch=[4,4],[8]", "--over", "gamma=0.5..0.9:log"
    assert command(*tuning, *over, "--candidates", 2, "--fresh-seeds", 1) == 0
    assert set(pd.read_csv(tmp_path / "tune/candidates.csv").net_arch) <= {"[4, 4]", "[8]"}
    assert pd.read_csv(tmp_path / "tune/summary.csv").setting.tolist() == ["default", "tuned"]
    methods = "--method", "dqn", "--method", "ppo", "--steps", 2, "--seeds", 1
    assert command("study", *common, *methods, "--out", tmp_path / "study") == 0
    summary = pd.read_csv(tmp_path / "study/summary.csv")
    assert summary.setting.tolist() == ["dqn", "dqn", "ppo", "ppo"]
    assert summary.total_steps.tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize(
    ("space", "column", "message"),
    [
        ({"rate": 0.1}, "return", "rate needs a range"),
        ({"rate": ("a", "b")}, "return", "list of choices"),
        ({"rate": (0.0, 1, "log")}, "return", "above zero"),
        ({"rate": (0, 1)}, "return", "Write 0.0"),
        ({"rate": [0.1]}, "return", "nothing to tune"),
        ({"rat": (0.1, 1)}, "return", "(?s)Every candidate failed.*'rat'"),
        ({"rate": (0.1, 1)}, "success", "(?s)no 'success'. It gives: trial, return"),
        ({"rate": [np.nan, np.inf]}, "return", "(?s)NaN or infinite"),
    ],
)
def test_mistakes_are_named(space, column, message):
    with pytest.raises(mbrl.InputError, match=message):
        tune(climb, space, column, candidates=2)
