"""From surfaces to a photo: a dozen distant lights with shadow maps, then a camera's habits."""

import torch
from torch import Tensor
from torch.nn import functional

from ..batched import Sampler, direction, frame_along, unit
from .arrange import Scenes
from .raster import Seen
from .stock import Stock

# A broad lamp is four lights close together, a second lamp is two, and six more make the sky.
_LAMPS = (0, 0, 0, 0, 1, 1, 2, 3, 4, 5, 6, 7)
_SKY = slice(6, None)
_MAP = 64


def shade(scenes: Scenes, seen: Seen, stock: Stock, dice: Sampler) -> tuple[Tensor, Tensor]:
    """Linear light (B, P, 3), and `seen.fruit` without what lies under the floor."""
    length, eye, rays = stock.category.length, scenes.eye[:, None], seen.rays
    floor_depth = (-eye[..., 2] / rays[..., 2].clamp(max=-1e-4)).abs()
    on_thing = seen.depth < floor_depth
    points = eye + rays * seen.depth.minimum(floor_depth).clamp(max=20)[..., None]
    edge = (points * direction(dice.turn(1), dice.uniform(0, 0, 1))).sum(dim=2)
    beyond = (edge > length * dice.uniform(0.45, 4, 1)) | (floor_depth > 12 * length)
    floor, backdrop = dice.pick(stock.textures["surface"], 2).split(1, dim=1)
    spin = frame_along(direction(dice.turn(), dice.uniform(1, 1)), dice.normal(1, 3))[:, :2]
    tiled = points @ spin.mT / (dice.uniform(-2.3, -0.2, 1, 1) + dice.normal(0.08, 1, 2)).exp()
    far = rays @ scenes.R_camera_world.mT[..., :2] * scenes.focal[:, None, None]
    ground_uv = torch.where(beyond[..., None], far * dice.uniform(0.1, 0.8, 1, 2), tiled)
    albedo = stock.colours(
        torch.where(on_thing, seen.texture, torch.where(beyond, backdrop, floor)),
        torch.where(on_thing[..., None], seen.uv, ground_uv + dice.uniform(0, 1, 1, 2)),
    )
    dyed = albedo * dice.normal(0.2, 1, 1).exp() * dice.normal(0.1, 1, 3).exp()
    albedo = torch.where(on_thing[..., None], albedo, dyed.clamp(max=0.9))
    up = torch.eye(3, device=dice.device)[2]
    normals = torch.where(on_thing[..., None], seen.normals, up)

    towards, colours = _lights(dice)
    lifted = points - scenes.centre[:, None] + normals * on_thing[..., None] * 0.02 * length
    lit = _unshadowed(scenes, lifted, towards, length)
    openness = lit[:, _SKY].mean(dim=1)[..., None]
    # Light that enters the skin softens the edge of the shade.
    soft = dice.uniform(0, 0.2, 1, 1)
    lit *= (towards @ normals.mT + soft).clamp_(min=0) / (1 + soft)
    diffuse = lit.mT @ colours

    # What the floor and the fruit throw back, and an even glow from all round.
    overhead = (towards[..., 2:] * colours).sum(dim=1, keepdim=True)
    glow = overhead * dice.uniform(0.02, 0.7, 1, 1) ** 2
    bounce = stock.mean_colours[floor] * (overhead + glow)
    bounce = (
        bounce * (0.4 + points[..., 2:] / (0.2 * length)).clamp(0, 1) * dice.uniform(0.4, 1, 1, 1)
    )
    tint = albedo.new_full((dice.count, 1, 3), 0.2)
    tint[scenes.things[0].scene, 0] = stock.mean_colours[scenes.things[0].texture]
    skyward = normals[..., 2:] / 2 + 0.5
    diffuse += glow * skyward * openness + bounce * (1 - skyward)
    diffuse += (1 - openness) * skyward * (0.1 + tint) * overhead * dice.uniform(0.05, 0.3, 1, 1)

    view = -unit(rays)
    slant = (normals * view).sum(dim=2, keepdim=True).clamp(0, 1)
    gloss = torch.where(on_thing, dice.uniform(0.1, 1.6, 1), dice.uniform(-1.5, 1, 1).clamp(min=0))
    fresnel = gloss[..., None] * (0.04 + 0.25 * (1 - slant) ** 5)
    # Phong's lobe. The sky's lights stand for wide patches, so theirs is broad.
    sharpness = dice.uniform(1, 4, 1, 1).exp().repeat(1, len(_LAMPS), 1)
    sharpness[:, _SKY] = sharpness[:, _SKY].clamp(max=5)
    mirrored = 2 * slant * normals - view
    lit *= (towards @ mirrored.mT).clamp_(min=0).pow_(sharpness)
    shine = lit.mT @ (colours * (sharpness + 2) / 2) + glow * openness
    light = albedo * diffuse + fresnel * shine
    distant = albedo * overhead * dice.uniform(0.15, 1.2, 1, 1)
    return torch.where((beyond & ~on_thing)[..., None], distant, light), seen.fruit * on_thing


