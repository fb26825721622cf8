"""Models of real rigs from their logs, and the speed of fitting.

    python -m benchmarks.logs [real_rigs] [fitting] [--quick]

`real_rigs` needs the recordings in the folder that MBRL_REAL_LOGS names: see docs/benchmarks.md.
"""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import scipy.signal
import torch

import mbrl
from benchmarks.common import main, show
from benchmarks.recordings import RECORDINGS, double_pendulum, simple_pendulum
from mbrl.core.tables import save_csv
from mbrl.models.outliers import NINETY
from mbrl.models.selection.cross_validation import CrossValidated
from mbrl.models.steps import Transitions
from mbrl.report.baseline import ARX, ORDERS
from mbrl.report.measures import unknown_steps
from mbrl.report.windows import Windows

# Rough figures for 0.6 kg at the ends of links of 0.3 m and 0.2 m, not the published fit.
GUESSES = {
    **{"inertia1": 0.1, "inertia2": 0.025, "coupling": 0.03, "rotor": 1e-4},
    **{"weight1": 3.5, "weight2": 1.0},
    **{"viscous1": 0.001, "viscous2": 0.001, "coulomb1": 0.1, "coulomb2": 0.1},
}
GEAR = 6


def rigid_body(states, actions, **p):
    """Two links with geared motors and joint friction, in the fewest parameters that matter."""
    q1, q2, v1, v2 = states.unbind(-1)
    aligned, across = p["coupling"] * q2.cos(), p["coupling"] * q2.sin()
    m11 = p["inertia1"] + p["inertia2"] + 2 * aligned + (GEAR**2 + 1) * p["rotor"]
    m12 = p["inertia2"] + aligned - GEAR * p["rotor"]
    m22 = p["inertia2"] + GEAR**2 * p["rotor"]
    outer = p["weight2"] * (q1 + q2).sin()
    f1 = actions[..., 0] + across * (2 * v1 + v2) * v2 - p["weight1"] * q1.sin() - outer
    f2 = actions[..., 1] - across * v1**2 - outer
    f1 = f1 - p["viscous1"] * v1 - p["coulomb1"] * (100 * v1).atan()
    f2 = f2 - p["viscous2"] * v2 - p["coulomb2"] * (100 * v2).atan()
    mass = m11 * m22 - m12**2
    return torch.stack([v1, v2, (m22 * f1 - m12 * f2) / mass, (m11 * f2 - m12 * f1) / mass], -1)


def lossy_gears(states, actions, loss, **p):
    """As `rigid_body`, with gears whose friction grows with the torque that they pass."""
    return rigid_body(states, actions - loss * actions.abs() * (100 * states[..., 2:]).atan(), **p)


PRIORS = {
    "rigid-body prior": mbrl.Physics(rigid_body, GUESSES),
    "prior with gear losses": mbrl.Physics(lossy_gears, GUESSES | {"loss": 0.03}),
}


def errors(model, recording, skip=0):
    """The RMS errors (n,) at the recording's horizon, from every step after the first `skip`."""
    windows = Windows.of(recording.test, model, recording.horizon, skip)
    return windows.error(windows.by_model(model))[-1]


def beside(model, arx, recording):
    """The errors (2, n) of both, from the steps whose history neither has to assume."""
    skip = max(map(unknown_steps, (model, arx)))
    return np.array([errors(one, recording, skip) for one in (model, arx)])


def free_run(model, recording):
    """The RMS errors (n,) of one simulation, from the end of the longest ARX's memory on."""
    (test,), skip = recording.test, ORDERS[-1]
    windows = Windows.of([test], model, len(test) - skip, skip)
    return np.sqrt(np.square(windows.error(windows.by_model(model))).mean(0))


def coverage(predictions, episodes):
    """The share (n,) of steps inside their 90% intervals."""
    misses = [
        abs(e.observations[1:] - p.mean) / p.variance**0.5
        for p, e in zip(predictions, episodes, strict=True)
    ]
    return (np.vstack(misses) <= NINETY).mean(0)


