"""Samples as named arrays of fixed shapes, which a data loader can stack into batches."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from .sample import NO_INSTANCE, Instance, Sample

DEFAULT_ARRAYS = (
    *("scene", "image", "K", "photo", "depth", "instance_map", "count"),
    *("category", "obj_id", "T_camera_fruit", "size", "visible_share", "visible_box"),
)

_KEYPOINT_COUNT = 9


@dataclass(frozen=True)
class ArrayLayout:
    """Which arrays each sample gives, and what makes their shapes the same throughout a dataset.

    Attributes:
        names: The arrays' names.
        categories: The categories' names, in the order that numbers them.
        max_control_points: The size of the largest lattice.
        max_fruit: The number of rows in an array that has one for each fruit.
        facing: Whether symmetric fruit are turned to the camera, as `Instance.turn` says.
    """

    names: tuple[str, ...]
    categories: tuple[str, ...]
    max_control_points: int
    max_fruit: int
    facing: bool

    def __post_init__(self) -> None:
        for name in self.names:
            if not isinstance(name, str) or name not in _ARRAYS:
                raise PlantPoseError(
                    f"A sample has no array {name!r}. It has {', '.join(_ARRAYS)}.",
                    parameters=["names"],
                )

    def array(self, sample: Sample, name: str) -> Array:
        """One of a sample's arrays."""
        return _ARRAYS[name](_SampleArrays(sample, self))


class _Samples(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: SupportsIndex) -> Sample: ...


class DatasetArrays:
    """A dataset whose items are dicts of arrays. `Dataset.arrays` makes it."""

    def __init__(self, samples: _Samples, layout: ArrayLayout) -> None:
        self._samples = samples
        self._layout = layout

    def __repr__(self) -> str:
        return f"<Arrays {', '.join(self._layout.names)}>"

    def __len__(self) -> int:
        return len(self._samples)

    def __iter__(self) -> Iterator[dict[str, Array]]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: SupportsIndex) -> dict[str, Array]:
        if isinstance(index, slice):
            raise TypeError("A dataset's arrays take one index at a time, and not a slice.")
        sample = self._samples[index]
        return {name: self._layout.array(sample, name) for name in self._layout.names}


class BatchedSample(Sample, Mapping[str, Array]):
    """A sample on its way into a batch, which is also a mapping of its arrays.

    A user's `collate_fn` can treat it as any `Sample`. Torch's default one stacks the arrays of
    mappings into a dict, and looks each up twice on the way, so they are kept once they are made.
    """

    # A sample is equal only to itself, whereas comparing mappings would read all their pixels.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, sample: Sample, layout: ArrayLayout) -> None:
        super().__init__(**vars(sample))
        self._layout = layout
        self._arrays: dict[str, Array] = {}

    def __len__(self) -> int:
        return len(self._layout.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._layout.names)

    def __getitem__(self, name: str) -> Array:
        if name not in self._layout.names:
            raise KeyError(name)
        if name not in self._arrays:
            self._arrays[name] = self._layout.array(self, name)
        return self._arrays[name]


@dataclass(frozen=True)
class _SampleArrays:
    """Makes the arrays of one sample. Real numbers have single precision, as networks do."""

    sample: Sample
    layout: ArrayLayout

    def scene(self) -> Array:
        return np.array(self.sample.scene)

    def image(self) -> Array:
        return np.array(self.sample.image)

    def K(self) -> Array:
        return self.sample.camera.K.astype(np.float32)

    def photo(self) -> Array:
        return self.sample.photo()

    def depth(self) -> Array:
        return self.sample.depth().astype(np.float32)

    def instance_map(self) -> Array:
        return self.sample.instance_map()

    def nocs(self) -> Array:
        return self.sample.nocs(facing=self.layout.facing)

    def base_coordinates(self) -> Array:
        return self.sample.base_coordinates(facing=self.layout.facing)

    def normals(self) -> Array:
        return self.sample.normals()

    def count(self) -> Array:
        return np.array(len(self.sample.instances))

    def category(self) -> Array:
        names = self.layout.categories
        return self._rows(lambda fruit: names.index(fruit.category.name), (), np.int64, NO_INSTANCE)

    def obj_id(self) -> Array:
        return self._rows(lambda fruit: fruit.obj_id, (), np.int64, NO_INSTANCE)

    def T_camera_fruit(self) -> Array:
        return self._rows(lambda fruit: fruit.pose(facing=self.layout.facing), (4, 4))

    def size(self) -> Array:
        return self._rows(lambda fruit: fruit.shape().extent, (3,))

    def offsets(self) -> Array:
        return self._rows(self._padded_offsets, (self.layout.max_control_points, 3))

    def visible_share(self) -> Array:
        return self._rows(lambda fruit: fruit.info.visib_fract, ())

    def visible_box(self) -> Array:
        return self._rows(_visible_box, (4,))

    def keypoints(self) -> Array:
        facing = self.layout.facing
        return self._rows(
            lambda fruit: self.sample.keypoints(fruit, facing=facing), (_KEYPOINT_COUNT, 2)
        )

    def mask(self) -> Array:
        return self._masks(visible=True)

    def amodal_mask(self) -> Array:
        return self._masks(visible=False)

    def _masks(self, *, visible: bool) -> Array:
        shape = (self.sample.camera.height, self.sample.camera.width)
        return self._rows(lambda fruit: self.sample.mask(fruit, visible), shape, bool)

    def _padded_offsets(self, fruit: Instance) -> Array:
        # This loads SciPy, which enabling the extension must not.
        from ...core.shape.symmetry import rotated_offsets

        offsets = fruit.offsets
        if self.layout.facing:
            offsets = rotated_offsets(fruit.category, offsets, fruit.turn(facing=True))
        return np.pad(offsets, [(0, self.layout.max_control_points - len(offsets)), (0, 0)])

    def _rows(
        self,
        row_of: Callable[[Instance], ArrayLike],
        shape: tuple[int, ...],
        dtype: DTypeLike = np.float32,
        fill: int = 0,
    ) -> Array:
        """A row of this shape for each instance, and then rows of `fill`."""
        sample = self.sample
        if len(sample.instances) > self.layout.max_fruit:
            raise PlantPoseError(
                f"Scene {sample.scene}, image {sample.image} has {len(sample.instances)} fruit, "
                f"and the arrays have rows for {self.layout.max_fruit}.",
                parameters=["max_fruit"],
            )
        rows = np.full((self.layout.max_fruit, *shape), fill, dtype)
        for instance in sample.instances:
            rows[instance.index] = row_of(instance)
        return rows


def _visible_box(instance: Instance) -> tuple[float, float, float, float]:
    """(x0, y0, x1, y1) along the outer edges of the visible pixels, or zeros if there are none."""
    if not instance.info.px_count_visib:
        return 0, 0, 0, 0
    x, y, width, height = instance.info.bbox_visib
    return x - 0.5, y - 0.5, x + width + 0.5, y + height + 0.5


_ARRAYS: dict[str, Callable[[_SampleArrays], Array]] = {
    name: method for name, method in vars(_SampleArrays).items() if not name.startswith("_")
}
