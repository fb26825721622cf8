"""What an identified body does under pushes that it was never given."""

import numpy as np

from mbrl.core.errors import Array
from mbrl.models.mechanics.mechanism import Mechanism
from mbrl.system.spec import SystemSpec

RUNS, STEPS = 16, 24
TURN = 0.2  # [1/rad] times the hardest push's angular acceleration is the square of a rate


def natural_rate(body: Mechanism, spec: SystemSpec, states: Array, commands: Array) -> float:
    """[rad/s] of the motion that a plan must resolve, near `states` (b, n) under `commands` (b, m).

    That is how fast one motor can turn the body, or any swing or instability that is faster.
    """
    assert spec.places is not None
    form, reach = body.form, spec.actuators.reach
    coefficients = body.coefficients.copy()
    coefficients[:, body.layout.lag] = 0
    brief = Mechanism(form._replace(dt=form.dt / 100, substeps=1), coefficients)
    after, slopes = brief.linearise(np.c_[states, commands], commands)
    moving = slopes[:, form.velocities][..., form.velocities] - np.eye(len(form.velocities))
    poles = np.linalg.eigvals(np.nan_to_num(moving) / brief.form.dt)
    swing = np.median(np.maximum(abs(poles.imag), poles.real).max(1))
    pushes = [
        brief.run(np.c_[states, commands], (commands + nudge)[:, None]) - after
        for nudge in 0.1 * np.diag(reach)
    ]
    hardest = np.median(abs(np.array(pushes)[..., spec.places.spin]).max((0, 2))) / 0.1
    return float(max(swing, np.sqrt(TURN * hardest / brief.form.dt)))


def probe_runs(
    body: Mechanism, spec: SystemSpec, start: Array, action: Array, delay: int
) -> tuple[Array, Array]:
    """Paths (RUNS, STEPS + 1, n) from `start` (n,), and their actions: noise round `action`."""
    noise = np.random.default_rng(0).standard_normal((RUNS, STEPS + delay, len(action)))
    sent = spec.actuators.clip(action + 0.1 * spec.actuators.reach * noise)
    states = [np.tile(np.append(start, action), (RUNS, 1))]
    for t in range(STEPS):
        states.append(body.run(states[-1], sent[:, t, None]))
    return np.stack(states, 1)[..., : spec.n_states], sent[:, delay:]
