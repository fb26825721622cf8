"""Recordings of real rigs read as their owners saved them."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pyulog
import scipy.io
from scipy.spatial.transform import Rotation

import mbrl
from mbrl.logs.survey import survey

FOLDER = Path(os.environ.get("MBRL_REAL_LOGS", ""))
pytestmark = [
    pytest.mark.skipif("MBRL_REAL_LOGS" not in os.environ, reason="MBRL_REAL_LOGS is not set"),
    pytest.mark.filterwarnings("error"),
]


def read(files, dt, state, action, **options):
    spec = mbrl.SystemSpec(["y"], {"u": (-99, 99)}, dt)
    paths = [FOLDER / file for file in files.split()]
    return mbrl.read_log(paths, spec, columns={"y": state, "u": action}, **options)


@pytest.mark.parametrize(
    ("pattern", "dt", "state", "action", "options"),
    [
        ("double-pendulum/*.csv", 0.02, "pos1", "tau1", {}),
        ("pendubot/*.csv", 0.03, "pos_meas1", "tau_con1", {}),
        ("simple-pendulum/*.csv", 0.05, "position", "torque", {}),
        ("buck-converter/*.csv", 1e-5, "y", "input", {}),
        ("cascaded-tanks/*.csv", 4.0, "yEst", "uEst", {"time": False}),
        ("emps/*.mat", 0.01, "qm", "vir", {}),
    ],
)
def test_a_recording_is_one_episode_along_its_readings(pattern, dt, state, action, options):
    paths = sorted(FOLDER.glob(pattern))
    assert paths
    for path in paths:
        (episode,) = read(str(path.relative_to(FOLDER)), dt, state, action, **options)
        mat = path.suffix == ".mat"
        data = scipy.io.loadmat(path, squeeze_me=True) if mat else pd.read_csv(path)
        clocks = (data[name] for name in ("time", "t", "sampling_time") if name in data)
        time = np.asarray(next(clocks, dt * np.arange(len(data[state]))))
        grid = np.arange(time[0], time[-1] + 1e-6 * dt, dt)
        expected = np.interp(grid, time, data[state])
        assert episode.observations[:, 0] == pytest.approx(expected, abs=1e-4)


def test_an_arms_two_files_without_a_clock():
    files = "staubli-tx40/pos_read_data.csv", "staubli-tx40/curr_data.csv"
    names = "pos_read_data/Joint_3", "curr_data/Joint_3"
    (episode,) = read(" ".join(files), 0.01, *names, period=2e-4)
    position, torque = (pd.read_csv(FOLDER / file).Joint_3.to_numpy() for file in files)
    assert episode.observations[:, 0] == pytest.approx(position[::50])
    assert episode.actions[:, 0] == pytest.approx(torque.reshape(-1, 50).mean(1)[:-1])


def test_a_flight_log():
    names = "vehicle_attitude/rollspeed", "actuator_controls_0/control[0]"
    (episode,) = read("px4/sample.ulg", 0.05, *names)
    data = pyulog.ULog(str(FOLDER / "px4/sample.ulg")).get_dataset("vehicle_attitude").data
    time = 1e-6 * data["timestamp"][1:]  # the first reading comes before any command
    expected = np.interp(np.arange(time[0], time[-1], 0.05), time, data["rollspeed"][1:])
    assert episode.observations[:, 0] == pytest.approx(expected, abs=1e-4)
    found = {signal.name: signal for signal in survey(FOLDER / "px4/sample.ulg").signals}
    assert found["sensor_combined/gyro_rad[0]"].period == pytest.approx(0.004)


def test_a_flight_logs_attitude():
    body = mbrl.FreeBody([*"wxyz"], ["roll", "pitch", "yaw"])
    spec = mbrl.SystemSpec(body.names, {"u": (-1, 1)}, 0.05, body=body)
    columns = {name: f"vehicle_attitude/q[{i}]" for i, name in enumerate(body.attitude)}
    columns |= {name: f"vehicle_attitude/{name}speed" for name in body.angular_velocity}
    columns["u"] = "actuator_controls_0/control[0]"
    (episode,) = mbrl.read_log(FOLDER / "px4/sample.ulg", spec, columns=columns)
    attitudes = Rotation.from_quat(episode.observations[:, :4], scalar_first=True)
    turned, spin = (attitudes[:-1].inv() * attitudes[1:]).as_rotvec(), episode.observations[:, 4:]
    assert np.std(turned / 0.05 - (spin[1:] + spin[:-1]) / 2) < 0.15 * spin.std()
