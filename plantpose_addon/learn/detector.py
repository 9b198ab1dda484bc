"""The detector: every cell that lies on a fruit votes for that fruit's box."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..core.arrays import Array
from ..core.detection import STRIDE, boxes_from_votes
from ..core.drawing import draw_boxes
from .corpus import Corpus
from .networks import Pyramid, block
from .task import Batch, picture
from .windows import Framing, Window, Windows

WIDTHS = (96, 80, 48)


class DetectorNetwork(nn.Module):
    """At stride 8: a logit for each category, and the distances to the box's four sides."""

    def __init__(self, backbone: str, pretrained: bool, categories: int) -> None:
        super().__init__()
        self.pyramid = Pyramid(backbone, pretrained, WIDTHS)
        self.head = nn.Sequential(
            block(WIDTHS[2], WIDTHS[2]), nn.Conv2d(WIDTHS[2], categories + 4, 1)
        )
        nn.init.constant_(self.head[1].bias[:categories], -3.0)

    def forward(self, images: Tensor) -> list[Tensor]:
        votes = self.head(self.pyramid(images)[-1]).float()
        return [votes[:, :-4], 48 * functional.softplus(votes[:, -4:])]


class DetectorTask:
    def __init__(self, corpus: Corpus, backbone: str, pretrained: bool, side: int) -> None:
        self.source = Windows(corpus, side, self._label, Framing(1 / 2, (0.75, 1.2), 0.5, True))
        self.network = DetectorNetwork(backbone, pretrained, len(corpus.categories))

    def _label(self, window: Window) -> dict[str, Array]:
        cells = window.side // STRIDE
        cover = np.zeros((len(self.source.corpus.categories), cells, cells), np.float32)
        distances = np.ones((4, cells, cells), np.float32)
        weight, best = np.zeros((2, cells, cells), np.float32)
        across, down = np.meshgrid(*[(np.arange(cells) + 0.5) * STRIDE] * 2)
        for category, _, mask in window.fruit:
            share = mask.reshape(cells, STRIDE, cells, STRIDE).mean(axis=(1, 3))
            cover[category] = np.maximum(cover[category], (2 * share).clip(0, 1))
            rows, columns = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
            own = (share > best) & (share > 0.25)
            sides = np.stack(
                [across - columns[0], down - rows[0], columns[-1] + 1 - across, rows[-1] + 1 - down]
            )
            distances[:, own], weight[own] = sides[:, own].clip(0.5), 1 / np.sqrt(max(own.sum(), 1))
            best = np.maximum(best, share)
        return {"cover": cover, "distances": distances, "weight": weight}

    def losses(self, outputs: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        logits, distances = outputs
        truth, weight = batch["distances"], batch["weight"]

        def area(sides: Tensor) -> Tensor:
            return (sides[:, 0] + sides[:, 2]) * (sides[:, 1] + sides[:, 3])

        shared = area(torch.minimum(distances, truth))
        iou = shared / (area(distances) + area(truth) - shared)
        cells = functional.binary_cross_entropy_with_logits(logits, batch["cover"])
        return {
            "cells": 10 * logits.shape[1] * cells,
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
