"""BOP's figures and their CPU time, side by side with the BOP toolkit's.

    python benchmarks/bop.py TOOLKIT TOOLKIT_PYTHON DATASET [--results CSV] [--repeat 1]

`TOOLKIT` is a checkout of thodan/bop_toolkit, and `TOOLKIT_PYTHON` has what it needs. Without a
GPU it renders through Mesa's EGL. Without `--results`, the true poses are disturbed by amounts
that span BOP's thresholds, and `--repeat` scores each scene so many times with other errors.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np

from plantpose_addon.core.evaluation.bop_errors import BopModel
from plantpose_addon.core.geometry.pnp import perturb_pose
from plantpose_addon.core.threads import one_thread
from plantpose_addon.formats.ground_truth.truth import open_ground_truth
from plantpose_addon.formats.results.bop_results import read_bop_results
from plantpose_addon.formats.results.scores import BopPose
from plantpose_addon.pipeline.evaluate import evaluate
from plantpose_addon.pipeline.evaluate.bop_scoring import BopFrame

REFERENCE = Path(__file__).with_name("bop_reference.py")
HEADLESS = {"EGL_PLATFORM": "surfaceless", "PYOPENGL_PLATFORM": "egl", "OMP_NUM_THREADS": "1"}
# The largest noise: of the rotation in radians, and then of the position in metres.
POSE_SIGMAS = np.array([0.3, 0.3, 0.3, 0.008, 0.008, 0.025])
MISSED_SHARE = 0.05


def repeated(dataset, split, folder, repeat):
    """A dataset of links, with each scene so many times."""
    (folder / split).mkdir(parents=True)
    for path in dataset.iterdir():
        if path.name != split:
            (folder / path.name).symlink_to(path.absolute())
    scenes = sorted((dataset / split).iterdir())
    for number, scene in enumerate(scenes * repeat):
        (folder / split / f"{number:06d}").symlink_to(scene.absolute())
    return folder


def write_disturbed(dataset, path):
    rng = np.random.default_rng(0)
    lines = ["scene_id,im_id,obj_id,score,R,t,time"]
    for frame in open_ground_truth(dataset).frames:
        for true in frame.objects:
            if rng.uniform() > MISSED_SHARE:
                T = perturb_pose(true.T_camera_model, rng.uniform() * rng.normal(0, POSE_SIGMAS))
                R = " ".join(map(str, T[:3, :3].ravel()))
                t = " ".join(map(str, 1000 * T[:3, 3]))
                cells = [*frame.ids, true.model.number, rng.uniform(), R, t, -1]
                lines.append(",".join(map(str, cells)))
    path.write_text("\n".join(lines))
    return path


def timed(owner, name, seconds):
    """Make a method add its CPU time to `seconds[name]`."""
    method = getattr(owner, name)

    def timing(*arguments):
        began = time.process_time()
        result = method(*arguments)
        seconds[name] += time.process_time() - began
        return result

    setattr(owner, name, timing)


def time_average_recall(results, dataset):
    """Our CPU seconds for the toolkit's work: reading, and VSD, MSSD and MSPD with the matching."""
    left_out = Counter()
    timed(BopModel, "add", left_out)
    timed(BopModel, "adds", left_out)
    began = time.process_time()
    estimates = read_bop_results(results)
    model_of = cache(
        lambda model: model.mesh() and BopModel(model.mesh(), model.symmetry, model.diameter)
    )
    for index, frame in enumerate(open_ground_truth(dataset).frames):
        poses = [
            BopPose(index, 0, item.category.label, item.score, item.T_camera_fruit[:3].ravel())
            for item in estimates.get(frame.ids, [])
        ]
        BopFrame(frame, model_of).scores(poses)
    return time.process_time() - began - left_out.total()


@one_thread
def compare(arguments, folder):
    dataset = arguments.dataset
    split = "test" if (dataset / "test").is_dir() else "train_pbr"
    results = arguments.results
    if results is None:
        dataset = repeated(dataset, split, folder / "dataset", arguments.repeat)
        results = write_disturbed(dataset, folder / "disturbed.csv")

    stages = {}
    began = time.process_time()
    metrics = evaluate(
        results,
        dataset,
        folder / "out",
        report=lambda progress: stages.setdefault(progress.stage, time.process_time() - began),
    )
    seconds = time.process_time() - began
    (ours,) = metrics["methods"].values()

    command = [arguments.python, REFERENCE, arguments.toolkit, dataset, split, results]
    output = subprocess.run(command, env=os.environ | HEADLESS, stdout=subprocess.PIPE, check=True)
    theirs = json.loads(output.stdout.splitlines()[-1])
    print(f"{ours['ar_mssd']['count']:,} targets")
    for key, value in theirs["figures"].items():
        print(f"{key:9} ours {ours[key]['value']:.6f}, the toolkit's {value:.6f}")
    print(
        f"Ours: {time_average_recall(results, dataset):.1f} s for the average recall, "
        f"{stages['Drawing']:.1f} s for all our figures, and {seconds:.1f} s with the report"
    )
    print(
        f"The toolkit: {theirs['seconds']:.1f} s for the average recall, "
        f"and {theirs['add_seconds']:.1f} s more for ADD and ADD-S"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("toolkit", type=Path)
    parser.add_argument("python", type=Path)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--results", type=Path)
    parser.add_argument("--repeat", type=int, default=1)
    with tempfile.TemporaryDirectory() as folder:
        compare(parser.parse_args(), Path(folder))


if __name__ == "__main__":
    main()
