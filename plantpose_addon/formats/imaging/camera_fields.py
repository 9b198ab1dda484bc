"""Finding the colour camera's fields in a camera file, under the names that each tool gives them.

Names are compared in lower case and without punctuation, so `cameraMatrix` is `camera_matrix`.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array

MATRIX = (
    "cameramatrix",
    "k",
    "camk",
    "intrinsicmatrix",
    "intrinsicsmatrix",
    "intrinsics",
    "intrinsic",
    "cameraintrinsics",
    "mtx",
)
FX = ("fx", "flx")
FY = ("fy", "fly")
CX = ("cx", "ppx")
CY = ("cy", "ppy")
WIDTH = ("width", "imagewidth", "w")
HEIGHT = ("height", "imageheight", "h")
SIZE = ("resolution", "imagesize", "imsize", "imgsize", "size", "imageshape")
DEPTH_SCALE = ("depthscale", "depthunits", "depthunit", "factordepth", "depthfactor")

# Any name that may have to do with distortion. "Distance" has not.
LIKE_DISTORTION = re.compile(
    r"dist(?!ance)|coef|fisheye|radial|tangential|prism|kappa|^kc$|^d$|^[kps]\d$|^xi$|^cod[xy]$"
)

_MATRIX_KEYS = ("data", "rows", "cols", "dt", "dtype", "shape", "type_id")

_COLOUR = re.compile("colou?r|rgb")
_LEFT = re.compile("left|^cam0$")
_OTHER_SENSOR = re.compile("depth|^ir|infra|right|left")

_OAK_COLOUR_SOCKET = 0
_OAK_MODELS = {0: "opencv", 1: "fisheye"}
_KINECT_COLOUR_CAMERA = "CALIBRATION_CameraLocationPV0"
_KINECT_MODEL = "CALIBRATION_LensDistortionModelBrownConrady"
_KINECT_DISTORTION = ("k1", "k2", "k3", "k4", "k5", "k6", "codx", "cody", "p2", "p1")


class Field(NamedTuple):
    """A value, with its key as the file spells it."""

    key: str
    value: Any

    def numbers(self) -> Array:
        """The value as a flat array. ROS and OpenCV keep a matrix's numbers under `data`."""
        value = self.value["data"] if _is_matrix(self.value) else self.value
        try:
            numbers = np.array(value, dtype=float).ravel()
        except (TypeError, ValueError, OverflowError):
            raise ValueError(f"`{self.key}` must hold only numbers.") from None
        if not np.isfinite(numbers).all():
            raise ValueError(f"`{self.key}` must hold only finite numbers.")
        return numbers

    def number(self) -> float:
        """The value, which must be one number."""
        numbers = self.numbers()
        if numbers.size != 1 or isinstance(self.value, bool):
            raise ValueError(f"`{self.key}` must be one number.")
        return float(numbers[0])

    def whole_number(self) -> int:
        """The value, which must be a count of pixels."""
        number = self.number()
        if number < 0 or not number.is_integer():
            raise ValueError(f"`{self.key}` must be a whole number of pixels, not {number:g}.")
        return int(number)


Fields = dict[str, Field]


def plain_name(key: object) -> str:
    """A key in lower case, without punctuation."""
    return re.sub("[^a-z0-9]", "", str(key).lower())


def fields_of(section: Mapping[Any, Any]) -> Fields:
    """A mapping's fields by their plain names, without the null ones."""
    return {
        plain_name(key): Field(str(key), value)
        for key, value in section.items()
        if value is not None
    }


def first(fields: Fields, names: tuple[str, ...]) -> Field | None:
    """The field with the first of these plain names that is present."""
    return next((fields[name] for name in names if name in fields), None)


def colour_camera_fields(document: Any) -> Fields:
    """The fields of a file's colour camera, out of their sections. Bare numbers are its matrix."""
    if not isinstance(document, Mapping):
        return fields_of({"K": document})
    if "cameraData" in document:
        return _oak_fields(document["cameraData"])
    if "CalibrationInformation" in document:
        return _kinect_fields(document["CalibrationInformation"]["Cameras"])
    is_by_image = document and all(str(key).isdecimal() for key in document)
    return _scene_fields(document) if is_by_image else _flattened(document)


def is_section(value: Any) -> bool:
    """Whether a value is a mapping of fields, and not a matrix."""
    return isinstance(value, Mapping) and not _is_matrix(value)


def _is_matrix(value: Any) -> bool:
    if not isinstance(value, Mapping) or "data" not in value:
        return False
    return not isinstance(value["data"], Mapping) and all(key in _MATRIX_KEYS for key in value)