def real_rigs(bench):
    if not (folder := os.environ.get("MBRL_REAL_LOGS")):
        print("Skipping the real rigs: MBRL_REAL_LOGS doesn't name the folder of their logs.")
        return
    for read in [simple_pendulum] if bench.quick else RECORDINGS:
        name, recording = read.__name__, read(Path(folder))
        spec, training, test, horizon = recording[:4]
        arx = ARX.tuned(spec, training, horizon)
        plain = Windows.of(test, arx, horizon)
        rows = {"hold": plain.error(plain.by_holding())[-1]}
        if recording.free_run:
            rows["ARX: free run"] = free_run(arx, recording)
        models = {"default": mbrl.Dynamics(spec)}
        if read is double_pendulum:
            models |= {label: mbrl.Dynamics(spec, physics=prior) for label, prior in PRIORS.items()}
        for label, model in models.items():
            started = time.process_time()
            memory = model.fit(training).memory
            print(
                f"\n{name}, {label}: {model.form}; {time.process_time() - started:.1f} s of CPU; "
                f"delay {model.delay}; remembers {memory.actions} actions and "
                f"{memory.changes} changes; {len(model.fitted.outliers)} outliers"
            )
            rows[label], linear = beside(model, arx, recording)
            rows.setdefault(f"ARX of order {arx.order}", linear)
            rows[f"{label}: over the ARX's"] = rows[label] / linear
            if recording.free_run:
                rows[f"{label}: free run"] = free_run(model, recording)
            rows[f"{label}: coverage"] = coverage(map(model.predict_episode, test), test)
            if read is double_pendulum:
                far = mbrl.read_log(
                    Path(folder, "double-pendulum/20220812-061705-PM_measured.csv"), spec
                )
                rows[f"{label}: coverage on a swing-up"] = coverage(
                    map(model.predict_episode, far), far
                )
        table = pd.DataFrame(rows, spec.states).T.reset_index(names="model")
        show(f"{name}: RMS error {horizon} steps ahead, and one-step coverage", table)
        save_csv(bench.folder / f"{name}.csv", table)
        report = mbrl.ModelReport(models["default"], training, test)
        report.plot(bench.folder / f"{name}.png")
        print(*report.verdict, sep="\n")


def fitting(bench):
    """A whole fit, beside one plain GP's."""
    env, rows = gym.make("mbrl/CartPoleSwingUp-v0"), []
    spec = env.unwrapped.system_spec
    explorer = mbrl.Explorer(mbrl.FunctionPolicy(spec), 0.7, seed=0)
    episodes = [mbrl.run_episode(env, explorer, seed=i) for i in range(1 if bench.quick else 167)]
    mbrl.Dynamics(spec).fit(episodes[0])  # the first fit imports and compiles
    for count in [1] if bench.quick else [1, 4, 17, 167]:
        started = time.process_time()
        model = mbrl.Dynamics(spec).fit(episodes[:count])
        whole, steps = (
            time.process_time() - started,
            Transitions.of(episodes[:count], mbrl.Memory(spec)),
        )
        started = time.process_time()
        CrossValidated.fit(steps, mbrl.GaussianProcess(), None)
        plain = time.process_time() - started
        rows.append([60 * count, plain, whole, model.memory.depth, len(model.fitted.outliers)])
    columns = ["steps", "plain GP [s]", "Dynamics [s]", "memory", "outliers"]
    show("CPU time of a fit to the clean cart-pole", pd.DataFrame(rows, columns=columns))
    if not bench.quick:
        spec, episode = six_joints()
        started = time.process_time()
        form = mbrl.Dynamics(spec).fit(episode).form
        print(f"\n1,000 steps of six joints: {time.process_time() - started:.1f} s of CPU ({form})")


def six_joints(steps=1000):
    """A spec and a log of coupled joints with gravity and dry friction, under random torques."""
    q, v, tau = ([f"{kind}{j}" for j in range(6)] for kind in ("pos", "vel", "tau"))
    velocities = dict(zip(q, v, strict=True))
    spec = mbrl.SystemSpec(q + v, dict.fromkeys(tau, (-20, 20)), 0.02, velocities=velocities)
    rng, states = np.random.default_rng(0), [np.zeros(12)]
    torques = scipy.signal.lfilter([0.3], [1, -0.9], rng.normal(0, 4, (steps, 6)), axis=0)
    for torque in torques:
        angle, speed = np.split(states[-1], 2)
        for _ in range(4):
            load = 6 * np.sin(angle.cumsum()) + 3 * angle + 0.5 * speed + 0.3 * np.tanh(30 * speed)
            speed = speed + 0.005 * np.linalg.solve(np.eye(6) + 0.1, torque - load)
            angle = angle + 0.005 * speed
        states.append(np.r_[angle, speed])
    return spec, mbrl.Episode(rng.normal(states, np.repeat([1e-3, 1e-2], 6)), torques)


if __name__ == "__main__":
    main("logs", __doc__, [real_rigs, fitting])
