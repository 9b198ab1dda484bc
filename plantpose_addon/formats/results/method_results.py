"""Any method's results as one: ours, BOP's CSV, MegaPose's and HappyPose's JSON, and DOPE's."""

import csv
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from scipy.spatial.transform import Rotation

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.estimation.estimate import Estimate
from ...core.geometry.lens import Lens
from ...core.geometry.transforms import from_Rt, is_rigid, nearest_rotation
from ..bop import Vector
from ..categories import load_category
from ..files import read_document, read_text, reading
from ..imaging.frame_files import FrameFiles
from . import predictions

Image = Path | tuple[int, int]
_COLUMNS = ("scene_id", "im_id", "obj_id", "score", "R", "t")


@dataclass(frozen=True, eq=False)
class Guess:
    """`label` is an object's number or name. Only ours have an `estimate`, with a shape.

    DOPE's poses are `of_box`: they place the centre of the model's box, not its origin.
    """

    label: int | str
    T_camera_model: Array
    score: float = 1.0
    estimate: Estimate | None = None
    of_box: bool = False


@dataclass(frozen=True, eq=False)
class MethodResults:
    """`categories` are those that our model knows, and `shots` the photos that it was given."""

    name: str
    images: dict[Image, list[Guess]]
    categories: list[str] = field(default_factory=list)
    shots: dict[Image, FrameFiles] = field(default_factory=dict)


class _MegaPose(Struct):
    label: str
    TWO: tuple[predictions.Row, Vector]


class _DopeObject(Struct, rename={"label": "class"}):
    label: str
    location: Vector | None = None
    quaternion_xyzw: predictions.Row | None = None
    score: float = 1.0


class _Dope(Struct):
    objects: list[_DopeObject]


def read_results(path: Path, dope_units: str | None = None) -> MethodResults:
    """One method's file, or its folder of JSON files that are each named after their image."""
    if not path.exists():
        raise PlantPoseError(f"Cannot read {path}: no such file or folder.")
    if path.name == predictions.MARKER or (path / predictions.MARKER).exists():
        return _ours(path if path.is_dir() else path.parent)
    if path.suffix.lower() == ".csv":
        return _from_bop(path)
    patterns = (
        "outputs/object_data*.json",
        "*/outputs/object_data*.json",
        "[!._]*.json",
        "*/[!._]*.json",
    )
    files = (
        next(filter(None, (sorted(path.glob(p)) for p in patterns)), [])
        if path.is_dir()
        else [path]
    )
    if not files:
        raise PlantPoseError(f"{path} holds no predictions.json and no other JSON results.")
    documents = {file: read_document(file, list[_MegaPose] | _Dope) for file in files}  # type: ignore[arg-type]
    metres = _dope_unit([d for d in documents.values() if isinstance(d, _Dope)], dope_units, path)
    images: dict[Image, list[Guess]] = {}
    for file, document in documents.items():
        with reading(file):
            if isinstance(document, _Dope):
                images[file] = [
                    Guess(
                        o.label,
                        _pose(o.quaternion_xyzw, np.multiply(o.location, metres)),
                        o.score,
                        None,
                        True,
                    )
                    for o in document.objects
                    if o.location and o.quaternion_xyzw
                ]
            else:
                # MegaPose's file is always `<example>/outputs/object_data.json`.
                image = file.absolute().parents[1] if file.stem.startswith("object_data") else file
                images[image] = [Guess(o.label, _pose(*o.TWO)) for o in document]
    return MethodResults(path.absolute().stem, images)


def _ours(folder: Path) -> MethodResults:
    stored = predictions.read_predictions(folder)
    categories = {
        n: load_category(folder / f"categories/{k}") for k, n in enumerate(stored.categories)
    }
    results = MethodResults(folder.absolute().name, {}, stored.categories)
    with reading(folder / predictions.MARKER, KeyError):
        for image in stored.images:
            key = Path(image.source if image.frame is None else image.name)
            estimates = [predictions.estimate_of(f, categories[f.category]) for f in image.fruit]
            results.images[key] = [
                Guess(e.category.name, e.T_camera_fruit, e.score, e) for e in estimates
            ]
            results.shots[key] = FrameFiles(image.name, folder / image.photo, Lens(image.camera))
    return results


def _from_bop(path: Path) -> MethodResults:
    images: dict[Image, list[Guess]] = {}
    with reading(path, csv.Error):
        file = read_text(path).splitlines()
        lines = [(n, line) for n, line in enumerate(file, 1) if line.strip(' \t\r\n,;"')]
        start = next((k for k, (_, line) in enumerate(lines) if "scene_id" in line.lower()), None)
        if not lines:
            raise ValueError("it is empty.")
        # Spreadsheets save with semicolons or tabs in some countries, and then with decimal commas.
        delimiter = max(",;\t", key=lines[start or 0][1].count)
        rows = csv.reader(
            (line for _, line in lines[start or 0 :]), delimiter=delimiter, skipinitialspace=True
        )
        wanted = [name.lower() for name in _COLUMNS]
        header = wanted if start is None else [name.strip().lower() for name in next(rows)]
        if missing := [name for name in _COLUMNS if name.lower() not in header]:
            raise ValueError(f"it has no column {missing[0]}. BOP's are {','.join(_COLUMNS)},time.")
        for row, (number, _) in zip(rows, lines[0 if start is None else start + 1 :], strict=False):
            try:
                cells = [row[header.index(name)].replace(",", ".") for name in wanted]
                *ids, score, R, t = (np.array(cell.split(), float) for cell in cells)
                T = from_Rt(R.reshape(3, 3), t.reshape(3) / 1000)
                scene, image, obj_id = (_whole(value) for value in ids)
                if not is_rigid(T) or not np.isfinite(score.item()):
                    raise ValueError
            except (ValueError, IndexError):
                raise ValueError(
                    f"line {number} must hold three ids, a score, a rotation of 9 numbers and a "
                    "translation of 3."
                ) from None
            T[:3, :3] = nearest_rotation(T[:3, :3])
            images.setdefault((scene, image), []).append(Guess(obj_id, T, score.item()))
    stem = path.parent.absolute().name if path.name == predictions.RESULTS else path.stem
    # BOP's names are `<method>_<dataset>-<split>…`.
    return MethodResults(stem.split("_")[0] if "-test" in stem or "-val" in stem else stem, images)


def _whole(value: Array) -> int:
    if not float(value.item()).is_integer():
        raise ValueError
    return int(value.item())


def _pose(quaternion_xyzw: Any, t: Any) -> Array:
    return from_Rt(Rotation.from_quat(quaternion_xyzw).as_matrix(), t)


def _dope_unit(documents: list[_Dope], units: str | None, path: Path) -> float:
    """DOPE predicts in centimetres, and its generators write metres."""
    distances = [o.location[2] for document in documents for o in document.objects if o.location]
    middle = float(np.median(distances)) if distances else 1.0
    if units is None and 5 < middle < 12:
        raise PlantPoseError(
            f"The objects in {path} are about {middle:.0f} away, in metres or in centimetres. "
            "Give their units.",
            parameters=["dope_units"],
        )
    return {"m": 1.0, "cm": 0.01, "mm": 0.001}[units or ("cm" if middle > 5 else "m")]
