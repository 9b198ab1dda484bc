"""A dataset as a sequence, the labels of its samples, and its way through torch's loader."""

import json
import pickle
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import SMALL

from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.geometry.transforms import from_Rt, rotation_about, transform, umeyama
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.dataset import Dataset, Sample, scene_labels
from plantpose_addon.formats.dataset.sample_arrays import DEFAULT_ARRAYS

ALL_ARRAYS = (
    *DEFAULT_ARRAYS,
    *("nocs", "base_coordinates", "normals", "offsets", "keypoints", "mask", "amodal_mask"),
)


@pytest.fixture(scope="module")
def data(dataset):
    return Dataset(dataset)


@pytest.fixture(scope="module")
def views(data):
    """Each sample with each of its fruit that is well in sight."""
    pairs = [(sample, fruit) for sample in data for fruit in sample.instances]
    pairs = [(sample, fruit) for sample, fruit in pairs if fruit.info.px_count_visib > 100]
    assert len(pairs) >= 8
    return pairs


@pytest.fixture
def copy(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "copy")


@pytest.fixture
def reads(monkeypatch):
    """How often each file of a scene is read as text."""
    counts = Counter()
    read_text = Path.read_text

    def counted(path, *args, **keywords):
        if path.name.startswith("scene_"):
            counts[path.parent.name, path.name] += 1
        return read_text(path, *args, **keywords)

    monkeypatch.setattr(Path, "read_text", counted)
    return counts


def ids(samples):
    return [(sample.scene, sample.image) for sample in samples]


def edit(path, change):
    document = json.loads(path.read_text("utf-8"))
    change(document)
    path.write_text(json.dumps(document), "utf-8")


def drop_image(folder, scene):
    sidecar = folder / f"train_pbr/{scene:06d}/scene_plantpose.json"
    edit(sidecar, lambda document: document["images"].pop("0"))


def from_nocs(nocs, shape):
    """Points in the fruit's frame, by the rule that the manual states."""
    low = shape.vertices.min(axis=0)
    high = shape.vertices.max(axis=0)
    return (nocs - 0.5) * np.linalg.norm(high - low) + (low + high) / 2


def pixels_of(mask):
    return np.argwhere(mask)[:, ::-1]


def test_indices_give_what_iterating_gives(data):
    samples = list(data)
    assert len(data) == len(samples) == 8
    for index in range(-8, 8):
        sample = data[np.int64(index)]
        expected = samples[index]
        assert vars(sample) | {"instances": None} == vars(expected) | {"instances": None}
        for fruit, true in zip(sample.instances, expected.instances, strict=True):
            np.testing.assert_equal(vars(fruit), vars(true))
    assert ids(data[1:7:2]) == ids(samples[1:7:2])
    assert ids(reversed(data)) == ids(samples[::-1])


def test_a_bad_index_is_refused_as_a_list_refuses_it(data):
    for index in (8, -9):
        with pytest.raises(IndexError, match=f"8 images, and so no index {index}"):
            data[index]
    with pytest.raises(TypeError):
        data[1.0]


def test_changing_a_sample_does_not_change_the_dataset(data):
    offsets = data[0].instances[0].offsets
    before = offsets.copy()
    offsets += 1
    assert np.array_equal(data[0].instances[0].offsets, before)


def test_a_dataset_without_scenes_is_empty_but_true(copy):
    shutil.rmtree(copy / "train_pbr")
    empty = Dataset(copy)
    assert empty
    assert (len(empty), list(empty), empty.split()) == (0, [], ([], []))
    with pytest.raises(IndexError):
        empty[0]


def test_crops_are_counted_in_each_scene_and_missing_scenes_are_skipped(copy):
    edit(copy / "plantpose.json", lambda document: document["job"].update(crops=True))
    drop_image(copy, scene=1)
    shutil.rmtree(copy / "train_pbr/000002")
    crops = Dataset(copy)
    assert ids(crops[:]) == ids(crops) == [(0, 0), (0, 1), (1, 1), (3, 0), (3, 1)]
    assert crops.split() == ([0, 1, 3, 4], [2])


def test_a_scene_that_lost_a_frame_is_named(copy):
    drop_image(copy, scene=2)
    with pytest.raises(PlantPoseError, match="000002 lists 1 images and should have 2"):
        Dataset(copy)[4]


def test_the_length_and_one_sample_read_only_two_scenes(dataset, reads):
    opened = Dataset(dataset)
    assert not reads
    assert opened[len(opened) - 1].scene == 3
    assert {scene for scene, _ in reads} == {"000000", "000003"}


def test_shuffled_epochs_read_each_scene_once(dataset, reads, rng):
    opened = Dataset(dataset)
    order = rng.permutation(3 * len(opened)) % len(opened)
    reads.clear()
    assert len({*ids(opened[index] for index in order)}) == 8
    assert list(reads.values()) == [1] * 16


