"""Bags give the episode that a CSV file gives, whatever their clocks and their joints' order."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from mcap.writer import Writer

import mbrl
from mbrl.logs import sheet
from tests.logs.bags import CUSTOM, DEFINITION, KINDS, custom, joint_state, number, write_bag
from tests.logs.samples import NANOSECONDS, SPEC, THETA, TORQUE, assert_clean

pytestmark = pytest.mark.filterwarnings("error")

NOW, MS = NANOSECONDS, 10**6
JITTER = np.random.default_rng(0).integers(1, 70, len(NOW)) * MS  # some overtake others
COLUMNS = {"theta": "/joint_states/position[pole]", "torque": "/command/data"}


def states(received=NOW, stamps=NOW, topic="/joint_states"):
    rows = zip(received, stamps, THETA, strict=True)
    return [(topic, time, joint_state(stamp, cart=5, pole=theta)) for time, stamp, theta in rows]


def commands(received=NOW, kind=number):
    return [("/command", time, kind(u)) for time, u in zip(received[::2], TORQUE[::2], strict=True)]


@pytest.fixture
def read(tmp_path):
    def read(messages, kind="a.mcap", time=None, **columns):
        path = write_bag(tmp_path / kind, messages) if messages else tmp_path / kind
        return mbrl.read_log(path, SPEC, time=time, columns=COLUMNS | columns)

    return read


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_bag_reads_alike_with_a_custom_message(read, kind):
    assert_clean(read(states() + commands(kind=custom), kind, torque="/command/torque[1]"))
    assert_clean(read(None, kind, theta="joint_states.position[1]", torque="/command/torque[1]"))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("limit", "value"), [("MOST_ROWS", 40), ("MOST_BYTES", 100_000)])
def test_the_limits_hold_for_what_is_unpacked(read, monkeypatch, kind, limit, value):
    bulk = [("/camera", NOW[0], joint_state(0, **{"x" * 200_000: 0}))]
    monkeypatch.setattr(sheet, limit, value)
    with pytest.raises(mbrl.InputError, match="past the limit"):
        read(states() + commands() + bulk, kind)


def test_joints_are_found_by_name_and_never_by_a_number_that_changes_hands(read):
    shuffled = [("/joint_states", NOW[9], joint_state(NOW[9], pole=THETA[9], cart=5))]
    gripper = [("/joint_states", time + MS, joint_state(0, finger=0.3)) for time in NOW]
    assert_clean(read(states()[:9] + shuffled + states()[10:] + gripper + commands()))
    with pytest.raises(mbrl.InputError, match=r"'pole' in some .* 'cart' in .*position\[pole\]"):
        read(None, theta="/joint_states/position[1]")


def test_publishers_of_one_joint_are_pointed_out_if_they_disagree(read):
    zeros = [("/joint_states@gui", at, joint_state(at, cart=0, pole=0)) for at in NOW[::5] + MS]
    with pytest.warns(UserWarning, match="Several publishers"):
        read(states() + zeros + commands(), "a.bag")
    assert_clean(read(states() + states(topic="/joint_states@relay") + commands(), "bz2.bag"))


CLOCKS = {
    "stamps, without the transport's jitter": (NOW + JITTER, NOW, NOW),
    "stamps left at zero": (NOW, 0 * NOW, NOW),
    "stamps left out now and then": (NOW, NOW * (np.arange(41) % 4 > 0), NOW),
    "a stamp set once": (NOW, 0 * NOW + NOW[0], NOW),
    "stamps since a board's boot": (NOW + JITTER * (np.arange(41) % 5 == 2), NOW - NOW[0], NOW),
    "a computer whose clock is ahead": (NOW, NOW + 30 * MS, NOW),
    "a simulation at half speed": (NOW + (NOW - NOW[0]), NOW - NOW[0], NOW + (NOW - NOW[0])),
}


@pytest.mark.parametrize("case", CLOCKS)
def test_states_and_unstamped_commands_come_onto_one_clock(read, case):
    received, stamps, sent = CLOCKS[case]
    assert_clean(read(states(received, stamps) + commands(sent)))


@pytest.mark.parametrize(("skew", "latency"), [(0, JITTER), (700 * MS, 0 * JITTER)])
def test_stamped_commands_keep_their_stamps_unless_their_clock_is_another(read, skew, latency):
    rows = zip(NOW + latency, NOW + skew, TORQUE, strict=True)
    sent = [("/command", time, joint_state(stamp, motor=u)) for time, stamp, u in rows]
    log = read(states() + sent, torque="/command/position[motor]")
    assert_clean(log)
    assert ("/command is on another clock" in str(log)) == bool(skew)


def test_the_clock_can_be_chosen(read):
    log = read(states(NOW + 50 * MS) + commands())
    assert_clean(log)
    assert "arrived 50 ms after them" in str(log)
    (late,) = read(None, time="received")  # as a controller saw them
    assert late.observations[:, 0] == pytest.approx(THETA[: len(late) + 1])
    assert late.actions[:, 0] == pytest.approx(TORQUE[1 : len(late) + 1])
    assert_clean(read(None, time={"theta": "header", "torque": "received"}))


@pytest.mark.parametrize("stamped", [False, True])
def test_a_simulations_reset_begins_a_new_episode(read, stamped):
    messages, stamps = [], NOW - NOW[0] + MS
    for received in NOW, NOW + 2050 * MS:
        rows = zip(received[:-1:2], stamps[::2], TORQUE[::2], strict=False)
        sent = [("/command", time, joint_state(at * stamped, motor=u)) for time, at, u in rows]
        messages += states(received, stamps) + sent
    log = read(messages, torque="/command/position[0]")
    assert len(log) == 2
    for episode in log:
        assert_clean([episode])


def test_a_bag_in_two_files_is_one_recording(tmp_path):
    messages = sorted(states() + commands(), key=lambda message: message[1])
    parts = [write_bag(tmp_path / "0.bag", messages[:30]), tmp_path / "1.bag"]
    write_bag(parts[1], messages[30:])
    assert_clean(mbrl.read_log(parts, SPEC, columns=COLUMNS))


def test_what_a_killed_recorder_left_is_read(read, tmp_path):
    read(states() + commands(), "sqlite")
    (tmp_path / "sqlite/metadata.yaml").unlink()
    assert_clean(read(None, "sqlite"))
    content = write_bag(path := tmp_path / "a.mcap", states() + commands()).read_bytes()
    path.write_bytes(content[: len(content) // 2])
    with pytest.warns(UserWarning, match="ends abruptly"):
        (episode,) = read(None)
    assert 5 < len(episode) < 40
    assert episode.observations[:, 0] == pytest.approx(THETA[: len(episode) + 1])


def test_an_older_bag_without_definitions_takes_them_from_beside_it(read, tmp_path):
    folder = write_bag(tmp_path / "sqlite", states() + commands(kind=custom))
    with closing(sqlite3.connect(folder / "sqlite.db3")) as database, database:
        database.execute("DELETE FROM message_definitions")
    with pytest.raises(mbrl.InputError, match=f"Copy the definition to .*{CUSTOM}.msg"):
        read(None, "sqlite", torque="/command/torque[1]")
    (folder / CUSTOM).parent.mkdir(parents=True)
    (folder / f"{CUSTOM}.msg").write_text(DEFINITION)
    assert_clean(read(None, "sqlite", torque="/command/torque[1]"))


def test_mcap_may_hold_json(read, tmp_path):
    with (tmp_path / "a.mcap").open("wb") as file:
        (writer := Writer(file)).start()
        channel, other = (writer.register_channel(f"/{e}", e, 0) for e in ("json", "protobuf"))
        for time, theta, torque in zip(NOW.tolist(), THETA, TORQUE, strict=True):
            message = {"pole": {"angle": theta}, "u": [torque], "note": None}
            writer.add_message(channel, time, json.dumps(message).encode(), time)
            writer.add_message(other, time, b"\x08\x01", time)
        writer.finish()
    assert_clean(read(None, theta="/json/pole/angle", torque="/json/u[0]"))
    with pytest.raises(mbrl.InputError, match="its encoding is 'protobuf'"):
        read(None, theta="/protobuf/angle")


def test_a_wrong_name_lists_what_there_is(read):
    with pytest.raises(mbrl.InputError, match=r"no column.*'/joint_states/position\[pole\]'"):
        read(states() + commands(), theta="/joint_states/position[elbow]")
    with pytest.raises(mbrl.InputError, match=r"no column.*'/joint_states/\.\.\.'"):
        read(None, theta="/joints/position[0]")


@pytest.mark.parametrize("name", ["a.bag", "a.db3", "a.mcap"])
@pytest.mark.parametrize("content", [b"", b"time,theta\n0,1\n"])
def test_a_file_that_is_no_bag_is_named(read, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(mbrl.InputError, match=f"{name} can't be read as"):
        read(None, name)
