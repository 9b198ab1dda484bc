"""A dozen distant lights for each scene, and the shadows that they cast."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ..geometry import direction, look_along, unit
from ..sampler import Sampler
from .scenes import SceneBatch

# There are eight sources: a key lamp, a fill lamp, and six patches of sky. The key lamp is four
# lights close together and the fill lamp is two, which softens their shadows.
_KEY_SOURCE = 0
_FILL_SOURCE = 1
_FIRST_SKY_SOURCE = 2
_SKY_SOURCE_COUNT = 6
_SOURCE_COUNT = _FIRST_SKY_SOURCE + _SKY_SOURCE_COUNT
_SOURCE_OF_LIGHT = [0, 0, 0, 0, 1, 1, 2, 3, 4, 5, 6, 7]
LIGHT_COUNT = len(_SOURCE_OF_LIGHT)
SKY_LIGHTS = slice(LIGHT_COUNT - _SKY_SOURCE_COUNT, None)
_MIN_ELEVATION_SINE = 0.12

# A shadow map spans one length of the fruit to each side of the target's centre. Heights towards
# the light are in units of that length too.
_MAP_SIDE = 64
_NO_HEIGHT = -9
_SKY_BLUR_CELLS = 5
_BLUR_SHARE = 0.7
_SHADOW_BIAS = 0.02
# A shadow is full where its caster lies one over this nearer to the light.
_SHADOW_SHARPNESS = 25


@dataclass(frozen=True, eq=False)
class DistantLights:
    """Unit `directions` (B, K, 3) towards the lights, and their linear `colours` (B, K, 3)."""

    directions: Tensor
    colours: Tensor


def sample_lights(sampler: Sampler) -> DistantLights:
    """Random lights above the floor, for each of the sampler's rows."""
    directions = _sample_directions(sampler)
    colours = _sample_colours(sampler)
    return DistantLights(directions, colours)


def light_visibility(
    scenes: SceneBatch, points: Tensor, lights: DistantLights, length: float
) -> Tensor:
    """The share (B, K, P) of each light that reaches points (B, P, 3).

    The points are relative to the target's centre, and `length` is the category's, both in metres.
    """
    scene_count = len(points)
    to_light_frame = look_along(lights.directions, torch.randn_like(lights.directions)) / length
    maps = _filtered(_height_maps(scenes, to_light_frame))

    in_maps = points @ to_light_frame[:, :, :2].flatten(1, 2).mT
    grid = in_maps.unflatten(2, (LIGHT_COUNT, 2)).transpose(1, 2)
    sampled = functional.grid_sample(
        maps.flatten(0, 1), grid.flatten(0, 1)[:, None], align_corners=False
    )
    coverage, weighted_height = sampled.view(scene_count, LIGHT_COUNT, 2, -1).unbind(dim=2)
    point_height = to_light_frame[:, :, 2] @ points.mT + _SHADOW_BIAS
    # How much nearer to the light the caster lies, times its coverage, which spares a division.
    weighted_gap = torch.addcmul(weighted_height, coverage, point_height, value=-1)
    return 1 - (weighted_gap * _SHADOW_SHARPNESS).clamp_(min=0).minimum(coverage)


def _sample_directions(sampler: Sampler) -> Tensor:
    azimuth = sampler.angle(shape=(_SOURCE_COUNT,))
    # The sky's patches lie about evenly around the horizon.
    sky_indices = torch.arange(_SKY_SOURCE_COUNT, device=sampler.device)
    even = azimuth[:, _FIRST_SKY_SOURCE, None] + 2 * torch.pi * sky_indices / _SKY_SOURCE_COUNT
    azimuth[:, _FIRST_SKY_SOURCE:] = even + sampler.normal(0.25, shape=(_SKY_SOURCE_COUNT,))
    elevation_sine = sampler.uniform(0.2, 1, shape=(_SOURCE_COUNT,))
    centres = direction(azimuth, elevation_sine)[:, _SOURCE_OF_LIGHT]

    source_size = sampler.uniform(0.1, 0.6, shape=(_SOURCE_COUNT, 1))[:, _SOURCE_OF_LIGHT] ** 2
    directions = unit(centres + source_size * sampler.vector(shape=(LIGHT_COUNT,)))
    directions[..., 2].clamp_(min=_MIN_ELEVATION_SINE)
    return unit(directions)


