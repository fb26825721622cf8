"""The calls from Python, as `python -m benchmarks.interfaces.calls PART SCALE` in an empty folder.

A part takes its inputs' scale `k`, and leaves the files that its commands read.
"""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

import controllers
import mbrl
from benchmarks.interfaces.meter import stepped, stepped_in_c, stepped_in_light_form, timed
from benchmarks.plants import Plant

# Play needs thousands of steps to see enough pushes on the table in PyBullet, and here a hundred.
PUCK = {"control": "position", "height": 36, "steps": 30}
gym.register("Puck-v0", "tests.play.puck:Puck", kwargs=PUCK)
RIG = """
states = ["link", "link_rate", "motor", "motor_rate"]
actions = { torque = [-3.0, 3.0] }
dt = 0.04
angles = ["link"]
velocities = { link = "link_rate", motor = "motor_rate" }
safe_action = { torque = 0.0 }
[cost]
goal = { link = 1.2 }
width = { link = 0.5 }
"""


class ElasticJoint(Plant):
    """A motor that lifts a link through a stiffening spring. No other benchmark or test has it."""

    spec_arguments = {  # noqa: RUF012
        "states": ["link", "link_rate", "motor", "motor_rate"],
        "actions": {"torque": (-3, 3)},
        "dt": 0.04,
        "angles": ["link"],
        "velocities": {"link": "link_rate", "motor": "motor_rate"},
    }
    start, noise, steps, gain = (0, 0, 0, 0), (0.002, 0.02, 0.002, 0.02), 70, 1.0
    goal, tolerance = {"link": 1.2}, {"link": 0.1}

    def rate(self, x, u):
        link, link_rate, motor, motor_rate = x
        spring = 6 * (motor - link) + 4 * (motor - link) ** 3
        lift = 8 * spring - 14 * np.sin(link) - 0.3 * link_rate
        return link_rate, lift, motor_rate, 12 * (self.gain * u[0] - spring) - 4 * motor_rate


def explored(count, env=None):
    """Episodes of the elastic joint under smooth noise."""
    env = env or ElasticJoint()
    idle = mbrl.FunctionPolicy(env.system_spec)
    return [mbrl.run_episode(env, mbrl.Explorer(idle, 0.7, i), seed=i) for i in range(count)]


def write_log(path, episodes):
    """One CSV file, with a pause after each episode, and the rig's file beside it."""
    rows = [
        np.c_[10 * i + 0.04 * np.arange(len(e) + 1), e.observations, np.r_[e.actions, [[0]]]]
        for i, e in enumerate(episodes)
    ]
    header = ",".join(["time", *ElasticJoint.spec_arguments["states"], "torque"])
    np.savetxt(path, np.vstack(rows), "%.5f", ",", header=header, comments="")
    Path("rig.toml").write_text(RIG)


def improved(call, size, learner, episodes):
    learner.add(episodes, force=True)
    timed(call, size, learner.improve)
    return learner


def logs(k):
    rows = 20_000 * k
    t = 0.04 * np.arange(rows + 1)[:, None] * [1.0, 2.3]
    states = np.stack([np.sin(t), np.cos(t) * [1.0, 2.3]], -1).reshape(-1, 4)
    write_log("long.csv", [mbrl.Episode(states, np.sin(3 * t[1:, 0]))])
    spec = mbrl.SystemSpec(**ElasticJoint.spec_arguments)
    timed("`read_log`", (rows, "rows"), lambda: mbrl.read_log("long.csv", spec), 2)


def models(k):
    episodes, spec, size = explored(4 * k), ElasticJoint().system_spec, (280 * k, "steps")
    write_log("trials.csv", episodes)
    model = timed("`Dynamics.fit`", size, lambda: mbrl.Dynamics(spec).fit(episodes))
    timed("`report_model`", size, lambda: mbrl.report_model(spec, episodes))
    start, actions = np.zeros(4), np.sin(np.arange(100 * k) / 5)[:, None]
    timed("`simulate`", (100 * k, "steps"), lambda: model.simulate(start, actions), 3)
    size = 100 * k, "steps"
    timed("`predict_bands`", size, lambda: mbrl.predict_bands(model, start, actions), 2)


def pilco(k):
    write_log("trials.csv", episodes := explored(k))
    size, learner = (70 * k, "steps"), controllers.PILCO.from_env(ElasticJoint())
    improved("`PILCO.improve`", size, learner, episodes)
    timed("Its `save`", size, lambda: learner.save("learner.mbrl"), 2)
    timed("Its `load`", size, lambda: controllers.load("learner.mbrl"), 2)


