"""Drawing posed meshes over pictures."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from ..arrays import Array
from ..geometry.camera import Camera
from ..geometry.mesh import Mesh
from ..geometry.raster import rasterise
from ..geometry.transforms import transform

BLUE = (40, 130, 255)
GREEN = (40, 220, 90)

_HEAT = np.array([[0.1, 0.2, 0.9], [0.1, 0.8, 0.7], [0.95, 0.9, 0.2], [0.95, 0.2, 0.1]])
AXIS_COLOURS = ((255, 60, 60), (60, 220, 60), (70, 110, 255))
_METHOD_COLOURS = (
    BLUE,
    (240, 60, 50),
    (190, 90, 240),
    (255, 160, 20),
    (20, 200, 210),
    (240, 110, 180),
)


def colour_of(method: int) -> tuple[int, int, int]:
    """The truth, which is method -1, is green."""
    return GREEN if method < 0 else _METHOD_COLOURS[method % len(_METHOD_COLOURS)]


def draw_fruit(
    image: Array, camera: Camera, mesh: Mesh, T_camera_fruit: Array, colour: tuple[int, int, int]
) -> Array:
    """The picture with a mesh's shaded, see-through surface, its outline and its axes."""
    from scipy.ndimage import minimum_filter

    posed = mesh.moved(T_camera_fruit)
    patch = rasterise(posed, camera)
    line = max(1, round(min(camera.width, camera.height) / 400))
    vectors = posed.face_vectors()
    facing = np.abs(vectors[:, 2]) / np.linalg.norm(vectors, axis=1).clip(1e-30)
    inner = minimum_filter(patch.mask, 2 * line + 1, mode="constant")

    result = image.copy()
    height, width = patch.mask.shape
    window = result[patch.y : patch.y + height, patch.x : patch.x + width]
    shaded = np.outer(0.35 + 0.65 * facing[patch.face[inner]], colour)
    window[inner] = 0.8 * window[inner] + 0.2 * shaded
    window[patch.mask & ~inner] = colour

    picture = Image.fromarray(result)
    ends = transform(T_camera_fruit, np.vstack([np.zeros(3), np.eye(3) * 0.3 * mesh.extent.max()]))
    if (ends[:, 2] > 0.01).all():
        origin, *tips = camera.project(ends).tolist()
        for tip, axis_colour in zip(tips, AXIS_COLOURS, strict=True):
            ImageDraw.Draw(picture).line([*origin, *tip], axis_colour, line + 1)
    return np.asarray(picture)


def contact_sheet(images: Sequence[Array], columns: int, width: int) -> Array:
    """The pictures in a grid, each scaled to `width`."""
    height = round(width * images[0].shape[0] / images[0].shape[1])
    columns = min(columns, len(images))
    sheet = Image.new("RGB", (columns * width, -(-len(images) // columns) * height))
    for index, image in enumerate(images):
        row, column = divmod(index, columns)
        sheet.paste(Image.fromarray(image).resize((width, height)), (column * width, row * height))
    return np.asarray(sheet)


def draw_outline(image: Array, mask: Array, colour: tuple[int, int, int]) -> Array:
    from scipy.ndimage import binary_dilation

    return np.where((binary_dilation(mask) & ~mask)[..., None], colour, image).astype(np.uint8)


def heat_colours(shares: Array) -> Array:
    """From blue at 0 to red at 1, as (..., 3) from 0 to 1."""
    return np.stack([np.interp(3 * shares, range(4), channel) for channel in _HEAT.T], axis=-1)


def draw_boxes(image: Array, boxes: Sequence[Array]) -> Array:
    picture = Image.fromarray(image)
    for box in boxes:
        ImageDraw.Draw(picture).rectangle(box.tolist(), outline=BLUE)
    return np.asarray(picture)


def draw_curve(values: Sequence[float], width: int) -> Array:
    """A small chart of positive values on a logarithmic scale, with its range written on it."""
    height, ink = width * 5 // 8, (200, 200, 200)
    means = np.array(
        [part.mean() for part in np.array_split(np.array(values), min(len(values), width // 2))]
    )
    logs = np.log(means.clip(1e-6))
    y = 20 + (height - 40) * (logs.max() - logs) / max(np.ptp(logs), 1e-6)
    picture = Image.new("RGB", (width, height), (36, 36, 36))
    pen = ImageDraw.Draw(picture)
    pen.line(np.column_stack([np.linspace(4, width - 4, len(y)), y]).ravel().tolist(), BLUE, 2)
    pen.text((4, 2), f"loss {means.max():.3g}", ink, font_size=14)
    pen.text((4, height - 17), f"{means.min():.3g}", ink, font_size=14)
    return np.asarray(picture)
