"""Where bodies come to rest."""

from dataclasses import replace

import numpy as np
import pytest
from conftest import SMALL, needs
from scipy.spatial import KDTree

from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.geometry.pointcloud import sample_surface
from plantpose_addon.core.geometry.transforms import from_Rt
from plantpose_addon.core.synthesis.dataset_spec import DatasetSpec
from plantpose_addon.core.synthesis.recipe import DistractorRecipe, FruitRecipe, Recipe
from plantpose_addon.formats.categories import load_category
from plantpose_addon.pipeline.generate.scenes import compose_scene

pytestmark = [needs("bpy"), pytest.mark.usefixtures("blender")]


def settled(category, layout, count, scene=0, settle=None):
    """A scene of `count` fruit and no distractors at rest, and its rejected attempts by cause."""
    from plantpose_addon.scene.rendering import physics

    if settle is None:
        settle = physics.settle
    recipe = Recipe(
        layouts=(layout,),
        fruit=FruitRecipe(count=(count, count)),
        distractors=DistractorRecipe(count=(0, 0)),
    )
    dataset_spec = DatasetSpec(recipe, SMALL, views=1)
    scene_spec, _, rejections = compose_scene(
        dataset_spec, [category], props=[], scene=scene, settle=settle
    )
    return scene_spec, rejections


def resized(category, length):
    return replace(category, mesh=category.mesh.scaled(length / category.length))


@pytest.mark.parametrize("name", ["apple", "banana", "strawberry", "pear"])
@pytest.mark.parametrize("scene", range(3))
def test_a_fruit_rests_on_the_table_and_stays_there(name, scene):
    from plantpose_addon.scene.rendering import physics

    scene_spec, _ = settled(load_category(name), "table", count=1, scene=scene)
    before = scene_spec.fruit[0].world_mesh().vertices
    assert abs(before[:, 2].min()) < 1e-3
    after = scene_spec.placed(physics.settle(scene_spec)).fruit[0].world_mesh().vertices
    assert np.abs(after - before).max() < 2e-3


def test_an_origin_off_the_centre_does_not_shift_the_pose():
    apple = load_category("apple")
    off_centre = replace(apple, mesh=apple.mesh.moved(from_Rt(t=(0.03, 0, 0.06))))
    scene_spec, _ = settled(off_centre, "table", count=1)
    assert abs(scene_spec.fruit[0].world_mesh().bounds[0, 2]) < 1e-3


@pytest.mark.parametrize("layout", ["bowl", "bin", "punnet"])
def test_ten_fruit_end_inside_a_hollow_container(layout, rng):
    scene_spec, _ = settled(load_category("lime"), layout, count=10)
    container = scene_spec.bodies[-1].world_mesh()
    fruit = [body.world_mesh() for body in scene_spec.fruit]
    for mesh in fruit:
        centre = mesh.surface_centre()
        assert centre[2] < container.bounds[1, 2]
        for direction in ([1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, 0, -1]):
            assert container.crosses(centre, centre + direction)
    # Each one touches something, so none floats.
    for mesh in fruit:
        surfaces = [sample_surface(container, 200_000, rng).points[::2]]
        for other in fruit:
            if other is not mesh:
                surfaces.append(sample_surface(other, 4000, rng).points)
        others = np.concatenate(surfaces)
        near = others[np.linalg.norm(others - mesh.surface_centre(), axis=1) < 0.045]
        distances, _ = KDTree(near).query(sample_surface(mesh, 8000, rng).points)
        assert distances.min() < 1e-3


def test_small_berries_settle_and_bad_drops_are_redrawn_and_counted():
    from plantpose_addon.scene.rendering import physics

    attempts = []

    def unlucky(scene_spec):
        attempts.append(scene_spec)
        poses = [body.T_world_body for body in scene_spec.bodies]
        if len(attempts) == 1:
            return None
        if len(attempts) == 2:
            # From a metre up, two of them in one place, and one far outside.
            poses = [from_Rt(t=(0, 0, 1)) @ T for T in poses]
            poses[1] = poses[0]
            poses[2] = from_Rt(t=(0.5, 0, 0.01))
        return physics.settle(scene_spec.placed(poses))

    berry = resized(load_category("lime"), length=0.01)
    scene_spec, rejections = settled(berry, "table", count=20, settle=unlucky)
    assert rejections.total() == len(attempts) - 1 >= 2
    assert rejections["moving"] >= 1
    assert not scene_spec.has_escaped_body()
    assert min(body.world_mesh().bounds[0, 2] for body in scene_spec.fruit) > -2e-4


def test_hanging_fruit_touch_nothing(banana):
    scene_spec, _ = settled(banana, "hanging", count=5)
    meshes = [body.world_mesh() for body in scene_spec.fruit]
    for index, mesh in enumerate(meshes):
        assert (scene_spec.fruit[index].T_world_body[:3, :3] @ banana.axis)[2] > 0.5
        for other in meshes[:index]:
            distances, _ = KDTree(mesh.vertices).query(other.vertices)
            assert distances.min() > 0.005


def test_a_recipe_that_never_works_says_why(banana):
    with pytest.raises(PlantPoseError, match="25 with something moving"):
        settled(banana, "table", count=1, settle=lambda scene_spec: None)
