"""Fitting one fruit to the depth and the outlines of the frames that show it."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.estimation.depth_fit import DepthFitter, MaskedView
from ...core.estimation.metric_scale import UnusableEvidence
from ...core.evaluation.drawn_masks import visible_masks
from ...core.geometry.transforms import from_Rt, invert, unit
from ...core.labelling.labels import FruitShape
from ...core.labelling.voting import FoundFruit, Vote
from ...formats.imaging.photos import Photo
from ..progress import Progress, Report
from .finder import Finder
from .footage import Footage, spread

MAX_VIEWS = 12


def fit_to_labels(
    shape: FruitShape, frames: Sequence[tuple[Photo, Array]], finder: Finder, report: Report
) -> tuple[FruitShape, Array]:
    """A better shape for photos with the fruit's `T_camera_fruit`, and its `T_old_new` (4, 4)."""
    views = []
    for done, (photo, T_camera_fruit) in enumerate(frames, start=1):
        # The joint fit takes about as long as all of these.
        report(Progress(done, 2 * len(frames)))
        seen = finder.at_label(photo, shape.mesh().moved(T_camera_fruit), shape.category.name)
        mask = None if seen is None else seen.mask
        if mask is not None or photo.depth is not None:
            views.append(MaskedView(photo.camera, photo.depth, mask, T_camera_fruit))
    if not views:
        raise _no_outline(shape)
    fitted = DepthFitter(shape.category).fuse(shape.at(np.eye(4)), views)
    return FruitShape.of(fitted), fitted.T_camera_fruit


def fit_to_finds(
    found: FoundFruit, T_world_cameras: Mapping[int, Array], footage: Footage
) -> tuple[FruitShape, Array]:
    """A still fruit's shape and its `T_world_fruit` (4, 4), from the model's finds of it.

    Where no fit explains the views, it is their mean.
    """
    vote = found.vote()
    start = _mean_shape(vote).at(vote.T_world_fruit)
    masks = {find.frame: find.estimate.mask for find in found.finds}
    frames = [frame for frame in sorted(masks) if frame in T_world_cameras]
    views = [
        MaskedView(photo.camera, photo.depth, masks[frame], invert(T_world_cameras[frame]))
        for frame in spread(frames, MAX_VIEWS)
        if (photo := footage.photo(frame)) is not None
    ]
    try:
        fitted = DepthFitter(start.category).fuse(start, views) if views else start
    except UnusableEvidence:
        fitted = start
    return FruitShape.of(fitted), fitted.T_camera_fruit


def snap_to_outline(
    shape: FruitShape, T_camera_fruit: Array, photo: Photo, finder: Finder
) -> tuple[Array, float]:
    """The pose near this one at which a shape fills the model's mask, and the IoU of the two."""
    posed = shape.mesh().moved(T_camera_fruit)
    seen = finder.at_label(photo, posed, shape.category.name)
    if seen is None or seen.mask is None:
        raise _no_outline(shape)
    # The fit needs a near start, which the model's own estimate gives for the position.
    centre = seen.mesh().surface_centre()
    distance = np.linalg.norm(centre) * _radius(shape) / _radius(FruitShape.of(seen))
    start = from_Rt(t=unit(centre) * distance - posed.surface_centre()) @ T_camera_fruit

    view = MaskedView(photo.camera, None, seen.mask, np.eye(4))
    fitted = DepthFitter(shape.category).fuse(shape.at(start), [view], freedom=0)
    (drawn,) = visible_masks([shape.mesh().moved(fitted.T_camera_fruit)], photo.camera)
    shared = np.count_nonzero(drawn.full() & seen.mask.full())
    return fitted.T_camera_fruit, shared / (drawn.area + seen.mask.area - shared)


def _mean_shape(vote: Vote) -> FruitShape:
    """That of the agreeing finds, each at the size that the voted position gives it."""
    category = vote.agreeing[0].estimate.category
    finds = [find for find in vote.agreeing if find.estimate.category is category]
    scales = []
    for find in finds:
        distance = np.linalg.norm(vote.T_world_fruit[:3, 3] - find.T_world_camera[:3, 3])
        scales.append(find.estimate.scale * distance / np.linalg.norm(find.estimate.position))
    offsets = np.mean([find.estimate.offsets for find in finds], axis=0)
    return FruitShape(category, offsets, np.median(scales, axis=0))


def _radius(shape: FruitShape) -> float:
    return float(np.linalg.norm(shape.mesh().extent))


def _no_outline(shape: FruitShape) -> PlantPoseError:
    return PlantPoseError(
        f"Without depth the model must see the {shape.category.name}'s outline, and it sees none "
        "there. Move the fruit nearer to it, or choose a model that knows this kind.",
        parameters=["model"],
    )
