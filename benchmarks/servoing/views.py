"""Returning to a goal view with no reward: the wrist camera, and a camera over a poster."""

import gymnasium as gym
import numpy as np

from benchmarks.common import show
from benchmarks.servoing.car import FIRST_TEST, SEEDS, judged_seeds
from benchmarks.servoing.poster import Poster
from controllers import VisualServo

SIX_AXES = "x", "y", "z", "roll", "pitch", "yaw"
POSTERS = {
    "pan, tilt, zoom, roll": {"axes": ("pan", "tilt", "zoom", "roll"), "limit": 50.0},
    "tilt and roll, upright frames": {"axes": ("tilt", "roll"), "limit": 0.01, "shape": (160, 90)},
    "pan and tilt, two steps late": {"delay": 2, "lag": 0.3},
}


def final_infos(env, policy, seeds):
    for seed in seeds:
        (observation, info), over = env.reset(seed=seed), False
        policy.reset()
        while not over:
            observation, _, *ends, info = env.step(policy(observation))
            over = any(ends)
        yield info


def wrist_run(seed, quick, **settings):
    env = gym.make("mbrl/WristCamera-v0", **settings)
    servo = VisualServo.from_env(env, seed=seed)
    servo.learn_dynamics(env, **{"steps": 60} if quick else {}, progress=False)
    return [
        {
            "mm": 1000 * info["distance"],
            "deg": np.degrees(info["angle"]),
            "success": info["is_success"],
        }
        for info in final_infos(env, servo.policy, judged_seeds(quick, seed))
    ]


def poster_run(seed, quick, **settings):
    env = Poster(**settings)
    servo = VisualServo.from_env(env, seed=seed)
    servo.learn_dynamics(env, 60 if quick else 400, progress=False)
    return list(
        final_infos(env, servo.policy, range(FIRST_TEST, FIRST_TEST + (1 if quick else 10)))
    )


def wrist(bench, seeds=SEEDS, name="four", **settings):
    settings = {f"{name} axes": {"quick": bench.quick, **settings}}
    table = bench.study(f"wrist-{name}", wrist_run, seeds, settings).table
    summary = table.groupby("setting", as_index=False).agg(
        episodes=("mm", "size"),
        success=("success", "mean"),
        median_mm=("mm", "median"),
        worst_mm=("mm", "max"),
        median_deg=("deg", "median"),
        worst_deg=("deg", "max"),
    )
    show("The wrist camera's final error", summary)


def wrist_six_axes(bench):
    wrist(bench, 1, "six", axes=SIX_AXES)


def poster(bench):
    settings = {name: {"quick": bench.quick, **setting} for name, setting in POSTERS.items()}
    errors = bench.study("poster", poster_run, 1, settings).table.groupby("setting").error
    show("The final error over a poster [pixels]", errors.agg(["median", "max"]).reset_index())
