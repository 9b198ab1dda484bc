"""Annotating in a scene: each fruit is an object, and its pose there is the frame's label.

`save` reads the objects into the annotations, and `restore` shows the annotations as objects.
Every edit goes between the two, so that what is saved is what the viewport shows.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import bpy
import numpy as np
from bpy.types import Object, Scene

from ...core.arrays import Array
from ...core.custom_properties import ANNOTATIONS, FRAME
from ...core.display.drawing import BLUE, GREEN, MAGENTA, Colour
from ...core.display.overlay_mesh import OverlayMesh
from ...core.errors import PlantPoseError
from ...core.estimation.estimate import Estimate
from ...core.geometry.pnp import pose_from_pairs
from ...core.geometry.transforms import invert, transform
from ...core.labelling.labels import FruitShape, PoseLabel
from ...core.shape.lattice import Lattice
from ...formats.ground_truth.annotation_entries import FrameEntry
from ...formats.ground_truth.annotations import Annotations
from ...formats.ground_truth.proposals import take_proposal
from ...scene.viewport import label_objects, viewer
from .annotation_history import Overview, history_of
from .scene_folders import folder_of

# On a scene: the revision of the annotations that its objects show.
_REVISION = "plantpose_revision"

_DRAFT_COLOUR = (200, 200, 200)
# Blender keeps a lattice in single precision, so a change below this many metres is only rounding.
_OFFSET_TOLERANCE = 2e-6
_MAX_MARKERS = 50
# A fitted fruit is offered for the frames that are this near to one of its own.
_NEARBY_FRAMES = 30


class AnnotationSession:
    """An annotation scene, which shows the frame `index` of its `annotations`.

    A fruit is known by its object `number`, from 1. The timeline counts frames from 1.
    """

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self._history = history_of(folder_of(scene, ANNOTATIONS))
        self.annotations = self._history.annotations
        self.index = self._clamped(int(scene.get(FRAME, 0)))

    @property
    def frame(self) -> FrameEntry:
        """The current frame."""
        return self.annotations.frames[self.index]

    @property
    def overview(self) -> Overview:
        return self._history.overview

    @property
    def revision(self) -> str:
        """That of the annotations which the objects show. A later one sorts after it."""
        return str(self.scene.get(_REVISION, ""))

    def objects(self) -> dict[int, Object]:
        """The objects of the fruit in this frame, by number."""
        originals, _ = label_objects.fruit_objects(self.scene)
        return {number: obj for number, obj in originals.items() if number in self.frame.poses}

    def offered_numbers(self) -> list[int]:
        """The fruit in this frame, and then the scans and the fruit of frames nearby."""
        frames = self.annotations.frames
        nearby = frames[max(0, self.index - _NEARBY_FRAMES) : self.index + _NEARBY_FRAMES + 1]
        counts = Counter(number for frame in nearby for number in frame.poses)
        others = [
            number
            for number in self.annotations.numbers()
            if number not in self.frame.poses
            and (
                not self.annotations.fruit(number).is_fitted
                or number in self.frame.absent
                or counts[number] > 1
            )
        ]
        return [*sorted(self.frame.poses), *others]

    def show_photo(self) -> None:
        """Show this frame's photo behind the scene's camera, and its depth if that is wanted."""
        has_cloud = self.scene.plantpose.annotate.cloud
        photo = self.annotations.frame_files(self.index).open(depth=has_cloud)
        viewer.show_photo(self.scene, photo.pixels, photo.camera, photo.depth)

    def open(self) -> None:
        """Show the annotations as their folder has them, with their frames on the timeline."""
        self.scene.frame_start = 1
        self.scene.frame_end = len(self.annotations.frames)
        self.scene.frame_current = self.index + 1
        self.restore()
        self.show_photo()

    def restore(self, *, keep_hidden: bool = False) -> None:
        """Show this frame's labels. With `keep_hidden`, Blender can still reveal what it hides."""
        labels = self.annotations.labels(self.index)
        originals, _ = label_objects.fruit_objects(self.scene)
        surplus = [obj for number, obj in originals.items() if number not in labels]
        if keep_hidden:
            surplus = [obj for obj in surplus if label_objects.is_shown(obj, self.scene)]
        label_objects.remove(surplus)

        for number, label in labels.items():
            entry = self.annotations.fruit(number)
            overlay = OverlayMesh(
                name=entry.name,
                mesh=self.annotations.model(number),
                T=label.T_camera_fruit,
                colour=_colour_of(label),
            )
            obj = originals.get(number)
            label_objects.show_fruit(
                self.scene, obj, overlay, number=number, can_resize=entry.is_fitted
            )
            if obj is not None:
                shape = self.annotations.shape(number)
                label_objects.update_cage(obj, shape.offsets * shape.scale, self.scene)

        label_objects.show_markers(
            self.scene,
            keys=[index + 1 for index in self.overview.keyframes[:_MAX_MARKERS]],
            doubts=[stretch.worst + 1 for stretch in self.overview.stretches[:_MAX_MARKERS]],
        )
        self.scene[_REVISION] = self._history.revision

    def save(self) -> None:
        """Save what the user has done to the objects, unless the annotations are newer."""
        if self.revision != self._history.revision:
            self.restore()
            return
        with self.annotations.editing():
            self._read_objects()
        self.restore(keep_hidden=True)

    @contextmanager
    def editing(self) -> Iterator[Annotations]:
        """Change the annotations in the block, as one step, and show the result."""
        self.save()
        with self.annotations.editing():
            yield self.annotations
        self.restore()

    def follow_undo(self) -> None:
        """Bring the annotations to the state that undo or redo has given the scene."""
        if self._history.knows(self.revision):
            self._history.go_to(self.revision)
        self.save()

    def follow_timeline(self) -> None:
        """Show the frame that the timeline is at."""
        index = self._clamped(self.scene.frame_current - 1)
        # The timeline of a file from 0.3.0 means nothing until `open` has set it.
        if index != self.index and self.revision:
            self._show_frame(index)

    def follow_lattices(self) -> None:
        """Deform each fruit as its lattice is, while that is being edited."""
        for number, obj in self.objects().items():
            if (shape := self._sculpted_shape(number, obj)) is not None:
                label_objects.show_vertices(obj, shape.mesh().vertices)

    def go_to(self, index: int) -> None:
        """Show the frame of this index, or the nearest that there is."""
        index = self._clamped(index)
        self._show_frame(index)
        self.scene.frame_current = index + 1

    def step(self, count: int) -> None:
        """Go this many frames on, or back. One that never had labels takes over these, as drafts.

        Fruit without a scan go along only where they are in several frames already.
        """
        self.save()
        carried = {
            number: _carried(label)
            for number, label in self.annotations.labels(self.index).items()
            if not self.annotations.fruit(number).is_fitted
            or sum(number in frame.poses for frame in self.annotations.frames) > 1
        }
        index = self._clamped(self.index + count)
        frame = self.annotations.frames[index]
        if not (frame.poses or frame.absent or frame.done):
            # This comes first, so that the objects and their selection go along.
            with self.editing() as annotations:
                annotations.set_labels(index, carried)
        self.go_to(index)

    def toggle_done(self) -> None:
        """Mark this frame as done and go to the next, or reopen it."""
        with self.editing() as annotations:
            annotations.mark(self.index, done=not self.frame.done)
        if self.frame.done:
            self.step(1)

    def go_to_next_doubt(self) -> int:
        """Go to the worst doubtful label or, from one, to the next worst. Returns its fruit."""
        self.save()
        stretches = self.overview.stretches
        if not stretches:
            raise PlantPoseError("No label is doubtful.")
        here = [row for row, stretch in enumerate(stretches) if stretch.worst == self.index]
        later = stretches[here[0] :] if here else []
        stretch = next((each for each in later if each.worst != self.index), stretches[0])
        self.go_to(stretch.worst)
        return stretch.number

    def place_by_pairs(self, number: int, pairs: Array) -> float:
        """Place a fruit by PnP, and return the RMS reprojection error in pixels.

        Each of `pairs` (N, 2, 3) is, in the world, a point of the fruit's object and any point on
        the ray of its pixel.
        """
        in_camera = transform(invert(viewer.T_WORLD_CAMERA), pairs)
        rays = in_camera[:, 1]
        with self.editing() as annotations:
            on_fruit = transform(invert(annotations.poses(self.index)[number]), in_camera[:, 0])
            T_camera_fruit, error = pose_from_pairs(on_fruit, rays[:, :2] / rays[:, 2:])
            annotations.set_label(self.index, number, PoseLabel(T_camera_fruit))
        return error * self.annotations.photo(self.index).camera.fx

    def add_lattice(self, number: int) -> Object:
        """Put a fitted fruit's lattice around its object, for the user to edit."""
        self.save()
        obj = self.objects().get(number)
        if obj is None:
            raise PlantPoseError("Select a fruit in this frame first.")
        if not self.annotations.fruit(number).is_fitted:
            raise PlantPoseError("A scan keeps its shape. Only a fitted fruit has a lattice.")
        shape = self.annotations.shape(number)
        rest = shape.category.space.lattice
        lattice = Lattice(rest.size, rest.bounds * shape.scale)
        return label_objects.add_cage(obj, lattice, shape.offsets * shape.scale, self.scene)

    def _clamped(self, index: int) -> int:
        return max(0, min(index, len(self.annotations.frames) - 1))

    def _show_frame(self, index: int) -> None:
        """A frame whose photo cannot be read is refused, and this one stays."""
        self.save()
        former = self.index
        self.index = index
        try:
            self.show_photo()
        except PlantPoseError:
            self.index = former
            raise
        self.scene[FRAME] = index
        self.restore()

    def _read_objects(self) -> None:
        """Take in each fruit that the user has moved, reshaped, copied, deleted or hidden."""
        saved = self.annotations.labels(self.index)
        objects, copies = label_objects.fruit_objects(self.scene)
        unmoved = dict(saved)
        for obj in copies:
            source = label_objects.number_of(obj)
            if label_objects.is_shown(obj, self.scene) and self.annotations.has_fruit(source):
                number = self.annotations.add_copy(source)
                label_objects.claim(obj, number)
                objects[number] = obj
                if source in saved:
                    unmoved[number] = PoseLabel(saved[source].T_camera_fruit, "unplaced")

        labels = {}
        for number, obj in objects.items():
            if not (label_objects.is_shown(obj, self.scene) and self.annotations.has_fruit(number)):
                continue
            placement = label_objects.placement_of(obj, self.scene)
            label = unmoved.get(number)
            if label is None or not placement.is_at(label.T_camera_fruit):
                label = PoseLabel(placement.T_camera_object)
            labels[number] = label
            if self.annotations.fruit(number).is_fitted:
                self._read_shape(number, obj, placement)
        if labels != saved:
            self.annotations.set_labels(self.index, labels)

    def _read_shape(self, number: int, obj: Object, placement: label_objects.Placement) -> None:
        shape = self._sculpted_shape(number, obj)
        if placement.is_resized and placement.scale.all():
            shape = shape or self.annotations.shape(number)
            shape = replace(shape, scale=shape.scale * placement.scale)
        if shape is not None:
            self.annotations.reshape(number, shape, is_sculpted=True)

    def _sculpted_shape(self, number: int, obj: Object) -> FruitShape | None:
        """The shape that a fruit's lattice gives it, if that differs from the saved one."""
        shape = self.annotations.shape(number)
        offsets = label_objects.cage_offsets(obj, count=len(shape.offsets))
        if offsets is None:
            return None
        if np.abs(offsets - shape.offsets * shape.scale).max() < _OFFSET_TOLERANCE:
            return None
        return replace(shape, offsets=offsets / shape.scale)


