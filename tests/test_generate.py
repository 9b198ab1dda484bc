"""Generating and checking datasets."""

import errno
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import pytest
from conftest import DATASET, SMALL, contents, needs
from msgspec.structs import replace
from PIL import Image

from plantpose_addon import presets
from plantpose_addon.cli import main
from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.geometry.transforms import from_Rt
from plantpose_addon.core.synthesis import props
from plantpose_addon.core.synthesis.recipe import FruitRecipe, Recipe
from plantpose_addon.formats.dataset import Dataset
from plantpose_addon.formats.files import exclusive, json_bytes
from plantpose_addon.formats.meshes import ply_bytes
from plantpose_addon.formats.recipes import load_recipe, save_recipe
from plantpose_addon.pipeline.check import check
from plantpose_addon.pipeline.generate import generate
from plantpose_addon.pipeline.generate import job as generate_job
from plantpose_addon.pipeline.process.cores import give_own_cores

pytestmark = needs("bpy")


def without_scenes(dataset, folder, scenes):
    shutil.copytree(dataset, folder)
    for scene in scenes:
        shutil.rmtree(folder / f"train_pbr/{scene:06d}")
    return folder


def test_the_labels_check_out(dataset, tmp_path):
    findings = check(dataset, tmp_path / "sheet.jpg")
    assert (findings.scenes, findings.images, findings.problems) == (4, 8, [])
    assert findings.mask_iou >= 0.98
    assert findings.depth_error_mm <= 0.3
    assert repr(findings).startswith("<Findings of 4 scenes: 0 problems, mask IoU ")
    assert Image.open(tmp_path / "sheet.jpg").width == 1600
    info = json.loads((dataset / "models/models_info.json").read_text())
    listed_models = {f"obj_{int(obj_id):06d}.ply" for obj_id in info}
    assert listed_models == {path.name for path in dataset.glob("models/*.ply")}
    header = (dataset / "models/obj_000001.ply").read_bytes()[:400]
    assert b"property float nx" in header and b"list uchar int vertex_indices" in header
    assert 140 < info["1"]["diameter"] < 260


@contextmanager
def edited_json(path):
    document = json.loads(path.read_text())
    yield document
    path.write_text(json.dumps(document))


def move_a_fruit_by_1_mm(scene):
    with edited_json(scene / "scene_gt.json") as poses:
        poses["0"][0]["cam_t_m2c"][2] += 1


def blank_a_mask(scene):
    Image.new("L", (128, 96)).save(scene / "mask_visib/000000_000000.png")


def reverse_the_offsets(scene):
    with edited_json(scene / "scene_plantpose.json") as sidecar:
        sidecar["fruit"]["1"]["offsets_mm"].reverse()


def truncate_a_photo(scene):
    (scene / "rgb/000001.jpg").write_bytes(b"\xff\xd8")


def drop_the_cameras(scene):
    with edited_json(scene / "scene_camera.json") as cameras:
        cameras.clear()


# Each way to damage a scene's folder, by a part of the message that it must cause.
DAMAGE = {
    "depth is": move_a_fruit_by_1_mm,
    "IoU": blank_a_mask,
    "lattice offsets": reverse_the_offsets,
    "000001.jpg": truncate_a_photo,
    "scenes are missing": shutil.rmtree,
    "disagree": drop_the_cameras,
}


@pytest.mark.parametrize("message", DAMAGE)
def test_check_finds_damage(dataset, tmp_path, capsys, message):
    shutil.copytree(dataset, tmp_path / "copy")
    DAMAGE[message](tmp_path / "copy/train_pbr/000000")
    assert main(["check", str(tmp_path / "copy")]) == 1
    assert message in capsys.readouterr().err


def test_a_seed_fixes_each_scene_whatever_the_workers_or_order(dataset, tmp_path):
    generate("banana", tmp_path / "extended", 2, **DATASET, workers=2)
    generate("banana", tmp_path / "extended", 4, **DATASET, workers=2)
    assert contents(tmp_path / "extended", labels_only=True) == contents(dataset, labels_only=True)
    generate("banana", without_scenes(dataset, tmp_path / "alone", [2]), 4, **DATASET)
    assert contents(tmp_path / "alone", labels_only=True) == contents(dataset, labels_only=True)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux has affinities")
