"""Learning from play: the share of goal images reached, on the table and in other scenes."""

import functools
import importlib.util
import time

import gymnasium as gym

from benchmarks.common import main, show
from benchmarks.push_t import PushT
from controllers import PlayLearner
from controllers.play.film import attempts
from tests.play.puck import ORANGE, Puck, random_episodes

SEEDS = 3
SCENES = {
    "table": functools.partial(gym.make, "mbrl/Pushing-v0"),
    "two pucks, velocity": functools.partial(Puck, clutter=True),
    "puck, position": functools.partial(Puck, "position"),
    "puck, poke": functools.partial(Puck, "poke"),
    "puck, pusher of its colour": functools.partial(Puck, tint=ORANGE),
    "PushT": PushT,
}


def experiment(seed, scene, trials, goals, loss="precision", random=False):
    """`reached` is the share within 2 cm after 50 steps. `alone` is that without `refine`."""
    env, started = SCENES[scene](), time.process_time()
    learner = PlayLearner.from_env(env, loss=loss, seed=seed)
    if random:
        learner.add(random_episodes(env, trials, seed))
        learner.improve()
    else:
        learner.learn(env, trials, progress=False)
    row, policy = {"cpu_seconds": time.process_time() - started}, learner.policy
    tried = attempts(env, policy, goals)
    row |= {
        "pushes": learner.skill.model.count if learner.skill else 0,
        "reached": tried.is_success.mean(),
        "median_mm": 1000 * tried.distance.median(),
        "false_claims": int(((tried.state == "reached") & ~tried.is_success).sum()),
    }
    if random:
        policy.refine = False
        row["alone"] = attempts(env, policy, goals).is_success.mean()
    return row


def measure(bench, name, settings, trials=300):
    size = {"trials": trials, "goals": 50}
    if bench.quick:  # the last setting stands for all
        size, settings = {"trials": 8, "goals": 1}, dict([settings.popitem()])
    settings = {label: size | setting for label, setting in settings.items()}
    show(name, bench.study(name, experiment, SEEDS, settings).table)


def table(bench):
    measure(bench, "table", {"play": {"scene": "table"}})


def losses(bench):
    random = {"scene": "table", "random": True}
    measure(bench, "losses", {loss: random | {"loss": loss} for loss in ("plain", "precision")})


def pucks(bench):
    measure(bench, "pucks", {scene: {"scene": scene} for scene in SCENES if "puck" in scene}, 100)


def push_t(bench):
    if importlib.util.find_spec("gym_pusht") is None:
        print("PushT needs: pip install gym-pusht, which brings its own OpenCV. Skipping it.")
        return
    measure(bench, "push_t", {"PushT": {"scene": "PushT"}}, 100)


if __name__ == "__main__":
    main("play", __doc__, [table, losses, pucks, push_t])
