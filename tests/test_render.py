"""The renderer against arithmetic."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
from conftest import SMALL, needs
from PIL import Image
from scipy import ndimage

from plantpose_addon.core.geometry.camera import Camera, look_at
from plantpose_addon.core.geometry.raster import depth_image
from plantpose_addon.core.geometry.transforms import (
    T_OPENCV_BLENDER,
    from_Rt,
    invert,
    random_rotation,
)
from plantpose_addon.core.synthesis import props
from plantpose_addon.core.synthesis.labels import label_view
from plantpose_addon.core.synthesis.recipe import SensorRecipe
from plantpose_addon.core.synthesis.scene_spec import Body, Fruit, Material, SceneSpec, Sky, View
from plantpose_addon.core.synthesis.sensor import measure_depth, tone_map
from plantpose_addon.formats.bop import SceneWriter

pytestmark = needs("bpy")


def plain(colour=(128, 128, 128)):
    return Material(np.full((2, 2, 3), colour, np.uint8))


def scene_of(*bodies):
    sky = Sky("forest", 0, strength=1)
    return SceneSpec(
        "table", room=[], bodies=list(bodies), rest_bounds=np.zeros((2, 3)), sky=sky, lamps=[]
    )


@pytest.fixture
def fruit(banana):
    """A function that makes a body of any mesh, which is labelled as a fruit."""

    def labelled_body(mesh, T_world_body, material=None):
        if material is None:
            material = plain()
        category = replace(banana, mesh=mesh, skin_coordinates=np.zeros((len(mesh.vertices), 2)))
        truth = Fruit(category, offsets=np.zeros((1, 3)), ripeness=0.5)
        return Body(mesh, material, T_world_body, fruit=truth)

    return labelled_body


@pytest.fixture
def engine(tmp_path):
    from plantpose_addon.scene.rendering.cycles import Cycles
    from plantpose_addon.scene.rendering.qualities import SETTINGS_BY_QUALITY

    return Cycles(SETTINGS_BY_QUALITY["standard"], crops=False, threads=2, scratch=tmp_path)


def render(engine, scene_spec, camera, T_world_camera=None):
    if T_world_camera is None:
        T_world_camera = np.eye(4)
    view = View(camera, T_world_camera, target=None)
    return view, next(engine.render(scene_spec, [view]))


def written(scene_spec, view, frame):
    """The scene's BOP files by name. Of each JSON file, only the image's own entry is given."""
    writer = SceneWriter(0, scene_spec, 1, {})
    photo = tone_map(frame.light, SensorRecipe(), np.random.default_rng(0))
    depth = measure_depth(frame.depth, view.camera, strength=0, rng=None)
    writer.add_image(view, photo, depth, label_view(scene_spec, view, frame))
    files = {}
    for path, content in writer.finish().items():
        name = path.removeprefix("train_pbr/000000/")
        if name.startswith(("scene_gt", "scene_camera")):
            files[name] = json.loads(content)["0"]
        else:
            files[name] = content
    return files


@pytest.mark.parametrize(
    "camera",
    [
        Camera(50, 61, 20.2, 39, 48, 64),
        Camera(80, 55, 40.7, 11, 64, 48),
        Camera(57.24114, 57.357, 32.526, 24.2, 64, 48),
        Camera.centred(9, 400, 8),
    ],
)
def test_rendered_depth_is_at_the_cameras_pixel_centres(engine, fruit, camera):
    """A plane tilted both ways turns a shift of 0.05 px into 0.1 mm or more."""
    engine.scene.render.resolution_percentage = 50
    T = look_at(np.array([0.25, 0.2, 0.4]), np.zeros(3), roll=0.7)
    floor = fruit(props.slab((0.5, 0.5, 0.01)), np.eye(4))
    _, frame = render(engine, scene_of(floor), camera, T)
    expected = depth_image(floor.mesh.moved(invert(T)), camera)
    assert frame.light.shape == (camera.height, camera.width, 3)
    assert np.array_equal(frame.fruit_index == 1, np.isfinite(expected))
    assert np.allclose(frame.depth, expected, rtol=0, atol=1e-4)


def test_a_centred_body_is_centred_on_the_principal_point(engine, fruit):
    disc = props.lathe(np.array([[0.0, 1], [1, 1]]), (0.2, 0.2, 0.01), 64)
    scene_spec = scene_of(fruit(disc, from_Rt(t=(0, 0, 0.5))))
    view, frame = render(engine, scene_spec, Camera.centred(60, 64, 48))
    assert ndimage.center_of_mass(frame.fruit_index) == pytest.approx((23.5, 31.5))
    assert written(scene_spec, view, frame)["scene_camera.json"]["cam_K"][2:6:3] == [31.5, 23.5]


def test_each_pose_is_written_in_opencvs_frame(engine, fruit, banana, rng):
    positions = [(0.1, 0.05, -0.5), (-0.1, 0, -0.6), (0, -0.1, -0.7)]
    poses = [from_Rt(random_rotation(rng), t) for t in positions]
    scene_spec = scene_of(*(fruit(banana.instance(), T) for T in poses))
    view, frame = render(engine, scene_spec, SMALL, T_OPENCV_BLENDER)
    truth = written(scene_spec, view, frame)["scene_gt.json"]
    assert truth[0]["cam_t_m2c"] == pytest.approx([100, -50, 500])
    for entry, T in zip(truth, poses, strict=True):
        assert entry["cam_R_m2c"] == pytest.approx((T_OPENCV_BLENDER @ T)[:3, :3].ravel())


@pytest.mark.parametrize("far", [1.0, 8.0])
def test_depth_is_planar_unblended_and_never_wraps(engine, fruit, far):
    card = fruit(props.slab((0.2, 0.2, 1e-4)), from_Rt(t=(0, 0, 0.4)))
    wall = Body(props.slab((1.5 * far, 1.2 * far, 1e-4)), plain(), from_Rt(t=(0, 0, far)))
    scene_spec = scene_of(card, wall)
    files = written(scene_spec, *render(engine, scene_spec, Camera.centred(32, 64, 48)))
    stored = np.asarray(Image.open(io.BytesIO(files["depth/000000.png"])))
    depth_mm = stored * files["scene_camera.json"]["depth_scale"]
    assert np.unique(depth_mm) == pytest.approx([0, 400, far * 1000])


def test_boxes_and_counts_include_what_is_outside_the_frame(engine, fruit):
    card = fruit(props.slab((0.2, 0.1, 1e-5)), from_Rt(t=(-0.32, 0, 1)))
    scene_spec = scene_of(card)
    view, frame = render(engine, scene_spec, Camera.centred(100, 64, 48))
    info = written(scene_spec, view, frame)["scene_gt_info.json"][0]
    assert info == {
        "bbox_obj": [-10, 19, 19, 9],
        "bbox_visib": [0, 19, 9, 9],
        "px_count_all": 200,
        "px_count_valid": 100,
        "px_count_visib": 100,
        "visib_fract": 0.5,
    }


def test_a_scene_never_shows_the_previous_scenes_texture(engine, fruit):
    for index in range(9):
        material = plain(np.roll([250, 10, 10], index))
        card = fruit(props.slab((1, 1, 0.01)), from_Rt(t=(0, 0, 0.5)), material)
        _, frame = render(engine, scene_of(card), Camera.centred(20, 8, 8))
        assert frame.light.mean(axis=(0, 1)).argmax() == index % 3


def test_the_second_pass_lands_on_the_fruit(engine, fruit, rng):
    from plantpose_addon.scene.rendering.passes import read_passes

    squares = rng.integers(0, 2, (8, 8, 1)) * 255
    chequered = Material(np.kron(squares, np.ones((16, 16, 3))).astype(np.uint8))
    card = fruit(props.slab((0.2, 0.2, 0.01), tile=0.2), from_Rt(t=(0.1, -0.05, 0.6)), chequered)
    _, frame = render(engine, scene_of(card), SMALL)
    whole = read_passes(engine._render_pass(engine.settings.fruit)).light
    on_fruit = frame.fruit_index > 0
    assert np.abs(frame.light - whole)[on_fruit].mean() < 0.05 * whole[on_fruit].mean()


@pytest.mark.parametrize("roughness", [None, 0.4])
def test_coarse_light_gives_the_picture_and_labels_of_a_whole_render(engine, fruit, rng, roughness):
    squares = rng.integers(40, 250, (8, 8, 3))
    chequered = Material(np.kron(squares, np.ones((16, 16, 1))).astype(np.uint8), roughness)
    floor = Body(props.slab((0.8, 0.8, 0.01), tile=0.4), chequered)
    box = fruit(props.slab((0.05, 0.05, 0.05)), from_Rt(t=(0, 0, 0.01)))
    camera = Camera.centred(400, 601, 401)
    T = look_at(np.array([0.5, 0.2, 0.3]), np.zeros(3))
    _, coarse = render(engine, scene_of(floor, box), camera, T)
    assert engine._switch is not None
    engine.settings = replace(engine.settings, coarse=None)
    _, whole = render(engine, scene_of(floor, box), camera, T)

    assert np.array_equal(coarse.fruit_index, whole.fruit_index)
    assert np.array_equal(coarse.depth, whole.depth)
    for region in (np.isinf(whole.depth), np.isfinite(whole.depth)):
        brightness = whole.light[region].mean()
        assert coarse.light[region].mean() == pytest.approx(brightness, rel=0.02)
        assert np.abs(coarse.light - whole.light)[region].mean() < 0.05 * brightness


def test_a_distant_floor_does_not_alias(engine, rng):
    grain = Material(np.repeat(rng.integers(60, 200, (256, 256, 1), np.uint8), 3, axis=2))
    floor = Body(props.slab((20, 20, 0.01), tile=0.25), grain)
    T = look_at(np.array([1.0, 0, 0.3]), np.array([0, 0, 0.2]))
    _, frame = render(engine, scene_of(floor), Camera.centred(500, 640, 480), T)
    is_distant = (frame.depth > 2) & (frame.depth < 4)
    roughness = np.abs(np.diff(frame.light, axis=1))[is_distant[:, 1:]].mean()
    assert roughness < 0.15 * frame.light[is_distant].mean()


def test_a_skys_sun_makes_no_fireflies(engine):
    from plantpose_addon.scene.rendering.qualities import Sampling

    floor = Body(props.slab((9, 9, 0.01)), plain())
    scene_spec = replace(scene_of(floor), sky=Sky("city", azimuth=1.0, strength=1))
    render(engine, scene_spec, SMALL, look_at(np.array([0.1, 0, 1]), np.zeros(3)))
    light = engine._render_whole(Sampling(2, denoiser=None)).light
    assert light.max() < 8 * light.mean()


def test_a_textures_colour_includes_what_is_painted_and_not_saved(blender):
    from plantpose_addon.scene.colour_sampling import mean_colour
    from plantpose_addon.scene.materials import new_image

    image = new_image("Painted", np.full((8, 1100, 3), (255, 0, 255), np.uint8))
    assert mean_colour(image) == pytest.approx([1, 0, 1])


def test_depth_noise_grows_with_distance(rng):
    errors = [measure_depth(np.full((96, 128), z), SMALL, 1, rng).std() for z in (0.5, 1.0)]
    assert errors[1] / errors[0] == pytest.approx(4, rel=0.01)


def test_our_exr_reader_agrees_with_openexr(engine, fruit, banana, tmp_path):
    import OpenEXR

    from plantpose_addon.formats.imaging.exr import read_channels

    render(engine, scene_of(fruit(banana.instance(), from_Rt(t=(0, 0, 0.5)))), SMALL)
    theirs = OpenEXR.File(str(tmp_path / "frame.exr"), separate_channels=True).channels()
    ours = read_channels(tmp_path / "frame.exr")
    assert ours.keys() == theirs.keys()
    assert all(np.array_equal(ours[name], theirs[name].pixels) for name in ours)
