"""From plans to policies that follow them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from mbrl.core.errors import Array
from mbrl.models.base import ForwardModel
from mbrl.policies.network import NetworkPolicy
from mbrl.policies.networks import LinearNetwork, RBFNetwork
from mbrl.policies.setpoints import SetPoints
from mbrl.search.context import MovingGoal
from mbrl.search.goal import Goal
from mbrl.search.planner import Trajectory, TrajectoryOptimiser
from mbrl.system.actuators import Limits

LAWS = 48  # the most that one plan adds to a network
SETTLED = 0.15  # the share of a motor's output that may be left after a step of a plan
WIDTH = 0.25  # of a basis function, as a share of the usual distance between neighbours
BROAD = 10.0  # the width in a feature that isn't to tell the laws apart


class Seeder:
    """Builds policies on `planner`'s plans. `ends` holds the two extreme goals of each range.

    `line` (c, size + m) is how the planner's goal moves with the context.
    """

    def __init__(
        self,
        model: ForwardModel,
        planner: TrajectoryOptimiser,
        goals: Limits,
        ends: Sequence[Sequence[Goal]],
        line: Array | None = None,
    ) -> None:
        self.model, self.hold, self.memory = model, planner.hold, model.memory
        self.scale, self.planner, self.context = planner.scale, planner, planner.context
        # A motor that settles within a step only echoes the last action. Feedback on that would
        # act on a time scale that depends on the control rate.
        n, size = model.memory.motion, model.memory.size
        if self.memory.motors and planner.persistence[n:].max() < SETTLED:
            self.memory = replace(self.memory, motors=False)
        rows = [[planner.rows(goal.state, goal.action) for goal in pair] for pair in ends]
        slopes = np.diff(np.reshape(rows, (len(goals), 2, len(planner.target))), axis=1)[:, 0] / 2
        self.setpoints = SetPoints(goals, (slopes[:, :size] * self.scale)[:, : self.memory.size])
        self._on_setpoints = torch.tensor(slopes[:, size:].T)

        space = self.memory.space  # a wheel's sine and cosine would only tell like states apart
        self._unseen = planner.wheels + [space.size + space.angles.index(w) for w in planner.wheels]
        self._line = np.zeros((len(self.context), len(planner.target))) if line is None else line
        self.origin = model.fitted.origin.copy()
        self.origin[self.context] = (planner.target[:size] * self.scale)[self.context]

    def scheduled(self, goal: MovingGoal, effort: float, width: float) -> NetworkPolicy:
        """An RBF policy that holds each context's own goal, by gain scheduling on the context.

        The `width` is a share of the distance between neighbouring contexts.
        """
        holds, size = self.planner.holds(goal.rows, effort), len(self.scale)
        slopes, gains = goal.local_slopes(), holds.gains * self.scale
        gains[..., self.context] = 0
        on_context = slopes[..., size:] - slopes[..., :size] @ gains.mT
        gains[..., self.context] = on_context.mT
        laws = self._features(Trajectory(holds.states, holds.pre_tanh, gains / self.scale))
        contexts = laws[0][:, self.context]
        gap = torch.cdist(contexts, contexts).sort().values[:, 1].median().clamp(min=1e-3)
        log_width = torch.full_like(laws[0][0], np.log(BROAD))
        log_width[self.context] = (width * gap).log()
        return self._policy(RBFNetwork(*laws, log_width), shifts=False)

    def follow(self, plans: Sequence[Trajectory], hold: Trajectory | None = None) -> NetworkPolicy:
        """An RBF policy that joins the nearest of `plans`, follows it, and holds the goal."""
        laws = [self._laws(plan) for plan in [hold or self.hold, *plans]]
        gaps = torch.cat([anchors.diff(dim=0).norm(dim=1) for anchors, _, _ in laws])
        width = WIDTH * max(gaps.median().item() if len(gaps) else 1.0, 0.05)
        anchors, pre_tanh, gains = map(torch.cat, zip(*laws, strict=True))
        log_width = torch.full_like(anchors[0], np.log(width))
        log_width[self.context + self._unseen] = np.log(BROAD)
        return self._policy(RBFNetwork(anchors, pre_tanh, gains, log_width))

    def linear(self) -> NetworkPolicy:
        """A linear policy that holds the goal."""
        anchor, pre_tanh, gain = (part[0] for part in self._laws(self.hold))
        return self._policy(LinearNetwork(gain.clone(), pre_tanh - gain @ anchor))

    def _policy(self, network: nn.Module, *, shifts: bool = True) -> NetworkPolicy:
        size, shift = self.memory.size, None
        if shifts and self._line.any():
            shift = np.zeros((size, size))
            shift[self.context] = (
                self._line[:, :size] * self.scale[:size] / self.scale[self.context, None]
            )
            shift[:, self.context] = 0
        return NetworkPolicy(
            self.memory,
            network,
            self.origin[:size],
            self.scale[:size],
            self.setpoints,
            None,
            self.model.estimator,
            shift,
        )

    def _laws(self, plan: Trajectory) -> tuple[Tensor, Tensor, Tensor]:
        """A plan's `_features`, thinned, with the feedforward that the context calls for."""
        anchors, pre_tanh, gains = self._features(plan)
        gains[..., self.context] = torch.tensor(self._line[:, len(self.scale) :].T)
        kept = np.arange(len(anchors))
        if len(kept) > LAWS:
            travelled = np.append(0, anchors.diff(dim=0).norm(dim=1).cumsum(0))
            kept = np.unique(np.searchsorted(travelled, np.linspace(0, travelled[-1], LAWS)))
        return anchors[kept], pre_tanh[kept], gains[kept]

    def _features(self, plan: Trajectory) -> tuple[Tensor, Tensor, Tensor]:
        """A plan's anchors, pre-tanh actions and gains in a policy's features."""
        space, size = self.memory.space, self.memory.size
        origin, scale = space.select(0.0, self.origin[:size]), self.scale[:size]
        states = torch.tensor((plan.states[:, :size] - origin) / scale)
        anchors = nn.functional.pad(space.features(states), (0, len(self.setpoints)))
        gains = space.feature_gains(torch.tensor(plan.gains[..., :size] * scale), states)
        gains = torch.cat([gains, self._on_setpoints.expand(len(gains), -1, -1)], -1)
        anchors[:, self._unseen] = gains[..., self._unseen] = 0
        return anchors, torch.tensor(plan.pre_tanh), gains
