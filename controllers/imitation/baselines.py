"""What the pose network is measured against: plain replay."""

from typing import Any

from controllers.imitation.policy import ImitationStatus
from mbrl.core.errors import Array


class Replay:
    """Sends the recorded actions (T, m), and never looks."""

    def __init__(self, actions: Array) -> None:
        self.actions = actions
        self.reset()

    def reset(self) -> None:
        self.status, self._time = ImitationStatus(state="replaying"), 0

    def __call__(self, observation: Any) -> Array:
        self._time = min(self._time + 1, len(self.actions))
        if self._time == len(self.actions):
            self.status = ImitationStatus(halt=True, state="done")
        return self.actions[self._time - 1]
