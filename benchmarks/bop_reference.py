"""The BOP toolkit's figures for a results file, printed as JSON. `bop.py` runs this.

    TOOLKIT_PYTHON benchmarks/bop_reference.py TOOLKIT DATASET SPLIT RESULTS.csv

The toolkit's scripts know only the benchmark's own datasets, so this calls the library that they
call. The targets are the objects with a model that are at least 10 % visible. `seconds` is the CPU
time of reading and of VSD, MSSD and MSPD with their matching. ADD and ADD-S are timed apart.
"""

import json
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

toolkit, dataset, split, results = map(Path, sys.argv[1:])
sys.path.insert(0, str(toolkit))

from bop_toolkit_lib import inout, misc, pose_error, pose_matching  # noqa: E402
from bop_toolkit_lib.rendering import renderer  # noqa: E402

STEPS = np.arange(0.05, 0.51, 0.05)
VISIBILITY_TOLERANCE_MM = 15
AUC_LIMIT_MM = 100


def load_models():
    info_file = dataset / "models/models_info.json"
    infos = inout.load_json(info_file, keys_to_int=True) if info_file.exists() else {}
    models = {}
    for path in sorted(dataset.glob("models/obj_*.ply")):
        number = int(path.stem[4:])
        points = inout.load_ply(path)["pts"]
        info = infos[number] if infos else {"diameter": diameter_of(points)}
        symmetries = misc.get_symmetry_transformations(info, 0.01)
        models[number] = (path, points, info["diameter"], symmetries)
    return models


def diameter_of(points):
    """On the hull only, so that a dataset without `models_info.json` costs the toolkit no time."""
    from scipy.spatial import ConvexHull
    from scipy.spatial.distance import pdist

    return pdist(points[ConvexHull(points).vertices]).max()


def images():
    """Each image's ids, camera matrix, width, depth in millimetres or None, and its targets."""
    for scene in sorted((dataset / split).iterdir()):
        cameras = {}
        if (scene / "scene_camera.json").exists():
            cameras = inout.load_scene_camera(scene / "scene_camera.json")
        infos = {}
        if (scene / "scene_gt_info.json").exists():
            infos = inout.load_json(scene / "scene_gt_info.json", keys_to_int=True)
        for image, objects in inout.load_scene_gt(scene / "scene_gt.json").items():
            if infos:
                pairs = zip(objects, infos[image], strict=True)
                objects = [true for true, info in pairs if info["visib_fract"] >= 0.1]
            ids = int(scene.name), image
            if cameras:
                depth = inout.load_depth(scene / f"depth/{image:06d}.png")
                depth *= cameras[image]["depth_scale"]
                yield ids, cameras[image]["cam_K"], depth.shape[1], depth, objects
            else:
                camera = inout.load_cam_params(dataset / "camera.json")
                yield ids, camera["K"], camera["im_size"][0], None, objects


def matches(estimates, errors, threshold):
    """The toolkit's matches, from the errors of each estimate against each target."""
    records = [
        {
            "est_id": index,
            "score": estimate["score"],
            "errors": {target: [error] for target, error in enumerate(own)},
            "gt_visib_fracts": dict.fromkeys(range(len(own)), 1),
        }
        for index, (estimate, own) in enumerate(zip(estimates, errors, strict=True))
    ]
    return pose_matching.match_poses(records, [threshold])


def recalled(estimates, errors, thresholds):
    return np.mean([len(matches(estimates, errors, threshold)) for threshold in thresholds])


def main():
    began = time.process_time()
    models = load_models()
    by_target = defaultdict(list)
    for estimate in inout.load_bop_results(results):
        by_target[estimate["scene_id"], estimate["im_id"], estimate["obj_id"]].append(estimate)

    sums = defaultdict(float)
    count = 0
    add_seconds = 0.0
    drawer = None
    for ids, K, width, depth, objects in images():
        if drawer is None and depth is not None:
            drawer = renderer.create_renderer(*depth.shape[::-1], "vispy", mode="depth")
            for number, (path, *_) in models.items():
                drawer.add_object(number, str(path))
        for number in {true["obj_id"] for true in objects} & models.keys():
            _, points, diameter, symmetries = models[number]
            targets = [true for true in objects if true["obj_id"] == number]
            count += len(targets)
            estimates = sorted(by_target[*ids, number], key=lambda item: -item["score"])
            estimates = estimates[: len(targets)]
            pairs = [
                [(item["R"], item["t"], true["cam_R_m2c"], true["cam_t_m2c"]) for true in targets]
                for item in estimates
            ]
            if not pairs:
                continue

            def table(error, *arguments, pairs=pairs):
                return np.array([[error(*pair, *arguments) for pair in row] for row in pairs])

            mssd = table(pose_error.mssd, points, symmetries) / diameter
            sums["ar_mssd"] += recalled(estimates, mssd, STEPS)
            mspd = table(pose_error.mspd, K, points, symmetries) * 640 / width
            sums["ar_mspd"] += recalled(estimates, mspd, 100 * STEPS)
            if depth is not None:
                options = VISIBILITY_TOLERANCE_MM, STEPS, True, diameter, drawer, number
                vsd = np.moveaxis(table(pose_error.vsd, depth, K, *options), 2, 0)
                sums["ar_vsd"] += np.mean([recalled(estimates, own, STEPS) for own in vsd])

            add_began = time.process_time()
            for key, error in (("add_auc", pose_error.add), ("adds_auc", pose_error.adi)):
                for match in matches(estimates, table(error, points), AUC_LIMIT_MM):
                    sums[key] += 1 - match["error"][0] / AUC_LIMIT_MM
            add_seconds += time.process_time() - add_began

    figures = {key: total / count for key, total in sums.items()}
    if "ar_vsd" in figures:
        figures["bop_ar"] = np.mean([figures[f"ar_{key}"] for key in ("vsd", "mssd", "mspd")])
    seconds = time.process_time() - began - add_seconds
    print(json.dumps({"figures": figures, "seconds": seconds, "add_seconds": add_seconds}))


if __name__ == "__main__":
    main()
