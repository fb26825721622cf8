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

SIZES = (160, 120), (640, 480), (1280, 720)  # in rising order, since a process has one peak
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


def step_times(env, policy, episodes):
    """The median of each kind of step [ms]."""
    times = {}

    def timed(kind, observation):
        started = time.process_time()
        action = policy(observation)
        times.setdefault(kind, []).append(1000 * (time.process_time() - started))
        return action

    for seed in range(episodes):
        elsewhere, (first, _) = env.reset(seed=seed + 50)[0]["image"], env.reset(seed=seed)
        timed("new goal", first)
        policy.reset()
        action = timed("prepared goal", first)
        for _ in range(6):
            action = timed("step", env.step(action)[0])
        for _ in range(2):
            timed("lost", first | {"image": elsewhere})
    return {kind: np.median(values) for kind, values in times.items()}


def speed(bench):
    steps, episodes, rows = *((30, 1) if bench.quick else (300, 7)), []
    VisualServo.from_env(Plates()).learn_dynamics(Plates(), 12, progress=False)  # loads the code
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
