"""Each signal has its own clock, in one file or several."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import mbrl
from tests.logs.samples import CLEAN, NANOSECONDS, SPEC, THETA, TIME, TORQUE, assert_clean

pytestmark = pytest.mark.filterwarnings("error")

ENCODER, COMMAND = CLEAN[["time", "theta"]], CLEAN[["time", "torque"]]
ROS = {"columns": {"theta": "field.position0", "torque": "field.effort0"}}
NUMBERED = {"time": 0, "columns": {"theta": 1, "torque": 2}}
ENTRY = {"columns": {"theta": "q[1]"}}
TICK = 1e-6  # [rad]


def csv(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


def listed(form, **options):
    cells = [form.format(theta) for theta in THETA]
    return csv(CLEAN.drop(columns="theta").assign(q=cells), **options)


def ros_export(stamps, **more):
    fields = {**more, "field.position0": THETA, "field.effort0": TORQUE}
    return csv(pd.DataFrame({"%time": stamps, **fields}))


def interleaved(*frames):
    return pd.concat(frames).sort_values("time", kind="stable")


SAME = {
    "a command on change": (csv(CLEAN.assign(torque=CLEAN.torque[::2])), {}),
    "PlotJuggler": (
        csv(interleaved(ENCODER, COMMAND), header=["__time", "/joint/position", "/command/data"]),
        {"columns": {"theta": "/joint/position", "torque": "/command/data"}},
    ),
    "rows that overtake each other": (
        csv(pd.concat([ENCODER, COMMAND.set_axis(COMMAND.index + 3)]).sort_index()),
        {},
    ),
    "a command that is replaced at once": (
        csv(interleaved(COMMAND.assign(torque=0), ENCODER, COMMAND)),
        {},
    ),
    "a clock for each column": (
        csv(ENCODER.join(pd.DataFrame({"time of u": 1000 * TIME[::2], "torque": TORQUE[::2]}))),
        {"time": {"torque": "time of u"}, "units": {"time of u": "ms"}},
    ),
    "rostopic echo": (ros_export(NANOSECONDS, **{"field.name0": "pole"}), ROS),
    "rostopic echo in simulation": (ros_export(NANOSECONDS - NANOSECONDS[0]), ROS),
    "its header stamps": (
        ros_export(TIME**2, **{"field.header.stamp": NANOSECONDS}),
        ROS | {"time": "field.header.stamp"},
    ),
    "microseconds since 1970": (csv(CLEAN.assign(time=NANOSECONDS // 1000)), {}),
    "a comment's mark before seconds": ("%" + csv(CLEAN), {}),
    "no header": (csv(CLEAN, header=False), NUMBERED),
    "no header, under a title": ("Run 3\n" + csv(CLEAN, header=False), NUMBERED),
    "no header, and decimal commas": (csv(CLEAN, header=False, sep=";", decimal=","), NUMBERED),
    "no header, and spaces": (CLEAN.to_string(index=False, header=False) + "\n", NUMBERED),
    "numbers for a header": (csv(CLEAN, header=[0, 1, 2]), NUMBERED),
    "numbers in spite of a header": (csv(CLEAN, header=["a", "b", "c"]), NUMBERED),
    "Python's lists": (listed("[7, {}]"), ENTRY),
    "NumPy's lists": (listed("[ 7.   {} ]"), ENTRY),
    "tuples between semicolons": (listed("(7,{})", sep=";"), ENTRY),
    "typed arrays": (listed("array('d', [7.0, {}])"), ENTRY),
    "a reversed encoder": (csv(CLEAN.assign(theta=-THETA)), {"units": {"theta": -1}}),
    "reversed degrees": (csv(CLEAN.assign(theta=-np.degrees(THETA))), {"units": {"theta": "-deg"}}),
    "reversed, with degrees in the header": (
        csv(CLEAN.assign(theta=-np.degrees(THETA)), header=["t", "theta [deg]", "torque"]),
        {"units": {"theta": -1}},
    ),
    "a stated rollover": (
        csv(CLEAN.assign(theta=(THETA / TICK).round() % 300_000)),
        {"units": {"theta": TICK}, "rollover": {"theta": 300_000}},
    ),
    "an unsigned counter": (
        csv(CLEAN.assign(theta=(THETA / TICK).round() % 2**32)),
        {"units": {"theta": TICK}},
    ),
    "micros() rolling over": (
        csv(CLEAN.assign(time=((1e6 * TIME).round() - 1_010_000) % 2**32)),
        {"units": {"time": "us"}},
    ),
}
REFUSED = {
    "Name one of its entries, as in 'q.0.'": (listed("[7, {}]"), {"columns": {"theta": "q"}}),
    "'theta' is empty throughout": (listed("[7, {}]"), {"columns": {"theta": "q[2]"}}),
    "no column 'q.1.'": (csv(CLEAN, header=["t", "q[0]", "torque"]), ENTRY),
    "no column 5": (csv(CLEAN, header=False), {"time": 0, "columns": {"theta": 5}}),
    "other than 0": (csv(CLEAN), {"units": {"theta": 0}}),
    "above zero": (csv(CLEAN), {"units": {"time": -1}}),
    "in nanoseconds": (csv(CLEAN.assign(time=NANOSECONDS - NANOSECONDS[0])), {}),
    "one reading of 'theta' to the next": (csv(CLEAN.assign(theta=CLEAN.theta[::2])), {}),
    "changing order": (ros_export(NANOSECONDS, **{"field.name0": np.resize([*"ab"], 41)}), ROS),
    "either `time` or the `period`": (csv(CLEAN), {"time": 0, "period": 0.05}),
}


@pytest.fixture
def read(tmp_path):
    def read(*contents, spec=SPEC, **options):
        paths = [tmp_path / f"{name}.csv" for name in "abc"[: len(contents)]]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content if isinstance(content, str) else csv(content))
        return mbrl.read_log(paths, spec, **options)

    return read


@pytest.mark.parametrize("form", SAME)
def test_the_form_of_a_recording_doesnt_matter(read, form):
    assert_clean(read(SAME[form][0], **SAME[form][1]))


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_cause(read, message):
    with pytest.raises(mbrl.InputError, match=message):
        read(REFUSED[message][0], **REFUSED[message][1])


def test_files_are_joined_by_time(read):
    assert_clean(read(ENCODER, COMMAND[::2]))
    assert_clean(read(CLEAN[20:], CLEAN[:20]))
    assert_clean(mbrl.read_log([ENCODER, COMMAND[:-1:2]], SPEC))
    dates = COMMAND.assign(time=pd.to_datetime(NANOSECONDS))
    assert_clean(read(ENCODER.assign(time=NANOSECONDS), dates))
    alike = [csv(part, header=["t", "joint"]) for part in (ENCODER, COMMAND)]
    assert_clean(read(*alike, columns={"theta": "a/joint", "torque": "b/1"}))
    assert_clean(read(CLEAN[["theta"]], CLEAN[["torque"]], period=0.05))


@pytest.mark.parametrize(
    ("parts", "options", "message"),
    [
        ([CLEAN, CLEAN], {}, "'a/theta' or 'b/theta'.*separate runs"),
        ([ENCODER, COMMAND.assign(time=TIME + 100)], {}, "'torque' begins 98 s after 'theta'"),
        ([pd.concat([ENCODER, ENCODER]), COMMAND], {}, "a.csv, line 43: the clock steps back"),
        ([ENCODER, COMMAND[::2]], {"time": False}, "41 and 21 rows"),
    ],
)
def test_files_that_dont_belong_together_are_refused(read, parts, options, message):
    with pytest.raises(mbrl.InputError, match=message):
        read(*parts, **options)


def test_a_file_that_adds_nothing_is_named(read):
    with pytest.warns(UserWarning, match=r"Nothing was read from .*b\.csv"):
        read(CLEAN, ENCODER.rename(columns={"theta": "other"}))


@given(st.lists(st.integers(1, 400), min_size=2, max_size=9), st.integers(0, 49))
def test_commands_on_change_hold_and_never_act_early(holds, offset):
    """The oracle is the command at every millisecond."""
    changes, values = np.cumsum([offset, *holds[:-1]]), np.arange(len(holds)) / 10
    each_ms = np.repeat([np.nan, *values], [offset, *holds[:-1], 4000])[:4000]
    time = 0.05 * np.arange(81)
    encoder = pd.DataFrame({"t": time, "theta": 0.1 * time})
    (episode,) = mbrl.read_log([encoder, pd.DataFrame({"t_ms": changes, "torque": values})], SPEC)
    first = int(offset > 0)
    assert episode.actions[:, 0] == pytest.approx(each_ms.reshape(80, 50).mean(1)[first:])
    assert episode.observations[:, 0] == pytest.approx(encoder.theta[first:])


def test_a_saturated_command_on_change_is_no_dropout():
    torque = np.sin(3 * TIME - 1).clip(max=0.9) + 1e-3 * TIME * (np.sin(3 * TIME - 1) < 0.9)
    frame = CLEAN.assign(torque=np.where(np.diff(torque, prepend=9) != 0, torque, np.nan))
    assert frame.torque.isna().sum() > 3
    assert mbrl.read_log(frame, SPEC)[0].actions[:, 0] == pytest.approx(torque[:-1])


def test_a_stream_of_commands_that_breaks_off_is_not_held_unless_it_was():
    parts = [ENCODER, COMMAND.drop(range(15, 25))]
    with pytest.warns(UserWarning, match="row 14: after this, 'torque' is missing for 0.5 s"):
        assert [len(episode) for episode in mbrl.read_log(parts, SPEC)] == [15, 15]
    with pytest.warns(UserWarning, match="missing for 0.4 s"):
        assert len(mbrl.read_log([ENCODER, COMMAND[:32:2]], SPEC)[0]) == 32
    (episode,) = mbrl.read_log(parts, SPEC, hold=np.inf)
    assert episode.actions[14:25, 0] == pytest.approx([TORQUE[14]] * 11)
    assert [len(episode) for episode in mbrl.read_log(parts, SPEC, hold=0.2)] == [18, 15]


def test_a_command_outlasts_neither_a_restart_nor_a_pause_of_the_recording():
    sparse = CLEAN.assign(torque=CLEAN.torque[::4])
    late = sparse.assign(torque=sparse.torque[4:])
    for hold in None, np.inf:
        with pytest.warns(UserWarning, match="row 41: a cell is empty"):
            log = mbrl.read_log(pd.concat([sparse, late]), SPEC, hold=hold)
        assert [len(episode) for episode in log] == [40, 36]
    with pytest.warns(UserWarning, match="row 10: a cell is empty.*`hold`"):
        log = mbrl.read_log(sparse.drop(range(10, 22)), SPEC)
    assert [episode.observations[0, 0] for episode in log] == [THETA[0], THETA[24]]


def test_the_grid_falls_on_the_slowest_states_readings():
    fast = np.arange(0, 2.1, 0.004)
    gyro = pd.DataFrame({"t": fast, "omega": 1.6 * np.cos(2 * (fast - 0.013)) + 0.1, "torque": 0})
    (episode,) = mbrl.read_log([gyro, ENCODER.assign(time=TIME + 0.013)], SPEC)
    assert episode.observations[:, 0] == pytest.approx(THETA, abs=1e-12)
    assert episode.observations[:, 1] == pytest.approx(1.6 * np.cos(2 * TIME) + 0.1, abs=2e-5)


def test_nanosecond_stamps_keep_every_digit():
    stamps = NANOSECONDS[0] + 1 + 10_000 * np.arange(41)
    (episode,) = mbrl.read_log(CLEAN.assign(time=stamps), replace(SPEC, dt=1e-5))
    assert episode.observations[:, 0] == pytest.approx(THETA, abs=1e-12)


def test_only_what_looks_like_a_rollover_is_taken_for_one():
    spec = mbrl.SystemSpec(["x", "v"], {"torque": (-2, 2)}, 0.05, velocities={"x": "v"})
    counts = 30_000 + 900 * np.arange(41)
    log = mbrl.read_log(CLEAN.assign(x=counts.astype(np.int16)), spec)
    assert log[0].observations[:, 0] == pytest.approx(counts)
    assert "x rolls over at 65536" in str(log)
    homed = np.where(TIME < 1, 60_000, 0) + np.arange(41)
    assert mbrl.read_log(CLEAN.assign(x=homed), spec)[0].observations[:, 0] == pytest.approx(homed)
    tick = 2 * np.pi / 65_000  # it wraps with the turn, a little before 16 bits do
    (episode,) = mbrl.read_log(CLEAN.assign(theta=counts % 65_000), SPEC, units={"theta": tick})
    assert episode.observations[:, 0] == pytest.approx(tick * counts)


def test_context_that_is_logged_seldom_is_held_and_never_known_early():
    spec = mbrl.SystemSpec(["goal", "theta"], {"torque": (-2, 2)}, 0.05, context=["goal"])
    goals = pd.DataFrame({"time": [-3, 0.51, 1.5], "goal": [1, 2, 3]})
    (episode,) = mbrl.read_log([goals, CLEAN], spec)
    assert episode.observations[:, 0] == pytest.approx(np.repeat([1, 2, 3], [11, 19, 11]))
    assert episode.observations[:, 1] == pytest.approx(THETA)


def test_a_quaternion_reads_alike_with_flips_of_its_sign():
    def attitude(time):
        return Rotation.from_rotvec(np.outer(0.3 + 4 * time, [0.6, 0, 0.8]))

    def read(q):
        frame = pd.DataFrame({"t": time, "q": list(q), "p": 2.4, "q_rate": 0, "r": 3.2, "u": 0})
        return mbrl.read_log(frame, spec, columns={n: f"q[{i}]" for i, n in enumerate("wxyz")})[0]

    body = mbrl.FreeBody([*"wxyz"], ["p", "q_rate", "r"])
    spec = mbrl.SystemSpec(["p", *"wxyz", "q_rate", "r"], {"u": (-1, 1)}, 0.05, body=body)
    time = 0.037 * np.arange(60)
    q = attitude(time).as_quat(scalar_first=True)
    episode = read(q * np.resize([-1, 1, 1], (60, 1)))
    assert episode.observations == pytest.approx(read(q).observations, abs=1e-12)
    found = episode.observations[:, 1:5]
    assert np.linalg.norm(found, axis=1) == pytest.approx(1, abs=1e-9)
    exact = attitude(0.05 * np.arange(len(found)))
    assert (Rotation.from_quat(found, scalar_first=True) * exact.inv()).magnitude().max() < 1e-4
    assert len(read(q * (time > 0.1)[:, None])) == 41
    with pytest.raises(mbrl.InputError, match="row 0: w, x, y, z have a norm of 2"):
        read(2 * q)
