"""The one stage that settles a fruit's true size, from whichever evidence was given."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...core.errors import PlantPoseError
from ...core.estimation.depth_evidence import DepthEvidence, FlatDepth
from ...core.estimation.estimate import Estimate
from ...core.estimation.metric_scale import (
    LengthEvidence,
    Misfit,
    SizeEvidence,
    TableEvidence,
    UnusableEvidence,
)
from ...core.estimation.resting import lifted_onto, slid_onto
from ...core.estimation.size_range import usual_factor
from ...core.estimation.uncertainty import with_cut_off_part, with_open_scale
from ...core.estimation.visibility import regrown_from_tip
from ...core.geometry.depth_planes import DepthPlanes
from ...core.shape.canonical_frame import is_elongated
from ...formats.imaging.photos import Photo
from .base import Hypothesis

# No variety is this many times larger or smaller than its category.
_MAX_VARIETY_RATIO = 5
# The part of a fruit that the frame leaves is never taken for a smaller share of it than this.
_MIN_TIP_RATIO = 0.15
# Over this share, what shows is most of the fruit, and the photo places it about as well.
_MAX_TIP_RATIO = 0.6
# A find of this many times its kind's size is something else. One that is as much smaller may be a
# cherry tomato or a crab apple.
_FALSE_SIZE_RATIO = 2.2


class _WrongSize(UnusableEvidence):
    """The evidence would make a fruit `ratio` times its usual size, which is not believed."""

    def __init__(self, message: str, ratio: float) -> None:
        super().__init__(message)
        self.ratio = ratio


def require_one_kind(*given: bool) -> None:
    """Each flag says whether one kind of evidence was given."""
    if sum(given) > 1:
        raise PlantPoseError("Give only one of a length, a table, and the depth, views or a scan.")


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
    """The evidence for one photo, in its own axes."""
    require_one_kind(photo.depth is not None, length_mm is not None, table is not None)
    if photo.depth is not None:
        return DepthEvidence(photo.camera, photo.depth, photo.image)
    if table is not None:
        return TableEvidence(table, photo.R_photo_camera)
    return stated_evidence(length_mm, table)


@dataclass(frozen=True, eq=False)
class Sizer:
    """Settles the sizes of one photo's fruit.

    Attributes:
        evidence: What tells their true size, if anything does.
        usual_length: The variety's length in metres, in place of each category's own.
        may_reject: Whether the fruit are a detector's, so that the depth may show some to be false.
    """

    evidence: SizeEvidence | None = None
    usual_length: float | None = None
    may_reject: bool = False

    def settle(self, hypotheses: Sequence[Hypothesis]) -> list[Estimate]:
        """Each fruit at the size that the evidence gives, or else with a note of why not.

        Its uncertainties then hold what that evidence and the frame's edge leave open.
        """
        return list(self.settle_by_index(hypotheses).values())

    def settle_by_index(self, hypotheses: Sequence[Hypothesis]) -> dict[int, Estimate]:
        """What `settle` gives, by the index of each hypothesis that is not rejected."""
        return {index: with_cut_off_part(each) for index, each in self._sized(hypotheses).items()}

    def _sized(self, hypotheses: Sequence[Hypothesis]) -> dict[int, Estimate]:
        if self.evidence is None:
            return dict(enumerate(self._at_usual_size(each.estimate) for each in hypotheses))

        outcomes: list[Estimate | UnusableEvidence] = []
        for hypothesis in hypotheses:
            try:
                outcomes.append(self._measured(hypothesis, self.evidence))
            except UnusableEvidence as fault:
                outcomes.append(fault)

        estimates = [hypothesis.estimate for hypothesis in hypotheses]
        outcomes = self._with_shared_fault(estimates, outcomes)
        kept = list(range(len(outcomes)))
        if self.may_reject and isinstance(self.evidence, DepthEvidence):
            kept = _not_refuted(estimates, outcomes)
        has_wrong_scale = any(
            isinstance(outcomes[index], _WrongSize) and not estimates[index].is_cut_off
            for index in kept
        )
        sized = {}
        for index in kept:
            outcome = outcomes[index]
            if isinstance(outcome, UnusableEvidence):
                outcome = self._failed(estimates[index], outcome, has_wrong_scale=has_wrong_scale)
            sized[index] = outcome
        return sized

    def _measured(self, hypothesis: Hypothesis, evidence: SizeEvidence) -> Estimate:
        """The fruit at the evidence's size. Raises `UnusableEvidence`."""
        estimate = hypothesis.estimate
        with_depth = None
        if isinstance(evidence, DepthEvidence):
            with_depth = hypothesis.with_depth
            factor, relief_fault = evidence.survey(estimate)
            factor *= float(estimate.scale.mean())
            # The background's depth gives a wrong size too, but by less than most units do.
            if relief_fault and _could_be_a_variety(factor / self._usual(estimate)):
                raise relief_fault
            self._require_believable(estimate, factor)

        if with_depth:
            measured = replace(
                with_depth(),
                score=estimate.score,
                mask=estimate.mask,
                visible_share=estimate.visible_share,
                is_cut_off=estimate.is_cut_off,
                track=estimate.track,
            )
        else:
            slid = estimate.rescaled_along_ray(evidence.factor(estimate), evidence.source)
            measured = with_open_scale(slid)
        if isinstance(evidence, DepthEvidence):
            measured = self._over_the_table(measured, hypothesis, evidence)
        self._require_believable(estimate, float(measured.scale.mean()))
        return replace(
            measured, unrefined=measured.unrefined and with_open_scale(measured.unrefined)
        )

    def _over_the_table(
        self, measured: Estimate, hypothesis: Hypothesis, evidence: DepthEvidence
    ) -> Estimate:
        """The fruit out of the table that the depth shows, changed only as its fit allowed."""
        table = self._planes.table_under(measured.mesh().vertices)
        if table is None:
            return measured
        if hypothesis.with_depth is None:
            return slid_onto(measured, table)
        keeps_size = hypothesis.estimate.size_from == "scan"
        return lifted_onto(measured, table, evidence.camera, evidence.depth, keeps_size=keeps_size)

    @cached_property
    def _planes(self) -> DepthPlanes:
        assert isinstance(self.evidence, DepthEvidence)
        return DepthPlanes(self.evidence.camera, self.evidence.depth)

    def _require_believable(self, estimate: Estimate, factor: float) -> None:
        """Raises `UnusableEvidence` unless the fruit can be this many times its category's size."""
        assert self.evidence is not None
        ratio = factor / self._usual(estimate)
        if not self.evidence.size_range(estimate.category).holds(ratio):
            raise self._wrong_size(ratio, subject="it")

    def _wrong_size(self, ratio: float, *, subject: str) -> _WrongSize:
        assert self.evidence is not None
        message = (
            f"the {self.evidence.source} would make {subject} {ratio:.3g} times its usual size: "
            f"{self.evidence.advice(ratio)}"
        )
        if _could_be_a_variety(ratio):
            size = "small" if ratio < 1 else "large"
            message += f". If the variety really is that {size}, give its usual length in mm"
        return _WrongSize(message, ratio)

    def _with_shared_fault(
        self, estimates: Sequence[Estimate], outcomes: list[Estimate | UnusableEvidence]
    ) -> list[Estimate | UnusableEvidence]:
        """The outcomes, without those that a wrong scale has left just inside the range.

        If the median fruit's size is not believed, nor is any that is nearer to it than to the
        usual one.
        """
        assert self.evidence is not None
        ratios = {}
        for index, (estimate, outcome) in enumerate(zip(estimates, outcomes, strict=True)):
            if isinstance(outcome, Estimate):
                ratios[index] = float(outcome.scale.mean()) / self._usual(estimate)
            elif isinstance(outcome, _WrongSize) and not estimate.is_cut_off:
                ratios[index] = outcome.ratio
        if not ratios:
            return outcomes

        median = float(np.median(list(ratios.values())))
        checked = list(outcomes)
        for index, ratio in ratios.items():
            is_believed = self.evidence.size_range(estimates[index].category).holds(median)
            is_alike = abs(np.log(ratio / median)) < abs(np.log(ratio))
            if isinstance(outcomes[index], Estimate) and is_alike and not is_believed:
                checked[index] = self._wrong_size(median, subject="the photo's median fruit")
        return checked

    def _failed(
        self, estimate: Estimate, fault: UnusableEvidence, *, has_wrong_scale: bool
    ) -> Estimate:
        """The fruit at its usual size, with the real cause in its note.

        `has_wrong_scale` says that the evidence gives a whole fruit of the photo a wrong size.
        """
        assert self.evidence is not None
        usual = self._at_usual_size(estimate)
        reason = fault.message
        is_a_tip = isinstance(fault, _WrongSize) and _MIN_TIP_RATIO < fault.ratio < 1
        if estimate.is_cut_off and (is_a_tip or isinstance(fault, Misfit)):
            reason = (
                "it is cut off by the frame's edge, "
                f"and the part that shows does not fit the {self.evidence.source}"
            )
            if not has_wrong_scale and (placed := self._at_its_tip(usual)):
                usual = placed
                reason += ". It is placed roughly, at that part's depth"
        size = "the usual one" if estimate.size_is_assumed else "the scan's"
        return replace(usual, note=f"Its size is {size}, because {reason}.")

    def _at_its_tip(self, estimate: Estimate) -> Estimate | None:
        """A cut-off fruit of the usual size at the depth of its tip, if it was fitted to that."""
        if not isinstance(self.evidence, DepthEvidence):
            return None
        ratio = self.evidence.rough_factor(estimate)
        is_long = is_elongated(estimate.category.mesh.extent)
        if not is_long or not _MIN_TIP_RATIO < ratio < _MAX_TIP_RATIO:
            return None
        placed = regrown_from_tip(estimate, self.evidence.camera, ratio)
        return placed if placed.mesh().vertices[:, 2].min() > 0 else None

    def _at_usual_size(self, estimate: Estimate) -> Estimate:
        if self.usual_length is not None and estimate.size_is_assumed:
            estimate = estimate.rescaled_along_ray(self._usual(estimate), "category")
        return with_open_scale(estimate)

    def _usual(self, estimate: Estimate) -> float:
        """How many times its category's size a fruit is expected to be."""
        if estimate.size_from == "scan":
            return float(estimate.scale.mean())
        return usual_factor(estimate.category, self.usual_length)


def _not_refuted(
    estimates: Sequence[Estimate], outcomes: Sequence[Estimate | UnusableEvidence]
) -> list[int]:
    """The indices of the finds that the depth does not show to be flat or of a very wrong size.

    Unless it measures at least as many others, the fault may be the depth's, and all are kept.
    """

    def is_refuted(index: int) -> bool:
        outcome = outcomes[index]
        if isinstance(outcome, _WrongSize) and not estimates[index].is_cut_off:
            return not 1 / _MAX_VARIETY_RATIO < outcome.ratio < _FALSE_SIZE_RATIO
        return isinstance(outcome, FlatDepth)

    indices = list(range(len(outcomes)))
    kept = [index for index in indices if not is_refuted(index)]
    measured_count = sum(isinstance(outcome, Estimate) for outcome in outcomes)
    return kept if measured_count >= len(indices) - len(kept) else indices


def _could_be_a_variety(ratio: float) -> bool:
    return 1 / _MAX_VARIETY_RATIO < ratio < _MAX_VARIETY_RATIO
