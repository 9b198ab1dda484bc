"""The `Lens` that a camera file's fields describe. An impossible one is refused with its cause."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.geometry.camera import MAX_SIDE, MIN_SIDE, Camera
from ...core.geometry.lens import Lens, Sizing
from . import camera_fields as names
from .camera_fields import Field, Fields, colour_camera_fields, fields_of, first, is_section
from .distortion_fields import read_distortion

# How far from the centre a principal point may be, over the image's side. YCB-Video's second
# camera is off by 0.083, and a 640×480 camera is off by 0.1 on an 800×600 photo.
_MAX_OFF_CENTRE = 0.09

# A focal length in pixels is at least this much of the image's half height, as a 220° fisheye's.
_MIN_FOCAL_OVER_RADIUS = 0.4
_MIN_FOCAL_OVER_SIDE = 0.05
# Intrinsics below these are fractions of the image.
_MAX_NORMALISED_CENTRE = 1.5
_MAX_NORMALISED_FOCAL = 10.0
_MAX_FOCAL_RATIO = 3.0
_MAX_SKEW = 0.1
# A recording's focal length may vary by this share as it focuses.
_MAX_FOCUS_BREATHING = 0.03

# Depth cameras have steps of 0.01 to 10 mm, so the three meanings of a depth scale do not overlap:
# RealSense's metres per step, BOP's millimetres per step, and Open3D's steps per metre.
_MIN_STEP_MM = 0.01
_MAX_STEP_MM = 10.0
_UNITS_MM = {
    "mm": 1.0,
    "millimeters": 1.0,
    "millimetres": 1.0,
    "m": 1e3,
    "meters": 1e3,
    "metres": 1e3,
}


def lens_from(document: Any) -> Lens:
    """The lens in a camera file's mapping of fields, or in a bare matrix.

    A fault is a `ValueError` that names the field.
    """
    fields = colour_camera_fields(document)
    K = _intrinsic_matrix(fields)
    size = _image_size(fields, K)
    sizing: Sizing = "scaled"
    if size is None:
        sizing = "unknown"
        size = size_around(K)
    elif is_section(document) and "CalibrationInformation" in document:
        sizing = "cropped"

    camera = Camera.from_matrix(K, *size)
    require_possible(camera)
    skew = _skew(fields, K)
    model, distortion = read_distortion(fields)
    lens = Lens(
        camera, distortion, model=model, skew=skew, sizing=sizing, depth_scale=_step_mm(fields)
    )
    return _binned(_windowed(lens, fields), fields)


def is_centred(cx: float, cy: float, size: tuple[int, int]) -> bool:
    """Whether a principal point lies near the centre of an image, as a real camera's does."""
    width, height = size
    is_centred_in_x = abs(cx + 0.5 - width / 2) <= _MAX_OFF_CENTRE * width
    return is_centred_in_x and abs(cy + 0.5 - height / 2) <= _MAX_OFF_CENTRE * height


def size_around(K: Array) -> tuple[int, int]:
    """A size that is centred on the principal point, to stand in until a photo gives the size."""
    width, height = np.clip(np.rint(2 * K[:2, 2] + 1), MIN_SIDE, MAX_SIDE)
    return int(width), int(height)


def require_possible(camera: Camera) -> None:
    """Raise a `ValueError` with the likely cause if no real camera has these intrinsics."""
    focal = min(camera.fx, camera.fy)
    radius = min(camera.cx, camera.cy, camera.width / 2, camera.height / 2)
    is_short = focal < max(_MIN_FOCAL_OVER_RADIUS * radius, _MIN_FOCAL_OVER_SIDE * min(camera.size))
    is_in_corner = max(abs(camera.cx), abs(camera.cy)) <= _MAX_NORMALISED_CENTRE
    if is_in_corner and (is_short or focal < _MAX_NORMALISED_FOCAL):
        raise ValueError(
            f"fx {camera.fx:g}, cx {camera.cx:g} and cy {camera.cy:g} look normalised. "
            "Give them in pixels: fx and cx times the width, and fy and cy times the height."
        )
    if is_short:
        raise ValueError(
            f"a focal length of {focal:g} is too short to be in pixels, and looks like "
            "millimetres. Multiply it by the image's width over the sensor's width in millimetres."
        )
    if max(camera.fx, camera.fy) > _MAX_FOCAL_RATIO * focal:
        raise ValueError(f"fx {camera.fx:g} and fy {camera.fy:g} are too unlike to be one lens's.")


def _intrinsic_matrix(fields: Fields) -> Array:
    """K (3, 3), from a matrix or from its four values. A file that has both must agree."""
    field = first(fields, names.MATRIX)
    if field is not None and is_section(field.value):
        field = None
    if field is None:
        return _matrix_from_values(fields)

    K = _matrix_in(field, fields)
    in_matrix = {names.FX: K[0, 0], names.FY: K[1, 1], names.CX: K[0, 2], names.CY: K[1, 2]}
    for aliases, value in in_matrix.items():
        stated = first(fields, aliases)
        if stated and not np.isclose(stated.number(), value, rtol=1e-3):
            raise ValueError(f"`{stated.key}` and `{field.key}` disagree.")
    if per_frame := fields.get("perframeintrinsiccoeffs"):
        focals = per_frame.numbers()[::4]
        if not np.allclose(focals, K[0, 0], rtol=_MAX_FOCUS_BREATHING):
            raise ValueError(f"the focal length changes too much in `{per_frame.key}`.")
    return K


