"""One image of a generated dataset, and the labels that are made from its ground truth."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.camera import Camera
from ...core.geometry.mesh import Mesh
from ...core.geometry.raster import interpolate, rasterise
from ...core.geometry.transforms import transform
from ...core.shape.category import Category
from ...core.shape.coordinates import base_coordinates, nocs_coordinates
from .. import bop
from ..imaging.images import read_photo, read_values

NO_INSTANCE = -1

# The split goes by scene id, so that extending a dataset moves no scene across it.
_VALIDATION_PERIOD = 20
_FIRST_VALIDATION_SCENE = 1

_MIN_NORMAL_LENGTH = 1e-12


def is_held_out(scene: int) -> bool:
    """Whether a scene is in the validation split, which is scenes 1, 21, 41 and so on."""
    return scene % _VALIDATION_PERIOD == _FIRST_VALIDATION_SCENE


@dataclass(frozen=True, eq=False)
class Instance:
    """The ground truth of one fruit in one image.

    Attributes:
        index: Its place in the image's list of instances, which names its mask files.
        obj_id: BOP's object id. Each fruit has its own, which is the same in all views of it.
        category: The kind of fruit, with its base mesh.
        T_camera_fruit: The pose (4, 4) in metres. It maps the fruit's frame into the camera's,
            which has OpenCV's axes.
        offsets: The lattice offsets (K, 3) that give its shape, in metres in the fruit's frame.
        ripeness: 0 is unripe, 0.4 ripe and 1 rotten. None for a fruit in the user's materials.
        info: BOP's boxes and pixel counts, and the visible fraction `visib_fract`.
    """

    index: int
    obj_id: int
    category: Category
    T_camera_fruit: Array
    offsets: Array
    ripeness: float | None
    info: bop.InfoEntry

    def __repr__(self) -> str:
        distance = np.linalg.norm(self.T_camera_fruit[:3, 3])
        return (
            f"<Instance {self.category.name}, obj_id {self.obj_id}: {distance:.3f} m away, "
            f"{self.info.visib_fract:.0%} visible>"
        )

    def shape(self) -> Mesh:
        """The deformed mesh, in metres in the fruit's frame. `T_camera_fruit` poses it."""
        return self.category.instance(self.offsets)

    def turn(self, facing: bool) -> Array:
        """`T_fruit_facing` (4, 4), the turn about its own axis that `facing` gives to its labels.

        An axially symmetric fruit has no front that a network could see. With `facing`, its front
        is the side toward the camera, as in our own training. Otherwise this is the identity.
        """
        # This loads SciPy, which enabling the extension must not.
        from ...core.shape.symmetry import facing_rotation

        return facing_rotation(self.category, self.T_camera_fruit) if facing else np.eye(4)

    def pose(self, *, facing: bool = False) -> Array:
        """The pose (4, 4) in metres that goes with its labels: `T_camera_fruit` after `turn`."""
        return self.T_camera_fruit @ self.turn(facing)

    def keypoints(self, *, facing: bool = False) -> Array:
        """Its box's corners in DOPE's order and then the centre: (9, 3) in the camera's frame.

        They are in metres. `turn` explains `facing`.
        """
        from ...core.estimation.dope import cuboid

        return transform(self.pose(facing=facing), cuboid(self.shape()))


