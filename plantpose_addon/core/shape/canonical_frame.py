"""Turning a user's mesh into a category: its size, its frame and where a skin goes on it."""

import numpy as np

from ..arrays import Array
from ..errors import PlantPoseError
from ..geometry.mesh import Mesh
from ..geometry.pointcloud import sample_surface
from ..geometry.transforms import from_Rt, principal_axes
from ..geometry.units import LENGTH_RANGE, stated_size
from ..texture.skin import Skin
from .bounds import Bounds
from .category import Category, Traits
from .lattice import Size

# A fruit this many times longer than thick is laid along X and may bend.
_ELONGATED = 1.8
_LONG_BOUNDS = Bounds(bend=0.1, hook=0.04, girth=0.12)


def metres_per_unit(mesh: Mesh, units: str | None = None, length_mm: float | None = None) -> float:
    """A mesh file's scale. Without a hint, only a size that fits one unit alone is accepted."""
    length = float(mesh.moved(canonical_rotation(mesh)).extent.max())
    unit, real = stated_size(units, length_mm)
    if real:
        scale = real / length
    elif unit:
        scale = unit
    elif 0.005 <= length <= 0.5:
        scale = 1.0
    elif 50 <= length <= 500:
        scale = 0.001
    else:
        raise PlantPoseError(
            f"The mesh is {length:.4g} units long, which does not tell its unit. "
            "Give its units or its real length, or save it in metres.",
            parameters=["units", "length_mm"],
        )
    if not LENGTH_RANGE[0] <= length * scale <= LENGTH_RANGE[1]:
        raise PlantPoseError(
            f"That makes the mesh {length * scale * 1000:.4g} mm long; it must be 2 to 2000 mm. "
            "Check its units or length.",
            parameters=["units", "length_mm"],
        )
    return scale


def category_from_mesh(
    mesh: Mesh, name: str, scale: float, skins: tuple[Skin, ...], lattice: Size | None = None
) -> Category:
    """A category in metres, centred in a tight box. The vertex order is kept."""
    T_base_source = np.diag([scale, scale, scale, 1.0]) @ canonical_rotation(mesh)
    T_base_source[:3, 3] = -mesh.moved(T_base_source).bounds.mean(axis=0)
    base = Mesh(mesh.vertices, mesh.faces).moved(T_base_source)
    if is_elongated(base.extent):
        traits = Traits(
            name=name, lattice=lattice or (6, 3, 3), axis="x", bounds=_LONG_BOUNDS, skins=skins
        )
    else:
        traits = Traits(name=name, lattice=lattice or (3, 3, 3), skins=skins)
    return Category(traits, base, skin_coordinates(base), T_base_source)


def skin_coordinates(mesh: Mesh) -> Array:
    """For an upright, centred mesh: how far along and around it each vertex lies, (N, 2)."""
    return (_along_centre_line if is_elongated(mesh.extent) else _on_globe)(mesh.vertices)


def is_elongated(extent: Array) -> bool:
    """The second test is for fruit so curved that their box is nearly as wide as it is long."""
    return bool(extent.max() > _ELONGATED * min(np.median(extent), 1.5 * extent.min()))


def canonical_rotation(mesh: Mesh) -> Array:
    """Round fruit keep their axes. Long fruit lie along X with the thinner end, the stem, at +X."""
    if not np.isfinite(mesh.vertices).all():
        raise PlantPoseError("The mesh has vertices that are not finite numbers.")
    if not mesh.face_vectors().any():
        raise PlantPoseError("The mesh has no faces. A point cloud cannot be a base mesh.")
    samples = sample_surface(mesh, 20000, np.random.default_rng(0)).points
    R = principal_axes(samples)
    points = (samples - samples.mean(axis=0)) @ R.T
    extent = np.ptp(points, axis=0)
    if extent.min() < 1e-3 * extent.max():
        raise PlantPoseError("The mesh is flat, so no lattice fits around it.")
    if not is_elongated(extent):
        return from_Rt()
    x, y, _ = points.T
    # The stem is the end with less surface near its tip.
    tips = [half[np.linalg.norm(half, axis=1).argmax()] for half in (points[x < 0], points[x > 0])]
    first, last = (np.sum(np.linalg.norm(points - tip, axis=1) < 0.14 * extent[0]) for tip in tips)
    stem_last = last < first
    curves_up = np.polyfit(x, y, 2)[0] > 0
    sign_x, sign_y = (1 if stem_last else -1), (1 if curves_up else -1)
    return from_Rt(np.diag([sign_x, sign_y, sign_x * sign_y]) @ R)


def _along_centre_line(vertices: Array) -> Array:
    x = vertices[:, 0]
    across = vertices[:, 1:] - np.vander(x, 5) @ np.polyfit(x, vertices[:, 1:], 4)
    around = np.arctan2(across[:, 1], across[:, 0]) / (2 * np.pi) % 1
    return np.column_stack([(x - x.min()) / np.ptp(x), around])


def _on_globe(vertices: Array) -> Array:
    x, y, z = vertices.T
    along = np.arctan2(np.hypot(x, y), -z) / np.pi
    return np.column_stack([along, np.arctan2(y, x) / (2 * np.pi) % 1])
