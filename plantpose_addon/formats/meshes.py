"""Mesh geometry without Blender. Materials and Blender's own formats are `scene.importing`'s."""

from pathlib import Path

import numpy as np

from ..core.errors import PlantPoseError
from ..core.geometry.mesh import Mesh, joined
from .files import MAX_FILE_BYTES, reading

_BLENDER_SUFFIXES = (".usd", ".usda", ".usdc", ".usdz", ".blend")
MESH_SUFFIXES = (".obj", ".ply", ".stl", ".gltf", ".glb", *_BLENDER_SUFFIXES)
SCAN_SUFFIXES = (*MESH_SUFFIXES, ".off", ".xyz")


def needs_blender(path: Path) -> bool:
    """Whether only Blender's importers read a file: USD, .blend, and glTF with Draco."""
    if path.suffix.lower() in (".gltf", ".glb"):
        with reading(path), path.open("rb") as file:
            return b"KHR_draco_mesh_compression" in file.read(2**20)
    return path.suffix.lower() in _BLENDER_SUFFIXES


def read_scan(path: Path) -> Mesh:
    """A file's triangles or, if it has none, its points, in the file's own frame and units."""
    import trimesh

    # trimesh lets any exception out of its parsers.
    with reading(path, Exception):
        if not 0 < path.stat().st_size <= MAX_FILE_BYTES:
            raise ValueError("it is empty, or larger than 2 GB.")
        if path.suffix.lower() not in SCAN_SUFFIXES or needs_blender(path):
            raise ValueError("save it as OBJ, PLY, STL, OFF, XYZ, or glTF without Draco.")
        scene = trimesh.load_scene(path, process=False, skip_materials=True, fix_texture=False)
        parts = []
        for node in scene.graph.nodes_geometry:
            T, name = scene.graph[node]
            part = scene.geometry[name]
            faces = np.reshape(getattr(part, "faces", ()), (-1, 3)).astype(int)
            faces = faces[:, ::-1] if np.linalg.det(T) < 0 else faces
            parts.append(Mesh(np.asarray(part.vertices, dtype=float), faces).moved(T))
        if not parts:
            raise ValueError("it holds no faces and no points.")
        if any(
            len(p.faces) and not 0 <= p.faces.min() <= p.faces.max() < len(p.vertices)
            for p in parts
        ):
            raise ValueError("it holds no complete triangle mesh.")
    mesh = joined([part for part in parts if len(part.faces)] or parts)
    finite = np.isfinite(mesh.vertices).all(axis=1)
    if not len(mesh.faces) and finite.any():
        # Depth cameras write the pixels that have no reading as points too.
        return mesh.part(finite & mesh.vertices.any(axis=1))
    if not finite.all():
        raise PlantPoseError(f"{path} has vertices that are not finite numbers.")
    return mesh


def read_mesh(path: Path) -> Mesh:
    """An OBJ, PLY, STL or glTF file's triangles, in the file's own frame and units."""
    mesh = read_scan(path)
    if not len(mesh.faces):
        raise PlantPoseError(f"{path} holds no complete triangle mesh.")
    return mesh


def ply_bytes(mesh: Mesh) -> bytes:
    """Binary PLY with normals, as the BOP toolkit reads it."""
    import trimesh

    if not len(mesh.faces):
        return bytes(trimesh.exchange.ply.export_ply(trimesh.PointCloud(mesh.vertices)))
    model = trimesh.Trimesh(
        mesh.vertices, mesh.faces, vertex_normals=mesh.vertex_normals(), process=False
    )
    return bytes(trimesh.exchange.ply.export_ply(model, vertex_normal=True))
