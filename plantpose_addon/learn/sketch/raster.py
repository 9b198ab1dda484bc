"""A batched rasteriser, which finds the surface that each pixel of each scene sees."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..geometry import pixel_rays, unit
from .scenes import MeshInstances, SceneBatch, SceneCameras

TARGET_ID = 1

_NEAR_PLANE_M = 0.02
# Twice a triangle's area in square pixels, below which it is culled.
_MIN_DOUBLE_AREA = 1e-6
# It keeps the filter from wrapping from one end of a texture to the other.
_ALONG_LIMITS = (0.004, 0.996)

# A z-buffer's entry is an integer with the depth's bits in its upper half and a face's index in its
# lower half. The bits of a positive float sort as it does, so one minimum finds both.
_FACE_BITS = 32
_FACE_MASK = 2**_FACE_BITS - 1
_EMPTY = 2**62


@dataclass(frozen=True, eq=False)
class GBuffer:
    """What the P pixels of B images see, without the floor.

    Attributes:
        rays: The rays (B, P, 3) in the world, scaled to a depth of 1.
        depth: The depth (B, P) in metres, which is infinite where a ray hits no mesh.
        normals: The surface's unit normals (B, P, 3) in the world.
        uv: The texture coordinates (B, P, 2).
        texture: The texture's index (B, P).
        fruit_ids: `TARGET_ID` on the target, higher on its neighbours, and 0 elsewhere (B, P).
        amodal_mask: Where the target lies, occluded or not (B, P).
        coordinates: The target's base-mesh coordinates (B, P, 3) over its amodal mask.
    """

    rays: Tensor
    depth: Tensor
    normals: Tensor
    uv: Tensor
    texture: Tensor
    fruit_ids: Tensor
    amodal_mask: Tensor
    coordinates: Tensor


class _MergedMesh:
    """All meshes of a batch as one, the targets first.

    Each vertex has its `scene`, `texture` and `fruit_id`, and six `attributes` to interpolate: its
    normal, its first texture coordinate, and the cosine and sine of its second.
    """

    def __init__(self, scenes: SceneBatch) -> None:
        groups = scenes.meshes

        def per_vertex(values: list[Tensor]) -> Tensor:
            repeated = [
                per_mesh.repeat_interleave(group.vertices.shape[1])
                for per_mesh, group in zip(values, groups, strict=True)
            ]
            return torch.cat(repeated)

        self.vertices = torch.cat([group.vertices.flatten(0, 1) for group in groups])
        self.scene = per_vertex([group.scene for group in groups])
        self.texture = per_vertex([group.texture for group in groups])
        target_ids = scenes.targets.slot + TARGET_ID
        neighbour_ids = scenes.neighbours.slot + (TARGET_ID + 1)
        prop_ids = torch.zeros_like(scenes.props.slot)
        self.fruit_id = per_vertex([target_ids, neighbour_ids, prop_ids])

        self.faces = _merged_faces(groups)
        self.target_face_count = len(scenes.targets.vertices) * len(scenes.targets.faces)

        normals = _vertex_normals(self.vertices, self.faces)
        along, around = torch.cat([group.uv.flatten(0, 1) for group in groups]).T
        # As a point on a circle, the way around has no seam to interpolate across.
        angle = 2 * torch.pi * around
        self.attributes = torch.column_stack(
            [normals, along.clamp(*_ALONG_LIMITS), torch.cos(angle), torch.sin(angle)]
        )


def rasterise(scenes: SceneBatch, side: int, coordinates: Tensor) -> GBuffer:
    """Draw square images of the scenes. `coordinates` (V, 3) are those of a target's vertices."""
    mesh = _MergedMesh(scenes)
    cameras = scenes.cameras
    screen = _project(mesh, cameras, side)
    z_buffers = _z_buffers(mesh, screen, scene_count=len(cameras.focal), side=side)
    target_only, _ = z_buffers
    nearest = z_buffers.amin(dim=0)
    is_hit = nearest < _EMPTY
    depth = (nearest >> _FACE_BITS).int().view(torch.float32)
    first_vertex = mesh.faces[:, 0][nearest & _FACE_MASK]

    attributes = _interpolate(mesh.attributes, nearest, faces=mesh.faces, screen=screen, side=side)
    along, cosine, sine = attributes[..., 3:].unbind(dim=-1)
    around = torch.atan2(sine, cosine) / (2 * torch.pi)

    rays = pixel_rays(side, screen.device).repeat(len(cameras.focal), 1, 1)
    rays[..., :2] /= cameras.focal[:, None, None]
    return GBuffer(
        rays=rays @ cameras.R_camera_world,
        depth=torch.where(is_hit, depth, torch.inf),
        normals=unit(attributes[..., :3]),
        uv=torch.stack([along, around], dim=-1),
        texture=mesh.texture[first_vertex],
        fruit_ids=mesh.fruit_id[first_vertex] * is_hit,
        amodal_mask=target_only < _EMPTY,
        coordinates=_interpolate(
            coordinates, target_only, faces=mesh.faces, screen=screen, side=side
        ),
    )


