"""Every reader, on damaged and oversized files: a result or a message, quickly and cheaply."""

import io
import json
import random
import struct
import tracemalloc
import zlib

import numpy as np
import pytest

from plantpose_addon import presets
from plantpose_addon.core.errors import PlantPoseError
from plantpose_addon.core.synthesis import props
from plantpose_addon.formats.ground_truth.poses import read_pose, read_views
from plantpose_addon.formats.ground_truth.truth import open_ground_truth
from plantpose_addon.formats.imaging.cameras import load_lens
from plantpose_addon.formats.imaging.depth import read_depth
from plantpose_addon.formats.imaging.images import jpeg_bytes, png_bytes, read_photo
from plantpose_addon.formats.meshes import ply_bytes, read_scan
from plantpose_addon.formats.prompts import load_prompts
from plantpose_addon.formats.recipes import load_recipe
from plantpose_addon.formats.results.method_results import read_results
from plantpose_addon.formats.results.trials import (
    AnimatedBody,
    Playback,
    load_playback,
    save_playback,
)

BOX = props.slab((1, 2, 3))
IDENTITY = [1, 0, 0, 0, 1, 0, 0, 0, 1]


def npy_bytes(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def json_bytes(document):
    return json.dumps(document).encode()


def playback_bytes(path):
    save_playback(Playback([AnimatedBody("a", BOX, (1, 2, 3), np.ones((2, 7)))], 25), path)
    return path.read_bytes()


# For each file name: its reader, and valid contents or a function that writes them.
VALID_FILES = {
    "camera.json": (load_lens, presets.find("cameras", "kinect-v1").read_bytes()),
    "realsense.json": (
        load_lens,
        json_bytes(
            {"width": 64, "height": 48, "fx": 6, "fy": 6, "ppx": 3, "ppy": 2, "coeffs": [0.1]}
        ),
    ),
    "camera.yaml": (
        load_lens,
        b"width: 64\nheight: 48\nK: {data: [60, 0, 32, 0, 60, 24, 0, 0, 1]}\nD: [0.1, 0]\n",
    ),
    "camera.xml": (
        load_lens,
        b"<a><width>64</width><height>48</height><K><data>60 0 32 0 60 24 0 0 1</data></K></a>",
    ),
    "recipe.toml": (load_recipe, presets.find("recipes", "robot").read_bytes()),
    "prompts.toml": (
        lambda path: load_prompts(path, "lime"),
        presets.find("prompts", "lime").read_bytes(),
    ),
    "results.csv": (
        read_results,
        b"scene_id,im_id,obj_id,score,R,t,time\n1,2,3,0.5,1 0 0 0 1 0 0 0 1,1 2 300,-1\n",
    ),
    "mega.json": (read_results, json_bytes([{"label": "a", "TWO": [[0, 0, 0, 1], [0, 0, 1]]}])),
    "dope.json": (
        read_results,
        json_bytes(
            {"objects": [{"class": "a", "location": [0, 0, 50], "quaternion_xyzw": [0, 0, 0, 1]}]}
        ),
    ),
    "scene_gt.json": (
        lambda path: open_ground_truth(path.parent),
        json_bytes({"1": [{"obj_id": 1, "cam_R_m2c": IDENTITY, "cam_t_m2c": [0, 0, 500]}]}),
    ),
    "views.json": (read_views, json_bytes({"a": np.eye(4).tolist()})),
    "pose.txt": (read_pose, b"1 0 0 0\n0 1 0 0\n0 0 1 0.5\n0 0 0 1\n"),
    "scan.ply": (read_scan, ply_bytes(BOX)),
    "scan.obj": (read_scan, b"v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 2 3\nf 1 2 4\n"),
    "photo.jpg": (read_photo, jpeg_bytes(np.zeros((16, 16, 3), np.uint8))),
    "depth.png": (read_depth, png_bytes(np.full((16, 16), 500, np.uint16))),
    "depth.npy": (read_depth, npy_bytes(np.ones((4, 4)))),
    "trial.npz": (load_playback, playback_bytes),
}
BAD_TOKENS = (
    b"nan",
    b"NaN",
    b"-1",
    b"1e999",
    b"9" * 25,
    b"0",
    b"null",
    b"[]",
    b"{}",
    b'""',
    b"\0",
    b"\xff",
    b"\n",
)


def damaged(content, rng):
    """The bytes with one random fault."""
    start = rng.randrange(len(content))
    digits = [index for index, byte in enumerate(content) if chr(byte).isdigit()]
    digit = rng.choice(digits if digits else [start])
    truncated = content[:start]
    with_gap = content[:start] + content[start + rng.randint(1, 12) :]
    with_wrong_byte = content[:start] + bytes([rng.randrange(256)]) + content[start + 1 :]
    with_bad_number = [
        content[:digit] + rng.choice(BAD_TOKENS) + content[digit + 1 :] for _ in range(2)
    ]
    return rng.choice([truncated, with_gap, with_wrong_byte, *with_bad_number])


@pytest.fixture
def little_memory():
    """Fails a test that allocates over 200 MB. The readers' lazy imports do not count."""
    import scipy.io  # noqa: F401
    import trimesh  # noqa: F401

    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", VALID_FILES)
def test_a_damaged_file_is_read_or_named(name, tmp_path, little_memory):
    read, content = VALID_FILES[name]
    path = tmp_path / name
    if callable(content):
        content = content(path)
    path.write_bytes(content)
    read(path)

    rng = random.Random(0)
    refused = 0
    for variant in [b"", *(damaged(content, rng) for _ in range(150))]:
        path.write_bytes(variant)
        try:
            read(path)
        except PlantPoseError as error:
            assert tmp_path.name in str(error), variant
            refused += 1
    assert refused > 10


def huge_png():
    """A tiny PNG file whose header claims 60000×60000 pixels."""
    small = png_bytes(np.zeros((1, 1), np.uint16))
    header = b"IHDR" + struct.pack(">II", 60000, 60000) + small[24:29]
    return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]


# Each line refers nine times to the one before, so the last stands for billions of numbers.
NESTED_ALIASES = "a0: &a0 [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"a{k + 1}: &a{k + 1} [{f'*a{k},' * 9}]\n" for k in range(9)
)


@pytest.mark.parametrize(
    ("name", "read", "content"),
    [
        ("a.png", read_photo, huge_png()),
        ("a.png", read_depth, huge_png()),
        (
            "a.npy",
            read_depth,
            npy_bytes(np.ones((4, 4))).replace(b"(4, 4), }        ", b"(40000, 40000), }"),
        ),
        ("a.ply", read_scan, ply_bytes(BOX).replace(b"vertex 10", b"vertex 2000000000")),
        ("a.yaml", load_lens, f"{NESTED_ALIASES}K: *a9".encode()),
        ("a.json", load_lens, b"[" * 100_000),
        ("a.json", read_results, None),
        ("a.csv", read_results, None),
        ("a.obj", read_scan, None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_oversized_file_is_refused_unread(name, read, content, tmp_path, little_memory):
    with (tmp_path / name).open("wb") as file:
        if content is None:
            file.truncate(3 * 1024**3)
        else:
            file.write(content)
    with pytest.raises(PlantPoseError, match=name):
        read(tmp_path / name)
