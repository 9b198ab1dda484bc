"""The detector: every cell that lies on a fruit votes for that fruit's box."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from ..core.arrays import Array
from ..core.crop import GREY
from ..core.detection import STRIDE, boxes_from_votes
from ..core.drawing import draw_boxes
from .augment import photometric, replace_background
from .corpus import Corpus
from .networks import Pyramid, block
from .task import Batch, picture

_WIDTHS = (96, 80, 48)


class DetectorNetwork(nn.Module):
    """At stride 8: a logit for each category, and the distances to the box's four sides."""

    def __init__(self, backbone: str, pretrained: bool, categories: int) -> None:
        super().__init__()
        self.pyramid = Pyramid(backbone, pretrained, _WIDTHS)
        self.head = nn.Sequential(
            block(_WIDTHS[2], _WIDTHS[2]), nn.Conv2d(_WIDTHS[2], categories + 4, 1)
        )
        nn.init.constant_(self.head[1].bias[:categories], -3.0)

    def forward(self, images: Tensor) -> list[Tensor]:
        votes = self.head(self.pyramid(images)[-1]).float()
        return [votes[:, :-4], 48 * functional.softplus(votes[:, -4:])]


class Windows:
    """Square windows on the pictures, at many zooms. They are half a frame wide, to train fast."""

    def __init__(self, corpus: Corpus, side: int) -> None:
        self.corpus, self.frame_side = corpus, side
        self.side = max(64, side // 64 * 32)
        # Frames are worth several crops each, because they hold several windows.
        repeats = np.where(corpus.from_crops, 1, 8)
        self.items = np.repeat(np.arange(len(repeats)), repeats)
        self.held_out = np.array([corpus.samples[item].held_out for item in self.items])

    def prepare(self, path: Path, tick: Callable[[int, int], None]) -> None:
        """Windows are cut from the dataset's own files as they are needed."""

    def load(self, indices: Array, rng: np.random.Generator | None) -> Batch:
        rng = rng or np.random.default_rng(indices)
        columns = zip(*(self._window(int(item), rng) for item in self.items[indices]), strict=True)
        names = ("image", "foreground", "cover", "distances", "weight")
        return {n: torch.from_numpy(np.stack(c)) for n, c in zip(names, columns, strict=True)}

    def view(self, batch: Batch, augment: bool) -> Batch:
        image = batch["image"].permute(0, 3, 1, 2).contiguous().float() / 255
        if augment:
            foreground = batch["foreground"].float()
            image = photometric(
                replace_background(image, foreground, foreground.flatten(1).any(dim=1))
            )
        return batch | {"image": image}

    def _window(self, item: int, rng: np.random.Generator) -> tuple[Array, ...]:
        sample, side, cells = self.corpus.samples[item], self.side, self.side // STRIDE
        size = np.array([sample.camera.width, sample.camera.height])
        fruit = [i for i in sample.instances if i.info.px_count_visib]
        if self.corpus.from_crops[item]:
            span = size[0] * rng.uniform(0.75, 1.2)
        else:
            span = side * size.max() / self.frame_side * np.exp(rng.uniform(-0.55, 0.55))
        centre = size / 2 + np.abs(size - span) * rng.uniform(-0.55, 0.55, 2)
        if fruit and not self.corpus.from_crops[item] and rng.random() < 0.5:
            x, y, width, height = fruit[rng.integers(len(fruit))].info.bbox_visib
            centre = np.array([x + width / 2, y + height / 2]) + span * rng.uniform(-0.3, 0.3, 2)
        turn = rng.uniform(-np.pi, np.pi) if rng.random() < 0.3 else rng.normal(0, 0.1)
        linear = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
        linear = linear * [rng.choice([-1, 1]), 1] * span / side
        affine = np.column_stack([linear, centre - linear @ [side / 2, side / 2]]).ravel().tolist()

        def cut(
            image: Image.Image, resample: Image.Resampling, fill: int | tuple[int, ...]
        ) -> Array:
            return np.asarray(
                image.transform(
                    (side, side), Image.Transform.AFFINE, affine, resample, fillcolor=fill
                )
            )

        photo = Image.fromarray(sample.photo())
        if (factor := int(span / side)) > 1:
            photo = photo.reduce(factor).resize(photo.size)
        cover = np.zeros((len(self.corpus.categories), cells, cells), np.float32)
        distances, weight = (
            np.ones((4, cells, cells), np.float32),
            np.zeros((cells, cells), np.float32),
        )
        foreground, best = np.zeros((1, side, side), bool), np.zeros((cells, cells))
        ruler = (np.arange(cells) + 0.5) * STRIDE
        for instance in fruit:
            mask = (
                cut(
                    Image.fromarray(sample.mask(instance).view(np.uint8)),
                    Image.Resampling.NEAREST,
                    0,
                )
                > 0
            )
            foreground |= mask
            category = self.corpus.index_of(instance.category)
            if category < 0 or not mask.any():
                continue
            share = mask.reshape(cells, STRIDE, cells, STRIDE).mean(axis=(1, 3))
            cover[category] = np.maximum(cover[category], (2 * share).clip(0, 1))
            rows, columns = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
            across, down = np.meshgrid(ruler, ruler)
            own = (share > best) & (share > 0.25)
            sides = np.stack(
                [across - columns[0], down - rows[0], columns[-1] + 1 - across, rows[-1] + 1 - down]
            )
            distances[:, own], weight[own] = sides[:, own].clip(0.5), 1 / np.sqrt(max(own.sum(), 1))
            best = np.maximum(best, share)
        return cut(photo, Image.Resampling.BILINEAR, GREY), foreground, cover, distances, weight


class DetectorTask:
    def __init__(self, corpus: Corpus, backbone: str, pretrained: bool, side: int) -> None:
        self.source = Windows(corpus, side)
        self.network = DetectorNetwork(backbone, pretrained, len(corpus.categories))

    def losses(self, outputs: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        logits, distances = outputs
        truth, weight = batch["distances"], batch["weight"]

        def area(sides: Tensor) -> Tensor:
            return (sides[:, 0] + sides[:, 2]) * (sides[:, 1] + sides[:, 3])

        shared = area(torch.minimum(distances, truth))
        iou = shared / (area(distances) + area(truth) - shared)
        return {
            "cells": 10 * functional.binary_cross_entropy_with_logits(logits, batch["cover"]),
            "boxes": (-weight * torch.log(iou + 0.05)).sum() / weight.sum().clamp(min=1),
        }

    def review(
        self, outputs: list[Array], batch: Batch, index: int
    ) -> tuple[Array, dict[str, float]]:
        names = [category.name for category in self.source.corpus.categories]
        found = boxes_from_votes(outputs[0], outputs[1], names)
        said, true = outputs[0] > 0, batch["cover"][index].numpy() > 0.5
        errors = (
            {"cell_iou": float((said & true).sum() / (said | true).sum())} if true.any() else {}
        )
        return draw_boxes(picture(batch, index), [detection.box for detection in found]), errors
