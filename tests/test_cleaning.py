"""Finding the one fruit in a scan, for every job and panel that takes a mesh."""

import numpy as np
import pytest
import trimesh
from conftest import needs, shared
from PIL import Image

from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.geometry.cleaning import clean_scan
from plantpose_addon.core.geometry.mesh import Mesh, joined
from plantpose_addon.core.geometry.pointcloud import sample_surface
from plantpose_addon.core.geometry.transforms import from_Rt, rotation_about, transform
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.meshes import ply_bytes, read_scan
from plantpose_addon.pipeline.categories import convert_distractor, convert_mesh
from plantpose_addon.pipeline.progress import silent

MAP_ORIGIN = np.array([512_000.0, 4_300_000.0, 80.0])
TILT = from_Rt(rotation_about([0.5, -0.8, 0.2]), [1, 2, 3])


def ball(radius=0.035, at=(0, 0, 0), detail=3):
    sphere = trimesh.creation.icosphere(detail, radius)
    return Mesh(sphere.vertices + at, np.array(sphere.faces))


def box(sides, at):
    solid = trimesh.creation.box(sides)
    return Mesh(solid.vertices + at, np.array(solid.faces))


def grid(side, height_of, count=50):
    x, y = np.meshgrid(*[np.linspace(-side / 2, side / 2, count)] * 2)
    corners = np.arange(count**2).reshape(count, count)[:-1, :-1].reshape(-1, 1)
    faces = (corners + np.array([0, 1, count + 1, 0, count + 1, count])).reshape(-1, 3)
    return Mesh(np.column_stack([x.ravel(), y.ravel(), height_of(x, y).ravel()]), faces)


def dome_on_table():
    """One surface, as a scanner fuses a fruit with its table."""
    return grid(0.2, lambda x, y: np.sqrt((0.035**2 - x**2 - y**2).clip(0)), count=80)


def soup(mesh):
    return Mesh(mesh.vertices[mesh.faces.ravel()], np.arange(mesh.faces.size).reshape(-1, 3))


def cloud(mesh, count=8000):
    points = sample_surface(mesh, count, np.random.default_rng(0)).points
    return Mesh(points, np.zeros((0, 3), int))


def points_outwards(mesh):
    outwards = mesh.vertices[mesh.faces].mean(axis=1) - mesh.bounds.mean(axis=0)
    return (np.sum(mesh.face_vectors() * outwards, axis=1) > 0).all()


STEM = box((0.003, 0.003, 0.02), at=(0, 0, 0.0455))
CRUMB = ball(0.002, at=(0.1, 0, 0), detail=1)


@pytest.mark.parametrize("form", [lambda mesh: mesh, soup, cloud])
def test_a_clean_scan_is_returned_as_it_is(banana, form):
    scan = form(banana.mesh)
    fruit = clean_scan(scan)
    assert fruit.mesh is scan
    assert fruit.summary() == ""


def test_the_real_scans_are_clean():
    paths = [p for p in shared("scans").rglob("*") if p.suffix in (".obj", ".ply", ".stl", ".gltf")]
    assert {clean_scan(read_scan(path)).summary() for path in paths} == {""}


@pytest.mark.parametrize("per_metre", [1, 1000])
@pytest.mark.parametrize(
    "table",
    [
        grid(0.3, lambda x, y: 0 * x - 0.035),
        grid(3, lambda x, y: 0 * x - 0.035, count=2),
        grid(0.3, lambda x, y: np.random.default_rng(0).normal(-0.035, 3e-4, x.shape)),
        box((0.3, 0.2, 0.02), at=(0, 0, -0.045)),
        box((0.5, 0.5, 0.4), at=(0, 0, -0.235)),
    ],
    ids=["sheet", "floor", "rough", "board", "block"],
)
def test_the_table_and_crumbs_go_and_the_stem_stays(table, per_metre):
    whole = joined([ball(), STEM])
    fruit = clean_scan(joined([whole, CRUMB, table]).moved(TILT).scaled(per_metre))
    assert np.array_equal(fruit.mesh.faces, whole.faces)
    assert fruit.summary() == "Removed the table and 1 loose piece."


