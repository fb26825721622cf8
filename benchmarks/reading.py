"""What `read_log` costs in each format, beside the format's library alone, and how that grows."""

import struct
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyulog
import scipy.io
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

import mbrl
from benchmarks.common import main, show
from mbrl.core.tables import save_csv

SPEC = mbrl.SystemSpec(
    ["x", "v", "theta", "omega"], {"u": (-1, 1)}, 0.01, ["theta"], {"x": "v", "theta": "omega"}
)
IN_BAG = {
    "x": "/joint_states/position[cart]",
    "v": "/joint_states/velocity[cart]",
    "theta": "/joint_states/position[pole]",
    "omega": "/joint_states/velocity[pole]",
    "u": "/command/data",
}
IN_ULOG = {name: f"rig/{name}" for name in IN_BAG}


def recording(rows):
    """A cart-pole's signals at 500 Hz, on a clock that jitters."""
    t = 0.002 * (1 + np.arange(rows) + np.random.default_rng(0).uniform(-0.2, 0.2, rows))
    columns = t, np.sin(t), np.cos(t), np.sin(3 * t), 3 * np.cos(3 * t), np.sin(7 * t)
    return pd.DataFrame(dict(zip(["time", *IN_BAG], columns, strict=True))).round(6)


def write_bag(path, frame):
    """Every other message is a JointState, and the rest are commands."""
    ros1 = path.suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    names = "sensor_msgs/msg/JointState", "std_msgs/msg/Float64", "std_msgs/msg/Header"
    joints, number, header = (store.types[name] for name in names)
    serialise = store.serialize_ros1 if ros1 else store.serialize_cdr
    plugin = rosbag2.StoragePlugin.MCAP if path.suffix == ".mcap" else rosbag2.StoragePlugin.SQLITE3
    folder = path.with_suffix("")
    writer = (
        rosbag1.Writer(path) if ros1 else rosbag2.Writer(folder, version=9, storage_plugin=plugin)
    )
    with writer:
        states = writer.add_connection("/joint_states", names[0], typestore=store)
        commands = writer.add_connection("/command", names[1], typestore=store)
        for row in frame.to_numpy()[::2]:
            now = round(1e9 * row[0])
            stamp = store.types["builtin_interfaces/msg/Time"](*divmod(now, 10**9))
            head = header(*[0] * ros1, stamp, "")
            state = joints(head, ["cart", "pole"], row[[1, 3]], row[[2, 4]], row[:0])
            writer.write(states, now, serialise(state, names[0]))
            writer.write(commands, now, serialise(number(row[5]), names[1]))
    if not ros1:
        next(folder.glob(f"*{path.suffix}")).rename(path)


def decode_bag(path):
    with AnyReader([path]) as reader:
        for connection, _, data in reader.messages():
            reader.deserialize(data, connection.msgtype)


def write_ulog(path, frame):
    form = b"rig:uint64_t timestamp;" + b"".join(b"double %s;" % n.encode() for n in IN_BAG)
    with path.open("wb") as file:
        file.write(b"ULog\x01\x12\x35\x01" + bytes(8) + struct.pack("<Hc", len(form), b"F") + form)
        file.write(struct.pack("<HcBH3s", 6, b"A", 0, 0, b"rig"))
        for now, *values in frame.to_numpy():
            file.write(struct.pack("<HcHQ5d", 50, b"D", 0, round(1e6 * now), *values))


def write_text(path, frame):
    frame.to_csv(path, index=False)


# For each ending: the larger size, a writer, the library's own reader, and `columns`.
FORMATS = {
    ".csv": (1_000_000, write_text, pd.read_csv, None),
    ".csv.gz": (200_000, write_text, pd.read_csv, None),
    ".parquet": (1_000_000, lambda path, frame: frame.to_parquet(path), pd.read_parquet, None),
    ".mat": (
        1_000_000,
        lambda path, frame: scipy.io.savemat(path, dict(frame), do_compression=True),
        scipy.io.loadmat,
        None,
    ),
    ".xlsx": (20_000, lambda path, frame: frame.to_excel(path), pd.read_excel, None),
    ".ulg": (1_000_000, write_ulog, lambda path: pyulog.ULog(str(path)), IN_ULOG),
    ".bag": (200_000, write_bag, decode_bag, IN_BAG),
    ".db3": (200_000, write_bag, decode_bag, IN_BAG),
    ".mcap": (200_000, write_bag, decode_bag, IN_BAG),
}


def cpu(function, *arguments, **options):
    """The least of two runs [s]."""
    times = []
    for _ in range(2):
        started = time.process_time()
        function(*arguments, **options)
        times.append(time.process_time() - started)
    return min(times)


def formats(bench):
    rows = []
    for ending, (size, write, library, columns) in FORMATS.items():
        size, seconds = 1000 if bench.quick else size, []
        with tempfile.TemporaryDirectory() as folder:
            for count in size // 10, size:
                write(path := Path(folder, f"run{count}{ending}"), recording(count))
                seconds.append(cpu(mbrl.read_log, path, SPEC, columns=columns))
            baseline = cpu(library, path)
        rows.append([ending, size, seconds[1], seconds[1] / baseline, seconds[1] / seconds[0]])
    header = ["format", "rows", "CPU [s]", "over the library's", "over a tenth of the rows"]
    show("read_log", table := pd.DataFrame(rows, columns=header))
    save_csv(bench.folder / "formats.csv", table)


if __name__ == "__main__":
    main("reading", __doc__, [formats])
