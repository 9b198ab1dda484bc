"""Moving meshes, poses and cameras between arrays and Blender's data, in bulk."""

from typing import Any

import bmesh
import bpy
import numpy as np
from mathutils import Matrix

from ..core.arrays import Array
from ..core.geometry.camera import Camera
from ..core.geometry.mesh import Mesh
from ..core.geometry.transforms import T_OPENCV_BLENDER

_SHARP_ANGLE = np.radians(50)


def read_vectors(collection: Any, name: str = "co", width: int = 3) -> Array:
    values = np.empty(len(collection) * width, np.float32)
    collection.foreach_get(name, values)
    return values.reshape(-1, width).astype(float)


def write_vectors(collection: Any, values: Array, name: str = "co") -> None:
    collection.foreach_set(name, values.astype(np.float32).ravel())


def read_positions(data: Any) -> Array:
    """A mesh's attribute is copied as one block, and its `vertices` one at a time."""
    if not data.vertices:
        return np.zeros((0, 3))
    return read_vectors(data.attributes["position"].data, "vector")


def write_positions(data: Any, vertices: Array) -> None:
    write_vectors(data.attributes["position"].data, vertices, "vector")
    data.update()


def triangulate(mesh: Any) -> None:
    """For a BMesh."""
    bmesh.ops.triangulate(mesh, faces=[face for face in mesh.faces if len(face.verts) > 3])


def new_mesh(name: str, mesh: Mesh) -> Any:
    data = bpy.data.meshes.new(name)
    data.vertices.add(len(mesh.vertices))
    data.loops.add(mesh.faces.size)
    data.polygons.add(len(mesh.faces))
    write_vectors(data.vertices, mesh.vertices)
    data.loops.foreach_set("vertex_index", mesh.faces.astype(np.int32).ravel())
    data.polygons.foreach_set("loop_start", np.arange(0, mesh.faces.size, 3, dtype=np.int32))
    data.update(calc_edges=True)
    if mesh.uv is not None:
        write_vectors(data.uv_layers.new().uv, mesh.uv, "vector")
    shade_smooth(data)
    return data


def shade_smooth(data: Any) -> None:
    data.shade_smooth()
    data.set_sharp_from_angle(angle=_SHARP_ANGLE)


def read_mesh(data: Any) -> Mesh:
    faces = np.empty(3 * len(data.loop_triangles), np.int32)
    data.loop_triangles.foreach_get("vertices", faces)
    return Mesh(read_positions(data), faces.reshape(-1, 3))


def new_object(name: str, data: Any, collection: Any, T_world_object: Array | None = None) -> Any:
    obj = bpy.data.objects.new(name, data)
    collection.objects.link(obj)
    if T_world_object is not None:
        obj.matrix_world = matrix(T_world_object)
    return obj


def matrix(T: Array) -> Any:
    return Matrix(T.tolist())


def set_camera(scene: Any, camera: Camera, T_world_camera: Array) -> None:
    """Make the scene's camera and render size equal to an OpenCV camera."""
    data, render = scene.camera.data, scene.render
    scene.camera.matrix_world = matrix(T_world_camera @ T_OPENCV_BLENDER)
    data.sensor_fit = "HORIZONTAL"
    # Blender's lens is at least 1 mm, so the sensor adapts to the widest cameras.
    data.sensor_width = max(36.0, 2 * camera.width / camera.fx)
    data.lens = camera.fx * data.sensor_width / camera.width
    data.shift_x = ((camera.width - 1) / 2 - camera.cx) / camera.width
    data.shift_y = (camera.cy - (camera.height - 1) / 2) * camera.fx / camera.fy / camera.width
    data.clip_start, data.clip_end = 0.001, 1000
    render.resolution_x, render.resolution_y = camera.width, camera.height
    render.resolution_percentage = 100
    render.pixel_aspect_x = max(1, camera.fy / camera.fx)
    render.pixel_aspect_y = max(1, camera.fx / camera.fy)
