"""Reviewing an evaluation in a Blender scene: its list of results, and one frame at a time."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from ... import presets
from ...core.arrays import Array
from ...core.custom_properties import FRAME, ITEM, REVIEW
from ...core.display.drawing import MAGENTA, colour_of
from ...core.errors import PlantPoseError
from ...core.geometry.mesh import Mesh
from ...formats.imaging.photos import Photo
from ...formats.moved_files import is_there
from ...formats.results.review import MARKER, Review
from ...formats.results.rigid_model import is_deformable, shape_if_known
from ...formats.results.scores import TRUTH, ResultRow, ScoredEstimate, worst_first
from ..evaluate.figures import save_figure
from ..progress import Report
from . import annotation
from .network_maps import network_maps
from .overlays import Layers, show_estimates

_SCENE_NAME = "PLANTPose Review"
_CAMERA_ZOOM = 12
# In metres, for orbiting an object that has no mesh.
_LENGTH_WITHOUT_MESH = 0.2

_CAPTION_FORMATS = {
    "rotation_deg": "{:.1f}°",
    "across_mm": "{:.1f} mm across",
    "along_mm": "{:.1f} mm along",
    "deformation_mm": "shape {:.1f} mm",
    "iou": "IoU {:.2f}",
}
_MAX_CAPTIONS = 12
_WHITE = (255, 255, 255)


@dataclass(frozen=True, eq=False)
class Focus:
    """The object that a row of the list is about, with its photo and its mesh in its own frame."""

    photo: Photo
    scored: ScoredEstimate
    mesh: Mesh | None

    @property
    def world_position(self) -> Array:
        """Where the object is (3,) in the Blender scene."""
        from ...scene.viewport import viewer

        return (viewer.T_WORLD_CAMERA @ self.scored.estimate.T_camera_fruit)[:3, 3]

    @property
    def length(self) -> float:
        """Its longest side, in metres."""
        return _LENGTH_WITHOUT_MESH if self.mesh is None else self.mesh.extent.max()

    def network_maps(self, model: Path | str | None) -> Array | None:
        """What a model predicts at the object. The default is the shipped one for its label."""
        if self.mesh is None:
            return None
        if model is None and self.scored.label in presets.MODELS:
            model = self.scored.label
        return network_maps(model, self.photo, self.mesh.moved(self.scored.estimate.T_camera_fruit))


def review_in(folder: Path) -> Review:
    """An evaluation's review. Panels ask at each redraw, so it is read only when it has changed."""
    path = folder / MARKER
    return _read_review(folder, path.stat().st_mtime_ns if is_there(path) else 0)


@lru_cache(maxsize=1)
def _read_review(folder: Path, modified_ns: int) -> Review:
    return Review(folder)


@lru_cache(maxsize=1)
def listed_rows(review: Review, *, order: str, outcome: str, limit: float) -> list[ResultRow]:
    """The rows of the Review panel's list.

    Args:
        order: The key of the error to sort by, the worst first, or `frame`.
        outcome: The only outcome to list, or `all`.
        limit: Matches whose error is better than this are left out. With 0, none is.
    """
    rows = [row for row in review.rows if outcome in ("all", row.outcome)]
    if order == "frame":
        return rows
    if limit:
        rows = [row for row in rows if not _is_within(row, order, limit)]
    return worst_first(rows, order)


def new_review_scene(folder: Path) -> Any:
    """A new, empty scene for the evaluation in `folder`, once that is known to be readable."""
    import bpy

    review_in(folder)
    scene = bpy.data.scenes.new(_SCENE_NAME)
    scene[REVIEW] = str(folder)
    return scene


def show_frame(
    scene: Any, review: Review, index: int, layers: Layers
) -> tuple[Photo, list[ScoredEstimate]]:
    """Show the frame of this index, and return its photo and its estimates."""
    photo = review.files(index).open(depth=layers.needs_depth)
    estimates = review.estimates(index)
    show_estimates(scene, photo, estimates, methods=review.methods, layers=layers)
    scene[FRAME] = index
    return photo, estimates