def _matrix_from_values(fields: Fields) -> Array:
    values = []
    for aliases in (names.FX, names.FY, names.CX, names.CY):
        field = first(fields, aliases)
        if field is None:
            raise ValueError(f"it has no `{aliases[0]}`, and no matrix `K` or `camera_matrix`.")
        values.append(field.number())
    fx, fy, cx, cy = values
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


def _matrix_in(field: Field, fields: Fields) -> Array:
    numbers = field.numbers()
    # Kalibr lists the four values.
    if numbers.size == 4 and names.plain_name(field.key) == "intrinsics":
        fx, fy, cx, cy = numbers
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    # ScanNet pads the matrix to 4×4.
    if numbers.size == 16 and not numbers[[3, 7, 11]].any():
        numbers = numbers.reshape(4, 4)[:3, :3]
    if numbers.size != 9:
        raise ValueError(f"`{field.key}` must be a 3×3 matrix, but has {numbers.size} numbers.")

    K = numbers.reshape(3, 3)
    if K[2, :2].any() and not K[:2, 2].any():
        is_open3d = "intrinsicmatrix" in fields
        is_record3d = "w" in fields and "h" in fields
        if not (is_open3d or is_record3d):
            raise ValueError(
                f"`{field.key}` looks transposed: cx and cy belong in its last column."
            )
        K = K.T
    if not np.allclose([K[1, 0], *K[2]], [0, 0, 0, 1], atol=1e-6):
        raise ValueError(f"`{field.key}` is not of the form [[fx, s, cx], [0, fy, cy], [0, 0, 1]].")
    return K


def _skew(fields: Fields, K: Array) -> float:
    """The skew over fx."""
    skew = fields["skew"].number() if "skew" in fields else float(K[0, 1])
    if abs(skew) > _MAX_SKEW * K[0, 0]:
        raise ValueError(f"a `skew` of {skew:g} is more than a real camera has.")
    return float(skew / K[0, 0])


def _image_size(fields: Fields, K: Array) -> tuple[int, int] | None:
    """The width and height, if the file has them."""
    width = first(fields, names.WIDTH)
    height = first(fields, names.HEIGHT)
    if width and height:
        return width.whole_number(), height.whole_number()
    if only := width or height:
        raise ValueError(f"it has `{only.key}`, but no `{'height' if width else 'width'}`.")

    pair = first(fields, names.SIZE)
    if pair is None:
        return None
    sides = pair.value.split("x") if isinstance(pair.value, str) else pair.numbers()
    # A mode's name, such as HD720, leaves the size to the photo.
    if len(sides) < 2:
        return None
    size = Field(pair.key, sides[0]).whole_number(), Field(pair.key, sides[1]).whole_number()
    # Tools differ in the order, which the principal point shows unless the image is a crop.
    is_height_first = "shape" in pair.key or (pair.key == "resolution" and "k" in fields)
    orders = [size[::-1], size] if is_height_first else [size, size[::-1]]
    return next((order for order in orders if is_centred(K[0, 2], K[1, 2], order)), orders[0])


def _windowed(lens: Lens, fields: Fields) -> Lens:
    """The lens of ROS's region of interest. The file's matrix is the whole sensor's."""
    roi = first(fields, ("roi", "regionofinterest"))
    if roi is None:
        return lens
    if not is_section(roi.value):
        # OpenCV's list comes with a new matrix, and both describe only its undistorted photos.
        has_new_matrix = any("new" in name or "optimal" in name for name in fields)
        if has_new_matrix or not roi.numbers().any():
            return lens
    parts = fields_of(roi.value) if is_section(roi.value) else {}
    wanted = ("xoffset", "yoffset", "width", "height")
    if not all(name in parts for name in wanted):
        raise ValueError(f"`{roi.key}` must have `x_offset`, `y_offset`, `width` and `height`.")
    left, top, width, height = (parts[name].whole_number() for name in wanted)
    if not any((left, top, width, height)):
        return lens
    if not width or not height:
        raise ValueError(f"`{roi.key}` has no width or no height.")
    return replace(lens, camera=lens.camera.cropped(left, top, width, height), sizing="scaled")


def _binned(lens: Lens, fields: Fields) -> Lens:
    """The lens after ROS's binning, in which 0 means 1."""
    step_x, step_y = (
        max(1, fields[name].whole_number()) if name in fields else 1
        for name in ("binningx", "binningy")
    )
    if (step_x, step_y) == (1, 1):
        return lens
    if lens.sizing == "unknown":
        raise ValueError("`binning_x` and `binning_y` need the sensor's `width` and `height`.")
    width = lens.camera.width // step_x
    height = lens.camera.height // step_y
    whole_bins = lens.camera.cropped(0, 0, width * step_x, height * step_y)
    return replace(lens, camera=whole_bins.resized(width, height))


def _step_mm(fields: Fields) -> float | None:
    """The millimetres in one step of the camera's depth images, if the file says."""
    field = first(fields, names.DEPTH_SCALE)
    if field is None:
        return None
    if isinstance(field.value, str) and names.plain_name(field.value) in _UNITS_MM:
        return _UNITS_MM[names.plain_name(field.value)]
    scale = field.number()
    if scale > 0:
        for step_mm in (scale, scale * 1000, 1000 / scale):
            if _MIN_STEP_MM <= step_mm <= _MAX_STEP_MM:
                return step_mm
    raise ValueError(
        f"a `{field.key}` of {scale:g} fits no depth camera. Give the millimetres in one step."
    )
