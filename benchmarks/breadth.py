"""Every command and public function, on a usual input and on a much larger one.

    python benchmarks/breadth.py FOLDER

Times are from start to exit. Memory is the peak of the largest process.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

from plantpose_addon.core.geometry.mesh import Mesh
from plantpose_addon.formats.categories import load_category
from plantpose_addon.formats.meshes import ply_bytes

DRAFT = "--camera realsense-d435-240p --quality draft"
TINY_WEIGHTS = "--model tiny/model --controlnet tiny/controlnet --steps 2 --attempts 1"
TRAIN = "--no-pretrained --batch-size 16 --steps 20"
COMMANDS = {
    "--help": ["--help"],
    "generate, 2 and 20 scenes": [
        f"generate --preset banana --scenes {n} {DRAFT} --out d{n}" for n in (2, 20)
    ],
    "check": [f"check d{n}" for n in (2, 20)],
    "export": [f"export d{n} --format coco --out coco{n}" for n in (2, 20)],
    "inpaint, tiny weights": [f"inpaint d{n} {TINY_WEIGHTS} --out inpainted{n}" for n in (2, 20)],
    "train, 20 steps": [f"train d{n} {TRAIN} --out model{n}" for n in (2, 20)],
    "predict --depth --grasps": [
        f"predict d{n} --depth --grasps --out predictions{n}" for n in (2, 20)
    ],
    "evaluate": [f"evaluate predictions{n} --truth d{n} --out report{n}" for n in (2, 20)],
    "predict, 4 and 48 megapixels": [f"predict {n}.jpg --out photo{n}" for n in (4, 48)],
    "category, 60 and 950 thousand faces": [f"category {n}.ply --out category{n}" for n in (2, 4)],
    "align": [f"align {n}.ply --preset banana --out aligned{n}" for n in (2, 4)],
    "learn, 2 and 20 scans": [
        f"learn d{n}/models --preset banana --out learnt{n}" for n in (2, 20)
    ],
    "pick, 1 and 10 trials": [f"pick --preset lime --trials {n} --out picks{n}" for n in (1, 10)],
}

# A child's peak memory starts from its parent's size, so this small process starts the command
# and prints the peak in kilobytes.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Clock:
    """Times calls in this process, with its peak memory during each. It needs Linux."""

    def __init__(self):
        self.rows = {}

    def __call__(self, name, function, *arguments):
        # Writing 5 here resets the peak resident size, VmHWM.
        Path("/proc/self/clear_refs").write_text("5")
        start = time.perf_counter()
        result = function(*arguments)
        seconds = time.perf_counter() - start
        status = Path("/proc/self/status").read_text()
        peak_kb = int(status.split("VmHWM:")[1].split()[0])
        self.rows.setdefault(name, []).append(f"{seconds:.3f} s, {peak_kb / 1000:,.0f} MB")
        return result

    def print(self):
        for name, cells in self.rows.items():
            print_row(name, cells)


def print_row(name, cells):
    print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


def write_inputs():
    """Write tiny diffusion weights, and a banana subdivided 1 to 4 times."""
    script = Path(__file__).parents[1] / "tests/tiny_diffusion.py"
    subprocess.run([sys.executable, script, "tiny"], check=True)
    banana = load_category("banana")
    mesh = banana.instance(banana.variation.sample(np.random.default_rng(5)))
    for level in range(1, 5):
        mesh = Mesh(*trimesh.remesh.subdivide(mesh.vertices, mesh.faces))
        Path(f"{level}.ply").write_bytes(ply_bytes(mesh))


def write_photo(megapixels):
    """Enlarge a rendered image to a 4:3 photo."""
    unit = round(np.sqrt(megapixels * 1e6 / 12))
    render = Image.open("d2/train_pbr/000000/rgb/000000.jpg")
    render.resize((4 * unit, 3 * unit)).save(f"{megapixels}.jpg")


def time_command(command):
    arguments = command.split()
    if ".jpg" in command:
        write_photo(megapixels=int(arguments[1].removesuffix(".jpg")))
    plantpose = [sys.executable, "-m", "plantpose_addon", *arguments]
    start = time.perf_counter()
    peak_kb = int(subprocess.check_output([sys.executable, "-S", "-c", LAUNCHER, *plantpose]))
    return f"{time.perf_counter() - start:.2f} s, {peak_kb / 1000:,.0f} MB"


def time_functions():
    """Time the functions of docs/python.md that no command stands for."""
    from plantpose_addon.formats.dataset import Dataset
    from plantpose_addon.picking.grasps import rank_grasps
    from plantpose_addon.picking.gripper import Gripper
    from plantpose_addon.pipeline.predictor import Predictor

    clock = Clock()
    rng = np.random.default_rng(0)
    for scenes, megapixels, points in ((2, 4, 50_000), (20, 48, 500_000)):
        samples = clock("Dataset", list, Dataset(f"d{scenes}"))
        clock("Sample.photo, depth and shape", read_all, samples)
        predictor = clock("Predictor", Predictor)
        clock("its first call", predictor, samples[0].photo(), samples[0].camera)
        fruit = clock("a call on a file", predictor, f"{megapixels}.jpg")[0]
        clock("Estimate.mesh", fruit.mesh)
        cloud = fruit.T_camera_fruit[:3, 3] + rng.normal((0, 0, 0.2), 0.05, (points, 3))
        gripper = Gripper.for_category(fruit.category)
        clock("rank_grasps", rank_grasps, fruit, gripper, None, cloud)
    clock.print()


def read_all(samples):
    for sample in samples:
        sample.photo()
        sample.depth()
        for instance in sample.instances:
            instance.shape()


def main():
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_inputs()
    for name, commands in COMMANDS.items():
        print_row(name, [time_command(command) for command in commands])
    time_functions()


if __name__ == "__main__":
    main()