def test_the_cache_is_bounded_and_is_not_pickled(dataset, reads, monkeypatch):
    monkeypatch.setattr(scene_labels, "_CACHE_BYTES", 1)
    opened = Dataset(dataset)
    assert ids(opened[index] for index in (2, 3, 4, 2)) == [(1, 0), (1, 1), (2, 0), (1, 0)]
    assert reads["000001", "scene_gt.json"] == 2
    assert pickle.loads(pickle.dumps(opened))[2].scene == 1
    assert reads["000001", "scene_gt.json"] == 3


def test_nocs_and_the_stored_depth_give_the_stored_pose(views):
    for sample, fruit in views:
        mask = sample.mask(fruit)
        nocs = sample.nocs()[mask]
        measured = sample.camera.cloud(sample.depth() * mask)
        points = from_nocs(nocs, fruit.shape())
        posed = transform(fruit.T_camera_fruit, points)
        assert np.median(np.linalg.norm(posed - measured, axis=1)) < 2e-4
        assert umeyama(points, measured) == pytest.approx(fruit.T_camera_fruit, abs=0.01)


@pytest.mark.parametrize("name", ["nocs", "base_coordinates", "normals"])
def test_maps_cover_the_stored_masks(data, name):
    hidden_pixels = 0
    for sample in data:
        draw = getattr(sample, name)
        indices = sample.instance_map()
        assert np.array_equal(draw().any(axis=2), indices >= 0)
        for fruit in sample.instances:
            visible = sample.mask(fruit)
            amodal = sample.mask(fruit, visible=False)
            assert np.array_equal(indices == fruit.index, visible)
            assert np.array_equal(draw(fruit), draw() * visible[..., None])
            assert np.array_equal(draw(fruit, visible=False).any(axis=2), amodal)
            hidden_pixels += np.count_nonzero(amodal & ~visible)
    assert hidden_pixels


def test_base_coordinates_and_the_offsets_lead_back_to_the_pixel(views):
    sample, fruit = views[0]
    category = fruit.category
    mask = sample.mask(fruit)
    on_base = (sample.base_coordinates(fruit)[mask] - 0.5) * category.mesh.extent
    deformed = on_base + category.space.lattice.basis(on_base) @ fruit.offsets
    pixels = sample.camera.project(transform(fruit.T_camera_fruit, deformed))
    assert pixels == pytest.approx(pixels_of(mask), abs=0.1)


def test_normals_are_those_of_the_stored_depth(views):
    angles = []
    for sample, fruit in views:
        mask = sample.mask(fruit)
        grid = np.moveaxis(np.indices(mask.shape)[::-1], 0, -1)
        points = sample.camera.rays(grid) * sample.depth()[..., None]
        inner = np.logical_and.reduce([np.roll(mask, n, axis) for n in (-1, 1) for axis in (0, 1)])
        down, right = np.gradient(points, axis=(0, 1))
        measured = np.cross(down, right)[inner & mask]
        measured /= np.linalg.norm(measured, axis=1, keepdims=True)
        normals = sample.normals()[inner & mask]
        assert np.linalg.norm(normals, axis=1) == pytest.approx(1, abs=1e-5)
        angles.extend(np.degrees(np.arccos((normals * measured).sum(axis=1).clip(-1, 1))))
    assert np.median(angles) < 4


def test_keypoints_are_the_corners_of_the_stored_models_box(data, views):
    for sample, fruit in views:
        low, high = data.model(fruit.obj_id).bounds
        corners = transform(np.linalg.inv(fruit.T_camera_fruit), fruit.keypoints())
        expected = [[high[0], low[1], high[2]], [low[0], high[1], low[2]], (low + high) / 2]
        assert corners[[0, 6, 8]] == pytest.approx(np.array(expected), abs=1e-6)
        pixels = sample.keypoints(fruit)
        silhouette = pixels_of(sample.mask(fruit, visible=False))
        assert (pixels.min(axis=0) <= silhouette).all() and (silhouette <= pixels.max(axis=0)).all()


def test_facing_gives_a_round_fruit_the_same_labels_at_every_spin(views):
    sample, banana = views[0]
    assert np.array_equal(sample.nocs(facing=True), sample.nocs())

    apple = load_category("apple")
    offsets = np.zeros((apple.space.lattice.count, 3))
    labels = []
    for spin in (0.3, 2.5):
        T = from_Rt(rotation_about([1, 0.2, 0]) @ rotation_about([0, 0, spin]), (0.03, 0, 0.3))
        fruit = replace(banana, category=apple, offsets=offsets, T_camera_fruit=T)
        alone = replace(sample, instances=[fruit])
        nocs = alone.nocs(fruit, visible=False, facing=True)
        mask = nocs.any(axis=2)
        posed = transform(fruit.pose(facing=True), from_nocs(nocs[mask], fruit.shape()))
        assert SMALL.project(posed) == pytest.approx(pixels_of(mask), abs=1e-3)
        labels.append((nocs, alone.keypoints(fruit, facing=True), alone.keypoints(fruit)))
    nocs, facing, stored = (np.abs(a - b) for a, b in zip(*labels, strict=True))
    assert np.median(nocs[mask]) < 0.01
    assert facing.max() < 1e-6 < 10 < stored.max()


