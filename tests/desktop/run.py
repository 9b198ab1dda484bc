"""Build the zip for the Blender in $BLENDER, install it there, and run these tests inside it.

Blender gets a profile of its own, so yours is not touched. Its Python needs pytest, and the window
tests need a display: on a server, run this under `xvfb-run -s "-screen 0 1400x1200x24"`.
Arguments go to pytest. With $PLANTPOSE_PICTURES set, screenshots are saved in that folder.
"""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent


def python_version(blender):
    """The version of Blender's own Python, such as "3.11"."""
    command = [blender, "-b", "--python-expr", "import sys; print('python', sys.version)"]
    output = subprocess.check_output(command, text=True)
    return re.search(r"python (\d+\.\d+)", output)[1]


def build_and_install(blender, folder):
    build = [sys.executable, HERE.parents[1] / "scripts/build_extension.py"]
    subprocess.run([*build, "--python", python_version(blender), "--out", folder], check=True)
    (package,) = Path(folder).glob("*.zip")
    for command in (["validate"], ["install-file", "-r", "user_default", "--enable"]):
        subprocess.run([blender, "--command", "extension", *command, package], check=True)


def main():
    blender = os.environ["BLENDER"]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["BLENDER_USER_RESOURCES"] = scratch
        if importlib.util.find_spec("timm"):
            os.environ["PLANTPOSE_PYTHON"] = sys.executable
        build_and_install(blender, scratch)
        pytest = [sys.executable, "-m", "pytest", "--blender-executable", blender, *sys.argv[1:]]
        return subprocess.run(pytest, cwd=HERE).returncode


if __name__ == "__main__":
    sys.exit(main())
