"""What the search minimises: the cost, with state limits and diverged rollouts accounted for."""

import torch
from torch import Tensor

from mbrl.costs import Cost
from mbrl.models.dynamics import Dynamics
from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.particles import Rollout
from mbrl.search.goal import Goal
from mbrl.search.limits import Limits

DIVERGED = 1e3  # a state this many scales from the data is a failure of the model
SATURATED = 2.5  # past this drive the action barely moves, and gradients die


class Objective:
    """Each particle's summed loss. A step costs 0 at the goal and about 1 where the data is bad."""

    def __init__(self, model: Dynamics, cost: Cost, goal: Goal, limits: Limits) -> None:
        self.cost, self.goal, self.limits = cost, goal, limits
        self.n, self.origin, self.scale = (
            model.spec.n_states,
            model.fitted.origin,
            model.fitted.scale,
        )

    def __call__(self, rollout: Rollout, policy: NetworkPolicy) -> Tensor:
        """(p,). From where a rollout diverges, each step costs more than any sound step."""
        states, drives = rollout.states[:, :-1, : self.n], rollout.drives
        far = DIVERGED * self.scale[: self.n]
        sound = (
            states.detach() - states.new_tensor(self.origin[: self.n])
        ).abs() < states.new_tensor(far)
        actions = policy.squash(drives)
        offsets = policy.setpoints.offsets(list(policy.spec.states), policy.aims)
        moved = states.new_tensor(offsets).unsqueeze(-2)  # moving the goal is moving the state back
        loss = self.cost(states - moved, actions)
        if not (sound.all() and loss.isfinite().all()):
            # The cost is taken again at safe points, since even a masked NaN spoils the gradient.
            lost = (~(sound.all(-1) & loss.isfinite())).cumsum(1).bool()
            states = torch.where(
                lost[..., None], states.new_tensor(self.goal.state[: self.n]), states
            )
            actions = torch.where(lost[..., None], states.new_tensor(self.goal.action), actions)
            loss = self.cost(states - moved, actions)
            worst = loss.detach().nan_to_num(self.goal.cost).max() + 10 * self.goal.cost_range
            loss, drives = torch.where(lost, worst, loss), torch.where(lost[..., None], 0, drives)
        total = (loss.sum(1) - self.goal.cost * loss.shape[1]) / self.goal.cost_range
        total = total + 0.01 * torch.nn.functional.softshrink(drives, SATURATED).abs().sum((1, 2))
        return total + self.limits.loss(states) if self.limits.columns else total
