import ast
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import plantpose_addon
from plantpose_addon.pipeline.process.environment import PACKAGES

PACKAGE = Path(plantpose_addon.__file__).parent
LAYERS = {
    "core": 0,
    "presets": 1,
    "formats": 2,
    "scene": 3,
    "learn": 3,
    "picking": 3,
    "pipeline": 4,
}
INTERFACE = 5


def imports(path):
    """The top-level parts of the package, and the outside modules, that a file imports."""
    here = path.relative_to(PACKAGE).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (("outside", alias.name.split(".")[0]) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield "outside", node.module.split(".")[0]
        elif isinstance(node, ast.ImportFrom):
            base = [*here[: len(here) - node.level + 1], *(node.module or "").split(".")]
            yield from (("inside", next(filter(None, [*base, a.name]))) for a in node.names)


@pytest.mark.parametrize("part", LAYERS)
def test_imports_point_one_way(part):
    for path in (PACKAGE / part).rglob("*.py"):
        for kind, name in imports(path):
            if kind == "inside":
                assert name == part or LAYERS.get(name, INTERFACE) < LAYERS[part], (path, name)
            else:
                assert name != "plantpose_addon", path
                assert name not in ("bmesh", "mathutils", "gpu") or part == "scene", (path, name)
                assert name != "bpy" or part in ("scene", "pipeline"), path
                assert name != "torch" or part in ("learn", "pipeline"), path


def test_predicting_loads_neither_blender_nor_torch():
    script = (
        "import sys, plantpose_addon.cli; assert 'numpy' not in sys.modules;"
        "import plantpose_addon.pipeline.predict, plantpose_addon.pipeline.generate;"
        "assert not {'bpy', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_created_environment_has_what_training_depends_on():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"] + project["optional-dependencies"]["train"]
    not_for_training = {"onnxruntime", "OpenEXR", "tomli-w", "tqdm"}
    assert {re.match(r"[\w-]+", name)[0] for name in wanted} - not_for_training == set(PACKAGES)
