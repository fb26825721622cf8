"""Other people's tasks, told only the spaces and the rewards, beside Stable-Baselines3's SAC."""

import os
import resource
from typing import NamedTuple

import mbrl
from benchmarks.common import main, show
from controllers import PILCO, MPCLearner

os.environ.setdefault("MUJOCO_GL", "off")  # nothing is rendered
SEEDS, SAC_EPISODES = 5, 10  # SAC gets this many times the episodes


class Task(NamedTuple):
    env: str
    learner: type
    trials: int
    tests: int  # episodes, after the last trial


def control_suite(name):
    return f"shimmy:dm_control/{name}-v0"


TASKS = {
    "pendulum": Task("Pendulum-v1", PILCO, 3, 20),
    "inverted_pendulum": Task("InvertedPendulum-v5", PILCO, 3, 5),
    "panda_dense": Task("panda_gym:PandaReachDense-v3", PILCO, 3, 50),
    "panda_sparse": Task("panda_gym:PandaReach-v3", PILCO, 10, 50),
    "reacher": Task("Reacher-v5", PILCO, 6, 50),
    "double_pendulum": Task("InvertedDoublePendulum-v5", PILCO, 10, 10),
    "mountain_car": Task("MountainCarContinuous-v0", PILCO, 3, 20),
    "cartpole_swingup": Task(control_suite("cartpole-swingup"), PILCO, 3, 5),
    "reacher_easy": Task(control_suite("reacher-easy"), MPCLearner, 6, 5),
    "ball_in_cup": Task(control_suite("ball_in_cup-catch"), MPCLearner, 10, 5),
    "finger_spin": Task(control_suite("finger-spin"), MPCLearner, 20, 3),
    "cheetah_run": Task(control_suite("cheetah-run"), MPCLearner, 20, 3),
}
BESIDE_SAC = "panda_dense", "reacher", "double_pendulum"


def ours(seed, task):
    curve = mbrl.LearningCurve(
        task.learner.from_env, task.env, task.trials, task.tests, tested=[task.trials]
    )
    rows = curve(seed)
    rows[-1]["peak_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return rows


def sac(seed, task):
    """With its defaults. It is tested after as many episodes as ours, and after its last."""
    trials = SAC_EPISODES * task.trials
    return mbrl.Baseline("SAC", task.env, trials, task.tests, tested=[task.trials])(seed)


def run(seed, method, name, quick):
    task = TASKS[name]
    return {"ours": ours, "SAC": sac}[method](
        seed, task._replace(trials=1, tests=1) if quick else task
    )


def part(name, method):
    def measure(bench):
        setting = {method: {"method": method, "name": name, "quick": bench.quick}}
        table = bench.study(measure.__name__, run, SEEDS, setting).table
        table["last_trial_s"] = table.cpu_seconds
        table["cpu_seconds"] = table.groupby("seed").cpu_seconds.cumsum()
        shown = ["seed", "trial", "return", "success", "cpu_seconds", "last_trial_s", "peak_gb"]
        who = TASKS[name].learner.__name__ if method == "ours" else method
        show(f"{TASKS[name].env}: {who}", table.dropna(subset="return").filter(shown))

    measure.__name__ = name if method == "ours" else f"sac_{name}"
    return measure


if __name__ == "__main__":
    parts = [part(name, "ours") for name in TASKS] + [part(name, "SAC") for name in BESIDE_SAC]
    main("tasks", __doc__, parts)
