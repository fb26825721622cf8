"""The servo's waits, from small frames to a real camera's. Times leave out the camera's own."""

import resource
import time

import gymnasium as gym
import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.common import show
from controllers import VisualServo
from mbrl.envs.plates import Plates
from mbrl.vision.features import Features
from mbrl.vision.matching import Matcher

SIZES = (160, 120), (640, 480), (1280, 720)  # in rising order, since a process has one peak
KINDS = "new goal", "prepared goal", "step", "lost"
BOX = 0.35, 0.35, 0.65, 0.65


class Enlarged(gym.Wrapper):
    """The plates, in frames of this (width, height). `seconds` is the time spent on them."""

    def __init__(self, size):
        super().__init__(Plates(shape=(120, 120 * size[0] // size[1])))
        self.size, self.seconds = size, 0.0

    def reset(self, **options):
        started = time.process_time()
        observation, info = self.env.reset(**options)
        self.goal, image = (self.enlarged(observation[key]) for key in ("goal", "image"))
        self.seconds += time.process_time() - started
        return {"image": image, "goal": self.goal}, info

    def step(self, action):
        started = time.process_time()
        observation, *rest = self.env.step(action)
        image = self.enlarged(observation["image"])
        self.seconds += time.process_time() - started
        return {"image": image, "goal": self.goal}, *rest

    def enlarged(self, frame):
        return np.array(Image.fromarray(frame).resize(self.size, Image.Resampling.NEAREST))


def replayed(policy, observations):
    """The time of each step [ms], from a reset."""
    policy.reset()
    times = [time.process_time()]
    for observation in observations:
        policy(observation)
        times.append(time.process_time())
    return 1000 * np.diff(times)


def step_times(env, policy, episodes):
    """The median of each kind of step, of which each is the quickest of three replays [ms]."""
    rows = []
    for seed in range(episodes):
        elsewhere, seen = env.reset(seed=seed + 50)[0], [env.reset(seed=seed)[0]]
        policy.reset()
        for _ in range(3):
            seen.append(env.step(policy(seen[-1]))[0])
        seen.append(seen[0] | {"image": elsewhere["image"]})
        replays = []
        for _ in range(3):
            policy.prepare(elsewhere["goal"])
            replays.append([*replayed(policy, seen[:1]), *replayed(policy, seen)])
        rows.append(np.min(replays, axis=0)[[0, 1, 4, 5]])
    return dict(zip(KINDS, np.median(rows, axis=0), strict=True))


def speed(bench):
    steps, episodes, rows = *((30, 1) if bench.quick else (200, 5)), []
    Matcher(Plates().reset(seed=0)[0]["goal"], Features()).prepare()  # loads the compiled code
    for size in SIZES:
        env = Enlarged(size)
        servo, started = VisualServo.from_env(env), time.process_time()
        whole, boxed = servo.learn_dynamics(env, steps, progress=False).policy, servo.policy
        learning = 1000 * (time.process_time() - started - env.seconds) / steps
        boxed.look_at(BOX)
        for target, policy in ("whole view", whole), ("box", boxed):
            row = {"frames": "{} × {}".format(*size), "target": target, "learning": learning}
            row |= step_times(env, policy, episodes)
            rows.append(row | {"MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024})
    show("CPU time for each step [ms], and the peak memory", pd.DataFrame(rows))
