"""The detector, in which every cell that lies on a fruit votes for that fruit's box."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...core.arrays import Array
from ...core.display.drawing import draw_boxes
from ...core.estimation.detection import Detection, box_iou
from ...core.estimation.votes import STRIDE, boxes_from_votes
from ..data.mixed_windows import MixedWindows
from ..data.source import Batch, srgb_image
from ..data.training_set import NO_CATEGORY, UNKNOWN_CLASS, TrainingSet
from ..data.windows import Window, WindowSettings
from .networks import FeaturePyramid, conv_block

# The channels of a frame's feature pyramid, at the strides 32, 16 and 8.
PYRAMID_WIDTHS = (96, 80, 48)

_WINDOWS = WindowSettings(
    frame_share=1 / 2, crop_share_range=(0.75, 1.2), aim_probability=0.5, mirror=True
)
_MAX_MOSAIC_ROWS = 3
_MAX_MOSAIC_COLUMNS = 4
_BOX_SIDES = 4
_DISTANCE_UNIT_PX = 48
# Most cells are background.
_INITIAL_LOGIT = -3.0

_PRESENCE_WEIGHT = 12
_NAMING_WEIGHT = 0.5
# A fruit of fewer cells than this counts as if it had the geometric mean of the two numbers.
_SMALL_FRUIT_CELLS = 25
# It keeps the logarithm of a poor box's IoU from growing without bound.
_IOU_EPSILON = 0.05
# A cell votes if fruit cover more than the first share of it, and is all fruit from the second.
_MIN_VOTING_COVERAGE = 0.25
_FULL_COVERAGE = 0.5
_MIN_DISTANCE_PX = 0.5
# In a photo of a known kind, at least this share of the cells is taken to lie on that kind.
_MIN_KIND_SHARE = 0.05
_KIND_WEIGHT = 0.5
_CONFUSION_WEIGHT = 3
# The score from which validation counts a box, and the IoU from which that box is right.
_MIN_SCORE = 0.5
_MATCH_IOU = 0.5
# The background's pixels are spread over this many ids that no fruit has.
_SPARE_IDS = 256


class DetectorNetwork(nn.Module):
    """For images (B, 3, H, W), it gives two maps of cells at stride 8.

    They are a logit (B, C, h, w) for each category against the background, and the distances
    (B, 4, h, w) in pixels from the cell's centre to the left, top, right and bottom of its fruit's
    box.
    """

    def __init__(self, backbone: str, *, pretrained: bool, category_count: int) -> None:
        super().__init__()
        self.pyramid = FeaturePyramid(backbone, pretrained=pretrained, widths=PYRAMID_WIDTHS)
        width = PYRAMID_WIDTHS[-1]
        self.head = nn.Sequential(
            conv_block(width, width), nn.Conv2d(width, category_count + _BOX_SIDES, kernel_size=1)
        )
        initial_logit = _INITIAL_LOGIT - math.log(category_count)
        nn.init.constant_(self.head[-1].bias[:category_count], initial_logit)

    def forward(self, images: Tensor) -> list[Tensor]:
        # On lone windows the network comes to rely on their padding, and then sees fruit all over
        # the leaves of a whole photo.
        rows, columns = _mosaic_grid(len(images)) if self.training else (1, 1)
        finest = self.pyramid(_mosaics(images, rows, columns))[-1]
        votes = _windows_of(self.head(finest).float(), rows, columns)
        logits = votes[:, :-_BOX_SIDES]
        distances = _DISTANCE_UNIT_PX * functional.softplus(votes[:, -_BOX_SIDES:])
        return [logits, distances]


def _mosaic_grid(window_count: int) -> tuple[int, int]:
    """The rows and columns of the largest mosaics that leave no window over."""
    columns = _largest_divisor(window_count, up_to=_MAX_MOSAIC_COLUMNS)
    return _largest_divisor(window_count // columns, up_to=_MAX_MOSAIC_ROWS), columns


def _largest_divisor(number: int, *, up_to: int) -> int:
    return max(divisor for divisor in range(1, up_to + 1) if number % divisor == 0)


def _mosaics(windows: Tensor, rows: int, columns: int) -> Tensor:
    """Windows (rows * columns * B, C, S, S), joined in grids (B, C, rows * S, columns * S)."""
    if rows == columns == 1:
        return windows
    strips = torch.cat(windows.chunk(columns), dim=3)
    return torch.cat(strips.chunk(rows), dim=2)


def _windows_of(mosaics: Tensor, rows: int, columns: int) -> Tensor:
    """The inverse of `_mosaics`, for maps of any stride."""
    if rows == columns == 1:
        return mosaics
    strips = torch.cat(mosaics.chunk(rows, dim=2))
    return torch.cat(strips.chunk(columns, dim=3))


class DetectorTask:
    """Trains a `DetectorNetwork` on windows of frames, crops and real photos."""

    supports_cuda_graph = True

    def __init__(
        self, training_set: TrainingSet, *, backbone: str, pretrained: bool, side: int
    ) -> None:
        self.source = MixedWindows(training_set, side, label=_label, settings=_WINDOWS)
        self.network = DetectorNetwork(
            backbone, pretrained=pretrained, category_count=len(training_set.category_names)
        )

    def losses(self, outputs: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        """Whether each cell lies on any fruit and, for those that do, on which and in what box."""
        logits, distances = outputs
        category_count = logits.shape[1]
        targets = cell_targets(batch["segmentation"], category_count)
        intersection = _box_area(torch.minimum(distances, targets.distances))
        union = _box_area(distances) + _box_area(targets.distances) - intersection
        iou = intersection / union
        has_photos = bool(self.source.training_set.photo_sets)
        on_fruit = targets.scores.amax(dim=1)
        cell_weight = (targets.weight * math.sqrt(_SMALL_FRUIT_CELLS)).clamp(min=1)
        judged = logits
        if has_photos:
            cell_weight = cell_weight * _known_cells(batch, on_fruit)
            # A kind that may show unmarked counts for less where no fruit is marked.
            judged = logits + batch["absence"].log()[:, :, None, None] * (1 - on_fruit[:, None])
        cell_loss = functional.binary_cross_entropy_with_logits(
            judged.logsumexp(dim=1), on_fruit, cell_weight
        )
        name_losses = -(targets.scores * logits.log_softmax(dim=1)).sum(dim=1)
        box_losses = -torch.log(iou + _IOU_EPSILON)
        vote_weight = targets.weight / targets.weight.sum().clamp(min=1)
        losses = {
            "cells": _PRESENCE_WEIGHT * cell_loss,
            "names": _NAMING_WEIGHT * (vote_weight * name_losses).sum(),
            "boxes": (vote_weight * box_losses).sum(),
        }
        if has_photos:
            losses["kinds"] = _KIND_WEIGHT * _kind_loss(logits, batch["only_kind"])
        return losses

    def evaluate(
        self, outputs: list[Array], batch: Batch, index: int
    ) -> tuple[Array, dict[str, float]]:
        """Draw the boxes, and compare the cells that are taken for fruit with the true ones."""
        logits, distances = outputs
        names = self.source.training_set.category_names
        detections = boxes_from_votes(logits, distances, names)
        boxes = [detection.box for detection in detections]
        targets = cell_targets(batch["segmentation"][index, None], len(names))
        predicted = logits > 0
        true = targets.scores[0].numpy() > 0.5
        errors = {}
        if true.any():
            errors["cell_iou"] = float((predicted & true).sum() / (predicted | true).sum())
        if true.any() and batch["is_real"][index]:
            sure = [detection for detection in detections if detection.score >= _MIN_SCORE]
            errors["photo_f1"] = _f1_score(sure, batch["segmentation"][index], names)
        return draw_boxes(srgb_image(batch, index), boxes), errors


class CellTargets(NamedTuple):
    """What the detector should give for each cell.

    `scores` (B, C, h, w) run from 0 to 1, and `distances` (B, 4, h, w) are as the network's.
    `weight` (B, h, w) is 0 for a cell that does not vote, and its squares sum to 1 over a fruit.
    """

    scores: Tensor
    distances: Tensor
    weight: Tensor


def cell_targets(segmentation: Tensor, category_count: int) -> CellTargets:
    """The targets for integers (B, 2, S, S) that hold each pixel's instance id and class id.

    Both count from 1, and are 0 on the background.
    """
    device = segmentation.device
    side = segmentation.shape[-1]
    instance_ids, class_ids = segmentation.long().split(1, dim=1)
    is_class = class_ids == torch.arange(1, category_count + 1, device=device).view(-1, 1, 1)
    coverage = functional.avg_pool2d(is_class.float(), STRIDE)
    cell_ids = _cell_instance_ids(instance_ids, coverage)

    boxes = _signed_boxes(instance_ids)
    cell_boxes = boxes.gather(2, cell_ids[:, None].expand(-1, _BOX_SIDES, -1))
    distances = _signed_centres(side // STRIDE, STRIDE, device) - cell_boxes

    cells_per_instance = torch.zeros_like(boxes[:, 0])
    cells_per_instance.scatter_add_(1, cell_ids, torch.ones_like(distances[:, 0]))
    weight = (cell_ids > 0) / cells_per_instance.gather(1, cell_ids).sqrt()

    map_shape = coverage.shape[2:]
    return CellTargets(
        scores=(coverage / _FULL_COVERAGE).clamp(max=1),
        distances=distances.clamp(min=_MIN_DISTANCE_PX).unflatten(2, map_shape),
        weight=weight.unflatten(1, map_shape),
    )


def _known_cells(batch: Batch, on_fruit: Tensor) -> Tensor:
    """How far the labels vouch for whether each cell (B, h, w) is `on_fruit`, from 0 to 1."""
    is_unknown = batch["segmentation"][:, 1:] == UNKNOWN_CLASS
    known_share = 1 - functional.avg_pool2d(is_unknown.float(), STRIDE)[:, 0]
    return torch.maximum(on_fruit, known_share)


def _kind_loss(logits: Tensor, only_kind: Tensor) -> Tensor:
    """The loss of windows of which only the kind is known. It never lowers that kind's logits.

    The cells that look most like the kind are taught to be it. Any other cell that is taken for
    fruit is taught which kind it is, and the rest are left alone.
    """
    logits = logits.flatten(2)
    # NumPy 1 makes 32-bit integers on Windows, which are no targets for torch.
    kind = only_kind.long().clamp(min=0)[:, None].expand(-1, logits.shape[2])
    own_logits = logits.gather(1, kind[:, None])[:, 0]
    surest = own_logits.topk(max(1, round(_MIN_KIND_SHARE * kind.shape[1]))).values
    presence = functional.softplus(-surest).mean(dim=1)
    fruitness = logits.detach().amax(dim=1).sigmoid()
    confusion = (fruitness * functional.cross_entropy(logits, kind, reduction="none")).mean(dim=1)
    return ((presence + _CONFUSION_WEIGHT * confusion) * (only_kind != NO_CATEGORY)).mean()


def _f1_score(detections: list[Detection], segmentation: Tensor, names: list[str]) -> float:
    """The harmonic mean of recall and precision in one window, whose labels are (2, S, S)."""
    instance_ids, class_ids = segmentation.long()
    ids = instance_ids[instance_ids > 0].unique()
    signed_boxes = _signed_boxes(instance_ids[None, None])[0, :, ids]
    true_boxes = signed_boxes.T.numpy() * (1, 1, -1, -1)
    true_names = np.array([names[class_ids[instance_ids == value][0] - 1] for value in ids])
    is_free = np.ones(len(ids), bool)
    for detection in detections:
        iou = box_iou(detection.box[None], true_boxes)[0]
        iou *= is_free & (true_names == detection.category)
        if iou.max() >= _MATCH_IOU:
            is_free[iou.argmax()] = False
    return 2 * int((~is_free).sum()) / (len(ids) + len(detections))


def _label(window: Window) -> dict[str, Array]:
    """The window's `segmentation` (2, S, S), as `cell_targets` takes it."""
    segmentation = np.zeros((2, window.side, window.side), np.int32)
    for instance_id, fruit in enumerate(window.fruit, start=1):
        class_id = 1 + fruit.category_index
        segmentation[:, fruit.mask] = [[instance_id], [class_id]]
    return {"segmentation": segmentation}


