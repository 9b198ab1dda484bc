"""A batch of small scenes, each around one target fruit, as tensors.

Lengths are in metres. The floor is z = 0, and the target's centre lies over the origin.
"""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True, eq=False)
class MeshInstances:
    """N meshes with the same `faces` (F, 3), from all the scenes of a batch.

    Each has the index of its `scene` (N,), its `slot` (N,) among its kind in that scene, `vertices`
    (N, V, 3) in the world, the index of its `texture` (N,), and `uv` (N, V, 2), whose second part
    runs around it.
    """

    scene: Tensor
    slot: Tensor
    vertices: Tensor
    uv: Tensor
    texture: Tensor
    faces: Tensor

    @classmethod
    def select(
        cls, present: Tensor, *, vertices: Tensor, uv: Tensor, texture: Tensor, faces: Tensor
    ) -> "MeshInstances":
        """Those that are `present`, of arrays whose first two axes are the scene and the slot."""
        scene, slot = present.nonzero(as_tuple=True)
        uv = uv.expand(*vertices.shape[:-1], 2)
        return cls(
            scene=scene,
            slot=slot,
            vertices=vertices[scene, slot],
            uv=uv[scene, slot],
            texture=texture[scene, slot],
            faces=faces,
        )


@dataclass(frozen=True, eq=False)
class SceneCameras:
    """Each scene's camera, with its `position` (B, 3) in the world and `R_camera_world` (B, 3, 3).

    The image spans -1 to 1 at `focal` (B,).
    """

    position: Tensor
    R_camera_world: Tensor
    focal: Tensor


@dataclass(frozen=True, eq=False)
class SceneBatch:
    """B scenes. Those without `has_fruit` (B,) have only props, and serve as negatives.

    The target has its `centre` (B, 3) in the world, its `pose` (B, 3, 4) in the camera's frame,
    and its lattice `offsets` (B, K, 3).
    """

    targets: MeshInstances
    neighbours: MeshInstances
    props: MeshInstances
    cameras: SceneCameras
    has_fruit: Tensor
    centre: Tensor
    pose: Tensor
    offsets: Tensor

    @property
    def meshes(self) -> tuple[MeshInstances, ...]:
        """All that is drawn, the targets first."""
        return self.targets, self.neighbours, self.props