@dataclass(frozen=True, eq=False)
class Sample:
    """One image of a dataset with its ground truth. Its pixels are read when they are asked for.

    Attributes:
        folder: The scene's folder.
        scene: BOP's scene id.
        image: BOP's image id within the scene.
        camera: The intrinsics and the image size, in pixels.
        depth_scale: Millimetres per unit of the depth file. `depth()` has applied it.
        target: The obj_id of the fruit that the camera was aimed at, if any.
        instances: Every fruit whose silhouette reaches into the image, even if it is occluded.
        suffix: The file type of the colour image, `jpg` or `png`.
    """

    folder: Path
    scene: int
    image: int
    camera: Camera
    depth_scale: float
    target: int | None
    instances: list[Instance]
    suffix: str = "jpg"

    def __repr__(self) -> str:
        return (
            f"<Sample scene {self.scene}, image {self.image}: "
            f"{self.camera.width}×{self.camera.height}, {len(self.instances)} fruit>"
        )

    @property
    def held_out(self) -> bool:
        """Whether it is in the validation split, which is scenes 1, 21, 41 and so on."""
        return is_held_out(self.scene)

    @property
    def photo_path(self) -> Path:
        """The file of the colour image."""
        return self.folder / bop.photo_name(self.image, self.suffix)

    @property
    def depth_path(self) -> Path:
        """The file of the depth image, a 16-bit PNG in steps of `depth_scale`."""
        return self.folder / bop.depth_name(self.image)

    def photo(self) -> Array:
        """The colour image, as sRGB bytes (H, W, 3)."""
        # Pillow's own array is read-only, which torch warns about.
        return np.require(read_photo(self.photo_path), requirements="W")

    def depth(self) -> Array:
        """Z (H, W) in metres along the camera's axis, with 0 for no reading."""
        return read_values(self.depth_path) * (self.depth_scale / 1000)

    def mask(self, instance: Instance, visible: bool = True) -> Array:
        """An instance's boolean mask (H, W). With `visible=False` it is the amodal mask."""
        self._require_own(instance)
        name = bop.mask_name(self.image, instance.index, visible=visible)
        return read_values(self.folder / name) > 0

    def instance_map(self) -> Array:
        """The `index` (H, W) of the instance that each pixel shows, and -1 where it shows none."""
        indices = np.full((self.camera.height, self.camera.width), NO_INSTANCE)
        for instance in self._visible_instances():
            indices[self.mask(instance)] = instance.index
        return indices

    def keypoints(self, instance: Instance, *, facing: bool = False) -> Array:
        """The pixels (9, 2) of `Instance.keypoints` as (x, y), even if hidden or out of frame."""
        self._require_own(instance)
        return self.camera.project(instance.keypoints(facing=facing))

    def nocs(
        self, instance: Instance | None = None, *, visible: bool = True, facing: bool = False
    ) -> Array:
        """The NOCS map (H, W, 3), which is 0 off the fruit.

        A fruit's own shape is scaled evenly until its box has a diagonal of 1, and that box is
        centred on (0.5, 0.5, 0.5). The axes are those of the fruit's frame, and none is flipped.

        Args:
            instance: The one fruit to draw. Without it, all are drawn.
            visible: False also draws the hidden parts of `instance`, over its amodal mask.
            facing: Whether a symmetric fruit is turned to the camera, as `Instance.turn` says.
        """
        return self._surface_map(
            lambda fruit: nocs_coordinates(fruit.shape(), fruit.turn(facing)), instance, visible
        )

    def base_coordinates(
        self, instance: Instance | None = None, *, visible: bool = True, facing: bool = False
    ) -> Array:
        """Where each pixel (H, W, 3) lies on the undeformed base mesh, and 0 off the fruit.

        The values run from 0 to 1 along each side of that mesh's box. With `facing`, they are what
        the dense method learns. The arguments are those of `nocs`.
        """
        return self._surface_map(
            lambda fruit: base_coordinates(fruit.category, fruit.turn(facing)), instance, visible
        )

    def normals(self, instance: Instance | None = None, *, visible: bool = True) -> Array:
        """The fruit's smooth outward unit normals (H, W, 3) in the camera's frame, and 0 off it.

        A surface that faces the camera has a negative Z. The arguments are those of `nocs`.
        """
        normals = self._surface_map(_camera_normals, instance, visible)
        on_fruit = normals.any(axis=2)
        lengths = np.linalg.norm(normals[on_fruit], axis=1, keepdims=True)
        normals[on_fruit] /= lengths.clip(_MIN_NORMAL_LENGTH)
        return normals

    def _surface_map(
        self, values_of: Callable[[Instance], Array], instance: Instance | None, visible: bool
    ) -> Array:
        """An image (H, W, 3) of the values (N, 3) that each fruit has at its vertices."""
        if instance is not None:
            self._require_own(instance)
        elif not visible:
            raise PlantPoseError(
                "The hidden parts of several fruit overlap, so an amodal map needs one instance.",
                parameters=["instance"],
            )
        image = np.zeros((self.camera.height, self.camera.width, 3), np.float32)
        for fruit in self._visible_instances() if instance is None else [instance]:
            posed = fruit.shape().moved(fruit.T_camera_fruit)
            raster = rasterise(posed, self.camera)
            values = interpolate(values_of(fruit), posed, self.camera, raster)
            is_drawn = raster.mask
            if visible:
                is_drawn &= raster.window_of(self.mask(fruit))
            raster.window_of(image)[is_drawn] = values[is_drawn]
        return image

    def _visible_instances(self) -> list[Instance]:
        return [instance for instance in self.instances if instance.info.px_count_visib]

    def _require_own(self, instance: Instance) -> None:
        """Refuse another image's instance, whose index would name some other fruit's mask."""
        is_own = any(
            own.index == instance.index
            and own.obj_id == instance.obj_id
            and own.info == instance.info
            for own in self.instances
        )
        if not is_own:
            raise PlantPoseError(
                f"{instance} is not among the instances of scene {self.scene}, image {self.image}.",
                parameters=["instance"],
            )


def _camera_normals(instance: Instance) -> Array:
    return instance.shape().moved(instance.T_camera_fruit).vertex_normals()
