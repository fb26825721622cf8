"""Other axes, units and frames: a camera over a poster."""

from benchmarks.common import show
from benchmarks.servoing.car import FIRST_TEST, QUICK_STEPS
from controllers import VisualServo
from mbrl.envs.poster import Poster

POSTERS = {
    "pan, tilt, zoom, roll": {"axes": ("pan", "tilt", "zoom", "roll"), "limit": 50.0},
    "tilt and roll, upright frames": {"axes": ("tilt", "roll"), "limit": 0.01, "shape": (160, 90)},
    "pan and tilt, two steps late": {"delay": 2, "lag": 0.3},
}


def poster_run(seed, quick, **settings):
    env, rows = Poster(steps=QUICK_STEPS if quick else 30, **settings), []
    servo = VisualServo.from_env(env, seed=seed)
    policy = servo.learn_dynamics(env, 24 if quick else 400, progress=False).policy
    for test in range(FIRST_TEST, FIRST_TEST + (1 if quick else 10)):
        (observation, info), over = env.reset(seed=test), False
        policy.reset()
        while not over:
            observation, _, _, over, info = env.step(policy(observation))
        rows.append(info)
    return rows


def poster(bench):
    settings = {name: {"quick": bench.quick, **setting} for name, setting in POSTERS.items()}
    errors = bench.study("poster", poster_run, 1, settings).table.groupby("setting").error
    show("The final error over a poster [pixels]", errors.agg(["median", "max"]).reset_index())
