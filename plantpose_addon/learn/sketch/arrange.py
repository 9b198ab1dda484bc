"""A batch of small scenes, each round one fruit, and a camera aimed at it.

The floor is z = 0, and the fruit's centre lies over the origin.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...core.geometry.mesh import tube, tube_coordinates
from ...core.synthesis.camera_sampling import CROP_MARGIN
from ...core.synthesis.recipe import ViewRecipe
from ..batched import Sampler, direction, frame_along, rotation, unit
from .stock import Stock

_NEIGHBOURS, _PROPS, _FINGERS = 2, 6, 3
_EMPTY_CROPS, _EMPTY_WINDOWS = 0.1, 0.25
_FEW = slice(None, None, 7)


@dataclass(frozen=True, eq=False)
class Things:
    """Things with the same faces: each one's scene (N,) and place in it (N,), vertices (N, V, 3),
    and texture (N,), with its `uv` (N, V, 2), whose second part runs round it.
    """

    scene: Tensor
    place: Tensor
    vertices: Tensor
    uv: Tensor
    texture: Tensor
    faces: Tensor

    @classmethod
    def where(
        cls, kept: Tensor, vertices: Tensor, uv: Tensor, texture: Tensor, faces: Tensor
    ) -> "Things":
        """From arrays whose first two axes are the scene and a place in it."""
        scene, place = kept.nonzero(as_tuple=True)
        uv = uv.expand(*vertices.shape[:-1], 2)
        at = scene, place
        return cls(scene, place, vertices[at], uv[at], texture[at], faces)


@dataclass(frozen=True, eq=False)
class Scenes:
    """`things` are the main fruit, which scenes without `has_fruit` lack, more fruit, and props.

    The picture spans -1 to 1 at `focal`, and `pose` (B, 3, 4) is the fruit's in the camera's frame.
    """

    things: list[Things]
    has_fruit: Tensor
    centre: Tensor
    eye: Tensor
    R_camera_world: Tensor
    focal: Tensor
    pose: Tensor
    offsets: Tensor


def arrange(stock: Stock, view: ViewRecipe, aimed: bool, dice: Sampler) -> Scenes:
    """Unless the camera is `aimed`, the fruit comes at any size and place, as in a frame."""
    category, up = stock.category, torch.eye(3, device=dice.device)[2]
    shapes, uv, offsets = _individuals(stock, dice)
    lying, propped = dice.chance(0.55), dice.chance(0.6)
    down = _resting_down(shapes[:, 0, _FEW], unit(dice.normal(1, 3)))
    down = torch.where(lying[:, None], down, unit(down + dice.normal(0.45, 3)))
    down = torch.where((lying | propped)[:, None], down, dice.normal(1, 3))
    R = frame_along(-down, dice.normal(1, 3))
    lift = torch.where(lying | propped | dice.chance(0.5), 0, dice.uniform(0, 2 * category.length))

    low, high = np.sin(np.radians(view.elevation_deg)).tolist()
    sine = torch.where(lift > category.length, dice.uniform(-0.4, 0.9), dice.uniform(low, high))
    towards_eye = direction(dice.turn(), sine.clamp(max=0.9995))
    if category.traits.symmetry == "axial":
        R = _facing(R, towards_eye, int(category.axis.argmax()))
    fruit = shapes[:, 0] @ R.mT
    t = -fruit.mean(dim=1)
    t[:, 2] = lift - fruit[..., 2].amin(dim=1)
    fruit = fruit + t[:, None]
    centre = fruit.mean(dim=1)

    near, far = (np.log(np.array(view.distance_mm) * (0.7, 1.2) / 1000)).tolist()
    distance = dice.uniform(near, far).exp().clamp(min=1.1 * category.length)
    eye = centre + distance[:, None] * towards_eye
    roll = rotation(up * dice.uniform(-1, 1, 1) * np.radians(view.roll_deg))
    R_camera_world, focal = _aim(fruit - eye[:, None], roll @ frame_along(-towards_eye, up))
    spread = torch.ones_like(focal)
    if not aimed:
        zoom = dice.uniform(-0.35, 1.75).exp()
        focal, spread = (focal / zoom).clamp(min=1.5), (zoom * dice.uniform(0.3, 1)).clamp(min=1)
        turn = rotation(up * dice.turn(1) * dice.chance(0.3, 1))
        aside = frame_along(
            up + (1 - up) * dice.uniform(-0.85, 0.85, 3) / focal[:, None], -up.roll(-1)
        )
        R_camera_world = aside @ turn @ R_camera_world
    pose = R_camera_world @ torch.cat([R, (t - eye)[..., None]], dim=2)

    has_fruit = ~dice.chance(_EMPTY_CROPS if aimed else _EMPTY_WINDOWS)
    # A batch with no triangle at all would have nothing to index.
    has_fruit[0] = True
    skins = dice.pick(stock.textures["skin"], 1 + _NEIGHBOURS)
    others, there, in_bunch = _neighbours(stock, shapes[:, 1:], fruit, R, t, dice)
    skins[:, 1:] = torch.where(in_bunch[:, None], skins[:, :1], skins[:, 1:])
    things = [
        Things.where(has_fruit[:, None], fruit[:, None], uv[:, :1], skins[:, :1], stock.faces),
        Things.where(has_fruit[:, None] & there, others, uv[:, 1:], skins[:, 1:], stock.faces),
        _props(stock, fruit, has_fruit, spread, dice),
    ]
    return Scenes(things, has_fruit, centre, eye, R_camera_world, focal, pose, offsets[:, 0])


def _individuals(stock: Stock, dice: Sampler) -> tuple[Tensor, Tensor, Tensor]:
    """Each is one of the stock, moved a little by the difference of two more, so none repeats."""
    a, b, c = dice.pick(range(len(stock.vertices)), 1 + _NEIGHBOURS, 3).unbind(2)
    share = dice.uniform(0, 0.2, 1, 1, 1)
    vertices, offsets = (x[a] + share * (x[b] - x[c]) for x in (stock.vertices, stock.offsets))
    return vertices, stock.skin_coordinates[a], offsets


def _resting_down(points: Tensor, down: Tensor) -> Tensor:
    """Which way is down (B, 3) once shapes (B, N, 3) have rolled until their centre is lowest."""
    points = points - points.mean(dim=1, keepdim=True)
    points = points / points.norm(dim=2).amax(dim=1)[:, None, None]
    for rate in np.geomspace(1.5, 0.03, 30).tolist():
        lowest = ((points @ down[..., None]) * 150).softmax(dim=1)
        foot = (lowest * points).sum(dim=1)
        down = unit(down - rate * (foot - (foot * down).sum(dim=1, keepdim=True) * down))
    return down


def _facing(R: Tensor, towards_eye: Tensor, along: int) -> Tensor:
    """An axial fruit's front is defined to face the camera, so it is spun until that holds."""
    seen = (towards_eye[:, None] @ R)[:, 0]
    spin = torch.zeros_like(seen)
    spin[:, along] = torch.atan2(seen[:, (along + 2) % 3], seen[:, (along + 1) % 3])
    return R @ rotation(spin)


