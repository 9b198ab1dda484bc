"""Results that a program hands over in memory, and the plain data that carries them to workers."""

import operator
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.mesh import Mesh
from ...core.geometry.transforms import is_rigid, nearest_rotation
from ..files import file_sha256
from ..ground_truth.frame_index import ImageKey
from ..ground_truth.photo_identity import PredictedPhoto
from ..ground_truth.plausibility import Source
from ..imaging.frame_files import FrameFiles
from ..moved_files import is_there
from .method_results import MethodResults
from .rigid_model import AnyEstimate, Label, RigidModel, checked_size, rigid_estimate

_VERTEX_DTYPE = "<f8"
_FACE_DTYPE = "<i4"


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """One object that your own method found, as `evaluate` takes it.

    Attributes:
        label: The name of its kind, or the `obj_id` of the true object's model.
        T_camera_fruit: The pose (4, 4), in metres and with OpenCV's camera axes.
        score: How surely it is there. Higher scores are matched first.
        size: The sides (3,) of its box along its own axes, or only the longest one, in metres.
        mesh: Its shape, in metres in its own frame.

    Give at most one of `size` and `mesh`. With neither, it has the shape that its label means.
    """

    label: Label
    T_camera_fruit: ArrayLike
    score: float = 1.0
    size: ArrayLike | None = None
    mesh: Mesh | None = None

    def __repr__(self) -> str:
        return f"<Result {self.label}, score {self.score:.2f}>"


# Each image's results, by its scene id and image id or by its photo's path.
ResultsByImage = Mapping[Any, Iterable[Result]]


class _PackedMesh(Struct):
    vertices: bytes
    faces: bytes


class _PackedResult(Struct):
    """`mesh` is an index into the method's meshes, which many results may share."""

    label: Label
    T: list[float]
    score: float
    size: list[float] | None
    mesh: int | None


class _PackedImage(Struct):
    key: tuple[int, int] | str
    results: list[_PackedResult]


class PackedResults(Struct, tag=True):
    """One method's checked results, in a form that JSON can hold."""

    name: str
    images: list[_PackedImage]
    meshes: list[_PackedMesh]

    def unpack(self) -> MethodResults:
        """The same results as a file would give them."""
        meshes = [_unpack_mesh(mesh) for mesh in self.meshes]
        images: dict[ImageKey, list[AnyEstimate]] = {}
        for image in self.images:
            estimates = [_estimate(result, meshes) for result in image.results]
            images.setdefault(_image_key(image.key), []).extend(estimates)
        return MethodResults(self.name, images, source=Source(self.name, "m"))


def pack_results(name: str, results: ResultsByImage) -> PackedResults:
    """Check and copy a method's results. An error names the method and the image."""
    packed = PackedResults(name, images=[], meshes=[])
    mesh_indices: dict[Mesh, int] = {}
    for key, image_results in results.items():
        try:
            items = [_pack_result(result, packed.meshes, mesh_indices) for result in image_results]
            packed.images.append(_PackedImage(_pack_key(key), items))
        except (TypeError, ValueError, RuntimeError) as error:
            raise PlantPoseError(f"In the results of {name} for {key}: {error}") from error
    return packed


def _pack_key(key: object) -> tuple[int, int] | str:
    if isinstance(key, str | os.PathLike):
        return str(Path(key).absolute())
    if isinstance(key, tuple) and len(key) == 2:
        return operator.index(key[0]), operator.index(key[1])
    raise TypeError("an image must be given as (scene, image) or as its photo's path.")


def _pack_result(
    result: object, meshes: list[_PackedMesh], mesh_indices: dict[Mesh, int]
) -> _PackedResult:
    """A mesh that is not in `mesh_indices` yet is added to it, and to `meshes`."""
    if not isinstance(result, Result):
        raise TypeError(f"each must be a plantpose.Result, not {type(result).__name__}.")
    if result.size is not None and result.mesh is not None:
        raise ValueError("give a size or a mesh, not both.")
    score = float(result.score)
    if not np.isfinite(score):
        raise ValueError(f"a score must be a number, not {score}.")
    if result.mesh is not None and result.mesh not in mesh_indices:
        mesh_indices[result.mesh] = len(meshes)
        meshes.append(_pack_mesh(result.mesh))
    return _PackedResult(
        label=str(result.label) if isinstance(result.label, str) else operator.index(result.label),
        T=_checked_pose(result.T_camera_fruit).ravel().tolist(),
        score=score,
        size=None if result.size is None else checked_size(result.size).tolist(),
        mesh=None if result.mesh is None else mesh_indices[result.mesh],
    )


def _checked_pose(pose: ArrayLike) -> Array:
    T = np.asarray(pose).astype(float)
    if T.shape != (4, 4):
        raise ValueError(f"a pose must have the shape (4, 4), not {T.shape}.")
    if not is_rigid(T):
        raise ValueError("a pose must be a rotation and a translation. Give a scale as `size`.")
    T[:3, :3] = nearest_rotation(T[:3, :3])
    return T


def _pack_mesh(mesh: object) -> _PackedMesh:
    if not isinstance(mesh, Mesh):
        raise TypeError("a mesh must be given as plantpose.Mesh(vertices, faces).")
    vertices = np.asarray(mesh.vertices).astype(_VERTEX_DTYPE)
    faces = np.asarray(mesh.faces).astype(_FACE_DTYPE)
    if vertices.shape[1:] != (3,) or not np.isfinite(vertices).all():
        raise ValueError("a mesh's vertices must be numbers of the shape (N, 3).")
    if faces.shape[1:] != (3,) or not len(faces) or faces.min() < 0 or faces.max() >= len(vertices):
        raise ValueError("a mesh's faces must be indices of its vertices, of the shape (F, 3).")
    if not Mesh(vertices, faces).face_vectors().any():
        raise ValueError("a mesh must have an area.")
    return _PackedMesh(vertices.tobytes(), faces.tobytes())


def _unpack_mesh(mesh: _PackedMesh) -> Mesh:
    vertices = np.frombuffer(mesh.vertices, _VERTEX_DTYPE).reshape(-1, 3)
    return Mesh(vertices, np.frombuffer(mesh.faces, _FACE_DTYPE).reshape(-1, 3))


def _estimate(result: _PackedResult, meshes: list[Mesh]) -> AnyEstimate:
    model = RigidModel(
        result.label,
        stated_size=None if result.size is None else np.array(result.size),
        stated_mesh=None if result.mesh is None else meshes[result.mesh],
    )
    return rigid_estimate(model, np.reshape(result.T, (4, 4)), result.score)


def _image_key(key: tuple[int, int] | str) -> ImageKey:
    """A photo that is there is known by its content, and any other only by its name."""
    if not isinstance(key, str):
        return key
    path = Path(key)
    if not is_there(path):
        return path
    return PredictedPhoto(path, file_sha256(path), copy=FrameFiles(path.name, path))
