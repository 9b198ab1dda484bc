"""The same plans through BlenderProc's own physics and renderer, set up as its BOP recipe is."""

import importlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import bpy
import numpy as np
from scipy.spatial import ConvexHull

from ...core.arrays import Array
from ...core.errors import PlantPoseError
from ...core.geometry.mesh import Mesh
from ...core.geometry.transforms import T_OPENCV_BLENDER, from_Rt, nearest_rotation
from ...core.synthesis.scene_spec import Render, SceneSpec, View
from .. import versions
from ..objects import new_mesh, new_object
from .cycles import read_frame
from .stage import build_scene, clear_everything

BOP_SAMPLES = 50


def import_blenderproc(scratch: Path) -> Any:
    """BlenderProc, initialised, on the bpy wheel. It expects a Blender that it installed itself."""
    if versions.BLENDER_5:
        raise PlantPoseError("BlenderProc 2.8 needs Blender 4: use Python 3.11.")
    # Imported once as its own launcher does, only to reach the step that would run pip.
    with patch.dict(
        os.environ, OUTSIDE_OF_THE_INTERNAL_BLENDER_PYTHON_ENVIRONMENT_BUT_IN_RUN_SCRIPT="1"
    ):
        setup = importlib.import_module("blenderproc.python.utility.SetupUtility").SetupUtility
    with (
        patch.dict(os.environ, INSIDE_OF_THE_INTERNAL_BLENDER_PYTHON_ENVIRONMENT="1"),
        patch.object(setup, "setup"),
        patch.object(setup, "setup_pip"),
    ):
        # Its import removes its own folder from the path once.
        sys.path.append(str(Path(str(sys.modules["blenderproc"].__file__)).parents[1]))
        bproc = importlib.reload(sys.modules["blenderproc"])
    os.environ["OPENCV_IO_ENABLE_OPENEXR"] = "1"
    setup.setup_utility_paths(str(scratch))
    # bproc.init() does the same, but first sets a language that the wheel refuses.
    initializer = importlib.import_module("blenderproc.python.utility.Initializer")
    bproc.clean_up(clean_up_camera=True)
    bpy.context.scene.render.engine = "CYCLES"
    bproc.renderer.set_render_devices()
    initializer._Initializer.set_default_parameters()
    return bproc


class BlenderProc:
    def __init__(self, threads: int, scratch: Path, samples: int = BOP_SAMPLES) -> None:
        self.bproc, self.scratch = import_blenderproc(scratch), scratch
        self.bproc.renderer.set_max_amount_of_samples(samples)
        self.bproc.renderer.set_cpu_threads(threads)
        # One file with linear light, depth and indices, so that both engines share one sensor.
        scene = bpy.context.scene
        versions.use_multilayer_exr(scene.render.image_settings)
        layer = scene.view_layers[0]
        layer.use_pass_z = layer.use_pass_object_index = True
        layer.pass_alpha_threshold = 0

    def settle(self, plan: SceneSpec) -> list[Array] | None:
        if not any(body.loose for body in plan.bodies):
            return [body.T_world_body for body in plan.bodies]
        self._clear()
        loose = []
        for body in plan.room + plan.bodies:
            if body.loose:
                loose.append(self._rigid(body.mesh, body.T_world_body, True, "CONVEX_HULL"))
            elif body.concave:
                self._rigid(body.mesh, body.T_world_body, False, "MESH")
            else:
                for points in body.colliders:
                    hull = Mesh(points, ConvexHull(points).simplices)
                    self._rigid(hull, body.T_world_body, False, "CONVEX_HULL")
        self.bproc.object.simulate_physics_and_fix_final_poses(
            min_simulation_time=3, max_simulation_time=10, check_object_interval=1,
            substeps_per_frame=20, solver_iters=25,
        )  # fmt: skip
        rest = (np.array(obj.get_local2world_mat(), dtype=float) for obj in loose)
        poses = (from_Rt(nearest_rotation(T[:3, :3]), T[:3, 3]) for T in rest)
        return [next(poses) if body.loose else body.T_world_body for body in plan.bodies]

    def render(self, plan: SceneSpec, views: list[View]) -> Iterator[Render]:
        self._clear()
        build_scene(bpy.context.scene, plan)
        for view in views:
            camera = view.camera
            self.bproc.utility.reset_keyframes()
            self.bproc.camera.set_intrinsics_from_K_matrix(
                camera.K, camera.width, camera.height, 0.001, 1000
            )
            self.bproc.camera.add_camera_pose(view.T_world_camera @ T_OPENCV_BLENDER)
            self.bproc.renderer.render(
                str(self.scratch), output_key=None, return_data=False, verbose=True
            )
            yield read_frame(self.scratch / "rgb_0000.exr")

    def _clear(self) -> None:
        render = bpy.context.scene.render
        render.use_persistent_data = False
        clear_everything()
        render.use_persistent_data = True

    def _rigid(self, mesh: Mesh, T_world_body: Array, active: bool, shape: str) -> Any:
        obj = new_object("Body", new_mesh("Body", mesh), bpy.context.scene.collection, T_world_body)
        wrapped = self.bproc.types.MeshObject(obj)
        wrapped.enable_rigidbody(
            active, shape, mass=1.0, friction=100.0, linear_damping=0.99, angular_damping=0.99
        )
        return wrapped
