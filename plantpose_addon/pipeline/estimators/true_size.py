"""The one stage that settles a fruit's true size, from whichever evidence was given."""

from collections.abc import Sequence
from dataclasses import replace

from ...core.errors import PlantPoseError
from ...core.estimation.estimate import Estimate
from ...core.estimation.metric_scale import (
    DepthEvidence,
    LengthEvidence,
    SizeEvidence,
    TableEvidence,
    UnusableEvidence,
)
from ...formats.imaging.photos import Photo
from .base import Hypothesis


def require_one_kind(*given: bool) -> None:
    """Each flag says whether one kind of evidence was given."""
    if sum(given) > 1:
        raise PlantPoseError("Give only one of the depth, a length, a table and views.")


def stated_evidence(length_mm: float | None, table: Sequence[float] | None) -> SizeEvidence | None:
    """The evidence that is the same for every photo, checked."""
    if length_mm is not None:
        return LengthEvidence(length_mm)
    if table is not None:
        return TableEvidence(table)
    return None


def evidence_for(
    photo: Photo, length_mm: float | None, table: Sequence[float] | None
) -> SizeEvidence | None:
    require_one_kind(photo.depth is not None, length_mm is not None, table is not None)
    if photo.depth is not None:
        return DepthEvidence(photo.camera, photo.depth)
    return stated_evidence(length_mm, table)


def settle_size(hypothesis: Hypothesis, evidence: SizeEvidence | None) -> Estimate:
    """The estimate at the size that the evidence gives, or else with a note of why it does not."""
    estimate = hypothesis.estimate
    if evidence is None:
        return estimate
    try:
        if isinstance(evidence, DepthEvidence) and hypothesis.with_depth:
            return hypothesis.with_depth()
        return estimate.rescaled_along_ray(evidence.factor(estimate), evidence.source)
    except UnusableEvidence as reason:
        return replace(estimate, note=f"Its size is the usual one, because {reason}.")
