"""Pictures of an evaluation's frames: the truth in green, and each method in its own colour."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ...core.arrays import Array
from ...core.display.drawing import colour_of, draw_fruit
from ...core.errors import PlantPoseError
from ...core.geometry.camera import Camera, look_at
from ...core.geometry.mesh import Mesh
from ...core.geometry.transforms import invert, rotation_about
from ...formats.files import write_file
from ...formats.imaging.images import jpeg_bytes, png_bytes
from ...formats.reports.evaluation_report import Card
from ...formats.results.review import Item, Review, Row

GALLERY = 48
_CARD_PX, _FIGURE_PX = 420, 1200
_Drawn = tuple[Mesh, Array, int]


def worst_first(rows: Sequence[Row], key: str) -> list[Row]:
    """Misses come first, then false detections, then matches from the largest error down."""

    def badness(row: Row) -> tuple[int, float]:
        error = row.errors.get(key, np.nan) * (-1 if key == "iou" else 1)
        return ("missed", "false", "matched").index(row.outcome), -np.nan_to_num(error, nan=-np.inf)

    return sorted(rows, key=badness)


def gallery(review: Review) -> list[Card]:
    """The worst frames that have a photo. Misses take at most a third, so that errors show too."""
    order = worst_first(review.rows, "rotation_deg")
    cards: dict[int, Card] = {}
    for matched, limit in ((False, GALLERY // 3), (True, GALLERY), (False, GALLERY)):
        for index in dict.fromkeys(r.frame for r in order if (r.outcome == "matched") == matched):
            if len(cards) >= limit:
                break
            shot = review.frame(index)[0]
            if index not in cards and shot.photo and shot.photo.exists():
                picture = jpeg_bytes(camera_view(review, index, _CARD_PX), quality=80)
                cards[index] = Card(
                    shot.name, picture, [r for r in review.rows if r.frame == index]
                )
    return list(cards.values())


def camera_view(review: Review, index: int, width: int) -> Array:
    shot, items = review.frame(index)
    photo = shot.open(depth=False)
    camera = photo.camera.resized(
        width, max(4, round(width * photo.camera.height / photo.camera.width))
    )
    return _draw(
        np.asarray(Image.fromarray(photo.pixels).resize(camera.size)),
        camera,
        _meshes(review, items),
    )


def save_figure(review: Review, index: int, path: Path, R_view_camera: Array | None = None) -> None:
    """The frame as in the paper's third figure: the photo, and the same fruit from another side."""
    left, drawn = camera_view(review, index, _FIGURE_PX), _meshes(review, review.frame(index)[1])
    if not drawn:
        raise PlantPoseError("This frame has nothing to draw.")
    R = rotation_about([0, 1.1, 0]) if R_view_camera is None else R_view_camera
    points = np.concatenate([mesh.moved(T).vertices for mesh, T, _ in drawn])
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    distance, side = 4 * np.linalg.norm(points - centre, axis=1).max(), len(left)
    T_camera_view = look_at(centre - distance * R[2], centre)
    T_camera_view[:3, :3] = R.T
    moved = [(mesh, invert(T_camera_view) @ T, method) for mesh, T, method in drawn]
    right = _draw(
        np.full((side, side, 3), 255, np.uint8), Camera.centred(1.8 * side, side, side), moved
    )
    figure = Image.fromarray(np.hstack([left, right]))
    for line, name in enumerate(["Truth", *review.methods]):
        place = (_FIGURE_PX + 16, 12 + 28 * line)
        ImageDraw.Draw(figure).text(place, name, colour_of(line - 1), font_size=22)
    write_file(path, png_bytes(np.asarray(figure)))


def _meshes(review: Review, items: list[Item]) -> list[_Drawn]:
    found = [(review.mesh(item.shape), np.array(item.T), item.method) for item in items]
    return [(mesh, T, method) for mesh, T, method in found if mesh]


def _draw(pixels: Array, camera: Camera, meshes: list[_Drawn]) -> Array:
    for mesh, T, method in meshes:
        pixels = draw_fruit(pixels, camera, mesh, T, colour_of(method))
    return pixels
