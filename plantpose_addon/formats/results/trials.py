"""The .npz files of picking trials: the scene that each starts from, and its playback."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from ...core.arrays import Array
from ...core.geometry.camera import Camera
from ...core.geometry.mesh import Mesh
from ..files import FORMAT_VERSION, MAX_FILE_BYTES, reading, write_file

# Depth is stored as 16-bit integers, in tenths of a millimetre.
_DEPTH_STEPS_PER_METRE = 1e4
_MAX_DEPTH_STEPS = 65535
_OBSTACLE_PREFIX = "obstacle_"


@dataclass(frozen=True, eq=False)
class TrialScene:
    """A rendered scene and its ground truth. Lengths are in metres.

    Attributes:
        photo: sRGB bytes (H, W, 3).
        depth: The noisy Z (H, W), with 0 for no reading.
        offsets: The true fruit's lattice offsets.
        obstacles: Convex pieces, each as points (N, 3) in the robot's frame.
    """

    photo: Array
    depth: Array
    camera: Camera
    T_robot_camera: Array
    T_robot_fruit: Array
    offsets: Array
    obstacles: list[Array]


@dataclass(frozen=True, eq=False)
class AnimatedBody:
    """One rigid body of a playback.

    Attributes:
        mesh: The body in its own frame.
        colour: sRGB, from 0 to 255.
        poses: For each frame, a position in metres and a quaternion with w first (F, 7).
    """

    name: str
    mesh: Mesh
    colour: tuple[float, ...]
    poses: Array


@dataclass(frozen=True, eq=False)
class Playback:
    """The motion of every body in one trial, in the robot's frame."""

    bodies: list[AnimatedBody]
    fps: int


def save_trial_scene(scene: TrialScene, path: Path) -> None:
    depth_steps = np.rint(scene.depth * _DEPTH_STEPS_PER_METRE).clip(0, _MAX_DEPTH_STEPS)
    arrays = {
        "photo": scene.photo,
        "depth": depth_steps.astype(np.uint16),
        "K": scene.camera.K,
        "poses": np.array([scene.T_robot_camera, scene.T_robot_fruit]),
        "offsets": scene.offsets,
    }
    for index, points in enumerate(scene.obstacles):
        arrays[f"{_OBSTACLE_PREFIX}{index}"] = points
    _save_arrays(path, arrays)


def load_trial_scene(path: Path) -> TrialScene:
    with _open_arrays(path) as file:
        depth = file["depth"] / _DEPTH_STEPS_PER_METRE
        T_robot_camera, T_robot_fruit = file["poses"]
        return TrialScene(
            photo=file["photo"],
            depth=depth,
            camera=Camera.from_matrix(file["K"], width=depth.shape[1], height=depth.shape[0]),
            T_robot_camera=T_robot_camera,
            T_robot_fruit=T_robot_fruit,
            offsets=file["offsets"],
            obstacles=[file[name] for name in file.files if name.startswith(_OBSTACLE_PREFIX)],
        )


def save_playback(playback: Playback, path: Path) -> None:
    arrays = {
        "names": np.array([body.name for body in playback.bodies]),
        "colours": np.array([body.colour for body in playback.bodies]),
        "fps": np.array(playback.fps),
    }
    for index, body in enumerate(playback.bodies):
        arrays[f"vertices_{index}"] = body.mesh.vertices.astype(np.float32)
        arrays[f"poses_{index}"] = body.poses
        arrays[f"faces_{index}"] = body.mesh.faces.astype(np.int32)
    _save_arrays(path, arrays)


def load_playback(path: Path) -> Playback:
    with _open_arrays(path) as file:
        parts = []
        for index, (name, colour) in enumerate(zip(file["names"], file["colours"], strict=True)):
            mesh = Mesh(file[f"vertices_{index}"], file[f"faces_{index}"])
            if mesh.faces.min() < 0 or mesh.faces.max() >= len(mesh.vertices):
                raise ValueError(f"its body {name} is damaged.")
            poses = file[f"poses_{index}"]
            parts.append(AnimatedBody(name=str(name), mesh=mesh, colour=tuple(colour), poses=poses))
        return Playback(parts, fps=int(file["fps"]))


@contextmanager
def _open_arrays(path: Path) -> Iterator[NpzFile]:
    # NumPy and zipfile let many kinds of exception out.
    with reading(path, Exception), np.load(path, allow_pickle=False) as file:
        if sum(entry.file_size for entry in file.zip.infolist()) > MAX_FILE_BYTES:
            raise ValueError("it unpacks to over 2 GB.")
        if file["format_version"] > FORMAT_VERSION:
            raise ValueError("it needs a newer PLANTPose.")
        yield file


def _save_arrays(path: Path, arrays: dict[str, Any]) -> None:
    content = io.BytesIO()
    np.savez_compressed(content, format_version=FORMAT_VERSION, **arrays)
    write_file(path, content.getvalue())