def _aim(rays: Tensor, R: Tensor) -> tuple[Tensor, Tensor]:
    """As `core.camera.aim`: turned to the middle of the box round `rays`, and zoomed to it."""
    seen = rays @ R.mT
    low, high = (seen / seen[..., 2:]).aminmax(dim=1)
    up = -torch.eye(3, device=R.device)[1]
    return frame_along(low + high, up) @ R, 2 / ((high - low).norm(dim=1) * CROP_MARGIN)


def _neighbours(
    stock: Stock, shapes: Tensor, fruit: Tensor, R: Tensor, t: Tensor, dice: Sampler
) -> tuple[Tensor, Tensor, Tensor]:
    """More fruit (B, 2, V, 3), which of them are there, and whether they form a bunch."""
    length, extent = stock.category.length, stock.category.mesh.extent
    flat = shapes.flatten(0, 1)
    each = Sampler(len(flat), dice.device)
    down = _resting_down(flat[:, _FEW], unit(each.normal(1, 3)))
    loose = flat @ frame_along(-down, each.normal(1, 3)).mT
    place = direction(each.turn(), each.uniform(0, 0)) * each.uniform(0.2, 1.0, 1) * length
    # Some lie on top, as in a bowl.
    place[:, 2] = each.chance(0.25) * each.uniform(0.5, 1.2) * extent.min() - loose[..., 2].amin(
        dim=1
    )
    loose = (loose + place[:, None]).view_as(shapes)
    gaps = torch.cdist(loose[:, :, _FEW], fruit[:, None, _FEW]).flatten(2).amin(dim=2)
    there = dice.chance(0.3, 1) & dice.chance(0.8, _NEIGHBOURS) & (gaps > 0.03 * length)

    # A bunch fans out from the stems, with the flat sides together.
    axes = torch.eye(3, device=dice.device)
    thin, long = axes[int(extent.argmin())], axes[int(stock.category.axis.argmax())]
    sides = torch.stack([torch.ones_like(t[:, 0]), dice.chance(0.6) * -3.0 + 2], dim=1)
    sides = (sides * dice.normal(1, 1).sign()).flatten()[:, None]
    fan = torch.cross(thin, long, dim=0) * sides * each.uniform(0.05, 0.22, 1)
    beside = flat @ rotation(fan + each.normal(0.06, 3)).mT
    beside = beside + (thin * sides * extent.min() * each.uniform(0.9, 1.15, 1))[:, None]
    beside = beside.view_as(shapes) @ R[:, None].mT + t[:, None, None]
    in_bunch = dice.chance(0.12)
    above = beside[..., 2].mean(dim=2) > 0.3 * extent.min()
    return (
        torch.where(in_bunch[:, None, None, None], beside, loose),
        torch.where(in_bunch[:, None], above, there),
        in_bunch,
    )


