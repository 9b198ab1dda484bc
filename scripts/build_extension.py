#!/usr/bin/env python3
"""Build the Blender extension's zip, with the wheels for one platform and Python in it.

Needs only Python 3.11 or later with pip. Any machine can build for any platform.
"""

import argparse
import json
import platform
import re
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "plantpose_addon"

# The oldest systems that Blender 4.5 runs on, except macOS, where ONNX Runtime's wheels decide.
WHEEL_PLATFORMS = {
    "linux-x64": ["manylinux2014_x86_64", *(f"manylinux_2_{n}_x86_64" for n in range(17, 29))],
    "windows-x64": ["win_amd64"],
    "macos-arm64": ["macosx_14_0_arm64"],
}

# For each Python: the oldest NumPy that its Blenders ship, and those Blenders. Blender's own builds
# have Python 3.13 from 5.1, but Linux distributions build 4.3 with it.
HOSTS = {
    "3.11": ("1.26.4", {"blender_version_min": "4.5.0", "blender_version_max": "5.1.0"}),
    "3.13": ("2.2.4", {"blender_version_min": "4.3.0"}),
}


def download_wheels(python: str, target: str, folder: Path) -> list[Path]:
    """The wheels that work with Blender's own NumPy, which is left out."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    # OpenEXR's wheel crashes in Blenders that link the system's, and Blender needs no tqdm.
    wanted = [name for name in project["dependencies"] if not name.startswith(("tqdm", "OpenEXR"))]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
    command += ["--dest", str(folder), "--python-version", python]
    command += [f"--platform={tag}" for tag in WHEEL_PLATFORMS[target]]
    subprocess.run([*command, *wanted, f"numpy=={HOSTS[python][0]}"], check=True)
    return [wheel for wheel in sorted(folder.glob("*.whl")) if not wheel.name.startswith("numpy-")]


def build(python: str, target: str, out: Path) -> Path:
    source = (PACKAGE / "__init__.py").read_text(encoding="utf-8")
    version = re.findall(r'__version__ = "(.+)"', source)[0]
    out.mkdir(parents=True, exist_ok=True)
    path = out / f"plantpose-{version}-py{python}-{target}.zip"
    with tempfile.TemporaryDirectory() as scratch:
        wheels = download_wheels(python, target, Path(scratch))
        fields = {"version": version, **HOSTS[python][1], "platforms": [target]}
        fields["wheels"] = [f"./wheels/{wheel.name}" for wheel in wheels]
        manifest = "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())
        manifest += (ROOT / "blender_manifest.toml").read_text(encoding="utf-8")
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("blender_manifest.toml", manifest)
            archive.write(ROOT / "LICENSE", "LICENSE")
            for file in sorted(PACKAGE.rglob("*")):
                if file.is_file() and "__pycache__" not in file.parts:
                    archive.write(file, file.relative_to(PACKAGE).as_posix())
            for wheel in wheels:
                archive.write(wheel, f"wheels/{wheel.name}", zipfile.ZIP_STORED)
    return path


def main() -> None:
    here = {"Windows": "windows-x64", "Darwin": "macos-arm64"}.get(platform.system(), "linux-x64")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--python",
        choices=HOSTS,
        default="3.11",
        help="3.11 for Blender 4.5 and 5.0, 3.13 from 5.1",
    )
    parser.add_argument("--platform", choices=WHEEL_PLATFORMS, default=here)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    arguments = parser.parse_args()
    try:
        path = build(arguments.python, arguments.platform, arguments.out)
    except subprocess.CalledProcessError:
        sys.exit("pip could not download the wheels; its message is above.")
    print(f"{path} ({path.stat().st_size / 1e6:.0f} MB)")


if __name__ == "__main__":
    main()
