"""Aligning real scans, beside Open3D. DATA is the folder of real test data.

    python benchmarks/alignment.py starts DATA [--trials 50] [--open3d]
    python benchmarks/alignment.py surfaces DATA
    python benchmarks/alignment.py snap DATA [--trials 10]

`starts` turns and moves each banana at random, whole and as one view of it sees it. A result is
right if its end and side are those of the true frame: within 90° about each axis. The true frame
comes from the scan's own outline, with no ICP. Needs `pip install open3d`.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from plantpose_addon.core.alignment.aligner import Aligner
from plantpose_addon.core.alignment.depth_icp import snap
from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.geometry.mesh import Mesh
from plantpose_addon.core.geometry.pointcloud import sample_surface
from plantpose_addon.core.geometry.raster import depth_image
from plantpose_addon.core.geometry.transforms import (
    from_Rt,
    invert,
    random_rotation,
    rotation_about,
    rotation_angle,
    unit,
)
from plantpose_addon.core.shape.canonical_frame import canonical_rotation
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.ground_truth.poses import read_pose, read_ycb_camera
from plantpose_addon.formats.imaging.images import read_values
from plantpose_addon.formats.meshes import read_mesh

BANANAS = {
    "ycb": "ycb-google16k/banana/textured.obj",
    "sink": "andrewsink-banana/Banana_Scan_2.stl",
    "froehlich": "sketchfab-fredfroehlich-banana/scene.gltf",
    "daniel": "sketchfab-daniel132-banana/scene.gltf",
}
OTHERS = {
    **{
        f"ycb {n}": f"ycb-google16k/{n}/textured.obj"
        for n in ("apple", "lemon", "pear", "strawberry")
    },
    "polyhaven apple": "polyhaven-apple/food_apple_01_4k.gltf",
    "polyhaven lime": "polyhaven-lime/food_lime_01_4k.gltf",
}


def timed(function, *arguments):
    began = time.perf_counter()
    return function(*arguments), time.perf_counter() - began


def in_true_frame(path, category):
    scan = read_mesh(path)
    scan = scan.scaled(Aligner(scan, category).metres_per_unit)
    scan = scan.moved(canonical_rotation(scan))
    return scan.moved(from_Rt(t=-scan.bounds.mean(axis=0)))


def one_view(scan, rng):
    """The points that a depth camera sees, with 0.3 mm of noise, and that view's pose."""
    camera, T = Camera.centred(500.0, 400, 400), from_Rt(random_rotation(rng), [0, 0, 0.45])
    points = camera.cloud(np.nan_to_num(depth_image(scan.moved(T), camera), posinf=0))
    return Mesh(points + rng.normal(0, 0.0003, points.shape), np.zeros((0, 3), int)), T


def ours(scan, category):
    return Aligner(scan, category, 1.0).finish("rigid").T


def open3d_cloud(mesh, voxel=0.004):
    import open3d

    points = (
        sample_surface(mesh, 10000, np.random.default_rng(0)).points
        if len(mesh.faces)
        else mesh.vertices
    )
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
    cloud = cloud.voxel_down_sample(voxel)
    cloud.estimate_normals(open3d.geometry.KDTreeSearchParamHybrid(2 * voxel, 30))
    return cloud


def open3d_icp(scan, category):
    from open3d.pipelines import registration

    source, target = open3d_cloud(scan), open3d_cloud(category.mesh)
    start = from_Rt(t=target.get_center() - source.get_center())
    return invert(registration.registration_icp(source, target, 0.05, start).transformation)


def open3d_global(scan, category, voxel=0.004):
    """The pipeline of Open3D's tutorial on global registration, with its settings."""
    from open3d.geometry import KDTreeSearchParamHybrid
    from open3d.pipelines import registration as r

    clouds = open3d_cloud(scan), open3d_cloud(category.mesh)
    features = [r.compute_fpfh_feature(c, KDTreeSearchParamHybrid(5 * voxel, 100)) for c in clouds]
    checks = [
        r.CorrespondenceCheckerBasedOnEdgeLength(0.9),
        r.CorrespondenceCheckerBasedOnDistance(1.5 * voxel),
    ]
    rough = r.registration_ransac_based_on_feature_matching(
        *clouds, *features, True, 1.5 * voxel, r.TransformationEstimationPointToPoint(False), 3,
        checks, r.RANSACConvergenceCriteria(100000, 0.999),
    )  # fmt: skip
    method = r.TransformationEstimationPointToPlane()
    return invert(
        r.registration_icp(*clouds, 3 * voxel, rough.transformation, method).transformation
    )


