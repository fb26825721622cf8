"""Feedback at the control rate, between one solve and the next."""

from functools import cached_property

import numpy as np

from controllers.mpc.predictor import Predictor
from controllers.mpc.task import Task
from mbrl.core.errors import Array

OFF_PLAN = 0.25  # a state this many scales from the plan calls for a new one at once
PENALTY_SLACK = 0.1  # of the constraints' penalty: an excess of under half of a limit's softness


class PlanTracker:
    """Follows the first stage of `path` (H + 1, w), with the LQR gain along it:

        u = the planned action + K (the state − where the `fine` model has it by now)

    Attributes:
        action: (m,) that u, for the state last given to `advance`.
    """

    def __init__(self, task: Task, path: Array, fine: Predictor) -> None:
        self._task, self._path, self._fine = task, path, fine
        self._nominal, self._planned = np.split(path[0], [fine.size])
        self._error, self._share = np.zeros(fine.size), 0.0
        self._shortfall = np.zeros_like(self._planned)
        self.action = self._planned

    def advance(self, state: Array, sent: Array) -> bool:
        """After the action `sent` has led to `state`. False if that is far from the plan."""
        model, rates = self._task.predictor, self._task.limits.rates
        self._nominal = self._fine.advance(np.append(self._nominal, self._planned)[None])[0]
        self._share += 1 / model.fit.stride
        expected = self._nominal + self._share * (model.disturbance + self._task.drift[0])
        self._error = model.state_space.difference(state, expected)
        # A rate limit turns the plan's step into a ramp. The rest of the stage makes up for that.
        self._shortfall[rates.limited] += (self._planned - sent)[rates.limited]
        catch_up = self._shortfall / ((1 - self._share) * model.fit.stride)
        self.action = self._planned + catch_up + self._feedback[0][0] @ self._error
        near = (abs(self._error) < OFF_PLAN * model.scale[: model.size])[: model.spec.n_states]
        return bool(near.all() and np.isfinite(self.action).all())

    def allows(self, action: Array) -> bool:
        """Whether, to first order, the plan keeps its limits with `action` for the stage's rest."""
        size, jacobian, left = len(self._error), self._feedback[1][0], 1 - self._share
        moved = left * (jacobian @ np.append(self._error, action - self._planned))
        moved += self._share * self._error
        path = self._path.ravel() + self._response @ moved[:size]
        return bool(self._task.constraints.penalty(path) <= self._penalty + PENALTY_SLACK)

    @cached_property
    def _feedback(self) -> tuple[Array, Array]:
        task = self._task  # an arm's guess is as good a place, and has been linearised already
        near = task.guess if task.predictor.is_arm and not task.fresh else self._path
        return task.predictor.gains(near, task.limits.scale)

    @cached_property
    def _penalty(self) -> float:
        return float(self._task.constraints.penalty(self._path.ravel()))

    @cached_property
    def _response(self) -> Array:
        """(T w, size): how the flat path moves under feedback, with the state at its second row."""
        (gains, jacobians), size = self._feedback, len(self._error)
        rows = np.zeros((*self._path.shape, size))
        rows[1, :size] = np.eye(size)
        for t in range(1, len(gains)):
            rows[t, size:] = gains[t] @ rows[t, :size]
            rows[t + 1, :size] = jacobians[t] @ rows[t]
        return rows.reshape(-1, size)
