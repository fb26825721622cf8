import functools

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mbrl
from controllers import PILCO
from tests.support import Sled


def noisy(seed, level=0.0, diary=None, failing=()):
    if diary:
        with (diary / "calls").open("a") as file:
            file.write(f"{seed} ")
        if (diary / f"stop-{seed}").exists():
            raise KeyboardInterrupt
    if seed in failing:
        raise RuntimeError("the belt snapped")
    scores = level + np.random.default_rng(seed).standard_normal(2)
    return [{"trial": i + 1, "score": score} for i, score in enumerate(scores)]


def test_intervals_agree_with_the_normal_theory(tmp_path):
    results = mbrl.study(noisy, 100, {"low": {}, "$high$": {"level": 5}}, jobs=1, progress=False)
    row = results.summary("score").query("setting == '$high$' and trial == 1").iloc[0]
    values = np.array([noisy(seed, 5)[0]["score"] for seed in range(100)])
    expected = values.mean() + 1.96 * values.std() / 10 * np.array([-1, 0, 1])
    assert row[["low", "mean", "high"]].tolist() == pytest.approx(expected, abs=0.02)
    results.plot(tmp_path / "curves.png", "score")
    assert np.asarray(Image.open(tmp_path / "curves.png")).std() > 0


def test_a_stopped_study_resumes_without_repeating(tmp_path):
    run = functools.partial(mbrl.study, noisy, 4, {"a": {"diary": tmp_path}}, jobs=1)
    (tmp_path / "stop-2").touch()
    with pytest.raises(KeyboardInterrupt):
        run(folder=tmp_path / "runs")
    (tmp_path / "stop-2").unlink()
    resumed = run(folder=tmp_path / "runs")
    assert (tmp_path / "calls").read_text() == "0 1 2 2 3 "
    pd.testing.assert_frame_equal(resumed.table, run().table)


def test_changed_arguments_are_run_again(tmp_path):
    first, second = (
        mbrl.study(noisy, 1, {"a": {"level": level}}, folder=tmp_path, jobs=1) for level in (0, 1)
    )
    assert (second.table.score - first.table.score).tolist() == pytest.approx([1, 1])


def test_a_failed_run_is_reported():
    results = mbrl.study(noisy, 3, {"a": {"failing": [1]}}, jobs=1)
    assert "the belt snapped" in results.table.query("seed == 1").error.item()
    with pytest.warns(UserWarning, match="seed 1.*the belt snapped"):
        assert results.summary("score")[["seeds", "failed"]].values.tolist() == [[2, 1]] * 2


def test_processes_and_a_dask_cluster_give_the_same():
    distributed = pytest.importorskip("distributed")
    experiment = mbrl.LearningCurve(PILCO.from_env, Sled, trials=1, episodes=2)
    settings = {"quick": {"iterations": 8, "rigid_body": False}, "broken": {"iterations": 0}}
    local = mbrl.study(experiment, 2, settings, jobs=2)
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        remote = mbrl.study(experiment, 2, settings, scheduler=cluster.scheduler_address)
    columns = ["setting", "seed", "cost", "return"]
    pd.testing.assert_frame_equal(local.table[columns], remote.table[columns], check_exact=True)
    assert [run.setting for run in remote.failures] == ["broken"] * 2
