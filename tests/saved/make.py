"""Writes those of the small saved files that are missing: `python -m tests.saved.make`.

The files of policy adjustment, of servoing and of a late plant are checked by those parts' tests.
"""

import json
import tempfile
from pathlib import Path

import gpytorch
import gymnasium as gym
import numpy as np
import torch

import mbrl
from controllers import MPC, PILCO, MPCLearner, Repertoire, SafetyFilter, load
from mbrl.learner import Learner
from mbrl.learner.curiosity import Curious
from mbrl.policies.decoded import DecodedPolicy
from tests.saved.parts import PARTS
from tests.support import Sled, explore

FOLDER = Path(__file__).parent
RAIL = {"x": (-0.7, 0.7)}


def push(observation):
    return [2.0]


def glide(states, actions, friction):
    return torch.stack([states[..., 1], actions[..., 0] - friction * states[..., 1]], -1)


CODE = {"policy": push, "equations": glide, "kernel": gpytorch.kernels.MaternKernel()}


def behaviour(name, thing):
    """A model's predictions, or the actions of a policy or a learner, at a few fixed points."""
    if name in PARTS:
        return PARTS[name][1](thing)
    states = np.array([[0.0, 0.0], [0.05, 0.4], [0.1, 0.5]])
    if isinstance(thing, mbrl.Dynamics):
        step = thing.predict(states, np.ones((3, 1)))
        return np.hstack([step.mean, np.sqrt(step.variance)])
    policy = thing.policy if isinstance(thing, Learner) else thing
    if isinstance(policy, DecodedPolicy):
        states = np.column_stack([np.cos(states[:, 0]), np.sin(states[:, 0]), states[:, 1]])
    policy.reset()
    return np.array([policy(state) for state in states])


def model(kind=mbrl.Dynamics, **parts):
    return kind(Sled().system_spec, **parts).fit(explore(Sled(steps=30)))


def learned(kind=PILCO, env=None, steps=None, **settings):
    env = env or Sled()
    return kind.from_env(env, **settings).learn(env, steps=steps, progress=False)


def mpc():
    cost = mbrl.QuadraticCost(Sled().system_spec, {"x": 0.15}, {"x": 1, "force": 0.01})
    return MPC(model(), cost, 8, rate_limits={"force": 1.0})


def on_a_light_policy():
    with tempfile.TemporaryDirectory() as folder:
        learned(network="linear").policy.save(path := Path(folder) / "policy.mbrl")
        return mbrl.Explorer(load(path, light=True), 0.1, 0)


def repertoire():
    return learned(Repertoire, behaviours={"out": mbrl.Behaviour(Sled().cost, 2.0)})


def with_kernel(kernel):
    return model(regressor=mbrl.GaussianProcess(kernel=kernel))


MAKERS = {
    "pilco": lambda: learned(iterations=20),
    "policy-with-goals": lambda: learned(goals={"x": (0, 0.5)}, network="linear").policy,
    "policy-by-moments": lambda: learned(propagation="moments", iterations=10).policy,
    "policy-undescribed": lambda: learned(env=gym.make("Pendulum-v1"), steps=40).policy,
    "mpc": mpc,
    "mpc-learner": lambda: learned(MPCLearner, horizon=8),
    "mpc-first-explorer": lambda: MPCLearner.from_env(Sled(), rate_limits={"force": 0.5}).explorer,
    "mpc-explorer": lambda: learned(MPCLearner, horizon=8, rigid_body=False).explorer,
    "safety-filter": lambda: SafetyFilter(push, model(), 8, state_limits={"x": (-1, 0.25)}),
    "cautious-explorer": lambda: PILCO.from_env(Sled(state_limits=RAIL)).explorer,
    "guarded-explorer": lambda: learned(env=Sled(state_limits=RAIL), iterations=20).explorer,
    "pilco-proven": lambda: learned(iterations=20).learn(Sled(), progress=False),
    "model-rigid-body": lambda: model(mbrl.RigidBody),
    "model-linear": lambda: model(regressor=mbrl.LinearRegressor()),
    "model-ensemble": lambda: model(regressor=mbrl.Ensemble(members=2, width=8, steps=300)),
    "model-physics": lambda: model(physics=mbrl.Physics(glide, {"friction": 1.0})),
    "model-own-kernel": lambda: with_kernel(CODE["kernel"]),
    "model-mechanical-kernel": lambda: with_kernel(mbrl.MechanicalKernel(Sled().system_spec)),
    "policy-light": lambda: learned(iterations=20).policy,
    "explorer-on-light": on_a_light_policy,
    "repertoire": repertoire,
    "curious": lambda: Curious(model(), np.zeros((1, 2)), 0),
} | {name: make for name, (make, _) in PARTS.items()}

if __name__ == "__main__":
    record = FOLDER / "expected.json"
    expected = json.loads(record.read_bytes()) if record.exists() else {}
    for name, make in MAKERS.items():
        if name not in expected:
            (thing := make()).save(FOLDER / f"{name}.mbrl")
            expected[name] = behaviour(name, thing).tolist()
    lines = (f"  {json.dumps(name)}: {json.dumps(rows)}" for name, rows in expected.items())
    record.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