def _cell_instance_ids(instance_ids: Tensor, coverage: Tensor) -> Tensor:
    """The fruit (B, h * w) that each cell votes for, or 0. The one at its centre goes first."""
    at_centre = instance_ids[..., STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]
    anywhere = functional.max_pool2d(instance_ids.float(), STRIDE).long()
    cell_ids = torch.where(at_centre > 0, at_centre, anywhere)
    votes = coverage.sum(dim=1, keepdim=True) > _MIN_VOTING_COVERAGE
    return (cell_ids * votes).flatten(1)


def _signed_centres(count: int, stride: int, device: torch.device) -> Tensor:
    """The centres of a square grid's cells in pixels, as (x, y, -x, -y) of shape (4, count²).

    With these signs, one minimum gives all four sides of a box.
    """
    centres = (torch.arange(count, device=device) + 0.5) * stride
    x, y = torch.meshgrid(centres, centres, indexing="xy")
    return torch.stack([x, y, -x, -y]).flatten(1)


def _signed_boxes(instance_ids: Tensor) -> Tensor:
    """The box (left, top, -right, -bottom) of each instance id, along the last of (B, 4, N).

    There is room for as many fruit as a window has pixels.
    """
    count = len(instance_ids)
    side = instance_ids.shape[-1]
    device = instance_ids.device
    centres = _signed_centres(side, stride=1, device=device).expand(count, _BOX_SIDES, -1)
    pixel_ids = instance_ids.flatten(2).expand(-1, _BOX_SIDES, -1)
    # The background is sent to many spare ids, since a GPU's writes to one place wait in turn.
    first_spare_id = side * side + 1
    spare_ids = first_spare_id + torch.arange(side * side, device=device) % _SPARE_IDS
    pixel_ids = torch.where(pixel_ids > 0, pixel_ids, spare_ids)
    boxes = centres.new_full((count, _BOX_SIDES, first_spare_id + _SPARE_IDS), side)
    return boxes.scatter_reduce_(2, pixel_ids, centres - 0.5, reduce="amin")


def _box_area(distances: Tensor) -> Tensor:
    left, top, right, bottom = distances.unbind(dim=1)
    return (left + right) * (top + bottom)
