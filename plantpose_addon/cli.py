"""The `plantpose` command's arguments. What each subcommand does is in `commands`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import __version__, presets
from .core.errors import PlantPoseError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    # Imported late, so that --help and mistakes in the arguments answer at once.
    from . import commands

    try:
        return getattr(commands, arguments.command)(arguments) or 0
    except (PlantPoseError, OSError) as error:
        print(f"plantpose: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("plantpose: stopped. What was finished is kept.", file=sys.stderr)
        return 130


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="plantpose", description="The 6D pose and shape of fruit in a photo."
    )
    root.add_argument("--version", action="version", version=__version__)
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, out: str | None = None) -> Any:
        sub = commands.add_parser(
            name, help=summary, description=summary[0].upper() + summary[1:] + "."
        )
        if out:
            sub.add_argument("--out", type=Path, required=True, metavar="DIR", help=out)
        return sub.add_argument

    option = command("demo", "render a few labelled scenes and draw their labels")
    option("--out", type=Path, default="plantpose-demo", metavar="DIR", help="default: %(default)s")
    _predict(command("predict", "find each fruit's pose and shape", "folder for the predictions"))
    _generate(
        command(
            "generate", "render a labelled BOP dataset", "the dataset; the same command resumes it"
        )
    )
    option = command("category", "save a mesh as a category", "folder for the category")
    option("mesh", type=Path, metavar="MESH", help="OBJ, PLY, STL, glTF, USD or .blend")
    option("--name", help="default: the file's")
    _mesh_options(option)
    option = command("check", "verify a dataset from its files, and draw a contact sheet")
    option("dataset", type=Path, metavar="DATASET")
    option("--sheet", type=Path, metavar="FILE", help="default: DATASET/contact_sheet.jpg")
    option = command("export", "write a dataset in another tool's format", "a new or empty folder")
    option("dataset", type=Path, metavar="DATASET")
    option("--format", required=True, choices=["coco", "yolo", "dope"])
    _train(command("train", "train a model", "the model; the same command resumes it"))
    return root


def _names(kind: str) -> str:
    return ", ".join(presets.files(kind))


def _mesh_options(option: Any) -> None:
    option("--units", choices=["m", "cm", "mm", "in"], help="of the mesh file")
    option(
        "--length-mm", type=float, metavar="MM", help="the mesh's real length, in place of units"
    )
    option(
        "--skin", metavar="PRESET", help="dress the mesh in a preset's skin, not its own materials"
    )
    option(
        "--lattice",
        type=int,
        nargs=3,
        metavar=("N", "M", "K"),
        help="control points along x, y and z",
    )


def _generate(option: Any) -> None:
    several = {"action": "append", "default": []}
    option("--preset", metavar="NAME", help=f"{_names('fruit')}; repeat it to mix", **several)
    option(
        "--mesh", type=Path, metavar="FILE", help="OBJ, PLY, STL, glTF, USD or .blend", **several
    )
    option("--category", type=Path, metavar="DIR", help="a saved category", **several)
    _mesh_options(option)
    option("--scenes", type=int, required=True, metavar="N")
    option(
        "--views", type=int, default=3, help="frames of a scene, or crops of a fruit (default: 3)"
    )
    option("--seed", type=int, default=0)
    option(
        "--camera", default="realsense-d435", metavar="FILE", help=f"or one of {_names('cameras')}"
    )
    option("--recipe", default="table", metavar="FILE", help=f"TOML, or one of {_names('recipes')}")
    option("--quality", choices=["draft", "standard", "high"], help="default: the recipe's")
    option(
        "--crops", action="store_true", help="small views aimed at each fruit, for pose training"
    )
    option(
        "--no-correction", action="store_true", help="leave out the Umeyama correction (ablation)"
    )
    option("--workers", type=int, metavar="N", help="default: one for each core, at most 8")
    option("--ray", metavar="ADDRESS", help="render on this Ray cluster")
    option("--engine", choices=["cycles", "blenderproc"], default="cycles")


def _train(option: Any) -> None:
    option("datasets", type=Path, nargs="+", metavar="DATASET")
    option("--method", choices=["dense", "plantpose", "detector", "yolo"], default="dense")
    option("--minutes", type=float, metavar="M", help="for the whole run (default: 60)")
    option("--steps", type=int, metavar="N", help="for the whole run; makes it repeatable")
    option("--backbone", metavar="NAME", help="any timm model; the default suits the method")
    option(
        "--no-pretrained", action="store_true", help="start from random weights, with no download"
    )
    option("--side", type=int, metavar="PX", help="the size of the network's picture")
    option("--batch-size", type=int, default=32, metavar="N")
    option("--learning-rate", type=float, metavar="RATE")
    option("--category", action="append", default=[], metavar="NAME", help="learn only these")
    option("--seed", type=int, default=0)


def _predict(option: Any) -> None:
    option(
        "inputs", type=Path, nargs="+", metavar="IMAGE", help="photos, videos or folders of them"
    )
    option("--camera", metavar="FILE", help=f"BOP JSON, ROS YAML, or one of {_names('cameras')}")
    option("--model", type=Path, metavar="DIR", help="default: the shipped banana model")
    option("--detector", type=Path, metavar="DIR", help="default: the shipped banana detector")
    option(
        "--box",
        type=float,
        nargs=4,
        action="append",
        metavar=("X0", "Y0", "X1", "Y1"),
        help="in place of detection",
    )
    option("--boxes", type=Path, metavar="FILE", help='JSON: {"photo.jpg": [[x0, y0, x1, y1], …]}')
    option(
        "--min-score",
        type=float,
        default=0.5,
        metavar="S",
        help="for detected fruit (default: 0.5)",
    )
