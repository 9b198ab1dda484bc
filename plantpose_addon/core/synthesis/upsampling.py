"""A frame from its surfaces' colours, and from the light on them at a lower resolution.

Light varies slowly along a surface, so it can be rendered coarsely and interpolated. The coarse
render shows each surface in one plain colour, since a denoiser would distort its texture.
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from ..arrays import Array
from .render_regions import Region
from .scene_spec import Material, SceneSpec, View

# The others have leaves or thin walls, which are too fine for coarse light.
_COARSE_LAYOUTS = ("table", "bowl", "held", "bunch", "hand")
# With more bodies or fewer pixels, the further renders cost what the coarse light saves.
_MAX_BODIES = 20
_MIN_PIXELS = 200_000

# A texture aliases where the depth changes by this many metres from one pixel to the next. That is
# looked for in square blocks of this many pixels.
_FORESHORTENED_STEP = 0.006
_BLOCK_PX = 8
# A pixel whose samples' mean normal differs more from that at its centre lies on an edge.
_EDGE_TURN = 0.01

# The share of the light that is a highlight is averaged over this many coarse pixels.
_HIGHLIGHT_WINDOW_PX = 5
# Two pixels lie on different surfaces if their depths, as a ratio, or their normals differ so much.
_DEPTH_TOLERANCE = 0.04
_NORMAL_TOLERANCE = 0.3
# Near an edge, light is averaged with this Gaussian, in coarse pixels.
_EDGE_SIGMA_PX = 0.7
# A pixel whose surface the coarse render has missed takes the light of whatever is near.
_MIN_WEIGHT = 1e-3
# A colour is never divided by less than this.
_MIN_COLOUR = 1e-3
# The sky's depth in metres, where depths are compared.
_FAR = 1e6


@dataclass(frozen=True, eq=False)
class Surfaces:
    """What each pixel shows.

    Attributes:
        colour: The diffuse colour (H, W, 3), or the sky's light, in linear RGB.
        normal: Unit normals (H, W, 3).
        depth: Z (H, W), which is infinite in the sky.
    """

    colour: Array
    normal: Array
    depth: Array


@dataclass(frozen=True, eq=False)
class CoarseRender:
    """The denoised `light` (h, w, 3), and the noisy `diffuse` and `glossy` parts of it.

    `is_glossy` (h, w) is false where a surface is purely matt.
    """

    surfaces: Surfaces
    light: Array
    diffuse: Array
    glossy: Array
    is_glossy: Array


def suits_coarse_light(scene_spec: SceneSpec, views: list[View]) -> bool:
    """Whether these views of a scene look right, and are quicker, with coarse light.

    No user's material does, since it cannot be shown in one plain colour.
    """
    bodies = scene_spec.room + scene_spec.bodies
    return (
        scene_spec.layout in _COARSE_LAYOUTS
        and len(bodies) <= _MAX_BODIES
        and all(isinstance(body.material, Material) for body in bodies)
        and all(view.camera.width * view.camera.height >= _MIN_PIXELS for view in views)
    )


def is_foreshortened(depth: Array) -> Array:
    """Whether each pixel (H, W) takes in a long stretch of its surface, as on a distant floor."""
    blocks = np.where(np.isinf(depth), 0, depth)[::_BLOCK_PX, ::_BLOCK_PX]
    steps = np.hypot(*np.gradient(np.pad(blocks, 1, mode="edge")))[1:-1, 1:-1] / _BLOCK_PX
    # An outline is a step too, but only two blocks wide.
    is_steep = ndimage.binary_opening(steps > _FORESHORTENED_STEP, np.ones((3, 3)))
    height, width = depth.shape
    return is_steep.repeat(_BLOCK_PX, axis=0).repeat(_BLOCK_PX, axis=1)[:height, :width]


def take_colours(surfaces: Surfaces, part: Surfaces, region: Region) -> None:
    """Give a region the colours of a smoother render of it, in place, except along edges."""
    is_inside = np.linalg.norm(part.normal - surfaces.normal[region], axis=-1) < _EDGE_TURN
    surfaces.colour[region][is_inside] = part.colour[is_inside]


def lit(surfaces: Surfaces, coarse: CoarseRender) -> Array:
    """The linear light (H, W, 3) that the camera gets from these surfaces."""
    highlights = coarse.light * _glossy_share(coarse)
    irradiance = (coarse.light - highlights) / coarse.surfaces.colour.clip(_MIN_COLOUR)
    both = _upsampled(np.dstack([irradiance, highlights]), coarse.surfaces, surfaces)
    light = surfaces.colour * both[..., :3] + both[..., 3:]
    is_sky = np.isinf(surfaces.depth)
    light[is_sky] = surfaces.colour[is_sky]
    return light


def _glossy_share(coarse: CoarseRender) -> Array:
    """The share (h, w, 3) of the light that does not take on a surface's colour."""
    is_glossy = coarse.is_glossy[..., None]
    window = (_HIGHLIGHT_WINDOW_PX, _HIGHLIGHT_WINDOW_PX, 1)
    glossy = ndimage.uniform_filter(coarse.glossy, window)
    diffuse = ndimage.uniform_filter(coarse.diffuse * is_glossy, window)
    return is_glossy * (glossy / (glossy + diffuse + 1e-6)).clip(0, 1)


