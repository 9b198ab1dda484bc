"""Scoring methods against the ground truth, one frame at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from ...core.alignment.aligner import Aligner
from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.estimation import metric_scale
from ...core.evaluation import metrics
from ...core.evaluation.matching import match
from ...core.geometry.camera import Camera
from ...core.geometry.mesh import Mesh
from ...core.geometry.surface_samples import SurfaceSamples
from ...core.geometry.transforms import from_Rt, invert, transform
from ...core.shape.category import Category
from ...core.shape.symmetry import Symmetry
from ...formats.ground_truth.frames import GroundTruthFrame, GroundTruthInstance
from ...formats.ground_truth.object_model import ObjectModel
from ...formats.ground_truth.truth import GroundTruth
from ...formats.imaging.photos import Photo
from ...formats.results.rigid_model import (
    AnyEstimate,
    RigidModel,
    is_deformable,
    label_of,
    rigid_estimate,
)
from ...formats.results.scores import TRUTH, ResultRow, ScoredEstimate, TruthMatch
from .association import ScoredMethod

# In metres across the view ray. An object with a mesh uses its bounding box's diagonal.
_MATCH_DISTANCE_WITHOUT_MESH = 0.2
# Neighbouring frames show the same objects.
_CACHED_MESHES = 256

# An estimate with its mesh in its own frame, if that is known, so that each mesh is made once.
_WithMesh = tuple[AnyEstimate, Mesh | None]


class Scorer:
    """Matches each method's estimates to the true objects, and measures their errors."""

    def __init__(self, truth: GroundTruth, methods: Sequence[ScoredMethod]) -> None:
        self.truth = truth
        self.methods = methods
        self._surface_samples = cache(SurfaceSamples)
        self._T_model_fruit = cache(_align_base_mesh)
        self._mesh_of = lru_cache(_CACHED_MESHES)(ObjectModel.mesh)
        self._sampled = lru_cache(_CACHED_MESHES)(self._sample)
        self._camera_of = lru_cache(1)(_upright_camera)

    def categories(self) -> list[Category]:
        """Every category of the truth and the estimates, in an order that all processes share."""
        categories: list[Category | None] = []
        for frame in self.truth.frames:
            categories += [instance.model.category for instance in frame.objects]
        for method in self.methods:
            for estimates in method.estimates.values():
                categories += [item.category for item in estimates if is_deformable(item)]
        return [category for category in dict.fromkeys(categories) if category is not None]

    def score(self, frame_index: int) -> tuple[list[ScoredEstimate], list[ResultRow]]:
        """A frame's true objects followed by all its estimates, and its rows of the tables."""
        frame = self.truth.frames[frame_index]
        photo = None
        if frame.files.depth and any(method.refine for method in self.methods):
            photo = frame.files.open()

        scored = [_true_object(instance) for instance in frame.objects]
        rows = []
        for method_index, method in enumerate(self.methods):
            estimates = method.estimates.get(frame_index, [])
            for kind in method.scored_kinds:
                of_kind = [item for item in estimates if method.kinds[label_of(item)] == kind]
                of_kind = _within_targets(of_kind, frame, kind)
                predicted = [self._with_mesh(item, method) for item in of_kind]
                if method.refine:
                    predicted = [_refined(item, photo, method) for item in predicted]
                kind_scored, kind_rows = self._score_kind(
                    frame_index, method_index, kind, predicted
                )
                scored += kind_scored
                rows += kind_rows
        return scored, rows

    def _with_mesh(self, estimate: AnyEstimate, method: ScoredMethod) -> _WithMesh:
        """A rigid estimate gets the model that its label means, and a pose of that model."""
        rigid = estimate.category
        if isinstance(rigid, Category):
            return estimate, estimate.shape()
        model = method.models[rigid.label]
        mesh = None if model is None else self._mesh_of(model)
        T_camera_model = estimate.T_camera_fruit
        if rigid.origin_is_box_centre and mesh is not None:
            T_camera_model = T_camera_model @ from_Rt(t=-mesh.bounds.mean(axis=0))
        return rigid_estimate(RigidModel(rigid.label, model), T_camera_model, estimate.score), mesh

    def _score_kind(
        self, frame_index: int, method_index: int, kind: str | None, predicted: list[_WithMesh]
    ) -> tuple[list[ScoredEstimate], list[ResultRow]]:
        """Score one method's estimates of one kind. The misses' rows come last."""
        frame = self.truth.frames[frame_index]
        candidates = [index for index, true in enumerate(frame.objects) if true.model.kind == kind]
        truth_indices = self._match(frame, candidates, predicted)
        scored = []
        rows = []

        def add_row(true: GroundTruthInstance, errors: dict[str, float] | None) -> None:
            if not true.is_scored:
                return
            row = ResultRow(
                frame=frame_index,
                method=method_index,
                outcome="missed" if errors is None else "matched",
                label=true.model.kind,
                errors={} if errors is None else errors,
                ripeness=true.model.ripeness,
                visible=true.visible,
                distance_mm=1000 * float(np.linalg.norm(true.T_camera_model[:3, 3])),
                has_mesh=self._mesh_of(true.model) is not None,
            )
            rows.append(row)

        for (estimate, mesh), truth_index in zip(predicted, truth_indices, strict=True):
            label = estimate.category.name
            if truth_index is None:
                truth_match = None
                rows.append(ResultRow(frame_index, method_index, "false", label, errors={}))
            else:
                truth_match = self._measure(frame, truth_index, estimate, mesh)
                add_row(frame.objects[truth_index], truth_match.errors)
            scored.append(ScoredEstimate(method_index, label, estimate, truth_match))
        for truth_index in candidates:
            if truth_index not in truth_indices:
                add_row(frame.objects[truth_index], errors=None)
        return scored, rows

    def _match(
        self, frame: GroundTruthFrame, candidates: list[int], predicted: list[_WithMesh]
    ) -> list[int | None]:
        """For each estimate, the index of its true object among the frame's, if it has one."""
        if not candidates or not predicted:
            return [None] * len(predicted)

        true_centres = []
        max_distances = []
        for index in candidates:
            true = frame.objects[index]
            centre, diagonal = _bounding_box(self._mesh_of(true.model), true.T_camera_model)
            true_centres.append(centre)
            max_distances.append(_MATCH_DISTANCE_WITHOUT_MESH if diagonal is None else diagonal)

        centres = [_bounding_box(mesh, estimate.T_camera_fruit)[0] for estimate, mesh in predicted]
        # A pose behind the camera explains nothing in the photo.
        in_front = [index for index, centre in enumerate(centres) if centre[2] > 0]
        truth_indices: list[int | None] = [None] * len(predicted)
        if in_front:
            matches = match(
                true_centres=np.array(true_centres),
                max_distances=np.array(max_distances),
                predicted_centres=np.array([centres[index] for index in in_front]),
                scores=[predicted[index][0].score for index in in_front],
            )
            for index, place in zip(in_front, matches, strict=True):
                truth_indices[index] = None if place is None else candidates[place]
        return truth_indices

    def _measure(
        self, frame: GroundTruthFrame, truth_index: int, estimate: AnyEstimate, mesh: Mesh | None
    ) -> TruthMatch:
        """The errors of an estimate with this mesh against one of the frame's objects."""
        model = frame.objects[truth_index].model
        T_true = frame.objects[truth_index].T_camera_model
        true_mesh = self._mesh_of(model)
        symmetry = model.symmetry
        if isinstance(estimate.category, Category) and model.category is None:
            # A scan has a frame of its own, and the estimate is in the base mesh's.
            if true_mesh is None:
                raise PlantPoseError(
                    f"The truth has no model of {model.kind} "
                    f"to align the {estimate.category.name} to."
                )
            T_model_fruit = self._T_model_fruit(true_mesh, estimate.category)
            true_mesh = true_mesh.moved(invert(T_model_fruit))
            T_true = T_true @ T_model_fruit
            symmetry = Symmetry.of(estimate.category)

        errors, T_nearest = metrics.errors(
            self._sampled(true_mesh, model.base_mesh()),
            T_true,
            self._sampled(mesh, _base_mesh(estimate)),
            estimate.T_camera_fruit,
            symmetry=symmetry,
            camera=self._camera_of(frame),
        )
        return TruthMatch(truth_index, T_nearest, errors)

    def _sample(self, mesh: Mesh | None, base_mesh: Mesh | None) -> metrics.SampledMesh | None:
        if mesh is None or base_mesh is None:
            return None
        return metrics.SampledMesh(mesh.vertices, self._surface_samples(base_mesh))


