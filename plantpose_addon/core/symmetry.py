"""What a category's symmetries mean for its labels."""

import numpy as np
from scipy.spatial import KDTree

from .arrays import Array
from .category import Category
from .rigid import angle, compose, invert, rotation_about, transform


def mirror_axis(category: Category) -> int | None:
    """An axis across the fruit along which its base mesh is its own mirror image, if any."""
    along = int(category.axis.argmax())
    if category.traits.symmetry == "axial":
        return (along + 2) % 3
    vertices = category.mesh.vertices
    for axis in ((along + 2) % 3, (along + 1) % 3):
        gaps = KDTree(vertices).query(vertices * (1 - 2 * np.eye(3)[axis]))[0]
        if gaps.max() < 0.005 * category.length:
            return axis
    return None


def facing_turn(category: Category, T_camera_fruit: Array) -> Array:
    """`T_fruit_facing`. An axial fruit has no front, so its front is defined to face the camera."""
    if category.traits.symmetry != "axial":
        return np.eye(4)
    along, eye = int(category.axis.argmax()), invert(T_camera_fruit)[:3, 3]
    azimuth = np.arctan2(eye[(along + 2) % 3], eye[(along + 1) % 3])
    return compose(rotation_about(category.axis * azimuth))


def turned_offsets(category: Category, offsets: Array, T_fruit_facing: Array) -> Array:
    """Offsets that give the same shape in the turned frame."""
    if category.traits.symmetry != "axial":
        return offsets
    space = category.space
    moves = space.lattice.basis(transform(T_fruit_facing, space.vertices)) @ offsets
    return space.fit(moves @ T_fruit_facing[:3, :3], stiffness=100)


def end_for_end(category: Category) -> Array:
    """The half turn that swaps the fruit's ends and best keeps its shape."""
    vertices = category.mesh.vertices
    tree = KDTree(vertices)
    turns = [compose(rotation_about(np.pi * np.roll(category.axis, shift))) for shift in (1, 2)]
    for T in turns:
        T[:3, 3] = vertices.mean(axis=0) - transform(T, vertices).mean(axis=0)
    return min(turns, key=lambda T: tree.query(transform(T, vertices[::7]))[0].mean())


def rotation_error(category: Category, T_a: Array, T_b: Array) -> float:
    """The angle between two poses. An axial fruit's turn about its axis does not count."""
    if category.traits.symmetry != "axial":
        return angle(invert(T_a) @ T_b)
    a, b = T_a[:3, :3] @ category.axis, T_b[:3, :3] @ category.axis
    return float(np.arctan2(np.linalg.norm(np.cross(a, b)), a @ b))
