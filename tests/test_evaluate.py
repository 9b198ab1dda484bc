"""Metrics, the readers of other methods' results, the report and the review."""

import csv
import json
import shutil

import numpy as np
import pytest
from conftest import contents, needs, shared
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.evaluation import metrics, statistics
from plantpose_addon.core.geometry.camera import Camera
from plantpose_addon.core.geometry.raster import depth_image
from plantpose_addon.core.geometry.surface_samples import QUERIES, SurfaceSamples
from plantpose_addon.core.geometry.transforms import (
    from_Rt,
    invert,
    random_rotation,
    rotation_about,
    transform,
)
from plantpose_addon.core.shape.symmetry import Symmetry
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.dataset import Dataset
from plantpose_addon.formats.results.method_results import read_results
from plantpose_addon.pipeline.evaluate import evaluate
from plantpose_addon.pipeline.export import export

CAMERA = Camera.centred(500.0, 320, 240)
TURN, SHIFT = (
    from_Rt(rotation_about(np.radians(7) * np.array([0.6, 0, 0.8]))),
    [0.003, 0.004, 0.012],
)


@pytest.fixture(scope="module", params=["banana", "apple"])
def fruit(request):
    category = load_category(request.param)
    return category, SurfaceSamples(category.mesh)


def naive_distance(points, surface, radius):
    near = KDTree(surface.points).query(points)[1]
    gaps = points - surface.points[near]
    height = np.sum(gaps * surface.normals[near], axis=1)
    beyond = np.sqrt((np.sum(gaps**2, axis=1) - height**2).clip(0)) - radius
    return np.hypot(height, beyond.clip(0)).mean()


@given(seed=st.integers(0, 2**32))
def test_the_metrics_equal_their_definitions(fruit, seed):
    (category, proxy), rng = fruit, np.random.default_rng(seed)
    true, said = (category.instance(category.variation.sample(rng)) for _ in range(2))
    T = from_Rt(random_rotation(rng), [0.08, 0, 0.45])
    E = from_Rt(t=rng.normal(0, 0.01, 3)) @ T @ from_Rt(rotation_about(rng.normal(0, 0.4, 3)))
    symmetry = Symmetry.of(category)
    solids = metrics.SampledMesh(true.vertices, proxy), metrics.SampledMesh(said.vertices, proxy)
    found, near = metrics.errors(solids[0], T, solids[1], E, symmetry, CAMERA)
    a, b, V = proxy.samples(true.vertices), proxy.samples(said.vertices), true.vertices

    def chamfer(p, q):
        return 500 * sum(
            naive_distance(x.points[:QUERIES], y, proxy.radius) for x, y in ((p, q), (q, p))
        )

    equals = [transform(near @ S, V) for S in symmetry.steps]
    masks = [np.isfinite(depth_image(mesh, CAMERA)) for mesh in (true.moved(T), said.moved(E))]
    expected = {
        "rotation_deg": np.degrees(Rotation.from_matrix(near[:3, :3].T @ E[:3, :3]).magnitude()),
        "translation_mm": np.hypot(found["across_mm"], found["along_mm"]),
        "add_mm": 1000 * np.linalg.norm(transform(near, V) - transform(E, V), axis=1).mean(),
        "adds_mm": 1000 * naive_distance(a.moved(T).points[:QUERIES], a.moved(E), proxy.radius),
        "chamfer_mm": chamfer(a.moved(T), b.moved(E)),
        "deformation_mm": chamfer(a.moved(T), b.moved(near)),
        "mssd_mm": 1000 * min(np.linalg.norm(P - transform(E, V), axis=1).max() for P in equals),
        "mspd_px": min(
            np.linalg.norm(CAMERA.project(P) - CAMERA.project(transform(E, V)), axis=1).max()
            for P in equals
        ),
        "iou": (masks[0] & masks[1]).sum() / (masks[0] | masks[1]).sum(),
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-6, abs=1e-6)
    if symmetry.axis is not None:
        between = (T[:3, :3] @ symmetry.axis) @ (E[:3, :3] @ symmetry.axis)
        assert found["rotation_deg"] == pytest.approx(np.degrees(np.arccos(between)), abs=1e-6)


def test_a_symmetric_equal_has_no_error(banana):
    flip = from_Rt(rotation_about([0, np.pi, 0]), [0.01, 0, 0])
    symmetry = Symmetry(np.array([np.eye(4), flip]), np.array([0.0, 0, 1]), np.array([0.005, 0, 0]))
    solid, T = (
        metrics.SampledMesh(banana.mesh.vertices, SurfaceSamples(banana.mesh)),
        from_Rt(t=(0, 0, 0.5)),
    )
    found = metrics.errors(solid, T, solid, T @ symmetry.steps[201], symmetry, CAMERA)[0]
    assert (
        max(
            found[key] for key in ("rotation_deg", "translation_mm", "add_mm", "mssd_mm", "mspd_px")
        )
        < 1e-6
    )


