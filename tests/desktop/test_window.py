"""Each workflow in a real window, by mouse and keyboard. They are written in `workflows.py`."""

import os
import subprocess
from pathlib import Path

import bpy
import pytest

HERE = Path(__file__).parent
FRAMES = HERE.parents[2] / "shared/data/frames/ycb-video"


@pytest.mark.parametrize(
    "name",
    [
        "deform",
        "adopt",
        "vary",
        "dataset_and_train",
        "inspect",
        "align",
        "annotate_and_review",
        "demo",
    ],
)
def test_workflow(name, tmp_path):
    if not os.environ.get("DISPLAY"):
        pytest.skip("there is no X display")
    if name in ("inspect", "annotate_and_review") and not FRAMES.exists():
        pytest.skip("the real test data is absent: ../shared/data/frames/ycb-video")
    if name == "demo" and not os.environ.get("PLANTPOSE_DEMO"):
        pytest.skip("$PLANTPOSE_DEMO does not name a folder from `plantpose demo`")
    command = [bpy.app.binary_path, "--enable-event-simulate"]
    command += ["--window-geometry", "0", "0", "1400", "1200"]
    command += ["--python", HERE / "workflows.py", "--", name, tmp_path]
    run = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600
    )
    assert "Traceback" not in run.stdout and "workflow passed" in run.stdout, run.stdout[-2500:]
