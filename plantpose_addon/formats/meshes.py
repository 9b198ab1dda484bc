"""Mesh geometry without Blender. Materials and Blender's own formats are `scene.importing`'s."""

from pathlib import Path

import numpy as np

from ..core.errors import PlantPoseError
from ..core.mesh import Mesh
from .files import reading


def read_mesh(path: Path) -> Mesh:
    """An OBJ, PLY, STL or glTF file's triangles, in the file's own frame and units."""
    import trimesh

    # trimesh lets any exception out of its parsers.
    with reading(path, Exception):
        path.stat()
        loaded = trimesh.load_mesh(path, process=False, skip_materials=True, fix_texture=False)
        mesh = Mesh(np.array(loaded.vertices, dtype=float), np.array(loaded.faces))
    if not len(mesh.faces) or mesh.faces.max() >= len(mesh.vertices):
        raise PlantPoseError(f"{path} holds no complete triangle mesh.")
    if not np.isfinite(mesh.vertices).all():
        raise PlantPoseError(f"{path} has vertices that are not finite numbers.")
    return mesh


def ply_bytes(mesh: Mesh) -> bytes:
    """Binary PLY with normals, as the BOP toolkit reads it."""
    import trimesh

    model = trimesh.Trimesh(
        mesh.vertices, mesh.faces, vertex_normals=mesh.vertex_normals(), process=False
    )
    return bytes(trimesh.exchange.ply.export_ply(model, vertex_normal=True))
