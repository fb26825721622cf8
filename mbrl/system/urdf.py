"""Reading a URDF file as a `Tree`. Meshes, materials and transmissions are passed over.

Reference: https://wiki.ros.org/urdf/XML
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from mbrl.core.errors import Array, InputError
from mbrl.core.storage import PathLike
from mbrl.system.tree import Tree

MOST_JOINTS = 12
MOVING = "revolute", "continuous", "prismatic"
XACRO = "it is a xacro file. Expand it first: xacro robot.urdf.xacro > robot.urdf"


def read_urdf(path: PathLike, positions: Sequence[str]) -> Tree:
    """The tree whose joints are these `positions` of a spec.

    If they are named after joints, the other joints are held at zero. Otherwise they are all of the
    moving joints, from the base outwards, with branches in the file's order.
    """
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}.")
    try:
        content = Path(path).read_bytes()
        robot = ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        cause = XACRO if b"<xacro:" in content else f"it isn't well-formed XML ({error})."
        raise InputError(f"Can't read {path}: {cause}") from error
    try:
        return _tree(robot, positions)
    except InputError as error:
        raise InputError(f"Can't read {path}: {error}") from error


def named_after(name: str, joints: Collection[str]) -> str | None:
    """The longest of `joints` that stands in `name` as a word, as "elbow" does in "elbow_angle"."""
    found = [j for j in joints if re.search(rf"(?<![^\W_]){re.escape(j)}(?![^\W_])", name)]
    return max(found, key=len, default=None)


def _tree(robot: Element, positions: Sequence[str]) -> Tree:
    for element in robot.iter():
        if "xacro" in element.tag.rpartition("}")[0]:
            raise InputError(XACRO)
        element.tag = element.tag.rpartition("}")[2]  # a default namespace means nothing here
    if robot.tag != "robot":
        raise InputError(f"a URDF begins with <robot>, not <{robot.tag}>.")
    links, joints = (_by_name(robot, tag) for tag in ("link", "joint"))
    root, ordered = _outwards(links, joints)
    chosen = _chosen({name: joints[name] for name in ordered}, positions)
    moving = [name for name in ordered if name in chosen]

    names, carriers, frames, stems = [root], [-1], [np.eye(4)], [-1]
    parents, origins, inertias = [], [], np.zeros((len(moving), 4, 4))
    for name in ordered:
        joint, what = joints[name], f"joint {name!r}"
        stem = names.index(_end(joint, "parent"))
        body, frame = carriers[stem], frames[stem] @ _origin(joint, what)
        if name in chosen:
            onto = _onto_axis(joint, what)
            parents.append(body)
            origins.append(frame @ onto)
            body, frame = len(parents) - 1, onto.T
        child = _end(joint, "child")
        names, carriers = [*names, child], [*carriers, body]
        frames, stems = [*frames, frame], [*stems, stem]
        if body >= 0:
            inertias[body] += frame @ _inertia(links[child], f"link {child!r}") @ frame.T
    friction = [
        [_numbers(joints[name], "dynamics", key, f"joint {name!r}", "0")[0] for name in moving]
        for key in ("damping", "friction")
    ]
    return Tree(
        moving,
        np.array([chosen.index(name) for name in moving]),
        np.array(parents),
        np.array([joints[name].get("type") == "prismatic" for name in moving]),
        np.array(origins),
        inertias,
        np.transpose(friction).clip(min=0),
        names,
        np.array(carriers),
        np.array(frames),
        np.array(stems),
    )


def _by_name(robot: Element, tag: str) -> dict[str, Element]:
    names = [element.get("name", "") for element in robot.findall(tag)]
    if not (names and all(names)):
        raise InputError(f"a <{tag}> has no name." if names else f"it has no <{tag}>.")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"two {tag}s are named {twice[0]!r}.")
    return dict(zip(names, robot.findall(tag), strict=True))


def _end(joint: Element, end: str) -> str:
    element = joint.find(end)
    return "" if element is None else element.get("link", "")


def _outwards(links: Collection[str], joints: dict[str, Element]) -> tuple[str, list[str]]:
    """The root link, and the joints depth first."""
    children: dict[str, str] = {}
    for name, joint in joints.items():
        for end in ("parent", "child"):
            if _end(joint, end) not in links:
                raise InputError(f"the {end} of joint {name!r}, {_end(joint, end)!r}, is no link.")
        if children.setdefault(child := _end(joint, "child"), name) != name:
            raise InputError(
                f"joint {name!r} closes a loop at {child!r}. Only trees are supported."
            )
    roots = sorted({_end(joint, "parent") for joint in joints.values()} - {*children})
    if len(roots) > 1:
        raise InputError(f"no joint connects links {roots[0]!r} and {roots[1]!r}.")

    def beyond(link: str) -> Iterator[str]:
        for name, joint in joints.items():
            if _end(joint, "parent") == link:
                yield name
                yield from beyond(_end(joint, "child"))

    ordered = [name for root in roots for name in beyond(root)]
    if stray := [name for name in joints if name not in ordered]:
        raise InputError(f"joint {stray[0]!r} is part of a loop. Only trees are supported.")
    return roots[0], ordered


def _chosen(joints: dict[str, Element], positions: Sequence[str]) -> list[str]:
    """The joint of each position."""
    for name, joint in joints.items():
        if (kind := joint.get("type")) not in (*MOVING, "fixed"):
            raise InputError(
                f"joint {name!r} is {kind or 'of no type'}, which isn't supported. The base must "
                "be fixed, and a joint revolute, continuous, prismatic or fixed."
            )
    movable = [name for name in joints if joints[name].get("type") in MOVING]
    named = [named_after(position, movable) for position in positions]
    whole = positions and None not in named and len({*named}) == len(named)
    chosen = [str(name) for name in named] if whole else movable
    for name in movable:
        mimic = joints[name].find("mimic")
        if mimic is not None and {name, mimic.get("joint")} & {*chosen}:
            raise InputError(
                f"joint {name!r} mimics another, which isn't supported. To hold both at zero, "
                "name the spec's positions after the joints that do move."
            )
    if len(chosen) != len(positions):
        raise InputError(
            f"it has {len(movable)} moving joints ({', '.join(movable)}), but the spec's "
            f"`velocities` has {len(positions)} positions. Give one for each, or name them after "
            "their joints: the other joints are then held at zero."
        )
    for position, meant, place in zip(positions, named, chosen, strict=True):
        if meant not in (None, place):
            raise InputError(
                f"{position!r} is named after joint {meant!r}, but stands in place of {place!r}."
                " Name all positions after their joints, or put `velocities` in the joints' order."
            )
    if not 0 < len(chosen) <= MOST_JOINTS:
        raise InputError(f"{len(chosen)} joints move, and from 1 to {MOST_JOINTS} are supported.")
    return chosen


def _numbers(owner: Element, tag: str, key: str, what: str, default: str | None = None) -> Array:
    """An attribute of `owner`'s child: as many numbers as `default` has, or one that must exist."""
    element, count = owner.find(tag), len((default or "0").split())
    text = default if element is None else element.get(key, default)
    if text is None:
        raise InputError(f"{what} lacks <{tag} {key}=...>.")
    if "${" in text or "$(" in text:
        raise InputError(XACRO)
    try:
        return np.asarray_chkfinite(text.split(), float).reshape(count)
    except ValueError:
        wanted = "three numbers with spaces between them" if count > 1 else "a number"
        raise InputError(f'<{tag} {key}="{text}"> of {what} must be {wanted}.') from None


