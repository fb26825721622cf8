"""`mbrl inspect`, and recordings in several files or bags from the shell."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mbrl
from controllers import load
from tests.logs.bags import joint_state, number, write_bag
from tests.logs.samples import CLEAN, NANOSECONDS, THETA, TIME, TORQUE, assert_clean
from tests.support import command

RIG = Path(__file__).parents[2] / "examples/hardware_rig.toml"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bag():
    rows = list(zip(NANOSECONDS, THETA, TORQUE, strict=True))
    states = [("/joint_states", t, joint_state(t, idle=5, pole=theta)) for t, theta, _ in rows]
    commands = [("/cmd", t, number(torque)) for t, _, torque in rows[::2]]
    return [write_bag(Path("sqlite"), states + commands)]


def untidy():
    frame = pd.DataFrame({"Time [ms]": 1000 * TIME, "PWM": TORQUE, "note": "fine"})
    frame['Encoder "$A$" \\ [deg]'] = np.degrees(THETA)
    frame.to_excel("a.xlsx", index=False, startrow=1)
    return ["a.xlsx"]


def no_header():
    (CLEAN * [1000, 1, 1]).to_csv("a.txt", index=False, header=False, sep=" ")
    return ["a.txt", "--time", 0, "--time-unit", "ms"]


def no_clocks():
    for name, values in ("position+1", THETA), ("torque", TORQUE):
        pd.DataFrame({"joint": values}).to_csv(f"{name}.csv", index=False)
    return ["position+1.csv+torque.csv", "--period", 0.05]


@pytest.mark.parametrize("recording", [bag, untidy, no_header, no_clocks])
def test_the_draft_reads_the_recording(recording, capsys):
    arguments = recording()
    assert not command("inspect", *arguments, "--out", "rig.toml")
    assert re.search(r" 41 +20 +2 +-0\.4054|41 +20 +2 +-23\.23", capsys.readouterr().out)
    rig = mbrl.read_rig("rig.toml")
    assert rig.spec.safe_action is None
    ((low, high),) = rig.spec.actions.values()
    assert low <= TORQUE.min() < low + 0.1 and high - 0.1 < TORQUE.max() <= high
    assert not command("inspect", arguments[0], "--spec", "rig.toml")
    assert "40 steps in 1 episode" in capsys.readouterr().out
    (episode,) = rig.read_log(re.sub(r"v\+", "v ", str(arguments[0])).split())
    assert episode.observations[:, 0] == pytest.approx(THETA)
    assert episode.actions[:, 0] == pytest.approx(TORQUE[:-1])


def test_inspect_draws_prints_its_draft_and_replaces_no_rig(capsys):
    assert not command("inspect", *untidy(), "--plot", "signals.png")
    listing, _, draft = capsys.readouterr().out.partition("# A draft")
    assert "'fine' in the column 'note' isn't a number" in listing
    assert tomllib.loads(f"#{draft}")["angles"] == ["encoder_a"]
    assert Path("signals.png").read_bytes().startswith(b"\x89PNG")
    Path("rig.toml").write_text("mine")
    assert "exists" in command("inspect", "a.xlsx", "--out", "rig.toml")
    assert Path("rig.toml").read_text() == "mine"
    assert "no file b.csv" in command("inspect", "a.xlsx+b.csv")


def test_the_rigs_file_says_all_that_read_log_takes():
    counts = (-THETA * 1e6).round() % 300_000
    pd.DataFrame({"clock": TIME, "q": [[n] for n in counts]}).to_parquet("encoder.parquet")
    pd.DataFrame([1000 * TIME, TORQUE]).T.drop(range(5, 40, 10)).to_csv("u.csv", header=False)
    Path("rig.toml").write_text(
        RIG.read_text()
        + """
[log]
time = { theta = "clock", torque = 1 }
columns = { theta = "q[0]", torque = "u/2" }
units = { theta = -1e-6, 1 = "ms" }
rollover = { theta = 300_000 }
hold = inf
"""
    )
    assert not command("new", "rig.toml", "--out", "rig")
    assert not command("add", "rig", "encoder.parquet+u.csv")
    assert_clean(load("rig/learner.mbrl").episodes)
    assert "named twice" in command("fit", "encoder.parquet+u.csv", "u.csv", "--spec", "rig.toml")


def test_the_rigs_file_may_describe_a_body():
    flips = np.resize([1, -1], len(TIME))
    signals = dict.fromkeys("xyzpqru", 0) | {"t": TIME, "w": flips}
    pd.DataFrame(signals).to_csv("a.csv", index=False)
    Path("rig.toml").write_text(
        f"states = {[*'wxyzpqr']}\nactions = {{ u = [-1, 1] }}\ndt = 0.075\n"
        f"[body]\nattitude = {[*'wxyz']}\nangular_velocity = {[*'pqr']}\n"
    )
    (episode,) = mbrl.read_rig("rig.toml").read_log("a.csv")
    assert episode.observations[:, 0] == pytest.approx(1)