@pytest.mark.parametrize("workers", [1, 2, 3, 8, 12])
def test_workers_share_out_all_the_cores(monkeypatch, workers):
    cores = {2, 3, 4, 5, 8, 9, 10, 11}
    given = {}
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: cores)
    monkeypatch.setattr(os, "sched_setaffinity", given.__setitem__)
    for worker in range(workers):
        give_own_cores(worker, worker=worker, workers=workers)
    assert set().union(*given.values()) == cores
    assert sum(map(len, given.values())) == max(len(cores), workers)


def test_other_settings_are_refused_and_change_nothing(dataset, banana):
    before = contents(dataset)
    other = DATASET | {"recipe": replace(DATASET["recipe"], fruit=FruitRecipe(count=(1, 3)))}
    with pytest.raises(PlantPoseError, match=r"count was \(1, 2\), not \(1, 3\)"):
        generate("banana", dataset, 5, **other)
    with pytest.raises(PlantPoseError, match="another mesh, lattice or appearance"):
        generate(banana.with_lattice((2, 2, 2)), dataset, 5, **DATASET)
    with exclusive(dataset), pytest.raises(PlantPoseError, match="Another job"):
        generate("banana", dataset, 5, **DATASET)
    assert contents(dataset) == before


def test_a_folder_with_the_users_files_is_left_alone(tmp_path):
    (tmp_path / "camera.json").write_text("mine")
    with pytest.raises(PlantPoseError, match="already holds other files"):
        generate("banana", tmp_path, 1)
    assert contents(tmp_path) == {"camera.json": b"mine"}


@pytest.mark.parametrize(
    ("size", "size_flags"),
    [({"units": "cm"}, ["--units", "cm"]), ({"length_mm": 60}, ["--length-mm", "60"])],
)
def test_keywords_give_the_same_dataset_as_the_commands_flags(tmp_path, size, size_flags):
    mesh = tmp_path / "block.ply"
    mesh.write_bytes(ply_bytes(props.capsule(radius=2, half_length=1, rounded=True)))
    camera = tmp_path / "camera.json"
    camera.write_bytes(json_bytes(SMALL))

    generate(
        "apple",
        tmp_path / "python",
        scenes=1,
        mesh=mesh,
        **size,
        skin="lime",
        lattice=(3, 2, 2),
        quality="draft",
        correction=False,
        views=1,
        camera=camera,
    )
    arguments = ["generate", "--preset", "apple", "--out", str(tmp_path / "command")]
    arguments += ["--scenes", "1", "--mesh", str(mesh), *size_flags, "--skin", "lime"]
    arguments += ["--lattice", "3", "2", "2", "--quality", "draft", "--no-correction"]
    arguments += ["--views", "1", "--camera", str(camera)]
    assert main(arguments) == 0
    from_python = contents(tmp_path / "python", labels_only=True)
    assert from_python == contents(tmp_path / "command", labels_only=True)

    made = Dataset(tmp_path / "python")
    assert made.spec.recipe.quality == "draft"
    assert not made.spec.recipe.fruit.correct_pose
    apple, block = made.categories.values()
    assert apple.traits.lattice == block.traits.lattice == (3, 2, 2)
    assert block.length == pytest.approx(0.06, rel=0.03)
    assert {skin.name for skin in block.traits.skins} == {"lime"}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"scenes": 0}, "number of scenes"),
        ({"workers": 0}, "number of workers"),
        ({"quality": "best"}, "quality"),
        ({"units": "feet"}, "feet"),
        ({"camera": Camera.centred(5000.0, 5000, 5000)}, "16 megapixels"),
        ({"categories": ["lime", "lime"]}, "its own name"),
        ({"out": "."}, "already holds other files"),
    ],
)
def test_a_mistake_is_refused_before_a_mesh_is_imported(tmp_path, monkeypatch, mistake, message):
    def import_category(*arguments, **keywords):
        pytest.fail("The mesh was imported first.")

    monkeypatch.setattr(generate_job, "import_category", import_category)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "block.ply").write_bytes(ply_bytes(props.slab((40, 50, 60))))
    arguments = {"categories": None, "out": "out", "scenes": 1, "mesh": "block.ply"}
    with pytest.raises(PlantPoseError, match=message):
        generate(**(arguments | mistake))
    assert not (tmp_path / "out").exists()


