"""What the search minimises: the cost, with state limits and diverged rollouts accounted for."""

import numpy as np
import torch
from torch import Tensor

from mbrl.learner.rewards.cost import LearnedCost
from mbrl.models.base import ForwardModel
from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.particles import Rollout
from mbrl.search.goal import Goal
from mbrl.search.limits import LimitPenalty
from mbrl.system.costs import Cost

DIVERGED = 1e3  # a state this many scales from the data is a failure of the model
SATURATED = 2.5  # past this pre-tanh value the action barely moves, and gradients die


class Objective:
    """Each particle's summed loss. A step costs 0 at the goal and about 1 where the data is bad."""

    def __init__(self, model: ForwardModel, cost: Cost, goal: Goal, limits: LimitPenalty) -> None:
        self.cost, self.goal, self.limits = cost, goal, limits
        self.n = model.spec.n_states
        self.origin = model.fitted.origin
        self.scale = model.fitted.scale

    def __call__(self, rollout: Rollout, policy: NetworkPolicy) -> Tensor:
        """(p,). From where a rollout diverges, each step costs more than any sound step."""
        states, pre_tanh, goal = rollout.states[:, :-1, : self.n], rollout.pre_tanh, self.goal
        loss = self.step_costs(states, pre_tanh, policy)
        near = (
            abs(states.numpy(force=True) - self.origin[: self.n]) < DIVERGED * self.scale[: self.n]
        )
        finite = np.isfinite(loss.numpy(force=True))
        if not (near.all() and finite.all()):
            # The cost is taken again at safe points, since even a masked NaN spoils the gradient.
            lost = torch.tensor(np.logical_or.accumulate(~(near.all(-1) & finite), axis=1))
            states = torch.where(lost[..., None], torch.tensor(goal.state[: self.n]), states)
            pre_tanh = torch.where(lost[..., None], 0, pre_tanh)
            loss = self.step_costs(states, pre_tanh, policy)
            worst = loss.detach().nan_to_num(goal.cost, goal.cost).max() + 10 * goal.cost_range
            loss = torch.where(lost, worst, loss)
        if isinstance(self.cost, LearnedCost) and self.cost.finish:  # nothing counts after that
            over = self.cost.finished(states, policy.squash(pre_tanh)).cumsum(1).bool()
            loss = torch.where(over, goal.cost, loss)
            states = torch.where(over[..., None], torch.tensor(goal.state[: self.n]), states)
        excess = torch.nn.functional.softshrink(pre_tanh, SATURATED).abs().sum((1, 2))
        total = (loss.sum(1) - goal.cost * loss.shape[1]) / goal.cost_range + 0.01 * excess
        return total + self.limits.loss(states) if self.limits else total

    def step_costs(self, states: Tensor, pre_tanh: Tensor, policy: NetworkPolicy) -> Tensor:
        """The user's cost (p, T), with the goal where the policy's set-points put it."""
        if policy.setpoints:  # moving the goal is moving the state the other way
            offsets = policy.setpoints.offsets(list(policy.spec.states), policy.aims)
            states = states - torch.tensor(offsets).unsqueeze(-2)
        return self.cost(states, policy.squash(pre_tanh))
