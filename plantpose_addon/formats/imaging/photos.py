"""A user's photo, undistorted, together with its camera and its depth."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.camera import Camera
from ...core.geometry.lens import Lens
from .cameras import (
    TYPICAL_FOCAL_MM,
    CameraSource,
    film_camera,
    has_aspect_ratio,
    load_lens,
    resized_lens,
)
from .depth import zero_invalid
from .images import film_focal_mm, read_photo

# Whether a photo's camera is the user's, has the EXIF focal length, or has a typical one.
CameraOrigin = Literal["given", "exif", "typical"]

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
    """

    name: str
    pixels: Array
    lens: Lens
    camera_origin: CameraOrigin
    depth: Array | None = None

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

    def boxes(self, boxes: ArrayLike) -> list[Array]:
        """Check a user's boxes (x0, y0, x1, y1) on the original photo, and undistort them."""
        rows = np.array(boxes, dtype=float)
        if rows.size and rows.shape[-1:] != (4,):
            raise PlantPoseError("A box is four numbers: left, top, right and bottom, in pixels.")
        rows = rows.reshape(-1, 4)
        size = np.array(self.camera.size)
        for box in rows:
            sides_inside = box[2:].clip(0, size) - box[:2].clip(0, size)
            is_large_enough = (sides_inside >= _MIN_BOX_SIDE).all()
            is_near = (np.abs(box) < _MAX_BOX_COORDINATE * size.max()).all()
            if not (is_large_enough and is_near):
                raise PlantPoseError(
                    f"The box {box.tolist()} covers too little of {self.name} "
                    f"({self.camera.width}×{self.camera.height}). "
                    "A box is left, top, right and bottom, in pixels."
                )
        return [self.lens.undistort_box(box) for box in rows]


def open_photo(
    source: Array | Path | str, camera: CameraSource | None, name: str = "the photo"
) -> Photo:
    """Read and undistort a photo.

    Args:
        source: A file, or sRGB bytes (H, W, 3).
        camera: The camera that took it, at any resolution. Without one, the focal length is the
            one in the EXIF data, or else a typical one.
        name: What messages call an array. A file is called by its path.
    """
    exif_focal_mm = None
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.shape[2:] != (3,):
            raise PlantPoseError("A photo must be RGB bytes of the shape (height, width, 3).")
        pixels = source
    else:
        name = str(source)
        pixels = read_photo(Path(source))
        if camera is None:
            exif_focal_mm = film_focal_mm(Path(source))

    height, width = pixels.shape[:2]
    if min(width, height) < _MIN_PHOTO_SIDE:
        raise PlantPoseError(f"{name} is only {width}×{height} pixels.")

    if camera is not None:
        lens = resized_lens(load_lens(camera), width, height, photo=name)
        return Photo(name, lens.undistort(pixels), lens, camera_origin="given")
    if exif_focal_mm is not None:
        lens = Lens(film_camera(exif_focal_mm, width, height))
        return Photo(name, pixels, lens, camera_origin="exif")
    lens = Lens(film_camera(TYPICAL_FOCAL_MM, width, height))
    return Photo(name, pixels, lens, camera_origin="typical")


def with_depth(photo: Photo, depth: Array, name: str = "The depth") -> Photo:
    """The photo with a depth image, which is resized and undistorted to match it.

    `depth` is Z in metres, aligned to the original photo at any resolution. `name` is what
    messages call it.
    """
    if photo.camera_origin != "given":
        raise PlantPoseError("Depth needs the camera that took the photo.", parameters=["camera"])
    if depth.ndim != 2 or depth.dtype.kind != "f":
        raise PlantPoseError("Depth must be metres as floats of the shape (height, width).")
    camera = photo.camera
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
