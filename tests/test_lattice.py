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
sizes = st.tuples(*[st.integers(2, 6)] * 3)


def cloud(size, rng):
    points = rng.uniform(-1, 1, (300, 3)) * rng.uniform(0.02, 0.1, 3) + rng.normal(0, 0.02, 3)
    return ShapeSpace(points, Lattice(size, np.array([points.min(axis=0), points.max(axis=0)])))


@given(seeds)
def test_two_by_two_by_two_is_the_papers_formula(seed):
    rng = np.random.default_rng(seed)
    space, offsets = cloud((2, 2, 2), rng), rng.uniform(-0.03, 0.03, (8, 3))
    low, high = space.lattice.bounds
    t = (space.vertices - low) / (high - low)
    W = np.array([(1 - t) ** 3, 4 - 6 * t**2 + 3 * t**3, 1 + 3 * t + 3 * t**2 - 3 * t**3, t**3]) / 6
    expected = space.vertices.copy()
    for i, j, k in product(range(4), repeat=3):
        expected += np.outer(
            W[i, :, 0] * W[j, :, 1] * W[k, :, 2], offsets[i // 2 + j // 2 * 2 + k // 2 * 4]
        )
    assert np.abs(space.deform(offsets) - expected).max() < 1e-12


@needs("bpy")
@given(sizes, seeds)
def test_the_lattice_equals_blenders_modifier(size, seed):
    import bpy

    from plantpose_addon.scene import objects
    from plantpose_addon.scene.authoring import lattice_object

    rng = np.random.default_rng(seed)
    space = cloud(size, rng)
    offsets = rng.uniform(-0.03, 0.03, (space.lattice.count, 3))
    data = objects.new_mesh("Cloud", Mesh(space.vertices, np.arange(300).reshape(-1, 3)))
    obj = objects.new_object(
        "Cloud", data, bpy.context.scene.collection, from_Rt(random_rotation(rng), 0.3)
    )
    lattice = obj.modifiers.new("Lattice", "LATTICE").object = lattice_object.new_lattice_object(
        "Cage", space.lattice, obj
    )
    lattice_object.write_offsets(lattice, offsets)
    shown = objects.read_vectors(
        obj.evaluated_get(bpy.context.evaluated_depsgraph_get()).data.vertices
    )
    bpy.data.batch_remove([obj, lattice])
    assert np.abs(shown - space.deform(offsets)).max() < 1e-6


@given(sizes, seeds)
def test_a_corrected_deformation_hides_no_pose(banana, size, seed):
    space = banana.with_lattice(size).space
    raw = np.random.default_rng(seed).uniform(-0.03, 0.03, (space.lattice.count, 3))
    corrected = space.correct(raw)
    T = umeyama(space.vertices, space.deform(corrected))
    assert np.degrees(rotation_angle(T)) < 1e-6
    assert np.abs(T[:3, 3]).max() < 1e-9
    assert np.allclose(space.hidden_pose(raw), umeyama(space.vertices, space.deform(raw)))
    assert np.abs(space.correct(corrected) - corrected).max() < 1e-8


@pytest.mark.parametrize("seed", range(25))
def test_the_correction_keeps_the_shape(banana, seed):
    raw = banana.variation.sample(np.random.default_rng(seed), correct=False)
    space = banana.space
    aligned = transform(invert(space.hidden_pose(raw)), space.deform(raw))
    assert np.linalg.norm(space.deform(space.correct(raw)) - aligned, axis=1).mean() < 2e-4


def test_without_the_correction_a_pose_stays_hidden(banana, rng):
    turns = [
        rotation_angle(banana.space.hidden_pose(banana.variation.sample(rng, correct=False)))
        for _ in range(20)
    ]
    assert np.degrees(np.mean(turns)) > 1


@given(sizes, seeds, st.floats(0.1, 3))
def test_random_shapes_are_bounded_and_never_fold(banana, size, seed, amount):
    space = banana.with_lattice(size).space
    wild = Bounds(bend=0.5, wobble=0.2, twist_deg=60, taper=0.9, offset=0.4)
    offsets = Variation(space, wild, 0).sample(np.random.default_rng(seed), amount)
    assert np.linalg.norm(offsets, axis=1).max() <= 0.4 * banana.length + 1e-9
    step = 1e-6
    moved = [space.lattice.basis(space.vertices + step * axis) @ offsets for axis in np.eye(3)]
    jacobians = np.eye(3) + (np.stack(moved, axis=1) - (space.basis @ offsets)[:, None]) / step
    assert np.linalg.det(jacobians).min() > 0.02
    assert not len(space.folded(offsets))


def test_a_fold_is_found(banana):
    assert len(banana.space.folded(-2 * banana.space.lattice.rest_points() * (1, 0, 0)))


@pytest.mark.parametrize("size", [(1, 2, 2), (65, 2, 2), (11, 11, 11)])
def test_unusable_sizes_are_refused(size):
    with pytest.raises(PlantPoseError, match="2 to 64"):
        Lattice(size, np.array([[0, 0, 0], [1, 1, 1]]))


LENGTHS_MM = {
    "apple": 76,
    "banana": 190,
    "lemon": 78,
    "lime": 60,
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
    assert mesh.diameter() == pytest.approx(
        np.linalg.norm(mesh.vertices[:, None] - mesh.vertices, axis=2).max()
    )
