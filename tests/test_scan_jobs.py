"""What `align`, `learn`, `category` and `generate` refuse, keep and name."""

import json
import shutil

import pytest
from conftest import contents, needs

from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.geometry.transforms import from_Rt
from plantpose_addon.formats.meshes import ply_bytes
from plantpose_addon.pipeline import categories
from plantpose_addon.pipeline.align import align, learn, learning
from plantpose_addon.pipeline.align.scan_files import open_aligned_scan
from plantpose_addon.pipeline.align.scan_lists import list_scans
from plantpose_addon.pipeline.generate import generate


@pytest.fixture(scope="module")
def aligned(banana, tmp_path_factory):
    folder = tmp_path_factory.mktemp("aligned")
    for name, scale in (("a", 1.0), ("b", 1.1)):
        (folder / "scans" / name).mkdir(parents=True)
        scan = banana.mesh.scaled(scale).moved(from_Rt(t=(scale, 0, 0)))
        (folder / "scans" / name / "scan.ply").write_bytes(ply_bytes(scan))
    align(folder / "scans/b/scan.ply", banana, folder / "out")
    return folder


@pytest.fixture
def project(aligned, tmp_path):
    """Two scans of one name, and the alignment of the second, whose absolute path is stale."""
    folder = shutil.copytree(aligned, tmp_path / "project")
    edit_record(folder, scan="C:\\Users\\me\\project\\scans\\b\\scan.ply")
    return folder


def edit_record(project, **changes):
    path = project / "out/alignment.json"
    record = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in record.items() if value is not None}))


@pytest.fixture(params=["now", "0.3.0"])
def any_release(project, request):
    if request.param == "0.3.0":
        edit_record(project, scan_relative=None, scan_digest=None, note=None)
    return project


def test_another_scan_or_a_worse_fit_replaces_nothing_unasked(banana, any_release):
    out = any_release / "out"
    before = contents(out)
    with pytest.raises(PlantPoseError, match="another scan"):
        align(any_release / "scans/a/scan.ply", banana, out)
    with pytest.raises(PlantPoseError, match="a better fit"):
        align(any_release / "scans/b/scan.ply", banana, out, mode="rigid")
    with pytest.raises(PlantPoseError, match="would replace"):
        align(out / "fitted.ply", banana, out, overwrite=True)
    assert contents(out) == before
    align(any_release / "scans/b/scan.ply", banana, out)
    align(any_release / "scans/a/scan.ply", banana, out, mode="rigid", overwrite=True)
    assert (
        json.loads((out / "alignment.json").read_text())["scan_relative"] == "../scans/a/scan.ply"
    )


def test_an_alignment_finds_its_moved_scan_and_no_other(banana, any_release):
    assert open_aligned_scan(any_release / "out", banana).alignment.note == ""
    shutil.copy(any_release / "scans/a/scan.ply", any_release / "scans/b/scan.ply")
    assert "has changed" in open_aligned_scan(any_release / "out", banana).alignment.note
    shutil.rmtree(any_release / "scans")
    assert "is missing" in open_aligned_scan(any_release / "out", banana).alignment.note


def test_a_foreign_marker_is_refused_before_the_scan_is_read(banana, tmp_path):
    (tmp_path / "alignment.json").write_text('{"mine": 1}')
    with pytest.raises(PlantPoseError, match="did not write"):
        align(tmp_path / "missing.ply", banana, tmp_path)


def test_learning_uses_or_names_every_input(banana, project, monkeypatch):
    monkeypatch.setattr(learning, "_COMPARED_LATTICES", ())
    (project / "scans/c.fbx").write_text("?")
    found = list_scans([project / "scans", project / "out/alignment.json"])
    assert list(found.paths) == ["scan.ply", "out"]
    assert "Used once" in found.notices[1]
    with pytest.raises(PlantPoseError, match=r"c\.fbx: a scan is"):
        learn([project / "scans", project / "scans/c.fbx"], banana, project / "2")
    assert not (project / "2").exists()

    reports = []
    learn(project / "scans", banana, project / "2", reports.append)
    assert "c.fbx" in reports[0].notice
    coverage = json.loads((project / "2/coverage.json").read_text())
    assert list(coverage[0]["mm"]) == ["a/scan.ply", "b/scan.ply"]


@pytest.mark.parametrize(
    ("per_metre", "options", "message"),
    [
        (1000, {"units": "m"}, "probably mm"),
        (1, {"units": "mm"}, "probably m,"),
        (1, {"length_mm": 0.19}, "in m, give 190"),
        (1, {"mesh_units": "mm"}, "go with a base mesh"),
    ],
)
def test_an_impossible_size_is_refused_with_its_unit(banana, tmp_path, per_metre, options, message):
    with pytest.raises(PlantPoseError, match=message):
        align(banana.mesh.scaled(per_metre), banana, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@needs("bpy")
def test_mistakes_are_refused_before_blender_starts(project, monkeypatch):
    monkeypatch.setattr(categories, "Child", lambda *_, **__: pytest.fail("Blender started."))
    first, second = sorted(project.glob("scans/*/scan.ply"))
    out = project / "new"
    for lattice in ((1, 3, 3), (3, 3)):
        with pytest.raises(PlantPoseError, match="`lattice`"):
            categories.import_category(first, out, lattice=lattice)
        with pytest.raises(PlantPoseError, match="`lattice`"):
            generate(None, out, 1, mesh=first, lattice=lattice)
    with pytest.raises(PlantPoseError, match=r"gone\.ply"):
        generate(None, out, 1, mesh=[first, project / "gone.ply"])
    with pytest.raises(PlantPoseError, match="its own name"):
        generate(None, out, 1, mesh=[first, second])
    with pytest.raises(PlantPoseError, match="other files"):
        align(first, mesh=second, out=project)
    assert not out.exists()