def load_annotations(folder: Path) -> Annotations:
    """A folder's annotations, read again if another program has changed them."""
    return history_of(folder).annotations


def find_scene(folder: Path) -> Scene | None:
    """The scene that shows a folder's annotations, if there is one."""
    for scene in bpy.data.scenes:
        if ANNOTATIONS in scene and folder_of(scene, ANNOTATIONS).resolve() == folder.resolve():
            return scene
    return None


def new_scene(folder: Path) -> Scene:
    """A scene for a folder's annotations, at the first frame that is not done."""
    done = [frame.done for frame in load_annotations(folder).frames]
    scene = bpy.data.scenes.new(f"Annotate {folder.name}")
    scene[ANNOTATIONS] = str(folder)
    scene[FRAME] = 0 if all(done) else done.index(False)
    scene.frame_current = scene[FRAME] + 1
    return scene


def take_in_proposal(folder: Path) -> bool:
    """Take in what a labelling job has left in a folder, show it, and say if there was any."""
    scene = find_scene(folder)
    if scene is None:
        return take_proposal(load_annotations(folder))
    session = AnnotationSession(scene)
    session.save()
    was_there = take_proposal(session.annotations)
    session.restore()
    return was_there


def annotate_with_estimate(
    estimate: Estimate, photo: Path | None, folder: Path, number: int
) -> int:
    """Label a photo with an estimate that a person has chosen, and return its frame's index.

    The fruit `number` gets the estimate's pose. For 0, the estimate's shape becomes a new fruit.
    """
    if scene := find_scene(folder):
        AnnotationSession(scene).save()
    annotations = load_annotations(folder)
    index = annotations.index_of(photo) if photo else None
    if index is None:
        raise PlantPoseError(f"This photo is not among the frames of the annotations in {folder}.")
    if annotations.frames[index].done:
        raise PlantPoseError("That frame's annotation is marked as done. Reopen it to change it.")
    with annotations.editing():
        if number == 0:
            number = annotations.add_fitted(FruitShape.of(estimate))
        annotations.set_label(index, number, PoseLabel(estimate.T_camera_fruit, "checked"))
    return index


def _carried(label: PoseLabel) -> PoseLabel:
    if label.provenance == "unplaced":
        return label
    return PoseLabel(label.T_camera_fruit, "carried")


def _colour_of(label: PoseLabel) -> Colour:
    if label.is_draft:
        return _DRAFT_COLOUR
    if label.is_doubtful:
        return MAGENTA
    return GREEN if label.is_human else BLUE
