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
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "plantpose_addon"

# The oldest systems that Blender 4.5 runs on, except macOS, where ONNX Runtime's wheels decide.
WHEEL_PLATFORMS = {
    "linux-x64": ["manylinux2014_x86_64", *(f"manylinux_2_{n}_x86_64" for n in range(17, 29))],
    "windows-x64": ["win_amd64"],
    "macos-arm64": ["macosx_14_0_arm64"],
}

# OpenEXR's wheel crashes in Blenders that link the system's OpenEXR, and Blender needs no tqdm.
NOT_BUNDLED = ("tqdm", "OpenEXR")


class Host(NamedTuple):
    """The Blenders that have one Python: their oldest NumPy, and the manifest's version range."""

    numpy: str
    blender_versions: dict[str, str]


# Blender's own builds have Python 3.13 from 5.1, but Linux distributions build 4.3 with it.
HOSTS = {
    "3.11": Host("1.26.4", {"blender_version_min": "4.5.0", "blender_version_max": "5.1.0"}),
    "3.13": Host("2.2.4", {"blender_version_min": "4.3.0"}),
}


def download_wheels(python: str, target: str, folder: Path) -> list[Path]:
    """Download the wheels that work with Blender's own NumPy, and list them without NumPy's."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = [name for name in project["dependencies"] if not name.startswith(NOT_BUNDLED)]
    requirements.append(f"numpy=={HOSTS[python].numpy}")
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
    command += ["--dest", str(folder), "--python-version", python]
    command += [f"--platform={tag}" for tag in WHEEL_PLATFORMS[target]]
    subprocess.run([*command, *requirements], check=True)
    return [wheel for wheel in sorted(folder.glob("*.whl")) if not wheel.name.startswith("numpy-")]


def package_version() -> str:
    source = (PACKAGE / "__init__.py").read_text(encoding="utf-8")
    return re.findall(r'__version__ = "(.+)"', source)[0]


def manifest(python: str, target: str, wheels: list[Path]) -> str:
    """The repository's `blender_manifest.toml`, after the fields that depend on the build."""
    fields = {
        "version": package_version(),
        **HOSTS[python].blender_versions,
        "platforms": [target],
        "wheels": [f"./wheels/{wheel.name}" for wheel in wheels],
    }
    # JSON's strings and lists are valid TOML.
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in fields.items()]
    return "".join(lines) + (ROOT / "blender_manifest.toml").read_text(encoding="utf-8")


def build(python: str, target: str, out: Path) -> Path:
    """Write the zip into the folder `out`, and return its path."""
    out.mkdir(parents=True, exist_ok=True)
    path = out / f"plantpose-{package_version()}-py{python}-{target}.zip"
    with tempfile.TemporaryDirectory() as scratch:
        wheels = download_wheels(python, target, Path(scratch))
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("blender_manifest.toml", manifest(python, target, wheels))
            archive.write(ROOT / "LICENSE", "LICENSE")
            for file in sorted(PACKAGE.rglob("*")):
                if file.is_file() and "__pycache__" not in file.parts:
                    archive.write(file, file.relative_to(PACKAGE).as_posix())
            for wheel in wheels:
                archive.write(wheel, f"wheels/{wheel.name}", compress_type=zipfile.ZIP_STORED)
    return path


def this_platform() -> str:
    platforms = {"Windows": "windows-x64", "Darwin": "macos-arm64"}
    return platforms.get(platform.system(), "linux-x64")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--python",
        choices=HOSTS,
        default="3.11",
        help="3.11 for Blender 4.5 and 5.0, 3.13 from 5.1",
    )
    parser.add_argument("--platform", choices=WHEEL_PLATFORMS, default=this_platform())
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    arguments = parser.parse_args()
    try:
        path = build(arguments.python, arguments.platform, arguments.out)
    except subprocess.CalledProcessError:
        sys.exit("pip could not download the wheels; its message is above.")
    print(f"{path} ({path.stat().st_size / 1e6:.0f} MB)")


if __name__ == "__main__":
    main()
