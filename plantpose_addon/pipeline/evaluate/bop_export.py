"""Writing each method's results as a CSV that the BOP toolkit scores as the evaluation did."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from ...formats import bop
from ...formats.dataset import reader
from ...formats.files import FORMAT_VERSION, json_bytes, read_document, write_file
from ...formats.ground_truth.frames import GroundTruthFrame
from ...formats.imaging.frame_files import bop_scenes
from ...formats.results.scores import BopPose
from .scoring import Scorer

_FOLDER = "bop"
_INDEX = "files.json"
_HEADER = "scene_id,im_id,obj_id,score,R,t,time\n"
_UNKNOWN_TIME = -1
# The toolkit splits a file's name at `_`, `-` and `.`, and a list of names at `,`.
_WORD = re.compile(r"[^\W_]+")


class _Index(Struct):
    """The name of each method's file."""

    format_version: int
    files: dict[str, str]


def write_bop_results(
    folder: Path, scorer: Scorer, truth: str | None, poses: Sequence[BopPose]
) -> None:
    """Write `bop/<method>_<dataset>-<split>.csv` for each method, if there is a folder of truth."""
    if truth is None:
        return
    dataset = _dataset_and_split(Path(truth))
    names = [method.name for method in scorer.methods]
    files = [f"{stem}_{dataset}.csv" for stem in _method_stems(names)]
    for index, file in enumerate(files):
        lines = (_line(pose, scorer.truth.frames) for pose in poses if pose.method == index)
        write_file(folder / _FOLDER / file, (_HEADER + "".join(lines)).encode())
    listing = _Index(FORMAT_VERSION, dict(zip(names, files, strict=True)))
    write_file(folder / _FOLDER / _INDEX, json_bytes(listing))


def stale_bop_results(folder: Path, staging: Path) -> list[Path]:
    """The files of an earlier evaluation in `folder` that none in `staging` will replace."""
    index = folder / _FOLDER / _INDEX
    if not index.exists():
        return []
    names = {_INDEX, *read_document(index, _Index).files.values()}
    earlier = [path for path in index.parent.iterdir() if path.name in names]
    return [path for path in earlier if not (staging / _FOLDER / path.name).exists()]


def _line(pose: BopPose, frames: Sequence[GroundTruthFrame]) -> str:
    scene_id, image_id = frames[pose.frame].ids
    T = pose.matrix()
    R = " ".join(f"{value:.9f}" for value in T[:3, :3].ravel())
    t_mm = " ".join(f"{value:.6f}" for value in T[:3, 3] * 1000)
    return f"{scene_id},{image_id},{pose.number},{pose.score},{R},{t_mm},{_UNKNOWN_TIME}\n"


def _dataset_and_split(truth: Path) -> str:
    """`<dataset>-<split>[-<type>]`. A dataset of ours has the split of its export."""
    root = Path(os.path.normpath(truth.absolute()))
    split = bop.TEST_SPLIT
    if not (root / reader.MARKER).exists() and (scenes := bop_scenes(root)):
        # A scene lies in `<root>/<split>/`.
        split = "-".join(_WORD.findall(scenes[0].parent.name)) or bop.TEST_SPLIT
        root = scenes[0].parent.parent
    name = "".join(_WORD.findall(root.name)) or "dataset"
    return f"{name}-{split}"


def _method_stems(names: Iterable[str]) -> list[str]:
    """The names without the toolkit's separators, and distinct even where case is ignored."""
    stems: dict[str, str] = {}
    for name in names:
        plain = "-".join(_WORD.findall(name)) or "method"
        stem = plain
        number = 1
        while stem.casefold() in stems:
            number += 1
            stem = f"{plain}-{number}"
        stems[stem.casefold()] = stem
    return list(stems.values())
