"""DOPE: belief maps of each fruit's box corners and centre, and fields that join them up."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...core.arrays import Array
from ...core.display.drawing import draw_boxes
from ...core.estimation import dope
from ...core.geometry.transforms import transform
from ...core.shape.symmetry import facing_rotation
from ..data.training_set import TrainingSet
from ..data.windows import Framing, Window, Windows
from .detector import WIDTHS
from .networks import Pyramid, block
from .task import Batch, picture

_STAGES = 2
_MAPS = 9 + 16
# Nearly all cells are empty, so those on a peak count this much more.
_PEAK_WEIGHT = 8.0
_BELIEFS, _AFFINITIES = 100.0, 1.0
# The corners lie well outside the fruit, and a mirror would swap their names.
_FRAMING = Framing(1 / 3, (1.2, 2.2), 0.85, mirror=False)


class DopeNetwork(nn.Module):
    """Each stage's maps (C, 25, H/4, W/4): 9 beliefs, then 8 affinities. The last is the answer."""

    def __init__(self, backbone: str, pretrained: bool, categories: int) -> None:
        super().__init__()
        self.pyramid = Pyramid(backbone, pretrained, WIDTHS)
        width, outputs = WIDTHS[-1], categories * _MAPS * 4
        self.stages = nn.ModuleList(
            nn.Sequential(
                block(width + outputs * bool(stage), width, 1),
                block(width, width, dilation=2),
                block(width, 2 * width),
                nn.Conv2d(2 * width, outputs, 1),
            )
            for stage in range(_STAGES)
        )
        for stage in self.stages:
            stage[-1].weight.data *= 0.05
            nn.init.zeros_(stage[-1].bias)

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.pyramid(images)[-1]
        maps = [self.stages[0](features)]
        for stage in self.stages[1:]:
            maps.append(maps[-1] + stage(torch.cat([features, maps[-1]], dim=1)))
        return [functional.pixel_shuffle(m, 2).float().unflatten(1, (-1, _MAPS)) for m in maps]


class DopeTask:
    graphable = True

    def __init__(self, corpus: TrainingSet, backbone: str, pretrained: bool, side: int) -> None:
        self.source = Windows(corpus, side, self._label, _FRAMING)
        self.network = DopeNetwork(backbone, pretrained, len(corpus.categories))

    def _label(self, window: Window) -> dict[str, Array]:
        keypoints: list[list[Array]] = [[] for _ in self.source.corpus.categories]
        for category, instance, mask in window.fruit:
            if instance.info.visib_fract > 0.2 and mask.sum() > 30:
                T = instance.T_camera_fruit
                T = T @ facing_rotation(instance.category, T)
                keypoints[category].append(
                    window.project(transform(T, dope.cuboid(instance.shape())))
                )
        cells = window.side // dope.STRIDE
        maps = [dope.draw_maps(np.reshape(k, (-1, 9, 2)), cells, cells) for k in keypoints]
        beliefs, affinities = zip(*maps, strict=True)
        return {"beliefs": np.stack(beliefs), "affinities": np.stack(affinities)}

    def losses(self, outputs: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        beliefs, affinities = batch["beliefs"], batch["affinities"].flatten(2, 3)
        weight, discs = 1 + _PEAK_WEIGHT * beliefs, affinities != 0
        on_beliefs = [(weight * (o[:, :, :9] - beliefs) ** 2).mean() for o in outputs]
        on_fields = [(discs * (o[:, :, 9:] - affinities) ** 2).sum() for o in outputs]
        return {
            "beliefs": _BELIEFS * torch.stack(on_beliefs).mean(),
            "affinities": _AFFINITIES * torch.stack(on_fields).mean() / discs.sum().clamp(min=1),
        }

    def review(
        self, outputs: list[Array], batch: Batch, index: int
    ) -> tuple[Array, dict[str, float]]:
        boxes = [
            np.concatenate([np.nanmin(pixels, axis=0), np.nanmax(pixels, axis=0)])
            for maps in outputs[-1]
            for _, pixels in dope.associate(maps[:9], maps[9:].reshape(8, 2, *maps.shape[1:]))
        ]
        return draw_boxes(picture(batch, index), boxes), {}
