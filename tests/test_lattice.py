"""The lattice deformation, the Umeyama correction and random shapes."""

from itertools import product

import numpy as np
import pytest
from conftest import needs
from hypothesis import given
from hypothesis import strategies as st

from plantpose_addon import presets
from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.geometry.mesh import Mesh
from plantpose_addon.core.geometry.transforms import (
    from_Rt,
    invert,
    random_rotation,
    rotation_angle,
    transform,
    umeyama,
)
from plantpose_addon.core.shape.bounds import Bounds
from plantpose_addon.core.shape.lattice import Lattice
from plantpose_addon.core.shape.shape_space import ShapeSpace
from plantpose_addon.core.shape.variation import Variation
from plantpose_addon.formats.categories import load_category

seeds = st.integers(0, 2**32)
counts = st.integers(2, 6)
sizes = st.tuples(counts, counts, counts)


def random_space(size, rng):
    """The shape space of 300 random points."""
    points = rng.uniform(-1, 1, (300, 3)) * rng.uniform(0.02, 0.1, 3) + rng.normal(0, 0.02, 3)
    return ShapeSpace(points, Lattice(size, np.array([points.min(axis=0), points.max(axis=0)])))


@given(seeds)
def test_two_by_two_by_two_is_the_papers_formula(seed):
    rng = np.random.default_rng(seed)
    space = random_space((2, 2, 2), rng)
    offsets = rng.uniform(-0.03, 0.03, (8, 3))
    low, high = space.lattice.bounds
    t = (space.vertices - low) / (high - low)
    W = np.array([(1 - t) ** 3, 4 - 6 * t**2 + 3 * t**3, 1 + 3 * t + 3 * t**2 - 3 * t**3, t**3]) / 6
    expected = space.vertices.copy()
    for i, j, k in product(range(4), repeat=3):
        weights = W[i, :, 0] * W[j, :, 1] * W[k, :, 2]
        control_point = i // 2 + j // 2 * 2 + k // 2 * 4
        expected += np.outer(weights, offsets[control_point])
    assert np.abs(space.deform(offsets) - expected).max() < 1e-12


@needs("bpy")
@given(sizes, seeds)
def test_the_lattice_equals_blenders_modifier(size, seed):
    import bpy

    from plantpose_addon.scene import objects
    from plantpose_addon.scene.authoring import lattice_object

    rng = np.random.default_rng(seed)
    space = random_space(size, rng)
    offsets = rng.uniform(-0.03, 0.03, (space.lattice.count, 3))
    data = objects.new_mesh("Cloud", Mesh(space.vertices, np.arange(300).reshape(-1, 3)))
    T_world_object = from_Rt(random_rotation(rng), 0.3)
    obj = objects.new_object("Cloud", data, bpy.context.scene.collection, T_world_object)
    lattice = lattice_object.new_lattice_object("Lattice", space.lattice, obj)
    obj.modifiers.new("Lattice", "LATTICE").object = lattice
    lattice_object.write_offsets(lattice, offsets)
    evaluated = obj.evaluated_get(bpy.context.evaluated_depsgraph_get())
    deformed = objects.read_vectors(evaluated.data.vertices)
    bpy.data.batch_remove([obj, lattice])
    assert np.abs(deformed - space.deform(offsets)).max() < 1e-6


@given(sizes, seeds)
def test_a_corrected_deformation_contains_no_rigid_motion(banana, size, seed):
    space = banana.with_lattice(size).space
    raw = np.random.default_rng(seed).uniform(-0.03, 0.03, (space.lattice.count, 3))
    corrected = space.correct(raw)
    T = umeyama(space.vertices, space.deform(corrected))
    assert np.degrees(rotation_angle(T)) < 1e-6
    assert np.abs(T[:3, 3]).max() < 1e-9
    assert np.allclose(space.rigid_motion(raw), umeyama(space.vertices, space.deform(raw)))
    assert np.abs(space.correct(corrected) - corrected).max() < 1e-8


@pytest.mark.parametrize("seed", range(25))
def test_the_correction_keeps_the_shape(banana, seed):
    raw = banana.variation.sample(np.random.default_rng(seed), correct=False)
    space = banana.space
    aligned = transform(invert(space.rigid_motion(raw)), space.deform(raw))
    assert np.linalg.norm(space.deform(space.correct(raw)) - aligned, axis=1).mean() < 2e-4


def test_without_the_correction_a_rotation_remains(banana, rng):
    shapes = [banana.variation.sample(rng, correct=False) for _ in range(20)]
    angles = [rotation_angle(banana.space.rigid_motion(offsets)) for offsets in shapes]
    assert np.degrees(np.mean(angles)) > 1


@given(sizes, seeds, st.floats(0.1, 3))
def test_random_shapes_are_bounded_and_never_fold(banana, size, seed, amount):
    space = banana.with_lattice(size).space
    extreme = Bounds(bend=0.5, wobble=0.2, twist_deg=60, taper=0.9, offset=0.4)
    offsets = Variation(space, extreme, axis=0).sample(np.random.default_rng(seed), amount)
    assert np.linalg.norm(offsets, axis=1).max() <= 0.4 * banana.length + 1e-9
    step = 1e-6
    moved = [space.lattice.basis(space.vertices + step * axis) @ offsets for axis in np.eye(3)]
    jacobians = np.eye(3) + (np.stack(moved, axis=1) - (space.basis @ offsets)[:, None]) / step
    assert np.linalg.det(jacobians).min() > 0.02
    assert not len(space.folded_vertices(offsets))


def test_a_fold_is_found(banana):
    mirroring = -2 * banana.space.lattice.rest_points() * (1, 0, 0)
    assert len(banana.space.folded_vertices(mirroring))


@pytest.mark.parametrize("size", [(1, 2, 2), (65, 2, 2), (11, 11, 11)])
def test_unusable_sizes_are_refused(size):
    with pytest.raises(PlantPoseError, match="2 to 64"):
        Lattice(size, np.array([[0, 0, 0], [1, 1, 1]]))


LENGTHS_MM = {
    "apple": 76,
    "banana": 190,
    "lemon": 78,
    "lime": 60,
    "orange": 77,
    "pear": 112,
    "strawberry": 49,
    "tomato": 66,
}


@pytest.mark.parametrize("name", presets.files("fruit"))
def test_presets_are_closed_solids_of_true_size(name):
    import trimesh

    mesh = load_category(name).mesh
    solid = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    assert solid.is_watertight and solid.is_winding_consistent and solid.volume > 0
    assert mesh.extent.max() * 1000 == pytest.approx(LENGTHS_MM[name], rel=0.03)
    distances = np.linalg.norm(mesh.vertices[:, None] - mesh.vertices, axis=2)
    assert mesh.diameter() == pytest.approx(distances.max())


def test_a_category_and_its_parts_have_short_reprs(banana):
    assert repr(banana).startswith("<Category banana: ")
    for value in (banana, banana.space, banana.space.lattice, banana.variation):
        assert len(repr(value)) < 80 and "array" not in repr(value)
