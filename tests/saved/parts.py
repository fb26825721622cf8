"""Saved things that aren't a model or a policy of the sled: how to make each, and to probe it."""

import copy

import numpy as np
import torch

import mbrl
from controllers import QLearner
from controllers.adjustment.motors import MotorInverse
from controllers.mpc.sharpening import sharpened
from mbrl.learner.problem import DecodedCost
from mbrl.learner.rewards import learn_cost
from mbrl.system.decoding import Decoding
from tests.adjustment import test_free_body
from tests.arms import elbow
from tests.learner import test_rewards
from tests.mpc import test_value_mpc
from tests.reaching import Point
from tests.saved.cameras import IMAGES
from tests.support import Sled, tensor


def states_of(spec):
    offsets = np.outer([0, 0.02, 0.05], np.cos(np.arange(spec.n_states)))
    return spec.space.normalised(spec.space.zero + offsets)


def actions(policy):
    return np.array([policy(state) for state in states_of(policy.spec)])


def predictions(model):
    step = model.predict(states_of(model.spec), np.ones((3, model.spec.n_actions)))
    return np.hstack([step.mean, np.sqrt(step.variance)])


def on_the_sled(cost):
    return cost(tensor([[0.0, 0.0], [0.3, -0.2]]), tensor([[0.0], [0.5]])).numpy()


def on_the_point(cost):
    return cost(tensor(test_rewards.FRESH), tensor(test_rewards.ACTIONS)).numpy()


def moved_body():
    policy = copy.deepcopy(test_free_body.learner().policy)
    law = policy.source.policy.network
    policy.source.policy.network = mbrl.LinearNetwork(law.weight.data, law.bias.data)
    return policy


def cost_of(reward):
    x = np.random.default_rng(0).uniform(-1, 1, (101, 2))
    episode = mbrl.Episode(x, np.zeros(100), reward(*x[1:].T))
    spec = mbrl.SystemSpec(["a", "b"], {"u": (-1, 1)}, 1)
    return sharpened(learn_cost(spec, [episode]), [episode])


def q_learner(q, trials=2):
    env = Sled(steps=40)
    return QLearner.from_env(env, q=q, effort=0.1).learn(env, trials, progress=False)


def action_values(thing):
    policy = getattr(thing, "candidate", thing)
    return policy.action_values(states_of(policy.spec))


PARTS = IMAGES | {
    "q-table": (lambda: q_learner("table"), action_values),
    "q-explorer": (lambda: q_learner("table", 4).explorer, action_values),
    **{
        f"q-{head}": (lambda head=head: q_learner(head).candidate, action_values)
        for head in ("residual", "hl-gauss", "regression")
    },
    "model-arm": (lambda: elbow()[2], predictions),
    "adjusted-body": (moved_body, actions),
    "value-mpc": (lambda: test_value_mpc.learned(1).candidate, actions),
    "motor-inverse": (
        lambda: MotorInverse(np.array([0.1]), np.array([0.5])),
        lambda motors: motors(tensor([[0.01], [1.0]]), torch.zeros(2, 1)).numpy(),
    ),
    "cost-distance": (lambda: test_rewards.learned(Point()), on_the_point),
    "cost-quadratic": (lambda: cost_of(lambda a, b: -(a**2) - 2 * b**2), on_the_sled),
    "cost-regression": (lambda: cost_of(lambda a, b: a + a * b + b), on_the_sled),
    "cost-sparse": (lambda: cost_of(lambda a, b: np.hypot(a, b) < 0.6), on_the_sled),
    "cost-decoded": (
        lambda: DecodedCost(Decoding.identity(Sled().system_spec), Sled().cost),
        on_the_sled,
    ),
}