def _flattened(section: Mapping[Any, Any]) -> Fields:
    """A section's own fields, and those of the sections in it that describe the same camera."""
    fields = fields_of(section)
    if not _has_intrinsics(fields):
        fields = _of_one_sensor(fields)
    sections = {name: field for name, field in fields.items() if is_section(field.value)}
    cameras = [name for name, field in sections.items() if _holds_camera(field.value)]
    if len(cameras) > 1 and not _has_intrinsics(fields):
        keys = ", ".join(f"`{fields[name].key}`" for name in cameras[:3])
        raise ValueError(f"it holds several cameras ({keys}). Keep only the one of the photos.")
    if cameras and cameras[0].startswith("depth") and not _has_intrinsics(fields):
        raise ValueError(f"it holds only `{fields[cameras[0]].key}`, and no colour camera.")

    merged = dict(fields)
    for name, field in sections.items():
        if name in cameras:
            belongs = not _has_intrinsics(fields)
        elif _OTHER_SENSOR.search(name):
            belongs = False
        else:
            inner_names = fields_of(field.value)
            is_about_lens = any(LIKE_DISTORTION.search(inner) for inner in (name, *inner_names))
            belongs = is_about_lens or name in (*SIZE, "image")
        if belongs:
            if merged[name] is field:
                del merged[name]
            inner = _flattened(field.value)
            is_distortion = name not in cameras and LIKE_DISTORTION.search(name)
            merged |= _as_distortion(inner, field.key) if is_distortion else inner
            if "fisheye" in name:
                merged["fisheye"] = Field(field.key, True)
    return merged


def _as_distortion(fields: Fields, section_key: str) -> Fields:
    """A distortion section's fields, named so that none can pass for something else."""
    renamed = {}
    for name, field in fields.items():
        full_name = name if LIKE_DISTORTION.search(name) else f"distortion{name}"
        renamed[full_name] = Field(f"{section_key}.{field.key}", field.value)
    return renamed


def _of_one_sensor(fields: Fields) -> Fields:
    """Of several sensors' fields, the colour or else the left one's, as if it were alone."""
    for sensor in (_COLOUR, _LEFT):
        own = {sensor.sub("", name): field for name, field in fields.items() if sensor.search(name)}
        if not _has_intrinsics(own) and not any(_holds_camera(f.value) for f in own.values()):
            continue
        shared = {
            name: field
            for name, field in fields.items()
            if name in DEPTH_SCALE or not (sensor.search(name) or _OTHER_SENSOR.search(name))
        }
        shared = {name: field for name, field in shared.items() if not _holds_camera(field.value)}
        return _depth_unit(fields) | shared | own
    return fields


def _depth_unit(fields: Fields) -> Fields:
    """The unit in the depth sensor's section, which still holds once depth is aligned to colour."""
    unit = {}
    for name, field in fields.items():
        if "depth" in name and is_section(field.value):
            for inner_name, inner in fields_of(field.value).items():
                if inner_name in DEPTH_SCALE:
                    unit[inner_name] = inner
                elif f"depth{inner_name}" in DEPTH_SCALE:
                    unit[f"depth{inner_name}"] = inner
    return unit


def _has_intrinsics(fields: Fields) -> bool:
    return any(name in fields and not is_section(fields[name].value) for name in (*FX, *MATRIX))


def _holds_camera(value: Any) -> bool:
    if not is_section(value):
        return False
    return _has_intrinsics(fields_of(value)) or any(map(_holds_camera, value.values()))


def _scene_fields(cameras_by_image: Mapping[Any, Any]) -> Fields:
    """The camera in BOP's `scene_camera.json`, if all images have the same."""
    camera, *others = (_flattened(entry) for entry in cameras_by_image.values())
    for name in (*MATRIX, *FX, *FY, *CX, *CY, *DEPTH_SCALE):
        if any(other.get(name) != camera.get(name) for other in others):
            raise ValueError("its images have different cameras. Give the scene's folder instead.")
    return camera


def _oak_fields(sockets_and_cameras: Any) -> Fields:
    """The colour camera in DepthAI's dump of an OAK's calibration."""
    cameras = dict(sockets_and_cameras)
    if _OAK_COLOUR_SOCKET not in cameras:
        raise ValueError("`cameraData` has no colour camera, which is at socket 0.")
    camera = dict(cameras[_OAK_COLOUR_SOCKET])
    kind = camera.pop("cameraType", 0)
    if kind not in _OAK_MODELS:
        raise ValueError(f"the `cameraType` {kind} is neither perspective nor fisheye.")
    return fields_of(camera | {"distortion_model": _OAK_MODELS[kind]})


def _kinect_fields(cameras: Any) -> Fields:
    """The colour camera in an Azure Kinect's raw calibration, as its whole 4:3 sensor."""
    colour = [camera for camera in cameras if camera["Location"] == _KINECT_COLOUR_CAMERA]
    if not colour:
        raise ValueError("`Cameras` has no colour camera.")
    intrinsics = colour[0]["Intrinsics"]
    if intrinsics["ModelType"] != _KINECT_MODEL:
        raise ValueError(f"the `ModelType` {intrinsics['ModelType']} is not supported.")
    width, height = colour[0]["SensorWidth"], colour[0]["SensorHeight"]
    # These are fractions of the image, from its corner.
    cx, cy, fx, fy, *distortion = Field("ModelParameters", intrinsics["ModelParameters"]).numbers()
    # Early devices were calibrated on the 16:9 middle of the sensor.
    sensor_height = width * 3 // 4
    camera = {
        "fx": fx * width,
        "fy": fy * height,
        "cx": cx * width - 0.5,
        "cy": cy * height - 0.5 + (sensor_height - height) / 2,
        "width": width,
        "height": sensor_height,
        "distortion_model": "opencv",
    }
    return fields_of(camera | dict(zip(_KINECT_DISTORTION, distortion, strict=False)))
