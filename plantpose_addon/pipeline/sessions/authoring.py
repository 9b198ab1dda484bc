"""Dataset jobs for a fruit that is open in Blender. Their inputs become ordinary files."""

import os
import shlex
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ...core.errors import PlantPoseError
from ...core.geometry.units import LENGTH_RANGE
from ...core.synthesis.dataset_spec import DatasetSpec
from ...core.synthesis.recipe import Recipe
from ...formats.categories import MARKER, load_category, save_category
from ...formats.dataset.store import commit_scene, open_for_writing, stage_scene
from ...formats.files import claim_folder, write_file
from ...formats.imaging.cameras import load_camera
from ...formats.imaging.images import jpeg_bytes
from ...formats.recipes import load_recipe, save_recipe
from ..categories import import_props
from ..check import draw_labels
from ..generate.scenes import compose_scene, make_scene, start_engine
from ..generate.workers import core_count
from ..progress import Progress, Report, duration

_RECIPE = "recipe.toml"


def save_fruit(fruit: Any, folder: Path) -> None:
    """Save a fruit object as a category, in a new folder or over an earlier save."""
    from ...scene.authoring import checklist, fruit_objects

    for item in checklist.checklist(fruit):
        if item.key in ("TRANSFORM", "MODIFIERS") and not item.passed:
            raise PlantPoseError(
                f"{item.text}: fix that under Base Mesh, so that you get what you see."
            )
    with tempfile.TemporaryDirectory(prefix="plantpose-") as scratch:
        category = fruit_objects.read_category(fruit, Path(scratch))
        if not LENGTH_RANGE[0] <= category.length <= LENGTH_RANGE[1]:
            raise PlantPoseError(
                "The fruit must be 2 to 2000 mm long. Fix its size under Base Mesh."
            )
        claim_folder(folder, MARKER)
        save_category(category, folder)


def write_inputs(
    fruit: Any, recipe: Recipe, distractors: Any, environment: Any, folder: Path
) -> dict[str, Any]:
    """Put a job's inputs in a folder, and return them as `generate`'s arguments.

    `distractors` and `environment` are collections, or None.
    """
    from ...scene.importing import write_objects

    claim_folder(folder, _RECIPE)
    save_recipe(recipe, folder / _RECIPE)
    save_fruit(fruit, folder / "category")
    if distractors:
        meshes = [obj for obj in distractors.all_objects if obj.type == "MESH"]
        files = [
            write_objects([obj], folder / f"distractor-{k}.blend") for k, obj in enumerate(meshes)
        ]
        if not files:
            raise PlantPoseError(f"The collection {distractors.name} has no meshes.")
        recipe = replace(
            recipe,
            distractors=replace(recipe.distractors, meshes=(*recipe.distractors.meshes, *files)),
        )
    if environment:
        file = write_objects(list(environment.all_objects), folder / "environment.blend")
        recipe = replace(recipe, surfaces=replace(recipe.surfaces, environment=file))
    save_recipe(load_recipe(recipe), folder / _RECIPE)
    return {"categories": str(folder / "category"), "recipe": str(folder / _RECIPE)}


def command_line(arguments: dict[str, Any]) -> str:
    """The `plantpose generate` command for these arguments, quoted for this system's shell."""
    words = ["plantpose", "generate"]
    for name, value in arguments.items():
        flag = "--category" if name == "categories" else f"--{name}"
        if value is True:
            words.append(flag)
        elif value is not False and value is not None:
            words += [flag, str(value)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def preview_scene(arguments: dict[str, Any], scene: int, home: Any) -> Any:
    """A new Blender scene that shows what the dataset's scene of that number will be."""
    from ...scene.rendering import physics, preview

    job, category = _job(**arguments)
    with tempfile.TemporaryDirectory(prefix="plantpose-") as scratch:
        props = import_props(job.recipe, Path(scratch))
        plan, views, _ = compose_scene(job, [category], props, scene, physics.settle)
        return preview.new_preview(plan, views, home)


def test_scene(scenes: int, scene: int, report: Report, **arguments: Any) -> str:
    """In a worker: render one scene, report it with its labels, and estimate the whole job."""
    report(Progress(0, 1, "Rendering"))
    job, category = _job(**arguments)
    scratch = Path(tempfile.mkdtemp())
    props = import_props(job.recipe, scratch)
    with open_for_writing(scratch / "dataset", job, [category], props) as dataset:
        engine = start_engine(job, core_count(), scratch)
        began = time.perf_counter()
        files = make_scene(dataset, scene, engine)
        seconds = scenes * (time.perf_counter() - began)
        stage_scene(scratch / "staging", files)
        commit_scene(scratch / "staging", dataset.folder, scene)
        sample = dataset.samples(scene)[0]
    write_file(scratch / "frame.jpg", jpeg_bytes(draw_labels(sample.photo(), sample)))
    report(Progress(1, 1, "Rendering", picture=str(scratch / "frame.jpg")))
    megabytes = scenes * sum(map(len, files.values())) / 1e6
    return f"{scenes:,} scenes: about {duration(seconds)} and {megabytes:,.0f} MB."


def _job(
    categories: str, recipe: str, camera: str, seed: int, views: int, crops: bool, **_: Any
) -> tuple[DatasetSpec, Any]:
    job = DatasetSpec(load_recipe(recipe), load_camera(camera), seed, views, crops)
    return job, load_category(Path(categories))
