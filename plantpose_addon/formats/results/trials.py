"""Picking trials: the scene that each starts from, and its playback."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.geometry.camera import Camera
from ...core.geometry.mesh import Mesh
from ..files import FORMAT_VERSION, MAX_FILE_BYTES, reading, write_file


@dataclass(frozen=True, eq=False)
class TrialScene:
    """A rendered scene and its truth, in the robot's frame. `obstacles` are convex pieces."""

    photo: Array
    depth: Array
    camera: Camera
    T_robot_camera: Array
    T_robot_fruit: Array
    offsets: Array
    obstacles: list[Array]


@dataclass(frozen=True, eq=False)
class Part:
    """`poses` (frames, 7) are a position and a quaternion with w first. `colour` is sRGB."""

    name: str
    mesh: Mesh
    colour: tuple[float, ...]
    poses: Array


@dataclass(frozen=True, eq=False)
class Playback:
    parts: list[Part]
    fps: int


def save_trial_scene(setting: TrialScene, path: Path) -> None:
    _save(
        path,
        photo=setting.photo,
        depth=np.rint(setting.depth * 1e4).clip(0, 65535).astype(np.uint16),
        K=setting.camera.K,
        poses=np.array([setting.T_robot_camera, setting.T_robot_fruit]),
        offsets=setting.offsets,
        **{f"obstacle_{k}": points for k, points in enumerate(setting.obstacles)},
    )


def load_trial_scene(path: Path) -> TrialScene:
    with _opened(path) as file:
        depth, (T_robot_camera, T_robot_fruit) = file["depth"] / 1e4, file["poses"]
        camera = Camera.from_matrix(file["K"], depth.shape[1], depth.shape[0])
        obstacles = [file[name] for name in file.files if name.startswith("obstacle_")]
        return TrialScene(
            file["photo"], depth, camera, T_robot_camera, T_robot_fruit, file["offsets"], obstacles
        )


def save_playback(playback: Playback, path: Path) -> None:
    arrays: dict[str, Array] = {}
    for k, part in enumerate(playback.parts):
        arrays |= {f"vertices_{k}": part.mesh.vertices.astype(np.float32), f"poses_{k}": part.poses}
        arrays[f"faces_{k}"] = part.mesh.faces.astype(np.int32)
    names, colours = zip(*((part.name, part.colour) for part in playback.parts), strict=True)
    _save(path, names=names, colours=colours, fps=playback.fps, **arrays)


def load_playback(path: Path) -> Playback:
    with _opened(path) as file:
        parts = [
            Part(
                str(name),
                Mesh(file[f"vertices_{k}"], file[f"faces_{k}"]),
                tuple(colour),
                file[f"poses_{k}"],
            )
            for k, (name, colour) in enumerate(zip(file["names"], file["colours"], strict=True))
        ]
        for part in parts:
            if part.mesh.faces.min() < 0 or part.mesh.faces.max() >= len(part.mesh.vertices):
                raise ValueError(f"its part {part.name} is damaged.")
        return Playback(parts, int(file["fps"]))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    # NumPy and zipfile let many kinds of exception out.
    with reading(path, Exception), np.load(path, allow_pickle=False) as file:
        if sum(entry.file_size for entry in file.zip.infolist()) > MAX_FILE_BYTES:
            raise ValueError("it unpacks to over 2 GB.")
        if file["format_version"] > FORMAT_VERSION:
            raise ValueError("it needs a newer PLANTPose.")
        yield file


def _save(path: Path, **arrays: Any) -> None:
    content = io.BytesIO()
    np.savez_compressed(content, format_version=FORMAT_VERSION, **arrays)
    write_file(path, content.getvalue())
