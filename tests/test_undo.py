"""Undo and redo return the mesh, the sliders and the panels to where each step left them.

Blender's default undo can mix up data-blocks that it has once restored, if a later step holds them.
`benchmarks/blender_undo.py` shows that without PLANTPose. So each walk runs twice: under the
default undo it acts first and undoes afterwards, and under the legacy undo it alternates.
"""

from collections import Counter

import numpy as np
import pytest
from conftest import drawn_banana, needs
from PIL import Image

from plantpose_addon import presets
from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.geometry.mesh import joined
from plantpose_addon.core.geometry.transforms import from_Rt, rotation_about, transform
from plantpose_addon.core.synthesis.props import slab
from plantpose_addon.formats.categories import load_category, save_category
from plantpose_addon.formats.files import differences, write_file
from plantpose_addon.formats.meshes import ply_bytes
from plantpose_addon.formats.results.trials import AnimatedBody, Playback, save_playback
from plantpose_addon.pipeline.align import align_all
from plantpose_addon.pipeline.evaluate import evaluate
from plantpose_addon.pipeline.predict import predict

pytestmark = needs("bpy")

MAX_STEPS = 150
SLIDERS = ("bend", "twist", "taper", "stretch")
AUTHORING = {
    *("add_preset", "adopt", "load_category", "fix", "click_stem", "find_stem"),
    *("edit_lattice", "reset_lattice", "apply_correction", "rebuild_lattice", "resize_lattice"),
    *("randomise", "keep_example", "remove_example", "recall_example", "derive_variation"),
    *("edit_skin", "copy_skin", "remove_skin", "skins_from_photos"),
    *("show_gallery", "clear_gallery", "add_drop_zone", "recipe_preset", "load_recipe"),
    *("preview_scene", "go_to_scene", "close_preview"),
}
INSPECTING = {
    *("open_scan", "remove_table", "align", "list_alignments", "step_scan"),
    *("import_prediction", "import_scan", "open_review", "add_figure_row", "remove_figure_row"),
    *("browse_dataset", "open_frame_scene", "load_trial", "edit_prompts", "remove_prompt"),
    *("go_to_scene", "close_preview"),
}
# These need a window, and tests/desktop drives them.
IN_A_WINDOW = {"align_pairs", "nudge"}


@pytest.fixture(scope="module")
def files(tmp_path_factory, banana):
    """Something for each operator that opens a file."""
    folder = tmp_path_factory.mktemp("undo")
    camera = Camera.centred(530.0, 320, 240)
    (folder / "photos").mkdir()
    for number in range(2):
        T = from_Rt(rotation_about([1.2, 0, 0.3 * number]), (0, 0, 0.6))
        Image.fromarray(drawn_banana(banana, T, camera)).save(folder / f"photos/{number}.png")
    predict(folder / "photos", folder / "predicted", model="banana", camera=camera)
    evaluate(folder / "predicted", None, folder / "review")

    table = slab((0.4, 0.4, 1e-5)).moved(from_Rt(t=(0, 0, banana.mesh.bounds[0, 2])))
    write_file(folder / "on-table.ply", ply_bytes(joined([banana.mesh, table])))
    write_file(folder / "scans/scan.ply", ply_bytes(banana.mesh))
    align_all(folder / "scans", banana, folder / "aligned", mode="rigid")
    save_category(load_category("lime"), folder / "lime")
    poses = np.array([[0, 0, 0, 1, 0, 0, 0], [0, 0, 0.1, 1, 0, 0, 0]], float)
    body = AnimatedBody("fruit", banana.mesh, (255, 255, 0), poses)
    save_playback(Playback([body], fps=10), folder / "trial.npz")
    return folder


@pytest.fixture(autouse=True)
def no_steps_left(addon):
    """Drop the undo steps before the properties that they hold are unregistered."""
    yield
    addon.ops.wm.read_factory_settings(use_empty=True)


def values(group):
    """All that a property group holds, and so all that a panel can show of it."""
    import bpy

    found = {}
    for definition in group.bl_rna.properties:
        value = getattr(group, definition.identifier)
        if definition.identifier == "rna_type":
            continue
        if isinstance(value, bpy.types.ID):
            value = value.name
        elif isinstance(value, bpy.types.PropertyGroup):
            value = values(value)
        elif definition.type == "COLLECTION":
            value = [values(item) for item in value]
        elif getattr(definition, "is_array", False):
            value = tuple(value)
        found[definition.identifier] = value
    return found


def snapshot(bpy):
    """The settings and names that must be equal, and each mesh's vertices as they are shown."""
    from plantpose_addon.scene.objects import read_vectors

    context = bpy.context
    context.view_layer.update()
    depsgraph = context.evaluated_depsgraph_get()
    fruit = [obj for obj in context.scene.objects if obj.plantpose.is_fruit]
    state = {
        "mode": context.mode,
        "scene": context.scene.name,
        "objects": sorted(obj.name for obj in bpy.data.objects),
        "panels": values(context.scene.plantpose),
        "sliders": {obj.name: values(obj.plantpose) for obj in fruit},
    }
    shapes = {
        obj.name: transform(
            np.array(obj.matrix_world), read_vectors(obj.evaluated_get(depsgraph).data.vertices)
        )
        for obj in context.visible_objects
        if obj.type == "MESH"
    }
    return state, shapes