def _sample_colours(sampler: Sampler) -> Tensor:
    patch_strength = sampler.uniform(0.3, 1.7, shape=(_SOURCE_COUNT,))
    sky_strength = sampler.uniform(0.02, 0.22, shape=(1,))
    strength = patch_strength * sky_strength
    strength[:, _KEY_SOURCE] = sampler.uniform(-0.05, 0.3).clamp(min=0)
    strength[:, _FILL_SOURCE] = sampler.uniform(-0.3, 0.3).clamp(min=0)

    source_warmth = sampler.uniform(-0.12, 0.2, shape=(_SOURCE_COUNT,))
    scene_warmth = sampler.normal(0.06, shape=(1,))
    warmth = source_warmth + scene_warmth
    tints = torch.stack([1 + warmth, torch.ones_like(warmth), 1 - warmth], dim=2)
    colours = tints * strength[..., None]
    total = colours.mean(dim=2, keepdim=True).sum(dim=1, keepdim=True)
    return (colours / total)[:, _SOURCE_OF_LIGHT]


def _height_maps(scenes: SceneBatch, to_light_frame: Tensor) -> Tensor:
    """For each cell (B, K, M, M) of each light's view, the height of the highest vertex in it."""
    scene_count = len(to_light_frame)
    # One more cell takes the vertices that fall outside the map.
    outside_cell = _MAP_SIDE * _MAP_SIDE
    cell_count = outside_cell + 1
    heights = to_light_frame.new_full((scene_count, LIGHT_COUNT, cell_count), _NO_HEIGHT)
    light_indices = torch.arange(LIGHT_COUNT, device=heights.device)
    for meshes in scenes.meshes:
        centred = meshes.vertices - scenes.centre[meshes.scene, None]
        in_light_frame = to_light_frame[meshes.scene] @ centred.mT[:, None]
        in_cells = (in_light_frame[:, :, :2] + 1) * (_MAP_SIDE / 2)
        x, y = in_cells.floor().long().unbind(dim=2)
        is_inside = (x >= 0) & (x < _MAP_SIDE) & (y >= 0) & (y < _MAP_SIDE)
        cell = torch.where(is_inside, y * _MAP_SIDE + x, outside_cell)
        map_index = meshes.scene[:, None] * LIGHT_COUNT + light_indices
        flat_index = (map_index[..., None] * cell_count + cell).flatten()
        vertex_heights = in_light_frame[:, :, 2].flatten()
        heights.view(-1).scatter_reduce_(0, flat_index, vertex_heights, reduce="amax")
    return heights[..., :outside_cell].unflatten(2, (_MAP_SIDE, _MAP_SIDE))


def _filtered(heights: Tensor) -> Tensor:
    """Soft shadow maps (B, K, 2, M, M), with each cell's coverage and its height times that."""
    # A morphological closing fills the holes between vertices.
    dilated = functional.max_pool2d(heights, kernel_size=3, stride=1, padding=1)
    heights = -functional.max_pool2d(-dilated, kernel_size=3, stride=1, padding=1)
    coverage = (heights > _NO_HEIGHT).float()
    maps = torch.stack([coverage, coverage * heights], dim=2)
    maps[:, SKY_LIGHTS] = _box_blur(maps[:, SKY_LIGHTS], cells=_SKY_BLUR_CELLS)
    return torch.lerp(maps, _box_blur(maps, cells=3), _BLUR_SHARE)


def _box_blur(maps: Tensor, *, cells: int) -> Tensor:
    planes = maps.flatten(1, 2)
    blurred = functional.avg_pool2d(planes, kernel_size=cells, stride=1, padding=cells // 2)
    return blurred.unflatten(1, (-1, 2))
