import gymnasium as gym
import numpy as np
import pytest
import torch

sb3 = pytest.importorskip("stable_baselines3")

from mbrl.studies.sb3 import own_random_state  # noqa: E402
from mbrl.values.td3 import ResidualTD3Policy  # noqa: E402


class Aim(gym.Env):
    """One step, whose reward lies far outside the critic's first range."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 30 - 20 * float(action[0] - 0.3) ** 2, True, False, {}


def test_td3_learns_the_true_values_through_the_residual_critic(tmp_path):
    settings = {"learning_starts": 300, "batch_size": 64, "policy_kwargs": {"net_arch": [32, 32]}}
    with own_random_state():
        agent = sb3.TD3(ResidualTD3Policy, Aim(), 5e-3, seed=0, device="cpu", **settings).learn(300)
        agent.train(300, 64)
        agent.save(tmp_path / "agent")
        loaded = sb3.TD3.load(tmp_path / "agent", device="cpu")
    actions = torch.tensor([[-0.7], [-0.2], [0.3], [0.8]])
    for values in loaded.critic(0 * actions, actions):
        np.testing.assert_allclose(values.detach().ravel(), [10, 25, 30, 25], atol=2.5)
    values = loaded.critic.q1_forward(0 * actions, actions.requires_grad_())  # as the actor sees it
    (slopes,) = torch.autograd.grad(values.sum(), actions)
    assert slopes[1] > 5 > -5 > slopes[3]
    assert agent.critic_target.head == agent.critic.head
