from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from scipy.optimize import least_squares

from plantpose_addon.core.estimation import direct_regression
from plantpose_addon.core.estimation.dense_prediction import DensePrediction, RotationPrediction
from plantpose_addon.core.estimation.detection import STRIDE, boxes_from_votes
from plantpose_addon.core.estimation.solver import Solver
from plantpose_addon.core.geometry.camera import Camera, aim
from plantpose_addon.core.geometry.crop import MARGIN, warp
from plantpose_addon.core.geometry.lens import Lens
from plantpose_addon.core.geometry.mesh import Mesh
from plantpose_addon.core.geometry.pnp import initial_pose, solve_pnp
from plantpose_addon.core.geometry.raster import depth_image, interpolate, rasterise
from plantpose_addon.core.geometry.transforms import (
    from_Rt,
    invert,
    random_rotation,
    rotation_about,
    rotation_angle,
    transform,
)
from plantpose_addon.core.shape.symmetry import rotation_error
from plantpose_addon.core.synthesis.render_regions import cover
from plantpose_addon.formats.categories import load_category

seeds = st.integers(0, 2**32)
CAMERA = Camera(600, 640, 300.2, 251.7, 640, 480)


def random_pose(rng):
    return from_Rt(random_rotation(rng), [*rng.uniform(-0.12, 0.12, 2), rng.uniform(0.5, 0.9)])


def side_on(rng):
    """A pose that does not look along a banana."""
    turn = rotation_about([0, 0, rng.uniform(0, 7)]) @ rotation_about(
        [0, rng.uniform(-0.6, 0.6), 0]
    )
    return from_Rt(turn @ rotation_about([rng.uniform(0, 7), 0, 0]), [0.05, -0.03, 0.6])


@given(seeds)
def test_the_rasteriser_agrees_with_casting_each_ray(seed):
    rng = np.random.default_rng(seed)
    camera = Camera(20, 26, 8.3, 13.1, 20, 24)
    corners = rng.uniform(-1, 1, (6, 3, 3)) * (1, 1, 0.5) + (0, 0, 1.2)
    rays = camera.rays(np.stack(np.meshgrid(range(20), range(24)), axis=-1))
    expected = np.full((24, 20), np.inf)
    for triangle in corners:
        weights = rays @ np.linalg.inv(triangle)
        expected = np.minimum(
            expected, np.where((weights >= 0).all(axis=2), 1 / weights.sum(axis=2), np.inf)
        )
    mesh = Mesh(corners.reshape(-1, 3), np.arange(18).reshape(-1, 3))
    np.testing.assert_allclose(depth_image(mesh, camera), expected)
    patch = rasterise(mesh, camera, overscan=1)
    seen = patch.in_frame(interpolate(mesh.vertices, mesh, camera, patch), camera)
    np.testing.assert_allclose(seen[..., 2], np.where(np.isfinite(expected), expected, 0))


@given(seeds)
def test_pnp_recovers_a_pose(banana, seed):
    T, points = random_pose(np.random.default_rng(seed)), banana.mesh.vertices[::20]
    posed = transform(T, points)
    seen = posed[:, :2] / posed[:, 2:]
    assert np.allclose(
        solve_pnp(points, seen, initial_pose(points, seen, np.ones(len(seen)))), T, atol=1e-6
    )


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("size", [40, 400])
def test_a_crop_shows_each_point_where_its_camera_says(seed, size):
    rng = np.random.default_rng(seed)
    centre = rng.uniform(210, 270, 2)
    y, x = np.mgrid[:480, :640]
    spot = centre + rng.uniform(-0.2, 0.2, 2) * size
    picture = 255 * np.exp(-((x - spot[0]) ** 2 + (y - spot[1]) ** 2) / (size / 12) ** 2)
    crop, R = aim(
        CAMERA,
        np.concatenate([centre - size / 2, centre + size / 2]),
        64,
        MARGIN,
        rng.uniform(0, 6),
    )
    found = ndimage.center_of_mass(
        warp(Image.fromarray(picture.astype(np.uint8)), CAMERA, crop, R)
    )[::-1]
    assert np.abs(found - crop.project(CAMERA.rays(spot) @ R)).max() < 0.08


