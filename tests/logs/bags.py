"""Bags as the rosbags and mcap libraries write them, from (topic, receive time, message)."""

import functools
from contextlib import contextmanager

import numpy as np
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

CUSTOM = "rig/msg/Command"
DEFINITION = "uint8 IDLE=0\nstring mode\nfloat64[2] torque\n"
KINDS = "a.bag", "bz2.bag", "sqlite", "mcap", "zstd", "a.mcap", "ros1.mcap"


@functools.cache
def store(ros1):
    types = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    types.register(get_types_from_msg(DEFINITION, CUSTOM))
    return types


def joint_state(stamp, **positions):
    def make(types):
        time = types["builtin_interfaces/msg/Time"](*divmod(int(stamp), 10**9))
        header = types["std_msgs/msg/Header"]
        header = header(0, time, "") if "seq" in header.__annotations__ else header(time, "")
        values, none = np.array([*positions.values()], float), np.zeros(0)
        return types["sensor_msgs/msg/JointState"](header, [*positions], values, none, none)

    return make


def number(value):
    return lambda types: types["std_msgs/msg/Float64"](value)


def custom(value):
    return lambda types: types[CUSTOM]("run", np.array([0.0, value]))


def write_bag(path, messages):
    """`path`'s name is one of `KINDS`. A topic may be written topic@publisher."""
    ros1 = path.suffix == ".bag" or path.stem == "ros1"
    types, connections = store(ros1), {}
    serialise = types.serialize_ros1 if ros1 else types.serialize_cdr
    with (_mcap if path.suffix == ".mcap" else _rosbags)(path, ros1) as (connect, write):
        for topic, time, make in sorted(messages, key=lambda message: message[1]):
            kind = (message := make(types.types)).__msgtype__
            if topic not in connections:
                connections[topic] = connect(*topic.partition("@")[::2], kind)
            write(connections[topic], int(time), bytes(serialise(message, kind)))
    return path


@contextmanager
def _rosbags(path, ros1):
    if ros1:
        writer = rosbag1.Writer(path)
        if path.stem == "bz2":
            writer.set_compression(writer.CompressionFormat.BZ2)
    else:
        plugin = rosbag2.StoragePlugin["MCAP" if path.name == "mcap" else "SQLITE3"]
        writer = rosbag2.Writer(path, version=9, storage_plugin=plugin)
        if path.name == "zstd":
            writer.set_compression(rosbag2.CompressionMode.FILE, rosbag2.CompressionFormat.ZSTD)

    def connect(topic, publisher, kind):
        options = {"callerid": publisher} if publisher else {}
        return writer.add_connection(topic, kind, typestore=store(ros1), **options)

    with writer:
        yield connect, writer.write


@contextmanager
def _mcap(path, ros1):
    def connect(topic, _, kind):
        text = store(ros1).generate_msgdef(kind, ros_version=2 - ros1)[0].encode()
        name = kind.replace("/msg/", "/") if ros1 else kind
        schema = writer.register_schema(name, f"ros{2 - ros1}msg", text)
        return writer.register_channel(topic, "ros1" if ros1 else "cdr", schema)

    with path.open("wb") as file:
        writer = McapWriter(file, chunk_size=1000)
        writer.start()
        yield connect, lambda channel, time, data: writer.add_message(channel, time, data, time)
        writer.finish()
