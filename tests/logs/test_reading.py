"""Logs as people really save them give the episodes of a clean one, or a clear message."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import mbrl
from mbrl.logs import sheet, text
from tests.rigs import PENDULUM, pendulum

EPISODE = pendulum(0, 40)
FRAME = pd.DataFrame(
    np.c_[0.05 * np.arange(41), EPISODE.observations, np.append(EPISODE.actions, 0)].round(6),
    columns=["time", "theta", "omega", "torque"],
)


def csv(frame=FRAME, **options):
    return frame.to_csv(index=False, float_format="%.6f", lineterminator="\n", **options)


HEADER, *ROWS = csv().splitlines(keepends=True)
BODY = "".join(ROWS)


def with_line(line, at=10):
    return "".join([HEADER, *ROWS[:at], line, *ROWS[at:]])


def clocked(start, style):
    times = pd.Timestamp(start) + pd.to_timedelta(50 * FRAME.index, "ms")
    return csv(FRAME.assign(time=times.strftime(style)))


IN_DEGREES = FRAME * [1, 180 / np.pi, 180 / np.pi, 1]
OTHER_UNITS = IN_DEGREES * [1000, 1, 1, 1]


@pytest.fixture
def read(tmp_path):
    def read(content, spec=PENDULUM, **options):
        (tmp_path / "run.csv").write_bytes(content.encode(options.get("encoding", "utf-8")))
        return mbrl.read_log(tmp_path / "run.csv", spec, **options)

    return read


def assert_clean(log, steps=40):
    (episode,) = log
    assert episode.observations == pytest.approx(EPISODE.observations[: steps + 1], abs=2e-6)
    assert episode.actions == pytest.approx(EPISODE.actions[:steps], abs=2e-6)


SAME = {
    "clean": csv(),
    "semicolons and decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "tabs": csv(sep="\t"),
    "aligned with spaces": FRAME.to_string(index=False) + "\n",
    "spaces after commas": csv().replace(",", ", "),
    "a BOM and CRLF": "\ufeff" + csv().replace("\n", "\r\n"),
    "no last newline": csv().rstrip(),
    "dashes for units": "t,theta [°],omega [°/s],torque\n-,-,-,-\n" + csv(IN_DEGREES, header=False),
    "counts beside degrees": csv(
        IN_DEGREES.assign(n=7), header=["t", "Theta°", "omega in °/s", "torque", "theta_counts"]
    ),
    "a comma after each row": csv().replace("\n", ",\n"),
    "a header behind a hash": "# " + csv(),
    "other case": HEADER.upper() + BODY,
    "other order, and a column of notes": csv(FRAME.iloc[:, ::-1].assign(note='a, "b"')),
    "units in brackets": csv(
        OTHER_UNITS, header=["Time (ms)", "theta [°]", "omega [deg/s]", "torque [Nm]"]
    ),
    "units as suffixes": csv(OTHER_UNITS, header=["t_ms", "theta_deg", "omega_deg_s", "torque"]),
    "a row of units": HEADER + "ms,deg,deg/s,Nm\n" + csv(OTHER_UNITS, header=False),
    "epoch seconds": csv(FRAME.assign(time=FRAME.time + 1.7e9)),
    "ISO times": clocked("2024-03-01 12:00:59", "%Y-%m-%dT%H:%M:%S.%f+01:00"),
    "clock times past midnight": clocked("2024-03-01 23:59:59", "%H:%M:%S.%f"),
    "American times past noon": clocked("2024-03-01 11:59:59", "%m/%d/%Y %I:%M:%S.%f %p"),
    "newest first": csv(FRAME[::-1]),
}
COUNTED = {
    "lines above the header": "Pendulum run 3: theta, omega\n" + csv(),
    "comment lines": with_line("# motor warm, 41.5\n"),
    "empty rows": with_line(",,,\n"),
    "lines of text": with_line(HEADER),
    "repeated timestamps": with_line(ROWS[9]),
    "rows without a time": with_line(",0.1,0.2,0.3\n"),
    "short rows": with_line("0.47,0.1\n"),
    "cut last line": csv() + "2.050000,0.123456,0.123456,0.1",
}
REFUSED = {
    "line 1: there is no column 'torque'. The columns are 'time', 'theta', 'omega', 'tau'": (
        csv().replace("torque", "tau")
    ),
    "line 1: there is no header": BODY,
    "line 1: the columns 'Theta', 'THETA' could each be 'theta'": "time,Theta,THETA,torque\n"
    + BODY,
    "line 12: '0.1x' in the column 'theta' isn't a number": with_line("0.47,0.1x,0,0\n"),
    "line 12: '1␀2' in the column 'theta' isn't a number": with_line("0.47,1\x002,0,0\n"),
    "line 2: '␀␀' in the column 'omega' isn't a number": with_line("-1,0,\0\0,0\n", at=0),
    "line 12: there are 7 cells under 4 headers": with_line("0.47,0,0,0.48,0,0,0\n"),
    "line 3: the clock advances 50 s .* milliseconds": csv(FRAME * [1000, 1, 1, 1]),
    "line 3: the clock advances 0.2 s": csv(FRAME[::4]),
    r"line \d+: the time runs backwards": csv(FRAME.sample(frac=1, random_state=0)),
    r"line \d+: the angle 'theta' .* degrees": csv(IN_DEGREES),
    r"line \d+: .* 'omega' may be in degrees": csv(FRAME.assign(omega=IN_DEGREES.omega)),
    r"line \d+: .* wrong sign": csv(FRAME.assign(omega=-FRAME.omega)),
    "line 2: the column for 'torque' is empty": csv(FRAME.assign(torque=np.nan)),
}


@pytest.mark.parametrize("form", SAME)
def test_the_form_of_a_log_doesnt_matter(read, form):
    log = read(SAME[form])
    assert_clean(log)
    assert log.dropped == {}


@pytest.mark.parametrize("cause", COUNTED)
def test_what_is_left_out_is_counted(read, cause):
    log = read(COUNTED[cause])
    assert_clean(log)
    assert log.dropped == {cause: 1}
    assert f"{cause} (1)" in str(log)


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_file_the_line_and_the_cause(read, message):
    with pytest.raises(mbrl.InputError, match=f"run.csv, {message}"):
        read(REFUSED[message])


def test_names_units_and_encoding_can_be_stated(read):
    content = csv(OTHER_UNITS, header=["clock", "enc", "gyro", "torque"])
    columns, units = {"theta": "enc", "omega": "gyro"}, {"time": "ms", "theta": "deg"}
    units["omega"] = np.pi / 180
    assert_clean(read(content, time="clock", columns=columns, units=units, encoding="utf-16"))
    assert_clean(read(csv(FRAME.drop(columns="time")), time=False))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("middle", "amplitude"), [(0, 10), (0, 170), (180, 2)])
@pytest.mark.parametrize("pace", [0.3, 5])
def test_degrees_without_a_velocity_are_never_accepted_silently(middle, amplitude, pace):
    t = 0.05 * np.arange(800)
    frame = pd.DataFrame({"t": t, "theta": middle + amplitude * np.sin(pace * t), "torque": 0})
    with pytest.raises((mbrl.InputError, UserWarning), match="degrees"):
        mbrl.read_log(frame, PENDULUM)


@pytest.mark.filterwarnings("error")
def test_a_wheel_may_spin_in_radians():
    t = 0.05 * np.arange(600)
    frame = pd.DataFrame({"t": t, "theta": 0.3 * t**2, "omega": 0.6 * t, "torque": 0})
    for theta, units in (frame.theta, {"theta": "rad"}), (frame.theta % (2 * np.pi), None):
        (episode,) = mbrl.read_log(frame.assign(theta=theta), PENDULUM, units=units)
        assert episode.observations[:, 0] == pytest.approx(frame.theta)


def spinning(torque, steps, dt=0.05):
    """A pendulum that a motor drives round and round, seen by an encoder of 4096 counts."""

    def motion(_, x):
        return x[1], torque - 9.8 * np.sin(x[0]) - 0.5 * x[1]

    t, tick = dt * np.arange(steps), 2 * np.pi / 4096
    theta = solve_ivp(motion, (0, t[-1]), [0, 6], t_eval=t, rtol=1e-8).y[0]
    return pd.DataFrame({"t": t, "theta": tick * np.round(theta / tick), "torque": torque / 10})


@pytest.mark.filterwarnings("error")
@given(st.floats(4, 20), st.integers(60, 400), st.sampled_from([0.05, 0.01]))
def test_a_spinning_pendulum_is_known_to_be_in_radians(torque, steps, dt):
    frame = spinning(torque, steps * round(0.05 / dt), dt)
    assert frame.theta.max() > 4 * np.pi
    (episode,) = mbrl.read_log(frame, PENDULUM)
    assert episode.observations[:, 0] == pytest.approx(frame.theta[:: round(0.05 / dt)])
    with pytest.raises(mbrl.InputError, match="For degrees"):
        mbrl.read_log(frame.assign(theta=np.degrees(frame.theta)), PENDULUM)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("unit", "size"), [("rad", 1), ("deg", np.pi / 180)])
def test_a_unit_in_the_header_is_believed(unit, size):
    t = 0.05 * np.arange(100)
    frame = pd.DataFrame({"t": t, f"theta [{unit}]": 5 * t / size, "torque": 0})
    assert mbrl.read_log(frame, PENDULUM)[0].observations[:, 0] == pytest.approx(5 * t)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize(
    "header",
    [
        "Time [µs];Theta [°];Omega [°/s];torque",
        "t_µs;Thetaº;omega (º/sec);torque",
        "time;theta;omega;torque\nµs;°;°/s;N·m",
    ],
)
def test_windows_signs_for_units_are_read(tmp_path, header, encoding):
    body = csv(IN_DEGREES * [1e6, 1, 1, 1], header=False, sep=";")
    (tmp_path / "run.csv").write_bytes(f"{header}\n{body}".encode(encoding))
    assert_clean(mbrl.read_log(tmp_path / "run.csv", PENDULUM))


@pytest.mark.parametrize(
    ("name", "header", "unit", "right"),
    [
        ("theta", "theta [Grad]", "Grad", "deg"),
        ("theta", "q[0] (Grad)", "Grad", "deg"),
        ("theta", "Winkel in Grad", "Grad", "deg"),
        ("theta", "enc_ticks", "ticks", np.pi / 180),
        ("omega", "omega [Grad/s]", "Grad/s", "deg/s"),
        ("omega", "omega [deg]", "deg", "deg/s"),
        ("time", "time (Sek)", "Sek", "s"),
    ],
)
def test_an_unknown_unit_is_refused_until_it_is_stated(read, name, header, unit, right):
    frame = FRAME.assign(**{name: IN_DEGREES[name]}).rename(columns={name: header})
    options = {"time": header} if name == "time" else {"columns": {name: header}}
    with pytest.raises(mbrl.InputError, match=f"run.csv: the unit '{unit}' of '{name}' isn't"):
        read(csv(frame), **options)
    assert_clean(read(csv(frame), units={name: right}, **options))


def test_a_unit_may_stand_inside_a_header(read):
    frame = FRAME.assign(theta=IN_DEGREES.theta).rename(columns={"theta": "Pole [deg] raw"})
    assert_clean(read(csv(frame), columns={"theta": "Pole [deg] raw"}))


def test_an_index_or_a_part_of_the_specs_name_is_no_unit(read):
    assert_clean(read(csv().replace("theta", "q[0]"), columns={"theta": "q[0]"}))
    spec = mbrl.SystemSpec(["a (pole)", "omega"], {"torque": (-9, 9)}, 0.05, angles=["a (pole)"])
    assert_clean(read(csv().replace("theta", "a (pole)"), spec))


@pytest.mark.parametrize("per_turn", [400, 4096, 8192])
@pytest.mark.parametrize("wraps", [False, True])
def test_encoder_counts_get_advice_that_works(per_turn, wraps):
    frame, tick = spinning(5, 100), 2 * np.pi / per_turn
    counts = (frame.theta / tick).round()
    logged = frame.assign(theta=counts % per_turn if wraps else counts)
    with pytest.raises(mbrl.InputError, match="encoder's counts") as refusal:
        mbrl.read_log(logged, PENDULUM)
    assert "deg" not in str(refusal.value)
    (episode,) = mbrl.read_log(logged, PENDULUM, units={"theta": tick})
    assert episode.observations[:, 0] == pytest.approx(frame.theta, abs=tick)


def test_whole_numbers_are_never_taken_for_radians():
    frame = spinning(5, 100)
    with pytest.raises(mbrl.InputError, match=r"counts.*For degrees"):
        mbrl.read_log(frame.assign(theta=(3 * np.sin(frame.t)).round()), PENDULUM)
    with pytest.raises(mbrl.InputError, match=r"radians\. For degrees"):
        mbrl.read_log(frame.assign(theta=np.degrees(frame.theta).round() % 360), PENDULUM)


def test_a_switch_with_a_hole_is_read(read):
    on = (FRAME.index // 4 % 2 == 0).astype(object)
    frame = FRAME.assign(torque=np.where(FRAME.index == 5, None, on))
    spec = replace(PENDULUM, dt=0.1)
    shouted = csv(frame).upper()
    for (episode,) in mbrl.read_log(frame, spec), read(csv(frame), spec), read(shouted, spec):
        assert episode.actions[:, 0] == pytest.approx([1, 1, 0, 0] * 5)


def test_nul_bytes_are_a_cut_at_the_end_and_no_number_in_a_frame(read):
    log = read(csv() + "2.050000,0.123456,0.123456,0.1" + "\0" * 99)
    assert_clean(log)
    assert log.dropped == {"cut last line": 1}
    with pytest.raises(mbrl.InputError, match="row 0: '1␀2'"):
        mbrl.read_log(FRAME.assign(torque="1\x002"), PENDULUM)


def test_an_empty_cell_is_filled_in_a_fast_log_and_ends_an_episode_in_a_slow_one(read):
    content = csv(FRAME.assign(theta=FRAME.theta.mask(FRAME.index == 20)))
    with pytest.warns(UserWarning, match=r"run\.csv, line 22: a cell is empty"):
        log = read(content)
    assert ([len(e) for e in log], log.dropped) == ([19, 19], {"rows with empty cells": 1})
    assert "begin at line 23" in str(log)
    log = read(content, replace(PENDULUM, dt=0.1))
    assert log[0].observations[10, 0] == pytest.approx(FRAME.theta[[19, 21]].mean())
    assert "filled from their neighbours: 1" in str(log)


def test_frames_and_npz_files_read_alike(tmp_path):
    np.savez(tmp_path / "columns.npz", **FRAME)
    np.savez(tmp_path / "arrays.npz", observations=EPISODE.observations, actions=EPISODE.actions)
    assert_clean(mbrl.read_log(tmp_path / "columns.npz", PENDULUM))
    assert_clean(mbrl.read_log(tmp_path / "arrays.npz", PENDULUM, time=False))
    indexed = FRAME.drop(columns="time").set_index(pd.date_range("2024", periods=41, freq="50ms"))
    assert_clean(mbrl.read_log(indexed, PENDULUM))
    assert_clean(mbrl.read_log(FRAME.assign(run=1).set_index(["run", "time"]), PENDULUM))
    assert_clean(mbrl.read_log(pd.concat({"first run": indexed}), PENDULUM))
    np.savez(tmp_path / "big.npz", **{key: FRAME[key].to_numpy().astype(">f8") for key in FRAME})
    assert_clean(mbrl.read_log(tmp_path / "big.npz", PENDULUM))


def test_reading_leaves_the_callers_frame_alone():
    frame = FRAME.assign(theta=FRAME.theta.mask(FRAME.index == 20))
    before = frame.copy()
    mbrl.read_log(frame, replace(PENDULUM, dt=0.1))
    assert frame.equals(before)


@pytest.mark.parametrize("name", ["run.csv", "run.npz"])
@pytest.mark.parametrize("content", [b"", b"PK\3\4\0\0", HEADER.encode(), csv().encode("utf-16")])
def test_a_file_that_is_no_log_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(mbrl.InputError, match=re.escape(name)):
        mbrl.read_log(tmp_path / name, PENDULUM)


def test_line_numbers_hold_across_chunks(read, monkeypatch):
    monkeypatch.setattr(text, "HEADER_LINES", 3)
    monkeypatch.setattr(text, "CHUNK", 200)
    assert_clean(read(COUNTED["cut last line"]))
    with pytest.raises(mbrl.InputError, match="line 32: 'x'"):
        read(with_line("1.47,x,0,0\n", at=30))


def test_a_log_past_the_size_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(sheet, "MOST_ROWS", 40)
    with pytest.raises(mbrl.InputError, match="past the limit of 40 rows"):
        read(csv())
