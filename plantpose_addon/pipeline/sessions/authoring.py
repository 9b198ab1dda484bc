"""Dataset jobs for a fruit that is open in Blender. Their inputs become ordinary files."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import bpy
from bpy.types import Collection, Object, Scene
from msgspec import Struct
from msgspec.structs import replace

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.units import LENGTH_RANGE
from ...core.shape.category import Category, Traits
from ...core.synthesis.artist_set import ArtistSet, set_notices, with_own_camera
from ...core.synthesis.dataset_spec import DatasetSpec
from ...core.synthesis.recipe import Recipe
from ...core.synthesis.scene_spec import SceneSpec
from ...formats.categories import MARKER, load_category, save_category
from ...formats.dataset import Dataset
from ...formats.dataset.store import commit_scene, open_for_writing, stage_scene
from ...formats.files import write_file
from ...formats.folders import Marker, check_folder
from ...formats.imaging.cameras import load_camera
from ...formats.imaging.images import jpeg_bytes
from ...formats.recipes import load_recipe, save_recipe
from ...scene.authoring.checklist import object_items
from ...scene.authoring.fruit_objects import read_category
from ...scene.cursor import show_progress
from ...scene.mesh_editing import write_objects
from ...scene.opened_scenes import remove_with_data
from ...scene.rendering import physics, preview
from ...scene.sets.contents import drop_zones
from ...scene.sets.geometry import read_set
from ...scene.sets.staging import append_set, stage_set, write_set
from ..categories import import_props
from ..check import draw_labels
from ..generate.scenes import compose_scene, make_scene, start_engine
from ..generate.sets import import_set
from ..process.cores import core_count
from ..progress import Progress, Report, duration

RECIPE_FILE = "recipe.toml"
CATEGORY_FOLDER = "category"
_SET_FILE = "set.blend"


class _CategoryHeader(Struct):
    format_version: int
    traits: Traits


CATEGORY = Marker(MARKER, _CategoryHeader)


def save_fruit(fruit: Object, folder: Path) -> None:
    """Save a fruit object as a category, in a new folder or over an earlier save."""
    check_folder(folder, CATEGORY)
    with tempfile.TemporaryDirectory(prefix="plantpose-") as scratch:
        save_category(checked_category(fruit, Path(scratch)), folder)


def checked_category(fruit: Object, scratch: Path | None = None) -> Category:
    """Do as `read_category` does, but refuse a fruit that fails its checklist."""
    for item in object_items(fruit):
        if not item.passed:
            raise PlantPoseError(
                f"{item.text}: fix that in the base mesh's checklist, so that you get what you see."
            )
    category = read_category(fruit, scratch)
    shortest, longest = LENGTH_RANGE
    if not shortest <= category.length <= longest:
        raise PlantPoseError(
            f"The fruit must be {1000 * shortest:g} to {1000 * longest:g} mm long. "
            "Fix its size in the base mesh's checklist."
        )
    return category


def write_inputs(
    fruit: Object,
    recipe: Recipe,
    folder: Path,
    *,
    distractors: Collection | None,
    environment: Collection | None,
) -> dict[str, str]:
    """Put a dataset's inputs in a scratch folder, and return their paths as keywords of `generate`.

    Each mesh in `distractors` becomes one more distractor. The context's scene becomes the set if
    it has a drop zone, or if `environment` names the collection that the set's objects are in.
    """
    recipe = _write_fruit_and_distractors(fruit, recipe, folder, distractors, environment)
    if _is_own_set(environment):
        staged = stage_set(bpy.context.scene, only=environment, without=distractors)
        try:
            # A fault shows now, and without the name of a file that the artist has never seen.
            read_set(staged)
            write_set(staged, folder / _SET_FILE)
        finally:
            remove_with_data([staged])
        recipe = replace(recipe, set=replace(recipe.set, file=_SET_FILE))
    save_recipe(recipe, folder / RECIPE_FILE)
    return input_paths(folder)


def input_paths(folder: Path) -> dict[str, str]:
    """The keywords of `generate` for the inputs in a folder."""
    return {"categories": str(folder / CATEGORY_FOLDER), "recipe": str(folder / RECIPE_FILE)}


def preview_scene(
    fruit: Object,
    recipe: Recipe,
    *,
    distractors: Collection | None,
    environment: Collection | None,
    scene_number: int,
    camera: str,
    seed: int,
    views: int,
    crops: bool,
) -> tuple[Scene, list[str]]:
    """A new Blender scene that shows what the dataset's scene of this number will be, and notices.

    It leads back to the context's scene. The arguments are those of `write_inputs` and `generate`.
    """
    with tempfile.TemporaryDirectory(prefix="plantpose-") as scratch:
        folder = Path(scratch)
        recipe = _write_fruit_and_distractors(fruit, recipe, folder, distractors, environment)
        show_progress(0.15)
        save_recipe(recipe, folder / RECIPE_FILE)
        recipe = load_recipe(folder / RECIPE_FILE)
        spec = DatasetSpec(recipe, load_camera(camera), seed=seed, views=views, crops=crops)
        categories = [load_category(folder / CATEGORY_FOLDER)]
        props = import_props(recipe, folder / "props")
        artist_set = import_set(recipe, folder)
        show_progress(0.3)
        if _is_own_set(environment):
            staged = stage_set(bpy.context.scene, only=environment, without=distractors)
        else:
            staged = _appended(artist_set)
        with _removed_on_failure(staged):
            if staged is not None and artist_set is None:
                artist_set = read_set(staged)
            scene = _show(spec, categories, props, artist_set, staged, scene_number=scene_number)
    return scene, set_notices(spec, artist_set)


def dataset_scene(dataset: Dataset, scene_number: int, image: int = 0) -> Scene:
    """A new Blender scene that shows a dataset's scene through the camera of one of its images."""
    categories = list(dataset.categories.values())
    staged = _appended(dataset.artist_set)
    with _removed_on_failure(staged):
        return _show(
            dataset.spec,
            categories,
            dataset.props,
            dataset.artist_set,
            staged,
            scene_number=scene_number,
            image=image,
        )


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
    artist_set = import_set(spec.recipe, scratch)
    spec = with_own_camera(spec, artist_set)
    for notice in set_notices(spec, artist_set):
        report(Progress(done=0, total=1, stage="Rendering", notice=notice))
    with open_for_writing(scratch / "dataset", spec, [category], props, artist_set) as dataset:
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


