"""The subcommands: each calls one job, shows its progress and says what came of it."""

import re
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
        if progress.notice:
            tqdm.write(progress.notice, sys.stderr)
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


def _given(arguments: Namespace, names: str) -> dict[str, Any]:
    """The named arguments that have a value, so that the job's own defaults serve for the rest."""
    return {
        name: value for name in names.split() if (value := getattr(arguments, name)) is not None
    }


def demo(arguments: Namespace) -> None:
    from .pipeline.demo import demo

    with progress_bar("Rendering") as report:
        sheet = demo(arguments.out, report)
    print(f"Rendered 4 scenes, which {sheet} shows with their labels, and predicted on them.")
    print(
        f"Open {sheet.with_name('report.html')} in a browser, or demo.blend beside it in Blender."
    )


def category(arguments: Namespace) -> None:
    _import(arguments, arguments.mesh, arguments.out, arguments.name)


def _import(arguments: Namespace, mesh: Path, out: Path, name: str | None = None) -> Any:
    from .pipeline.categories import import_category

    options = _given(arguments, "units length_mm skin lattice")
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
    options = _given(arguments, "views seed camera crops engine workers ray")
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

    options = _given(
        arguments, "minutes steps backbone side batch_size learning_rate seed start_from sketches"
    )
    with progress_bar("Training") as report:
        figures = train(
            arguments.datasets,
            arguments.out,
            arguments.method,
            pretrained=not arguments.no_pretrained,
            categories=arguments.category,
            report=report,
            **options,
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
    options = _given(
        arguments,
        "camera model detector min_score depth depth_scale refine length_mm table views grasps",
    )
    with progress_bar("Photos") as report:
        outcome = predict(arguments.inputs, arguments.out, boxes=boxes, report=report, **options)
    for failure in outcome.failures:
        print(f"plantpose: skipped: {failure}", file=sys.stderr)
    found = sum(len(image.fruit) for image in outcome.images)
    print(f"Found {found} fruit in {len(outcome.images)} images. See {arguments.out / 'overlays'}.")
    for image in outcome.images:
        for fruit in (fruit for fruit in image.fruit if fruit.note):
            print(f"{fruit.mesh}: {fruit.note}", file=sys.stderr)
    if any(image.distance_is_approximate for image in outcome.images):
        print(
            "Distances are approximate: without --camera, the focal length is the EXIF one "
            f"or a typical {TYPICAL_FOCAL_MM:g} mm."
        )
    return int(bool(outcome.failures))


@contextmanager
def _one_category(arguments: Namespace) -> Iterator[Any]:
    from .formats.categories import load_category
    from .pipeline.categories import import_category

    if sum(map(bool, (arguments.preset, arguments.category, arguments.mesh))) != 1:
        raise PlantPoseError("Say which fruit it is, with one of --preset, --category and --mesh.")
    with tempfile.TemporaryDirectory(prefix="plantpose-") as scratch:
        if arguments.mesh:
            size = {"units": arguments.mesh_units, "length_mm": arguments.mesh_length_mm}
            try:
                kind = import_category(arguments.mesh, scratch, **size)
            except PlantPoseError as error:
                raise PlantPoseError(
                    re.sub(r"--(units|length)", r"--mesh-\1", str(error))
                ) from error
            yield kind
        else:
            yield load_category(arguments.preset or arguments.category)


def align(arguments: Namespace) -> int:
    from .pipeline.align import align

    with _one_category(arguments) as kind:
        found = align(
            arguments.scan, kind, arguments.out, **_given(arguments, "mode units length_mm")
        )
    print(f"{found.summary()} See {arguments.out / 'fitted.ply'}.")
    if not found.size_is_known:
        print(
            f"The scan's unit is unknown, so it got the {kind.name}'s size. "
            "See --units and --length-mm."
        )
    return int(found.verdict == "poor")


def learn(arguments: Namespace) -> int:
    from .pipeline.align import learn

    with _one_category(arguments) as kind, progress_bar("Scans") as report:
        learnt = learn(arguments.scans, kind, arguments.out, report)
    for text in learnt.skipped:
        print(f"plantpose: skipped: {text}", file=sys.stderr)
    print(f"{learnt.summary()}\nThe category is in {arguments.out}.")
    return int(bool(learnt.skipped))


def evaluate(arguments: Namespace) -> None:
    from .formats import tables
    from .pipeline.evaluate import REPORT, evaluate

    pairs = [text.partition("=") for text in arguments.object]
    if not all(number.isdecimal() and name for number, _, name in pairs):
        raise PlantPoseError("--object takes an object's number and its category, as in 10=banana.")
    options = _given(arguments, "camera dope_units refine")
    options["objects"] = {int(number): name for number, _, name in pairs}
    with progress_bar("Frames") as report:
        metrics = evaluate(
            arguments.predictions, arguments.truth, arguments.out, report=report, **options
        )
    rows = tables.side_by_side(metrics["methods"])[:13]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )
    print("\n".join([*tables.notes(metrics), f"Open {arguments.out / REPORT} for the rest."]))


def inpaint(arguments: Namespace) -> None:
    from .pipeline.inpaint import inpaint, summary

    options = _given(arguments, "model controlnet prompts steps fast attempts keep_drifted seed")
    options |= _given(arguments, "batch_size precision low_memory ray")
    with progress_bar("Scenes") as report:
        counts = inpaint(arguments.dataset, arguments.out, report=report, **options)
    print(f"{summary(counts)}\nThe new dataset is {arguments.out}.")


def pick(arguments: Namespace) -> None:
    from .pipeline.pick import pick

    options = _given(arguments, "seed model detector arm flange pose_error_mm scenes")
    with _one_category(arguments) as kind, progress_bar("Trials") as report:
        result = pick(kind, arguments.trials, arguments.out, report=report, **options)
    print(f"{result.summary()} Open {arguments.out / 'report.html'}.")