def policy(k):
    import torch

    env, rng, size = ElasticJoint(), np.random.default_rng(0), (20 * k, "basis functions")
    shapes = (size[0], 5), (size[0], 1), (size[0], 1, 5), (5,)
    network = mbrl.RBFNetwork(*(torch.tensor(rng.normal(0, 0.3, shape)) for shape in shapes))
    law = mbrl.NetworkPolicy(env.system_spec, network)
    seen = stepped("A policy's step", size, law, env)
    law.save("policy.mbrl")
    stepped_in_light_form("A policy's step", size, seen)
    timed("`export_c` of a policy", size, lambda: controllers.export_c(law, "pilot.c"))
    stepped_in_c("A policy's step", size, seen)


def mpc(k):
    env, size, limits = ElasticJoint(), (15 * k, "stages"), {"motor": (-1.6, 1.6)}
    model = mbrl.Dynamics(env.system_spec).fit(explored(3))
    cost = mbrl.QuadraticCost(model.spec, env.goal, {"link": 1, "torque": 1e-3})
    controller = controllers.MPC(model, cost, size[0], state_limits=limits)
    seen = stepped("`MPC`'s step", size, controller, env)
    timed("`export_c` of it", size, lambda: controllers.export_c(controller, "pilot.c"))
    stepped_in_c("`MPC`'s step", size, seen)
    guard = controllers.SafetyFilter(lambda _: 3.0, model, size[0], state_limits=limits)
    stepped("`SafetyFilter`'s step", size, guard, env)


def mpc_learner(k):
    env, size = ElasticJoint(), (70 * k, "steps")
    learner = controllers.MPCLearner.from_env(env)
    improved("`MPCLearner.improve`", size, learner, explored(k))
    stepped("Its policy's step", size, learner.policy, env)


def adjustment(k):
    def lift(x):
        return [1.6 + 0.5 * (1.2 - x[0]) - 0.3 * x[3]]

    source, target, size = ElasticJoint(), ElasticJoint(), (70 * k, "steps")
    target.gain, paths = 0.8, [mbrl.run_episode(source, lift, seed=i) for i in range(3)]
    learner = controllers.PolicyAdjustment(target.system_spec, lift, paths)
    episodes = [mbrl.run_episode(target, learner.explorer, seed=i) for i in range(k)]
    improved("`PolicyAdjustment.improve`", size, learner, episodes)
    stepped("Its policy's step", size, learner.policy, target)


def qlearning(k):
    env, size = gym.make("Acrobot-v1"), (200 * k, "steps")
    learner = controllers.QLearner.from_env(env)
    episodes = [mbrl.run_episode(env, learner.explorer, seed=i, steps=200) for i in range(k)]
    improved("`QLearner.improve`", size, learner, episodes)
    stepped("Its policy's step", size, learner.policy, env)


def servoing(k):
    env, size = gym.make("mbrl/WristCamera-v0"), (30 * k, "steps")
    servo = controllers.VisualServo.from_env(env)
    episodes = [mbrl.run_episode(env, servo.explorer, seed=i, steps=30) for i in range(k)]
    call = "`VisualServo.learn_dynamics`"
    timed(call, size, lambda: servo.learn_dynamics(episodes, progress=False))
    stepped("Its policy's step", size, servo.policy, env, 15)


def imitation(k):
    from controllers.imitation import train_pose_network
    from mbrl.envs.bullet.demonstrator import demonstrate

    network = train_pose_network(steps=40, progress=False)
    network.save("pose.mbrl")
    side = round(128 * k**0.5)
    env, size = gym.make("mbrl/TableTask-v0", size=side), (side**2, "pixels")
    recording, names = demonstrate(env), env.unwrapped.action_names
    read = controllers.Demonstration.read
    shown = timed("`Demonstration.read`", size, lambda: read(recording, network, names, 0.1))
    stepped("Its policy's step", size, controllers.ImitationPolicy(shown), env, 15)


def play(k):
    env, size = gym.make("Puck-v0"), (3 * k, "trials")
    learner = controllers.PlayLearner.from_env(env)
    timed("`PlayLearner.learn`", size, lambda: learner.learn(env, size[0], progress=False))
    stepped("Its policy's step", size, learner.policy, env, 15)


def grasping(k):
    env, size = gym.make("mbrl/Grasping-v0"), (10 * k, "attempts")
    learner = controllers.GraspLearner.from_env(env, pretraining=5)
    timed("`GraspLearner.learn`", size, lambda: learner.learn(env, size[0], progress=False))
    policy, scene = learner.policy, env.reset(seed=0)[0]
    timed("Its policy's choice", size, lambda: policy(scene), 3)


def settling(seed, gain=1.0):
    """An experiment that costs nothing, so that what is timed is the study itself."""
    noise = np.random.default_rng(seed).normal(0, 0.1, 5)
    for trial in range(5):
        yield {"trial": trial + 1, "return": -abs((1 - 0.1 * gain) ** trial + noise[trial])}


def studies(k):
    size = 20 * k, "seeds"
    timed("`study`", size, lambda: mbrl.study(settling, size[0], jobs=1).summary("return"), 2)


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]))
