"""What `MPCLearner` runs in its trials."""

from controllers.mpc.controller import MPC
from mbrl.core.errors import Array


class ExploringMPC(MPC, kind="ExploringMPC"):
    """An `MPC` whose model learns online as it goes, if it can, until `reset`.

    A plan that fails for want of data is then not tried twice in one trial, which so gets further
    and brings back better data. The trial ends outside the spec's own state limits, as any does.
    """

    halts_at_limits = True

    def _forget(self) -> None:
        self._online = self._planned
        self._predict_with(self._online)
        super()._forget()

    def _learn(self, before: Array, action: Array, after: Array) -> None:
        if (updated := self._online.updated(before, action, after)) is not self._online:
            self._online = updated
            self._predict_with(updated)
