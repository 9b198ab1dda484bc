import numpy as np
import pytest
from conftest import TINY, Stop, needs, stop_halfway

from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.geometry.mesh import Mesh
from plantpose_addon.core.geometry.raster import interpolate, rasterise
from plantpose_addon.core.geometry.transforms import rotation_angle, umeyama
from plantpose_addon.core.shape.canonical_frame import category_from_mesh
from plantpose_addon.core.shape.symmetry import facing_rotation
from plantpose_addon.core.synthesis.recipe import FruitRecipe
from plantpose_addon.core.synthesis.shape_augmentation import ShapeAugmentation
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.dataset import Dataset
from plantpose_addon.pipeline.train import train


@pytest.mark.parametrize("name", ["banana", "apple", "pear"])
def test_individuals_hide_no_pose_and_their_offsets_fit_them(name):
    category, rng = load_category(name), np.random.default_rng(0)
    quirks, hidden = ShapeAugmentation(category), []
    for _ in range(10):
        one = quirks.individual(FruitRecipe(), rng)
        assert rotation_angle(umeyama(category.mesh.vertices, one.vertices)) < 1e-9
        # The least-squares fit: what is left is all but unrelated to any move of the lattice.
        left = category.space.basis.T @ (one.vertices - category.space.deform(one.offsets))
        whole = category.space.basis.T @ (one.vertices - category.mesh.vertices)
        assert np.linalg.norm(left) < 0.01 * np.linalg.norm(whole)
        loose = quirks.individual(FruitRecipe(correct_pose=False), rng)
        hidden.append(rotation_angle(umeyama(category.mesh.vertices, loose.vertices)))
    assert max(hidden) > np.radians(1)


def test_a_fine_imported_mesh_is_thinned_and_stays_smooth(banana):
    import trimesh

    mesh = Mesh(*trimesh.remesh.subdivide(banana.mesh.vertices, banana.mesh.faces))
    quirks = ShapeAugmentation(category_from_mesh(mesh, "own", 1.0, banana.traits.skins))
    one = quirks.individual(FruitRecipe(), np.random.default_rng(0))

    def roughness(vertices):
        return np.median(trimesh.Trimesh(vertices, quirks.mesh.faces).face_adjacency_angles)

    assert len(quirks.mesh.faces) < len(mesh.faces) / 2
    assert roughness(one.vertices) < 1.25 * roughness(quirks.mesh.vertices)


def corpus_for(dataset, name):
    from dataclasses import replace

    from plantpose_addon.learn.data.training_set import gather

    corpus = gather([Dataset(dataset)], ())
    return replace(corpus, categories=[*corpus.categories, load_category(name)])


@needs("timm")
@pytest.mark.parametrize(("index", "name"), [(0, "banana"), (1, "lemon")])
def test_a_sketchs_pose_and_offsets_redraw_its_labels(index, name, dataset):
    import torch

    from plantpose_addon.learn.data.crops import Crops
    from plantpose_addon.learn.sketch.supply import Sketches

    crops = Crops(corpus_for(dataset, "lemon"), 96, negatives=True)
    sketches, category = Sketches(crops, 1, 0), load_category(name)
    sketches.prepare(torch.device("cpu"))
    torch.manual_seed(0)
    batch = crops.view(sketches.draw(index, 12), augment=False)
    assert set(batch["category"].tolist()) <= {index, -1}
    overlaps = []
    for row, (shown, whole) in enumerate(batch["masks"].numpy()):
        assert (shown <= whole + 0.01).all()
        if batch["category"][row] < 0:
            assert not whole.any()
            continue
        T = np.vstack([batch["pose"][row].numpy(), [0, 0, 0, 1]])
        assert rotation_angle(facing_rotation(category, T)) < 0.03
        offsets = batch["offsets"][row, : category.space.lattice.count].numpy()
        camera, mesh = crops.camera(float(batch["focal"][row])), category.instance(offsets).moved(T)
        patch = rasterise(mesh, camera)
        drawn = patch.in_frame(patch.mask, camera)
        overlaps.append((drawn & (whole > 0.5)).sum() / (drawn | (whole > 0.5)).sum())
        box = camera.box(mesh.vertices)
        assert abs(np.linalg.norm(box[2:] - box[:2]) * 1.05 / 96 - 1) < 0.08
        values = category.mesh.vertices * 2 / category.mesh.extent
        expected = patch.in_frame(interpolate(values, mesh, camera, patch), camera)
        error = np.abs(batch["coordinates"][row].numpy().transpose(1, 2, 0) - expected)
        assert np.median(error[drawn & (whole > 0.99)]) < 0.04
    assert len(overlaps) > 5 and min(overlaps) > 0.88


@needs("timm")
def test_the_detectors_cells_point_at_their_own_fruits_box():
    import torch

    from plantpose_addon.learn.methods.detector import _targets

    owners = torch.zeros(1, 2, 64, 64, dtype=torch.uint8)
    boxes = {(1, 2): (3, 10, 30, 26), (2, 1): (34, 40, 64, 56)}
    for (number, kind), (x0, y0, x1, y1) in boxes.items():
        owners[0, 0, y0:y1, x0:x1], owners[0, 1, y0:y1, x0:x1] = number, kind
    cover, distances, weight = (part[0].numpy() for part in _targets(owners, 2))
    for row, column in np.argwhere(weight > 0):
        centre = (np.array([column, row]) + 0.5) * 8
        sides = distances[:, row, column]
        box = boxes[(1, 2) if cover[1, row, column] else (2, 1)]
        np.testing.assert_allclose([*(centre - sides[:2]), *(centre + sides[2:])], box)
    assert np.sum(weight**2) == pytest.approx(2)


@needs("timm")
@pytest.mark.parametrize(("method", "share"), [("dense", 0.5), ("detector", 1.0)])
def test_a_run_on_sketches_resumes_exactly(method, share, dataset, tmp_path, monkeypatch):
    import torch
    from safetensors.torch import load_file

    monkeypatch.setattr("plantpose_addon.learn.export.onnx_bytes", lambda *_, **__: b"")

    options = TINY | {"steps": 4, "sketches": share, "batch_size": 2}
    train(dataset, tmp_path / "a", method, **options)
    with pytest.raises(Stop):
        train(dataset, tmp_path / "b", method, report=stop_halfway, **options)
    train(dataset, tmp_path / "b", method, **options)
    a, b = (load_file(tmp_path / name / "checkpoint.safetensors") for name in "ab")
    assert all(torch.equal(a[key], b[key]) for key in a if key != "clock")


@needs("timm")
@pytest.mark.parametrize(
    ("options", "message"),
    [({"sketches": 1.5}, "sketches"), ({"sketches": 0.5, "method": "dope"}, "Only the methods")],
)
def test_bad_sketch_settings_name_the_cause(dataset, tmp_path, options, message):
    with pytest.raises(PlantPoseError, match=message):
        train(dataset, tmp_path / "model", **TINY | options)
