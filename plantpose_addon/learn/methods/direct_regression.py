"""The paper's method: three heads that regress rotation, translation and lattice offsets."""

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.estimation import direct_regression
from ...core.shape.shape_space import deform
from ..batched import rotation_from_6d
from ..data.crops import Crops
from ..data.training_set import TrainingSet
from .networks import Backbone
from .task import Batch

_ROTATION, _DEFORMATION, _PROJECTION = 1.0, 0.25, 2.0


class DirectRegressionNetwork(nn.Module):
    """Gives a rotation matrix, a translation, offsets, and the 6D rotation before Gram-Schmidt."""

    def __init__(self, backbone: str, pretrained: bool, side: int, points: int) -> None:
        super().__init__()
        config = timm.get_pretrained_cfg(backbone.removeprefix("timm/"))
        transformer = config is not None and config.fixed_input_size
        options = (
            {"img_size": side, "num_classes": 0}
            if transformer
            else {"features_only": True, "out_indices": (-1,)}
        )
        self.backbone = Backbone(backbone, pretrained, **options)
        if transformer:
            self.neck, width = nn.Identity(), self.backbone.model.num_features
        else:
            # Averaging the map would lose where things are, which is the whole question.
            info = self.backbone.model.feature_info
            width = 64 * (-(-side // info.reduction()[-1])) ** 2
            reduce = nn.Conv2d(info.channels()[-1], 64, 1)
            self.neck = nn.Sequential(reduce, nn.BatchNorm2d(64), nn.ReLU(), nn.Flatten())
        self.rotation, self.translation, self.deformation = (
            nn.Sequential(nn.Linear(width, 256), nn.GELU(), nn.Linear(256, size))
            for size in (6, 3, 3 * points)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.backbone(images)
        features = self.neck(features[-1] if isinstance(features, list) else features)
        six, (x, y, z) = (
            self.rotation(features).float(),
            self.translation(features).float().unbind(1),
        )
        translation = torch.stack(
            [0.2 * x, 0.2 * y, direct_regression.DISTANCE * torch.exp(0.2 * z.clamp(-5, 5))], 1
        )
        offsets = self.deformation(features).float().unflatten(1, (-1, 3))
        return [rotation_from_6d(six), translation, offsets, six]


class DirectRegressionTask:
    graphable = True

    def __init__(self, corpus: TrainingSet, backbone: str, pretrained: bool, side: int) -> None:
        if len(corpus.categories) > 1:
            raise PlantPoseError(
                "The paper's method learns one category. Choose which.", parameters=["categories"]
            )
        self.source = Crops(corpus, side, negatives=False)
        self.category = category = corpus.categories[0]
        lattice = category.space.lattice
        self.network = DirectRegressionNetwork(backbone, pretrained, side, lattice.count)
        chosen = direct_regression.keypoints(category)
        self._points = torch.tensor(category.mesh.vertices[chosen] / category.length).float()
        self._basis = torch.tensor(category.space.basis[chosen]).float()
        axis = self.source.mirrors[0] or 0
        self._signs = torch.tensor(1 - 2 * np.eye(3)[axis]).float()
        order = np.arange(lattice.count).reshape(lattice.size[::-1])
        self._mirror_order = torch.tensor(np.flip(order, 2 - axis).ravel().copy())

    def losses(self, outputs: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        R, t, offsets, six = outputs
        length = self.category.length
        self._points, self._basis, self._signs, self._mirror_order = (
            x.to(R.device) for x in (self._points, self._basis, self._signs, self._mirror_order)
        )
        true_offsets = self.true_offsets(batch) / length
        true_R, true_t = batch["pose"][:, :, :3], batch["pose"][:, :, 3] / length
        seen = batch["focal"][:, None, None] * self._project(true_R, true_t, true_offsets)
        drawn = direct_regression.FOCAL * self._project(
            R, t, offsets * direct_regression.OFFSET_UNIT
        )
        return {
            "rotation": _ROTATION
            * functional.mse_loss(six, true_R.transpose(1, 2).flatten(1)[:, :6]),
            "deformation": _DEFORMATION
            * functional.mse_loss(offsets, true_offsets / direct_regression.OFFSET_UNIT),
            "projection": _PROJECTION * functional.mse_loss(drawn, seen),
        }

    def true_offsets(self, batch: Batch) -> Tensor:
        offsets = batch["offsets"]
        mirror_image = offsets[:, self._mirror_order] * self._signs
        return torch.where(batch["mirrored"][:, None, None], mirror_image, offsets)

    def _project(self, R: Tensor, t: Tensor, offsets: Tensor) -> Tensor:
        points = deform(self._points, self._basis, offsets)
        posed = points @ R.transpose(1, 2) + t[:, None]
        return posed[..., :2] / posed[..., 2:].clamp(min=0.1)

    def review(
        self, outputs: list[Array], batch: Batch, index: int
    ) -> tuple[Array, dict[str, float]]:
        crop = self.source.camera(float(batch["focal"][index]))
        return self.source.review(
            direct_regression.decode(self.category, crop, *outputs[:3]), batch, index
        )
