"""What real fruit have and a lattice lacks: their own ridges, stems and curl, and odd skins.

A network that only sees the base mesh's details reads a fruit's roll from them, and real fruit
then mislead it.
"""

from dataclasses import dataclass

import numpy as np
from msgspec import structs
from scipy.spatial import KDTree

from ..arrays import Array
from ..geometry.transforms import rotation_about, transform, umeyama
from ..shape.canonical_frame import is_elongated
from ..shape.category import Category
from ..texture.backgrounds import random_colour
from ..texture.noise import Canvas, step
from ..texture.skin import SHAPE, STEM_START, paint_skin
from .recipe import FruitRecipe

_MAX_FACES = 12_000
_BANDS = 48


@dataclass(frozen=True, eq=False)
class AugmentedShape:
    """`offsets` (K, 3) come as near to `vertices` (N, 3) as the lattice can."""

    vertices: Array
    skin_coordinates: Array
    offsets: Array


class ShapeAugmentation:
    """`mesh` is the category's, thinned if it is fine. Individuals have its vertices."""

    def __init__(self, category: Category) -> None:
        self.category, self.mesh = category, category.mesh
        if len(self.mesh.faces) > _MAX_FACES:
            self.mesh = self.mesh.decimated(40)
        vertices = self.mesh.vertices
        nearest = KDTree(category.mesh.vertices).query(vertices)[1]
        self._along, self._around = category.skin_coordinates[nearest].T
        self._basis = category.space.lattice.basis(vertices)
        self._refit = np.linalg.pinv(self._basis, rcond=3e-3)
        self._order = np.roll(np.arange(3), -int(category.axis.argmax()))
        self._is_long = is_elongated(category.mesh.extent)
        self._ridges = max(skin.ridges for skin in category.traits.skins) * self._is_long

        band = np.unique(np.rint(self._along * _BANDS), return_inverse=True)[1]

        def by_band(values: Array) -> Array:
            return (np.bincount(band, values) / np.bincount(band))[band]

        self._normals = self.mesh.vertex_normals()
        spokes = vertices - np.column_stack([by_band(axis) for axis in vertices.T])
        reach = np.sum(spokes * self._normals, axis=1)
        self._radius = by_band(reach).clip(0)
        # Only a mesh that was grown in rings has bands even enough to tell its ridges from.
        depth = 0.1 * self._radius * (len(np.unique(self._along)) < len(vertices) / 10)
        self._own_relief = (reach - self._radius).clip(-depth, depth)
        x, y = vertices[:, self._order[:2]].T
        self._curvature = 2 * np.polyfit(x, y, 2)[0] * self._is_long

    def individual(self, recipe: FruitRecipe, rng: np.random.Generator) -> AugmentedShape:
        amount, rest = recipe.deformation, self.mesh.vertices
        relief, around = self._relief(rng)
        vertices = self._with_other_stem(rest + relief[:, None] * self._normals, rng)
        vertices += self._basis @ self.category.variation.sample(rng, amount, correct=False)
        vertices = self._curled(vertices, self._curvature * amount * rng.uniform(-0.1, 0.6))
        if recipe.correct_pose:
            vertices = transform(umeyama(vertices, rest), vertices)
        along = self._along + 0.02 * np.sin(np.pi * self._along) * _wave(self._along, 4, rng)
        # On some, the stem's colour runs down the neck.
        along += np.sin(np.pi * self._along**3) * max(0, rng.uniform(-0.25, 0.1))
        return AugmentedShape(
            vertices, np.column_stack([along, around]), self._refit @ (vertices - rest)
        )

    def skin(self, recipe: FruitRecipe, rng: np.random.Generator) -> Array:
        """More often ripe than not, from spotless to battered, and now and then with a sticker."""
        skin = self.category.traits.skins[rng.integers(len(self.category.traits.skins))]
        low, high = recipe.ripeness
        ripeness = np.clip(rng.normal(0.38, 0.12), low, high)
        ripeness = ripeness if rng.random() < 0.5 else rng.uniform(low, high)
        marks = ("bruises", "freckles", "late_ends", "tip")
        changes = {name: getattr(skin, name) * rng.uniform(-0.2, 1.5) for name in marks}
        stem = skin.stem[rng.integers(len(skin.stem))] if rng.random() < 0.7 else skin.ramp[1]
        skin = structs.replace(
            skin,
            stem=(stem,) if rng.random() < 0.4 else skin.stem,
            **{name: float(np.clip(value, 0, 1)) for name, value in changes.items()},
        )
        canvas = Canvas(SHAPE, (0, 0, 0))
        canvas.planes[:] = paint_skin(skin, float(ripeness), rng).transpose(2, 0, 1)
        canvas.shade(rng.normal(1, (0.04, 0.055, 0.3))[:, None, None].astype(np.float32))
        if rng.random() < 0.15:
            centre = rng.uniform(0.2, 0.8, 2) * SHAPE
            rows, columns = np.indices(SHAPE) - centre[:, None, None]
            distance = np.hypot(rows, columns * rng.uniform(0.7, 1)) / rng.uniform(12, 22)
            for edge in (1, rng.uniform(0.3, 0.8)):
                canvas.paint(random_colour(rng, 0.9), 1 - step(distance, edge, 0.1))
        return canvas.pixels()

    def _relief(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Each vertex's move along its normal, and where round the skin it lies."""
        ends = np.abs(2 * self._along / STEM_START - 1).clip(0, 1) ** 4
        girth = 0.025 * _wave(self._along, 9, rng) + 0.15 * ends * _wave(self._along, 9, rng)
        oval = 0.03 * rng.normal() * np.cos(4 * np.pi * (self._around - rng.random()))
        around = (self._around + rng.random() + 0.015 * _wave(self._along, 4, rng)) % 1
        if not self._ridges:
            return self._radius * (girth / 3 + oval / 2), around
        gaps = rng.dirichlet(np.full(self._ridges, 9.0))
        corners = np.append(0, gaps.cumsum())
        side = np.searchsorted(corners, around, "right").clip(1, self._ridges) - 1
        half = np.pi * gaps[side].clip(max=0.33)
        between = 2 * (around - corners[side]) / gaps[side] - 1
        polygon = np.cos(half) / np.cos(between * half)
        ribbing = rng.uniform(0, 0.8) * (polygon - polygon.mean())
        # On most, the skin's dark lines follow the ridges.
        on_skin = np.interp(around, corners, np.linspace(0, 1, len(corners)))
        on_skin += rng.random() * (rng.random() < 0.3)
        return self._radius * (girth + oval + ribbing) - self._own_relief, on_skin

    def _with_other_stem(self, vertices: Array, rng: np.random.Generator) -> Array:
        """Cut shorter or left longer, and turned a little."""
        root = vertices[np.argsort(np.abs(self._along - STEM_START))[:60]].mean(axis=0)
        outwards = vertices[self._along.argmax()] - root
        outwards /= np.linalg.norm(outwards).clip(1e-9)
        longer = np.expm1(rng.uniform(-1.0, 0.75)) * np.outer(outwards, outwards)
        change = rotation_about(rng.normal(0, 0.15, 3)) @ (np.eye(3) + longer) - np.eye(3)
        share = step(self._along, STEM_START, 0.05)[:, None]
        return vertices + share * (vertices - root) @ change.T

    def _curled(self, vertices: Array, curvature: float) -> Array:
        """Bent round a circle, which keeps lengths where the lattice's linear bend stretches."""
        x, y, z = (vertices - vertices.mean(axis=0))[:, self._order].T
        turn = curvature * x
        sag = x * turn / 2 * np.sinc(turn / (2 * np.pi)) ** 2
        bent = [x * np.sinc(turn / np.pi) - y * np.sin(turn), sag + y * np.cos(turn), z]
        return np.column_stack(bent)[:, np.argsort(self._order)] + vertices.mean(axis=0)


def _wave(along: Array, count: int, rng: np.random.Generator) -> Array:
    """A smooth function of about unit spread, with up to `count` half waves from 0 to 1."""
    phases = np.outer(along, np.pi * np.arange(1, count + 1)) + rng.uniform(0, 2 * np.pi, count)
    return np.sin(phases) @ rng.normal(0, np.sqrt(2 / count), count)
