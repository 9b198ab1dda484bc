"""Crops aimed at each fruit, with their dense labels: cut once, then augmented on the device."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from ...core.arrays import Array
from ...core.display.drawing import BLUE, draw_fruit
from ...core.errors import PlantPoseError
from ...core.estimation.estimate import Estimate
from ...core.geometry.camera import Camera, aim
from ...core.geometry.crop import GREY, MARGIN, warp, warp_points
from ...core.geometry.raster import interpolate, rasterise
from ...core.geometry.transforms import from_Rt, invert, transform
from ...core.shape.symmetry import facing_rotation, mirror_axis, rotated_offsets, rotation_error
from ...core.synthesis.camera_sampling import CROP_MARGIN
from ...formats.dataset import Instance, Sample
from ..batched import Sampler, pixel_rays, rotation, unit
from ..methods.task import Batch, picture
from .augment import photometric, replace_background
from .parallel import in_parallel
from .training_set import TrainingSet

MIN_VISIBLE = 0.25
_MIN_PIXELS = 30
_PLANES = 8


class Crops:
    """Planes of a crop: sRGB, the visible mask, the whole mask, and base-mesh coordinates.

    A crop whose category is -1 shows no fruit of the model in its middle. With `depth`, the
    image also has each pixel's point, and the fruit comes at many sizes.
    """

    def __init__(
        self, corpus: TrainingSet, side: int, negatives: bool, depth: bool = False
    ) -> None:
        self.corpus, self.side, self._depth = corpus, side, depth
        self.items: list[tuple[Sample, Instance | None, bool]] = []
        for sample, is_crop in zip(corpus.samples, corpus.from_crops, strict=True):
            if is_crop and sample.target is None and negatives:
                self.items.append((sample, None, True))
            for instance in sample.instances:
                info = instance.info
                usable = info.visib_fract >= MIN_VISIBLE and info.px_count_visib >= _MIN_PIXELS
                wanted = negatives or corpus.index_of(instance.category) >= 0
                if usable and wanted and (not is_crop or instance.obj_id == sample.target):
                    self.items.append((sample, instance, is_crop))
        if not any(i and corpus.index_of(i.category) >= 0 for _, i, _ in self.items):
            raise PlantPoseError("The datasets show no fruit large and clear enough to train on.")
        self.held_out = np.array([sample.held_out for sample, _, _ in self.items])
        self.mirrors = [mirror_axis(category) for category in corpus.categories]
        self._signs = torch.tensor(
            [[1.0 - 2 * (axis == flipped) for axis in range(3)] for flipped in [*self.mirrors, 0]]
        )
        self._grey = torch.tensor(GREY).view(3, 1, 1) / 255
        self.control_points = max(category.space.lattice.count for category in corpus.categories)
        self._record = np.dtype(
            [
                ("planes", np.uint8, (_PLANES, side, side)),
                ("category", np.int64),
                ("focal", np.float32),
                ("pose", np.float32, (3, 4)),
                ("offsets", np.float32, (self.control_points, 3)),
                ("ranges", np.float32, (1, side * depth, side)),
            ]
        )
        self._path = Path()

    def prepare(self, path: Path, tick: Callable[[int, int], None]) -> None:
        """Cut all crops into the file `path`, unless it has them."""
        self._path = path
        if path.exists():
            return
        partial = path.with_suffix(".part")
        with partial.open("wb") as file:
            for index, record in enumerate(in_parallel(self._cut, len(self.items))):
                file.write(record.tobytes())
                tick(index + 1, len(self.items))
        partial.replace(path)

    def load(self, indices: Array, rng: np.random.Generator | None) -> Batch:
        records = np.memmap(self._path, self._record, "r")[indices]
        return {name: torch.from_numpy(records[name].copy()) for name in self._record.names or ()}

    def _cut(self, index: int) -> Array:
        sample, instance, is_crop = self.items[index]
        record: Array = np.zeros((), self._record)
        camera = sample.camera
        if is_crop or instance is None:
            crop, R = camera.resized(self.side, self.side), np.eye(3)
        else:
            box = camera.box(instance.shape().moved(instance.T_camera_fruit).vertices)
            crop, R = aim(camera, box, self.side, CROP_MARGIN)
        planes = record["planes"]
        planes[:3] = warp(Image.fromarray(sample.photo()), camera, crop, R).transpose(2, 0, 1)
        record["category"] = self.corpus.index_of(instance.category) if instance else -1
        record["focal"] = crop.fx / (self.side / 2)
        if self._depth:
            record["ranges"] = np.linalg.norm(warp_points(sample.depth(), camera, crop, R), axis=2)
        if instance is None or record["category"] < 0:
            return record
        category = instance.category
        T = from_Rt(R.T) @ instance.T_camera_fruit
        turn = facing_rotation(category, T)
        record["pose"] = (T @ turn)[:3]
        record["offsets"][: len(instance.offsets)] = rotated_offsets(
            category, instance.offsets, turn
        )
        posed = instance.shape().moved(T)
        patch = rasterise(posed, crop)
        # Each axis of the base mesh's box runs from 0 to 1.
        coordinates = transform(invert(turn), category.mesh.vertices) / category.mesh.extent + 0.5
        dense = patch.in_frame(interpolate(coordinates, posed, crop, patch), crop)
        planes[4] = 255 * patch.in_frame(patch.mask, crop)
        hidden = sample.mask(instance, visible=False) & ~sample.mask(instance)
        shown = warp(Image.fromarray(~hidden * np.uint8(255)), camera, crop, R) > 127
        planes[3] = planes[4] * shown
        planes[5:] = np.rint(255 * dense.clip(0, 1)).transpose(2, 0, 1)
        return record

    def view(self, batch: Batch, augment: bool) -> Batch:
        """Crops as the network gets them, through a camera that is turned, zoomed or mirrored.

        Turning the camera is exact: the pose turns with it. `mirrored` marks the crops whose
        offsets the caller must mirror, if it needs them, and `mirror` has the signs that do so.
        """
        planes, category = batch["planes"].float() / 255, batch["category"]
        count, device = len(planes), planes.device
        dice = Sampler(count, device)
        zoom = torch.full((count,), CROP_MARGIN / MARGIN, device=device)
        aside, roll = torch.zeros(2, count, 3, device=device)
        mirrored = torch.zeros(count, dtype=torch.bool, device=device)
        self._signs, self._grey = self._signs.to(device), self._grey.to(device)
        mirror = self._signs[category]
        if augment:
            zoom = zoom * torch.exp(0.1 * torch.randn_like(zoom).clamp(-2.5, 2))
            aside[:, :2] = 0.06 * torch.randn_like(aside[:, :2]) / batch["focal"][:, None]
            # Most photos are upright, and knowing where down is settles the tilt of a lying fruit.
            roll[:, 2] = dice.uniform(-1, 1) * torch.where(dice.chance(0.35), np.pi, 0.3)
            mirrored = dice.chance(0.5) & (mirror.prod(dim=1) < 0)
        R = rotation(aside) @ rotation(roll)
        R[:, :, 0] *= 1 - 2 * mirrored[:, None]
        signs = torch.where(mirrored[:, None], mirror, 1.0)
        focal = batch["focal"] * zoom

        pixels = pixel_rays(self.side, device).view(self.side, self.side, 3)
        H = R * torch.stack([1 / focal, 1 / focal, torch.ones_like(focal)], 1)[:, None]
        rays = (pixels.view(-1, 3) @ H.transpose(1, 2)).view(count, self.side, self.side, 3)
        grid = rays[..., :2] * (batch["focal"].view(-1, 1, 1, 1) / rays[..., 2:])
        image = functional.grid_sample(
            planes[:, :3], grid, padding_mode="reflection", align_corners=False
        )
        labels = functional.grid_sample(planes[:, 3:], grid, align_corners=False)
        visible, whole = labels[:, :1], labels[:, 1:2]
        if augment:
            image = photometric(replace_background(image, visible, category >= 0))
            # The photo's edge cuts through some crops.
            normal = unit(dice.normal(1, 2))
            reach = (pixels[..., :2] @ normal.T).permute(2, 0, 1)[:, None]
            outside = (reach > dice.uniform(0.2, 1.0, 1, 1, 1)) & dice.chance(0.2, 1, 1, 1)
            image = torch.where(outside, self._grey, image)
            visible = visible * ~outside
        pose = R.transpose(1, 2) @ batch["pose"]
        pose[:, :, :3] *= signs[:, None]
        if self._depth:
            # Scaling about the camera changes the size and leaves the picture.
            size = (
                dice.uniform(0.65, 1.25, 1, 1, 1)
                if augment
                else torch.ones_like(image[:, :1, :1, :1])
            )
            ranges = functional.grid_sample(batch["ranges"], grid, "nearest", align_corners=False)
            bearings = functional.normalize((rays @ R[:, None]).permute(0, 3, 1, 2), dim=1)
            image = torch.cat([image, bearings * ranges * size], dim=1)
            pose[:, :, 3] *= size.view(-1, 1)
        return batch | {
            "image": image,
            "masks": torch.cat([visible, whole], dim=1),
            # Times the whole mask, so that averaging over pixels stays right at the outline.
            "coordinates": (2 * labels[:, 2:] - whole) * signs[..., None, None],
            "pose": pose,
            "focal": focal,
            "mirror": mirror,
            "mirrored": mirrored,
        }

    def camera(self, focal: float) -> Camera:
        return Camera.centred(focal * self.side / 2, self.side, self.side)

    def review(
        self, estimate: Estimate | None, batch: Batch, index: int
    ) -> tuple[Array, dict[str, float]]:
        """A validation crop with its estimate drawn on it, and that estimate's error."""
        image = picture(batch, index)
        if batch["category"][index] < 0:
            return image, {}
        if estimate is None:
            return image, {"rotation_deg": 180.0}
        truth = np.vstack([batch["pose"][index].numpy(), [0, 0, 0, 1]])
        error = rotation_error(estimate.category, estimate.T_camera_fruit, truth)
        camera = self.camera(float(batch["focal"][index]))
        overlay = draw_fruit(image, camera, estimate.shape(), estimate.T_camera_fruit, BLUE)
        return overlay, {"rotation_deg": float(np.degrees(error))}
