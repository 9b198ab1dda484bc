"""Dataset jobs for a fruit that is open in Blender. Their inputs become ordinary files."""

import tempfile
import time
from pathlib import Path

from bpy.types import Collection, Object, Scene
from msgspec import Struct
from msgspec.structs import replace

from ...core.errors import PlantPoseError
from ...core.geometry.units import LENGTH_RANGE
from ...core.shape.category import Traits
from ...core.synthesis.dataset_spec import DatasetSpec
from ...core.synthesis.recipe import Recipe
from ...formats.categories import MARKER, load_category, save_category
from ...formats.dataset.store import commit_scene, open_for_writing, stage_scene
from ...formats.files import write_file
from ...formats.folders import Marker, check_folder
from ...formats.imaging.cameras import load_camera
from ...formats.imaging.images import jpeg_bytes
from ...formats.recipes import load_recipe, save_recipe
from ...scene.authoring.checklist import object_items
from ...scene.authoring.fruit_objects import read_category
from ...scene.importing import write_objects
from ...scene.rendering import physics, preview
from ..categories import import_props
from ..check import draw_labels
from ..generate.scenes import compose_scene, make_scene, start_engine
from ..process.child import core_count
from ..progress import Progress, Report, duration

RECIPE_FILE = "recipe.toml"
CATEGORY_FOLDER = "category"
_ENVIRONMENT_FILE = "environment.blend"


class _CategoryHeader(Struct):
    format_version: int
    traits: Traits


CATEGORY = Marker(MARKER, _CategoryHeader)


def save_fruit(fruit: Object, folder: Path) -> None:
    """Save a fruit object as a category, in a new folder or over an earlier save."""
    check_folder(folder, CATEGORY)
    for item in object_items(fruit):
        if not item.passed:
            raise PlantPoseError(
                f"{item.text}: fix that in the base mesh's checklist, so that you get what you see."
            )
    with tempfile.TemporaryDirectory(prefix="plantpose-") as scratch:
        category = read_category(fruit, Path(scratch))
        shortest, longest = LENGTH_RANGE
        if not shortest <= category.length <= longest:
            raise PlantPoseError(
                f"The fruit must be {1000 * shortest:g} to {1000 * longest:g} mm long. "
                "Fix its size in the base mesh's checklist."
            )
        save_category(category, folder)


def write_inputs(
    fruit: Object,
    recipe: Recipe,
    folder: Path,
    *,
    distractors: Collection | None,
    environment: Collection | None,
) -> dict[str, str]:
    """Put a dataset's inputs in a scratch folder, and return their paths as keywords of `generate`.

    Each mesh in `distractors` becomes one more distractor, and `environment` replaces the room.
    """
    save_fruit(fruit, folder / CATEGORY_FOLDER)
    if environment:
        recipe = with_props(recipe, meshes=recipe.distractors.meshes, environment="")
    recipe = load_recipe(recipe)

    # The recipe names these files without their folder, so that it can be moved with them.
    meshes = recipe.distractors.meshes
    if distractors:
        meshes += _write_distractors(distractors, folder)
    environment_file = recipe.surfaces.environment
    if environment:
        write_objects(list(environment.all_objects), folder / _ENVIRONMENT_FILE)
        environment_file = _ENVIRONMENT_FILE
    recipe = with_props(recipe, meshes=meshes, environment=environment_file)
    save_recipe(recipe, folder / RECIPE_FILE)
    return input_paths(folder)


def input_paths(folder: Path) -> dict[str, str]:
    """The keywords of `generate` for the inputs in a folder."""
    return {"categories": str(folder / CATEGORY_FOLDER), "recipe": str(folder / RECIPE_FILE)}


def with_props(recipe: Recipe, *, meshes: tuple[str, ...], environment: str) -> Recipe:
    """The recipe with these files as its distractors and its environment."""
    return replace(
        recipe,
        distractors=replace(recipe.distractors, meshes=meshes),
        surfaces=replace(recipe.surfaces, environment=environment),
    )


def preview_scene(
    *,
    scene_number: int,
    home: Scene,
    categories: str,
    recipe: str,
    camera: str,
    seed: int,
    views: int,
    crops: bool,
) -> Scene:
    """A new Blender scene that shows what the dataset's scene of this number will be.

    `home` is the Blender scene to go back to. The other keywords are those of `generate`.
    """
    spec = DatasetSpec(
        load_recipe(recipe), load_camera(camera), seed=seed, views=views, crops=crops
    )
    category = load_category(Path(categories))
    with tempfile.TemporaryDirectory(prefix="plantpose-") as scratch:
        props = import_props(spec.recipe, Path(scratch))
        scene_spec, scene_views, _ = compose_scene(
            spec, [category], props, scene=scene_number, settle=physics.settle
        )
        return preview.new_preview(scene_spec, scene_views, home)


def render_test_frame(
    *,
    scene_number: int,
    scenes: int,
    categories: str,
    recipe: str,
    camera: str,
    seed: int,
    views: int,
    crops: bool,
    report: Report,
) -> str:
    """Render one scene, report its first frame with its labels, and estimate the whole job.

    The other keywords are those of `generate`. This resets Blender, so it runs in a child process.
    """
    report(Progress(done=0, total=1, stage="Rendering"))
    spec = DatasetSpec(
        load_recipe(recipe), load_camera(camera), seed=seed, views=views, crops=crops
    )
    category = load_category(Path(categories))
    # The picture must outlast this call. A child's temporary files are removed with the child.
    scratch = Path(tempfile.mkdtemp())
    props = import_props(spec.recipe, scratch)
    with open_for_writing(scratch / "dataset", spec, [category], props) as dataset:
        engine = start_engine(spec, core_count(), scratch)
        start_time = time.perf_counter()
        files = make_scene(dataset, scene_number, engine)
        seconds_per_scene = time.perf_counter() - start_time
        stage_scene(scratch / "staging", files)
        commit_scene(scratch / "staging", dataset.folder, scene_number)
        sample = dataset.samples(scene_number)[0]

    picture = scratch / "frame.jpg"
    write_file(picture, jpeg_bytes(draw_labels(sample.photo(), sample)))
    report(Progress(done=1, total=1, stage="Rendering", picture=str(picture)))

    bytes_per_scene = sum(len(content) for content in files.values())
    megabytes = scenes * bytes_per_scene / 1e6
    total_time = duration(scenes * seconds_per_scene)
    return f"{scenes:,} scenes: about {total_time} and {megabytes:,.0f} MB."


def _write_distractors(collection: Collection, folder: Path) -> tuple[str, ...]:
    """Write each mesh of a collection to a .blend file of its own, and return their names."""
    meshes = [obj for obj in collection.all_objects if obj.type == "MESH"]
    if not meshes:
        raise PlantPoseError(f"The collection {collection.name} has no meshes.")
    names = tuple(f"distractor-{index}.blend" for index in range(len(meshes)))
    for obj, name in zip(meshes, names, strict=True):
        write_objects([obj], folder / name)
    return names