def starts(arguments):
    banana = load_category("banana")
    methods = [ours, open3d_icp, open3d_global] if arguments.open3d else [ours]
    scans = {n: in_true_frame(arguments.data / "scans" / p, banana) for n, p in BANANAS.items()}
    for kind in ("whole", "one-sided"):
        for method in methods:
            rng, right, seconds = np.random.default_rng(arguments.seed), {}, []
            for name, scan in scans.items():
                for _ in range(arguments.trials):
                    source, T = (scan, np.eye(4)) if kind == "whole" else one_view(scan, rng)
                    start = from_Rt(random_rotation(rng), rng.uniform(-1, 1, 3))
                    if kind == "whole":
                        source = Mesh(source.vertices, rng.permutation(source.faces))
                    found, took = timed(method, source.moved(start), banana)
                    error = invert(start @ T) @ found
                    right.setdefault(name, []).append(error[0, 0] > 0 and error[1, 1] > 0)
                    seconds.append(took)
            shares = {name: f"{np.mean(each):.0%}" for name, each in right.items()}
            total = np.mean(list(right.values()))
            print(f"{kind}, {method.__name__}: {total:.1%} in {np.median(seconds):.2f} s", shares)


def mean_distance(a, b):
    """From a's surface to b's triangles, exactly, by Open3D."""
    import open3d

    scene = open3d.t.geometry.RaycastingScene()
    scene.add_triangles(b.vertices.astype(np.float32), b.faces.astype(np.uint32))
    points = sample_surface(a, 20000, np.random.default_rng(1)).points.astype(np.float32)
    return scene.compute_distance(points).numpy().mean()


def surfaces(arguments):
    import trimesh

    for name, path in (BANANAS | OTHERS).items():
        scan = read_mesh(arguments.data / "scans" / path)
        category = load_category("banana" if name in BANANAS else name.split()[1])
        found, took = timed(lambda s, c: Aligner(s, c).finish(), scan, category)
        pair = found.in_fruit_frame(scan), found.shape()
        gaps = [1000 * mean_distance(*order) for order in (pair, pair[::-1])]
        print(f"{name}: {gaps[0]:.2f} and {gaps[1]:.2f} mm in {took:.2f} s. {found.summary()}")
    large = read_mesh(arguments.data / "scans" / BANANAS["ycb"])
    for _ in range(3):
        large = Mesh(*trimesh.remesh.subdivide(large.vertices, large.faces))
    took = timed(lambda: Aligner(large, load_category("banana")).finish())[1]
    print(f"{len(large.faces):,} triangles: {took:.2f} s")


def snaps(arguments):
    folder, rng = arguments.data / "frames/ycb-video", np.random.default_rng(arguments.seed)
    scan = read_mesh(folder / "models/011_banana/textured_simple.obj")
    T_scan_centre = from_Rt(t=scan.bounds.mean(axis=0))
    for meta in sorted(folder.glob("data/*/*-meta.mat")):
        camera, truth = read_ycb_camera(meta), read_pose(meta, 10) @ T_scan_centre
        depth, rows = read_values(Path(str(meta).replace("meta.mat", "depth.png"))) / 1e4, []
        for _ in range(arguments.trials):
            turn, shift = unit(rng.normal(size=(2, 3))) * [[np.radians(20)], [0.03]]
            start = truth @ from_Rt(rotation_about(turn), shift) @ invert(T_scan_centre)
            (found, _), took = timed(snap, scan, start, camera, depth)
            error = invert(truth) @ found @ T_scan_centre
            rows.append(
                [np.degrees(rotation_angle(error)), 1000 * np.linalg.norm(error[:3, 3]), took]
            )
        middle, worst = np.median(rows, axis=0).round(2), np.max(rows, axis=0).round(2)
        print(f"{meta.name}: degrees, mm and seconds: median {middle}, worst {worst}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    measures = {"starts": starts, "surfaces": surfaces, "snap": snaps}
    parser.add_argument("measure", choices=measures)
    parser.add_argument("data", type=Path)
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--open3d", action="store_true")
    arguments = parser.parse_args()
    measures[arguments.measure](arguments)
