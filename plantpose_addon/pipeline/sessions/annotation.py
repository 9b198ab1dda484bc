"""Annotating in a scene: each scan is an object, and its pose there is the frame's annotation."""

from functools import lru_cache
from pathlib import Path

import bpy
import numpy as np
from bpy.types import Object, Scene

from ...core.alignment.depth_icp import snap
from ...core.arrays import Array
from ...core.custom_properties import ANNOTATIONS, FRAME, SCAN
from ...core.display.drawing import GREEN
from ...core.display.overlay_mesh import OverlayMesh
from ...core.errors import PlantPoseError
from ...core.estimation.estimate import Estimate
from ...core.geometry.pnp import pose_from_pairs
from ...core.geometry.transforms import from_Rt, invert, transform
from ...formats.ground_truth.annotations import MARKER, Annotations, FrameEntry, is_started
from ...formats.imaging.frame_files import open_frames
from ...formats.imaging.photos import Photo
from ...formats.moved_files import is_there
from ...formats.pear import is_pear, pear_frames
from ...scene.viewport import viewer
from ..align.scan_files import AlignedScan
from ..predictor import Predictor
from .scene_folders import folder_of

# Blender keeps poses in single precision, so a change below this is only rounding.
_POSE_TOLERANCE = 2e-6
# Without depth, a new scan is placed this many of its lengths from the camera.
_DEFAULT_DISTANCE = 3


