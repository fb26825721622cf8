"""Plants, episodes and reference values that several test modules use."""

import functools
import json
import runpy
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch

import mbrl
from controllers import PILCO
from controllers.cli.app import main

CART_POLE = "mbrl/CartPoleSwingUp-v0"
PENDULUM = "mbrl/PendulumSwingUp-v0"


def reference(name):
    """Parametrise a test's `case` over a reference file."""
    cases = json.loads((Path(__file__).parent / "reference" / f"{name}.json").read_bytes())["cases"]
    return pytest.mark.parametrize("case", cases, ids=[case["name"] for case in cases])


def run_example(name):
    """The variables that a script in examples/ leaves behind."""
    script = Path(__file__).parent.parent / "examples" / f"{name}.py"
    with mock.patch("sys.argv", [str(script)]):
        return runpy.run_path(str(script), run_name="__main__")


def command(*arguments):
    """Run `mbrl` in this process. Returns its exit status, or the error's text."""
    with mock.patch("sys.argv", ["mbrl", *map(str, arguments)]), pytest.raises(SystemExit) as end:
        main()
    return end.value.code


def tensor(values):
    return torch.tensor(np.asarray(values), dtype=torch.float64)


def explore(env, count=1, seed=0):
    """Episodes under smooth noise."""
    idle = mbrl.FunctionPolicy(mbrl.spec_of(env))
    return [
        mbrl.run_episode(env, mbrl.Explorer(idle, 0.7, seed + i), seed=seed + i)
        for i in range(count)
    ]


@functools.cache
def fitted(env_id=CART_POLE, kind=mbrl.Dynamics):
    """A model of two episodes, and those. They are shared, so don't change them."""
    env = gym.make(env_id)
    episodes = explore(env, 2)
    return kind(mbrl.spec_of(env)).fit(episodes), episodes


@functools.cache
def learned_pendulum():
    """PILCO after three trials. It is shared, so don't change it."""
    env = gym.make(PENDULUM)
    return PILCO.from_env(env, iterations=80).learn(env, 3, progress=False)


class Sled(gym.Env):
    """A mass on a rail with viscous friction: the cheapest plant to learn."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, steps=25, noise=0.002, render_mode=None, **spec):
        self.render_mode = render_mode
        self.steps, self.noise, self.resets, self.sent = steps, noise, 0, []
        self.system_spec = mbrl.SystemSpec(
            ["x", "v"], {"force": (-2, 2)}, 0.1, velocities={"x": "v"}, **spec
        )
        self.cost = mbrl.SaturatingCost(self.system_spec, {"x": 0.5}, 0.3)
        self.action_space = gym.spaces.Box(-2, 2, (1,), np.float64)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.t, self.resets = np.zeros(2), 0, self.resets + 1
        return self.np_random.normal(self.state, self.noise), {}

    def step(self, action):
        (x, v), self.t = self.state, self.t + 1
        self.sent.append(action[0])
        reward, push = -float(self.cost(self.state, action)), action[0] - 0.5 * v
        self.state = np.array([x + 0.1 * v + 0.005 * push, v + 0.1 * push])
        observation = self.np_random.normal(self.state, self.noise)
        return observation, reward, False, self.t >= self.steps, {}

    def render(self):
        frame = np.full((20, 160, 3), 255, np.uint8)
        frame[5:15, abs(np.arange(160) - 80 - 40 * self.state[0]) < 5] = 0
        return frame
