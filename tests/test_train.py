import json
import subprocess
import sys

import numpy as np
import pytest
from conftest import DATASET, TINY, Stop, needs, stop_halfway
from PIL import Image

from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.geometry.pointcloud import sample_surface
from plantpose_addon.core.geometry.raster import interpolate, rasterise
from plantpose_addon.formats.dataset import Dataset
from plantpose_addon.formats.models import SHIPPED, Model
from plantpose_addon.pipeline.predictor import Predictor
from plantpose_addon.pipeline.train import train

pytestmark = needs("timm")


def corpus_of(dataset):
    from plantpose_addon.learn.data.training_set import gather

    return gather([Dataset(dataset)], ())


@pytest.fixture(scope="module")
def apples(tmp_path_factory):
    from plantpose_addon.pipeline.generate import generate

    folder = tmp_path_factory.mktemp("apples")
    generate("apple", folder, 1, **DATASET)
    return folder


@pytest.mark.parametrize("source", ["dataset", "apples"])
def test_augmented_labels_stay_exact(source, request, tmp_path):
    """After turning, zooming and mirroring, the pose and offsets still redraw the dense labels."""
    import torch

    from plantpose_addon.learn.methods.direct_regression import DirectRegressionTask

    task = DirectRegressionTask(
        corpus_of(request.getfixturevalue(source)), "test_resnet", False, 128
    )
    crops, category = task.source, task.category
    crops.prepare(tmp_path / "cache", lambda *_: None)
    torch.manual_seed(0)
    batch = crops.view(crops.load(np.arange(12) % len(crops.items), None), augment=True)
    assert batch["mirrored"].any() and not batch["mirrored"].all()
    for index, offsets in enumerate(task.true_offsets(batch).numpy()):
        camera = crops.camera(float(batch["focal"][index]))
        mesh = category.instance(offsets).moved(batch["pose"][index].numpy().astype(float))
        patch = rasterise(mesh, camera)
        drawn, whole = patch.in_frame(patch.mask, camera), batch["masks"][index, 1].numpy()
        assert (drawn & (whole > 0.5)).sum() / (drawn | (whole > 0.5)).sum() > 0.94
        expected = patch.in_frame(
            interpolate(category.mesh.vertices * 2 / category.mesh.extent, mesh, camera, patch),
            camera,
        )
        error = np.abs(batch["coordinates"][index].numpy().transpose(1, 2, 0) - expected)
        assert np.median(error[drawn & (whole > 0.99)]) < 0.02


def test_resuming_is_exact_and_the_export_equals_the_network(dataset, tmp_path):
    import torch
    from safetensors.torch import load_file

    from plantpose_addon.learn.checkpoint import load_weights
    from plantpose_addon.learn.methods.dense import DenseNetwork

    train(dataset, tmp_path / "whole", steps=6, **TINY)
    with pytest.raises(Stop):
        train(dataset, tmp_path / "broken", steps=6, report=stop_halfway, **TINY)
    with pytest.raises(PlantPoseError, match="batch_size was 4, not 2"):
        train(dataset, tmp_path / "broken", steps=6, **TINY | {"batch_size": 2})
    figures = train(dataset, tmp_path / "broken", steps=6, **TINY)
    whole, broken = (
        load_file(tmp_path / name / "checkpoint.safetensors") for name in ("whole", "broken")
    )
    assert all(torch.equal(whole[key], broken[key]) for key in whole if key != "clock")
    assert figures["steps"] == 6 and "validation/rotation_deg" in figures
    assert (
        list(tmp_path.glob("broken/logs/events*")) and (tmp_path / "broken/validation.jpg").exists()
    )

    network = DenseNetwork("test_resnet", False, 1).eval()
    (tmp_path / "whole/checkpoint.safetensors").unlink()
    load_weights(tmp_path / "whole", network)
    for name, value in network.state_dict().items():
        if value.dim():
            assert torch.allclose(value, whole[f"network.{name}"], rtol=1e-3, atol=1e-7)
    image = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    expected = network(torch.tensor(image).permute(2, 0, 1)[None] / 255)
    for output, tensor in zip(Model(tmp_path / "whole").run(image), expected, strict=True):
        np.testing.assert_allclose(output, tensor[0].detach(), atol=1e-3)
    assert b"plantpose_addon" not in (tmp_path / "whole/network.onnx").read_bytes()


def test_a_run_of_0_2_resumes_and_reads_the_same_maps(tmp_path):
    """Its network had no context and no rotation."""
    import torch

    from plantpose_addon.core.estimation.dense_prediction import DensePrediction
    from plantpose_addon.learn.checkpoint import load_checkpoint, save_checkpoint
    from plantpose_addon.learn.methods.dense import DenseNetwork

    old, new = (DenseNetwork("test_resnet", False, 1).eval() for _ in range(2))
    del old.context, old.informed, old.rotation
    image, optimiser = torch.rand(1, 3, 64, 64), torch.optim.AdamW(old.parameters())
    old.fine(old.pyramid(image)[-1]).sum().backward()
    optimiser.step()
    save_checkpoint(tmp_path, old, optimiser, 7, 3.0)
    assert load_checkpoint(tmp_path, new, torch.optim.AdamW(new.parameters())) == (7, 3.0)
    with torch.no_grad():
        *_, coarse, fine = old.pyramid(image)
        maps = DensePrediction.read([output[0].numpy() for output in new(image)], 0)
        expected = (old.coarse(coarse) + old.fine(fine))[0, :3]
    np.testing.assert_allclose(maps.coordinates, expected, atol=1e-6)
    assert maps.turn is None


