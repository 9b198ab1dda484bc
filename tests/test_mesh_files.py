"""Reading and writing the mesh files that scanners and converters write."""

import numpy as np
import pytest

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
