"""Finding the COCO and YOLO files that label some photos."""

from collections.abc import Callable
from pathlib import Path

from ..dataset import reader
from ..imaging.frame_files import bop_scenes, ycb_metas
from .coco import is_coco, read_coco
from .listing import entries
from .photo_set import PhotoSet, split_named
from .yolo import is_yolo, read_yolo

_LABEL_FOLDER = "annotations"


def label_reader(path: Path) -> Callable[[Path], PhotoSet] | None:
    """The function that reads a file, if it is COCO's or YOLO's."""
    suffix = path.suffix.lower()
    if suffix == ".json" and is_coco(path):
        return read_coco
    if suffix in (".yaml", ".yml") and is_yolo(path):
        return read_yolo
    return None


def holds_only_labels(source: Path) -> bool:
    """Whether a file or a folder has COCO or YOLO labels, and no true poses."""
    if (source / reader.MARKER).exists() or bop_scenes(source) or ycb_metas(source):
        return False
    return any(map(label_reader, _candidates(source)))


def read_label_files(source: Path) -> list[PhotoSet]:
    """The photos of a label file, or of each one in a folder, its `annotations` and its splits."""
    return [read(path) for path in _candidates(source) if (read := label_reader(path))]


def _candidates(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source] if source.exists() else []
    paths = entries(source)
    for folder in filter(Path.is_dir, paths.copy()):
        if folder.name.lower() == _LABEL_FOLDER or split_named(folder.name):
            paths += entries(folder)
    return [path for path in paths if not path.is_dir()]
