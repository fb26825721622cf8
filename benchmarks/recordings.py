"""Recordings of real rigs, each with the protocol that it is scored by."""

from typing import NamedTuple

import numpy as np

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
    paths = (folder / f"pendubot/experiment{i:02}.csv" for i in range(1, 11))
    logs = (mbrl.read_log(path, spec, time=False, columns=columns) for path in paths)
    runs = [_stretch(episode, 2, 68) for (episode,) in logs]
    return Recording(spec, runs[:7], runs[7:], 5)


def simple_pendulum(folder):
    spec = mbrl.SystemSpec(
        ["position", "velocity"], {"torque": (-3, 3)}, 0.05, ["position"], {"position": "velocity"}
    )
    (swing,), planned, test = (
        mbrl.read_log(folder / f"simple-pendulum/{name}_measured.csv", spec)
        for name in ("energy_shaping", "direct_collocation", "ddp")
    )
    return Recording(spec, [_stretch(swing, 0, 120), *planned], test, 10)


def cascaded_tanks(folder):
    spec = mbrl.SystemSpec(["level"], {"pump": (0, 10)}, 4.0)
    path = folder / "cascaded-tanks/dataBenchmark.csv"
    parts = (
        mbrl.read_log(path, spec, time=False, columns={"level": f"y{part}", "pump": f"u{part}"})
        for part in ("Est", "Val")
    )
    return Recording(spec, *parts, 25, free_run=True)


def emps(folder):
    spec = mbrl.SystemSpec(["q", "v"], {"voltage": (-10, 10)}, 0.01, velocities={"q": "v"})
    parts = (
        mbrl.read_log(folder / f"emps/{name}.mat", spec, columns={"q": "qm", "voltage": "vir"})
        for name in ("DATA_EMPS", "DATA_EMPS_PULSES")
    )
    return Recording(spec, *parts, 25, free_run=True)


def buck_converter(folder):
    spec = mbrl.SystemSpec(["voltage"], {"duty": (0, 5)}, 1e-5)
    paths = (folder / f"buck-converter/buck_{part}.csv" for part in ("id", "valid"))
    columns = {"voltage": "y", "duty": "input"}
    return Recording(spec, *(mbrl.read_log(path, spec, columns=columns) for path in paths), 25)


def staubli_tx40(folder):
    """Its files are on the motors' side of the gears, which couple the last two joints."""
    gears = np.diag([32.0, 32, 45, -48, 45, 32])
    gears[5, 4] = 32
    q, v, tau = ([f"{kind}{j}" for j in range(1, 7)] for kind in ("pos", "vel", "tau"))
    files = {"pos": "pos_read_data", "tau": "curr_data"}
    (motors,) = mbrl.read_log(
        [folder / f"staubli-tx40/{file}.csv" for file in files.values()],
        mbrl.SystemSpec(q, dict.fromkeys(tau, (-5, 5)), 0.01),
        period=2e-4,
        columns={name: f"{files[name[:3]]}/Joint_{name[3]}" for name in q + tau},
    )
    zero = np.pi / 2 * np.array([0, -1, 1, 0, 0, 0])
    joints = mbrl.Episode(
        motors.observations @ np.linalg.inv(gears).T + zero, motors.actions @ gears
    )
    reach = abs(joints.actions[:740]).max(0)
    limits = {name: (-most, most) for name, most in zip(tau, reach, strict=True)}
    spec = mbrl.SystemSpec(q + v, limits, 0.01, velocities=dict(zip(q, v, strict=True)))
    parts = _stretch(joints, 0, 554), _stretch(joints, 555, 739)
    return Recording(spec, *([part.completed(spec)] for part in parts), 10)


def _stretch(episode, first, last):
    return mbrl.Episode(episode.observations[first : last + 1], episode.actions[first:last])


RECORDINGS = [
    *(double_pendulum, pendubot, simple_pendulum, emps),
    *(cascaded_tanks, buck_converter, staubli_tx40),
]
