"""Checking a method's estimates as a whole, before any of them is scored."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import islice

import numpy as np

from ...core.arrays import Array
from ...core.geometry.transforms import transform
from ...formats.ground_truth import plausibility
from ...formats.ground_truth.frames import GroundTruthFrame
from ...formats.ground_truth.object_model import ObjectModel
from ...formats.ground_truth.truth import GroundTruth
from ...formats.results.rigid_model import AnyEstimate, Label, RigidModel, label_of

# A method's estimates in each frame, by the frame's index.
_Estimates = Mapping[int, Sequence[AnyEstimate]]

# So many stated shapes tell their unit, without every mesh being read.
_SHAPES_CHECKED = 25


def check_poses(
    estimates: _Estimates,
    models: Mapping[Label, ObjectModel | None],
    frames: Sequence[GroundTruthFrame],
    source: plausibility.Source,
) -> list[str]:
    """Refuse results in the wrong unit or axes, and return notes on the odd impossible pose.

    Any method fails now and then, and some then write a pose at or behind the camera.
    """
    everything = [estimate for in_frame in estimates.values() for estimate in in_frame]
    if not everything:
        return []
    positions = np.array([estimate.T_camera_fruit[:3, 3] for estimate in everything])
    positions = positions[positions.any(axis=1)]
    if len(positions):
        plausibility.check_distances(positions, source)

    depths = np.array([_centre(item, models[label_of(item)])[2] for item in everything])
    if 2 * np.count_nonzero(depths < 0) > len(depths):
        raise source.behind_camera(f"{np.count_nonzero(depths < 0):,} of {len(depths):,} poses")
    if ratios := _distance_ratios(estimates, frames):
        plausibility.check_against_truth(ratios, source)
    if behind := np.count_nonzero(depths <= 0):
        return [f"{behind} of its poses are not in front of the camera, and match nothing."]
    return []


def check_shapes(
    estimates: _Estimates,
    models: Mapping[Label, ObjectModel | None],
    with_model: Callable[[AnyEstimate], AnyEstimate],
    source: plausibility.Source,
) -> None:
    """Refuse stated sizes and meshes that are in the wrong unit."""
    everything = (estimate for in_frame in estimates.values() for estimate in in_frame)
    stated = (estimate for estimate in everything if _states_shape(estimate))
    ratios = []
    for estimate in islice(stated, _SHAPES_CHECKED):
        model = models[label_of(estimate)]
        if model is not None and model.length:
            ratios.append(float(with_model(estimate).shape().extent.max()) / model.length)
    if ratios:
        plausibility.check_sizes(ratios, source)


def check_truth_unit(estimates: _Estimates, truth: GroundTruth, method: str) -> None:
    """Refuse a truth in centimetres, as estimates whose unit is certain show it."""
    if truth.doubtful_unit is not None and (ratios := _distance_ratios(estimates, truth.frames)):
        plausibility.check_centimetres(ratios, truth.doubtful_unit, witness=method)


def evidence_notes(estimates: _Estimates) -> list[str]:
    """A note on the fruit whose depth, length, table or views could not be used, if any."""
    causes = Counter(
        estimate.note
        for in_frame in estimates.values()
        for estimate in in_frame
        if estimate.evidence_failed
    )
    if not causes:
        return []
    ((commonest, _),) = causes.most_common(1)
    return [
        f"The evidence for the size of {causes.total()} of its fruit failed, and they are scored "
        f"as the photo alone gave them. One cause: {commonest.rstrip('.')}."
    ]


def _states_shape(estimate: AnyEstimate) -> bool:
    rigid = estimate.category
    if not isinstance(rigid, RigidModel):
        return False
    return rigid.stated_size is not None or rigid.stated_mesh is not None


def _centre(estimate: AnyEstimate, model: ObjectModel | None) -> Array:
    """Where the object is (3,) in the camera's frame. A model's origin may lie far outside it."""
    rigid = estimate.category
    if model is None or not isinstance(rigid, RigidModel) or rigid.origin_is_box_centre:
        return estimate.T_camera_fruit[:3, 3]
    return transform(estimate.T_camera_fruit, model.centre)


def _distance_ratios(estimates: _Estimates, frames: Sequence[GroundTruthFrame]) -> list[float]:
    """Each estimate's distance, over that of the true object that lies most in its direction."""
    ratios = []
    for index, in_frame in estimates.items():
        true = np.array([item.T_camera_model[:3, 3] for item in frames[index].objects])
        true = true[true.any(axis=1)] if len(true) else true
        if not len(true):
            continue
        true_distances = np.linalg.norm(true, axis=1)
        for estimate in in_frame:
            position = estimate.T_camera_fruit[:3, 3]
            if position.any():
                nearest = np.argmax(true @ position / true_distances)
                ratios.append(float(np.linalg.norm(position) / true_distances[nearest]))
    return ratios
