"""URDF files with skewed frames, PyBullet as their oracle, and a small arm that tests share."""

import functools
import tempfile
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

import mbrl
from mbrl.envs.bullet.robot import Robot
from mbrl.envs.bullet.world import World

# A joint's type, and the number of its parent link. Link i + 1 is the child of joint i.
BRANCHED = [
    *[("fixed", 0), ("revolute", 1), ("prismatic", 2), ("fixed", 3)],
    *[("continuous", 4), ("fixed", 5), ("revolute", 2), ("revolute", 7)],
]


def text(values):
    return " ".join(map(repr, np.ravel(values).tolist()))


def link(name, mass, moments, centre=(0, 0, 0), angles=(0, 0, 0), *, in_link_frame=False):
    tensor = np.diag(moments)
    if in_link_frame:
        turn, angles = Rotation.from_euler("xyz", angles).as_matrix(), (0, 0, 0)
        tensor = turn @ tensor @ turn.T
    entries = " ".join(
        f'i{"xyz"[a]}{"xyz"[b]}="{text(tensor[a, b])}"' for a, b in np.transpose(np.triu_indices(3))
    )
    return (
        f'<link name="{name}"><inertial><origin xyz="{text(centre)}" rpy="{text(angles)}"/>'
        f'<mass value="{mass}"/><inertia {entries}/></inertial></link>\n'
    )


def joint(name, kind, parent, child, place, axis, angles=(0, 0, 0)):
    return (
        f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>'
        f'<origin xyz="{text(place)}" rpy="{text(angles)}"/><axis xyz="{text(axis)}"/>'
        '<limit lower="-9" upper="9" effort="99" velocity="99"/></joint>\n'
    )


def skewed(seed, joints=BRANCHED, **keywords):
    rng, parts = np.random.default_rng(seed), []
    for i in range(len(joints) + 1):
        shape = rng.uniform(0.01, 0.02, 3), rng.normal(0, 0.1, 3), rng.uniform(-3, 3, 3)
        parts.append(link(f"link{i}", rng.uniform(0.5, 3), *shape, **keywords))
    for i, (kind, parent) in enumerate(joints):
        place, axis, angles = rng.normal(0, 0.2, 3), rng.normal(size=3), rng.uniform(-3, 3, 3)
        axis /= np.linalg.norm(axis)
        parts.append(joint(f"j{i}", kind, f"link{parent}", f"link{i + 1}", place, axis, angles))
    return f'<robot name="skewed">\n{"".join(parts)}</robot>'


def spec_for(positions, dt=0.02, most=30.0, **keywords):
    velocities = {name: f"{name} speed" for name in positions}
    actions = {f"u{i}": (-most, most) for i in range(len(positions))}
    states = keywords.pop("states", [*velocities, *velocities.values()])
    return mbrl.SystemSpec(states, actions, dt, velocities=velocities, **keywords)


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory()


def written(content, name="arm.urdf"):
    path = Path(tempfile.mkdtemp(dir=_folder().name), name)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


ELBOW = (
    '<robot name="elbow">\n'
    + link("base", 1, (0.01, 0.01, 0.01))
    + link("turret", 2, (0.02, 0.02, 0.03))
    + link("upper", 1.5, (0.002, 0.02, 0.02), (0.2, 0, 0))
    + link("tool", 1, (0.002, 0.012, 0.012), (-0.15, 0, 0))
    + link("fore", 0.2, (0.001, 0.001, 0.001))
    + joint("pan", "revolute", "base", "turret", (0, 0, 0.3), (0, 0, 1))
    + joint("lift", "revolute", "turret", "upper", (0, 0, 0), (0, 1, 0))
    + joint("bend", "revolute", "upper", "fore", (0.4, 0, 0), (0, 1, 0))
    + joint("flange", "fixed", "fore", "tool", (0.35, 0, 0), (0, 0, 1))
    + "</robot>"
)
HOME, JOINTS = np.array([0.0, -0.6, 1.3]), ["pan", "lift", "bend"]


class Elbow:
    """Three joints in PyBullet, with a payload, friction and a delay that the file doesn't have."""

    def __init__(self, payload=0.8, delay=1, gain=1.0, compensated=False):
        self.world, self.delay, self.gain, self.compensated = World(), delay, gain, compensated
        self.world.setGravity(0, 0, -9.81)
        self.bare = Robot(self.world, str(written(ELBOW)), (5, 0, 0))
        loaded = ELBOW.replace(
            link("tool", 1, (0.002, 0.012, 0.012), (-0.15, 0, 0)), _tool(payload)
        )
        self.robot = Robot(self.world, str(written(loaded)))
        self.robot.joints = [0, 1, 2]
        self.robot.set_friction(0.1, 0.3)

    def weight(self, q):
        return np.array(self.world.calculateInverseDynamics(self.bare.body, [*q], [0] * 3, [0] * 3))

    def tool(self):
        return np.array(self.world.getLinkState(self.robot.body, 3, 0, 1)[4])

    def run(self, policy, steps, columns=6):
        """The episode, and where the tool was (steps + 1, 3)."""
        self.robot.place(HOME)
        rng, seen, tools = np.random.default_rng(0), [], []
        sent = [self.weight(HOME) * (not self.compensated) / self.gain] * self.delay
        for t in range(steps + 1):
            seen.append(rng.normal(self.robot.read().ravel(), np.repeat([1e-4, 2e-3], 3))[:columns])
            tools.append(self.tool())
            if t < steps:
                sent.append(np.array(policy(seen[-1])))
                for _ in range(4):
                    help = self.weight(self.robot.read()[0]) * self.compensated
                    self.robot.drive(self.gain * sent[t] + help, 0.005, 5)
        return mbrl.Episode(seen, sent[self.delay :]), np.array(tools)

    def wiggle(self, steps=150, size=0.15, seed=0):
        """An episode of sines round `HOME`, under a PD controller."""
        clock, (rates, phases) = (
            iter(range(steps)),
            np.random.default_rng(seed).uniform(3, 9, (2, 2, 3)),
        )

        def policy(state):
            wanted = HOME + size * np.sin(0.02 * next(clock) * rates + phases).mean(0)
            torque = [20, 40, 15] * (wanted - state[:3]) - [2, 4, 1] * state[3:]
            return (torque + self.weight(state[:3]) * (not self.compensated)) / self.gain

        return self.run(policy, steps)[0]


def _tool(payload):
    """The tool's link, with a point mass at its origin."""
    mass, apart = 1 + payload, 0.15**2 * payload / (1 + payload)
    return link("tool", mass, (0.002, 0.012 + apart, 0.012 + apart), (-0.15 / mass, 0, 0))


@functools.cache
def elbow():
    """The plant, its data, and the fitted model."""
    plant = Elbow()
    episode = plant.wiggle()
    return plant, episode, mbrl.Dynamics(spec_for(JOINTS), urdf=written(ELBOW)).fit(episode)
