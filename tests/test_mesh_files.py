"""Reading and writing the mesh files that scanners and converters write."""

import numpy as np
import pytest
import trimesh

from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.geometry.mesh import Mesh
from plantpose_addon.formats.meshes import ply_bytes, read_scan

MAP_ORIGIN = np.array([512_000.0, 4_300_000.0, 80.0])
NO_FACES = np.zeros((0, 3), int)


@pytest.mark.parametrize("has_faces", [True, False])
def test_a_ply_file_has_doubles_only_where_it_needs_them(banana, tmp_path, has_faces):
    near = Mesh(banana.mesh.vertices, banana.mesh.faces if has_faces else NO_FACES)
    far = near.with_vertices(near.vertices + MAP_ORIGIN)
    assert b"double" not in ply_bytes(near)
    (tmp_path / "far.ply").write_bytes(ply_bytes(far, comment="one\ntwo"))
    assert b"comment one\ncomment two\n" in (tmp_path / "far.ply").read_bytes()
    (tmp_path / "far.ply").write_bytes(ply_bytes(far, comment="The size is assumed."))
    read = read_scan(tmp_path / "far.ply")
    assert np.array_equal(read.vertices, far.vertices)
    assert np.array_equal(read.faces, far.faces)


PYRAMID = np.array([[0, 0, 0], [0, 2, 0], [2, 2, 0], [2, 0, 0], [1, 1, 1.5]]) + 1
POLYGONS = [[0, 1, 2, 3], [1, 0, 4], [2, 1, 4], [3, 2, 4], [0, 3, 4]]
ROWS = "".join(f"{x} {y} {z}\n" for x, y, z in PYRAMID)
COUNTED_FACES = "".join(f"{len(face)} {' '.join(map(str, face))}\n" for face in POLYGONS)


def pyramid_obj(first_index=1, shift=0):
    lines = [f"v {x + shift} {y} {z}" for x, y, z in PYRAMID]
    lines += ["f " + " ".join(str(index + first_index) for index in face) for face in POLYGONS]
    return "\n".join(lines) + "\n"


def ply_header(form, extra=""):
    return (
        f"ply\nformat {form} 1.0\ncomment Größe\nelement vertex 5\n{extra}"
        "property double x\nproperty double y\nproperty double z\n"
        "element face 5\nproperty list uchar int vertex_indices\nend_header\n"
    )


TEXTS = {
    "a.obj": pyramid_obj(),
    "a.ply": ply_header("ascii") + ROWS + COUNTED_FACES,
    "a.off": f"OFF\n# Größe\n5 5 0\n{ROWS}{COUNTED_FACES}",
}
SPELLINGS = {
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "Latin-1": lambda text: text.encode("latin-1"),
    "carriage returns": lambda text: text.replace("\n", "\r").encode(),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "indents and empty lines": lambda text: text.replace("\n", " \r\n\r\n  ").encode(),
}


def read_bytes(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    return read_scan(tmp_path / name)


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("name", TEXTS)
def test_a_text_mesh_is_the_same_however_it_is_saved(tmp_path, name, spelling):
    mesh = read_bytes(tmp_path, name, SPELLINGS[spelling](TEXTS[name]))
    assert len(mesh.faces) == 6
    assert mesh.volume() == pytest.approx(2)


def test_negative_indices_count_back_from_their_own_line(tmp_path):
    text = "mtllib gone.mtl\n" + pyramid_obj(-5) + pyramid_obj(-5, shift=10)
    mesh = read_bytes(tmp_path, "a.obj", text.encode())
    assert mesh.surface_centre()[0] == pytest.approx(7)


@pytest.mark.parametrize(("form", "order"), [("little", "<"), ("big", ">")])
def test_a_binary_ply_may_mix_polygons_and_have_other_properties(tmp_path, form, order):
    header = ply_header(f"binary_{form}_endian", extra="property ushort quality\n")
    rows = b"".join(b"\n\r" + row.astype(f"{order}f8").tobytes() for row in PYRAMID)
    faces = b"".join(bytes([len(f)]) + np.array(f, f"{order}i4").tobytes() for f in POLYGONS)
    mesh = read_bytes(tmp_path, "a.ply", header.encode("latin-1") + rows + faces + b"\n")
    assert np.array_equal(mesh.vertices, PYRAMID)
    assert mesh.volume() == pytest.approx(2)


@pytest.mark.parametrize(
    "text",
    [
        "5\n" + ROWS,
        "//X,Y,Z\n" + ROWS.replace(" ", ","),
        "A scan\nx;y;z\n" + ROWS.replace(" ", ";").replace(".", ","),
        ROWS.replace(".", ","),
        ROWS.replace(" ", ", ").replace("\n", ", 0.5, -0.5, 0.7\n"),
        "id z y x\n" + "".join(f"7 {z} {y} {x}\n" for x, y, z in PYRAMID),
    ],
)
def test_an_xyz_file_gives_its_points(tmp_path, text):
    assert np.array_equal(read_bytes(tmp_path, "a.xyz", text.encode()).vertices, PYRAMID)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.ply", TEXTS["a.ply"][:-8], "cut short"),
        ("a.off", TEXTS["a.off"][:-8], "cut short"),
        ("a.obj", TEXTS["a.obj"][:-3], "cut short"),
        ("a.obj", pyramid_obj(0), "index 0"),
        ("a.obj", pyramid_obj().replace(".", ","), "commas"),
        ("a.xyz", ROWS + "1 2\n", "from 2 to 3 values"),
    ],
)
def test_a_damaged_text_is_refused_with_its_cause(tmp_path, name, text, message):
    with pytest.raises(PlantPoseError, match=message):
        read_bytes(tmp_path, name, text.encode())


def test_a_shape_that_single_precision_has_lost_is_refused(banana, tmp_path):
    trimesh.Trimesh(banana.mesh.vertices + MAP_ORIGIN, banana.mesh.faces).export(tmp_path / "a.stl")
    with pytest.raises(PlantPoseError, match="single precision"):
        read_scan(tmp_path / "a.stl")
