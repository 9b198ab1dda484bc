"""The shapes and textures that sketches are put together from."""

from functools import partial
from typing import get_args

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from ...core.arrays import Array
from ...core.shape.category import Category
from ...core.synthesis.recipe import FruitRecipe, Surface
from ...core.synthesis.shape_augmentation import ShapeAugmentation
from ...core.texture.backgrounds import paint_label, paint_leaf, paint_surface, random_colour
from ..data.parallel import in_parallel

_SIDE = 192
_KINDS = ("skin", "skin", "surface", "surface", "label", "lookalike")


class Stock:
    """`size` individuals of a category, and a sixth as many textures.

    `textures` gives the indices of each kind: `skin`, `surface`, `label` and `lookalike`.
    """

    def __init__(
        self, category: Category, recipe: FruitRecipe, size: int, seed: int, device: torch.device
    ) -> None:
        def tensor(values: object) -> Tensor:
            return torch.tensor(np.array(values), dtype=torch.float32, device=device)

        self.category, quirks = category, ShapeAugmentation(category)
        self.faces = torch.tensor(quirks.mesh.faces, device=device)
        # Each axis of the base mesh's box runs from 0 to 1.
        self.coordinates = tensor(quirks.mesh.vertices / category.mesh.extent + 0.5)
        shapes = in_parallel(partial(_shape, quirks, recipe, seed), size)
        self.vertices, self.skin_coordinates, self.offsets = map(tensor, zip(*shapes, strict=True))

        each = max(2, size // 6 // len(_KINDS))
        self.textures = {
            kind: range(each * _KINDS.index(kind), each * (_KINDS.index(kind) + _KINDS.count(kind)))
            for kind in _KINDS
        }
        painted = in_parallel(partial(_texture, quirks, recipe, seed, each), each * len(_KINDS))
        pixels = torch.from_numpy(np.stack(list(painted))).to(device).permute(3, 0, 1, 2)
        # One tall picture of linear colours. The rim makes each texture tile when it is filtered.
        tiles = functional.pad((pixels / 255) ** 2.2, (1, 1, 1, 1), mode="circular")
        self.mean_colours = tiles.mean(dim=(2, 3)).T
        self._atlas = tiles.flatten(1, 2)[None]

    def colours(self, texture: Tensor, uv: Tensor) -> Tensor:
        """Linear colours (B, P, 3) of the textures (B, P) at the points (B, P, 2)."""
        x, y = ((uv % 1 * _SIDE + 1) / (_SIDE + 2)).unbind(-1)
        grid = torch.stack([x, (y + texture) / len(self.mean_colours)], dim=-1) * 2 - 1
        sampled = functional.grid_sample(self._atlas, grid[None], align_corners=False)
        return sampled[0].permute(1, 2, 0)


def _shape(quirks: ShapeAugmentation, recipe: FruitRecipe, seed: int, index: int) -> list[Array]:
    one = quirks.individual(recipe, np.random.default_rng([seed, index]))
    return [part.astype(np.float32) for part in (one.vertices, one.skin_coordinates, one.offsets)]


def _texture(
    quirks: ShapeAugmentation, recipe: FruitRecipe, seed: int, each: int, index: int
) -> Array:
    rng, kind = np.random.default_rng([seed, index, 1]), _KINDS[index // each]
    if kind == "skin":
        pixels = quirks.skin(recipe, rng)
    elif kind == "surface":
        pixels = paint_surface(rng.choice([*get_args(Surface), "plain", "wood"]), rng, _SIDE)
    elif kind == "label":
        pixels = (
            paint_leaf(rng) if rng.random() < 0.1 else paint_label(rng, random_colour(rng, 0.9))
        )
    else:
        colour = np.median(quirks.skin(recipe, rng).reshape(-1, 3), axis=0)
        pixels = paint_label(rng, colour, _SIDE)
    return np.asarray(Image.fromarray(pixels).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
