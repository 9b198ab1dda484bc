"""The edits that a person asks for in one frame, whose `index` each of them takes."""

from dataclasses import replace

import numpy as np

from ...core.alignment.depth_icp import snap
from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.estimation.estimate import Estimate
from ...core.geometry.transforms import from_Rt
from ...core.labelling.depth_check import DepthCheck
from ...core.labelling.doubts import doubt_of, is_same_place
from ...core.labelling.labels import FruitShape, PoseLabel
from ...core.shape.category import Category
from ...core.shape.symmetry import flip_transform
from ...formats.ground_truth.annotations import Annotations
from ...formats.imaging.photos import Photo
from ..align.scan_files import AlignedScan
from ..progress import Report, silent
from . import shape_fit
from .finder import Finder
from .footage import spread

# Without depth, a new scan is placed this many of its lengths from the camera.
_DEFAULT_DISTANCE = 3


def add_scan(annotations: Annotations, index: int, scan: AlignedScan) -> int:
    """Add a scan to the annotations and, unplaced, to the frame. Returns its number."""
    number = annotations.add_scan(scan.name, scan.mesh, scan.alignment)
    put_in(annotations, index, number)
    return number


def add_found(
    annotations: Annotations, index: int, box: Array, *, category: Category | None, finder: Finder
) -> int:
    """Add the fruit in a box (4,) of the photo, or at one that has no size. Returns its number."""
    photo = annotations.photo(index)
    if np.array_equal(box[:2], box[2:]):
        estimate = finder.at_pixel(photo, box[:2], category)
    else:
        estimate = finder.in_box(photo, box, category)
    if taken := fruit_at(annotations, index, estimate.T_camera_fruit, estimate.category):
        raise PlantPoseError(f"What was found there is labelled already, as fruit {taken[0]}.")
    number = annotations.add_fitted(FruitShape.of(estimate))
    annotations.set_label(index, number, _requested(estimate.T_camera_fruit, doubt_of(estimate)))
    return number


def put_in(annotations: Annotations, index: int, number: int) -> None:
    """Put a fruit into the frame as a draft: where the nearest frame has it, or in the middle."""
    labels = annotations.labels_of(number)
    placed = [other for other, label in labels.items() if label.provenance != "unplaced"]
    if placed:
        nearest = min(placed, key=lambda other: abs(other - index))
        label = PoseLabel(labels[nearest].T_camera_fruit, "carried")
    else:
        T = _pose_in_view(annotations.photo(index), annotations.category_of(number))
        label = PoseLabel(T, "unplaced")
    annotations.set_label(index, number, label)


def take_out(annotations: Annotations, index: int, number: int) -> None:
    """Take a fruit out of this frame alone."""
    labels = annotations.labels(index)
    annotations.set_labels(index, {other: labels[other] for other in labels if other != number})


def place_by_prediction(annotations: Annotations, index: int, number: int, finder: Finder) -> None:
    """Put a fruit at the best estimate that no other one lies on."""
    category = annotations.category_of(number)
    for estimate in finder.predictor(category.name)(annotations.photo(index)):
        T = _pose_at_true_size(annotations, number, estimate)
        if not set(fruit_at(annotations, index, T, category)) - {number}:
            annotations.set_label(index, number, _requested(T, doubt_of(estimate)))
            return
    raise PlantPoseError(f"No {category.name} was found here. Place it by points or by hand.")