def test_each_fruit_is_matched_once_and_the_best_score_chooses_first():
    true = np.array([[0, 0, 0.5], [0.08, 0, 0.5], [0.6, 0, 0.5]])
    said = np.array([[0.09, 0, 0.6], [0.001, 0, 0.5], [0.01, 0, 0.45], [-0.4, 0, 0.5]])
    assert metrics.match(true, np.full(3, 0.06), said, [0.5, 0.2, 0.9, 1]) == [1, None, 0, None]


def test_intervals_cover_the_truth_95_times_in_100(rng):
    runs = [statistics.averages(rng.normal(10, 2, 60)) for _ in range(400)]
    for key in ("mean_ci", "median_ci"):
        assert 0.92 < np.mean([run[key][0] < 10 < run[key][1] for run in runs]) < 0.99
    assert statistics.area_under_curve(np.array([0, 50, np.inf, 200]))["value"] == 0.375


def perturbed(dataset):
    for sample in Dataset(dataset):
        for one in (i for i in sample.instances if i.info.visib_fract >= 0.1):
            yield sample, one, from_Rt(t=SHIFT) @ one.T_camera_fruit @ TURN


def bop_rows(dataset, label=None):
    return [
        [
            s.scene,
            s.image,
            label or one.obj_id,
            0.5,
            " ".join(map(str, T[:3, :3].ravel())),
            " ".join(map(str, 1000 * T[:3, 3])),
            -1,
        ]
        for s, one, T in perturbed(dataset)
    ]


def write_csv(path, rows, **options):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, **options).writerows(
            [["scene_id", "im_id", "obj_id", "score", "R", "t", "time"], *rows]
        )
    return path


def test_known_perturbations_score_their_size_in_every_format(dataset, tmp_path):
    rows, base = bop_rows(dataset), load_category("banana").mesh
    commas = [[str(cell).replace(".", ",") for cell in row] for row in bop_rows(dataset, 1)]
    sources = [
        write_csv(tmp_path / "bop.csv", rows),
        write_csv(tmp_path / "excel.csv", [*commas, []], delimiter=";"),
    ]
    files = {}
    for sample, _, T in perturbed(dataset):
        name, q = (
            f"{sample.scene:06d}_{sample.image:06d}",
            Rotation.from_matrix(T[:3, :3]).as_quat().tolist(),
        )
        files.setdefault(f"mega/{name}/outputs/object_data.json", []).append(
            {"label": "banana", "TWO": [q, T[:3, 3].tolist()]}
        )
        centre_cm = (100 * transform(T, base.bounds.mean(axis=0))).tolist()
        one = {"class": "Banana", "location": centre_cm, "quaternion_xyzw": q}
        files.setdefault(f"dope/{name}.json", {"objects": []})["objects"].append(one)
    for name, document in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(json.dumps(document))
    export(dataset, "dope", tmp_path / "labels")
    sources += [tmp_path / name for name in ("mega", "dope", "labels")]
    *methods, labels = evaluate(sources, dataset, tmp_path / "out")["methods"].values()
    for method in methods:
        assert (method["matched"], method["missed"], method["false"]) == (len(rows), 0, 0)
        assert method["rotation_deg"]["mean"] == pytest.approx(7, abs=1e-4)
        assert method["translation_mm"]["median"] == pytest.approx(13, abs=1e-3)
        assert (method["recall_5deg_2cm"]["value"], method["recall_10deg_10cm"]["value"]) == (0, 1)
    assert methods[0]["deformation_mm"]["mean"] < 1e-6 < 0.5 < methods[1]["deformation_mm"]["mean"]
    assert labels["rotation_deg"]["mean"] < 1e-4


def test_sliding_onto_the_depth_undoes_a_wrong_distance(dataset, tmp_path):
    rows = bop_rows(dataset, 1)
    for row, (_, one, _) in zip(rows, perturbed(dataset), strict=True):
        row[4:6] = (
            " ".join(map(str, part.ravel()))
            for part in (one.T_camera_fruit[:3, :3], 1200 * one.T_camera_fruit[:3, 3])
        )
    far, slid = evaluate(
        write_csv(tmp_path / "far.csv", rows), dataset, tmp_path / "out", refine=True
    )["methods"].values()
    assert far["along_mm"]["median"] > 60 and slid["along_mm"]["median"] < 10


def test_frames_that_are_shared_among_processes_score_alike(dataset, tmp_path, monkeypatch):
    sources = [write_csv(tmp_path / "a.csv", bop_rows(dataset, 1))]
    options = {"refine": True, "objects": {1: "banana"}, "camera": "kinect-v1"}
    evaluate(sources, dataset, tmp_path / "one", **options)
    monkeypatch.setattr("plantpose_addon.pipeline.evaluate.score_frames._FRAMES_PER_PROCESS", 2)
    monkeypatch.setattr("plantpose_addon.pipeline.evaluate.score_frames.core_count", lambda: 3)
    evaluate(sources, dataset, tmp_path / "three", **options)
    assert contents(tmp_path / "one") == contents(tmp_path / "three")


