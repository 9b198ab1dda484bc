"""Sketches as part of each training batch, in the form of the task's own crops or windows."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...core.errors import PlantPoseError
from ..batched import Sampler, reseed
from ..data.crops import MIN_VISIBLE, Crops
from ..data.windows import Windows
from ..methods.task import Batch
from .arrange import arrange
from .light import shade, tone_map
from .raster import rasterise
from .stock import Stock

# Drawing a sketch costs more than training on it, so each serves a few times, augmented anew.
_POOL_BATCHES, _USES = 16, 7
_SUPERSAMPLING = 1.25


class Sketches:
    """`count` of them for each step. They follow the first dataset's fruit and view settings."""

    def __init__(self, source: Crops | Windows, count: int, seed: int) -> None:
        if bare := [c.name for c in source.corpus.categories if not c.traits.skins]:
            raise PlantPoseError(
                f"Sketches need a procedural skin, and {bare[0]} only has materials of its own."
            )
        self.count, self._source, self._seed = count, source, seed
        self._recipe = source.corpus.datasets[0].job.recipe
        self._stocks: list[Stock] = []
        self._pool: tuple[int, Batch] = (-1, {})

    def prepare(self, device: torch.device) -> None:
        categories = self._source.corpus.categories
        size = int(np.clip(32 * self.count // len(categories), 32, 8192))
        self._stocks = [Stock(c, self._recipe.fruit, size, self._seed, device) for c in categories]

    def batch(self, step: int, rank: int) -> Batch:
        """It depends on the seed, the step and the rank alone, and reseeds torch."""
        number = step // (_POOL_BATCHES * _USES)
        if self._pool[0] != number:
            reseed(self._seed, number, rank, 1)
            size = int(np.clip(self.count, 4, 256))
            turns = range(max(_POOL_BATCHES * self.count // size, len(self._stocks)))
            parts = [self.draw(turn % len(self._stocks), size) for turn in turns]
            self._pool = number, {name: torch.cat([p[name] for p in parts]) for name in parts[0]}
        pool = self._pool[1]
        reseed(self._seed, step, rank, 2)
        any_part = next(iter(pool.values()))
        rows = torch.randint(len(any_part), (self.count,), device=any_part.device)
        return {name: values[rows] for name, values in pool.items()}

    def draw(self, category: int, count: int) -> Batch:
        """Up to `count` of one category: crops whose fruit is mostly hidden are dropped."""
        source, stock, side = self._source, self._stocks[category], self._source.side
        dice, fine = Sampler(count, stock.faces.device), round(side * _SUPERSAMPLING)
        scenes = arrange(stock, self._recipe.view, isinstance(source, Crops), dice)
        seen = rasterise(scenes, fine, stock.coordinates)
        light, fruit = shade(scenes, seen, stock, dice)
        image = tone_map(light.mT.unflatten(2, (fine, fine)), side, dice)

        def shrunk(planes: Tensor, mode: str) -> Tensor:
            square = planes.float().unflatten(2, (fine, fine))
            return functional.interpolate(square, (side, side), mode=mode)

        if not isinstance(source, Crops):
            numbers = shrunk(fruit[:, None], "nearest-exact")
            return {
                "image": _bytes(image).permute(0, 2, 3, 1),
                "foreground": numbers > 0,
                "owners": torch.cat([numbers, (numbers > 0) * (1 + category)], dim=1).byte(),
            }
        labels = torch.cat([fruit[:, None] == 1, seen.whole[:, None], seen.coordinates.mT], dim=1)
        missing = source.control_points - scenes.offsets.shape[1]
        drawn = {
            "planes": _bytes(torch.cat([image, shrunk(labels, "bilinear")], dim=1)),
            "category": torch.where(scenes.has_fruit, category, -1),
            "focal": scenes.focal,
            "pose": scenes.pose,
            "offsets": functional.pad(scenes.offsets, (0, 0, 0, missing)),
        }
        kept = (fruit == 1).sum(dim=1) >= MIN_VISIBLE * seen.whole.sum(dim=1)
        return {name: values[kept] for name, values in drawn.items()}


def _bytes(shares: Tensor) -> Tensor:
    return (255 * shares).round().clamp(0, 255).byte()
