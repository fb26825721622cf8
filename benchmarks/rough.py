"""PILCO on rough rigs: its success after each trial, the end stops touched, and its waits."""

import functools
import time

import gymnasium as gym

import mbrl
from benchmarks.common import main, show
from benchmarks.rough_furuta import DeskFuruta
from benchmarks.rough_held_out import HELD_OUT
from controllers import PILCO

SWING_UPS = {
    "desk Furuta, 100 Hz": functools.partial(DeskFuruta, 0.01),
    "desk Furuta, 200 Hz": functools.partial(DeskFuruta, 0.005),
    "cart-pole": functools.partial(gym.make, "mbrl/RoughCartPoleSwingUp-v0"),
    "pendulum": functools.partial(gym.make, "mbrl/RoughPendulumSwingUp-v0"),
}


class Watched(gym.Wrapper):
    """Notes whether each episode `touched` an end stop, and the CPU time [s] that the last took."""

    def __init__(self, env):
        super().__init__(env)
        self.touched = []

    def reset(self, **options):
        self._started = time.process_time()
        self.touched.append(False)
        return self.env.reset(**options)

    def step(self, action):
        *outcome, info = self.env.step(action)
        self.touched[-1], self.running = info["end_stop"], time.process_time() - self._started
        return (*outcome, info)


@functools.cache
def warm_up():
    """Imports and compilation happen once in a process, and are no part of a wait."""
    env = SWING_UPS["pendulum"](steps=200)
    PILCO.from_env(env, seed=100).learn(env, 1, progress=False)


def curve(seed, rig, trials=4, episodes=10):
    warm_up()
    make, rows = (SWING_UPS | HELD_OUT)[rig], []
    env = Watched(make())
    learner = PILCO.from_env(env, seed=seed)
    length = env.unwrapped.steps * env.unwrapped.system_spec.dt
    for trial in range(1, trials + 1):
        started = time.process_time()
        learner.learn(env, 1, progress=False)
        wait, test = time.process_time() - started - env.running, Watched(make())
        success = mbrl.evaluate(test, learner.policy, episodes, seed).get("success", 0.0)
        stops = {"trial_stops": int(env.touched[-1]), "test_stops": sum(test.touched)}
        rows.append({"trial": trial, "success": success, **stops, "wait": wait / length})
    return rows


def compare(bench, name, rigs):
    size = {"trials": 1, "episodes": 1} if bench.quick else {}
    results = bench.study(name, curve, 10, {rig: {"rig": rig} | size for rig in rigs})
    table = results.summary("success").pivot(index="setting", columns="trial", values="mean")
    runs = results.table.groupby("setting")
    table["end stops in trials"] = runs.trial_stops.sum()
    table["in tests"] = runs.test_stops.sum()
    table["median wait / trial"], table["longest"] = runs.wait.median(), runs.wait.max()
    show(f"Success after each trial: {name}", table.reset_index())
    results.plot(bench.folder / f"{name}.png", "success")


def swing_ups(bench):
    compare(bench, "swing-ups", SWING_UPS)


def held_out(bench):
    compare(bench, "held-out", HELD_OUT)


if __name__ == "__main__":
    main("rough", __doc__, [swing_ups, held_out])
