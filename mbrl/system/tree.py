"""A tree of rigid bodies on a fixed base, and where its links are. NumPy or torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.system import rotations
from mbrl.system.outputs import Output, attitude_angles
from mbrl.system.rotations import Values, like, module_of
from mbrl.system.space import ROTATIONS, StateSpace


@dataclass(eq=False)
class Tree(Saveable, kind="Tree"):
    """k bodies, each after its parent, and each moved by a joint along or about its own z axis.

    A pose is a homogeneous matrix (4, 4), in metres. The world is the root link's frame.

    Attributes:
        joints: their names, and `columns` (k,) where each stands in a spec's `velocities`.
        parents: (k,) each body's, or −1 for the base.
        sliding: (k,) which joints are prismatic.
        origins: (k, 4, 4) each body's pose in its parent's frame, with its joint at 0.
        inertias: (k, 4, 4) the pseudo-inertias ∫ (r, 1) (r, 1)ᵀ dm, in the bodies' frames.
        friction: (k, 2) viscous and dry.
        links: their names. `carriers` (l,) are their bodies, `frames` (l, 4, 4) their poses in
            those, and `stems` (l,) their parent links.
    """

    joints: Sequence[str]
    columns: np.ndarray
    parents: np.ndarray
    sliding: np.ndarray
    origins: Array
    inertias: Array
    friction: Array
    links: Sequence[str]
    carriers: np.ndarray
    frames: Array
    stems: np.ndarray

    def __eq__(self, other: object) -> bool:
        """Up to rounding, since two machines may read one file differently in the last digit."""
        return isinstance(other, Tree) and all(
            map(_alike, self.state().values(), other.state().values())
        )

    @cached_property
    def size(self) -> float:
        """[m]: the furthest that a link or a centre of mass is from the first joint, at zero."""
        motions, moving = motions_of(self.origins, self.sliding), self.carriers >= 0
        poses = np.array(poses_of(np.zeros(len(self.joints)), motions, self.parents))
        links = poses[self.carriers[moving]] @ self.frames[moving]
        points = np.vstack([links[..., 3], (poses @ self.inertias)[..., 3]])
        points = points[points[:, 3] > 0]
        distances = np.linalg.norm(points[:, :3] / points[:, 3:] - poses[0, :3, 3], axis=1)
        return float(distances.max()) or 1.0

    @property
    def moves(self) -> Array:
        """(k,): a large move of each joint [rad or m]."""
        return np.where(self.sliding, self.size / 2, 1.0)

    def positions(self, links: list[int], q: Values) -> Values:
        """(..., l, 3): the origins of these moving links, for the joints' positions (..., k)."""
        if isinstance(q, np.ndarray):
            return self._compiled_poses(links, q)[..., :3]
        poses = poses_of(q, motions_of(self.origins, self.sliding), self.parents)
        origins = [poses[self.carriers[i]] @ like(q, self.frames[i, :, 3]) for i in links]
        return module_of(q).stack(origins, -2)[..., :3]

    def orientation(self, link: int, q: Values) -> Values:
        """The quaternion (..., 4) that turns a moving link's frame into the world's."""
        if isinstance(q, np.ndarray):
            return self._compiled_poses([link], q)[..., 0, 3:]
        halves, (origins, frames) = q * like(q, ~self.sliding / 2), self._flat_poses
        cos, sin, body = halves.cos(), halves.sin(), self.carriers[link]
        found = like(q, frames[link, 3:])
        while body >= 0:
            still, turned = origins[body, 3:], rotations.product(origins[body, 3:], np.eye(4)[3])
            joint = cos[..., body, None] * like(q, still) + sin[..., body, None] * like(q, turned)
            found, body = rotations.product(joint, found), self.parents[body]
        return found

    def distance(self, point: Array, links: Sequence[int], q: Values) -> Values:
        """(..., 1) from `point` (3,) to the nearest of these links.

        A link is taken as the straight lines from its origin to those of its children.
        """
        xp = module_of(q)
        pairs = [(i, j) for i in links for j in np.flatnonzero(self.stems == i).tolist() or [i]]
        used, ends = np.unique(pairs, return_inverse=True)
        seen = self.positions(used.tolist(), q) - like(q, point)
        first, last = (seen[..., end.tolist(), :] for end in ends.T)
        line = last - first
        share = (-(first * line).sum(-1) / ((line * line).sum(-1) + rotations.TINY)).clip(0, 1)
        squares = ((first + share[..., None] * line) ** 2).sum(-1)
        least = squares[..., :1]
        for i in range(1, len(pairs)):
            least = xp.minimum(least, squares[..., i : i + 1])
        return (least + rotations.TINY) ** 0.5

    def outputs(self, places: list[int]) -> dict[str, Output]:
        """Of each moving link, for states that hold the joints' positions at `places` (k,)."""

        def position(link: int, axes: slice, states: Any) -> Any:
            return self.positions([link], states[..., places])[..., 0, axes]

        def orientation(link: int, states: Any) -> Any:
            return self.orientation(link, states[..., places])

        found: dict[str, Output] = {}
        for link in np.flatnonzero(self.carriers >= 0).tolist():
            own = {"position": Output(partial(position, link, slice(3)), StateSpace(3), places)}
            for i, axis in enumerate("xyz"):
                own[axis] = Output(partial(position, link, slice(i, i + 1)), StateSpace(1), places)
            own["orientation"] = Output(partial(orientation, link), ROTATIONS, places)
            own |= attitude_angles(partial(orientation, link), places)
            found |= {f"{self.links[link]}.{part}": output for part, output in own.items()}
        return found

    def _compiled_poses(self, links: list[int], q: Array) -> Array:
        from mbrl.system.link_poses import link_poses  # the spec must import quickly

        (origins, frames), rows = (
            self._flat_poses,
            np.array(q.reshape(-1, q.shape[-1]), float, order="C"),
        )
        out = np.empty((len(rows), len(links), 7))
        link_poses(
            self.parents, self.sliding, origins, self.carriers[links], frames[links], rows, out
        )
        return out.reshape(*q.shape[:-1], len(links), 7)

    @cached_property
    def _flat_poses(self) -> list[Array]:
        """The `origins` (k, 7) and the `frames` (l, 7), as positions and quaternions."""
        from scipy.spatial.transform import Rotation

        return [
            np.c_[poses[:, :3, 3], np.roll(Rotation.from_matrix(poses[:, :3, :3]).as_quat(), 1, -1)]
            for poses in (self.origins, self.frames)
        ]


