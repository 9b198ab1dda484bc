"""The photos that a user means by files and folders, each with its camera, depth and pose."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...formats.ground_truth.poses import read_views
from ...formats.imaging import images
from ...formats.imaging.cameras import CameraSource, load_lens
from ...formats.imaging.depth import depth_beside
from ...formats.imaging.frame_files import FrameFiles, bop_scenes, open_frames, photos_in, ycb_metas
from ...formats.imaging.photos import Photo, open_photo
from ..process.extras import require


def gather_frames(
    inputs: Sequence[Path | str],
    camera: CameraSource | None,
    depth: Path | str | bool,
    depth_scale: float | None,
) -> dict[Path, FrameFiles]:
    """By each photo's or video's absolute path. `depth` is as `predict` takes it."""
    lens = None if camera is None else load_lens(camera)
    found: list[FrameFiles] = []
    for path in map(Path, inputs):
        if not path.exists():
            raise PlantPoseError(f"Cannot read {path}: no such file or folder.")
        files = [path]
        if path.is_dir():
            videos = [p for p in sorted(path.glob("[!.]*")) if _is_video(p)]
            files = [] if bop_scenes(path) or ycb_metas(path) else photos_in(path) + videos
        found += [FrameFiles(file.stem, file, lens) for file in files] or open_frames(path, lens)
    shots = {shot.photo.absolute(): shot for shot in found if shot.photo}
    if not depth:
        return {path: replace(shot, depth=None) for path, shot in shots.items()}
    place = None if depth is True else Path(depth)
    if place and not place.is_dir() and len(shots) > 1:
        raise PlantPoseError("One depth image serves one photo. For several, give their folder.")
    for path, shot in shots.items():
        own = (
            place
            if place and not place.is_dir()
            else (not place and shot.depth) or depth_beside(path, place)
        )
        if not own or _is_video(path):
            raise PlantPoseError(f"There is no depth image named after {path}.")
        shots[path] = replace(shot, depth=own, depth_scale=depth_scale or shot.depth_scale)
    return shots


def photos_of(shot: FrameFiles) -> Iterator[tuple[int | None, Photo]]:
    """A video's frames with their numbers, or the one photo."""
    if shot.photo and _is_video(shot.photo):
        require("av", "video")
        for frame, pixels in enumerate(images.video_frames(shot.photo)):
            yield frame, open_photo(pixels, shot.lens, str(shot.photo))
    else:
        yield None, shot.open()


def poses_of(shots: dict[Path, FrameFiles], file: Path) -> dict[Path, Array]:
    """Each photo's `T_world_camera`, from a file that has them by name or by stem."""
    views, poses = read_views(file), {}
    for path, shot in shots.items():
        if shot.lens is None:
            raise PlantPoseError("Views need the camera that took them.", parameters=["camera"])
        if path.name not in views and path.stem not in views:
            raise PlantPoseError(f"{file} has no pose for {path.name}.")
        poses[path] = views[path.name if path.name in views else path.stem]
    if len({path.name for path in shots}) < max(2, len(shots)):
        raise PlantPoseError("Views need two or more photos of one scene, each with its own name.")
    return poses


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in images.VIDEO_SUFFIXES
