"""BOP's figures equal those of its toolkit.

The expected values are what thodan/bop_toolkit (commit cea62d6) gave for the same files, by way of
benchmarks/bop.py, and by its `pose_error` for the single pose.
"""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from conftest import shared
from scipy.spatial import ConvexHull

from plantpose_addon.core.estimation.estimate import Estimate
from plantpose_addon.core.estimation.mask import Mask
from plantpose_addon.core.evaluation.bop_errors import BopModel
from plantpose_addon.core.evaluation.bop_recall import recalls
from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.geometry.mesh import Mesh, joined
from plantpose_addon.core.geometry.raster import depth_image
from plantpose_addon.core.geometry.transforms import from_Rt, rotation_about
from plantpose_addon.core.shape.symmetry import Symmetry
from plantpose_addon.formats.categories import save_category
from plantpose_addon.formats.files import FORMAT_VERSION, json_bytes, write_file
from plantpose_addon.formats.imaging.images import png_bytes
from plantpose_addon.formats.meshes import ply_bytes, read_mesh
from plantpose_addon.formats.results import predictions
from plantpose_addon.formats.results.method_results import read_results
from plantpose_addon.pipeline.evaluate import evaluate

CAMERA = Camera(fx=400.0, fy=410.0, cx=161.0, cy=118.0, width=320, height=240)
IMAGES = 5
# Each object's number and its position in metres. The cones are close enough to be confused.
LAYOUT = [(1, (-0.1, 0, 0.5)), (2, (0.06, 0, 0.5)), (2, (0.08, 0.02, 0.55)), (3, (0, -0.08, 0.45))]
HALF_TURN = from_Rt(rotation_about([0, 0, np.pi]))
SYMMETRIES = {
    1: {},
    2: {"symmetries_continuous": [{"axis": [0, 0, 1], "offset": [0, 0, 0]}]},
    3: {"symmetries_discrete": [HALF_TURN.ravel()]},
}
TOOLKIT_FIGURES = {
    "ar_mssd": 0.710526,
    "ar_mspd": 0.631579,
    "ar_vsd": 0.416842,
    "bop_ar": 0.586316,
    "add_auc": 0.479007,
    "adds_auc": 0.850570,
}


def hull(points):
    faces = ConvexHull(points).simplices
    first, second, third = points[faces.T]
    outwards = np.sum(np.cross(second - first, third - first) * (first - points.mean(0)), axis=1)
    return Mesh(points, faces).turned(outwards < 0)


def models():
    """A lopsided wedge, a cut cone with an open side, and a box."""
    corners = np.array(np.meshgrid([-1, 1], [-1, 1], [-1, 1])).reshape(3, -1).T
    wedge = corners[:7] * (0.05, 0.02, 0.03)
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    ring = np.column_stack([np.cos(angles), np.sin(angles), np.ones(24)])
    cone = hull(np.concatenate([ring * (0.035, 0.035, -0.03), ring * (0.02, 0.02, 0.03)]))
    faces = cone.faces[cone.vertices[cone.faces][..., 2].max(axis=1) > 0]
    return {1: hull(wedge), 2: Mesh(cone.vertices, faces), 3: hull(corners * (0.04, 0.02, 0.01))}


def write_benchmark(root):
    """A BOP dataset with an occluder, holes in its depth and a hidden object, and results."""
    rng = np.random.default_rng(5)
    meshes = models()
    scene = root / "test/000001"
    poses = {}
    infos = {}
    lines = ["scene_id,im_id,obj_id,score,R,t,time"]
    for image in range(IMAGES):
        objects = [(n, from_Rt(rotation_about(rng.normal(0, 2, 3)), t)) for n, t in LAYOUT]
        depth = depth_image(joined([meshes[n].moved(T) for n, T in objects]), CAMERA).clip(max=0.7)
        depth[:, 60:80] = 0.3
        depth[110:116] = 0
        write_file(scene / f"depth/{image:06d}.png", png_bytes((1e4 * depth).astype(np.uint16)))
        poses[image] = [
            {"obj_id": n, "cam_R_m2c": T[:3, :3].ravel(), "cam_t_m2c": 1000 * T[:3, 3]}
            for n, T in objects
        ]
        infos[image] = [{"visib_fract": share} for share in (0.7, 1, 0.6 if image else 0.05, 1)]
        # The first cone has a second estimate, and one wedge has none.
        for number, T in [*objects[image == 1 :], objects[1]]:
            turn = {1: np.eye(4), 2: from_Rt(rotation_about([0, 0, image])), 3: HALF_TURN}[number]
            error = from_Rt(rotation_about(rng.normal(0, 0.1, 3)), rng.normal(0, 0.005, 3))
            estimated = T @ turn @ error
            R = " ".join(map(str, estimated[:3, :3].ravel()))
            t = " ".join(map(str, 1000 * estimated[:3, 3]))
            lines.append(f"1,{image},{number},{rng.uniform()},{R},{t},-1")

    cameras = {image: {"cam_K": CAMERA.K.ravel(), "depth_scale": 0.1} for image in range(IMAGES)}
    write_file(scene / "scene_camera.json", json_bytes(cameras))
    write_file(scene / "scene_gt.json", json_bytes(poses))
    write_file(scene / "scene_gt_info.json", json_bytes(infos))
    write_file(root / "camera.json", json_bytes(CAMERA))
    info = {n: {"diameter": 1000 * mesh.diameter(), **SYMMETRIES[n]} for n, mesh in meshes.items()}
    write_file(root / "models/models_info.json", json_bytes(info))
    for number, mesh in meshes.items():
        write_file(root / f"models/obj_{number:06d}.ply", ply_bytes(mesh.scaled(1000)))
    write_file(root / "results.csv", "\n".join(lines).encode())
    return root


