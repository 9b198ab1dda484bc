"""A user's photo, undistorted, together with its camera and its depth."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.camera import MAX_SIDE, Camera
from ...core.geometry.lens import Lens
from ...core.geometry.orientation import UPRIGHT, turn_image, turn_matrix
from ..files import reading
from .cameras import (
    TYPICAL_FOCAL_MM,
    CameraSource,
    film_camera,
    has_aspect_ratio,
    load_lens,
    resized_lens,
)
from .depth import zero_invalid
from .exif import film_focal_mm
from .images import open_image, orientation_of, upright_pixels, video_frames

PhotoInput = Array | Image.Image | Path | str

# Whether a photo's camera is the user's, has the EXIF focal length, or has a typical one.
CameraOrigin = Literal["given", "exif", "typical"]

_BOX_FORM = "A box is four numbers: left, top, right and bottom, in pixels."

_MIN_PHOTO_SIDE = 16
# A box must cover this many pixels of the photo each way.
_MIN_BOX_SIDE = 4
# No coordinate of a box may exceed this many times the photo's longer side.
_MAX_BOX_COORDINATE = 4


@dataclass(frozen=True, eq=False)
class Photo:
    """A photo as a pinhole camera would have taken it.

    Attributes:
        name: Its name in messages.
        pixels: sRGB bytes (H, W, 3), upright and undistorted.
        lens: The camera at this resolution, with the original photo's distortion.
        camera_origin: Where that camera comes from.
        depth: Z (H, W) in metres at the same pixels, with 0 for no reading.
        orientation: The EXIF orientation that turned the stored photo upright.
    """

    name: str
    pixels: Array
    lens: Lens
    camera_origin: CameraOrigin
    depth: Array | None = None
    orientation: int = UPRIGHT

    def __repr__(self) -> str:
        channels = "RGB" if self.depth is None else "RGB-D"
        return f"<Photo {self.name}: {self.camera.width}×{self.camera.height} {channels}>"

    @property
    def camera(self) -> Camera:
        """The pinhole camera of `pixels`."""
        return self.lens.camera

    @cached_property
    def image(self) -> Image.Image:
        """`pixels` as a Pillow image."""
        return Image.fromarray(self.pixels)

    @property
    def R_photo_camera(self) -> Array:
        """The turn (3, 3) from the given camera's axes to the upright photo's, which poses are in.

        It is the identity unless EXIF turned the camera, and a reflection if EXIF mirrored it.
        """
        return turn_matrix(self.lens.orientation)

    def upright_pose(self, T_world_camera: Array) -> Array:
        """`T_world_photo`, from the pose of the given camera.

        A mirrored photo shows a mirrored world, so the world's x is then reversed.
        """
        T_camera_photo = np.eye(4)
        T_camera_photo[:3, :3] = self.R_photo_camera.T
        handedness = np.sign(np.linalg.det(T_camera_photo))
        return np.diag([handedness, 1, 1, 1]) @ T_world_camera @ T_camera_photo

    def boxes(self, boxes: ArrayLike) -> list[Array]:
        """`box` for each of a user's boxes."""
        return [self.box(row) for row in box_rows(boxes)]

    def box(self, box: ArrayLike) -> Array:
        """Check a user's box (x0, y0, x1, y1) on the upright original photo, and undistort it."""
        rows = box_rows(box)
        if len(rows) != 1:
            raise PlantPoseError(_BOX_FORM)
        row = rows[0]
        fault = self._fault_of(row)
        if fault is None:
            undistorted = self.lens.undistort_box(row)
            if self._sides_inside(undistorted).min() >= _MIN_BOX_SIDE / 2:
                return undistorted
            fault = "lies in the rim that undistorting cuts from"
        numbers = ", ".join(f"{number:g}" for number in row)
        raise PlantPoseError(
            f"The box [{numbers}] {fault} {self.name} ({self.camera.width}×{self.camera.height}). "
            "A box is left, top, right and bottom, in pixels."
        )

    def _fault_of(self, box: Array) -> str | None:
        """What is wrong with a box, as the words between it and the photo's name."""
        if not np.isfinite(box).all():
            return "has a number that is not finite, for"
        if (box[2:] < box[:2]).any():
            return "ends before it begins, in"
        if np.abs(box).max() >= _MAX_BOX_COORDINATE * max(self.camera.size):
            return "reaches far beyond"
        is_outside = (box[2:] < 0).any() or (box[:2] > self.camera.size).any()
        if is_outside:
            return "lies outside"
        if self._sides_inside(box).min() < _MIN_BOX_SIDE:
            return f"is under {_MIN_BOX_SIDE} pixels wide or high, so it covers too little of"
        return None

    def _sides_inside(self, box: Array) -> Array:
        return box[2:].clip(0, self.camera.size) - box[:2].clip(0, self.camera.size)


