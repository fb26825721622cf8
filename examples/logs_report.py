"""From an untidy log to a model with a physics prior, and a verdict on it."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

import mbrl

# The recording: a pendulum's encoder in degrees, a clock that jitters, a motor 0.1 s late.
rng, theta, omega, rows = np.random.default_rng(0), 0.0, 0.0, []
torques = np.repeat(rng.uniform(-2, 2, 65), 300)
for ms, acting in enumerate(np.append(np.zeros(100), torques[:-100])):
    if ms % 10 == 0 or rng.random() < 0.05:
        rows.append([ms, round(np.degrees(theta), 1), omega + rng.normal(0, 0.03), torques[ms]])
    omega += 0.001 * (4 * acting - 12 * np.sin(theta) - 0.4 * omega - 0.3 * np.tanh(10 * omega))
    theta += 0.001 * omega
folder = Path("runs/logs_report")
folder.mkdir(parents=True, exist_ok=True)
header = ["Time [ms]", "Encoder [deg]", "Gyro [rad/s]", "Torque [Nm]"]
pd.DataFrame(rows, columns=header).to_csv(folder / "run.csv", sep=";", decimal=",", index=False)

spec = mbrl.SystemSpec(
    states=["theta", "omega"],
    actions={"torque": (-2.0, 2.0)},
    dt=0.05,
    angles=["theta"],
    velocities={"theta": "omega"},
)
log = mbrl.read_log(folder / "run.csv", spec, columns={"theta": "Encoder", "omega": "Gyro"})
print(log)


def pendulum(states, actions, gain, gravity, damping):
    """What we know of the rig. The GP learns the rest: here, its dry friction."""
    theta, omega = states.unbind(-1)
    acceleration = gain * actions[..., 0] - gravity * theta.sin() - damping * omega
    return torch.stack([omega, acceleration], dim=-1)


physics = mbrl.Physics(pendulum, {"gain": 3.0, "gravity": 10.0, "damping": 0.2})
report = mbrl.report_model(mbrl.Dynamics(spec, physics=physics), log)
print(report, report.model.physics.parameters, sep="\n")
report.plot(folder / "report.png")