def _upsampled(values: Array, coarse: Surfaces, fine: Surfaces) -> Array:
    """Coarse values (h, w, C) interpolated to (H, W, C), but not from one surface to another."""
    height, width = fine.depth.shape
    channels = [_resized(values[..., index], width, height) for index in range(values.shape[2])]
    result = np.dstack(channels)
    is_near_edge = _resized(_is_at_edge(coarse).astype(np.float32), width, height) > 0
    rows, columns = np.nonzero(is_near_edge)
    result[rows, columns] = _along_surfaces(values, coarse, fine, rows, columns)
    return result


def _resized(channel: Array, width: int, height: int) -> Array:
    return np.asarray(Image.fromarray(channel).resize((width, height), Image.Resampling.BILINEAR))


def _is_at_edge(surfaces: Surfaces) -> Array:
    """Whether each pixel (H, W) lies on another surface than the one below it or to its right."""
    padding = ((0, 1), (0, 1))
    depth = np.pad(surfaces.depth, padding, mode="edge")
    normal = np.pad(surfaces.normal, (*padding, (0, 0)), mode="edge")
    below = _difference(surfaces.depth, surfaces.normal, depth[1:, :-1], normal[1:, :-1])
    right = _difference(surfaces.depth, surfaces.normal, depth[:-1, 1:], normal[:-1, 1:])
    return np.maximum(below, right) > 1


def _along_surfaces(
    values: Array, coarse: Surfaces, fine: Surfaces, rows: Array, columns: Array
) -> Array:
    """The values (N, C) at these fine pixels, from those of the nine nearest on their surface."""
    height, width = coarse.depth.shape
    y = (rows + 0.5) * height / fine.depth.shape[0] - 0.5
    x = (columns + 0.5) * width / fine.depth.shape[1] - 0.5
    depth = fine.depth[rows, columns]
    normal = fine.normal[rows, columns]
    total = np.zeros((len(rows), values.shape[2]))
    weights = np.zeros(len(rows))
    for row in np.add.outer((-1, 0, 1), np.rint(y)):
        for column in np.add.outer((-1, 0, 1), np.rint(x)):
            pixel = (row.clip(0, height - 1).astype(int), column.clip(0, width - 1).astype(int))
            difference = _difference(depth, normal, coarse.depth[pixel], coarse.normal[pixel])
            nearness = np.exp(-((y - row) ** 2 + (x - column) ** 2) / (2 * _EDGE_SIGMA_PX**2))
            weight = nearness * (_MIN_WEIGHT + np.exp(-difference))
            total += weight[:, None] * values[pixel]
            weights += weight
    return total / weights[:, None]


def _difference(depth: Array, normal: Array, other_depth: Array, other_normal: Array) -> Array:
    """The squared difference between two pixels' surfaces, which is 1 at the tolerances."""
    depth_step = np.log(np.minimum(depth, _FAR) / np.minimum(other_depth, _FAR))
    turn = normal - other_normal
    squared_turn = np.einsum("...i,...i", turn, turn)
    return (depth_step / _DEPTH_TOLERANCE) ** 2 + squared_turn / _NORMAL_TOLERANCE**2
