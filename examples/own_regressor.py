"""Your own regressor and cost, in PILCO and in MPC, without a change to the package."""

import gymnasium as gym
import torch

import mbrl
from controllers import MPC, PILCO


class Quadratic:
    """Ridge regression on the inputs and all their products. `fit` and `predict` are enough."""

    def fit(self, x, y):
        terms = self.terms(x)
        ridge = 1e-3 * torch.eye(terms.shape[1], dtype=x.dtype)
        self.weights = torch.linalg.solve(terms.T @ terms + ridge, terms.T @ y)
        return self

    def predict(self, x):
        return self.terms(x) @ self.weights

    def terms(self, x):
        x = torch.nn.functional.pad(x, (1, 0), value=1.0)
        return (x[..., :, None] * x[..., None, :]).flatten(-2)


def cost(states, actions):
    """Hold the pendulum 0.4 rad to one side."""
    return 1 - torch.cos(states[..., 0] - 0.4) + 0.01 * states[..., 1] ** 2


env = gym.make("mbrl/PendulumSwingUp-v0")
spec = mbrl.spec_of(env)
learner = PILCO(spec, cost, model=mbrl.Dynamics(spec, Quadratic()), iterations=40)
learner.learn(env, trials=1)

policies = {"PILCO": learner.policy, "MPC": MPC(learner.model, cost)}
for name, policy in policies.items():
    angle = mbrl.run_episode(env, policy, seed=0).observations[-5:, 0].mean()
    print(f"{name} holds it at {angle:.2f} rad.")
