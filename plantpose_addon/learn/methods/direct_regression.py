"""The paper's method: three heads that regress rotation, translation and lattice offsets."""

import math

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.estimation.direct_regression import DISTANCE, FOCAL, OFFSET_UNIT, decode, keypoints
from ...core.shape.category import Category
from ...core.shape.shape_space import deform
from ...core.shape.symmetry import mirror_axis
from ..data.crops import Crops
from ..data.source import Batch
from ..data.training_set import TrainingSet
from ..geometry import rotation_from_6d
from .networks import Backbone

_NECK_CHANNELS = 64
_HEAD_WIDTH = 256
# The translation head's outputs, times this, are x, y and the logarithm of z over `DISTANCE`.
_TRANSLATION_SCALE = 0.2
_MAX_Z_OUTPUT = 5
# In units of the category's length.
_MIN_PROJECTED_DEPTH = 0.1

_ROTATION_WEIGHT = 1.0
_DEFORMATION_WEIGHT = 0.25
_PROJECTION_WEIGHT = 2.0


class DirectRegressionNetwork(nn.Module):
    """For crops (B, 3, S, S), it gives four outputs:

    - The rotation (B, 3, 3).
    - The translation (B, 3), in units of the category's length, at the focal length `FOCAL`.
    - The lattice offsets (B, K, 3), in `OFFSET_UNIT`s of that length.
    - The 6D rotation (B, 6) before Gram-Schmidt.
    """

    def __init__(self, backbone: str, *, pretrained: bool, side: int, control_points: int) -> None:
        super().__init__()
        config = timm.get_pretrained_cfg(backbone.removeprefix("timm/"))
        is_transformer = config is not None and config.fixed_input_size
        if is_transformer:
            self.backbone = Backbone(backbone, pretrained=pretrained, img_size=side, num_classes=0)
            self.neck = nn.Identity()
            width = self.backbone.model.num_features
        else:
            self.backbone = Backbone(
                backbone, pretrained=pretrained, features_only=True, out_indices=(-1,)
            )
            info = self.backbone.model.feature_info
            # The map is flattened, since averaging would lose where the fruit's parts are.
            self.neck = nn.Sequential(
                nn.Conv2d(info.channels()[-1], _NECK_CHANNELS, kernel_size=1),
                nn.BatchNorm2d(_NECK_CHANNELS),
                nn.ReLU(),
                nn.Flatten(),
            )
            map_side = math.ceil(side / info.reduction()[-1])
            width = _NECK_CHANNELS * map_side**2
        self.rotation = _head(width, out_features=6)
        self.translation = _head(width, out_features=3)
        self.deformation = _head(width, out_features=3 * control_points)

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.backbone(images)
        if isinstance(features, list):
            features = features[-1]
        features = self.neck(features)

        rotation_6d = self.rotation(features).float()
        x, y, z = self.translation(features).float().unbind(dim=1)
        x = _TRANSLATION_SCALE * x
        y = _TRANSLATION_SCALE * y
        z = DISTANCE * torch.exp(_TRANSLATION_SCALE * z.clamp(-_MAX_Z_OUTPUT, _MAX_Z_OUTPUT))
        translation = torch.stack([x, y, z], dim=1)
        offsets = self.deformation(features).float().unflatten(1, (-1, 3))
        return [rotation_from_6d(rotation_6d), translation, offsets, rotation_6d]


def _head(in_features: int, *, out_features: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(in_features, _HEAD_WIDTH), nn.GELU(), nn.Linear(_HEAD_WIDTH, out_features)
    )


class DirectRegressionTask:
    """Trains a `DirectRegressionNetwork` on crops of one category."""

    supports_cuda_graph = True

    def __init__(
        self, training_set: TrainingSet, *, backbone: str, pretrained: bool, side: int
    ) -> None:
        if len(training_set.categories) > 1:
            raise PlantPoseError(
                "The paper's method learns one category. Choose which.", parameters=["categories"]
            )
        (category,) = training_set.categories
        self.category = category
        self.source = Crops(training_set, side, negatives=False)
        self.network = DirectRegressionNetwork(
            backbone, pretrained=pretrained, side=side, control_points=category.space.lattice.count
        )
        indices = keypoints(category)
        self._keypoints = torch.tensor(category.mesh.vertices[indices] / category.length).float()
        self._keypoint_basis = torch.tensor(category.space.basis[indices]).float()
        self._mirror_order = _mirror_order(category)

    def losses(self, outputs: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        """The paper's squared errors of the 6D rotation, the offsets and projected keypoints."""
        R, t, offsets, rotation_6d = outputs
        # They are kept there, because a copy in every step would make the CPU wait for a GPU.
        self._keypoints = self._keypoints.to(R.device)
        self._keypoint_basis = self._keypoint_basis.to(R.device)
        self._mirror_order = self._mirror_order.to(R.device)

        true_R = batch["pose"][:, :, :3]
        true_t = batch["pose"][:, :, 3] / self.category.length
        true_offsets = self.true_offsets(batch) / self.category.length
        true_6d = true_R.transpose(1, 2).flatten(1)[:, :6]
        true_pixels = batch["focal"][:, None, None] * self._project(true_R, true_t, true_offsets)
        pixels = FOCAL * self._project(R, t, offsets * OFFSET_UNIT)

        rotation_loss = functional.mse_loss(rotation_6d, true_6d)
        deformation_loss = functional.mse_loss(offsets, true_offsets / OFFSET_UNIT)
        projection_loss = functional.mse_loss(pixels, true_pixels)
        return {
            "rotation": _ROTATION_WEIGHT * rotation_loss,
            "deformation": _DEFORMATION_WEIGHT * deformation_loss,
            "projection": _PROJECTION_WEIGHT * projection_loss,
        }

    def true_offsets(self, batch: Batch) -> Tensor:
        """The offsets (B, K, 3) in metres of the fruit as the crops show them, mirrored or not."""
        offsets = batch["offsets"]
        mirror_image = offsets[:, self._mirror_order] * batch["mirror_signs"][:, None]
        return torch.where(batch["mirrored"][:, None, None], mirror_image, offsets)

    def evaluate(
        self, outputs: list[Array], batch: Batch, index: int
    ) -> tuple[Array, dict[str, float]]:
        """Decode the heads' outputs, as prediction does, and compare the rotation."""
        R, t, offsets, _ = outputs
        estimate = decode(self.category, self.source.camera(batch, index), R, t, offsets)
        return self.source.evaluate(estimate, batch, index)

    def _project(self, R: Tensor, t: Tensor, offsets: Tensor) -> Tensor:
        """The keypoints (B, N, 2) at a focal length of 1. Lengths are in the category's length."""
        points = deform(self._keypoints, self._keypoint_basis, offsets)
        posed = points @ R.transpose(1, 2) + t[:, None]
        return posed[..., :2] / posed[..., 2:].clamp(min=_MIN_PROJECTED_DEPTH)


def _mirror_order(category: Category) -> Tensor:
    """The index (K,) of each control point's mirror image, or its own without a mirror plane."""
    lattice = category.space.lattice
    # The control points run along X first, so this grid's axes are Z, Y and X.
    grid = np.arange(lattice.count).reshape(lattice.size[::-1])
    axis = mirror_axis(category)
    if axis is not None:
        grid = np.flip(grid, axis=2 - axis)
    return torch.tensor(grid.flatten())
