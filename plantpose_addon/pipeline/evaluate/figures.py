"""Pictures of an evaluation's frames: the truth in green, and each method in its own colour."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from ...core.arrays import Array
from ...core.display.drawing import colour_of, draw_fruit, draw_numbers
from ...core.errors import PlantPoseError
from ...core.geometry.camera import Camera
from ...core.geometry.mesh import Mesh
from ...core.geometry.raster import NEAR
from ...core.geometry.transforms import from_Rt, invert, rotation_about, transform
from ...formats.files import write_file
from ...formats.imaging.frame_files import FrameFiles
from ...formats.imaging.images import jpeg_bytes, png_bytes
from ...formats.reports.gallery import GalleryCard
from ...formats.reports.tables import number_of
from ...formats.results.review import Review
from ...formats.results.rigid_model import AnyEstimate, shape_if_known
from ...formats.results.scores import TRUTH, ResultRow, ScoredEstimate, worst_first

_GALLERY_SIZE = 48
# Frames with a miss or a false detection take only part of the gallery, so that errors show too.
_MAX_FAILURES_FIRST = _GALLERY_SIZE // 3
# A crowded frame has numbers for its worst objects only.
_MAX_NUMBERS = 24
_CARD_WIDTH = 480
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
    failures: Counter[int] = Counter()
    worst_rotations: dict[int, float] = {}
    for row in review.rows:
        if row.outcome == "matched":
            worst = worst_rotations.get(row.frame, 0.0)
            worst_rotations[row.frame] = max(worst, row.errors["rotation_deg"])
        else:
            failures[row.frame] += 1
    with_failures = [index for index, _ in failures.most_common()]
    with_matches = sorted(worst_rotations, key=lambda index: -worst_rotations[index])
    groups = [
        (with_failures, _MAX_FAILURES_FIRST),
        (with_matches, _GALLERY_SIZE),
        (with_failures, _GALLERY_SIZE),
    ]

    rows_by_frame: dict[int, list[ResultRow]] = {}
    for frame_indices, limit in groups:
        for index in frame_indices:
            if len(rows_by_frame) >= limit:
                break
            photo = review.files(index).photo
            if photo and photo.exists():
                rows_by_frame[index] = []
    for row in review.rows:
        if row.frame in rows_by_frame:
            rows_by_frame[row.frame].append(row)
    return [_card(review, index, rows) for index, rows in rows_by_frame.items()]


def save_figure(review: Review, index: int, path: Path, R_view_camera: Array | None = None) -> None:
    """Save a frame as in the paper's third figure: the photo, and its fruit from another side."""
    meshes = _coloured_meshes(review.estimates(index))
    if not meshes:
        raise PlantPoseError("This frame has nothing to draw.")
    if R_view_camera is None:
        R_view_camera = rotation_about(_SIDE_VIEW_ROTATION)

    left, _ = _camera_view(review.files(index), meshes, _FIGURE_WIDTH)
    right = _side_view(meshes, R_view_camera, side=len(left))
    figure = Image.fromarray(np.hstack([left, right]))

    legend = [(TRUTH, "Truth"), *enumerate(review.methods)]
    for line, (method, name) in enumerate(legend):
        position = (_LEGEND_LEFT, _LEGEND_TOP + _LEGEND_LINE_HEIGHT * line)
        ImageDraw.Draw(figure).text(position, name, colour_of(method), font_size=_LEGEND_FONT_SIZE)
    write_file(path, png_bytes(np.asarray(figure)))


def _card(review: Review, index: int, rows: list[ResultRow]) -> GalleryCard:
    """A frame's picture, with a number on each true object and false detection that has a row."""
    files = review.files(index)
    estimates = review.estimates(index)
    pixels, camera = _camera_view(files, _coloured_meshes(estimates), _CARD_WIDTH)

    tags = {}
    for row in worst_first(rows, "rotation_deg"):
        number = number_of(row)
        if row.item is None or number is None or number in tags:
            continue
        scored = estimates[row.item]
        tags[number] = (number, _top_pixel(scored.estimate, camera), colour_of(scored.method))
        if len(tags) == _MAX_NUMBERS:
            break
    pixels, centres = draw_numbers(pixels, list(tags.values()))
    return GalleryCard(
        name=files.name,
        jpeg=jpeg_bytes(pixels, quality=_CARD_JPEG_QUALITY),
        rows=rows,
        numbers={
            number: (x / camera.width, y / camera.height)
            for number, (x, y) in zip(tags, centres, strict=True)
        },
    )


def _top_pixel(estimate: AnyEstimate, camera: Camera) -> Array:
    """The highest pixel (2,) of an estimate's outline, or that of its origin if it has no mesh.

    An estimate behind the camera gets the image's corner.
    """
    mesh = shape_if_known(estimate)
    vertices = np.zeros((1, 3)) if mesh is None else mesh.vertices
    points = transform(estimate.T_camera_fruit, vertices)
    pixels = camera.project(points[points[:, 2] > NEAR])
    inside = ((pixels >= 0) & (pixels < camera.size)).all(axis=1)
    if inside.any():
        pixels = pixels[inside]
    return pixels[pixels[:, 1].argmin()] if len(pixels) else np.zeros(2)


def _coloured_meshes(estimates: Sequence[ScoredEstimate]) -> list[_ColouredMesh]:
    meshes = []
    for scored in estimates:
        mesh = shape_if_known(scored.estimate)
        if mesh is not None:
            colour = colour_of(scored.method)
            meshes.append(_ColouredMesh(mesh, scored.estimate.T_camera_fruit, colour))
    return meshes


def _camera_view(
    files: FrameFiles, meshes: list[_ColouredMesh], width: int
) -> tuple[Array, Camera]:
    """The photo, scaled to `width` pixels and with the meshes over it, and its camera."""
    photo = files.open(depth=False)
    height = max(_MIN_HEIGHT, round(width * photo.camera.height / photo.camera.width))
    camera = photo.camera.resized(width, height)
    pixels = np.asarray(Image.fromarray(photo.pixels).resize(camera.size))
    for mesh, T_camera_mesh, colour in meshes:
        pixels = draw_fruit(pixels, camera, mesh, T_camera_mesh, colour)
    return pixels, camera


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
