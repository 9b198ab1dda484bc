"""Which surface each pixel of a batch of scenes sees."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..batched import pixel_rays, unit
from .arrange import Scenes, Things

_NEAR = 0.02
_NOTHING, _FACE = 2**62, 2**32 - 1


@dataclass(frozen=True, eq=False)
class Seen:
    """For P pixels of B pictures, without the floor. `depth` (B, P) is infinite off all things.

    `fruit` numbers the fruit, with 1 for the main one. `whole` is where that one lies, hidden or
    not, and `coordinates` are its values there.
    """

    rays: Tensor
    depth: Tensor
    normals: Tensor
    uv: Tensor
    texture: Tensor
    fruit: Tensor
    whole: Tensor
    coordinates: Tensor


class _Soup:
    """All things' vertices and faces, in one list each. The main fruit come first."""

    def __init__(self, groups: list[Things]) -> None:
        def by_vertex(values: list[Tensor]) -> Tensor:
            counts = (group.vertices.shape[1] for group in groups)
            return torch.cat([v.repeat_interleave(n) for v, n in zip(values, counts, strict=True)])

        self.points = torch.cat([group.vertices.flatten(0, 1) for group in groups])
        self.scene = by_vertex([group.scene for group in groups])
        self.texture = by_vertex([group.texture for group in groups])
        main, more, props = groups
        self.fruit = by_vertex([main.place + 1, more.place + 2, props.place * 0])
        start, faces = 0, []
        for group in groups:
            count, size = group.vertices.shape[:2]
            firsts = start + size * torch.arange(count, device=group.faces.device)
            faces.append((group.faces + firsts[:, None, None]).flatten(0, 1))
            start += count * size
        self.faces, self.fruit_faces = torch.cat(faces), len(faces[0])
        a, b, c = self.points[self.faces].unbind(1)
        normals, areas = torch.zeros_like(self.points), torch.cross(b - a, c - a, dim=1)
        for corner in self.faces.T:
            normals.index_add_(0, corner, areas)
        along, around = torch.cat([group.uv.flatten(0, 1) for group in groups]).T
        # As a point on a circle, the way round has no seam to interpolate across.
        circle = [torch.cos(2 * torch.pi * around), torch.sin(2 * torch.pi * around)]
        self.values = torch.column_stack([unit(normals * 1e6), along.clamp(0.004, 0.996), *circle])


def rasterise(scenes: Scenes, side: int, coordinates: Tensor) -> Seen:
    """`coordinates` (V, 3) are the values of each vertex of the main fruit."""
    soup, count = _Soup(scenes.things), len(scenes.eye)
    R, focal = scenes.R_camera_world[soup.scene], scenes.focal[soup.scene, None]
    seen = (R * (soup.points - scenes.eye[soup.scene])[:, None]).sum(dim=2)
    nearness = 1 / seen[:, 2:].clamp(min=_NEAR / 2)
    screen = torch.cat([(seen[:, :2] * nearness * focal + 1) * side / 2 - 0.5, nearness], dim=1)

    face, pixel = _candidates(screen[soup.faces], side)
    weights = _weights(screen[soup.faces[face]], pixel, side)
    depth = torch.where(weights.amin(dim=1) >= 0, 1 / weights.sum(dim=1), torch.inf)
    # The bits of a positive float sort as it does, so one minimum finds the depth and its face.
    keys = depth.view(torch.int32).long() << 32 | face
    layer = (face >= soup.fruit_faces) * count + soup.scene[soup.faces[face, 0]]
    nearest = torch.full((2, count, side * side), _NOTHING, device=keys.device)
    keys = torch.where(depth.isfinite(), keys, _NOTHING)
    nearest.view(-1).scatter_reduce_(0, layer * side * side + pixel, keys, "amin")

    def interpolate(keys: Tensor, values: Tensor) -> Tensor:
        scene, pixel = (keys < _NOTHING).nonzero(as_tuple=True)
        corners = soup.faces[keys[scene, pixel] & _FACE]
        weights = _weights(screen[corners], pixel, side)
        weights = weights / weights.sum(dim=1, keepdim=True)
        result = values.new_zeros(*keys.shape, values.shape[1])
        result[scene, pixel] = (weights[..., None] * values[corners % len(values)]).sum(dim=1)
        return result

    front = nearest.amin(dim=0)
    values, corner = interpolate(front, soup.values), soup.faces[:, 0][front & _FACE]
    around = torch.atan2(values[..., 5], values[..., 4]) / (2 * torch.pi)
    rays = pixel_rays(side, keys.device).repeat(count, 1, 1)
    rays[..., :2] /= scenes.focal[:, None, None]
    return Seen(
        rays @ scenes.R_camera_world,
        torch.where(front < _NOTHING, (front >> 32).int().view(torch.float32), torch.inf),
        unit(values[..., :3]),
        torch.stack([values[..., 3], around], dim=-1),
        soup.texture[corner],
        soup.fruit[corner] * (front < _NOTHING),
        nearest[0] < _NOTHING,
        interpolate(nearest[0], coordinates),
    )


def _candidates(corners: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Each pixel in the box of each triangle (F, 3, 3) that faces the camera, with its triangle."""
    low, high = corners[..., :2].aminmax(dim=1)
    low = low.ceil().clamp(0, side).long()
    size = (high.floor().clamp(-1, side - 1).long() + 1 - low).clamp(min=0)
    a, b = (corners[:, 1:, :2] - corners[:, :1, :2]).unbind(1)
    drawn = (a[:, 0] * b[:, 1] < a[:, 1] * b[:, 0] - 1e-6) & (corners[..., 2] < 1 / _NEAR).all(1)
    counts = size[:, 0] * size[:, 1] * drawn
    face = torch.repeat_interleave(counts)
    index = torch.arange(len(face), device=face.device) - (counts.cumsum(0) - counts)[face]
    width = size[face, 0]
    return face, (low[:, 1] * side + low[:, 0])[face] + index // width * side + index % width


def _weights(corners: Tensor, pixel: Tensor, side: int) -> Tensor:
    """Barycentric weights (N, 3), each over its corner's depth. They sum to 1 over the depth."""
    x, y = corners[..., 0] - (pixel % side)[:, None], corners[..., 1] - (pixel // side)[:, None]
    areas = x.roll(1, 1) * y.roll(2, 1) - x.roll(2, 1) * y.roll(1, 1)
    return areas / areas.sum(dim=1, keepdim=True) * corners[..., 2]
