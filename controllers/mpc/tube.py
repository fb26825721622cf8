"""How far the plant may stray from a plan, by linear propagation of the model's uncertainty.

Later steps will be planned again, which an LQR gain K along the path stands in for:

    δₜ₊₁ = (Aₜ + Bₜ Kₜ) δₜ + Bₜ Kₜ (sensor noise) + (process noise) + (model error)

The model's error changes slowly along a path, so it is taken to be one draw that persists, sized
by the epistemic sd at each step. Reference: Hewing, Kabzan and Zeilinger, IEEE TCST 2020.
"""

import numpy as np

from controllers.mpc.predictor import Predictor
from mbrl.core.errors import Array
from mbrl.optim import riccati


class Tube:
    """Along `path`, where the model has this `epistemic_sd` (H, n).

    The gain weighs errors by `scale` (w,).
    """

    def __init__(
        self, predictor: Predictor, path: Array, epistemic_sd: Array, scale: Array
    ) -> None:
        size, (sensor, process) = predictor.size, predictor.covariances
        self._gains, jacobians = predictor.gains(path, scale)
        steering = jacobians[..., size:] @ self._gains
        closed = jacobians[..., :size] + steering
        # The first action is settled by the reading in hand, whose noise goes on in open loop.
        closed[0] = steering[0] = jacobians[0, :, :size]
        noises = steering @ sensor @ steering.mT + process
        errors = predictor.coupling * epistemic_sd[:, None]
        riccati.propagate(closed, noises, errors)
        self._covariances = noises + errors @ errors.mT + sensor

    def of_states(self) -> Array:
        """The standard deviations (H, size) of the readings after the path's first row."""
        return _root(self._covariances.diagonal(0, 1, 2))

    def of_outputs(self, slopes: Array) -> Array:
        """Those (H, l) of outputs with these `slopes` (H, l, size)."""
        return _root(np.vecdot(slopes @ self._covariances, slopes))

    def of_actions(self) -> Array:
        """Those (H − 1, m) of the later actions."""
        return _root(np.vecdot(self._gains[1:] @ self._covariances[:-1], self._gains[1:]))


def _root(variances: Array) -> Array:
    """A NaN, which comes of an overflow, is infinite."""
    return np.sqrt(np.fmin(np.maximum(variances, 0), np.inf))
