"""The same scenes through BlenderProc's own physics and renderer, set up as its BOP recipe is."""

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
from ...core.synthesis.scene_spec import Body, Render, SceneSpec, View
from .. import versions
from ..objects import CLIP_END, CLIP_START, new_mesh, new_object
from .passes import enable_passes, read_passes
from .stage import build_scene, clear_everything

# These are the values of BlenderProc's BOP recipe.
_BOP_SAMPLES = 50
_BOP_RIGID_BODY = {"mass": 1.0, "friction": 100.0, "linear_damping": 0.99, "angular_damping": 0.99}
_BOP_SIMULATION = {
    "min_simulation_time": 3,
    "max_simulation_time": 10,
    "check_object_interval": 1,
    "substeps_per_frame": 20,
    "solver_iters": 25,
}

# BlenderProc's import reads these variables to learn which process it is in.
_AS_LAUNCHER = {"OUTSIDE_OF_THE_INTERNAL_BLENDER_PYTHON_ENVIRONMENT_BUT_IN_RUN_SCRIPT": "1"}
_INSIDE_BLENDER = {"INSIDE_OF_THE_INTERNAL_BLENDER_PYTHON_ENVIRONMENT": "1"}


def import_blenderproc(scratch: Path) -> Any:
    """Import and initialise BlenderProc on the bpy wheel, and return the module.

    A plain import would fail, because it expects a Blender that it has installed itself.
    """
    if versions.BLENDER_5:
        raise PlantPoseError("BlenderProc 2.8 needs Blender 4: use Python 3.11.")
    # It is first imported as its launcher does, only to reach the steps that would run pip.
    with patch.dict(os.environ, _AS_LAUNCHER):
        import blenderproc
        from blenderproc.python.utility.SetupUtility import SetupUtility
    with (
        patch.dict(os.environ, _INSIDE_BLENDER),
        patch.object(SetupUtility, "setup"),
        patch.object(SetupUtility, "setup_pip"),
    ):
        # Its import removes its own folder from the path once.
        sys.path.append(str(Path(blenderproc.__file__).parents[1]))
        bproc = importlib.reload(blenderproc)
    os.environ["OPENCV_IO_ENABLE_OPENEXR"] = "1"
    SetupUtility.setup_utility_paths(str(scratch))

    # bproc.init() does the same, but first sets a language that the wheel refuses.
    from blenderproc.python.utility.Initializer import _Initializer

    bproc.clean_up(clean_up_camera=True)
    bpy.context.scene.render.engine = "CYCLES"
    bproc.renderer.set_render_devices()
    _Initializer.set_default_parameters()
    return bproc


class BlenderProc:
    """The engine that runs BlenderProc. It owns the Blender that it runs in."""

    def __init__(self, threads: int, scratch: Path, samples: int = _BOP_SAMPLES) -> None:
        self.bproc = import_blenderproc(scratch)
        self.scratch = scratch
        self.bproc.renderer.set_max_amount_of_samples(samples)
        self.bproc.renderer.set_cpu_threads(threads)
        # It writes linear light as our own engine does, so that both share one sensor model.
        enable_passes(bpy.context.scene)

    def settle(self, scene_spec: SceneSpec) -> list[Array] | None:
        """Each body's `T_world_body` when the simulation ends, which it always does."""
        if not scene_spec.dynamic_bodies:
            return scene_spec.poses_with([])
        self._clear()
        loose_objects = []
        for body in scene_spec.room + scene_spec.bodies:
            if body.is_dynamic:
                loose_objects.append(self._add_rigid_body(body, body.mesh, shape="CONVEX_HULL"))
            elif body.concave:
                self._add_rigid_body(body, body.mesh, shape="MESH")
            else:
                for points in body.colliders:
                    hull = Mesh(points, ConvexHull(points).simplices)
                    self._add_rigid_body(body, hull, shape="CONVEX_HULL")
        self.bproc.object.simulate_physics_and_fix_final_poses(**_BOP_SIMULATION)

        poses = []
        for obj in loose_objects:
            matrix = np.array(obj.get_local2world_mat(), dtype=float)
            poses.append(from_Rt(nearest_rotation(matrix[:3, :3]), matrix[:3, 3]))
        return scene_spec.poses_with(poses)

    def render(self, scene_spec: SceneSpec, views: list[View]) -> Iterator[Render]:
        """Build a scene, and yield the render of each view."""
        self._clear()
        build_scene(bpy.context.scene, scene_spec)
        for view in views:
            camera = view.camera
            self.bproc.utility.reset_keyframes()
            self.bproc.camera.set_intrinsics_from_K_matrix(
                camera.K, camera.width, camera.height, clip_start=CLIP_START, clip_end=CLIP_END
            )
            self.bproc.camera.add_camera_pose(view.T_world_camera @ T_OPENCV_BLENDER)
            self.bproc.renderer.render(
                str(self.scratch), output_key=None, return_data=False, verbose=True
            )
            yield read_passes(self.scratch / "rgb_0000.exr")

    def _clear(self) -> None:
        """Empty Blender, and make Cycles drop its own copy of the last scene."""
        render = bpy.context.scene.render
        render.use_persistent_data = False
        clear_everything()
        render.use_persistent_data = True

    def _add_rigid_body(self, body: Body, collider: Mesh, shape: str) -> Any:
        """Add a collider at a body's pose, and return BlenderProc's wrapper of its object."""
        data = new_mesh("Body", collider)
        obj = new_object("Body", data, bpy.context.scene.collection, body.T_world_body)
        wrapped = self.bproc.types.MeshObject(obj)
        wrapped.enable_rigidbody(active=body.is_dynamic, collision_shape=shape, **_BOP_RIGID_BODY)
        return wrapped