def clicks(bpy, arguments):
    """What a click on each of these operators does, if it can be clicked now."""

    def click(name):
        return lambda: getattr(bpy.ops.plantpose, name)(**arguments[name])

    return {name: click(name) for name in arguments if getattr(bpy.ops.plantpose, name).poll()}


def change(group, name, value):
    def act():
        setattr(group, name, value)
        return {"FINISHED"}

    return act


def authoring_actions(bpy, rng, files):
    """What an artist can do now, by name. Each returns what an operator returns."""
    from plantpose_addon.operators.base import active_fruit
    from plantpose_addon.operators.lattice_settings import undoable_settings

    def drag():
        bpy.ops.lattice.select_random(ratio=0.3, seed=int(rng.integers(100)))
        return bpy.ops.transform.translate(value=rng.normal(0, 0.005, 3).tolist())

    def derive_variation():
        for seed in range(2):
            bpy.ops.plantpose.randomise(seed=seed)
            bpy.ops.plantpose.keep_example()
        return bpy.ops.plantpose.derive_variation()

    if bpy.context.scene.plantpose.home:
        return clicks(bpy, {"close_preview": {}, "go_to_scene": {}, "preview_scene": {}})
    fruit = active_fruit(bpy.context)
    arguments = {name: {} for name in sorted(AUTHORING - {"go_to_scene", "close_preview"})} | {
        "randomise": {"seed": int(rng.integers(100))},
        "resize_lattice": {"size": rng.integers(2, 5, 3).tolist()},
        "fix": {"item": "FLIP"},
        "recipe_preset": {"preset": str(rng.choice(["table", "robot"]))},
        "load_recipe": {"filepath": str(presets.files("recipes")["robot"])},
        "add_preset": {"preset": "lime"},
        "load_category": {"filepath": str(files / "lime/category.json")},
        "click_stem": {"stem": rng.normal(0, 0.05, 3).tolist()},
        "skins_from_photos": {"directory": str(files / "photos")},
    }
    if len(fruit.plantpose.skins.entries) < 2:
        del arguments["remove_skin"]
    if not fruit.plantpose.skins.entries:
        del arguments["copy_skin"]

    settings = undoable_settings(fruit)
    actions = clicks(bpy, arguments)
    actions |= {name: change(settings, name, rng.uniform(-0.2, 0.2)) for name in SLIDERS}
    actions |= {
        "derive_variation": derive_variation,
        "correct": change(settings, "correct", not settings.correct),
        "show_heat": change(settings, "show_heat", not settings.show_heat),
        "bounds": change(settings.bounds, "size", rng.uniform(0, 0.2)),
    }
    if bpy.context.mode == "EDIT_LATTICE":
        actions["drag"] = drag
    else:
        actions["girth"] = change(settings, "girth", rng.uniform(0.8, 1.2))
    return actions


def inspecting_actions(bpy, rng, files, dataset):
    """What a researcher or an annotator can do now."""
    settings = bpy.context.scene.plantpose
    if settings.home:
        arguments = {"go_to_scene": {}, "close_preview": {}, "open_frame_scene": {}}
        arguments |= {
            "add_figure_row": {},
            "import_scan": {"filepath": str(files / "on-table.ply")},
        }
        if settings.figure.rows:
            arguments["remove_figure_row"] = {}
        if not any(obj.name.startswith("Predicted") for obj in bpy.context.scene.objects):
            del arguments["import_scan"]
        layer = str(rng.choice(["axes", "cage", "base"]))
        toggle = change(settings.review, layer, not getattr(settings.review, layer))
        return clicks(bpy, arguments) | {"layer": toggle}

    arguments = {
        "open_scan": {"filepath": str(files / "on-table.ply")},
        "import_prediction": {"filepath": str(files / "predicted/predictions.json")},
        "open_review": {"filepath": str(files / "review")},
        "browse_dataset": {"directory": str(dataset)},
        "load_trial": {"filepath": str(files / "trial.npz")},
        "list_alignments": {},
        "step_scan": {},
        "edit_prompts": {},
    }
    if settings.retexture.prompts:
        arguments["remove_prompt"] = {}
    if settings.align.scan:
        arguments["align"] = {}
    if settings.align.scan and "Clean" not in settings.align.scan.name:
        arguments["remove_table"] = {}
    return clicks(bpy, arguments)


def require_same(bpy, expected, story):
    state, shapes = snapshot(bpy)
    assert differences(expected[0], state) == [], story
    assert state == expected[0], story
    assert shapes.keys() == expected[1].keys(), story
    for name, vertices in shapes.items():
        assert np.allclose(vertices, expected[1][name], rtol=0, atol=1e-6), story


