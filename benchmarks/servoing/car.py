"""Car following: the servo, its variants and the baselines, on the same test episodes."""

import functools
import itertools
import resource
import time

import gymnasium as gym
import numpy as np
import pandas as pd
import torch

from benchmarks.common import show
from benchmarks.servoing import classical, trpo
from controllers import VisualServo
from controllers.servoing.comparison import plot_comparison, summarize
from controllers.servoing.exploration import explore
from controllers.servoing.film import film
from mbrl.pictures import save_gif

CAR = "mbrl/CarFollowing-v0"
SEEDS, EPISODES = 3, 50
FIRST_TEST, TUNING = 2**31, range(1000, 1006)  # learners reset with seeds below the first
SERVO = "servo"


def grid(**values):
    return [dict(zip(values, row, strict=True)) for row in itertools.product(*values.values())]


BASELINES = {
    "do nothing": (classical.Blind, [{}]),
    "blind constant speed": (classical.Blind, grid(speed=[1, 2, 3])),
    "ground-truth position": (classical.GroundTruth, grid(gain=[0.7, 1])),
    "ORB points": (classical.Orb, grid(patch=[15, 31], renew=[1, 5, 100], lead=[0.8])),
    "CSRT tracker's box": (
        classical.TrackedBox,
        [*grid(gain=[0.4, 0.7, 1]), {"axes": 4}, {"lead": 0.4}],
    ),
}


def run(env, start, seeds, **labels):
    """A row for each episode. `start` makes a controller of (observation, info) from an info."""
    rows = []
    for seed in seeds:
        observation, info = env.reset(seed=seed)
        controller, cost, over = start(info), 0.0, False
        while not over:
            observation, reward, lost, timed_out, info = env.step(controller(observation, info))
            cost, over = cost - reward, lost or timed_out
        rows.append({**labels, "episode": seed, "cost": cost, "success": info["is_success"]})
    return rows


def uninformed(policy):
    def start(info):
        getattr(policy, "reset", lambda: None)()
        return lambda observation, info: policy(observation)

    return start


def judged_seeds(quick, share=None):
    """All the test episodes, or one training seed's `share` of them."""
    seeds = range(FIRST_TEST, FIRST_TEST + (1 if quick else EPISODES))
    return seeds if share is None else seeds[share::SEEDS]


def step_times(env, policy):
    """CPU time of a control step and of its feature extraction, taken turn about [ms]."""
    (observation, _), times, over = env.reset(seed=0), [], False
    policy.reset()
    while not over:
        image = torch.tensor(observation["image"])[None].permute(0, 3, 1, 2) / 255
        start = time.process_time()
        policy.dynamics.features(image)
        between = time.process_time()
        action = policy(observation)
        times.append([time.process_time() - between, between - start])
        observation, _, *ends, _ = env.step(action)
        over = any(ends)
    return dict(zip(["step ms", "features ms"], 1000 * np.median(times, axis=0), strict=True))


def default_servo(seed, quick, folder):
    env, started = gym.make(CAR), time.process_time()
    servo = VisualServo.from_env(env, seed=seed)
    servo.learn_dynamics(env, **{"steps": 60} if quick else {}, progress=False)
    equal, boxed = servo.policy, servo.policy
    learned = servo.learn(env, 1 if quick else 20, progress=False).policy
    figures = {
        "training s": time.process_time() - started,
        "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        "dynamics steps": servo.dynamics.steps,
        **step_times(env, learned),
    }
    walks = explore(env, servo.actuators, 60 if quick else 400, np.random.default_rng(seed))
    figures["one-step error"] = servo.dynamics.error(next(walks))
    learned.save(f"{folder}/car-{seed}.mbrl")

    novel, share = gym.make(CAR, split="novel"), judged_seeds(quick, seed)
    rows = [
        figures,
        *run(env, uninformed(learned), share if seed else judged_seeds(quick), controller=SERVO),
        *run(novel, uninformed(learned), share, controller="servo, novel cars"),
    ]
    if seed == 0:
        save_gif(f"{folder}/car.gif", film(novel, learned, FIRST_TEST), 0.1)
        boxed.look_at(env.reset(seed=0)[1]["box"])
        rows += run(env, uninformed(equal), share, controller="equal weights")
        rows += run(env, uninformed(boxed), share, controller="equal weights in a given box")
    return rows


def variant(seed, quick, name, **settings):
    env = gym.make(CAR)
    servo = VisualServo.from_env(env, seed=seed, **settings)
    servo.learn_dynamics(env, **{"steps": 60} if quick else {}, progress=False)
    servo.learn(env, 1 if quick else 20, progress=False)
    return run(env, uninformed(servo.policy), judged_seeds(quick, seed), controller=name)


def baseline(seed, quick, name):
    env, (kind, options) = gym.make(CAR), BASELINES[name]

    def tuning_cost(option):
        return sum(row["cost"] for row in run(env, functools.partial(kind, **option), TUNING))

    best = options[0] if quick or len(options) == 1 else min(options, key=tuning_cost)
    start = functools.partial(kind, **best)
    return run(env, start, judged_seeds(quick, seed), controller=name, detail=str(best))


def model_free(seed, quick):
    env, steps = gym.make(CAR, size=trpo.SIZE), 100 if quick else 10_000
    policy, episodes = trpo.train(env, steps, seed)
    labels = {"controller": "CNN by TRPO", "detail": f"{steps} steps, {episodes} trajectories"}
    return run(env, uninformed(policy), judged_seeds(quick, seed), **labels)


def servo_table(bench):
    settings = {SERVO: {"quick": bench.quick, "folder": str(bench.folder)}}
    return bench.study("car", default_servo, SEEDS, settings).table


def variants_table(bench):
    pixels = {"quick": bench.quick, "name": "servo on pixels", "features": "pixels"}
    published = {"quick": bench.quick, "name": "published law and FQI", "method": "published"}
    return pd.concat(
        [
            bench.study("car-pixels", variant, 1, {"pixels": pixels}).table,
            bench.study("car-published", variant, 1, {"published": published}).table,
        ]
    )


def baselines_table(bench):
    settings = {name: {"quick": bench.quick, "name": name} for name in BASELINES}
    return pd.concat(
        [
            bench.study("car-classical", baseline, 1, settings).table,
            bench.study("car-trpo", model_free, 1, {"TRPO": {"quick": bench.quick}}).table,
        ]
    )


def car(bench):
    table = servo_table(bench)
    show("Training and speed", table[table.controller.isna()].dropna(axis=1))
    show(
        "The servo, by seed",
        table[table.controller == SERVO]
        .groupby("seed", as_index=False)[["cost", "success"]]
        .mean(),
    )
    show("Car following", summarize(table))


def car_comparison(bench):
    table = pd.concat([servo_table(bench), baselines_table(bench), variants_table(bench)])
    show("The baselines' settings", table[["controller", "detail"]].dropna().drop_duplicates())
    show("Car following", summarize(table))
    plot_comparison(bench.folder / "comparison.png", table, SERVO)
