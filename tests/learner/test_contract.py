"""What every learner promises, whatever its method."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import pytest
import torch

import mbrl
from controllers import (
    PILCO,
    GraspLearner,
    MPCLearner,
    PlayLearner,
    PolicyAdjustment,
    QLearner,
    Repertoire,
    VisualServo,
    load,
)
from mbrl.envs.poster import Poster
from mbrl.learner import Learner
from tests.play.puck import Puck, random_episodes
from tests.support import Sled

COARSE = torch.nn.AvgPool2d(8)


def spring(x):
    return [2 - 4 * x[0] - 3 * x[1]]


def adjustment(env, seed):
    source = [mbrl.run_episode(Sled(), spring, seed=start) for start in range(3)]
    return PolicyAdjustment(mbrl.spec_of(Sled()), spring, source, seed=seed)


def repertoire(env, seed):
    return Repertoire.from_env(env, {"out": mbrl.Behaviour(env.cost, 2.0)}, seed=seed)


def residual(env, seed):
    return QLearner.from_env(env, q="residual", effort=0.1, seed=seed)


def weak_sled():
    env = Sled()
    return gym.wrappers.TransformAction(env, lambda force: 0.7 * force, env.action_space)


def servo(env, seed):
    learner = VisualServo.from_env(env, features=COARSE, seed=seed)
    return learner.learn_dynamics(env, 50, progress=False)


def player(env, seed):
    learner = PlayLearner.from_env(env, safe_action=[0, 0], seed=seed)
    learner.add(random_episodes(env, 1))
    learner.improve()
    return learner


class Method(NamedTuple):
    env: Callable[[], gym.Env]
    make: Callable[..., Learner]
    given: dict[str, Any]  # the user's own code, which `load` needs again


METHODS = {
    "PILCO": Method(Sled, functools.partial(PILCO.from_env, iterations=16), {}),
    "Repertoire": Method(Sled, repertoire, {}),
    "MPCLearner": Method(Sled, MPCLearner.from_env, {}),
    "QLearner, table": Method(Sled, functools.partial(QLearner.from_env, effort=0.2), {}),
    "QLearner, residual": Method(lambda: Sled(steps=60), residual, {}),
    "PolicyAdjustment": Method(weak_sled, adjustment, {"source_policy": spring}),
    "VisualServo": Method(lambda: Poster(steps=20), servo, {"features": COARSE}),
    "PlayLearner": Method(lambda: Puck("position", 36, steps=25), player, {}),
    "GraspLearner": Method(
        lambda: gym.make("mbrl/Grasping-v0"),
        functools.partial(GraspLearner.from_env, pretraining=0),
        {},
    ),
}
pytestmark = pytest.mark.parametrize("name", METHODS)


def learned(name, trials, seed=0):
    env = METHODS[name].env()
    return METHODS[name].make(env, seed=seed).learn(env, trials, progress=False)


@functools.cache
def uninterrupted(name):
    return learned(name, 2)


def actions(name, policy):
    return mbrl.run_episode(METHODS[name].env(), policy, seed=7, steps=8).actions


def assert_same_run(name, learner, other):
    for ours, theirs in zip(learner.episodes, other.episodes, strict=True):
        np.testing.assert_array_equal(ours.actions, theirs.actions)
    for which in "policy", "candidate", "explorer":
        ours, theirs = (actions(name, getattr(each, which)) for each in (learner, other))
        np.testing.assert_array_equal(ours, theirs)


def test_the_seed_alone_decides_the_run_and_no_global_state_is_touched(name):
    def state():
        numpy = np.random.get_state()[1].tolist()  # noqa: NPY002
        return numpy, torch.get_rng_state().tolist(), torch.get_num_threads(), torch.ones(1).dtype

    before = state()
    assert_same_run(name, learned(name, 2), uninterrupted(name))
    assert state() == before
    first, other = (actions(name, learned(name, 0, seed).explorer) for seed in (0, 1))
    assert not np.array_equal(first, other)


def test_a_loaded_learner_goes_on_as_if_never_stopped(name, tmp_path):
    learned(name, 1).save(path := tmp_path / "learner.mbrl")
    loaded = load(path, **METHODS[name].given).learn(METHODS[name].env(), progress=False)
    assert_same_run(name, loaded, uninterrupted(name))


def test_each_read_of_the_policy_is_a_copy_that_later_learning_leaves_alone(name):
    learner = learned(name, 1)
    policy = learner.policy
    assert policy is not learner.policy
    before = actions(name, policy)
    np.testing.assert_array_equal(actions(name, learner.policy), before)
    learner.learn(METHODS[name].env(), progress=False)
    np.testing.assert_array_equal(actions(name, policy), before)
    assert_same_run(name, learner, uninterrupted(name))  # nor did running it change the learner