def _origin(owner: Element, what: str) -> Array:
    pose, angles = np.eye(4), _numbers(owner, "origin", "rpy", what, "0 0 0")
    pose[:3, :3] = Rotation.from_euler("xyz", angles).as_matrix()
    pose[:3, 3] = _numbers(owner, "origin", "xyz", what, "0 0 0")
    return pose


def _onto_axis(joint: Element, what: str) -> Array:
    """A pose that turns z into the joint's axis."""
    axis, pose = _numbers(joint, "axis", "xyz", what, "1 0 0"), np.eye(4)
    if not axis.any():
        raise InputError(f"the axis of {what} is zero.")
    z = axis / np.linalg.norm(axis)
    x = np.cross(np.eye(3)[abs(z).argmin()], z)
    x /= np.linalg.norm(x)
    pose[:3, :3] = np.column_stack([x, np.cross(z, x), z])
    return pose


def _inertia(link: Element, what: str) -> Array:
    """The pseudo-inertia (4, 4). Moments that no body can have give way to the nearest that can."""
    inertial, pseudo = link.find("inertial"), np.zeros((4, 4))
    if inertial is None:
        return pseudo
    pseudo[3, 3] = _numbers(inertial, "mass", "value", what)[0]
    if pseudo[3, 3] < 0:
        raise InputError(f"the mass of {what} is negative.")
    keys = ["i" + "".join(sorted(a + b)) for a in "xyz" for b in "xyz"]
    moments = np.reshape([_numbers(inertial, "inertia", key, what, "0") for key in keys], (3, 3))
    spreads, axes = np.linalg.eigh(np.trace(moments) / 2 * np.eye(3) - moments)
    pseudo[:3, :3] = axes * spreads.clip(min=0) @ axes.T
    pose = _origin(inertial, what)
    return pose @ pseudo @ pose.T
