"""The dense method: masks and base-mesh coordinates for each pixel, and the fruit's rotation."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...core.arrays import Array
from ...core.estimation.dense_prediction import FAR_OFF, DensePrediction
from ...core.estimation.solver import Solver
from ..batched import rotation_from_6d, unit
from ..data.crops import Crops
from ..data.training_set import TrainingSet
from .networks import Pyramid, block
from .task import Batch

WIDTHS = (128, 96, 64, 32)
STRIDE = 4
_CONTEXT, _CONTEXT_BLOCKS = 192, 4
_COORDINATES, _MASKS, _ROTATION, _SPREAD = 5.0, 4.0, 4.0, 0.08


def mask_head(categories: int) -> nn.Module:
    """From the pyramid's finest map to logits of each category's visible and whole mask."""
    last = nn.Conv2d(WIDTHS[3], categories * 2 * STRIDE**2, 1)
    nn.init.constant_(last.bias, -2.0)
    return nn.Sequential(block(WIDTHS[3], WIDTHS[3]), last, nn.PixelShuffle(STRIDE))


def mask_loss(masks: Tensor, batch: Batch) -> Tensor:
    own = batch["category"][:, None] == torch.arange(masks.shape[1], device=masks.device)
    truth = batch["masks"][:, None] * own[:, :, None, None, None]
    return functional.binary_cross_entropy_with_logits(masks, truth) * masks.shape[1]


class _Context(nn.Module):
    """A wide, coarse map in which each cell sees the whole crop. Tilt shows only in the whole."""

    def __init__(self) -> None:
        super().__init__()
        self.entry = block(WIDTHS[0] + WIDTHS[1], _CONTEXT, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(block(_CONTEXT, _CONTEXT), block(_CONTEXT, _CONTEXT)[:2])
            for _ in range(_CONTEXT_BLOCKS)
        )
        for residual in self.blocks:
            nn.init.constant_(residual[1][1].weight, 0.1)

    def forward(self, top: Tensor, second: Tensor) -> Tensor:
        features = self.entry(torch.cat([functional.interpolate(top, scale_factor=2.0), second], 1))
        for residual in self.blocks:
            features = functional.relu(features + residual(features))
        return features


class DenseNetwork(nn.Module):
    """For each of C categories: mask logits (C, 2, S, S), for the visible and the whole fruit, and
    at a quarter of that size the coordinates (C, 3, …), from -1 to 1 over the base mesh's box, and
    the logarithm of their expected error, and the rotation (C, 9) that `Turn` reads.
    """

    def __init__(self, backbone: str, pretrained: bool, categories: int) -> None:
        super().__init__()
        self.categories = categories
        self.pyramid = Pyramid(backbone, pretrained, WIDTHS)
        # Coordinates vary slowly and need context, so the wider, coarser map gives most of them.
        self.coarse = nn.Sequential(
            block(WIDTHS[2], WIDTHS[2]),
            nn.Conv2d(WIDTHS[2], categories * 24, 1),
            nn.PixelShuffle(2),
        )
        self.fine = nn.Conv2d(WIDTHS[3], categories * 6, 1)
        self.masks = mask_head(categories)
        self.context = _Context()
        self.informed = nn.Sequential(nn.Conv2d(_CONTEXT, 4 * WIDTHS[2], 1), nn.PixelShuffle(2))
        self.rotation = nn.Sequential(
            nn.Linear(2 * _CONTEXT, 384), nn.ReLU(), nn.Linear(384, categories * 9)
        )
        for layer in (self.coarse[1], self.fine):
            layer.weight.data *= 0.1
        # From zero, so that weights without these parts give the same maps, and no rotation.
        for parameter in (*self.informed.parameters(), *self.rotation[2].parameters()):
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> list[Tensor]:
        top, second, coarse, fine = self.pyramid(images)
        context = self.context(top, second)
        coarse = coarse + self.informed(context)
        dense = (self.coarse(coarse) + self.fine(fine)).float().unflatten(1, (self.categories, 6))
        masks = self.masks(fine).float().unflatten(1, (self.categories, 2))
        cover = functional.avg_pool2d(masks[:, :, 1].detach().amax(1, keepdim=True).sigmoid(), 16)
        on_fruit = (context * cover).sum(dim=(2, 3)) / (cover.sum(dim=(2, 3)) + 0.1)
        pooled = torch.cat([on_fruit, context.mean(dim=(2, 3))], dim=1)
        with torch.autocast(images.device.type, enabled=False):
            rotation = self.rotation(pooled.float()).unflatten(1, (self.categories, 9))
        return [masks, dense[:, :, :3], dense[:, :, 3:] - 1.5, rotation]


class DenseTask:
    graphable = True

    def __init__(self, corpus: TrainingSet, backbone: str, pretrained: bool, side: int) -> None:
        self.source = Crops(corpus, side, negatives=True)
        self.network = DenseNetwork(backbone, pretrained, len(corpus.categories))
        self._solvers = [Solver(category) for category in corpus.categories]

    def losses(self, outputs: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        masks, coordinates, log_spread, rotation = outputs
        category = batch["category"]
        cover = functional.avg_pool2d(batch["masks"], STRIDE)
        truth = functional.avg_pool2d(batch["coordinates"], STRIDE) / cover[:, 1:].clamp(min=1e-3)
        # Hidden parts count half, and each fruit counts the same, whatever its area.
        weight = cover.mean(dim=1, keepdim=True)
        weight = weight / weight.sum(dim=(2, 3), keepdim=True).clamp(min=1) / (3 * len(weight))
        rows = torch.arange(len(category), device=masks.device)
        said = coordinates[rows, category]
        # A mirror-symmetric fruit may be given as its mirror image. Handedness is slow to learn,
        # and the solver gets it from which side faces the camera.
        errors = torch.stack([said - truth, said - truth * batch["mirror"][..., None, None]]).abs()
        error = errors[(weight * errors).sum(dim=(2, 3, 4)).argmin(dim=0), rows]
        # The root keeps crops that cannot be read from drowning those that can be read exactly.
        each = (weight * error).sum(dim=(1, 2, 3)) * len(error)
        spread = log_spread[rows, category]
        # The uncertainty watches the error without steering it, or hard crops would be given up on.
        surprise = error.detach() * torch.exp(-spread) + spread + 4
        turn, doubt = _rotation_losses(rotation[rows, category], batch["pose"])
        return {
            "coordinates": _COORDINATES * ((each + 0.01).sqrt() - 0.1).mean(),
            "masks": _MASKS * mask_loss(masks, batch),
            "rotation": _ROTATION * (turn * (category >= 0)).mean(),
            "uncertainty": _SPREAD * ((weight * surprise).sum() + (doubt * (category >= 0)).mean()),
        }

    def review(
        self, outputs: list[Array], batch: Batch, index: int
    ) -> tuple[Array, dict[str, float]]:
        category = int(batch["category"][index])
        maps = DensePrediction.read(outputs, category)
        crop = self.source.camera(float(batch["focal"][index]))
        solution = self._solvers[category].solve(maps, crop)
        return self.source.review(solution.estimate if solution else None, batch, index)


def _rotation_losses(said: Tensor, pose: Tensor) -> tuple[Tensor, Tensor]:
    """For each crop: how far off the two axes are, and how badly the network judged that."""
    axes, log_spread, right = said[:, :6].unflatten(1, (2, 3)), said[:, 6:8], said[:, 8]
    misses = ((axes - pose[:, :, :2].mT).square().sum(dim=2) + 1e-6).sqrt()
    with torch.no_grad():
        errors = (unit(axes) - pose[:, :, :2].mT).norm(dim=2)
        trace = (rotation_from_6d(said[:, :6]) * pose[:, :, :3]).sum(dim=(1, 2))
        near = (trace > 1 + 2 * math.cos(FAR_OFF)).float()
    surprise = (errors * torch.exp(-log_spread) + log_spread + 4).mean(dim=1)
    misjudged = functional.binary_cross_entropy_with_logits(right, near, reduction="none")
    return (misses + 0.04).sqrt().mean(dim=1) - 0.2, surprise + 2 * misjudged
