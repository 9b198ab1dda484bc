"""The subcommands: each calls one job, shows its progress and says what came of it."""

import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from tqdm import tqdm

from .core.errors import PlantPoseError
from .pipeline.progress import Progress, Report


@contextmanager
def progress_bar(label: str) -> Iterator[Report]:
    """One bar for each stage of a job. Nothing is drawn into a log file or a pipe."""
    bars: dict[str, Any] = {}

    def report(progress: Progress) -> None:
        if progress.stage not in bars:
            for bar in bars.values():
                bar.close()
            bars[progress.stage] = tqdm(
                desc=progress.stage or label,
                initial=progress.done,
                total=progress.total,
                disable=None,
                smoothing=0.05,
            )
        bar = bars[progress.stage]
        bar.set_postfix_str(progress.note, refresh=False)
        if progress.done != bar.n:
            bar.update(progress.done - bar.n)

    try:
        yield report
    finally:
        for bar in bars.values():
            bar.close()


def demo(arguments: Namespace) -> None:
    from .pipeline.demo import demo

    with progress_bar("Rendering") as report:
        sheet = demo(arguments.out, report)
    print(f"Rendered and checked 4 scenes. Open {sheet} to see them with their labels.")


def category(arguments: Namespace) -> None:
    _import(arguments, arguments.mesh, arguments.out, arguments.name)


def _import(arguments: Namespace, mesh: Path, out: Path, name: str | None = None) -> Any:
    from .pipeline.categories import import_category

    options = {key: getattr(arguments, key) for key in ("units", "length_mm", "skin", "lattice")}
    made = import_category(mesh, out, name=name, **options)
    look = (
        "its own materials"
        if made.materials
        else f"the skin of {arguments.skin or 'a random preset'}"
    )
    size = f"{made.length * 1000:.0f} mm long, {len(made.mesh.faces):,} triangles"
    print(f"{made.name}: {size}, in {look}.")
    return made


def generate(arguments: Namespace) -> None:
    from .formats.categories import load_category
    from .formats.recipes import load_recipe
    from .pipeline.generate import generate

    if not (arguments.preset or arguments.mesh or arguments.category):
        raise PlantPoseError("Say which fruit to render, with --preset, --mesh or --category.")
    if not arguments.mesh and (arguments.units or arguments.length_mm or arguments.skin):
        raise PlantPoseError("--units, --length-mm and --skin go with --mesh.")
    recipe = load_recipe(arguments.recipe)
    recipe = replace(recipe, quality=arguments.quality or recipe.quality)
    if arguments.no_correction:
        recipe = replace(recipe, fruit=replace(recipe.fruit, correct_pose=False))
    fruit = [load_category(source) for source in arguments.preset + arguments.category]
    if arguments.lattice:
        fruit = [kind.with_lattice(tuple(arguments.lattice)) for kind in fruit]
    options = {
        key: getattr(arguments, key)
        for key in ("views", "seed", "camera", "crops", "engine", "workers", "ray")
    }
    with tempfile.TemporaryDirectory(prefix="plantpose-") as scratch:
        fruit += [
            _import(arguments, mesh, Path(scratch, str(k))) for k, mesh in enumerate(arguments.mesh)
        ]
        with progress_bar("Scenes") as report:
            generate(
                fruit, arguments.out, arguments.scenes, recipe=recipe, report=report, **options
            )
    print(f"{arguments.out} has its {arguments.scenes} scenes.")


def check(arguments: Namespace) -> int:
    from .pipeline.check import SHEET, check

    sheet = arguments.sheet or arguments.dataset / SHEET
    with progress_bar("Scenes") as report:
        found = check(arguments.dataset, sheet, report)
    for problem in found.problems[:50]:
        print(problem, file=sys.stderr)
    print(
        f"{found.scenes} scenes, {found.images} images, {found.instances} fruit in view: "
        f"{len(found.problems)} problems.\nWorst mask IoU {found.mask_iou:.4f}, "
        f"worst depth error {found.depth_error_mm:.3f} mm. Contact sheet: {sheet}"
    )
    return int(bool(found.problems))


def export(arguments: Namespace) -> None:
    from .pipeline.export import export

    with progress_bar("Scenes") as report:
        export(arguments.dataset, arguments.format, arguments.out, report)
    print(f"Wrote {arguments.format.upper()} to {arguments.out}.")


def train(arguments: Namespace) -> None:
    from .pipeline.train import train

    keys = ("minutes", "steps", "backbone", "side", "batch_size", "learning_rate", "seed")
    with progress_bar("Training") as report:
        figures = train(
            arguments.datasets,
            arguments.out,
            arguments.method,
            pretrained=not arguments.no_pretrained,
            categories=arguments.category,
            report=report,
            **{key: getattr(arguments, key) for key in keys},
        )
    print("\n".join(f"{name}: {value:.6g}" for name, value in figures.items()))
    print(f"The model is in {arguments.out}.")


def predict(arguments: Namespace) -> int:
    from .formats.cameras import TYPICAL_FOCAL_MM
    from .formats.files import read_document
    from .pipeline.predict import predict

    if arguments.box and arguments.boxes:
        raise PlantPoseError("Give --box or --boxes, not both.")
    boxes = arguments.box
    if arguments.boxes:
        boxes = read_document(arguments.boxes, dict[str, list[tuple[float, float, float, float]]])
    options = {key: getattr(arguments, key) for key in ("camera", "model", "detector", "min_score")}
    with progress_bar("Photos") as report:
        outcome = predict(arguments.inputs, arguments.out, boxes=boxes, report=report, **options)
    for failure in outcome.failures:
        print(f"plantpose: skipped: {failure}", file=sys.stderr)
    found = sum(len(image.fruit) for image in outcome.images)
    print(f"Found {found} fruit in {len(outcome.images)} images. See {arguments.out / 'overlays'}.")
    if not arguments.camera:
        print(
            "Distances are approximate: without --camera, the focal length is the EXIF one "
            f"or a typical {TYPICAL_FOCAL_MM:g} mm."
        )
    return int(bool(outcome.failures))