def _is_own_set(environment: Collection | None) -> bool:
    return environment is not None or bool(drop_zones(bpy.context.scene))


def _write_fruit_and_distractors(
    fruit: Object,
    recipe: Recipe,
    folder: Path,
    distractors: Collection | None,
    environment: Collection | None,
) -> Recipe:
    """Write them to a folder, and return the recipe that goes with them there."""
    save_fruit(fruit, folder / CATEGORY_FOLDER)
    if _is_own_set(environment):
        recipe = replace(
            recipe,
            surfaces=replace(recipe.surfaces, environment="", backdrops=()),
            set=replace(recipe.set, file=""),
        )
    recipe = load_recipe(recipe)
    if distractors is None:
        return recipe
    # The recipe names these files without their folder, so that it can be moved with them.
    meshes = recipe.distractors.meshes + _write_distractors(distractors, folder)
    return replace(recipe, distractors=replace(recipe.distractors, meshes=meshes))


def _appended(artist_set: ArtistSet | None) -> Scene | None:
    if artist_set is None or artist_set.path is None:
        return None
    return append_set(artist_set.path)


@contextmanager
def _removed_on_failure(staged: Scene | None) -> Iterator[None]:
    try:
        yield
    except PlantPoseError:
        if staged is not None:
            remove_with_data([staged])
        raise


def _show(
    spec: DatasetSpec,
    categories: list[Category],
    props: list[Category],
    artist_set: ArtistSet | None,
    staged: Scene | None,
    *,
    scene_number: int,
    image: int = -1,
) -> Scene:
    """A preview of a scene, in the Blender scene of its set if it has one, seen as in an image."""
    fall: list[list[Array]] = []

    def settle_and_record(scene_spec: SceneSpec) -> list[Array] | None:
        fall[:] = physics.fall(scene_spec)
        return fall[-1] if fall else None

    scene_spec, views, _ = compose_scene(
        spec, categories, props, scene=scene_number, settle=settle_and_record, artist_set=artist_set
    )
    show_progress(0.7)
    views.append(views.pop(min(image, len(views) - 1)))
    return preview.new_preview(scene_spec, views, bpy.context.scene, staged_set=staged, fall=fall)


def _write_distractors(collection: Collection, folder: Path) -> tuple[str, ...]:
    """Write each mesh of a collection to a .blend file of its own, and return their names."""
    meshes = [obj for obj in collection.all_objects if obj.type == "MESH"]
    if not meshes:
        raise PlantPoseError(f"The collection {collection.name} has no meshes.")
    names = tuple(f"distractor-{index}.blend" for index in range(len(meshes)))
    for obj, name in zip(meshes, names, strict=True):
        write_objects([obj], folder / name)
    return names