def _merged_faces(groups: tuple[MeshInstances, ...]) -> Tensor:
    faces = []
    vertices_before = 0
    for group in groups:
        mesh_count, vertex_count = group.vertices.shape[:2]
        mesh_indices = torch.arange(mesh_count, device=group.faces.device)
        first_vertices = vertices_before + vertex_count * mesh_indices
        faces.append((group.faces + first_vertices[:, None, None]).flatten(0, 1))
        vertices_before += mesh_count * vertex_count
    return torch.cat(faces)


def _vertex_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    a, b, c = vertices[faces].unbind(dim=1)
    area_normals = torch.cross(b - a, c - a, dim=1)
    normals = torch.zeros_like(vertices)
    for corner in faces.T:
        normals.index_add_(0, corner, area_normals)
    # In square millimetres, the areas stay clear of the epsilon that normalising has.
    return unit(normals * 1e6)


def _project(mesh: _MergedMesh, cameras: SceneCameras, side: int) -> Tensor:
    """Each vertex's pixel and inverse depth (V, 3). Pixel centres lie on whole numbers."""
    R_camera_world = cameras.R_camera_world[mesh.scene]
    from_camera = mesh.vertices - cameras.position[mesh.scene]
    in_camera = (R_camera_world * from_camera[:, None]).sum(dim=2)
    inverse_depth = 1 / in_camera[:, 2:].clamp(min=_NEAR_PLANE_M / 2)
    normalised = in_camera[:, :2] * inverse_depth * cameras.focal[mesh.scene, None]
    pixels = (normalised + 1) * side / 2 - 0.5
    return torch.cat([pixels, inverse_depth], dim=1)


def _z_buffers(mesh: _MergedMesh, screen: Tensor, *, scene_count: int, side: int) -> Tensor:
    """Two z-buffers (2, B, P): that of the targets alone, and that of all other meshes."""
    face, pixel = _candidate_pixels(screen[mesh.faces], side)
    weights = _barycentric_over_depth(screen[mesh.faces[face]], pixel, side)
    is_inside = weights.amin(dim=1) >= 0
    depth = torch.where(is_inside, 1 / weights.sum(dim=1), torch.inf)
    entries = (depth.view(torch.int32).long() << _FACE_BITS) | face
    entries = torch.where(depth.isfinite(), entries, _EMPTY)

    buffer_index = (face >= mesh.target_face_count).long()
    image_index = buffer_index * scene_count + mesh.scene[mesh.faces[face, 0]]
    z_buffers = torch.full((2, scene_count, side * side), _EMPTY, device=screen.device)
    z_buffers.view(-1).scatter_reduce_(0, image_index * side * side + pixel, entries, reduce="amin")
    return z_buffers


def _interpolate(
    values: Tensor, z_buffer: Tensor, *, faces: Tensor, screen: Tensor, side: int
) -> Tensor:
    """Vertex values (V, D) at the pixels (B, P, D) of a z-buffer, with zeros where it is empty.

    The values repeat if there are more vertices, so one target's serve for all.
    """
    scene, pixel = (z_buffer < _EMPTY).nonzero(as_tuple=True)
    corners = faces[z_buffer[scene, pixel] & _FACE_MASK]
    weights = _barycentric_over_depth(screen[corners], pixel, side)
    weights = weights / weights.sum(dim=1, keepdim=True)
    result = values.new_zeros(*z_buffer.shape, values.shape[1])
    result[scene, pixel] = (weights[..., None] * values[corners % len(values)]).sum(dim=1)
    return result


def _candidate_pixels(corners: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Pairs of a face (N,) and a pixel (N,) in its box, for front-facing triangles (F, 3, 3)."""
    low, high = corners[..., :2].aminmax(dim=1)
    first = low.ceil().clamp(0, side).long()
    last = high.floor().clamp(-1, side - 1).long()
    box_size = (last + 1 - first).clamp(min=0)

    edge_a, edge_b = (corners[:, 1:, :2] - corners[:, :1, :2]).unbind(dim=1)
    faces_camera = edge_a[:, 0] * edge_b[:, 1] < edge_a[:, 1] * edge_b[:, 0] - _MIN_DOUBLE_AREA
    is_beyond_near_plane = (corners[..., 2] < 1 / _NEAR_PLANE_M).all(dim=1)
    counts = box_size[:, 0] * box_size[:, 1] * (faces_camera & is_beyond_near_plane)

    face = torch.repeat_interleave(counts)
    pairs_before = counts.cumsum(dim=0) - counts
    index_in_box = torch.arange(len(face), device=face.device) - pairs_before[face]
    box_width = box_size[face, 0]
    first_pixel = first[:, 1] * side + first[:, 0]
    return face, first_pixel[face] + index_in_box // box_width * side + index_in_box % box_width


def _barycentric_over_depth(corners: Tensor, pixel: Tensor, side: int) -> Tensor:
    """Barycentric weights (N, 3), each over its corner's depth. They sum to the inverse depth."""
    x = corners[..., 0] - (pixel % side)[:, None]
    y = corners[..., 1] - (pixel // side)[:, None]
    areas = x.roll(1, dims=1) * y.roll(2, dims=1) - x.roll(2, dims=1) * y.roll(1, dims=1)
    return areas / areas.sum(dim=1, keepdim=True) * corners[..., 2]