@pytest.fixture
def benchmark_set(tmp_path):
    return write_benchmark(tmp_path / "set")


def score(root):
    (summary,) = evaluate(root / "results.csv", root, root.parent / "out")["methods"].values()
    return summary


def test_the_recalls_and_areas_are_the_toolkits(benchmark_set):
    summary = score(benchmark_set)
    figures = {key: summary[key]["value"] for key in TOOLKIT_FIGURES}
    assert figures == pytest.approx(TOOLKIT_FIGURES, rel=1e-3)
    assert summary["bop_ar"].keys() == summary["recall_5deg_2cm"].keys()
    assert summary["bop_ar"]["count"] == IMAGES * len(LAYOUT) - 1


def test_a_kind_that_is_never_named_is_missed(benchmark_set):
    before = score(benchmark_set)
    path = benchmark_set / "results.csv"
    lines = path.read_text().splitlines()
    path.write_text("\n".join(line for line in lines if line.split(",")[2] != "3"))
    summary = score(benchmark_set)

    assert summary["objects"] == before["objects"]
    assert summary["missed"] == before["missed"] + IMAGES
    assert summary["kinds"]["obj_000003"]["bop_ar"]["value"] == 0
    assert summary["kinds"]["obj_000002"]["bop_ar"] == before["kinds"]["obj_000002"]["bop_ar"]
    assert any("never names obj_000003" in note for note in summary["notes"])


def test_without_depth_there_is_no_average_recall(benchmark_set):
    for path in benchmark_set.glob("test/*/depth/*"):
        path.unlink()
    summary = score(benchmark_set)
    assert "bop_ar" not in summary and "ar_vsd" not in summary
    assert summary["ar_mssd"]["value"] == pytest.approx(TOOLKIT_FIGURES["ar_mssd"], rel=1e-5)
    assert any("no depth" in note for note in summary["notes"])


def test_each_threshold_has_its_own_matching():
    """Only under the looser threshold does the first estimate take the second one's object."""
    errors = np.array([[3.0, 9.0], [1.0, 4.0]])[..., None]
    assert recalls(errors, np.array([2.0, 5.0])).tolist() == [1, 0.5]
    assert recalls(errors, np.array([1.0])).tolist() == [0, 0]


def test_a_real_scans_errors_are_the_toolkits():
    mesh = read_mesh(shared("field/clutter-bop/models/obj_000006.ply")).scaled(1e-3)
    model = BopModel(mesh, Symmetry())
    T = from_Rt(t=(0, 0, 0.6))
    estimated = from_Rt(rotation_about([0, 0, 0.2]), (0.003, -0.004, 0.61))
    lengths_mm = [1000 * error(T, estimated) for error in (model.add, model.adds, model.mssd)]
    assert lengths_mm == pytest.approx([15.565092, 7.708822, 25.943436], rel=1e-5)
    assert model.mspd(T, estimated, CAMERA) == pytest.approx(15.764788, rel=1e-5)


def test_an_images_predictions_take_a_few_kilobytes(banana, tmp_path):
    """Its mask alone would take 40 kB unpacked."""
    mask = Mask.from_window(np.ones((200, 200), bool), x=9, y=9, photo_size=CAMERA.size)
    offsets = np.zeros((banana.space.lattice.count, 3))
    estimate = replace(Estimate(banana, from_Rt(t=(0, 0, 0.5)), offsets), mask=mask)
    fruit = [predictions.fruit_record(estimate, CAMERA, "")]
    save_category(banana, tmp_path / "categories/0")

    def bytes_held(count):
        images = [
            predictions.ImageRecord("a", f"{n}.png", None, "", CAMERA, "given", False, 0, fruit)
            for n in range(count)
        ]
        document = predictions.Predictions(FORMAT_VERSION, "dense", "", ["banana"], images)
        predictions.write_predictions(tmp_path, document)
        tracemalloc.start()
        results = read_results(tmp_path)
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert [item.mask.area for (item,) in results.images.values()] == [mask.area] * count
        return held

    few = bytes_held(10)
    assert (bytes_held(60) - few) / 50 < 8000