def _alike(a: Any, b: Any) -> bool:
    if not isinstance(a, np.ndarray):
        return list(a) == list(b)
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-9, atol=1e-12)


def motions_of(origins: Array, sliding: np.ndarray) -> Array:
    """(k, 4, 16): a body's pose in its parent's frame is (1, cos q, sin q, q) times this."""
    turning, shifting = np.zeros((2, 4, 4, 4))
    turning[0, [2, 3], [2, 3]] = turning[1, [0, 1], [0, 1]] = 1
    turning[2, [1, 0], [0, 1]] = 1, -1
    shifting[0], shifting[3, 2, 3] = np.eye(4), 1
    parts = np.where(sliding[:, None, None, None], shifting, turning)
    return (origins[:, None] @ parts).reshape(-1, 4, 16)


def poses_of(q: Values, motions: Array, parents: np.ndarray) -> list[Values]:
    """Each body's (..., 4, 4) in the world, for the joints' positions (..., k)."""
    xp, rows = module_of(q), q.reshape(-1, len(parents)).T
    features = xp.stack([xp.ones_like(rows), xp.cos(rows), xp.sin(rows), rows], -1)
    steps = (features @ like(q, motions)).reshape(len(parents), *q.shape[:-1], 4, 4)
    poses: list[Values] = []
    for body, parent in enumerate(parents.tolist()):
        poses.append(steps[body] if parent < 0 else poses[parent] @ steps[body])
    return poses