def _true_object(instance: GroundTruthInstance) -> ScoredEstimate:
    model = instance.model
    estimate = rigid_estimate(RigidModel(model.kind, model), instance.T_camera_model)
    return ScoredEstimate(TRUTH, model.kind, estimate)


def _upright_camera(frame: GroundTruthFrame) -> Camera | None:
    """The camera that the poses are in. A dataset may come without its photos."""
    files = frame.files
    lens = files.photo_lens() if files.photo is not None and files.photo.exists() else files.lens
    return None if lens is None else lens.camera


def _within_targets(
    estimates: list[AnyEstimate], frame: GroundTruthFrame, kind: str | None
) -> list[AnyEstimate]:
    """Under a list of targets, the best estimates, as many as the frame has targets of the kind."""
    if frame.target_counts is None:
        return estimates
    count = 0 if kind is None else frame.target_counts.get(kind, 0)
    return sorted(estimates, key=lambda estimate: -estimate.score)[:count]


def _refined(predicted: _WithMesh, photo: Photo | None, method: ScoredMethod) -> _WithMesh:
    """The fruit-picking paper's refinement, which rescales along the ray to fit the depth."""
    estimate, mesh = predicted
    if photo is None or photo.depth is None or mesh is None:
        method.not_refined["there is no depth or no mesh"] += 1
        return predicted
    try:
        posed = mesh.moved(estimate.T_camera_fruit)
        factor = metric_scale.from_depth(posed, photo.camera, photo.depth)
    except metric_scale.UnusableEvidence:
        method.not_refined["the depth is unusable"] += 1
        return predicted
    refined = estimate.rescaled_along_ray(factor, "depth")
    if not is_deformable(estimate):
        # A review stores the unrefined estimate of our own methods only.
        refined = replace(refined, unrefined=None)
    return refined, mesh.scaled(factor)


def _base_mesh(estimate: AnyEstimate) -> Mesh | None:
    """The mesh that an estimate's own is a deformed or scaled copy of."""
    if isinstance(estimate.category, Category):
        return estimate.category.mesh
    model = estimate.category.object_model
    return None if model is None else model.base_mesh()


def _align_base_mesh(scan: Mesh, category: Category) -> Array:
    """`T_model_fruit`, by rigid ICP between the scan and the base mesh, as in the paper."""
    return Aligner(scan, category, 1.0).finish("rigid").T


def _bounding_box(mesh: Mesh | None, T_camera_mesh: Array) -> tuple[Array, float | None]:
    """Its centre (3,) in the camera's frame and its diagonal. With no mesh, the origin and None."""
    if mesh is None:
        return T_camera_mesh[:3, 3], None
    bounds = mesh.bounds
    diagonal = float(np.linalg.norm(bounds[1] - bounds[0]))
    return transform(T_camera_mesh, bounds.mean(axis=0)), diagonal
