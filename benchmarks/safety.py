"""Whether trials keep a short rail, and whether the swing-up is learned on it all the same."""

import dataclasses

import gymnasium as gym
import numpy as np

import mbrl
from benchmarks.common import main, show
from controllers import PILCO, MPCLearner, SafetyFilter

RAIL = {"x": (-0.4, 0.4)}
LEARNERS = {"PILCO": PILCO, "MPCLearner": MPCLearner}


class Watched(gym.Wrapper):
    """The cart-pole, with the cart's true speed as it left the rail in this episode, or NaN."""

    def __init__(self):
        super().__init__(gym.make("mbrl/CartPoleSwingUp-v0"))

    def reset(self, **keywords):
        self.exit_speed = np.nan
        return self.env.reset(**keywords)

    def step(self, action):
        *rest, info = self.env.step(action)
        if abs(info["state"][0]) > RAIL["x"][1] and np.isnan(self.exit_speed):
            self.exit_speed = abs(info["state"][1])
        return *rest, info


def on_the_rail(method, seed, exploration=None):
    env = Watched()
    spec = dataclasses.replace(mbrl.spec_of(env), state_limits=RAIL)
    cost = mbrl.SaturatingCost(spec, env.unwrapped.cost.goal, env.unwrapped.cost.width)
    return env, LEARNERS[method](spec, cost, seed=seed, exploration=exploration)


def learning(seed, method, exploration=None, trials=3):
    env, learner = on_the_rail(method, seed, exploration)
    rows = []
    for trial in range(1, trials + 1):
        learner.learn(env, progress=False)
        speed = env.exit_speed
        rows.append({"trial": trial, "left": float(speed >= 0), "exit_speed": np.nan_to_num(speed)})
    rows[-1]["success"] = mbrl.evaluate(env, learner.policy, 10, 1000 + seed).get("success", 0)
    return rows


def filtered(seed, policy, exploration=None):
    """A policy that knows no limits, behind a filter on the model of one cautious trial."""
    env, learner = on_the_rail("MPCLearner", seed, exploration)
    model = learner.learn(env, progress=False).policy.model
    free = mbrl.FunctionPolicy(mbrl.spec_of(env))
    wild = mbrl.Explorer(free, 1.0, seed, 0.8) if policy == "noise" else lambda _: [10.0]
    mbrl.run_episode(env, SafetyFilter(wild, model), seed=seed)
    return {"left": float(env.exit_speed >= 0), "exit_speed": np.nan_to_num(env.exit_speed)}


def summarise(title, table, **more):
    columns = {
        "trials": ("left", "size"),
        "left": ("left", "sum"),
        "fastest": ("exit_speed", "max"),
    }
    show(title, table.groupby("setting").agg(**columns, **more).reset_index())


def both_starts(keyword, names):
    """On defaults, and after a first trial so gentle that the model knows little."""
    starts = {"": None, ", gentle start": 0.05}
    return {n + s: {keyword: n, "exploration": starts[s]} for n in names for s in starts}


def rail(bench):
    results = bench.study("rail", learning, 20, both_starts("method", LEARNERS))
    summarise("Three trials on a rail of ±0.4 m", results.table, success=("success", "mean"))


def safety_filter(bench):
    settings = both_starts("policy", ["noise", "full force"])
    summarise("Behind the filter", bench.study("filter", filtered, 20, settings).table)


if __name__ == "__main__":
    main("safety", __doc__, [rail, safety_filter])