class AnnotationSession:
    """An annotation scene, which shows the frame `index` of its `annotations`.

    A scan is known by its object `number`, from 1. Adding, toggling, placing or snapping one
    saves the frame. Where `cloud` is true, the depth shows as a point cloud in the free view.
    """

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.annotations = load_annotations(folder_of(scene, ANNOTATIONS))
        self.index = min(int(scene.get(FRAME, 0)), len(self.annotations.frames) - 1)

    @property
    def frame(self) -> FrameEntry:
        """The current frame."""
        return self.annotations.frames[self.index]

    def objects(self) -> dict[int, Object]:
        """The scans' objects in this frame, by number. Of a user's copies, the first counts."""
        visible = [obj for obj in self.scene.objects if SCAN in obj and not obj.hide_viewport]
        return {int(obj[SCAN]): obj for obj in reversed(visible)}

    def check_number(self, number: int) -> None:
        """Raise unless there is a scan of this number."""
        if number > len(self.annotations.scans):
            raise PlantPoseError("Add a scan first.")

    def show_photo(self, *, cloud: bool) -> None:
        """Show this frame's photo behind the scene's camera."""
        photo = self._photo()
        viewer.show_photo(self.scene, photo.pixels, photo.camera, photo.depth if cloud else None)

    def restore(self) -> None:
        """Put the scans at their saved poses, and hide those that are not in this frame."""
        poses = self.annotations.poses(self.index)
        for number, obj in self.objects().items():
            obj.hide_viewport = number not in poses
        for number, T_camera_scan in poses.items():
            self._place(number, T_camera_scan)

    def save(self) -> None:
        """Save the objects' poses, if they have changed."""
        poses = self._poses()
        if not _same_poses(poses, self.annotations.poses(self.index)):
            self.annotations.update(self.index, poses)

    def step(self, count: int, *, cloud: bool) -> None:
        """Go this many frames on, or back. One that is not yet annotated takes over these poses."""
        self.save()
        carried_poses = self.annotations.poses(self.index)
        self.index = int(np.clip(self.index + count, 0, len(self.annotations.frames) - 1))
        self.show_photo(cloud=cloud)
        self.scene[FRAME] = self.index
        if not self.frame.poses and not self.frame.done:
            self.annotations.update(self.index, carried_poses)
        self.restore()

    def toggle_done(self, *, cloud: bool) -> None:
        """Mark this frame as done and go to the next, or reopen it."""
        self.annotations.update(self.index, self._poses(), done=not self.frame.done)
        if self.frame.done:
            self.step(1, cloud=cloud)

    def add_scan(self, scan: AlignedScan) -> tuple[int, Object]:
        """Add a scan to the annotations and to this frame. Returns its number and its object."""
        number = self.annotations.add_scan(scan.name, scan.mesh, scan.alignment)
        return number, self._place_and_save(number, self._pose_in_view(number))

    def toggle_scan(self, number: int) -> Object | None:
        """Put a scan into this frame and return its object, or take it out."""
        obj = self.objects().get(number)
        if obj is None:
            return self._place_and_save(number, self._pose_in_view(number))
        obj.hide_viewport = True
        self.save()
        return None

    def visible_object(self, number: int) -> Object:
        """A scan's object, which is put in the middle of the photo if it is not in this frame."""
        obj = self.objects().get(number)
        if obj is None:
            return self._place(number, self._pose_in_view(number))
        return obj

    def place_by_prediction(
        self, number: int, *, model: Path | str | None, detector: Path | None
    ) -> Object:
        """Put a scan at the best estimate that no other scan lies on, and return its object."""
        category = self.annotations.category_of(number)
        photo = self._photo()
        occupied = [T[:3, 3] for other, T in self._poses().items() if other != number]
        min_distance = category.mesh.extent.min() / 2
        predictor = Predictor.for_category(category.name, model, detector)
        for estimate in predictor(photo):
            position = estimate.T_camera_fruit[:3, 3]
            if all(np.linalg.norm(position - other) > min_distance for other in occupied):
                return self._place_and_save(number, self._pose_at_true_size(number, estimate))
        raise PlantPoseError(f"No {category.name} was found here. Place it by points or by hand.")

    def place_by_pairs(self, number: int, pairs: Array) -> tuple[Object, float]:
        """Place a scan by PnP. Returns its object and the RMS reprojection error in pixels.

        Each of `pairs` (N, 2, 3) is, in the world, a point of the scan's object and any point on
        the ray of its pixel.
        """
        in_camera = transform(invert(viewer.T_WORLD_CAMERA), pairs)
        T_scan_camera = invert(viewer.pose_of(self.visible_object(number)))
        on_scan = transform(T_scan_camera, in_camera[:, 0])
        rays = in_camera[:, 1]
        T_camera_scan, error = pose_from_pairs(on_scan, rays[:, :2] / rays[:, 2:])
        return self._place_and_save(number, T_camera_scan), error * self._photo().camera.fx

    def snap_to_depth(self, number: int) -> float:
        """Refine a scan's pose by ICP, and return the share of its pixels whose depth agrees."""
        photo = self._photo()
        obj = self.objects().get(number)
        if obj is None:
            raise PlantPoseError("Place the scan first.")
        if photo.depth is None:
            raise PlantPoseError("This frame has no depth.")
        model = self.annotations.model(number)
        T_camera_scan, inlier_share = snap(model, viewer.pose_of(obj), photo.camera, photo.depth)
        self._place_and_save(number, T_camera_scan)
        return inlier_share

    def _photo(self) -> Photo:
        return self.annotations.frame_files(self.index).open()

    def _poses(self) -> dict[int, Array]:
        return {number: viewer.pose_of(obj) for number, obj in self.objects().items()}

    def _pose_in_view(self, number: int) -> Array:
        """The pose in the photo's centre, at the median depth of the middle third of its rows."""
        distance = _DEFAULT_DISTANCE * self.annotations.category_of(number).length
        depth = self._photo().depth
        if depth is not None:
            middle = depth[len(depth) // 3 : -len(depth) // 3]
            if middle.any():
                distance = float(np.median(middle[middle > 0]))
        return from_Rt(t=(0, 0, distance))

    def _pose_at_true_size(self, number: int, estimate: Estimate) -> Array:
        """An estimate's pose. Without depth, the scan's own length gives its distance."""
        if estimate.size_from == "category":
            factor = self.annotations.model(number).extent.max() / estimate.shape().extent.max()
            estimate = estimate.rescaled_along_ray(factor, "length")
        return estimate.T_camera_fruit

    def _place_and_save(self, number: int, T_camera_scan: Array) -> Object:
        obj = self._place(number, T_camera_scan)
        self.save()
        return obj

    def _place(self, number: int, T_camera_scan: Array) -> Object:
        """Show a scan's object at a pose, and make the object if there is none."""
        obj = next((obj for obj in self.scene.objects if obj.get(SCAN) == number), None)
        if obj is None:
            name = self.annotations.scans[number - 1].name
            overlay = OverlayMesh(name, self.annotations.model(number), T_camera_scan, GREEN)
            obj = viewer.add_overlay(self.scene, overlay)
            obj[SCAN] = number
            obj.lock_scale = (True, True, True)
        obj.hide_viewport = False
        viewer.set_pose(obj, T_camera_scan)
        return obj


def load_annotations(folder: Path) -> Annotations:
    """A folder's annotations, read again if another program, or this one, has changed them."""
    path = folder / MARKER
    modified_ns = path.stat().st_mtime_ns if is_there(path) else 0
    return _load_cached(folder, modified_ns)


@lru_cache(maxsize=1)
def _load_cached(folder: Path, modified_ns: int) -> Annotations:
    return Annotations(folder)


def has_annotations(folder: Path) -> bool:
    """Whether annotating has been started in a folder. One that holds other files is refused."""
    return is_started(folder)


def start_annotations(
    folder: Path, *, frames: Path, camera: Path | None, depth_scale: float | None
) -> None:
    """Start to annotate a folder of frames. `depth_scale` is in millimetres per unit."""
    if is_pear(frames):
        files = pear_frames(frames)
    else:
        files = open_frames(frames, camera=camera, depth_scale=depth_scale)
    Annotations.create(folder, files)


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
    return scene


def annotate_with_estimate(
    estimate: Estimate, photo: Path | None, folder: Path, number: int
) -> int:
    """Annotate a photo with an estimate, and return the index of its frame.

    The scan `number` gets the estimate's pose. For 0, the estimate's shape becomes a new scan.
    """
    annotations = load_annotations(folder)
    index = annotations.index_of(photo) if photo else None
    if index is None:
        raise PlantPoseError(f"This photo is not among the frames of the annotations in {folder}.")
    if annotations.frames[index].done:
        raise PlantPoseError("That frame's annotation is marked as done. Reopen it to change it.")
    if number > len(annotations.scans):
        raise PlantPoseError(f"The annotations have only {len(annotations.scans)} scans.")
    if number == 0:
        number = annotations.add_model(
            f"Predicted {estimate.category.name}",
            estimate.shape(),
            category=estimate.category,
            scale=estimate.scale,
            offsets=estimate.offsets,
        )
    annotations.update(index, annotations.poses(index) | {number: estimate.T_camera_fruit})
    return index


def _same_poses(poses: dict[int, Array], others: dict[int, Array]) -> bool:
    if poses.keys() != others.keys():
        return False
    return all(
        np.allclose(T, others[number], rtol=0, atol=_POSE_TOLERANCE) for number, T in poses.items()
    )
