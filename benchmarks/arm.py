"""Arms from their URDF: tracking far from the data in PyBullet, and a real arm's recording.

    python -m benchmarks.arm [tracking] [real_arm] [--quick]

`real_arm` needs the recordings in the folder that MBRL_REAL_LOGS names: see docs/benchmarks.md.
"""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pybullet_data
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

import mbrl
from benchmarks.common import main, show
from benchmarks.logs import beside
from benchmarks.recordings import staubli_tx40
from controllers import MPC
from mbrl.core.tables import save_csv
from mbrl.envs.bullet.arm import FLANGE, HOME, Arm
from mbrl.envs.bullet.arm_tracking import NOISE, PAYLOAD_RADIUS, TORQUES
from mbrl.envs.bullet.world import World
from mbrl.report.baseline import ARX
from mbrl.report.windows import Windows

URDF = Path(pybullet_data.getDataPath(), "kuka_iiwa/model.urdf")
LINK = "lbr_iiwa_link_7"
SMALL = np.array([0.1, 0.1, 0.1, 0.1, 0.2, 0.2, 0.3])  # [rad]: the most that the data asks of each
HOLD, LAP = 0.5, 5.0  # [s] at rest, which isn't scored, and then on the path


class Plant:
    """PyBullet's KUKA iiwa, with a payload, friction and a delay that the seed draws."""

    def __init__(self, seed, dt):
        self.rng, self.dt = np.random.default_rng(seed), dt
        self.arm, self.bare = (Arm(World()) for _ in range(2))
        for arm in (self.arm, self.bare):
            arm.world.setGravity(0, 0, -9.81)
        self.payload, self.delay = (
            self.rng.uniform(1, 3),
            round(self.rng.uniform(0.015, 0.035) / dt),
        )
        sizes = np.array([1, 1, 1, 1, 0.3, 0.3, 0.1])
        self.arm.set_friction(*sizes * self.rng.uniform(0.3, 1.0, (2, 7)))
        mass, _, inertia, *_ = self.arm.world.getDynamicsInfo(self.arm.body, FLANGE)
        ball = 0.4 * self.payload * PAYLOAD_RADIUS**2
        self.arm.set_inertia(FLANGE, mass + self.payload, np.add(inertia, ball))
        q, v = ([f"{letter}{j}" for j in range(1, 8)] for letter in "qv")
        torques = {f"torque{j}": (-most, most) for j, most in enumerate(TORQUES, 1)}
        self.spec = mbrl.SystemSpec(q + v, torques, dt, velocities=dict(zip(q, v, strict=True)))

    def run(self, policy, steps):
        """From rest at `HOME`: the episode, the flange's path (steps, 3), and each step's CPU."""
        self.arm.place(HOME)
        sent = [_inverse_dynamics(self.arm, HOME, *np.zeros((2, 7)))] * self.delay
        seen, places, times = [], [], []
        for t in range(steps):
            seen.append(self.rng.normal(self.arm.read().ravel(), NOISE[:14]))
            places.append(self.arm.flange()[0])
            started = time.process_time()
            sent.append(np.clip(policy(seen[-1]), -TORQUES, TORQUES))
            times.append(time.process_time() - started)
            self.arm.drive(sent[t], self.dt, round(self.dt / 1e-3))
        return mbrl.Episode(seen, sent[self.delay : -1]), np.array(places), np.array(times)

    def computed_torque(self, arm, path, bandwidth):
        """By the inverse dynamics of `arm`, along a spline of the joints in time."""
        clock = iter(range(10**6))

        def policy(state):
            (q, v), t = state.reshape(2, 7), self.dt * next(clock)
            wanted = path(t, 2) + 2 * bandwidth * (path(t, 1) - v) + bandwidth**2 * (path(t) - q)
            return _inverse_dynamics(arm, q, v, wanted)

        return policy

    def small_moves(self, seconds=4.0):
        """Sines round `HOME`. The robot's own soft servo makes them, and knows no friction."""
        rates, phases = self.rng.uniform(3, 12, (3, 7)), self.rng.uniform(0, 2 * np.pi, (3, 7))
        t = np.arange(0, seconds + 0.1, self.dt)[:, None]
        sines = np.sin(rates * t[..., None] + phases).mean(1) * np.tanh(3 * t) ** 2
        servo = self.computed_torque(self.arm, CubicSpline(t[:, 0], HOME + SMALL * sines), 10)
        return self.run(servo, round(seconds / self.dt) + 1)[0]

    def large_path(self):
        """A figure of eight, 0.8 m wide, facing down: positions, the attitude, and the joints."""
        t = np.arange(0, HOLD + LAP + 1e-9, self.dt)
        share = ((t - HOLD) / LAP).clip(0, 1)
        phase = 2 * np.pi * share - np.sin(2 * np.pi * share)  # from rest to rest
        self.bare.place(HOME)
        home, down = self.bare.flange()
        offsets = np.c_[
            0.1 * (np.cos(2 * phase) - 1), 0.4 * np.sin(phase), 0.15 * np.sin(2 * phase)
        ]
        joints = [self.bare.reach(place, down) for place in home + offsets]
        attitude = np.roll(Rotation.from_matrix(down).as_quat(), 1)
        return home + offsets, attitude, CubicSpline(t, joints)