def test_a_run_starts_from_the_shipped_banana(dataset, tmp_path):
    train(dataset, tmp_path, start_from="banana", steps=1, batch_size=2, learning_rate=1e-6)
    image = np.asarray(Image.fromarray(next(iter(Dataset(dataset))).photo()).resize((128, 128)))
    tuned, shipped = (Model(folder).run(image)[1] for folder in (tmp_path, SHIPPED / "banana"))
    assert np.corrcoef(tuned.ravel(), shipped.ravel())[0, 1] > 0.9


def test_the_papers_method_learns_and_predicts_from_a_box(dataset, tmp_path):
    losses = []
    train(dataset, tmp_path, "plantpose", steps=60, report=lambda p: losses.append(p.loss), **TINY)
    losses = [loss for loss in losses if loss]
    assert np.mean(losses[-15:]) < 0.9 * np.mean(losses[:15])
    sample = next(iter(Dataset(dataset)))
    truth = sample.instances[0]
    box = sample.camera.box(truth.shape().moved(truth.T_camera_fruit).vertices)
    (found,) = Predictor(tmp_path)(sample.photo(), sample.camera, [box])
    centre = sample.camera.project(found.T_camera_fruit[:3, 3])
    assert (box[:2] < centre).all() and (centre < box[2:]).all()


def test_the_papers_default_backbone_is_its_vit():
    import torch

    from plantpose_addon.learn.methods.direct_regression import DirectRegressionNetwork

    R, t, offsets, _ = DirectRegressionNetwork("vit_small_patch32_224.augreg_in21k", False, 224, 8)(
        torch.rand(2, 3, 224, 224)
    )
    assert torch.allclose(R @ R.mT, torch.eye(3), atol=1e-5) and (torch.det(R) > 0).all()
    assert t.shape == (2, 3) and offsets.shape == (2, 8, 3)


def test_two_processes_train_one_detector_for_two_categories(dataset, apples, tmp_path):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--master-addr",
        "127.0.0.1",
        "-m",
        "plantpose_addon",
    ]
    options = [
        "--backbone",
        "test_resnet",
        "--no-pretrained",
        "--side",
        "128",
        "--batch-size",
        "2",
        "--steps",
        "3",
    ]
    subprocess.run(
        [*launch, "train", dataset, apples, "--method", "detector", *options, "--out", tmp_path],
        check=True,
    )
    description = json.loads((tmp_path / "model.json").read_text())
    assert description["training"]["images"] == 12 and description["categories"] == [
        "banana",
        "apple",
    ]
    assert Model(tmp_path).run(np.zeros((96, 224, 3), np.uint8))[0].shape == (2, 12, 28)


@needs("ultralytics")
def test_yolo_trains_and_loads_as_a_detector(dataset, tmp_path):
    train(dataset, tmp_path, "yolo", steps=2, pretrained=False, side=64, batch_size=4)
    assert Model(tmp_path).run(np.zeros((64, 64, 3), np.uint8))[0].shape == (5, 84)
    assert list(Predictor(detector=tmp_path).detector.passes(Image.new("RGB", (128, 96)))) == [[]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "resnet1000"}, "no backbone named"),
        ({"side": 100}, "multiple of 32"),
        ({"categories": ["kiwi"]}, "No dataset has kiwi"),
        ({"minutes": -1}, "more than 0"),
    ],
)
def test_bad_settings_name_the_cause(dataset, tmp_path, options, message):
    with pytest.raises(PlantPoseError, match=message):
        train(dataset, tmp_path / "model", **TINY | options)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("method", ["dope", "densefusion"])
def test_the_baselines_learn_export_and_predict(method, dataset, tmp_path):
    losses = []
    train(dataset, tmp_path, method, steps=40, report=lambda p: losses.append(p.loss), **TINY)
    losses = [loss for loss in losses if loss]
    assert np.mean(losses[-10:]) < 0.95 * np.mean(losses[:10])
    sample, predictor = next(iter(Dataset(dataset))), Predictor(tmp_path)
    found = predictor(sample.photo(), sample.camera, depth=sample.depth())
    assert all(np.isfinite(estimate.T_camera_fruit).all() for estimate in found)
    if method == "densefusion":
        with pytest.raises(PlantPoseError, match="needs depth"):
            predictor(sample.photo(), sample.camera)
        with pytest.raises(PlantPoseError, match="another backbone"):
            train(
                dataset,
                tmp_path / "b",
                start_from=tmp_path,
                **TINY | {"backbone": "test_efficientnet"},
            )


def test_augmented_points_lie_on_the_labelled_fruit(dataset, banana, tmp_path):
    import torch
    from scipy.spatial import KDTree

    from plantpose_addon.learn.data.crops import Crops

    crops = Crops(corpus_of(dataset), 64, negatives=False, depth=True)
    crops.prepare(tmp_path / "cache", lambda *_: None)
    torch.manual_seed(0)
    loaded = crops.load(np.arange(8) % len(crops.items), None)
    batch = crops.view(loaded, augment=True)
    for index in range(8):
        pose, shown = batch["pose"][index].numpy(), batch["masks"][index, 0].numpy() > 0.99
        size = np.linalg.norm(pose[:, 3]) / np.linalg.norm(loaded["pose"][index, :, 3])
        local = (batch["image"][index, 3:].numpy()[:, shown].T - pose[:, 3]) @ pose[:, :3] / size
        local[:, 2] *= -1 if batch["mirrored"][index] else 1
        surface = sample_surface(
            banana.instance(batch["offsets"][index].numpy()), 20000, np.random.default_rng(0)
        ).points
        assert np.median(KDTree(surface).query(local)[0]) < 0.002