def tone_map(light: Tensor, side: int, dice: Sampler) -> Tensor:
    """sRGB (B, 3, side, side) from 0 to 1, out of linear light (B, 3, S, S)."""
    mean = light.mean(dim=(2, 3), keepdim=True) + 1e-4
    level = mean.mean(dim=1, keepdim=True)
    balance = (level / mean) ** dice.uniform(0, 0.3, 1, 1, 1)
    light = light * balance * 0.33 / level**0.65 * 2 ** dice.uniform(-1, 0.9, 1, 1, 1)
    knee = dice.uniform(0.5, 0.95, 1, 1, 1)
    light = light.minimum(knee) + (1 - knee) * torch.tanh((light - knee).relu() / (1 - knee))
    image = light ** (dice.uniform(0.8, 1.4, 1, 1, 1) / 2.2)

    # A far fruit covers fewer pixels of the photo than of its crop, and their grain is enlarged.
    developed = functional.interpolate(image, (side, side), mode="bilinear", antialias=True)
    share = dice.uniform(0, 1, 1, 1, 1)
    for scale, below in ((0.75, 0.35), (0.55, 0.18), (0.38, 0.06)):
        size = (round(scale * side),) * 2
        small = functional.interpolate(image, size, mode="bilinear", antialias=True)
        small += torch.randn_like(small) * dice.uniform(0, 0.18, 1, 1, 1) ** 2
        small = functional.interpolate(small, (side, side), mode="bilinear")
        developed = torch.where(share < below, small, developed)
    return developed.clamp(0, 1)


def _lights(dice: Sampler) -> tuple[Tensor, Tensor]:
    """Directions (B, K, 3) towards the lights, and their colours (B, K, 3)."""
    lamps = list(_LAMPS)
    count = max(lamps) + 1
    azimuth = dice.turn(count)
    sky = torch.arange(count - 2, device=dice.device)
    azimuth[:, 2:] = azimuth[:, 2:3] + 2 * torch.pi * sky / len(sky) + dice.normal(0.25, len(sky))
    towards = direction(azimuth, dice.uniform(0.2, 1, count))[:, lamps]
    spread = dice.uniform(0.1, 0.6, count, 1)[:, lamps] ** 2
    towards = unit(towards + spread * dice.normal(1, len(lamps), 3))
    towards[..., 2].clamp_(min=0.12)

    strength = dice.uniform(0.3, 1.7, count) * dice.uniform(0.02, 0.22, 1)
    strength[:, 0] = dice.uniform(-0.05, 0.3).clamp(min=0)
    strength[:, 1] = dice.uniform(-0.3, 0.3).clamp(min=0)
    warmth = dice.uniform(-0.12, 0.2, count) + dice.normal(0.06, 1)
    colours = torch.stack([1 + warmth, torch.ones_like(warmth), 1 - warmth], dim=2)
    colours = colours * strength[..., None]
    colours = colours / colours.mean(dim=2, keepdim=True).sum(dim=1, keepdim=True)
    return unit(towards), colours[:, lamps]


def _unshadowed(scenes: Scenes, points: Tensor, towards: Tensor, length: float) -> Tensor:
    """How much (B, K, P) of each light reaches points (B, P, 3) that are taken from the centre.

    Each light's map holds how much of a cell the vertices cover in its view, and how high.
    """
    count, lights = towards.shape[:2]
    axes = frame_along(towards, torch.randn_like(towards)) / length
    heights = points.new_full((count, lights, _MAP * _MAP + 1), -9)
    for things in scenes.things:
        local = (
            axes[things.scene] @ (things.vertices - scenes.centre[things.scene, None]).mT[:, None]
        )
        x, y = ((local[:, :, :2] + 1) * (_MAP / 2)).floor().long().unbind(2)
        inside = (x >= 0) & (x < _MAP) & (y >= 0) & (y < _MAP)
        maps = things.scene[:, None] * lights + torch.arange(lights, device=x.device)
        cell = maps[..., None] * heights.shape[2] + torch.where(inside, y * _MAP + x, _MAP * _MAP)
        heights.view(-1).scatter_reduce_(0, cell.flatten(), local[:, :, 2].flatten(), "amax")
    heights = heights[..., :-1].unflatten(2, (_MAP, _MAP))
    # Closing fills the holes between vertices.
    heights = -functional.max_pool2d(-functional.max_pool2d(heights, 3, 1, 1), 3, 1, 1)
    cover = (heights > -9).float()
    maps = torch.stack([cover, cover * heights], dim=2)
    sky = maps[:, _SKY].flatten(1, 2)
    maps[:, _SKY] = functional.avg_pool2d(sky, 5, 1, 2).unflatten(1, (-1, 2))
    maps = torch.lerp(maps, functional.avg_pool2d(maps.flatten(1, 2), 3, 1, 1).view_as(maps), 0.7)

    grid = (points @ axes[:, :, :2].flatten(1, 2).mT).unflatten(2, (lights, 2)).transpose(1, 2)
    sampled = functional.grid_sample(
        maps.flatten(0, 1), grid.flatten(0, 1)[:, None], align_corners=False
    )
    cover, height = sampled.view(count, lights, 2, -1).unbind(2)
    # How far the cover lies towards the light, times the cover, which spares a division.
    gap = torch.addcmul(height, cover, axes[:, :, 2] @ points.mT + 0.02, value=-1)
    return 1 - (gap * 25).clamp_(min=0).minimum(cover)