def test_labels_that_would_be_ambiguous_are_refused(data):
    with pytest.raises(PlantPoseError, match="an amodal map needs one instance"):
        data[0].nocs(visible=False)
    for label in (data[0].mask, data[0].nocs, data[0].keypoints):
        with pytest.raises(PlantPoseError, match="not among the instances of scene 0, image 0"):
            label(data[1].instances[0])


def test_arrays_have_a_row_for_each_fruit_and_then_padding(data):
    shapes = set()
    for sample, arrays in zip(data, data.arrays(*ALL_ARRAYS, max_fruit=3), strict=True):
        shapes.add(tuple((array.shape, array.dtype) for array in arrays.values()))
        count = len(sample.instances)
        assert arrays["count"] == count
        assert arrays["category"].tolist() == [0] * count + [-1] * (3 - count)
        assert not arrays["T_camera_fruit"][count:].any()
        assert np.array_equal(arrays["nocs"], sample.nocs())
        for row, fruit in enumerate(sample.instances):
            assert arrays["obj_id"][row] == fruit.obj_id
            assert arrays["T_camera_fruit"][row] == pytest.approx(fruit.T_camera_fruit, abs=1e-6)
            assert arrays["offsets"][row] == pytest.approx(fruit.offsets, abs=1e-6)
            assert arrays["keypoints"][row] == pytest.approx(sample.keypoints(fruit), abs=1e-3)
            assert np.array_equal(arrays["amodal_mask"][row], sample.mask(fruit, visible=False))
            pixels = pixels_of(arrays["mask"][row])
            if len(pixels):
                box = [*pixels.min(axis=0) - 0.5, *pixels.max(axis=0) + 0.5]
                assert arrays["visible_box"][row].tolist() == box
    assert len(shapes) == 1


def test_arrays_name_a_wrong_name_and_too_few_rows(data):
    with pytest.raises(PlantPoseError, match=r"no array 'rgb'\. It has scene, image, K, photo"):
        data.arrays("rgb")
    with pytest.raises(PlantPoseError, match=r"rows for 0\. See `max_fruit`"):
        data.arrays("size", max_fruit=0)[0]


def test_reading_imports_no_torch(dataset):
    script = f"""
import sys, plantpose
data = plantpose.Dataset(sys.argv[1])
data.arrays(*{ALL_ARRAYS}, facing=True)[-1], dict(data.__getitems__([0])[0])
assert not {{"bpy", "torch"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, dataset], check=True)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_loader_with_workers_stacks_batches_by_default(data, start):
    loaders = pytest.importorskip("torch.utils.data")
    if start == "fork" and sys.platform == "win32":
        pytest.skip("Windows cannot fork")
    # Each spawned worker takes seconds to import torch.
    workers = 2 if start == "fork" else 1
    loader = loaders.DataLoader(
        data, batch_size=4, shuffle=True, num_workers=workers, multiprocessing_context=start
    )
    seen = []
    for batch in loader:
        assert type(batch) is dict and tuple(batch) == DEFAULT_ARRAYS
        assert batch["T_camera_fruit"].shape == (4, 2, 4, 4)
        for scene, image, photo in zip(batch["scene"], batch["image"], batch["photo"], strict=True):
            assert np.array_equal(photo.numpy(), data[2 * scene + image].photo())
            seen.append((scene, image))
    assert sorted(seen) == ids(data)


@pytest.mark.filterwarnings("error:.*not writable")
def test_torchs_other_ways_of_loading_work(data):
    loaders = pytest.importorskip("torch.utils.data")
    training, held_out = data.split()
    assert [sample.held_out for sample in data] == [index in held_out for index in range(8)]
    (batch,) = loaders.DataLoader(loaders.Subset(data, training), batch_size=8)
    assert batch["scene"].tolist() == [0, 0, 2, 2, 3, 3]

    (samples,) = loaders.DataLoader(data, batch_size=8, collate_fn=list, num_workers=1)
    assert ids(samples) == ids(data) and len(set(samples)) == 8
    assert np.array_equal(samples[5].nocs(), data[5].nocs())
    assert {type(sample) for sample in loaders.DataLoader(data, batch_size=None)} == {Sample}

    joined = loaders.ConcatDataset([data.arrays("photo", "normals")] * 2)
    (batch,) = loaders.DataLoader(joined, batch_size=16)
    assert batch["normals"].shape == (16, SMALL.height, SMALL.width, 3)
