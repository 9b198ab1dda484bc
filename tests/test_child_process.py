"""Jobs in child processes."""

import json
import tempfile
from functools import partial

import pytest

from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.pipeline.generate import generate
from plantpose_addon.pipeline.process.child import Child
from plantpose_addon.pipeline.progress import Progress


def function_of_a_test(report):
    pass


NOT_JOBS = {
    "string": "pipeline.generate.job:generate",
    "lambda": lambda report: None,
    "partial": partial(generate, "banana"),
    "class": Progress,
    "method": Child.wait,
    "built-in": print,
    "other package": json.dumps,
    "test": function_of_a_test,
}


@pytest.mark.parametrize("kind", NOT_JOBS)
def test_only_a_function_of_the_package_is_run(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(TypeError, match="module-level function of plantpose_addon"):
        Child(NOT_JOBS[kind])
    assert not list(tmp_path.iterdir())


def test_an_error_keeps_its_parameters(tmp_path):
    with (
        Child(generate, categories=None, out=tmp_path, scenes=1) as child,
        pytest.raises(PlantPoseError) as raised,
    ):
        child.wait()
    assert raised.value.message == "Say which fruit to render."
    assert raised.value.parameters == ("categories", "mesh")


def test_progress_has_a_short_repr():
    progress = Progress(3, 10, stage="Training", picture="a/long/path.jpg", loss=0.5)
    assert repr(progress) == "<Progress Training: 3 of 10>"