@pytest.mark.parametrize("form", [soup, cloud])
def test_a_fruit_is_cut_from_a_table_that_it_is_fused_with(form):
    fruit = clean_scan(form(dome_on_table()))
    assert fruit.had_table
    assert fruit.mesh.extent[:2] == pytest.approx(0.07, abs=0.003)
    assert 0 < fruit.mesh.bounds[0, 2] < 0.005


@pytest.mark.parametrize(
    "scan",
    [
        joined([ball(), ball(0.03, at=(0.2, 0, 0))]),
        joined([ball(), ball(0.03, at=(0.064, 0, 0))]),
        joined([ball(), ball(0.03, at=(0.1, 0, -0.005)), grid(0.4, lambda x, y: 0 * x - 0.035)]),
        cloud(joined([ball(), ball(0.03, at=(0.1, 0, 0))])),
    ],
    ids=["apart", "touching", "on a table", "cloud"],
)
def test_two_fruit_are_refused_with_their_lengths(scan):
    with pytest.raises(PlantPoseError, match=r"2 separate .* (70|69\.\d) and (60|59\.\d) units"):
        clean_scan(scan.scaled(1000))


def test_a_wall_is_not_taken_for_a_small_fruit():
    floor = grid(0.6, lambda x, y: 0 * x - 0.035)
    wall = floor.moved(from_Rt(rotation_about([np.pi / 2, 0, 0]), [0, 0.2, 0.3])).scaled(0.9)
    assert clean_scan(joined([ball(), floor, wall])).mesh.extent == pytest.approx(ball().extent)


@pytest.mark.parametrize("count", range(3000, 3008))
def test_a_cloud_stays_in_one_piece_wherever_its_cells_fall(banana, count):
    assert clean_scan(cloud(banana.mesh, count).moved(TILT)).kept.all()


def test_an_unevenly_dense_cloud_is_one_fruit():
    points = load_category("strawberry").mesh.vertices
    assert clean_scan(Mesh(points, np.zeros((0, 3), int))).kept.all()


def test_the_shells_of_one_fruit_are_not_two_fruit():
    whole = ball()
    height = whole.vertices[:, 2]
    halves = joined([whole.part(height > -0.005), whole.part(height < 0.005).scaled(1.01)])
    assert clean_scan(halves).mesh is halves


@pytest.mark.parametrize("share", [0.1, 0.6, 1])
@pytest.mark.parametrize("form", [lambda mesh: mesh, soup])
def test_faces_are_turned_outwards(share, form, rng):
    is_inward = rng.random(len(ball().faces)) < share
    fruit = clean_scan(form(ball().turned(is_inward)))
    assert np.array_equal(fruit.turned, is_inward)
    assert points_outwards(fruit.mesh)


def convert(path, out):
    """`import_category`'s work, in this process's Blender."""
    options = dict.fromkeys(["units", "length_mm", "skin", "lattice"])
    note = convert_mesh(mesh=str(path), out=str(out), name="a", report=silent, **options)
    return load_category(out), note


def blender_mesh(blender, category):
    with blender.data.libraries.load(str(category.materials.path)) as (stored, loaded):
        loaded.meshes = stored.meshes
    return loaded.meshes[0]


@needs("bpy")
@pytest.mark.parametrize("suffix", [".obj", ".ply", ".off", ".stl", ".glb"])
def test_a_category_has_full_precision_in_map_coordinates(blender, tmp_path, suffix):
    scan = joined([ball(), CRUMB])
    scan = scan.turned(np.ones(len(scan.faces), bool))
    far = trimesh.Trimesh(scan.vertices + MAP_ORIGIN, scan.faces, process=False)
    path = tmp_path / f"far{suffix}"
    centre = MAP_ORIGIN + 0.1
    far.apply_translation([0.1] * 3)
    if suffix == ".ply":
        path.write_bytes(ply_bytes(Mesh(np.array(far.vertices), scan.faces)))
    elif suffix == ".glb":
        scene = trimesh.Scene()
        scene.add_geometry(trimesh.Trimesh(scan.vertices, scan.faces), transform=from_Rt(t=centre))
        scene.export(path)
        centre = transform(from_Rt(rotation_about([np.pi / 2, 0, 0])), centre)
    else:
        far.export(path, file_type="stl_ascii" if suffix == ".stl" else None)

    category, note = convert(path, tmp_path / "out")
    assert note == "Removed 1 loose piece. Turned 1,280 faces outwards."
    assert np.linalg.norm(category.mesh.vertices, axis=1) == pytest.approx(0.035, abs=1e-6)
    assert transform(category.T_base_source, centre) == pytest.approx([0, 0, 0], abs=1e-6)
    assert points_outwards(category.mesh)


