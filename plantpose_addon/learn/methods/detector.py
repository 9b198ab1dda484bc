"""The detector: every cell that lies on a fruit votes for that fruit's box."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...core.arrays import Array
from ...core.display.drawing import draw_boxes
from ...core.estimation.detection import STRIDE, boxes_from_votes
from ..data.training_set import TrainingSet
from ..data.windows import Framing, Window, Windows
from .networks import Pyramid, block
from .task import Batch, picture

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
    graphable = True

    def __init__(self, corpus: TrainingSet, backbone: str, pretrained: bool, side: int) -> None:
        self.source = Windows(corpus, side, _label, Framing(1 / 2, (0.75, 1.2), 0.5, True))
        self.network = DetectorNetwork(backbone, pretrained, len(corpus.categories))

    def losses(self, outputs: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        logits, distances = outputs
        cover, truth, weight = _targets(batch["owners"], logits.shape[1])

        def area(sides: Tensor) -> Tensor:
            return (sides[:, 0] + sides[:, 2]) * (sides[:, 1] + sides[:, 3])

        shared = area(torch.minimum(distances, truth))
        iou = shared / (area(distances) + area(truth) - shared)
        cells = functional.binary_cross_entropy_with_logits(logits, cover)
        return {
            "cells": 10 * logits.shape[1] * cells,
            "boxes": (-weight * torch.log(iou + 0.05)).sum() / weight.sum().clamp(min=1),
        }

    def review(
        self, outputs: list[Array], batch: Batch, index: int
    ) -> tuple[Array, dict[str, float]]:
        names = [category.name for category in self.source.corpus.categories]
        found = boxes_from_votes(outputs[0], outputs[1], names)
        cover = _targets(batch["owners"][index, None], len(names))[0]
        said, true = outputs[0] > 0, cover[0].numpy() > 0.5
        errors = (
            {"cell_iou": float((said & true).sum() / (said | true).sum())} if true.any() else {}
        )
        return draw_boxes(picture(batch, index), [detection.box for detection in found]), errors


def _label(window: Window) -> dict[str, Array]:
    """For each pixel: its fruit's number and 1 + that fruit's category, or zeros."""
    owners = np.zeros((2, window.side, window.side), np.uint8)
    for number, (category, _, mask) in enumerate(window.fruit, 1):
        owners[:, mask] = [[number], [1 + category]]
    return {"owners": owners}


def _targets(owners: Tensor, categories: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each cell: its cover by each category, its distances to its fruit's box, and a weight."""
    numbers, kinds = owners.long().split(1, dim=1)
    is_kind = kinds == torch.arange(1, categories + 1, device=owners.device).view(-1, 1, 1)
    shares = functional.avg_pool2d(is_kind.float(), STRIDE)
    middle = numbers[..., STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]
    number = torch.where(middle > 0, middle, functional.max_pool2d(numbers.float(), STRIDE).long())
    number = (number * (shares.sum(dim=1, keepdim=True) > 0.25)).flatten(1)

    def places(count: int, step: int) -> Tensor:
        ruler = (torch.arange(count, device=owners.device) + 0.5) * step
        x, y = (plane.flatten() for plane in torch.meshgrid(ruler, ruler, indexing="xy"))
        return torch.stack([x, y, -x, -y])

    count, side = len(owners), owners.shape[-1]
    pixels, index = places(side, 1).expand(count, 4, -1), numbers.flatten(2).expand(-1, 4, -1)
    # The background goes to many spare places, since a GPU writes to one place in turn.
    spare = 256 + torch.arange(side * side, device=owners.device) % 256
    edges = pixels.new_full((count, 4, 512), side)
    edges.scatter_reduce_(2, torch.where(index > 0, index, spare), pixels - 0.5, "amin")
    distances = places(side // STRIDE, STRIDE) - edges.gather(2, number[:, None].expand(-1, 4, -1))
    sizes = torch.zeros_like(edges[:, 0]).scatter_add_(1, number, torch.ones_like(distances[:, 0]))
    weight = (number > 0) / sizes.gather(1, number).sqrt()
    cells = shares.shape[2:]
    return (
        (2 * shares).clamp(max=1),
        distances.clamp(min=0.5).unflatten(2, cells),
        weight.unflatten(1, cells),
    )
