"""The rule for output folders, and paths that survive a move."""

import json
import os
import sys
from pathlib import Path

import msgspec
import pytest

from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.formats.files import json_bytes
from plantpose_addon.formats.folders import Marker, check_folder, claim_folder
from plantpose_addon.formats.stored_paths import restore_path, store_path


class Run(msgspec.Struct):
    format_version: int
    seed: int


RUN = Marker("run.json", Run)


def test_checking_makes_nothing_and_claiming_makes_only_the_folder(tmp_path: Path) -> None:
    assert check_folder(tmp_path / "a/b", RUN) is None
    assert not list(tmp_path.iterdir())
    assert claim_folder(tmp_path / "a/b", RUN) is None
    assert not list((tmp_path / "a/b").iterdir())


def test_a_marker_that_parses_proves_its_folder(tmp_path: Path) -> None:
    (tmp_path / RUN.name).write_bytes(json_bytes(Run(1, 7)))
    (tmp_path / "notes.txt").write_text("mine")
    assert check_folder(tmp_path, RUN) == Run(1, 7)


@pytest.mark.parametrize("content", [b"", b"{}", b"[1]", b'{"seed": 7}', b"\xff\xfe"])
def test_a_markers_name_proves_nothing(tmp_path: Path, content: bytes) -> None:
    (tmp_path / RUN.name).write_bytes(content)
    with pytest.raises(PlantPoseError, match="did not write"):
        check_folder(tmp_path, RUN)


def test_litter_and_hidden_folders_leave_a_folder_free(tmp_path: Path) -> None:
    for name in (".DS_Store", "Thumbs.db", "desktop.ini"):
        (tmp_path / name).write_text("litter")
    (tmp_path / ".git").mkdir()
    (tmp_path / ".lock").touch()
    assert check_folder(tmp_path, RUN) is None


@pytest.mark.parametrize("name", ["notes.txt", ".lock", ".staging/notes.txt"])
def test_a_file_that_a_job_could_harm_occupies_a_folder(tmp_path: Path, name: str) -> None:
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(PlantPoseError, match="other files"):
        check_folder(tmp_path, RUN)


@pytest.mark.parametrize("out", ["notes.txt", "notes.txt/below"])
def test_a_file_is_no_folder(tmp_path: Path, out: str) -> None:
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(PlantPoseError, match=r"notes\.txt is a file"):
        claim_folder(tmp_path / out, RUN)


def test_a_stored_path_follows_its_parent_folder(tmp_path: Path) -> None:
    text = store_path(tmp_path / "old/out/../shots/50%25.jpg", tmp_path / "old/out")
    assert text == "../shots/50%25.jpg"
    assert restore_path(text, tmp_path / "new/out") == tmp_path / "new/shots/50%25.jpg"
    assert restore_path(str(tmp_path / "a.jpg"), tmp_path / "new/out") == tmp_path / "a.jpg"


@pytest.mark.skipif(sys.platform != "linux", reason="needs links, and names of any bytes")
def test_stored_paths_survive_links_and_latin_1(tmp_path: Path) -> None:
    (tmp_path / "disk/deep/out").mkdir(parents=True)
    (tmp_path / "out").symlink_to(tmp_path / "disk/deep/out")
    photo = tmp_path / os.fsdecode(b"caf\xe9.jpg")
    text = json.loads(json_bytes(store_path(photo, tmp_path / "out")))
    assert restore_path(text, tmp_path / "out") == photo

    (tmp_path / "work").mkdir()
    (tmp_path / "work/shots").symlink_to(tmp_path / "disk")
    assert store_path(tmp_path / "work/shots/a.jpg", tmp_path / "work/out") == "../shots/a.jpg"
