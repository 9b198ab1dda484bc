"""Parsing a camera file into plain values, whatever its syntax."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from ...core.errors import PlantPoseError
from ..files import read_document, read_text, reading

# Record3D's JSON also holds a pose for each frame of a recording.
_MAX_JSON_MB = 16
_MAX_OTHER_MB = 1
_MAX_ARRAY_SIZE = 100

_ZED_SECTION = re.compile(r"^\[LEFT_CAM_\w+\]", re.MULTILINE)
_NUMBER_SEPARATORS = re.compile(r"[\s,;\[\]]+")
_COMMENT = re.compile("#.*")


class _CameraYamlLoader(yaml.SafeLoader):
    """Reads OpenCV's matrices and DexYCB's tuples as plain values, and refuses aliases."""

    def fetch_alias(self) -> None:
        # A few lines of aliases can stand for gigabytes.
        raise ValueError("a camera file has no use for YAML's aliases.")

    def construct_opencv_matrix(self, node: Any) -> object:
        return self.construct_mapping(node, deep=True)

    def construct_tuple(self, node: Any) -> object:
        return self.construct_sequence(node, deep=True)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        seen = set()
        for key in keys:
            if key in seen:
                raise ValueError(f"it has `{key}` twice.")
            seen.add(key)
        return super().construct_mapping(node, deep)


_CameraYamlLoader.add_constructor(
    "tag:yaml.org,2002:opencv-matrix", _CameraYamlLoader.construct_opencv_matrix
)
_CameraYamlLoader.add_constructor(
    "tag:yaml.org,2002:python/tuple", _CameraYamlLoader.construct_tuple
)


def read_camera_file(path: Path) -> Any:
    """A camera file's mapping of fields, or the numbers of a file that holds only a matrix."""
    suffix = path.suffix.lower()
    max_mb = _MAX_JSON_MB if suffix in (".json", "") else _MAX_OTHER_MB
    if path.stat().st_size > max_mb * 10**6:
        raise PlantPoseError(f"{path} is over {max_mb} MB, so it is not one camera's file.")

    if suffix in (".json", ".toml"):
        return read_document(path, object)
    if suffix in (".mat", ".npy", ".npz"):
        # SciPy and NumPy let any exception out of their parsers.
        with reading(path, Exception):
            return _read_mat(path) if suffix == ".mat" else _read_numpy(path)
    with reading(path, yaml.YAMLError, ElementTree.ParseError, LookupError, TypeError):
        if suffix == ".xml":
            return _xml_value(ElementTree.parse(path).getroot())
        if b"\0" in path.read_bytes():
            raise ValueError("it is neither UTF-8 text nor a MAT, NPY or NPZ file.")
        text = read_text(path)
        if not text.strip():
            raise ValueError("it is empty.")
        if _ZED_SECTION.search(text):
            raise ValueError(
                "its `LEFT_CAM` sections are a ZED's factory calibration, which does not fit the "
                "rectified photos that the ZED SDK gives. Give the SDK's `left_cam` parameters, or "
                "ROS's camera_info. For raw photos, copy their section's fields into a JSON file."
            )
        if suffix in (".yaml", ".yml"):
            return _parse_yaml(text)
        if text.lstrip().startswith("{"):
            return read_document(path, object)
        has_keys = ":" in _COMMENT.sub("", text)
        return _parse_yaml(text) if has_keys else _parse_numbers(text)


def _parse_yaml(text: str) -> Any:
    """The first document, since `rostopic echo` writes one for each message."""
    # OpenCV's first line is not valid YAML.
    text = re.sub(r"\A%YAML:.*", "", text)
    return next(yaml.load_all(text, _CameraYamlLoader), {})


def _parse_numbers(text: str) -> list[float]:
    """The numbers of a matrix, as NumPy saves or prints it."""
    words = _NUMBER_SEPARATORS.split(_COMMENT.sub("", text))
    try:
        return [float(word) for word in words if word]
    except ValueError as error:
        raise ValueError(f"a camera in a text file is a 3×3 matrix of numbers ({error}).") from None


def _xml_value(element: ElementTree.Element) -> Any:
    """An element's children by their tags, or else its one word or its list of words."""
    if len(element):
        return {child.tag: _xml_value(child) for child in element}
    words = (element.text or "").split()
    return words[0] if len(words) == 1 else words


def _read_mat(path: Path) -> dict[str, Any]:
    """The small variables of a MATLAB file."""
    from scipy.io import loadmat, whosmat

    names = [name for name, shape, _ in whosmat(path) if np.prod(shape) <= _MAX_ARRAY_SIZE]
    variables = loadmat(path, variable_names=names, simplify_cells=True)
    return {name: variables[name] for name in names}


def _read_numpy(path: Path) -> Any:
    """An NPY file's array, or an NPZ file's arrays by name."""
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return np.array(loaded)
    with loaded:
        if sum(member.file_size for member in loaded.zip.infolist()) > _MAX_JSON_MB * 10**6:
            raise ValueError("it holds too much to be one camera's file.")
        return dict(loaded)
