"""What `MPCLearner` runs in its trials."""

from controllers.mpc.controller import MPC
from controllers.mpc.online import with_step
from controllers.mpc.predictor import Predictor
from mbrl.core.errors import Array
from mbrl.models.regressors.gp import GaussianProcess


class ExploringMPC(MPC, kind="ExploringMPC"):
    """An `MPC` whose GP takes in each step as it happens, until `reset`.

    A plan that fails for want of data is then not tried twice in one trial, which so gets further
    and brings back better data. The trial ends outside the spec's own state limits, as any does.
    """

    halts_at_limits = True

    def _forget(self) -> None:
        self._taught, self._predictor = self.model, Predictor(self.model)
        super()._forget()

    def _observe(self, before: Array, action: Array, after: Array) -> None:
        super()._observe(before, action, after)
        if isinstance(self.model.regressor, GaussianProcess):
            self._taught = with_step(self._taught, before, action, after)
            self._predictor = Predictor(self._taught)
