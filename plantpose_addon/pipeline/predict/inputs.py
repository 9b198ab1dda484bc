"""The frames that a user means by files and folders, each with its camera, depth and pose."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.lens import Lens
from ...formats.files import read_document
from ...formats.ground_truth.poses import read_views
from ...formats.imaging import images
from ...formats.imaging.cameras import CameraSource, load_lens
from ...formats.imaging.depth import depth_beside
from ...formats.imaging.frame_files import FrameFiles, bop_scenes, open_frames, photos_in, ycb_metas
from ...formats.imaging.photos import Photo, open_photo
from ..process.extras import require

# Rows of (x0, y0, x1, y1) in pixels.
Boxes = Sequence[Sequence[float]]
# The same boxes for every photo, or each photo's own by its file's name.
GivenBoxes = Boxes | Mapping[str, Boxes]


def gather_frames(
    inputs: Path | str | Sequence[Path | str],
    *,
    camera: CameraSource | None,
    depth: Path | str | bool,
    depth_scale: float | None,
) -> dict[Path, FrameFiles]:
    """The files of each photo or video, by its absolute path. The arguments are `predict`'s."""
    if isinstance(inputs, Path | str):
        inputs = [inputs]
    lens = None if camera is None else load_lens(camera)
    frames = {}
    for path in inputs:
        for frame in _frames_at(Path(path), lens):
            if frame.photo:
                frames[frame.photo.absolute()] = frame
    if not depth:
        return {path: replace(frame, depth=None) for path, frame in frames.items()}

    given_depth = None if depth is True else Path(depth)
    if given_depth and not given_depth.is_dir() and len(frames) > 1:
        raise PlantPoseError("One depth image serves one photo. For several, give their folder.")
    for path, frame in frames.items():
        frame = replace(frame, depth=_depth_file(path, frame, given_depth))
        if depth_scale:
            frame = replace(frame, depth_scale=depth_scale)
        frames[path] = frame
    return frames


def photos_of(frame: FrameFiles) -> Iterator[tuple[int | None, Photo]]:
    """Each frame of a video with its number, or a single photo with None."""
    if frame.photo and _is_video(frame.photo):
        require("av", "video")
        for number, pixels in enumerate(images.video_frames(frame.photo)):
            yield number, open_photo(pixels, frame.lens, str(frame.photo))
    else:
        yield None, frame.open()


def poses_of(frames: dict[Path, FrameFiles], file: Path) -> list[Array]:
    """Each frame's `T_world_camera`, from a file that has them by the photo's name or stem."""
    views = read_views(file)
    poses = []
    for path, frame in frames.items():
        if frame.lens is None:
            raise PlantPoseError("Views need the camera that took them.", parameters=["camera"])
        if path.name in views:
            poses.append(views[path.name])
        elif path.stem in views:
            poses.append(views[path.stem])
        else:
            raise PlantPoseError(f"{file} has no pose for {path.name}.")
    names = {path.name for path in frames}
    if len(frames) < 2 or len(names) < len(frames):
        raise PlantPoseError("Views need two or more photos of one scene, each with its own name.")
    return poses


def load_boxes(boxes: GivenBoxes | Path | str | None) -> GivenBoxes | None:
    """The boxes as they are, or from the JSON file that they name."""
    if isinstance(boxes, Path | str):
        return read_document(Path(boxes), dict[str, list[tuple[float, float, float, float]]])
    return boxes


def boxes_of(path: Path, boxes: GivenBoxes | None) -> Boxes | None:
    """The boxes that were given for one photo or video, or None if it is left to detection."""
    if not isinstance(boxes, Mapping):
        return boxes
    if path.name not in boxes:
        raise PlantPoseError(f"The boxes have no entry for {path.name}.")
    return boxes[path.name]


def _frames_at(path: Path, lens: Lens | None) -> list[FrameFiles]:
    """The frames of one file, of a folder of photos and videos, or of a dataset."""
    if not path.exists():
        raise PlantPoseError(f"Cannot read {path}: no such file or folder.")
    if not path.is_dir():
        return [FrameFiles(path.stem, path, lens)]
    if bop_scenes(path) or ycb_metas(path):
        return open_frames(path, lens)
    videos = [file for file in sorted(path.glob("[!.]*")) if _is_video(file)]
    files = photos_in(path) + videos
    if not files:
        # The photos may lie in a subfolder such as `rgb`, with a camera file beside it.
        return open_frames(path, lens)
    return [FrameFiles(file.stem, file, lens) for file in files]


def _depth_file(path: Path, frame: FrameFiles, given: Path | None) -> Path:
    """The depth image of the photo at `path`. `given` is the user's file or folder, if any."""
    file: Path | None
    if given is not None and not given.is_dir():
        file = given
    elif given is None and frame.depth is not None:
        file = frame.depth
    else:
        file = depth_beside(path, given)
    if file is None or _is_video(path):
        raise PlantPoseError(f"There is no depth image named after {path}.")
    return file


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in images.VIDEO_SUFFIXES
