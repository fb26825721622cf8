"""Each torch path on a GPU, against the same on the CPU."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

import mbrl
from controllers import PILCO, GraspLearner, QLearner, load
from mbrl.rollout.reference import TorchSimulator
from mbrl.vision.features import Features
from mbrl.vision.pose.training import train_pose_network
from tests.grasping.bars import Bars
from tests.rollout.test_compiled import MODELS, objective, problem
from tests.support import PENDULUM

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize("network", ["rbf", "set-points"])
@pytest.mark.parametrize("name", MODELS)
def test_rollouts_and_their_gradients(name, network):
    policy, particles = problem(MODELS[name](), network)
    here, there = (objective(TorchSimulator(particles, d), policy, 3.0) for d in ("cpu", "cuda"))
    for expected, found in zip(here(here.get()), there(here.get()), strict=True):
        assert found == pytest.approx(expected, rel=1e-7, abs=1e-9)


def test_an_ensemble_learns_and_is_saved(tmp_path):
    x = torch.tensor(np.random.default_rng(0).uniform(-2, 2, (500, 2)))
    y = x.sin().prod(1, keepdim=True)
    ensemble = mbrl.Ensemble(steps=500, device="cuda").fit(x, y)
    assert (ensemble.predict(x) - y).std() < 0.05
    torch.testing.assert_close(ensemble.predict(x.cuda()).cpu(), ensemble.predict(x))
    ensemble.save(tmp_path / "ensemble.mbrl")
    torch.testing.assert_close(load(tmp_path / "ensemble.mbrl").predict(x), ensemble.predict(x))


def test_features():
    images = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    module = nn.Conv2d(3, 8, 3, padding=1)
    expected = Features(module)(images)
    torch.testing.assert_close(Features(module, device="cuda")(images), expected, atol=1e-3, rtol=0)


def test_pilco_with_an_adversary(tmp_path):
    env = gym.make(PENDULUM)
    learner = PILCO.from_env(env, device="cuda", iterations=2, horizon=8, adversary=0.3)
    learner.learn(env, checkpoint=tmp_path / "learner.mbrl", progress=False)
    assert load(tmp_path / "learner.mbrl").policy([0.1, 0]) == learner.policy([0.1, 0])


def test_a_baseline_on_images():
    pytest.importorskip("stable_baselines3")
    from tests.studies.test_baselines import Lamp

    ppo = mbrl.Baseline("PPO", Lamp, steps=600)
    model = ppo.train(learning_rate=3e-3, n_steps=16, batch_size=16, copies=4, device="cuda")
    assert model.device.type == "cuda" and mbrl.evaluate(Lamp(), model)["success"] == 1


def test_the_pose_network():
    goal = np.random.default_rng(0).random((64, 64, 3))
    trained = train_pose_network(steps=5, device="cuda", progress=False)
    np.testing.assert_allclose(trained(goal, goal).shift, 0, atol=1)


def test_the_grasp_network():
    here = GraspLearner(pretraining=3, sees="depth").learn(Bars(), 6, progress=False)
    there = GraspLearner(pretraining=3, sees="depth", device="cuda").learn(
        Bars(), 6, progress=False
    )
    np.testing.assert_allclose(there.network.weights, here.network.weights, atol=0.02)
    assert there.pushes == here.pushes and there.policy(Bars().reset(seed=0)[0]).any()


def test_the_q_network():
    env = gym.make("CartPole-v1")
    here, there = (
        QLearner.from_env(env, q="residual", effort=0.1, device=device).learn(env, progress=False)
        for device in ("cpu", "cuda")
    )
    states = here.episodes[0].observations
    values = (learner.candidate.action_values(states) for learner in (here, there))
    np.testing.assert_allclose(*values, atol=1)
