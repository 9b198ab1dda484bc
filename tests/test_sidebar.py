"""The first minute: the menus, the task at hand, and the way back from a scene of ours."""

import time

import numpy as np
import pytest

pytest.importorskip("bpy")

from plantpose_addon import registration
from plantpose_addon.core.custom_properties import ANNOTATIONS, REVIEW


def shown_panels(bpy):
    """The labels of the top-level panels that the sidebar would draw."""
    panels = [cls for cls in registration.CLASSES if issubclass(cls, bpy.types.Panel)]
    top_level = [panel for panel in panels if not hasattr(panel, "bl_parent_id")]
    return {panel.bl_label for panel in top_level if panel.poll(bpy.context)}


def test_each_task_has_its_own_panels(addon):
    addon.ops.plantpose.add_preset()
    assert {"Tasks", "Base Mesh", "Deform"} <= shown_panels(addon)
    assert not {"Dataset", "Train"} & shown_panels(addon)
    addon.context.scene.plantpose.sidebar.task = "RENDER"
    assert {"Tasks", "Dataset", "Train"} <= shown_panels(addon)
    assert not {"Base Mesh", "Deform"} & shown_panels(addon)


@pytest.mark.parametrize(("mark", "task"), [(ANNOTATIONS, "ANNOTATE"), (REVIEW, "INSPECT")])
def test_a_scene_without_a_chosen_task_has_the_one_that_suits_it(addon, mark, task):
    scene = addon.data.scenes.new("Older")
    scene[mark] = "folder"
    assert scene.plantpose.sidebar.task == task


def test_each_menu_entry_is_an_operator(addon):
    from plantpose_addon.panels import menus

    names = [operator.removeprefix("plantpose.") for operator, _ in menus._IMPORTS]
    names += [name for group in menus._COMMAND_GROUPS for name in group]
    assert set(names) <= set(dir(addon.ops.plantpose))


@pytest.mark.parametrize("name", ["", ".toml"])
def test_a_file_without_a_name_is_not_saved(addon, tmp_path, name):
    addon.ops.plantpose.add_preset()
    with pytest.raises(RuntimeError, match="Give the file a name"):
        addon.ops.plantpose.save_recipe(filepath=f"{tmp_path}/{name}")
    assert not any(tmp_path.iterdir())


def test_objects_are_in_place_on_going_back_in_a_file_that_was_saved_in_a_preview(addon, tmp_path):
    addon.ops.plantpose.add_preset(preset="lime")
    addon.context.object.location.x = 3
    addon.ops.plantpose.preview_scene()
    addon.ops.wm.save_as_mainfile(filepath=str(tmp_path / "work.blend"))
    addon.ops.wm.open_mainfile(filepath=str(tmp_path / "work.blend"))
    addon.ops.plantpose.go_to_scene()
    assert addon.data.objects["Lime"].matrix_world.translation.x == 3


def test_new_fruit_lie_on_the_start_up_cube_and_apart(addon):
    addon.ops.mesh.primitive_cube_add()
    cube = addon.context.object
    addon.ops.plantpose.add_preset(preset="banana")
    banana = addon.context.object
    addon.ops.plantpose.add_preset(preset="apple")
    apple = addon.context.object
    for fruit in (banana, apple):
        assert fruit.location.z - fruit.dimensions.z / 2 == pytest.approx(1, abs=1e-3)
    assert apple.location.y - banana.location.y > (apple.dimensions.y + banana.dimensions.y) / 2
    assert cube.visible_get() and not any(cube.location)


def test_many_selected_points_get_few_rings(addon):
    from plantpose_addon.scene.authoring import overlay, rig

    addon.ops.plantpose.add_preset()
    fruit = addon.context.object
    addon.ops.plantpose.edit_lattice()

    def segment_count(ratio):
        addon.ops.lattice.select_all(action="DESELECT")
        addon.ops.lattice.select_random(ratio=ratio)
        lines = overlay.geometry(fruit, rig.read_deformation(fruit)).lines
        return sum(len(segments.ends) for segments in lines)

    assert segment_count(0) == 0 < segment_count(0.2) == segment_count(1)


def test_a_new_file_forgets_the_status_of_ended_jobs(addon, tmp_path):
    from plantpose_addon.operators import jobs
    from plantpose_addon.pipeline.check import check

    jobs.start("test", check, {"dataset": tmp_path})
    while jobs.poll():
        time.sleep(0.05)
    assert jobs.JOBS["test"].failed
    jobs.REFUSALS["train"] = "Choose a folder first."
    addon.ops.wm.read_homefile(use_empty=True, use_factory_startup=True)
    assert not jobs.JOBS and not jobs.REFUSALS


def test_a_preview_of_a_fruit_with_its_own_materials_closes_without_a_trace(addon):
    from plantpose_addon.scene import materials

    addon.ops.mesh.primitive_uv_sphere_add(radius=0.03)
    addon.context.object.data.materials.append(materials.flat("Red", (200, 0, 0)))
    addon.ops.plantpose.adopt()
    addon.context.scene.plantpose.recipe.distractors.count = (0, 0)
    before = set(addon.data.user_map())
    addon.ops.plantpose.preview_scene()
    addon.ops.plantpose.close_preview()
    assert set(addon.data.user_map()) == before


def test_a_photos_scene_leads_back_and_closing_keeps_only_what_the_user_added(addon):
    from conftest import SMALL

    from plantpose_addon.operators.base import show_scene
    from plantpose_addon.scene.objects import new_object
    from plantpose_addon.scene.viewport import viewer

    home = addon.context.scene
    before = set(addon.data.user_map())

    def open_photo():
        scene = addon.data.scenes.new("Photo")
        viewer.show_photo(scene, np.zeros((96, 128, 3), np.uint8), SMALL)
        show_scene(addon.context, scene)
        new_object("Later", addon.data.meshes.new("Later"), scene.collection)
        return scene

    first = open_photo()
    second = open_photo()
    addon.ops.plantpose.close_preview(scene=first.name)
    addon.ops.plantpose.go_to_scene()
    assert addon.context.scene == home
    addon.ops.plantpose.close_preview(scene=second.name)
    assert set(addon.data.user_map()) == before

    scene = open_photo()
    copy = scene.objects["Later"].copy()
    scene.collection.objects.link(copy)
    addon.ops.plantpose.close_preview()
    assert addon.context.scene == home and list(scene.objects) == [copy]