def test_straightening_undoes_a_lens():
    lens = Lens(CAMERA, (-0.25, 0.08, 0.002, -0.001))
    true = np.array([70.0, 60.0])
    bent = lens.distort(true)
    assert np.linalg.norm(bent - true) > 10
    y, x = np.mgrid[:480, :640]
    photo = (255 * np.exp(-((x - bent[0]) ** 2 + (y - bent[1]) ** 2) / 20)).astype(np.uint8)
    found = ndimage.center_of_mass(lens.straighten(np.dstack([photo] * 3))[20:120, 20:120, 0])[::-1]
    assert np.abs(np.add(found, 20) - true).max() < 0.2
    assert np.allclose(lens.straighten_box(np.tile(bent, 2)), np.tile(true, 2), atol=0.01)


@given(seeds)
def test_the_papers_heads_decode_to_the_pose_that_best_draws_their_picture(banana, seed):
    rng = np.random.default_rng(seed)
    T, offsets = random_pose(rng), banana.variation.sample(rng)
    crop, R = aim(CAMERA, CAMERA.box(banana.instance(offsets).moved(T).vertices), 128, MARGIN)
    own = Camera.centred(direct_regression.FOCAL * 64, 128, 128)
    said = from_Rt(R.T) @ T
    said[2, 3] *= own.fx / crop.fx
    heads = (
        said[:3, :3],
        said[:3, 3] / banana.length,
        offsets / banana.length / direct_regression.OFFSET_UNIT,
    )
    assert np.allclose(
        direct_regression.decode(banana, own, *heads).T_camera_fruit, said, atol=1e-9
    )

    points = banana.space.deform(offsets)[direct_regression.keypoints(banana)]
    picture = own.project(transform(said, points))
    found = from_Rt(R.T) @ direct_regression.decode(banana, crop, *heads).rotated(R).T_camera_fruit

    def misses(step):
        moved = from_Rt(rotation_about(step[:3]) @ found[:3, :3], found[:3, 3] + step[3:])
        return (crop.project(transform(moved, points)) - picture).ravel()

    assert np.abs(least_squares(misses, np.zeros(6)).x).max() < 1e-4


def true_maps(category, offsets, T, crop):
    mesh = category.instance(offsets).moved(T)
    fine = crop.resized(512, 512)
    patch = rasterise(mesh, fine)
    filled = patch.in_frame(patch.mask, fine).reshape(128, 4, 128, 4).mean(axis=(1, 3))
    values = patch.in_frame(
        interpolate(category.mesh.vertices * 2 / category.mesh.extent, mesh, fine, patch), fine
    )
    share = filled.reshape(32, 4, 32, 4).mean(axis=(1, 3))[..., None].clip(1e-9)
    coordinates = (values.reshape(32, 16, 32, 16, 3).mean(axis=(1, 3)) / share).transpose(2, 0, 1)
    return DensePrediction(
        np.stack([8 * filled - 4] * 2), coordinates, np.full((3, 32, 32), np.log(0.005))
    )


@pytest.fixture(scope="module")
def solver(banana):
    return Solver(banana)


@pytest.mark.parametrize("seed", range(25))
def test_the_solver_recovers_pose_and_outline_from_true_maps(banana, solver, seed):
    rng = np.random.default_rng(seed)
    T, offsets = side_on(rng), banana.variation.sample(rng)
    truth = banana.instance(offsets).moved(T)
    crop, R = aim(CAMERA, CAMERA.box(truth.vertices), 128, MARGIN)
    found = solver.solve(true_maps(banana, offsets, from_Rt(R.T) @ T, crop), crop).estimate.rotated(
        R
    )
    assert np.degrees(rotation_angle(invert(T) @ found.T_camera_fruit)) < 7
    a, b = (np.isfinite(depth_image(mesh, CAMERA)) for mesh in (truth, found.mesh()))
    assert (a & b).sum() / (a | b).sum() > 0.95
    assert rotation_angle(banana.space.hidden_pose(found.offsets)) < 1e-8
    assert np.degrees(rotation_angle(invert(found.T_camera_fruit) @ found.T_camera_flipped)) > 120
    # One picture cannot tell size from distance.
    spreads, directions = np.linalg.eigh(found.covariance[3:, 3:])
    assert spreads[0] > 0 and abs(directions[:, 2] @ T[:3, 3]) > 0.99 * np.linalg.norm(T[:3, 3])


