"""A ROS 2 node that runs a saved policy. It has been tested on a mock of rclpy, not on ROS itself.

python examples/ros2_node.py best.mbrl run1.csv 60 --ros-args -r commands:=/effort/commands

That runs for 60 s. The spec's positions must be named as the joints in `joint_states` are.
"""

import math
import sys
import threading
import time

import rclpy
from rclpy.duration import Duration
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from rclpy.signals import SignalHandlerOptions
from rclpy.utilities import remove_ros_args
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray

import mbrl
from controllers import load

STALE = 2.5  # control periods after which a message no longer tells where the robot is


class Robot(Node):
    def __init__(self, spec):
        super().__init__("mbrl_policy")
        self.spec, self.heard = spec, threading.Event()
        self.joints = [name for name in spec.states if name not in spec.velocities.values()]
        self.measured, self.latest, self.stamp = [], (-math.inf, {}), None
        self.commands = self.create_publisher(Float64MultiArray, "commands", 1)
        self.create_subscription(JointState, "joint_states", self.hear, qos_profile_sensor_data)

    def hear(self, message):
        values = dict(zip(message.name, message.position, strict=False))
        if not all(joint in values for joint in self.joints):
            return  # another driver's joints
        stamp = message.header.stamp.sec, message.header.stamp.nanosec
        if any(stamp) and stamp == self.stamp:
            return  # an old reading, sent again
        for joint, velocity in zip(message.name, message.velocity, strict=False):
            if joint in self.spec.velocities:
                values[self.spec.velocities[joint]] = velocity
        # Without velocities in the first message, the policy derives them.
        self.measured = self.measured or [name for name in self.spec.states if name in values]
        self.latest, self.stamp = (time.monotonic(), values), stamp
        self.heard.set()

    def read(self):
        """NaN while the last message is stale, to which the runner answers with the safe action."""
        arrived, values = self.latest
        fresh = time.monotonic() - arrived < STALE * self.spec.dt
        return [values.get(name, math.nan) if fresh else math.nan for name in self.measured]

    def write(self, action):
        self.commands.publish(Float64MultiArray(data=action.tolist()))


def main(file, log, seconds):
    policy = load(file)
    # rclpy's own handler of Ctrl-C would shut ROS down before the safe action could go out.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    robot, executor = Robot(policy.spec), SingleThreadedExecutor()
    executor.add_node(robot)
    threading.Thread(target=executor.spin, daemon=True).start()
    try:
        while not robot.heard.wait(2.0):
            robot.get_logger().info(f"Waiting for joint_states with {', '.join(robot.joints)}")
        steps = round(float(seconds) / robot.spec.dt)
        run = mbrl.run_on_hardware(
            policy, robot.spec, robot.read, robot.write, steps=steps, log=log
        )
        robot.get_logger().info(str(run))
    finally:
        robot.commands.wait_for_all_acked(Duration(seconds=1))  # the safe action is on its way
        executor.shutdown()
        robot.destroy_node()
        rclpy.shutdown()


if __name__ == "__main__":
    if len(arguments := remove_ros_args(sys.argv)[1:]) != 3:
        sys.exit(__doc__)
    main(*arguments)
