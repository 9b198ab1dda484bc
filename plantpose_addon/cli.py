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

    option = command("demo", "render a few scenes, predict on them, and report the errors")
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
    _inpaint(
        command(
            "inpaint", "retexture a dataset's fruit", "the new dataset; the same command resumes it"
        )
    )
    _align(command("align", "fit a category to a scan", "folder for the alignment"))
    option = command("learn", "learn a category's shapes from scans", "folder for the new category")
    option(
        "scans", type=Path, nargs="+", metavar="SCAN", help="scans, alignments or folders of them"
    )
    _one_category(option)
    _evaluate(command("evaluate", "score predictions against the truth", "folder for the report"))
    _pick(command("pick", "pick fruit with a simulated robot", "folder for the trials"))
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
    option(
        "--method",
        choices=["dense", "plantpose", "detector", "yolo", "dope", "densefusion"],
        default="dense",
    )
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
    option("--start-from", type=Path, metavar="DIR", help="another model, or a shipped one's name")
    option(
        "--sketches",
        type=float,
        metavar="SHARE",
        help="of each batch, drawn on the spot; 0.9 suits a GPU (default: 0)",
    )
    option("--seed", type=int, default=0)


def _predict(option: Any) -> None:
    option(
        "inputs", type=Path, nargs="+", metavar="IMAGE", help="photos, videos, folders or datasets"
    )
    option(
        "--camera",
        metavar="FILE",
        help=f"BOP, ROS, RealSense or OpenCV, or one of {_names('cameras')}",
    )
    _models(option, "banana")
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
    option(
        "--depth", type=Path, nargs="?", const=True, default=False, metavar="FILE",
        help="a depth image or a folder of them; alone, the depth beside each photo",
    )  # fmt: skip
    option(
        "--depth-scale", type=float, metavar="MM_PER_UNIT", help="default: 1, or metres for floats"
    )
    option(
        "--refine",
        choices=["lattice", "axes", "slide"],
        default="lattice",
        help="what depth may change",
    )
    option(
        "--length-mm", type=float, metavar="MM", help="the fruit's known length, in place of depth"
    )
    option(
        "--table", type=float, nargs=4, metavar=("NX", "NY", "NZ", "MM"),
        help="or the table's upward normal in the camera's axes, and the camera's height over it",
    )  # fmt: skip
    option("--views", type=Path, metavar="FILE", help="or each photo's camera pose, as JSON")
    option("--grasps", action="store_true", help="also write ranked grasps for MoveIt")


def _models(option: Any, default: str) -> None:
    option(
        "--model", metavar="DIR", help=f"or one of {', '.join(presets.MODELS)} (default: {default})"
    )
    option("--detector", type=Path, metavar="DIR", help="default: the shipped one")


def _one_category(option: Any) -> None:
    option("--preset", metavar="NAME", help=_names("fruit"))
    option("--category", type=Path, metavar="DIR", help="or a saved category")
    option("--mesh", type=Path, metavar="FILE", help="or a base mesh")
    option("--mesh-units", choices=["m", "cm", "mm", "in"], help="of that base mesh")
    option("--mesh-length-mm", type=float, metavar="MM", help="or its real length")


def _align(option: Any) -> None:
    option(
        "scan", type=Path, metavar="SCAN", help="a mesh or a point cloud, with or without its table"
    )
    _one_category(option)
    option("--mode", choices=["rigid", "scale", "axes", "lattice"], default="lattice")
    option(
        "--units", choices=["m", "cm", "mm", "in"], help="of the scan; default: told from its size"
    )
    option(
        "--length-mm", type=float, metavar="MM", help="the scan's real length, in place of units"
    )


def _evaluate(option: Any) -> None:
    option(
        "predictions", nargs="+", metavar="PREDICTIONS",
        help="ours, BOP CSV, MegaPose or DOPE JSON; NAME=PATH names a method",
    )  # fmt: skip
    option(
        "--truth",
        type=Path,
        required=True,
        metavar="DATASET",
        help="ours, annotations, BOP or YCB-Video",
    )
    option(
        "--object", action="append", default=[], metavar="ID=NAME", help="a true object's category"
    )
    option("--camera", metavar="FILE", help="for a BOP dataset that has none")
    option("--dope-units", choices=["m", "cm", "mm"], help="default: told from the distances")
    option(
        "--refine",
        action="store_true",
        help="also score each method after sliding it onto the depth",
    )


def _inpaint(option: Any) -> None:
    option("dataset", type=Path, metavar="DATASET")
    option("--model", metavar="ID_OR_DIR", help="default: Stable Diffusion 1.5 inpainting")
    option("--controlnet", metavar="ID_OR_DIR", help="default: the depth ControlNet 1.1")
    option("--prompts", metavar="FILE", help="TOML; default: the fruit's own")
    option("--steps", type=int, metavar="N", help="default: 25, or 8 with --fast")
    option("--fast", action="store_true", help="few steps, starting from the render")
    option(
        "--attempts",
        type=int,
        metavar="N",
        help="seeds to try before a render is kept (default: 3)",
    )
    option("--keep-drifted", action="store_true", help="turn the outline check off")
    option("--seed", type=int, default=0)
    option("--batch-size", type=int, metavar="N", help="default: 4")
    option("--precision", choices=["auto", "half", "full"], default="auto")
    option("--low-memory", action="store_true", help="slower, for a small GPU")
    option("--ray", metavar="ADDRESS", help="spread over this Ray cluster's GPUs")


def _pick(option: Any) -> None:
    _one_category(option)
    option("--trials", type=int, required=True, metavar="N")
    option("--seed", type=int, default=0)
    _models(option, "the fruit's")
    option("--arm", type=Path, metavar="FILE", help="MJCF or URDF; default: the SIA5")
    option("--flange", metavar="BODY", help="where the gripper goes; default: the arm's last body")
    option(
        "--pose-error-mm", type=float, default=0.0, metavar="MM", help="move each estimate sideways"
    )
    option(
        "--scenes",
        type=Path,
        metavar="DIR",
        help="keep the renders here, to share them between runs",
    )
