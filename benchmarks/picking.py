"""Simulated picks of real scans, and in the paper's setting. DATA is the folder of real test data.

    python benchmarks/picking.py single DATA --out DIR [--arm FILE] [--trials N] [--seed N]
    python benchmarks/picking.py bin DATA --out DIR [--arm FILE] [--trials N] [--seed N]
    python benchmarks/picking.py paper DATA --out DIR [--model DIR] [--trials N] [--seed N]

`single` and `bin` pick the scans with the default gripper. `paper` picks the presets' random shapes
with the paper's gripper. Runs in one DIR share their scenes, and a run that was stopped goes on.
"""

import argparse
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from plantpose_addon.pipeline.categories import import_category
from plantpose_addon.pipeline.pick import pick

SCANS = {
    "apple": {
        "ycb-google16k/apple/textured.obj": {},
        "polyhaven-apple/food_apple_01_4k.gltf": {},
    },
    "lime": {"polyhaven-lime/food_lime_01_4k.gltf": {}},
    "banana": {
        "ycb-google16k/banana/textured.obj": {},
        "andrewsink-banana/Banana_Scan_2.stl": {"skin": "banana"},
        "sketchfab-fredfroehlich-banana/scene.gltf": {"skin": "banana", "length_mm": 190},
    },
}
# A fruit is at most about 250 pixels long in a photo.
TEXTURE_PX = 512


def scan_categories(data, out, kind):
    """The folders of a kind's scans, which are imported once."""
    folders = []
    for path, options in SCANS[kind].items():
        folder = out / "scans" / f"{kind}-{Path(path).parts[0]}"
        if not folder.exists():
            import_scan(data / "scans" / path, folder, name=kind, **options)
        folders.append(folder)
    return folders


def import_scan(path, folder, **options):
    """Import a copy of a scan with small textures, since each render loads them again."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(path.parent, Path(scratch, "scan"), copy_function=shutil.copyfile)
        for file in [*copy.rglob("*.jpg"), *copy.rglob("*.png")]:
            with Image.open(file) as image:
                image.thumbnail((TEXTURE_PX, TEXTURE_PX))
                image.save(file, quality=95)
        import_category(copy / path.name, folder, **options)


def measure(arguments, kind):
    is_paper = arguments.recipe == "paper"
    scenes = f"{arguments.recipe}-{kind}-{arguments.seed}"
    variant = "-".join(Path(each).stem for each in (arguments.arm, arguments.model) if each)
    picks = pick(
        kind,
        arguments.trials,
        arguments.out / f"{scenes}-{variant or 'default'}",
        recipe=arguments.recipe,
        scans=() if is_paper else scan_categories(arguments.data, arguments.out, kind),
        seed=arguments.seed,
        model=arguments.model,
        arm=arguments.arm,
        gripper="wsg-32" if is_paper else "wsg-50",
        scenes=arguments.out / "scenes" / scenes,
    )
    outcomes = picks.outcomes
    visible = np.median([each.visible_share for each in outcomes])
    print(
        f"{kind}: {picks.successes} of {len(outcomes)}, {picks.first_try_successes} at the first "
        f"try, {picks.seconds_per_pick:.2f} s a fruit, a median of {visible:.0%} in view at first"
    )
    for cause, count in Counter(each.cause for each in outcomes if not each.success).items():
        print(f"  {count} {cause}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", choices=["single", "bin", "paper"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--kinds", nargs="+", choices=list(SCANS))
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=6)
    parser.add_argument("--arm", type=Path)
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    # The paper had no bananas, which are thinner than its gripper closes.
    kinds = ["apple", "lime"] if arguments.recipe == "paper" else list(SCANS)
    for kind in arguments.kinds or kinds:
        measure(arguments, kind)


if __name__ == "__main__":
    main()