def show_row(scene: Any, review: Review, row: ResultRow | None, layers: Layers) -> Focus | None:
    """Show a row's frame, or with no row the scene's present one.

    The focus is the row's own estimate or, for a miss, the frame's first object.
    """
    index = scene.get(FRAME, 0) if row is None else row.frame
    photo, estimates = show_frame(scene, review, index, layers)
    if not estimates:
        return None
    focused = estimates[0]
    for scored in estimates:
        if row is not None and scored.method == row.method and scored.errors == row.errors:
            focused = scored
            break
    return Focus(photo, focused, shape_if_known(focused.estimate))


def restore_photo(scene: Any, review: Review, *, with_depth_cloud: bool) -> None:
    """Show the present frame's photo again, and leave the scene's objects as they are."""
    from ...scene.viewport import viewer

    photo = review.files(scene.get(FRAME, 0)).open(depth=with_depth_cloud)
    viewer.show_photo(scene, photo.pixels, photo.camera, photo.depth)


def captions(review: Review, index: int) -> list[tuple[str, tuple[int, int, int]]]:
    """A frame's name, then each estimate's errors in its method's colour."""
    lines = [(review.frame_names[index], _WHITE)]
    for scored in review.estimates(index):
        if scored.method != TRUTH:
            text = f"{review.methods[scored.method]}, {scored.label}: {_describe_errors(scored)}"
            lines.append((text, colour_of(scored.method)))
            if scored.estimate.evidence_failed:
                lines.append((f"Its evidence failed: {scored.estimate.note}", MAGENTA))
    return lines[:_MAX_CAPTIONS]


def export_figure(scene: Any, review: Review, path: Path, view: Any) -> None:
    """Save the present frame, beside its fruit as the viewport's 3D region `view` sees them."""
    from ...scene.viewport import viewer

    save_figure(review, scene[FRAME], path, R_view_camera=viewer.view_rotation(view))


def send_to_annotations(
    scene: Any, review: Review, obj: Any, *, folder: Path, scan_number: int
) -> int:
    """Annotate the present frame with the prediction that `obj` shows, at the pose it has now.

    It places the scan of `scan_number`, or with 0 adds its own shape as a new scan. Returns the
    frame's index among the annotations in `folder`.
    """
    from ...scene.viewport import viewer

    frame_index = scene[FRAME]
    item = -1 if obj is None else obj.get(ITEM, -1)
    scored = review.estimates(frame_index)[item] if item >= 0 else None
    if scored is None or scored.method == TRUTH or not is_deformable(scored.estimate):
        raise PlantPoseError("Select a predicted fruit first.")
    moved = replace(scored.estimate, T_camera_fruit=viewer.pose_of(obj))
    return annotation.annotate_with_estimate(
        moved, review.files(frame_index).photo, folder, scan_number
    )


def save_blend(evaluation: str, path: str, report: Report) -> None:
    """A worker's job: save a .blend file, beside an evaluation, that opens on its first frame."""
    import bpy

    from ...scene.viewport import viewer

    folder = Path(evaluation)
    bpy.ops.wm.read_factory_settings(use_empty=True)
    scene = bpy.context.scene
    scene.name = _SCENE_NAME
    scene[REVIEW] = f"//{folder.name}"
    show_frame(scene, Review(folder), index=0, layers=Layers())
    viewer.pack_photo(scene)

    for screen in bpy.data.screens:
        for area in screen.areas:
            if area.type == "VIEW_3D":
                view = area.spaces.active.region_3d
                view.view_perspective = "CAMERA"
                view.view_camera_zoom = _CAMERA_ZOOM
    # No .blend1 backup.
    bpy.context.preferences.filepaths.save_version = 0
    bpy.ops.wm.save_as_mainfile(filepath=path, compress=True)


def _is_within(row: ResultRow, key: str, limit: float) -> bool:
    """Whether a row has this error, and on the good side of the limit."""
    if key not in row.errors:
        return False
    if key == "iou":
        return row.errors[key] >= limit
    return row.errors[key] < limit


def _describe_errors(scored: ScoredEstimate) -> str:
    if scored.match is None:
        return f"no true match, score {scored.estimate.score:.2f}"
    errors = scored.match.errors
    return ", ".join(
        template.format(errors[key]) for key, template in _CAPTION_FORMATS.items() if key in errors
    )