def turn_at(R, spread, confidence=0.9):
    return RotationPrediction(R[:3, :2].T, np.full(2, spread), confidence)


@pytest.mark.parametrize("seed", range(5))
def test_the_networks_rotation_counts_by_how_sure_it_is(banana, solver, seed):
    rng = np.random.default_rng(seed)
    T, offsets = side_on(rng), banana.variation.sample(rng)
    crop, R = aim(CAMERA, CAMERA.box(banana.instance(offsets).moved(T).vertices), 128, MARGIN)
    maps = true_maps(banana, offsets, from_Rt(R.T) @ T, crop)
    alone = solver.solve(maps, crop).estimate.T_camera_fruit
    rolled = alone @ from_Rt(rotation_about([0.3, 0, 0]))
    sure, unsure = (
        solver.solve(replace(maps, turn=turn_at(rolled, s)), crop).estimate for s in (0.005, 9)
    )
    assert rotation_angle(invert(rolled) @ sure.T_camera_fruit) < 0.03 and sure.confidence == 0.9
    assert rotation_angle(invert(alone) @ unsure.T_camera_fruit) < 0.01


@pytest.mark.parametrize("axis", range(3))
def test_a_mirrored_reading_confirms_a_rotation_or_puts_it_in_doubt(axis):
    R = rotation_about(np.random.default_rng(axis).normal(size=3))
    maps = DensePrediction(
        np.ones((2, 8, 8)), np.ones((3, 2, 2)), np.zeros((3, 2, 2)), turn_at(R, 0.1)
    )
    in_mirror = np.diag([-1, 1, 1]) @ R @ np.diag(1 - 2 * np.eye(3)[axis])
    same = maps.with_mirrored(replace(maps, turn=turn_at(in_mirror, 0.1)), axis).turn
    assert rotation_angle(same.R.T @ R) < 1e-9 and same.confidence == pytest.approx(0.9)
    other = replace(maps, turn=turn_at(in_mirror @ rotation_about([0, 3, 0]), 0.3))
    torn = maps.with_mirrored(other, axis).turn
    assert rotation_angle(torn.R.T @ R) < 1e-9 and torn.confidence < 0.5


def test_empty_maps_give_no_fruit(solver):
    maps = DensePrediction(
        np.full((2, 128, 128), -5.0), np.zeros((3, 32, 32)), np.zeros((3, 32, 32))
    )
    assert solver.solve(maps, Camera.centred(400, 128, 128)) is None


def test_a_turn_about_an_axial_fruits_axis_is_no_error(banana):
    spin, tilt = from_Rt(rotation_about([0, 0, 1])), from_Rt(rotation_about([0.3, 0, 0]))
    apple = load_category("apple")
    assert rotation_error(apple, tilt @ spin, np.eye(4)) == pytest.approx(0.3)
    assert rotation_error(banana, spin, np.eye(4)) == pytest.approx(1)


def test_votes_become_one_box_for_each_fruit():
    boxes = np.array([[10, 10, 90, 40], [20, 44, 110, 80]])
    logits, distances = np.full((1, 12, 16), -9.0), np.ones((4, 12, 16))
    y, x = (np.mgrid[:12, :16] + 0.5) * STRIDE
    for x0, y0, x1, y1 in boxes:
        inside = (x > x0) & (x < x1) & (y > y0) & (y < y1)
        logits[0, inside], distances[:, inside] = (
            5,
            np.stack([x - x0, y - y0, x1 - x, y1 - y])[:, inside],
        )
    found = sorted(boxes_from_votes(logits, distances, ["banana"]), key=lambda d: d.box[0])
    assert np.allclose([detection.box for detection in found], boxes)


@given(seeds)
def test_windows_cover_each_pixel_of_a_mask_once(seed):
    mask = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(150, 200)), 9) > 0.04
    count = np.zeros(mask.shape, int)
    for window in cover(mask):
        count[window] += 1
    assert (count[mask] == 1).all() and count.max() <= 1
