import atexit
import importlib.util
import os
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.results.predictions import estimate_of

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
# Ray's workers would otherwise give way to everything else on a busy machine.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112

SHARED = Path(__file__).parents[2] / "shared/data"
SMALL = Camera.centred(150.0, 128, 96)
TINY = {"backbone": "test_resnet", "pretrained": False, "side": 64, "batch_size": 4}


def pytest_sessionfinish(exitstatus):
    # Left to exit by itself, bpy can hang.
    if "bpy" in sys.modules:
        atexit.register(_exit_at_once, int(exitstatus))


def _exit_at_once(status):
    sys.stdout.flush()
    os._exit(status)


class Stop(Exception):
    pass


def stop_halfway(progress):
    if progress.stage == "Training" and progress.done >= 500:
        raise Stop


def read_estimates(folder, predictions, images):
    """The estimates of each of these images in a folder of predictions."""
    categories = {
        name: load_category(folder / f"categories/{index}")
        for index, name in enumerate(predictions.categories)
    }
    return [
        [estimate_of(fruit, categories[fruit.category]) for fruit in image.fruit]
        for image in images
    ]


def needs(module):
    return pytest.mark.skipif(
        not importlib.util.find_spec(module), reason=f"{module} is not installed"
    )


def _can_make_links():
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, "link")
        with suppress(OSError):
            link.symlink_to("target")
        # Wine reports success and makes none.
        return link.is_symlink()


needs_links = pytest.mark.skipif(
    not _can_make_links(), reason="Windows makes symbolic links only in developer mode"
)


def shared(path):
    if not (SHARED / path).exists():
        pytest.skip(f"the real test data is absent: ../shared/data/{path}")
    return SHARED / path


def contents(folder, labels_only=False):
    """Every file of a dataset, by its path."""
    files = (
        p for p in sorted(Path(folder).rglob("*")) if p.is_file() and not p.name.startswith(".")
    )
    return {
        p.relative_to(folder).as_posix(): p.read_bytes()
        for p in files
        if not (labels_only and p.suffix == ".jpg")
    }


def run_examples(page):
    """Run a page's Python blocks in order, and return the names that they define."""
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S):
        exec(block, names)
    return names


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def banana():
    return load_category("banana")


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """Four small scenes of one or two bananas. Tests that change it work on a copy."""
    pytest.importorskip("bpy")
    from plantpose_addon.pipeline.generate import generate

    folder = tmp_path_factory.mktemp("bananes à gogo") / "dataset"
    generate("banana", folder, 4, **DATASET, workers=1)
    return folder


@pytest.fixture(scope="session")
def apples(tmp_path_factory):
    pytest.importorskip("bpy")
    from plantpose_addon.pipeline.generate import generate

    folder = tmp_path_factory.mktemp("apples")
    generate("apple", folder, 1, **DATASET)
    return folder


def _dataset_settings():
    from plantpose_addon.core.synthesis.recipe import (
        DistractorRecipe,
        FruitRecipe,
        Recipe,
        ViewRecipe,
    )

    recipe = Recipe(
        quality="draft",
        fruit=FruitRecipe(count=(1, 2)),
        distractors=DistractorRecipe(count=(1, 2)),
        view=ViewRecipe(distance_mm=(350, 500)),
    )
    return {"views": 2, "camera": SMALL, "recipe": recipe}


DATASET = _dataset_settings()


@pytest.fixture
def blender():
    """An empty Blender in this process."""
    bpy = pytest.importorskip("bpy")
    bpy.ops.wm.read_factory_settings(use_empty=True)
    return bpy


@pytest.fixture(scope="session")
def predictor():
    from plantpose_addon.pipeline.predictor import Predictor

    return Predictor("banana")


def drawn_banana(banana, T, camera, scale=1.0, ripeness=0.4):
    """A banana on grey, drawn without Blender."""
    from plantpose_addon.core.geometry.raster import interpolate, rasterise
    from plantpose_addon.core.texture.skin import paint_skin

    mesh = banana.instance(None, scale).moved(T)
    patch = rasterise(mesh, camera)
    skin = paint_skin(banana.traits.skins[0], ripeness, np.random.default_rng(0))
    along, around = (banana.skin_coordinates * (383, 191)).astype(int).T
    colours = skin[around, along] * (0.35 + 0.65 * np.abs(mesh.vertex_normals()[:, 2:]))
    drawn = patch.in_frame(interpolate(colours, mesh, camera, patch), camera)
    return np.where(patch.in_frame(patch.mask, camera)[..., None], drawn, 170).astype(np.uint8)


def wall_depth(mesh, camera, wall=0.8):
    """The depth of a posed mesh before a wall."""
    from plantpose_addon.core.geometry.raster import depth_image

    return np.minimum(depth_image(mesh, camera), wall)


@pytest.fixture
def addon(blender):
    """An empty Blender with PLANTPose enabled."""
    import plantpose_addon

    plantpose_addon.register()
    yield blender
    plantpose_addon.unregister()