def dataset_command(tmp_path, out):
    """The command that generates the `dataset` fixture again in `out`."""
    save_recipe(DATASET["recipe"], tmp_path / "recipe.toml")
    (tmp_path / "camera.json").write_bytes(json_bytes(SMALL))
    command = [sys.executable, "-m", "plantpose_addon", "generate", "--preset", "banana"]
    command += ["--scenes", "4", "--views", "2", "--workers", "1", "--out", out]
    command += ["--recipe", tmp_path / "recipe.toml", "--camera", tmp_path / "camera.json"]
    return command


def has_begun_to_write_scene_1(out):
    is_staged = any(out.glob(".staging/*/1/train_pbr/*/rgb"))
    return is_staged or (out / "train_pbr/000001").exists()


@pytest.mark.parametrize("victim", ["worker", "all"])
def test_a_kill_between_two_files_loses_nothing(dataset, tmp_path, victim):
    out = tmp_path / "out"
    run = psutil.Popen(dataset_command(tmp_path, out))
    while not has_begun_to_write_scene_1(out):
        assert run.poll() is None
        time.sleep(0.001)
    for worker in run.children():
        worker.kill()
    if victim == "worker":
        assert run.wait() == 0
    else:
        run.kill()
        assert run.wait() != 0
        subprocess.run(dataset_command(tmp_path, out), check=True)
    assert contents(out, labels_only=True) == contents(dataset, labels_only=True)


def test_a_full_disk_keeps_the_finished_scenes(dataset, tmp_path, monkeypatch):
    commit = generate_job.commit_scene

    def commit_until_full(staging, folder, scene):
        if scene == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        commit(staging, folder, scene)

    out = without_scenes(dataset, tmp_path / "out", [2, 3])
    monkeypatch.setattr(generate_job, "commit_scene", commit_until_full)
    with pytest.raises(OSError, match="No space"):
        generate("banana", out, 4, **DATASET, workers=1)
    assert Dataset(out).scenes() == [0, 1, 2]
    assert not check(out).problems


def test_a_worker_keeps_no_data_between_scenes(dataset, tmp_path):
    import bpy

    from plantpose_addon.pipeline.generate.scenes import make_scene, start_engine
    from plantpose_addon.scene.rendering.stage import clear_everything

    data = Dataset(dataset)
    engine = start_engine(data.spec, threads=2, scratch=tmp_path)
    counts = []
    for scene in range(3):
        make_scene(data, scene, engine)
        clear_everything()
        counts.append(len(bpy.data.user_map()))
    assert len(set(counts)) == 1


@pytest.mark.parametrize("name", presets.files("recipes"))
def test_every_recipe_renders_mixed_fruit(name, tmp_path):
    recipe = load_recipe(name)
    three_fruit = replace(recipe.fruit, count=(3, 3), empty_share=0)
    recipe = replace(recipe, quality="draft", fruit=three_fruit)
    generate(["strawberry", "lime", "tomato"], tmp_path, 1, views=1, camera=SMALL, recipe=recipe)
    findings = check(tmp_path)
    assert not findings.problems
    assert findings.instances
    info = json.loads((tmp_path / "models/models_info.json").read_text())
    assert info["1"]["symmetries_continuous"] == [{"axis": [0, 0, 1], "offset": [0, 0, 0]}]


