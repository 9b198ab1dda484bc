"""DenseFusion: colour and geometry fused at each point, a pose from each, and a refiner."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...core.arrays import Array
from ...core.estimation.estimate import Estimate
from ...core.geometry.pointcloud import sample_surface
from ...core.geometry.transforms import from_Rt
from ..batched import rotation_from_6d
from ..data.crops import Crops
from ..data.training_set import TrainingSet
from .dense import STRIDE, WIDTHS, mask_head, mask_loss
from .networks import Pyramid
from .task import Batch

_POINTS, _MODEL_POINTS, _ITERATIONS = 128, 32, 2
# Geometry enters the network in this unit, and the losses are in it too.
_UNIT = 0.05
_CONFIDENCE = 0.3
_MASKS = 4.0


def _layer(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.ReLU())


class _Fusion(nn.Module):
    """Each point's own feature (B, N, 192), and one for the whole cloud (B, 1, 256)."""

    def __init__(self) -> None:
        super().__init__()
        self.geometry = nn.ModuleList([_layer(3, 32), _layer(32, 64)])
        self.colour = nn.ModuleList([_layer(WIDTHS[-1], 32), _layer(32, 64)])
        self.whole = nn.Sequential(_layer(128, 128), _layer(128, 256))

    def forward(self, points: Tensor, colours: Tensor) -> tuple[Tensor, Tensor]:
        levels = []
        for geometry, colour in zip(self.geometry, self.colour, strict=True):
            points, colours = geometry(points), colour(colours)
            levels.append(torch.cat([points, colours], dim=2))
        return torch.cat(levels, dim=2), self.whole(levels[-1]).mean(dim=1, keepdim=True)


class DenseFusionNetwork(nn.Module):
    """Takes sRGB and each pixel's point in metres, (6, S, S), with zeros where there is no depth.

    It gives mask logits as the dense network does, the pose (3, 4) after each round of refinement,
    each point's own pose, and each point's confidence logit.
    """

    def __init__(self, backbone: str, pretrained: bool, categories: int, side: int) -> None:
        super().__init__()
        self.pyramid = Pyramid(backbone, pretrained, WIDTHS)
        self.masks = mask_head(categories)
        self.fusion, self.refiner_fusion = _Fusion(), _Fusion()
        self.own, self.shared = nn.Linear(192, 192), nn.Linear(256, 192)
        self.heads = nn.Sequential(nn.LayerNorm(192), nn.ReLU(), _layer(192, 96), nn.Linear(96, 10))
        self.refiner = nn.Sequential(_layer(256, 128), nn.Linear(128, 9))
        nn.init.zeros_(self.refiner[-1].weight)
        self.refiner[-1].bias.data = torch.tensor([1.0, 0, 0, 0, 1, 0, 0, 0, 0])
        self.register_buffer("shuffle", torch.rand((side // STRIDE) ** 2))

    def forward(self, inputs: Tensor) -> list[Tensor]:
        features = self.pyramid(inputs[:, :3])[-1]
        masks = self.masks(features).float().unflatten(1, (-1, 2))
        with torch.autocast(inputs.device.type, enabled=False):
            return [masks, *self._poses(inputs[:, 3:], features.float(), masks.detach())]

    def _poses(self, cloud: Tensor, features: Tensor, masks: Tensor) -> list[Tensor]:
        cells = (..., slice(STRIDE // 2, None, STRIDE), slice(STRIDE // 2, None, STRIDE))
        cloud, logits = cloud[cells].flatten(2), masks[:, :, 0].amax(dim=1)[cells].flatten(1)
        worth = logits.clamp(-3, 2) + self.shuffle - 10.0 * (cloud[:, 2] <= 0)
        chosen = worth.topk(_POINTS).indices[:, None]
        points = cloud.gather(2, chosen.expand(-1, 3, -1)).transpose(1, 2)
        colours = features.flatten(2).gather(2, chosen.expand(-1, WIDTHS[-1], -1)).transpose(1, 2)
        # The median, because a few points always land on the background.
        centre = points.topk(_POINTS // 2, dim=1).values[:, -1:]
        local = ((points - centre) / _UNIT).clamp(-3, 3)
        own, shared = self.fusion(local, colours)
        said = self.heads(self.own(own) + self.shared(shared))
        R = rotation_from_6d(said[..., :6].flatten(0, 1)).unflatten(0, said.shape[:2])
        each = torch.cat([R, (centre + _UNIT * (local + said[..., 6:9]))[..., None]], dim=3)
        best = said[..., 9].argmax(dim=1).view(-1, 1, 1, 1).expand(-1, 1, 3, 4)
        poses = [each.gather(1, best)[:, 0]]
        for _ in range(_ITERATIONS):
            R, t = poses[-1].detach()[..., :3], poses[-1].detach()[..., 3]
            inside = ((points - t[:, None]) @ R / _UNIT).clamp(-3, 3)
            step = self.refiner(self.refiner_fusion(inside, colours.detach())[1][:, 0])
            moved = t[..., None] + R @ step[:, 6:, None] * (0.2 * _UNIT)
            poses.append(torch.cat([R @ rotation_from_6d(step[:, :6]), moved], dim=2))
        return [torch.stack(poses, dim=1), each, said[..., 9]]


class DenseFusionTask:
    graphable = False

    def __init__(self, corpus: TrainingSet, backbone: str, pretrained: bool, side: int) -> None:
        self.source = Crops(corpus, side, negatives=True, depth=True)
        self.network = DenseFusionNetwork(backbone, pretrained, len(corpus.categories), side)
        points = []
        for category in corpus.categories:
            sample = sample_surface(category.mesh, _MODEL_POINTS, np.random.default_rng(0)).points
            # Points on the axis do not mind a symmetric fruit's turn about it.
            axial = category.traits.symmetry == "axial"
            points.append(sample * category.axis if axial else sample)
        self._points = torch.tensor(np.array(points)).float()

    def losses(self, outputs: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        masks, refined, each, logits = outputs
        points = self._points.to(masks.device)[batch["category"]].transpose(1, 2)[:, None]
        counts = (batch["category"] >= 0) / len(masks)

        def distance(poses: Tensor) -> Tensor:
            gap = poses - batch["pose"][:, None]
            moves = (gap[..., :3] @ points + gap[..., 3:]) / _UNIT
            return (moves.square().sum(dim=2) + 1e-6).sqrt().mean(dim=2).clamp(max=4)

        weighed = logits.sigmoid() * distance(each) - _CONFIDENCE * functional.logsigmoid(logits)
        return {
            "masks": _MASKS * mask_loss(masks, batch),
            "poses": 2 * (weighed.mean(dim=1) * counts).sum(),
            "refiner": (distance(refined[:, 1:]).mean(dim=1) * counts).sum(),
        }

    def review(
        self, outputs: list[Array], batch: Batch, index: int
    ) -> tuple[Array, dict[str, float]]:
        category, pose = self.source.corpus.categories[batch["category"][index]], outputs[1][-1]
        offsets = np.zeros((category.space.lattice.count, 3))
        estimate = Estimate(category, from_Rt(pose[:, :3], pose[:, 3]), offsets)
        return self.source.review(estimate, batch, index)