def _inverse_dynamics(arm, *motion):
    return np.array(arm.world.calculateInverseDynamics(arm.body, *map(list, motion)))


def track(seed, dt):
    plant = Plant(seed, dt)
    data, (places, attitude, joints) = plant.small_moves(), plant.large_path()
    started = time.process_time()
    model = mbrl.Dynamics(plant.spec, urdf=URDF).fit(data)
    row = {"seed": seed, "dt [s]": dt, "fit [s]": time.process_time() - started, "form": model.form}
    payload = model.mechanism.parameters(model.spec).get("payload", [0])[0]
    row |= {
        "payload [kg]": plant.payload,
        "found": payload,
        "delay": plant.delay,
        "as found": model.delay,
    }

    def score(policy):
        _, reached, times = plant.run(policy, len(places))
        errors = 1e3 * np.linalg.norm(reached - places, axis=1)[round(HOLD / dt) :]
        return np.sqrt(np.square(errors).mean()), errors.max(), 1e3 * times

    pose = {f"{LINK}.position": places[0], f"{LINK}.orientation": attitude}
    weights = dict(zip(pose, [1.0, 0.1], strict=True))
    mpc = MPC(model, mbrl.QuadraticCost(model.spec, pose, weights))
    mpc.set_reference({f"{LINK}.position": places})
    row["RMS [mm]"], row["worst [mm]"], times = score(mpc)
    row["step [ms]"], row["99% [ms]"] = times.mean(), np.quantile(times, 0.99)
    angles = dict(zip(plant.spec.velocities, joints(dt * np.arange(len(places))).T, strict=True))
    mpc = MPC(model, mbrl.QuadraticCost(model.spec, dict.fromkeys(angles, 0.0)))
    mpc.set_reference(angles)
    row["by joints: RMS"], row["by joints: worst"], times = score(mpc)
    row["by joints: step"] = times.mean()
    rivals = [
        score(plant.computed_torque(plant.bare, joints, bandwidth))[0] for bandwidth in (10, 15, 20)
    ]
    return row | {"computed torque, RMS [mm]": min(rivals)}


def tracking(bench):
    track(100, 0.02)  # the first fit imports and compiles
    runs = [(0, 0.02)] if bench.quick else [(s, dt) for dt in (0.01, 0.02) for s in range(5)]
    table = pd.DataFrame([track(*run) for run in runs])
    show("A large path after 4 s of small moves", table)
    save_csv(bench.folder / "tracking.csv", table)


def real_arm(bench):
    if not (folder := os.environ.get("MBRL_REAL_LOGS")):
        print("Skipping the real arm: MBRL_REAL_LOGS doesn't name the folder of its logs.")
        return
    spec, training, test, horizon = (recording := staubli_tx40(Path(folder)))[:4]
    arx, started = ARX.tuned(spec, training, horizon), time.process_time()
    model = mbrl.Dynamics(spec, urdf=Path(folder, "staubli-tx40/tx40_mdh_modified.urdf")).fit(
        training
    )
    print(f"{model.form}; {time.process_time() - started:.1f} s of CPU; delay {model.delay}")
    plain, (own, linear) = Windows.of(test, arx, horizon), beside(model, arx, recording)
    rows = {"hold": plain.error(plain.by_holding())[-1], f"ARX of order {arx.order}": linear}
    rows |= {"URDF": own, "over the ARX's": own / linear}
    table = pd.DataFrame(rows, spec.states).T.reset_index(names="model")
    show(f"RMS error {horizon} steps ahead", table)
    save_csv(bench.folder / "real_arm.csv", table)


if __name__ == "__main__":
    main("arm", __doc__, [tracking, real_arm])