def act_at_random(bpy, rng, actions_now, operators):
    """Act until each of the operators has run, and yield the name of each action."""
    counts = Counter()
    while operators - set(counts):
        assert counts.total() < MAX_STEPS, f"never reached {operators - set(counts)}"
        actions = actions_now()
        # What is untried comes first, and much of the work is in Edit Mode, where undo differs.
        weights = np.array([1 / (1 + 30 * counts[name]) for name in actions])
        if "edit_lattice" in actions and bpy.context.mode == "OBJECT":
            weights[list(actions).index("edit_lattice")] = weights.sum() / 3
        name = str(rng.choice(list(actions), p=weights / weights.sum()))
        assert actions[name]() == {"FINISHED"}
        counts[name] += 1
        yield name


def undo_and_redo(bpy, history, depth, story):
    for back in range(1, depth + 1):
        bpy.ops.ed.undo()
        require_same(bpy, history[-1 - back], f"{back} back after {story}")
    for back in reversed(range(depth)):
        bpy.ops.ed.redo()
        require_same(bpy, history[-1 - back], f"redone to {back} back after {story}")


def walk(bpy, rng, actions_now, operators, undo):
    preferences = bpy.context.preferences
    preferences.edit.undo_steps = 256
    preferences.view.show_developer_ui = True
    preferences.experimental.use_undo_legacy = undo == "legacy"
    bpy.ops.ed.undo_push(message="start")
    history = [snapshot(bpy)]
    story = []
    for name in act_at_random(bpy, rng, actions_now, operators):
        story.append(name)
        history.append(snapshot(bpy))
        bpy.ops.ed.undo_push(message=name)
        depth = min(int(rng.integers(1, 4)), len(story))
        if undo == "legacy":
            undo_and_redo(bpy, history, depth, story)
    if undo == "default":
        undo_and_redo(bpy, history, len(story), story)


@pytest.mark.parametrize("undo", ["default", "legacy"])
def test_undo_and_redo_return_to_each_step_of_authoring(addon, files, undo):
    rng = np.random.default_rng(0)
    addon.ops.mesh.primitive_cube_add()
    addon.ops.plantpose.add_preset(preset="banana")
    walk(addon, rng, lambda: authoring_actions(addon, rng, files), AUTHORING, undo)


def test_a_replaced_preview_is_undone_and_redone(addon):
    """Blender crashed here when the two previews' scenes and view layers had the same names."""
    ops = addon.ops.plantpose
    ops.add_preset(preset="lime")
    layer_names = set()
    for operator in (ops.preview_scene, ops.go_to_scene, ops.edit_lattice, ops.preview_scene):
        operator()
        addon.ops.ed.undo_push()
        layer_names.add((addon.context.scene.name, addon.context.view_layer.name))
    assert len(layer_names) == 3
    addon.ops.ed.undo()
    addon.ops.ed.redo()
    assert addon.context.scene.plantpose.sidebar.is_preview


@pytest.mark.parametrize("undo", ["default", "legacy"])
def test_undo_and_redo_return_to_each_step_of_inspecting(addon, files, dataset, undo):
    rng = np.random.default_rng(0)
    settings = addon.context.scene.plantpose
    settings.dataset = str(dataset)
    settings.scan_list.out = str(files / "aligned")
    settings.align.mode = "rigid"
    walk(addon, rng, lambda: inspecting_actions(addon, rng, files, dataset), INSPECTING, undo)


@pytest.mark.parametrize("is_showing", [True, False])
def test_undo_takes_back_frames_that_were_shown_without_a_step(addon, files, is_showing):
    """Blender skipped the scene, which then held the freed photo and objects of a later frame."""
    ops = addon.ops.plantpose
    preferences = addon.context.preferences
    addon.ops.object.empty_add()
    ops.import_prediction(filepath=str(files / "predicted/predictions.json"))
    name = addon.context.scene.name
    if not is_showing:
        ops.go_to_scene()
    for x in range(4):
        addon.data.objects["Empty"].location.x = x
        addon.context.view_layer.update()
        addon.ops.ed.undo_push()
    preferences.is_dirty = False

    for step, x in [("undo", 2), ("undo", 1), ("redo", 2)]:
        addon.data.scenes[name].frame_set(2)
        later = {obj.session_uid for obj in addon.data.scenes[name].objects if obj.type == "MESH"}
        getattr(addon.ops.ed, step)()
        scene = addon.data.scenes[name]
        assert addon.data.objects["Empty"].location.x == x
        assert scene.frame_current == 1
        assert later and later.isdisjoint(obj.session_uid for obj in scene.objects)
        assert scene.camera.data.background_images[0].image in list(addon.data.images)
        assert preferences.edit.use_global_undo and not preferences.is_dirty


def test_every_operator_that_makes_an_undo_step_is_walked(addon):
    """`test_annotate.py` has the walk of the annotators' operators, whose undo reaches the disk."""
    from plantpose_addon import registration

    undoable = {
        cls.bl_idname.removeprefix("plantpose.")
        for cls in registration.CLASSES
        if issubclass(cls, addon.types.Operator)
        and any(option.startswith("UNDO") for option in cls.bl_options)
        and ".annotate" not in cls.__module__
    }
    assert undoable == AUTHORING | INSPECTING | IN_A_WINDOW
