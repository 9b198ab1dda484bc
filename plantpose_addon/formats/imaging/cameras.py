"""Reading camera intrinsics from the files of BOP, ROS, RealSense, OpenCV and Open3D."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import msgspec
import numpy as np
import yaml

from ... import presets
from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.camera import Camera
from ...core.geometry.lens import Lens
from ..files import read_document, reading

CameraSource = Lens | Camera | Path | str

DEFAULT_CAMERA = "realsense-d435"

# For photos without EXIF data: the 35 mm equivalent focal length of a phone's main lens.
TYPICAL_FOCAL_MM = 28.0
_FILM_DIAGONAL_MM = 43.27

_MAX_FILE_BYTES = 10**6

# ROS, `rostopic echo`, OpenCV, RealSense and Open3D name the same fields differently.
_MATRIX_KEYS = ("camera_matrix", "cameraMatrix", "K", "k", "intrinsic_matrix")
_REALSENSE_KEY = "ppx"
_DISTORTION_KEYS = (
    "distortion_coefficients",
    "dist_coeffs",
    "distCoeffs",
    "dist_coeff",
    "coeffs",
    "D",
    "d",
)
# The names of OpenCV's distortion model in ROS and RealSense, without case or punctuation.
_SUPPORTED_MODELS = re.compile(
    "(distortion)?(none|plumbbob|rationalpolynomial|(inverse|modified)?brownconrady)?"
)
# A file's fields can hold anything, and `Camera` and `Lens` check their own values.
_MALFORMED_FILE_ERRORS = (
    yaml.YAMLError,
    ElementTree.ParseError,
    PlantPoseError,
    TypeError,
    AttributeError,
    KeyError,
    OverflowError,
)


class _BopDistortion(msgspec.Struct):
    """The optional field that a BOP `camera.json` may have beside the intrinsics."""

    distortion: tuple[float, ...] = ()


class _CameraYamlLoader(yaml.SafeLoader):
    """Reads OpenCV's tagged matrices as plain mappings, and refuses aliases."""

    def fetch_alias(self) -> None:
        # A few lines of aliases can stand for gigabytes.
        raise ValueError("a camera file has no use for YAML's aliases.")

    def construct_opencv_matrix(self, node: Any) -> object:
        return self.construct_mapping(node, deep=True)


_CameraYamlLoader.add_constructor(
    "tag:yaml.org,2002:opencv-matrix", _CameraYamlLoader.construct_opencv_matrix
)


def load_camera(source: CameraSource) -> Camera:
    """Load a pinhole camera: `fx`, `fy`, `cx`, `cy`, `width` and `height`, all in pixels.

    It has OpenCV's axes, with pixel centres on integers. The file's distortion is left out, so
    give `Predictor` the file itself to have photos undistorted.

    Args:
        source: A preset's name such as `realsense-d435`, or a camera file of BOP, ROS, RealSense,
            OpenCV or Open3D. A `Camera` is returned as it is.
    """
    return load_lens(source).camera


def load_lens(source: CameraSource) -> Lens:
    """A camera with its distortion, from any source that `load_camera` takes."""
    if isinstance(source, Lens):
        return source
    if isinstance(source, Camera):
        return Lens(source)
    path = presets.find("cameras", source)
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise PlantPoseError(f"{path} is over 1 MB, so it is not one camera's file.")

    suffix = path.suffix.lower()
    if suffix not in (".yaml", ".yml", ".xml"):
        fields = read_document(path, dict[str, Any])
        is_bop = not any(key in fields for key in (_REALSENSE_KEY, *_MATRIX_KEYS))
        if is_bop:
            camera = read_document(path, Camera)
            return Lens(camera, read_document(path, _BopDistortion).distortion)
    with reading(path, *_MALFORMED_FILE_ERRORS):
        if suffix == ".xml":
            fields = _read_xml_fields(path)
        elif suffix != ".json":
            fields = _read_yaml_fields(path)
        return _lens_from_fields(fields)


def has_aspect_ratio(camera: Camera, width: int, height: int) -> bool:
    """Whether an image of this size is the camera's own image scaled, to within one pixel."""
    return abs(width * camera.height / camera.width - height) <= 1


def resized_lens(lens: Lens, width: int, height: int, photo: Path | str) -> Lens:
    """The lens for a photo of this size, which may have been scaled but not cropped or rotated."""
    camera = lens.camera
    if not has_aspect_ratio(camera, width, height):
        raise PlantPoseError(
            f"{photo} is {width}×{height}, but the camera is {camera.width}×{camera.height}, "
            "which is another shape. Give the camera that took it.",
            parameters=["camera"],
        )
    return Lens(camera.resized(width, height), lens.distortion)


def film_camera(focal_mm: float, width: int, height: int) -> Camera:
    """The camera that has this 35 mm equivalent focal length and image size."""
    focal = float(focal_mm * np.hypot(width, height) / _FILM_DIAGONAL_MM)
    return Camera.centred(focal, width, height)


def _read_xml_fields(path: Path) -> dict[str, Any]:
    """The words in each top-level element. A matrix holds them in its `data` element."""
    fields = {}
    for element in ElementTree.parse(path).getroot():
        text = element.findtext("data")
        if not text:
            text = element.text
        fields[element.tag] = text.split() if text else []
    return fields


def _read_yaml_fields(path: Path) -> dict[str, Any]:
    """The file's first document, since `rostopic echo` writes one for each message."""
    # OpenCV's first line is not valid YAML.
    text = re.sub(r"\A%YAML:.*", "", path.read_text(encoding="utf-8-sig"))
    document = next(yaml.load_all(text, _CameraYamlLoader), None)
    return document if document else {}


def _lens_from_fields(fields: dict[str, Any]) -> Lens:
    _require_supported_model(fields)
    K = _intrinsic_matrix(fields)
    width = int(_numbers(fields, "image_width", "width").item())
    height = int(_numbers(fields, "image_height", "height").item())
    distortion = _distortion(fields)
    return Lens(Camera.from_matrix(K, width, height), distortion)


def _require_supported_model(fields: dict[str, Any]) -> None:
    model = fields.get("distortion_model")
    if not model:
        model = fields.get("model")
    if model and not _SUPPORTED_MODELS.fullmatch(re.sub("[^a-z]", "", str(model).lower())):
        raise ValueError(f"the distortion model {model} is not supported.")


def _intrinsic_matrix(fields: dict[str, Any]) -> Array:
    if _REALSENSE_KEY in fields:
        fx, fy, cx, cy = (_numbers(fields, key).item() for key in ("fx", "fy", "ppx", "ppy"))
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    K = _numbers(fields, *_MATRIX_KEYS).reshape(3, 3)
    # Open3D stores the matrix by columns.
    is_transposed = K[2, :2].any()
    return K.T if is_transposed else K


def _distortion(fields: dict[str, Any]) -> tuple[float, ...]:
    if any(key in fields for key in _DISTORTION_KEYS):
        return tuple(_numbers(fields, *_DISTORTION_KEYS).tolist())
    # Coefficients under an unknown name must not pass for a lens without distortion.
    if any(re.search("dist.*co", key) for key in fields):
        raise ValueError(f"it has no `{_DISTORTION_KEYS[0]}`.")
    return ()


def _numbers(fields: dict[str, Any], *keys: str) -> Array:
    """The numbers under the first of these keys that the file has, as a flat array."""
    present = [key for key in keys if key in fields]
    value = fields[present[0]] if present else None
    if value is None:
        raise ValueError(f"it has no `{keys[0]}`.")
    if isinstance(value, dict):
        value = value["data"]
    return np.array(value, dtype=float).ravel()
