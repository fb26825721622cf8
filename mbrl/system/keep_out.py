"""Spheres that an arm must stay out of."""

from collections.abc import Mapping
from typing import Any

from mbrl.core.errors import InputError, as_array, as_positive, check_names
from mbrl.system.outputs import Output
from mbrl.system.space import StateSpace
from mbrl.system.tree import Tree

Sphere = Mapping[str, Any]  # a `centre` (3,) and a `radius` [m], and perhaps the `links` it is for


def read_spheres(spheres: Mapping[str, Sphere], tree: Tree | None) -> dict[str, Sphere]:
    """Check them, and fill in their links: by default all that move."""
    example = 'keep_out={"post": {"centre": (0.5, 0, 0.3), "radius": 0.1}}'
    if not spheres:
        return {}
    if tree is None:
        raise InputError("`keep_out` needs the arm's `urdf` in the spec too.")
    if not (isinstance(spheres, Mapping) and all(isinstance(s, Mapping) for s in spheres.values())):
        raise InputError(f"Give spheres by name, like {example}.")
    moving, read = [n for n, body in zip(tree.links, tree.carriers, strict=True) if body >= 0], {}
    for name, sphere in spheres.items():
        check_names(f"the sphere {name!r}", sphere, ["centre", "radius", "links"])
        if not {"centre", "radius"} <= {*sphere}:
            raise InputError(f"The sphere {name!r} needs a centre and a radius, like {example}.")
        links = sphere.get("links") or moving
        links = [links] if isinstance(links, str) else list(links)
        check_names(f"the links of {name!r}", links, moving)
        centre = as_array(f"The centre of {name!r}", sphere["centre"], (3,)).tolist()
        radius = as_positive(f"The radius of {name!r}", sphere["radius"])
        read[name] = {"centre": centre, "radius": radius, "links": links}
    return dict(read)


def distance_to(sphere: Sphere, tree: Tree, places: list[int]) -> Output:
    """From its surface to its nearest link, for states that hold the joints at `places`."""
    centre, links = as_array("centre", sphere["centre"]), [*map(tree.links.index, sphere["links"])]

    def distance(states: Any) -> Any:
        return tree.distance(centre, links, states[..., places]) - sphere["radius"]

    return Output(distance, StateSpace(1), places)