def test_crops_are_aimed_at_each_fruit(tmp_path):
    recipe = Recipe(fruit=FruitRecipe(count=(2, 2)))
    generate("banana", tmp_path, 1, views=2, crops=True, recipe=recipe)
    samples = list(Dataset(tmp_path))
    assert [sample.target for sample in samples] == [1, 1, 2, 2]
    assert not check(tmp_path).problems
    for sample in samples:
        instances = {instance.obj_id: instance for instance in sample.instances}
        x, y, width, height = instances[sample.target].info.bbox_obj
        assert np.allclose([x + width / 2, y + height / 2], 63.5, atol=2)
        assert np.hypot(width, height) == pytest.approx(128 / 1.15, abs=4)


def test_the_users_textures_lights_and_meshes_are_used(tmp_path, banana):
    import OpenEXR

    (tmp_path / "floors").mkdir()
    Image.new("RGB", (8, 8), (250, 20, 20)).save(tmp_path / "floors/RED.PNG")
    sky = OpenEXR.File({"type": OpenEXR.scanlineimage}, {"RGB": np.ones((8, 16, 3), np.float32)})
    sky.write(str(tmp_path / "sky.exr"))
    (tmp_path / "tin.ply").write_bytes(ply_bytes(props.slab((60, 70, 80))))
    bench = props.slab((3, 3, 0.1)).moved(from_Rt(t=(0, 0, -0.1)))
    (tmp_path / "bench.ply").write_bytes(ply_bytes(bench))
    (tmp_path / "recipe.toml").write_text(
        'fruit.empty_share = 1\nlight = {hdris = ["sky.exr"], lamps = [0, 0]}\n'
        'surfaces = {kinds = [], textures = ["floors"], environment = "bench.ply"}\n'
        'distractors = {count = [3, 3], meshes = ["tin.ply"]}\nview.elevation_deg = [70, 90]\n'
    )
    generate(banana, tmp_path / "out", 1, views=1, camera=SMALL, recipe=tmp_path / "recipe.toml")
    (sample,) = Dataset(tmp_path / "out")
    red, green, blue = np.median(sample.photo(), axis=(0, 1))
    assert red > 2 * max(green, blue)
    assert not sample.instances
    assert [round(prop.length, 3) for prop in Dataset(tmp_path / "out").props] == [0.08, 3]


def test_the_demo_draws_its_labels(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    assert len(list(tmp_path.glob("overlays/*.jpg"))) == 8
    assert (tmp_path / "demo.blend").exists()
    assert "with-depth" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert str(tmp_path / "contact_sheet.jpg") in capsys.readouterr().out


@needs("blenderproc")
def test_blenderproc_renders_the_same_scenes_with_exact_labels(dataset, tmp_path):
    generate("banana", tmp_path, 1, **DATASET, engine="blenderproc")
    assert not check(tmp_path).problems
    assert Dataset(tmp_path).sidecar(0).fruit == Dataset(dataset).sidecar(0).fruit


@needs("ray")
def test_ray_gives_the_same_labels_though_a_worker_is_lost(dataset, tmp_path):
    import ray

    killed = []

    def is_rendering(process):
        return "_render_batch" in " ".join(process.cmdline()) and process.children()

    def kill_one(progress):
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if not killed and is_rendering(process):
                    process.kill()
                    killed.append(process)

    ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, _node_ip_address="127.0.0.1")
    try:
        generate("banana", tmp_path, 4, **DATASET, ray="auto", report=kill_one)
    finally:
        ray.shutdown()
    assert killed
    assert contents(tmp_path, labels_only=True) == contents(dataset, labels_only=True)


@needs("blenderproc")
def test_a_blenderproc_script_can_add_a_fruit(tmp_path):
    script = f"""
import numpy as np, os, pathlib
from plantpose_addon.scene.rendering.blenderproc_engine import import_blenderproc
from plantpose_addon.pipeline.fruit import add_fruit
bproc = import_blenderproc(pathlib.Path({str(tmp_path)!r}))
fruit = bproc.types.MeshObject(add_fruit("banana", np.random.default_rng(0), ripeness=0.4))
fruit.set_cp("category_id", 1)
fruit.enable_rigidbody(active=True)
assert 0.15 < np.ptp(fruit.get_bound_box(), axis=0).max() < 0.25
assert len(fruit.get_cp("offsets")) == 8 * 3 * 3 * 3
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
