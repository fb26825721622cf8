"""How far the plant may stray from a plan, by linear propagation of the model's uncertainty.

Later steps will be planned again, which an LQR gain K along the path stands in for:

    δₜ₊₁ = (Aₜ + Bₜ Kₜ) δₜ + Bₜ Kₜ (sensor noise) + (process noise) + (model error)

The model's error changes slowly along a path, so it is taken to be one draw that persists, sized
by the epistemic sd at each step. Reference: Hewing, Kabzan and Zeilinger, IEEE TCST 2020.
"""

import numpy as np

from controllers.mpc.predictor import Predictor
from mbrl.core.errors import Array


def spread(
    predictor: Predictor,
    path: Array,
    epistemic_sd: Array,
    scale: Array,
    slopes: Array | None = None,
) -> tuple[Array, Array]:
    """Standard deviations of the readings (H, n) and actions (H − 1, m) after `path`'s first row.

    `epistemic_sd` (H, n) is the model's along the path. The gain weighs errors by `scale` (w,).
    Outputs with these `slopes` (H, l, w) follow the readings.
    """
    fit, size, n = predictor.fit, predictor.size, predictor.spec.n_states
    gains, jacobians = predictor.gains(path, scale)
    steering = jacobians[..., size:] @ gains
    steering[0] = 0  # the first action is settled by the reading in hand
    closed, enter = jacobians[..., :size] + steering, predictor.enter @ fit.kinematics.coupling

    sensor, process = np.eye(size, n) * fit.sensor_sd, enter * fit.process_sd * fit.calibration**0.5
    heard = steering @ sensor
    noises, errors = heard @ heard.mT + process @ process.T, enter * epistemic_sd[:, None]
    noises[0] += closed[0] @ sensor @ sensor.T @ closed[0].T
    # A prefix scan: each round doubles the steps whose noise and error have been carried forward.
    for back in 2 ** np.arange((len(closed) - 1).bit_length()):
        loops = closed[back:]
        noises[back:] += loops @ noises[:-back] @ loops.mT
        errors[back:] += loops @ errors[:-back]
        closed[back:] = loops @ closed[:-back]
    covariances = noises + errors @ errors.mT + sensor @ sensor.T
    seen = np.eye(n, size)
    if slopes is not None:
        seen = np.hstack([np.broadcast_to(seen, (len(slopes), n, size)), slopes[..., :size]])
    of_states, of_actions = (
        np.sqrt(np.nan_to_num(part.diagonal(0, 1, 2), nan=np.inf).clip(0))
        for part in (seen @ covariances @ seen.mT, gains[1:] @ covariances[:-1] @ gains[1:].mT)
    )
    return of_states, of_actions