def _props(stock: Stock, fruit: Tensor, has_fruit: Tensor, spread: Tensor, dice: Sampler) -> Things:
    """Boxes, tins, bottles and balls beside or under the fruit, and fingers or leaves on it."""
    length, count = stock.category.length, _PROPS + _FINGERS
    solids, uv, faces = _solids(dice, count)
    size = (length * 0.11 * spread).sqrt()[:, None, None]
    half = size * dice.uniform(0.08, 0.38, count, 3) * (1 + dice.chance(0.25, count, 3))
    place = direction(dice.turn(count), dice.uniform(0, 0, count))
    place *= dice.uniform(0.05, 1.0, count, 1) * length * spread[:, None, None] + half[..., :1] / 2
    up = torch.eye(3, device=dice.device)[2]
    yaw = rotation((up * dice.turn(count, 1)).flatten(0, 1)).view(-1, count, 3, 3)
    # Where there is no fruit, the camera is aimed at the first prop, often a long one.
    place[:, 0] *= has_fruit[:, None]
    half[:, 0, 0] = torch.where(has_fruit, half[:, 0, 0], length * dice.uniform(0.2, 0.55))

    # A prop that would run into the fruit is cut down to lie under it, and so props it up.
    local = (fruit[:, None, _FEW] - place[:, :, None]) @ yaw
    over = (local[..., :2].abs() < half[:, :, None, :2]).all(dim=3) & has_fruit[:, None, None]
    room = torch.where(over, local[..., 2], torch.inf).amin(dim=2)
    half[..., 2] = torch.where(room < length / 2, room / 2, half[..., 2].minimum(room / 2))
    place[..., 2] = half[..., 2]
    there = dice.uniform(0, 1, count) < dice.uniform(-0.1, 1.2, 1)
    there[:, 0] |= ~has_fruit & dice.chance(0.85)
    there &= half[..., 2] > 0.03 * length

    rows = torch.arange(dice.count, device=dice.device)[:, None]
    touch = fruit[rows, dice.pick(range(fruit.shape[1]), _FINGERS)]
    held = slice(_PROPS, None)
    place[:, held] = touch + dice.normal(0.06 * length, _FINGERS, 3)
    half[:, held] = dice.uniform(0.6, 1.3, _FINGERS, 3) * half.new_tensor([0.009, 0.009, 0.045])
    yaw[:, held] = frame_along(dice.normal(1, _FINGERS, 3), dice.normal(1, _FINGERS, 3))
    there[:, held] = dice.chance(0.12, 1) & dice.chance(0.8, _FINGERS)

    kinds = [dice.pick(stock.textures[kind], count) for kind in ("label", "surface", "lookalike")]
    texture = torch.where(dice.chance(0.6, count), kinds[0], kinds[1])
    alike = dice.uniform(0, 1, count) < torch.where(has_fruit, 0.25, 0.5)[:, None]
    vertices = (solids * half[:, :, None]) @ yaw.mT + place[:, :, None]
    return Things.where(there, vertices, uv, torch.where(alike, kinds[2], texture), faces)


def _solids(dice: Sampler, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Superellipsoids (B, count, V, 3) that span -1 to 1, some with a neck, with UVs and faces."""
    rings, sides = 19, 32
    coordinates = tube_coordinates(np.linspace(0, 1, rings + 2)[1:-1], sides)
    faces = tube(np.zeros((rings, sides, 3)), np.zeros(3), np.zeros(3)).faces
    uv = torch.tensor(coordinates, dtype=torch.float32, device=dice.device)
    ball = direction(2 * torch.pi * uv[:, 1], -torch.cos(torch.pi * uv[:, 0]))
    upright = torch.where(dice.chance(0.75, count, 1), 24.0, dice.uniform(2, 3, count, 1))
    across = torch.where(dice.chance(0.55, count, 1), upright, dice.uniform(2, 3, count, 1))
    x, y, z = ball.abs().unbind(1)
    reach = ((x**across + y**across) ** (upright / across) + z**upright) ** (1 / upright)
    solids = ball / reach[..., None]
    neck = dice.chance(0.2, count, 1) * dice.uniform(0.3, 0.7, count, 1)
    solids[..., :2] *= (1 - neck * torch.sigmoid(9 * (solids[..., 2] - 0.45)))[..., None]
    return solids, uv, torch.tensor(faces, device=dice.device)