@needs("bpy")
@pytest.mark.parametrize("origin", [np.zeros(3), MAP_ORIGIN])
def test_a_texture_stays_in_place_and_the_cut_is_closed(blender, tmp_path, origin):
    scan = dome_on_table()
    lines = ["mtllib skin.mtl", "usemtl skin"]
    lines += ["v {:.6f} {:.6f} {:.6f}".format(*vertex) for vertex in scan.vertices + origin]
    lines += [f"vt {x + 0.5} {y + 0.5}" for x, y, _ in scan.vertices]
    lines += [f"f {a}/{a} {b}/{b} {c}/{c}" for a, b, c in scan.faces + 1]
    (tmp_path / "a.obj").write_text("\n".join(lines))
    (tmp_path / "skin.mtl").write_text("newmtl skin\nmap_Kd -s 1 1 1 my skin.png\n")
    Image.new("RGB", (4, 4), "red").save(tmp_path / "my skin.png")

    category, note = convert(tmp_path / "a.obj", tmp_path / "out")
    assert note == "Removed the table."
    assert trimesh.Trimesh(category.mesh.vertices, category.mesh.faces, process=False).is_volume
    data = blender_mesh(blender, category)
    uv = np.array([corner.vector for corner in data.uv_layers[0].uv])
    assert uv - 0.5 == pytest.approx(
        category.mesh.vertices[category.mesh.faces.ravel(), :2], abs=1e-4
    )


@needs("bpy")
def test_vertex_colours_survive_and_a_distractor_keeps_its_parts(blender, tmp_path):
    scan = joined([CRUMB, ball()])
    colours = np.where(scan.vertices[:, :1] > 0.05, [0, 0, 255], [255, 0, 0])
    trimesh.Trimesh(scan.vertices, scan.faces, vertex_colors=colours).export(tmp_path / "a.ply")
    category, _ = convert(tmp_path / "a.ply", tmp_path / "fruit")
    stored = blender_mesh(blender, category).color_attributes[0].data
    assert {tuple(each.color) for each in stored} == {(1, 0, 0, 1)}
    convert_distractor(mesh=str(tmp_path / "a.ply"), out=str(tmp_path / "prop"), report=silent)
    assert len(load_category(tmp_path / "prop").mesh.faces) == len(scan.faces)


@needs("bpy")
def test_the_panels_clean_a_copy_and_leave_the_users_object(addon, tmp_path):
    from plantpose_addon.scene.objects import read_mesh

    scan = joined([ball(), CRUMB, grid(0.3, lambda x, y: 0 * x - 0.035)])
    (tmp_path / "a.ply").write_bytes(ply_bytes(scan.moved(from_Rt(t=MAP_ORIGIN))))
    addon.context.scene.plantpose.align.category = "apple"
    addon.ops.plantpose.open_scan(filepath=str(tmp_path / "a.ply"))
    original = addon.context.object
    original.data.uv_layers.new()
    before = read_mesh(original.data)
    for operator in (addon.ops.plantpose.adopt, addon.ops.plantpose.remove_table):
        operator()
        copy = addon.context.object.data
        assert read_mesh(copy).extent == pytest.approx(ball().extent, abs=1e-5)
        assert copy.uv_layers
    assert np.array_equal(read_mesh(original.data).vertices, before.vertices)
