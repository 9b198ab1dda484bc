"""Pictures of an evaluation's frames: the truth in green, and each method in its own colour."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from ...core.arrays import Array
from ...core.display.drawing import colour_of, draw_fruit
from ...core.errors import PlantPoseError
from ...core.geometry.camera import Camera
from ...core.geometry.mesh import Mesh
from ...core.geometry.transforms import from_Rt, invert, rotation_about
from ...formats.files import write_file
from ...formats.imaging.frame_files import FrameFiles
from ...formats.imaging.images import jpeg_bytes, png_bytes
from ...formats.reports.evaluation_report import GalleryCard
from ...formats.results.review import Review
from ...formats.results.rigid_model import shape_if_known
from ...formats.results.scores import TRUTH, ScoredEstimate, worst_first

_GALLERY_SIZE = 48
# Frames with a miss or a false detection take only part of the gallery, so that errors show too.
_MAX_FAILURES_FIRST = _GALLERY_SIZE // 3
_CARD_WIDTH = 420
_CARD_JPEG_QUALITY = 80

_FIGURE_WIDTH = 1200
_MIN_HEIGHT = 4
# The side view's default rotation vector, in radians.
_SIDE_VIEW_ROTATION = (0, 1.1, 0)
# Its distance in radii of the objects' bounding sphere, and its focal length in image sides.
_SIDE_VIEW_DISTANCE = 4
_SIDE_VIEW_FOCAL_LENGTH = 1.8
_LEGEND_LEFT = _FIGURE_WIDTH + 16
_LEGEND_TOP = 12
_LEGEND_LINE_HEIGHT = 28
_LEGEND_FONT_SIZE = 22


class _ColouredMesh(NamedTuple):
    mesh: Mesh
    T_camera_mesh: Array
    colour: tuple[int, int, int]


def gallery(review: Review) -> list[GalleryCard]:
    """The worst frames that have a photo: some failures, the worst matches, then more failures."""
    rows = worst_first(review.rows, "rotation_deg")
    with_failures = dict.fromkeys(row.frame for row in rows if row.outcome != "matched")
    with_matches = dict.fromkeys(row.frame for row in rows if row.outcome == "matched")
    groups = [
        (with_failures, _MAX_FAILURES_FIRST),
        (with_matches, _GALLERY_SIZE),
        (with_failures, _GALLERY_SIZE),
    ]

    cards: dict[int, GalleryCard] = {}
    for frame_indices, limit in groups:
        for index in frame_indices:
            if len(cards) >= limit:
                break
            files = review.files(index)
            if index not in cards and files.photo and files.photo.exists():
                meshes = _coloured_meshes(review.estimates(index))
                picture = _camera_view(files, meshes, _CARD_WIDTH)
                cards[index] = GalleryCard(
                    name=files.name,
                    jpeg=jpeg_bytes(picture, quality=_CARD_JPEG_QUALITY),
                    rows=[row for row in review.rows if row.frame == index],
                )
    return list(cards.values())


def save_figure(review: Review, index: int, path: Path, R_view_camera: Array | None = None) -> None:
    """Save a frame as in the paper's third figure: the photo, and its fruit from another side."""
    meshes = _coloured_meshes(review.estimates(index))
    if not meshes:
        raise PlantPoseError("This frame has nothing to draw.")
    if R_view_camera is None:
        R_view_camera = rotation_about(_SIDE_VIEW_ROTATION)

    left = _camera_view(review.files(index), meshes, _FIGURE_WIDTH)
    right = _side_view(meshes, R_view_camera, side=len(left))
    figure = Image.fromarray(np.hstack([left, right]))

    legend = [(TRUTH, "Truth"), *enumerate(review.methods)]
    for line, (method, name) in enumerate(legend):
        position = (_LEGEND_LEFT, _LEGEND_TOP + _LEGEND_LINE_HEIGHT * line)
        ImageDraw.Draw(figure).text(position, name, colour_of(method), font_size=_LEGEND_FONT_SIZE)
    write_file(path, png_bytes(np.asarray(figure)))


def _coloured_meshes(estimates: Sequence[ScoredEstimate]) -> list[_ColouredMesh]:
    meshes = []
    for scored in estimates:
        mesh = shape_if_known(scored.estimate)
        if mesh is not None:
            colour = colour_of(scored.method)
            meshes.append(_ColouredMesh(mesh, scored.estimate.T_camera_fruit, colour))
    return meshes


def _camera_view(files: FrameFiles, meshes: list[_ColouredMesh], width: int) -> Array:
    """The photo, scaled to `width` pixels, with the meshes over it."""
    photo = files.open(depth=False)
    height = max(_MIN_HEIGHT, round(width * photo.camera.height / photo.camera.width))
    camera = photo.camera.resized(width, height)
    pixels = np.asarray(Image.fromarray(photo.pixels).resize(camera.size))
    for mesh, T_camera_mesh, colour in meshes:
        pixels = draw_fruit(pixels, camera, mesh, T_camera_mesh, colour)
    return pixels


def _side_view(meshes: list[_ColouredMesh], R_view_camera: Array, side: int) -> Array:
    """A white square of `side` pixels, with the meshes as a camera of this rotation sees them."""
    points = np.concatenate([mesh.moved(T).vertices for mesh, T, _ in meshes])
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    distance = _SIDE_VIEW_DISTANCE * np.linalg.norm(points - centre, axis=1).max()
    forward = R_view_camera[2]
    T_view_camera = invert(from_Rt(R_view_camera.T, centre - distance * forward))

    camera = Camera.centred(_SIDE_VIEW_FOCAL_LENGTH * side, side, side)
    pixels = np.full((side, side, 3), 255, np.uint8)
    for mesh, T_camera_mesh, colour in meshes:
        pixels = draw_fruit(pixels, camera, mesh, T_view_camera @ T_camera_mesh, colour)
    return pixels
