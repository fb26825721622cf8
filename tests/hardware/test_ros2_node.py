"""The ROS 2 example, on a mock that has the signatures of rclpy's documentation."""

import runpy
import signal
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace as Namespace

import pytest
import torch

import mbrl

EXAMPLE = Path(__file__).parents[2] / "examples" / "ros2_node.py"
SPEC = mbrl.SystemSpec(
    ["hinge", "speed"], {"torque": (-2, 2)}, 0.02, velocities={"hinge": "speed"}, safe_action=0.25
)


class Ros:
    """`messages` is a function from the number of commands so far to the messages that arrive."""

    def __init__(self, messages):
        self.messages, self.events, self.sent, self.running = messages, [], [], False

    def init(self, *, args=None, context=None, domain_id=None, signal_handler_options=None):
        self.running = signal_handler_options == "NO"

    def publish(self, msg):
        assert self.running
        assert all(type(value) is float for value in msg.data)
        self.sent += msg.data

    def spin(self):
        while "executor stopped" not in self.events:
            for message in self.messages(len(self.sent)):
                self.callback(message)
            time.sleep(0.002)

    def modules(self):
        def note(event):
            return lambda: self.events.append(event)

        def subscribe(_, msg_type, topic, callback, qos_profile):
            self.callback = callback

        publisher = Namespace(
            publish=self.publish, wait_for_all_acked=lambda timeout: note("delivered")()
        )
        node = {
            "__init__": lambda _, node_name: None,
            "create_publisher": lambda _, msg_type, topic, qos_profile: publisher,
            "create_subscription": subscribe,
            "get_logger": lambda _: Namespace(info=print),
            "destroy_node": lambda _: None,
        }
        executor = Namespace(add_node=id, spin=self.spin, shutdown=note("executor stopped"))
        return {
            "rclpy": Namespace(init=self.init, shutdown=note("shut down")),
            "rclpy.duration": Namespace(Duration=lambda *, seconds=0, nanoseconds=0: seconds),
            "rclpy.executors": Namespace(SingleThreadedExecutor=lambda: executor),
            "rclpy.node": Namespace(Node=type("Node", (), node)),
            "rclpy.qos": Namespace(qos_profile_sensor_data=object()),
            "rclpy.signals": Namespace(SignalHandlerOptions=Namespace(NO="NO")),
            "rclpy.utilities": Namespace(remove_ros_args=lambda args: args),
            "sensor_msgs.msg": Namespace(JointState=Namespace),
            "std_msgs.msg": Namespace(Float64MultiArray=Namespace),
        }


def joint_state(stamp=None, name=("wheel", "hinge"), position=(9.0, 0.5), velocity=(9.0, 0.0)):
    stamp = Namespace(sec=1, nanosec=stamp or time.monotonic_ns())
    return Namespace(header=Namespace(stamp=stamp), name=name, position=position, velocity=velocity)


@pytest.fixture(scope="module")
def policy_file(tmp_path_factory):
    network = mbrl.LinearNetwork(torch.tensor([[-1.0, 0.0]]).double(), torch.zeros(1).double())
    mbrl.NetworkPolicy(SPEC, network).save(path := tmp_path_factory.mktemp("ros") / "best.mbrl")
    return path


@pytest.fixture
def run(policy_file, tmp_path, monkeypatch):
    def run(ros):
        for name, module in ros.modules().items():
            monkeypatch.setitem(sys.modules, name, module)
        monkeypatch.setattr(sys, "argv", ["node", str(policy_file), str(tmp_path / "a.csv"), "0.8"])
        runpy.run_path(str(EXAMPLE), run_name="__main__")

    return run


@pytest.mark.filterwarnings("ignore:The loop didn't keep")
@pytest.mark.parametrize(
    ("velocity", "later"),
    [
        ((9.0, 0.0), []),
        ((), [joint_state(stamp=7, velocity=())]),
        ((9.0, 0.0), [joint_state(name=["gripper"])]),
    ],
    ids=["silence", "an old stamp, and no velocities", "other joints"],
)
def test_stale_messages_get_the_safe_action(run, velocity, later):
    run(ros := Ros(lambda sent: [joint_state(velocity=velocity)] if sent < 4 else later))
    assert pytest.approx(2 * torch.tensor(-0.5).tanh().item()) in ros.sent[:4]
    assert ros.sent[-3:] == [0.25] * 3
    assert ros.events == ["delivered", "executor stopped", "shut down"]


def test_ctrl_c_delivers_the_safe_action_before_ros_shuts_down(run, request):
    # A shell starts a background job with this signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    once = threading.Lock()

    def messages(sent):
        if sent >= 2 and once.acquire(blocking=False):
            signal.raise_signal(signal.SIGINT)
        return [joint_state()]

    with pytest.raises(KeyboardInterrupt):
        run(ros := Ros(messages))
    assert ros.sent[-1] == 0.25
    assert ros.events[0] == "delivered"