@dataclass(frozen=True, eq=False)
class ClipFrame:
    """A frame of a clip, with its time in seconds and its camera's pose where those are known."""

    photo: Photo
    time: float | None = None
    T_world_camera: Array | None = None


def box_rows(boxes: ArrayLike) -> Array:
    """A user's box or boxes as rows (N, 4), with only their shape checked."""
    try:
        rows = np.array(boxes, dtype=float)
    except (TypeError, ValueError):
        raise PlantPoseError(_BOX_FORM) from None
    if rows.size and rows.shape[-1:] != (4,):
        raise PlantPoseError(_BOX_FORM)
    return rows.reshape(-1, 4)


def open_photo(source: PhotoInput, camera: CameraSource | None, name: str = "the photo") -> Photo:
    """Read a photo, turn it upright, and undistort it.

    Args:
        source: A file, a Pillow image, or sRGB bytes (H, W, 3).
        camera: The camera that took it, at any resolution. Without one, the focal length is the
            one in the EXIF data, or else a typical one.
        name: What messages call an image or an array. A file is called by its path.
    """
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.shape[2:] != (3,):
            raise PlantPoseError("A photo must be RGB bytes of the shape (height, width, 3).")
        return _photo(name, source, camera, orientation=UPRIGHT)

    opened: AbstractContextManager[Image.Image]
    if isinstance(source, Image.Image):
        opened = nullcontext(source)
    elif isinstance(source, str | PathLike):
        name = str(source)
        opened = open_image(Path(source))
    else:
        raise PlantPoseError(
            f"A photo is a file, a Pillow image or a NumPy array, not a {type(source).__name__}."
        )
    with reading(name), opened as image:
        orientation = orientation_of(image)
        exif_focal_mm = film_focal_mm(image) if camera is None else None
        pixels = upright_pixels(image)
    return _photo(name, pixels, camera, orientation=orientation, exif_focal_mm=exif_focal_mm)


def video_photos(path: Path, camera: CameraSource | None) -> Iterator[Photo]:
    """Each frame of a video as a photo. The camera turns with a video that was shot rotated."""
    lens = None if camera is None else load_lens(camera)
    for pixels, orientation in video_frames(path):
        yield _photo(str(path), pixels, lens, orientation=orientation)


def with_depth(photo: Photo, depth: Array, name: str = "The depth") -> Photo:
    """The photo with a depth image, which is resized and undistorted to match it.

    `depth` is Z in metres, aligned to the original photo at any resolution. It is the sensor's,
    and turns with the photo, unless only the upright photo has its shape. `name` is what messages
    call it.
    """
    if photo.camera_origin != "given":
        raise PlantPoseError("Depth needs the camera that took the photo.", parameters=["camera"])
    if depth.ndim != 2 or depth.dtype.kind != "f":
        raise PlantPoseError("Depth must be metres as floats of the shape (height, width).")
    camera = photo.camera
    turned = turn_image(depth, photo.orientation)
    if has_aspect_ratio(camera, width=turned.shape[1], height=turned.shape[0]):
        depth = turned
    height, width = depth.shape
    if not has_aspect_ratio(camera, width, height):
        raise PlantPoseError(
            f"{name} is {width}×{height}, but its photo is {camera.width}×{camera.height}, "
            "which is another shape. Give depth that is aligned to the colour image."
        )
    if (width, height) != camera.size:
        image = Image.fromarray(depth.astype(np.float32))
        depth = np.asarray(image.resize(camera.size, Image.Resampling.NEAREST))
    return replace(photo, depth=photo.lens.undistort(zero_invalid(depth)))


def _photo(
    name: str,
    pixels: Array,
    camera: CameraSource | None,
    *,
    orientation: int,
    exif_focal_mm: float | None = None,
) -> Photo:
    """The photo of upright pixels, with the best camera that is known for them."""
    height, width = pixels.shape[:2]
    if min(width, height) < _MIN_PHOTO_SIDE:
        raise PlantPoseError(f"{name} is only {width}×{height} pixels.")
    if max(width, height) > MAX_SIDE:
        raise PlantPoseError(f"{name} is {width}×{height}, over the limit of {MAX_SIDE} a side.")

    origin: CameraOrigin
    if camera is not None:
        origin = "given"
        lens = resized_lens(load_lens(camera), width, height, photo=name, orientation=orientation)
    elif exif_focal_mm is not None:
        origin = "exif"
        lens = Lens(film_camera(exif_focal_mm, width, height))
    else:
        origin = "typical"
        lens = Lens(film_camera(TYPICAL_FOCAL_MM, width, height))
    return Photo(name, lens.undistort(pixels), lens, camera_origin=origin, orientation=orientation)
