"""Checking a method's estimates as a whole, before any of them is scored."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from ...core.arrays import Array
from ...core.geometry.transforms import transform
from ...formats.ground_truth import plausibility
from ...formats.ground_truth.frames import GroundTruthFrame
from ...formats.ground_truth.object_model import ObjectModel
from ...formats.results.rigid_model import AnyEstimate, Label, RigidModel, label_of

# A method's estimates in each frame, by the frame's index.
_Estimates = Mapping[int, Sequence[AnyEstimate]]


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
