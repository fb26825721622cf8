"""Recordings of real rigs, each with the protocol that it is scored by."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.io

import mbrl

TWO_LINKS = {
    "states": ["pos1", "pos2", "vel1", "vel2"],
    "angles": ["pos1", "pos2"],
    "velocities": {"pos1": "vel1", "pos2": "vel2"},
}


class Recording(NamedTuple):
    """A model learns `training`, and predicts `test` so many steps ahead, or freely."""

    spec: mbrl.SystemSpec
    training: list[mbrl.Episode]
    test: list[mbrl.Episode]
    horizon: int
    free_run: bool = False


def double_pendulum(folder):
    spec = mbrl.SystemSpec(**TWO_LINKS, actions={"tau1": (-10, 10), "tau2": (-10, 10)}, dt=0.02)
    first, second, test = (
        mbrl.read_log(folder / f"double-pendulum/20220812-{name}-PM_measured.csv", spec)
        for name in ("055640", "060143", "060440")
    )
    return Recording(spec, first + second, test, 25)


def pendubot(folder):
    spec = mbrl.SystemSpec(**TWO_LINKS, actions={"tau1": (-6, 6), "tau2": (-6, 6)}, dt=0.03)
    columns = {f"{kind}{j}": f"{kind}_meas{j}" for kind in ("pos", "vel") for j in (1, 2)}
    columns |= {"tau1": "tau_con1", "tau2": "tau_con2"}
    frames = (pd.read_csv(folder / f"pendubot/experiment{i:02}.csv")[2:69] for i in range(1, 11))
    runs = [mbrl.read_log(frame, spec, time=False, columns=columns)[0] for frame in frames]
    return Recording(spec, runs[:7], runs[7:], 5)


def simple_pendulum(folder):
    spec = mbrl.SystemSpec(
        ["position", "velocity"], {"torque": (-3, 3)}, 0.05, ["position"], {"position": "velocity"}
    )
    (swing,), planned, test = (
        mbrl.read_log(folder / f"simple-pendulum/{name}_measured.csv", spec)
        for name in ("energy_shaping", "direct_collocation", "ddp")
    )
    return Recording(
        spec, [mbrl.Episode(swing.observations[:121], swing.actions[:120]), *planned], test, 10
    )


def cascaded_tanks(folder):
    spec = mbrl.SystemSpec(["level"], {"pump": (0, 10)}, 4.0)
    rows = pd.read_csv(folder / "cascaded-tanks/dataBenchmark.csv")
    parts = ([_episode(rows[f"y{part}"], rows[f"u{part}"])] for part in ("Est", "Val"))
    return Recording(spec, *parts, 25, free_run=True)


def emps(folder):
    spec = mbrl.SystemSpec(["q", "v"], {"voltage": (-10, 10)}, 0.01, velocities={"q": "v"})
    parts = []
    for name in "DATA_EMPS", "DATA_EMPS_PULSES":
        data = scipy.io.loadmat(folder / f"emps/{name}.mat", squeeze_me=True)
        rows = pd.DataFrame({"time": data["t"], "q": data["qm"], "voltage": data["vir"]})
        parts.append(list(mbrl.read_log(rows, spec)))
    return Recording(spec, *parts, 25, free_run=True)


def buck_converter(folder):
    spec = mbrl.SystemSpec(["voltage"], {"duty": (0, 5)}, 1e-5)
    frames = (pd.read_csv(folder / f"buck-converter/buck_{part}.csv") for part in ("id", "valid"))
    return Recording(spec, *([_episode(rows.y, rows.input)] for rows in frames), 25)


def staubli_tx40(folder):
    """Its files are on the motors' side of the gears, which couple the last two joints."""
    gears = np.diag([32.0, 32, 45, -48, 45, 32])
    gears[5, 4] = 32
    positions, torques = (
        pd.read_csv(folder / f"staubli-tx40/{name}_data.csv", nrows=37_000).to_numpy()
        for name in ("pos_read", "curr")
    )
    angles = positions[::50] @ np.linalg.inv(gears).T + np.pi / 2 * np.array([0, -1, 1, 0, 0, 0])
    torques = (torques @ gears).reshape(-1, 50, 6).mean(1)
    q, v, tau = ([f"{kind}{j}" for j in range(1, 7)] for kind in ("pos", "vel", "tau"))
    limits = {name: (-most, most) for name, most in zip(tau, abs(torques).max(0), strict=True)}
    spec = mbrl.SystemSpec(q + v, limits, 0.01, velocities=dict(zip(q, v, strict=True)))
    parts = zip(*(np.split(rows, [len(rows) * 3 // 4]) for rows in (angles, torques)), strict=True)
    return Recording(spec, *([_episode(*part).completed(spec)] for part in parts), 10)


def _episode(readings, actions):
    return mbrl.Episode(np.array(readings), np.array(actions)[:-1])


RECORDINGS = [
    *(double_pendulum, pendubot, simple_pendulum, emps),
    *(cascaded_tanks, buck_converter, staubli_tx40),
]
