import functools
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mbrl
from controllers import PILCO, MPCLearner
from mbrl.studies.identity import identify
from mbrl.studies.results import Run, Study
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


def streamed(seed, level):
    yield from noisy(seed, level)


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


def test_counts_may_be_numpy_integers_but_not_zero():
    assert len(mbrl.study(noisy, np.int64(2), jobs=1).runs) == 2
    with pytest.raises(mbrl.InputError, match="episodes"):
        mbrl.evaluate(Sled(), lambda _: [0], episodes=0)


def test_changed_arguments_are_run_again(tmp_path):
    first, second = (
        mbrl.study(noisy, 1, {"a": {"level": level}}, folder=tmp_path, jobs=1) for level in (0, 1)
    )
    assert (second.table.score - first.table.score).tolist() == pytest.approx([1, 1])


def test_changed_code_and_constants_are_run_again_and_comments_are_not(tmp_path):
    calls = []

    def score(formula, gain):
        script = {"__name__": "script", "GAIN": gain, "calls": calls}
        exec(f"def part(): return {formula}", script)
        exec("def run(seed): calls.append(seed); return {'score': part()}", script)
        return mbrl.study(script["run"], 1, folder=tmp_path, jobs=1).table.score.item()

    edits = [("GAIN + 1", 1), ("GAIN+1  # why", 1), ("GAIN + 2", 1), ("GAIN + 2", 5)]
    assert [score(*edit) for edit in edits] == [2, 2, 3, 7]
    assert len(calls) == 3


def test_learners_that_inherit_one_from_env_are_told_apart():
    assert identify(PILCO.from_env, {}) != identify(MPCLearner.from_env, {})


def test_seeds_tested_at_other_steps_count_with_their_latest_test():
    curves = {10: 1.0, 30: 3.0}, {20: 5.0, 40: 7.0}
    runs = [
        Run("a", seed, "", [{"total_steps": steps, "x": x} for steps, x in curve.items()])
        for seed, curve in enumerate(curves)
    ]
    summary = Study(runs).summary("x", by="total_steps")[["total_steps", "mean", "seeds"]]
    assert summary.values.tolist() == [[20, 3, 2], [30, 4, 2], [40, 5, 2]]


def test_intervals_cover_the_mean_with_three_seeds():
    values = np.random.default_rng(0).standard_normal((300, 3))
    runs = [Run(str(i), seed, "", [{"x": x}]) for (i, seed), x in np.ndenumerate(values)]
    summary = Study(runs).summary("x")
    assert ((summary.low < 0) & (summary.high > 0)).mean() == pytest.approx(0.95, abs=0.04)


def test_a_few_successes_are_no_certainty():
    summary = Study([Run("a", seed, "", [{"success": 1.0}]) for seed in range(5)]).summary(
        "success"
    )
    assert summary[["low", "high"]].values[0] == pytest.approx([0.025 ** (1 / 5), 1])


def test_a_failed_run_is_reported():
    results = mbrl.study(noisy, 3, {"a": {"failing": [1]}}, jobs=1)
    assert "the belt snapped" in results.table.query("seed == 1").error.item()
    with pytest.warns(UserWarning, match="seed 1.*the belt snapped"):
        assert results.summary("score")[["seeds", "failed"]].values.tolist() == [[2, 1]] * 2


def test_processes_and_a_dask_cluster_give_the_same():
    pytest.importorskip("optuna")
    distributed = pytest.importorskip("distributed")
    experiment = mbrl.LearningCurve(PILCO.from_env, Sled, trials=1, episodes=2)
    settings = {"quick": {"iterations": 8, "rigid_body": False}, "broken": {"iterations": 0}}
    local = mbrl.study(experiment, 2, settings, jobs=2)
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        remote = mbrl.study(experiment, 2, settings, scheduler=cluster.scheduler_address)
        search = functools.partial(
            mbrl.tune, streamed, {"level": (0.0, 9.0)}, "score", candidates=12
        )
        far = search(scheduler=cluster.scheduler_address).table.drop(columns="cpu_seconds")
    pd.testing.assert_frame_equal(search(jobs=1).table.drop(columns="cpu_seconds"), far)
    assert "pruned" in set(far.state)
    columns = ["setting", "seed", "cost", "return"]
    pd.testing.assert_frame_equal(local.table[columns], remote.table[columns], check_exact=True)
    assert [run.setting for run in remote.failures] == ["broken"] * 2


SCRIPT = """
import functools, os, sys
import gymnasium as gym
import mbrl

class Rig(gym.Env):
    action_space = observation_space = gym.spaces.Box(-1, 1)

gym.register("ByClass-v0", Rig)
gym.register("ByName-v0", "__main__:Rig", max_episode_steps=7)

@functools.cache
def made(name):
    return gym.make(name)

def experiment(seed):
    if seed == 1:
        os._exit(9)  # as the kernel ends a process that is out of memory
    import torch
    gym.make("ByClass-v0")
    torch.ones(10**6).sum()
    steps = made("ByName-v0").spec.max_episode_steps
    return {"steps": steps, "threads": torch.get_num_threads()}

mbrl.study(experiment, 3, jobs=2, progress=False).table.to_csv(sys.argv[1])
"""


def test_workers_know_a_scripts_environments_use_one_thread_and_may_die(tmp_path):
    threads = {"MKL_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    command = [sys.executable, "-c", SCRIPT, tmp_path / "table.csv"]
    subprocess.run(command, env=os.environ | threads, check=True)
    table = pd.read_csv(tmp_path / "table.csv", index_col="seed")
    assert table.loc[[0, 2], ["steps", "threads"]].values.tolist() == [[7, 1]] * 2
    assert "killed" in table.error[1]
