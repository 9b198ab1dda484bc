"""The parts that the methods' networks share. All take sRGB from 0 to 1."""

import logging
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...core.errors import PlantPoseError


class Backbone(nn.Module):
    """A timm model behind its own input normalisation."""

    def __init__(self, name: str, pretrained: bool, **options: Any) -> None:
        super().__init__()
        name = name.removeprefix("timm/")
        if not timm.is_model(name):
            raise PlantPoseError(f"timm has no backbone named {name!r}.")
        # timm warns about every classifier weight that a backbone has no use for.
        logging.getLogger("timm").setLevel(logging.ERROR)
        try:
            self.model = timm.create_model(name, pretrained=pretrained, **options)
        except Exception as error:
            # The hub's clients raise many kinds.
            raise PlantPoseError(
                f"Cannot load the backbone {name}: {str(error).strip().splitlines()[0]} "
                "Choose another, or start without pretrained weights.",
                parameters=["backbone", "pretrained"],
            ) from error
        # The first filters find edges in any task, and their gradient takes a quarter of a step.
        first, *rest = self.model.parameters()
        if first.dim() == 4:
            for parameter in (first, *takewhile(lambda p: p.dim() == 1, rest)):
                parameter.requires_grad = False
        config = self.model.pretrained_cfg
        self.register_buffer("mean", torch.tensor(config["mean"]).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(config["std"]).view(3, 1, 1))

    def forward(self, images: Tensor) -> Any:
        images = (images - self.mean) / self.std
        return self.model(images.contiguous(memory_format=torch.channels_last))


def block(inputs: int, outputs: int, kernel: int = 3, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(
        inputs, outputs, kernel, 1, kernel // 2 * dilation, dilation, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Pyramid(nn.Module):
    """A backbone's features, merged from stride 32 down. `widths` has one entry for each stride.

    It returns the merged maps, coarsest first.
    """

    def __init__(self, name: str, pretrained: bool, widths: Sequence[int]) -> None:
        super().__init__()
        self.backbone = Backbone(name, pretrained, features_only=True)
        info = self.backbone.model.feature_info
        strides = [32 >> level for level in range(len(widths))]
        if not set(strides) <= set(info.reduction()):
            raise PlantPoseError(
                f"This method needs a backbone with features at strides {strides}, like a ResNet "
                f"or a MobileNet. {name} has {info.reduction()}."
            )
        self.taps = [info.reduction().index(stride) for stride in strides]
        channels = [info.channels()[tap] for tap in self.taps]
        self.laterals = nn.ModuleList(
            nn.Conv2d(c, w, 1) for c, w in zip(channels, widths, strict=True)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in pairwise(widths))
        self.blocks = nn.ModuleList(block(width, width) for width in widths)

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.backbone(images)
        maps: list[Tensor] = []
        for level, tap in enumerate(self.taps):
            merged = self.laterals[level](features[tap])
            if maps:
                merged = merged + functional.interpolate(
                    self.narrow[level - 1](maps[-1]), scale_factor=2.0
                )
            maps.append(self.blocks[level](merged))
        return maps
