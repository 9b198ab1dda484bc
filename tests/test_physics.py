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
    from plantpose_addon.scene.rendering import physics

    recipe = Recipe(
        layouts=(layout,),
        fruit=FruitRecipe(count=(count, count)),
        distractors=DistractorRecipe(count=(0, 0)),
    )
    return compose_scene(
        DatasetSpec(recipe, SMALL, views=1), [category], [], scene, settle or physics.settle
    )


def resized(category, length):
    return replace(category, mesh=category.mesh.scaled(length / category.length))


@pytest.mark.parametrize("name", ["apple", "banana", "strawberry", "pear"])
@pytest.mark.parametrize("scene", range(3))
def test_a_fruit_rests_on_the_table_and_stays_there(name, scene):
    from plantpose_addon.scene.rendering import physics

    plan = settled(load_category(name), "table", 1, scene)[0]
    before = plan.fruit[0].world_mesh().vertices
    assert abs(before[:, 2].min()) < 1e-3
    after = plan.placed(physics.settle(plan)).fruit[0].world_mesh().vertices
    assert np.abs(after - before).max() < 2e-3


def test_an_origin_off_the_centre_does_not_shift_the_pose():
    apple = load_category("apple")
    plan = settled(replace(apple, mesh=apple.mesh.moved(from_Rt(t=(0.03, 0, 0.06)))), "table", 1)[0]
    assert abs(plan.fruit[0].world_mesh().bounds[0, 2]) < 1e-3


@pytest.mark.parametrize("layout", ["bowl", "bin", "punnet"])
def test_ten_fruit_end_inside_a_hollow_container(layout, rng):
    plan = settled(load_category("lime"), layout, 10)[0]
    vessel, fruit = plan.bodies[-1].world_mesh(), [body.world_mesh() for body in plan.fruit]
    for mesh in fruit:
        centre = mesh.surface_centre()
        assert centre[2] < vessel.bounds[1, 2]
        assert all(
            vessel.crosses(centre, centre + way)
            for way in ([1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, 0, -1])
        )
    # Each one touches something, so none floats.
    for mesh in fruit:
        others = np.concatenate(
            [
                sample_surface(vessel, 200_000, rng).points[::2],
                *(sample_surface(m, 4000, rng).points for m in fruit if m is not mesh),
            ]
        )
        near = others[np.linalg.norm(others - mesh.surface_centre(), axis=1) < 0.045]
        assert KDTree(near).query(sample_surface(mesh, 8000, rng).points)[0].min() < 1e-3


def test_small_berries_settle_and_bad_drops_are_redrawn_and_counted():
    from plantpose_addon.scene.rendering import physics

    attempts = []

    def unlucky(plan):
        attempts.append(plan)
        poses = [body.T_world_body for body in plan.bodies]
        if len(attempts) == 1:
            return None
        if len(attempts) == 2:
            # From a metre up, two of them in one place, and one far outside.
            poses = [from_Rt(t=(0, 0, 1)) @ T for T in poses]
            poses[1], poses[2] = poses[0], from_Rt(t=(0.5, 0, 0.01))
        return physics.settle(plan.placed(poses))

    plan, _, redrawn = settled(resized(load_category("lime"), 0.01), "table", 20, settle=unlucky)
    assert redrawn.total() == len(attempts) - 1 >= 2 and redrawn["moving"] >= 1
    assert not plan.escaped()
    assert min(body.world_mesh().bounds[0, 2] for body in plan.fruit) > -2e-4


def test_hanging_fruit_touch_nothing(banana):
    plan = settled(banana, "hanging", 5)[0]
    meshes = [body.world_mesh() for body in plan.fruit]
    for index, mesh in enumerate(meshes):
        assert (plan.fruit[index].T_world_body[:3, :3] @ banana.axis)[2] > 0.5
        assert all(
            KDTree(mesh.vertices).query(other.vertices)[0].min() > 0.005 for other in meshes[:index]
        )


def test_a_recipe_that_never_works_says_why(banana):
    with pytest.raises(PlantPoseError, match="25 with something moving"):
        settled(banana, "table", 1, settle=lambda plan: None)
