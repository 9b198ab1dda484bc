"""Square windows on whole pictures, for the methods that look at a frame and not at a crop."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from torch.utils.data import default_collate

from ...core.arrays import Array
from ...core.geometry.crop import GREY
from ...formats.dataset import Instance, Sample
from ..methods.task import Batch
from .augment import photometric, replace_background
from .training_set import TrainingSet


@dataclass(frozen=True, eq=False)
class Window:
    """`fruit` has each fruit of the model that shows: its category's index, itself and its mask.

    `affine` (2, 3) maps the window into the picture, both with pixel centres on halves.
    """

    sample: Sample
    side: int
    affine: Array
    fruit: list[tuple[int, Instance, Array]]

    def project(self, points: Array) -> Array:
        """Where points (N, 3) of the camera's frame lie in the window."""
        pixels = self.sample.camera.project(points) + 0.5
        return np.linalg.solve(self.affine[:, :2], (pixels - self.affine[:, 2]).T).T


@dataclass(frozen=True)
class Framing:
    """A window's share of a frame's width, the range of its share of a crop's, and how often it
    is aimed at a fruit.
    """

    frame: float
    crop: tuple[float, float]
    aimed: float
    mirror: bool


class Windows:
    """Parts of frames, to train fast, at many zooms. `label` makes their targets."""

    def __init__(
        self,
        corpus: TrainingSet,
        side: int,
        label: Callable[[Window], dict[str, Array]],
        framing: Framing,
    ) -> None:
        self.corpus, self.frame_side, self._label, self._framing = corpus, side, label, framing
        self._handedness = [-1, 1] if framing.mirror else [1]
        self.side = max(64, round(side * framing.frame) // 32 * 32)
        # Frames are worth several crops each, because they hold several windows.
        repeats = np.where(corpus.from_crops, 1, 8)
        self.items = np.repeat(np.arange(len(repeats)), repeats)
        self.held_out = np.array([corpus.samples[item].held_out for item in self.items])

    def prepare(self, path: Path, tick: Callable[[int, int], None]) -> None:
        """Windows are cut from the dataset's own files as they are needed."""

    def load(self, indices: Array, rng: np.random.Generator | None) -> Batch:
        rng = rng or np.random.default_rng(indices)
        rows = [self._window(int(item), rng) for item in self.items[indices]]
        return default_collate(rows) if rows else {}

    def view(self, batch: Batch, augment: bool) -> Batch:
        image = batch["image"].permute(0, 3, 1, 2).contiguous().float() / 255
        if augment:
            foreground = batch["foreground"].float()
            image = photometric(
                replace_background(image, foreground, foreground.flatten(1).any(dim=1))
            )
        return batch | {"image": image}

    def _place(self, item: int, fruit: list[Instance], rng: np.random.Generator) -> Array:
        camera, side = self.corpus.samples[item].camera, self.side
        size = np.array([camera.width, camera.height])
        if self.corpus.from_crops[item]:
            span = size[0] * rng.uniform(*self._framing.crop)
        else:
            span = side * size.max() / self.frame_side * np.exp(rng.uniform(-0.55, 0.55))
        centre = size / 2 + np.abs(size - span) * rng.uniform(-0.55, 0.55, 2)
        if fruit and not self.corpus.from_crops[item] and rng.random() < self._framing.aimed:
            x, y, width, height = fruit[rng.integers(len(fruit))].info.bbox_visib
            centre = np.array([x + width / 2, y + height / 2]) + span * rng.uniform(-0.3, 0.3, 2)
        turn = rng.uniform(-np.pi, np.pi) if rng.random() < 0.3 else rng.normal(0, 0.1)
        linear = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
        linear = linear * [rng.choice(self._handedness), 1] * span / side
        return np.column_stack([linear, centre - linear @ [side / 2, side / 2]])

    def _window(self, item: int, rng: np.random.Generator) -> dict[str, Array]:
        sample, side = self.corpus.samples[item], self.side
        shown = [instance for instance in sample.instances if instance.info.px_count_visib]
        affine = self._place(item, shown, rng)

        def cut(image: Image.Image, how: Image.Resampling, fill: int | tuple[int, ...]) -> Array:
            data = affine.ravel().tolist()
            return np.asarray(
                image.transform((side, side), Image.Transform.AFFINE, data, how, fillcolor=fill)
            )

        photo = Image.fromarray(sample.photo())
        if (factor := int(np.linalg.norm(affine[:, 0]))) > 1:
            photo = photo.reduce(factor).resize(photo.size)
        foreground, fruit = np.zeros((1, side, side), bool), []
        for instance in shown:
            whole = Image.fromarray(sample.mask(instance).view(np.uint8))
            mask = cut(whole, Image.Resampling.NEAREST, 0) > 0
            foreground |= mask
            if (category := self.corpus.index_of(instance.category)) >= 0 and mask.any():
                fruit.append((category, instance, mask))
        image = cut(photo, Image.Resampling.BILINEAR, GREY)
        labels = self._label(Window(sample, side, affine, fruit))
        return {"image": image.copy(), "foreground": foreground} | labels