def snap_to_photo(annotations: Annotations, index: int, number: int, finder: Finder) -> str:
    """Fit a fruit's pose to the depth or, without any, to its outline. Returns a message."""
    label = _label_of(annotations, index, number)
    photo = annotations.photo(index)
    if photo.depth is None:
        shape = annotations.shape(number)
        T, iou = shape_fit.snap_to_outline(shape, label.T_camera_fruit, photo, finder)
        message = f"The fruit and its outline overlap by {iou:.0%}"
    else:
        model = annotations.model(number)
        T, inlier_share = snap(model, label.T_camera_fruit, photo.camera, photo.depth)
        if annotations.fruit(number).is_fitted and annotations.category_of(number).is_axial:
            # Depth tells a round fruit's stem less well than whoever placed it.
            T = from_Rt(label.T_camera_fruit[:3, :3], T[:3, 3])
            T[:3, 3] += DepthCheck(model).shift(T, photo.camera, photo.depth)
        message = f"{inlier_share:.0%} of the fruit's pixels agree with the depth"
    annotations.set_label(index, number, PoseLabel(T) if label.is_human else _requested(T))
    return message


def flip(annotations: Annotations, index: int, number: int) -> None:
    """Swap a fruit's two ends."""
    label = _label_of(annotations, index, number)
    T = label.T_camera_fruit @ flip_transform(annotations.category_of(number))
    is_unplaced = label.provenance == "unplaced"
    annotations.set_label(index, number, PoseLabel(T, "unplaced" if is_unplaced else "placed"))


def fit_to_frames(
    annotations: Annotations, number: int, finder: Finder, report: Report = silent
) -> int:
    """Fit a fruit's pose and shape to its frames together, and return how many were used.

    Its labels all move by the same step in the fruit's own frame.
    """
    if not annotations.fruit(number).is_fitted:
        raise PlantPoseError("A scan keeps its shape. Snap fits its pose.")
    labels = annotations.labels_of(number)
    placed = [index for index, label in labels.items() if not label.is_draft]
    sound = [index for index in placed if not labels[index].is_doubtful] or placed
    if not sound:
        raise PlantPoseError("Place the fruit first.")
    frames = [
        (annotations.photo(index), labels[index].T_camera_fruit)
        for index in spread(sound, shape_fit.MAX_VIEWS)
    ]
    fitted, T_old_new = shape_fit.fit_to_labels(annotations.shape(number), frames, finder, report)
    annotations.reshape(number, fitted, is_sculpted=False)
    for index, label in labels.items():
        moved = replace(label, T_camera_fruit=label.T_camera_fruit @ T_old_new)
        annotations.set_label(index, number, moved)
    return len(frames)


def fruit_at(annotations: Annotations, index: int, T: Array, category: Category) -> list[int]:
    """The numbers of the fruit that are labelled where one of this category has the pose `T`."""
    thickness = category.mesh.extent.min()
    has_depth = annotations.frames[index].depth is not None
    return [
        number
        for number, label in annotations.labels(index).items()
        if not label.is_draft
        and is_same_place(T, label.T_camera_fruit, thickness=thickness, has_depth=has_depth)
    ]


def _label_of(annotations: Annotations, index: int, number: int) -> PoseLabel:
    label = annotations.labels(index).get(number)
    if label is None:
        raise PlantPoseError("Select a fruit in this frame first.")
    return label


def _requested(T_camera_fruit: Array, doubt: float = 0.0) -> PoseLabel:
    return PoseLabel(T_camera_fruit, "model", doubt, is_requested=True)


def _pose_in_view(photo: Photo, category: Category) -> Array:
    """The pose in the photo's centre, at the median depth of the middle third of its rows."""
    distance = _DEFAULT_DISTANCE * category.length
    if photo.depth is not None:
        middle = photo.depth[len(photo.depth) // 3 : -len(photo.depth) // 3]
        if middle.any():
            distance = float(np.median(middle[middle > 0]))
    return from_Rt(t=(0, 0, distance))


def _pose_at_true_size(annotations: Annotations, number: int, estimate: Estimate) -> Array:
    """An estimate's pose. Without depth, the fruit's own length gives its distance."""
    if estimate.size_is_assumed:
        factor = annotations.model(number).extent.max() / estimate.shape().extent.max()
        estimate = estimate.rescaled_along_ray(factor, "length")
    return estimate.T_camera_fruit
