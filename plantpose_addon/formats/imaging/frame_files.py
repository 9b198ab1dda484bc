"""Folders of RGB or RGB-D frames: BOP, YCB-Video, or plain photos with their depth beside them."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from msgspec import Struct

from ...core.errors import PlantPoseError
from ...core.geometry.camera import Camera
from ...core.geometry.lens import Lens
from ..bop import Matrix
from ..files import read_document
from ..ground_truth.poses import read_ycb_meta
from . import images
from .cameras import CameraSource, load_lens
from .depth import depth_beside, read_depth
from .photos import Photo, open_photo, with_depth

_CAMERA_FILES = ("camera.json", "camera_info.yaml", "camera.yaml", "intrinsics.json")


@dataclass(frozen=True)
class FrameFiles:
    """One frame's files. `depth_scale` is in millimetres per unit."""

    name: str
    photo: Path | None
    lens: Lens | None = None
    depth: Path | None = None
    depth_scale: float | None = None

    def open(self, depth: bool = True) -> Photo:
        """A frame whose photo is absent is grey."""
        if self.photo is None and self.lens:
            blank = np.full((self.lens.camera.height, self.lens.camera.width, 3), 90, np.uint8)
            photo = open_photo(blank, self.lens, self.name)
        else:
            photo = open_photo(self.photo or Path(self.name), self.lens)
        if depth and self.depth:
            return with_depth(photo, read_depth(self.depth, self.depth_scale), str(self.depth))
        return photo


class _BopCamera(Struct):
    cam_K: Matrix
    depth_scale: float | None = None


class _DepthScale(Struct):
    depth_scale: float | None = None


def bop_ids(path: Path) -> tuple[int | None, int] | None:
    """The scene and image in `2/rgb/8.png`, `2/8-color.png` or `2_8.png`, as far as it tells."""
    if both := re.fullmatch(r"(\d+)_(\d+)", path.stem):
        return int(both[1]), int(both[2])
    if not (image := re.fullmatch(r"(\d+)(-color|-meta)?", path.stem)):
        return None
    scenes = [parent.name for parent in path.parents[:2] if parent.name.isdecimal()]
    return int(scenes[0]) if scenes else None, int(image[1])


def bop_scenes(folder: Path) -> list[Path]:
    """The scene folders of a BOP dataset, split or scene. Of a dataset, a test split first."""
    for pattern in (".", "[0-9]*", "test*/[0-9]*", "val*/[0-9]*", "*/[0-9]*"):
        places = [folder] if pattern == "." else sorted(folder.glob(pattern))
        names = ("scene_gt.json", "scene_camera.json")
        if scenes := [p for p in places if any((p / name).is_file() for name in names)]:
            return scenes
    return []


def bop_frames(scene: Path, numbers: list[int] | None, lens: Lens | None) -> dict[int, FrameFiles]:
    """By image id. Cameras come from `scene_camera.json`, else `lens`, else `camera.json`."""
    file = scene / "scene_camera.json"
    cameras = read_document(file, dict[int, _BopCamera]) if file.exists() else {}
    shared = _above(scene, "camera.json")
    scale = read_document(shared, _DepthScale).depth_scale if shared else None
    lens = lens or (load_lens(shared) if shared else None)
    photos, depths = (
        {int(p.stem): p for p in (scene / kind).glob("*.*") if p.stem.isdecimal()}
        for kind in ("rgb", "depth")
    )
    shots = {}
    for number in sorted(photos) if numbers is None else numbers:
        shot = FrameFiles(
            f"{scene.name}/{number:06d}", photos.get(number), lens, depths.get(number), scale
        )
        if entry := cameras.get(number):
            size = images.size_of(shot.photo) if shot.photo else lens and lens.camera.size
            own = size and Lens(Camera.from_matrix(np.reshape(entry.cam_K, (3, 3)), *size))
            shot = replace(shot, lens=own, depth_scale=entry.depth_scale or scale)
        shots[number] = shot
    return shots


def ycb_metas(folder: Path) -> list[Path]:
    patterns = ("*-meta.mat", "*/*-meta.mat", "data/*/*-meta.mat")
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in patterns)), [])


def ycb_frame(meta: Path, camera: Camera, depth_scale: float) -> FrameFiles:
    stem = meta.name.removesuffix("-meta.mat")
    photo, depth = (
        next(iter(meta.parent.glob(f"{stem}-{kind}.*")), None) for kind in ("color", "depth")
    )
    return FrameFiles(f"{meta.parent.name}/{stem}", photo, Lens(camera), depth, depth_scale)


def open_frames(
    folder: Path, camera: CameraSource | None = None, depth_scale: float | None = None
) -> list[FrameFiles]:
    """A folder's frames, in order. `camera` and `depth_scale` serve those that have none."""
    if not folder.is_dir():
        raise PlantPoseError(f"Cannot read {folder}: no such folder.")
    lens = None if camera is None else load_lens(camera)
    if scenes := bop_scenes(folder):
        shots = [shot for scene in scenes for shot in bop_frames(scene, None, lens).values()]
    elif metas := ycb_metas(folder):
        shots = [ycb_frame(meta, *read_ycb_meta(meta)[:2]) for meta in metas]
    else:
        own = next(filter(Path.is_file, (folder / name for name in _CAMERA_FILES)), None)
        lens = lens or (load_lens(own) if own else None)
        places = (folder, *(folder / name for name in ("rgb", "color", "colour")))
        photos = next(filter(None, map(photos_in, places)), [])
        shots = [FrameFiles(path.stem, path, lens, depth_beside(path)) for path in photos]
    if not shots:
        raise PlantPoseError(f"{folder} holds no photos.")
    return [replace(shot, depth_scale=shot.depth_scale or depth_scale) for shot in shots]


def photos_in(folder: Path) -> list[Path]:
    """With frame 9 before frame 10, and without the depth images that are named after them."""

    def order(path: Path) -> list[str]:
        return [
            part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)
        ]

    files = [p for p in folder.glob("[!.]*") if p.suffix.lower() in images.SUFFIXES]
    has_depth = any("depth" in path.stem.lower() for path in files)
    return sorted(
        set(files) - {depth_beside(path, folder) for path in files if has_depth}, key=order
    )


def _above(folder: Path, name: str) -> Path | None:
    places = (folder, *folder.absolute().parents[:2])
    return next(filter(Path.is_file, (place / name for place in places)), None)