@pytest.fixture(scope="module")
def evaluation(dataset, tmp_path_factory):
    """One miss and one false detection, by a method with a hostile name."""
    folder, rows = tmp_path_factory.mktemp("evaluation"), bop_rows(dataset, 1)
    rows[0][5] = "900 0 500"
    results = write_csv(folder / "=1+1<img src=x onerror=alert(1)>.csv", rows)
    evaluate(results, dataset, folder / "out")
    return folder / "out"


def test_misses_are_counted_and_names_stay_text(evaluation):
    (method,) = json.loads((evaluation / "metrics.json").read_text())["methods"].values()
    assert (method["missed"], method["false"]) == (1, 1) and "leave out its 1 misses" in method[
        "notes"
    ][-1]
    assert method["recall_10deg_10cm"]["value"] == 1 - 1 / method["objects"]
    for name in ("table.csv", "errors.csv"):
        assert (
            (evaluation / name).read_text(encoding="utf-8-sig").splitlines()[1].startswith("'=1+1")
        )
    assert "\\<img" in (evaluation / "table.md").read_text(encoding="utf-8")


@needs("playwright")
@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_the_report_sorts_in_a_browser_and_loads_nothing(evaluation):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        events = []
        for kind in ("pageerror", "dialog", "request"):
            page.on(kind, lambda event: events.append(getattr(event, "url", event)))
        page.goto((evaluation / "report.html").as_uri())
        assert "missed" in page.inner_text("#gallery figure") and "<img src=x" in page.inner_text(
            "thead"
        )
        page.select_option("#order", "chamfer_mm")
        order = page.eval_on_selector_all(
            "#gallery figure", "all => all.map(f => JSON.parse(f.dataset.badness).chamfer_mm)"
        )
        assert len(order) > 4 and order == sorted(order, reverse=True)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert [url for url in events if not url.startswith("data:")] == [page.url]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("scene_id,im_id,obj_id,score,t\n", "no column R"),
        ("1,2,3,1,1 0 0 0 1 0 0 0 1,0 0\n", "line 1"),
        ("\n1,2,3,1,1 0 0 0 1 0 0 0 -1,0 0 1\n", "line 2"),
        ("1,2,3,1,1 0 0 0 1 0 0 0 1,0 nan 1\n", "line 1"),
    ],
)
def test_a_bad_csv_names_the_cause(text, message, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(PlantPoseError, match=message):
        read_results(tmp_path / "a.csv")


def test_results_for_other_frames_or_objects_are_refused(dataset, tmp_path):
    for change, message in (
        ({0: 77}, "No image of a is among"),
        ({2: 99}, "Say which true object"),
    ):
        rows = [[change.get(k, cell) for k, cell in enumerate(row)] for row in bop_rows(dataset)]
        with pytest.raises(PlantPoseError, match=message):
            evaluate(write_csv(tmp_path / "a.csv", rows), dataset, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_megaposes_real_results_score_on_a_partial_bop_dataset(tmp_path):
    (results,) = shared("formats/bop-results").glob("cnos*lmo*")
    found = evaluate(results, shared("formats/bop-lmo"), tmp_path)
    (method,) = found["methods"].values()
    assert method["objects"] == 1517 and 4 < method["rotation_deg"]["median"] < 8
    assert "no symmetry" in found["notes"][0] and "no model of obj_000005" in method["notes"][-1]


def test_real_dope_files_are_read_in_their_own_units():
    for name, distance in (("000000.json", 0.553), ("nvisii/00000.json", 1.442)):
        (guesses,) = read_results(shared(f"formats/dope/{name}")).images.values()
        assert guesses[0].T_camera_model[2, 3] == pytest.approx(distance, abs=1e-3)


@needs("bpy")
def test_the_review_steps_with_flat_memory_and_keeps_the_users_objects(addon, evaluation, tmp_path):
    from plantpose_addon.operators.review import listed
    from plantpose_addon.scene.viewport.viewer import pose_of

    ops = addon.ops.plantpose
    ops.open_review(filepath=str(evaluation / "report.html"))
    scene = addon.context.scene
    settings = scene.plantpose.review
    assert [row.outcome for row in listed(scene)[:3]] == ["missed", "false", "matched"]
    scene.collection.objects.link(addon.data.objects.new("Mine", None))
    settings.outcome, settings.order = "matched", "chamfer_mm"
    for layer in ("cage", "base", "cloud", "heat", "grasps", "maps"):
        setattr(settings, layer, True)
    blocks = []
    for step in (1, 1, -1, -1) * 2:
        ops.step_review(step=step)
        blocks.append(len(addon.data.user_map()))
    assert blocks[3] == blocks[7] and "Mine" in scene.objects
    settings.snapped = True
    poses = [pose_of(obj) for obj in scene.objects if obj.get("plantpose_item", -1) >= 0]
    assert any(np.allclose(invert(poses[-1]) @ T, np.eye(4), atol=1e-5) for T in poses[:-1])
    ops.export_figure(filepath=str(tmp_path / "figure"))
    assert (tmp_path / "figure.png").stat().st_size > 10_000
