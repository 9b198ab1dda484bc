"""Reading and writing mesh geometry without Blender.

Materials, and the formats that only Blender reads, are handled by `scene.importing`.
"""

from pathlib import Path

import numpy as np

from ..core.errors import PlantPoseError
from ..core.geometry.mesh import Mesh, joined
from .files import MAX_FILE_BYTES, reading

_BLENDER_SUFFIXES = (".usd", ".usda", ".usdc", ".usdz", ".blend")
MESH_SUFFIXES = (".obj", ".ply", ".stl", ".gltf", ".glb", *_BLENDER_SUFFIXES)
SCAN_SUFFIXES = (*MESH_SUFFIXES, ".off", ".xyz")

# How much of a glTF file's start is searched for the extensions that it uses.
_GLTF_HEADER_BYTES = 2**20


def needs_blender(path: Path) -> bool:
    """Whether only Blender's importers read a file: USD, .blend, and glTF with Draco."""
    suffix = path.suffix.lower()
    if suffix in (".gltf", ".glb"):
        with reading(path), path.open("rb") as file:
            return b"KHR_draco_mesh_compression" in file.read(_GLTF_HEADER_BYTES)
    return suffix in _BLENDER_SUFFIXES


def read_scan(path: Path) -> Mesh:
    """A file's triangles or, if it has none, its points, in the file's own frame and units."""
    parts = _read_parts(path)
    surfaces = [part for part in parts if len(part.faces)]
    mesh = joined(surfaces if surfaces else parts)

    is_finite = np.isfinite(mesh.vertices).all(axis=1)
    if not surfaces and is_finite.any():
        # Depth cameras write a pixel that has no reading as a point of NaNs or zeros.
        return mesh.part(is_finite & mesh.vertices.any(axis=1))
    if not is_finite.all():
        raise PlantPoseError(f"{path} has vertices that are not finite numbers.")
    return mesh


def read_mesh(path: Path) -> Mesh:
    """An OBJ, PLY, STL or glTF file's triangles, in the file's own frame and units."""
    mesh = read_scan(path)
    if not len(mesh.faces):
        raise PlantPoseError(f"{path} holds no complete triangle mesh.")
    return mesh


def ply_bytes(mesh: Mesh, comment: str = "") -> bytes:
    """A mesh as binary PLY with normals, as the BOP toolkit reads it, or a point cloud as PLY.

    Each line of `comment` goes into the header. A mesh that lies too far from its origin for
    single precision, as one in map coordinates does, is written in doubles.
    """
    import trimesh

    has_faces = len(mesh.faces) > 0
    if has_faces:
        normals = mesh.vertex_normals()
        columns = [mesh.vertices, normals]
        model = trimesh.Trimesh(mesh.vertices, mesh.faces, vertex_normals=normals, process=False)
    else:
        columns = [mesh.vertices]
        model = trimesh.PointCloud(mesh.vertices)
    exported = bytes(trimesh.exchange.ply.export_ply(model, vertex_normal=has_faces))
    header, end_of_header, body = exported.partition(b"end_header\n")

    if mesh.needs_doubles():
        # trimesh writes only floats. The vertices are the body's first block.
        rows = np.hstack(columns)
        header = header.replace(b"property float ", b"property double ")
        body = rows.astype("<f8").tobytes() + body[rows.astype("<f4").nbytes :]
    comments = "".join(f"comment {line}\n" for line in comment.splitlines())
    header = header.replace(b"element ", comments.encode() + b"element ", 1)
    return header + end_of_header + body


def _read_parts(path: Path) -> list[Mesh]:
    """Each mesh or point cloud in a file's scene graph, moved into the file's frame."""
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
            T_file_part, name = scene.graph[node]
            geometry = scene.geometry[name]
            vertices = np.asarray(geometry.vertices, dtype=float)
            faces = np.reshape(getattr(geometry, "faces", ()), (-1, 3)).astype(int)
            if len(faces) and (faces.min() < 0 or faces.max() >= len(vertices)):
                raise ValueError("it holds no complete triangle mesh.")
            if np.linalg.det(T_file_part) < 0:
                # A mirroring transform would turn the faces inside out.
                faces = faces[:, ::-1]
            parts.append(Mesh(vertices, faces).moved(T_file_part))
        if not parts:
            raise ValueError("it holds no faces and no points.")
    return parts
