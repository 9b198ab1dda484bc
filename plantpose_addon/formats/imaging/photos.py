"""A user's photo together with its camera, as a pinhole would have taken it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.camera import Camera
from ...core.geometry.lens import Lens
from ..results.predictions import CameraOrigin
from .cameras import TYPICAL_FOCAL_MM, CameraSource, film_camera, fit_lens, load_lens
from .depth import cleaned
from .images import film_focal_mm, read_photo


@dataclass(frozen=True, eq=False)
class Photo:
    """`pixels` are upright sRGB bytes with the lens's distortion taken out.

    `depth` is Z in metres at those same pixels, with 0 for no reading.
    """

    name: str
    pixels: Array
    lens: Lens
    camera_origin: CameraOrigin
    depth: Array | None = None

    @property
    def camera(self) -> Camera:
        return self.lens.camera

    @cached_property
    def image(self) -> Image.Image:
        return Image.fromarray(self.pixels)

    def boxes(self, boxes: ArrayLike) -> list[Array]:
        """A user's boxes on the original photo, checked, as boxes on `pixels`."""
        rows = np.array(boxes, dtype=float)
        if rows.size and rows.shape[-1:] != (4,):
            raise PlantPoseError("A box is four numbers: left, top, right and bottom, in pixels.")
        size = np.array([self.camera.width, self.camera.height])
        for box in rows.reshape(-1, 4):
            shown = box[2:].clip(0, size) - box[:2].clip(0, size)
            if not (shown >= 4).all() or not (np.abs(box) < 4 * size.max()).all():
                raise PlantPoseError(
                    f"The box {box.tolist()} covers too little of {self.name} "
                    f"({size[0]}×{size[1]}). "
                    "A box is left, top, right and bottom, in pixels."
                )
        return [self.lens.straighten_box(box) for box in rows.reshape(-1, 4)]


def open_photo(
    source: Array | Path | str, camera: CameraSource | None, name: str = "the photo"
) -> Photo:
    """Without a camera, the focal length is the one in the EXIF data, or else a typical one."""
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.shape[2:] != (3,):
            raise PlantPoseError("A photo must be RGB bytes of the shape (height, width, 3).")
        pixels, focal_mm = source, None
    else:
        name, pixels = str(source), read_photo(Path(source))
        focal_mm = film_focal_mm(Path(source)) if camera is None else None
    height, width = pixels.shape[:2]
    if min(width, height) < 16:
        raise PlantPoseError(f"{name} is only {width}×{height} pixels.")
    if camera is None:
        lens = Lens(film_camera(focal_mm or TYPICAL_FOCAL_MM, width, height))
        return Photo(name, pixels, lens, "exif" if focal_mm else "typical")
    lens = fit_lens(load_lens(camera), width, height, name)
    return Photo(name, lens.straighten(pixels), lens, "given")


def with_depth(photo: Photo, depth: Array, name: str = "The depth") -> Photo:
    """`depth` is in metres, and aligned to the original photo at any resolution."""
    if photo.camera_origin != "given":
        raise PlantPoseError("Depth needs the camera that took the photo.", parameters=["camera"])
    if depth.ndim != 2 or depth.dtype.kind != "f":
        raise PlantPoseError("Depth must be metres as floats of the shape (height, width).")
    (height, width), camera = depth.shape, photo.camera
    if abs(width * camera.height / camera.width - height) > 1:
        raise PlantPoseError(
            f"{name} is {width}×{height}, but its photo is {camera.width}×{camera.height}, "
            "which is another shape. Give depth that is aligned to the colour image."
        )
    if (width, height) != camera.size:
        image = Image.fromarray(depth.astype(np.float32))
        depth = np.asarray(image.resize(camera.size, Image.Resampling.NEAREST))
    return replace(photo, depth=photo.lens.straighten(cleaned(depth)))
