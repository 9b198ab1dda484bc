"""Choosing cameras that see the fruit of a settled scene."""

import numpy as np

from ..arrays import Array
from ..geometry.camera import Camera, aim, look_at
from ..geometry.mesh import Mesh
from ..geometry.raster import depth_image
from ..geometry.transforms import direction, from_Rt, invert, rotation_between, transform
from .dataset_spec import DatasetSpec
from .scene_spec import SceneSpec, View

# Crops are rendered this much wider than the fruit's box, which leaves training room to jitter.
CROP_MARGIN = 1.15

_TRIES = 25
_PROBE_PX = 32
_CLEARANCE = 0.03


def sample_views(plan: SceneSpec, job: DatasetSpec, rng: np.random.Generator) -> list[View] | None:
    """`views` whole frames, or as many crops of each fruit that can be seen. None if none can."""
    meshes = [body.world_mesh() for body in plan.bodies]
    sight = _Sight(
        meshes,
        [index for index, body in enumerate(plan.bodies) if body.fruit],
        [b.world_mesh() for b in plan.room if b.concave],
    )
    count = len(plan.fruit)
    if not count:
        middle = np.array([0, 0, plan.keep[:, 2].mean() if plan.layout == "hanging" else 0])
        decoys = [mesh.bounds for mesh in meshes] or [middle + np.array([[-0.05], [0.05]])]
        found = [
            _view(sight, job, None, decoys[rng.integers(len(decoys))], rng)
            for _ in range(job.views)
        ]
    elif job.crops:
        found = []
        for target in range(count):
            for _ in range(job.views):
                found.append(_view(sight, job, target, sight.fruit(target).vertices, rng))
                if found[-1] is None:
                    break
    else:
        found = []
        for _ in range(job.views):
            tried = (
                _view(sight, job, int(target), sight.fruit(target).vertices, rng)
                for target in rng.permutation(count)
            )
            found.append(next(filter(None, tried), None))
    views = [view for view in found if view]
    return views if len(views) >= job.views else None


class _Sight:
    """What hides what, judged from tiny depth images."""

    def __init__(self, meshes: list[Mesh], fruit: list[int], environment: list[Mesh]) -> None:
        self.environment = environment
        self.meshes = meshes
        self._fruit = fruit
        self.boxes = np.array([mesh.bounds for mesh in meshes]).reshape(-1, 2, 3)

    def fruit(self, target: int) -> Mesh:
        return self.meshes[self._fruit[target]]

    def is_clear(self, eye: Array) -> bool:
        inside = (eye > self.boxes[:, 0] - _CLEARANCE) & (eye < self.boxes[:, 1] + _CLEARANCE)
        return bool(eye[2] > _CLEARANCE and not inside.all(axis=1).any())

    def visible_share(self, target: int, eye: Array) -> float:
        index = self._fruit[target]
        centres = self.boxes.mean(axis=1)
        radii = np.linalg.norm(self.boxes[:, 1] - centres, axis=1)
        T_camera_world = invert(look_at(eye, centres[index]))
        seen = transform(T_camera_world, centres)
        distance = seen[index, 2]
        in_the_way = np.linalg.norm(seen[:, :2], axis=1) < radii + radii[index]
        in_the_way &= seen[:, 2] - radii < distance + radii[index]
        in_the_way[index] = False
        if not in_the_way.any():
            return 1.0
        probe = Camera.centred(_PROBE_PX / 2 * distance / radii[index], _PROBE_PX, _PROBE_PX)
        own = depth_image(self.meshes[index].moved(T_camera_world), probe)
        visible = np.isfinite(own)
        for other in np.flatnonzero(in_the_way):
            visible &= own < depth_image(self.meshes[other].moved(T_camera_world), probe)
        return float(visible.sum() / max(np.isfinite(own).sum(), 1))


def _view(
    sight: _Sight, job: DatasetSpec, target: int | None, points: Array, rng: np.random.Generator
) -> View | None:
    recipe, camera = job.recipe.view, job.camera
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    nearest = 1.5 * np.linalg.norm(points - centre, axis=1).max()
    for _ in range(_TRIES):
        # Even in the sine, so that views are even over the sphere.
        elevation = np.arcsin(rng.uniform(*np.sin(np.radians(recipe.elevation_deg))))
        distance = max(rng.uniform(*recipe.distance_mm) / 1000, nearest)
        eye = centre + distance * direction(rng.uniform(0, 2 * np.pi), elevation)
        T = look_at(eye, centre, np.radians(recipe.roll_deg) * rng.uniform(-1, 1))
        pixel = rng.uniform(0.2, 0.8, 2) * (camera.width - 1, camera.height - 1)
        if not sight.is_clear(eye) or any(mesh.crosses(eye, centre) for mesh in sight.environment):
            continue
        if target is not None and sight.visible_share(target, eye) < recipe.min_visible:
            continue
        if job.crops:
            box = camera.box(transform(invert(T), points))
            crop, R_camera_crop = aim(camera, box, recipe.crop_px, CROP_MARGIN)
            return View(crop, T @ from_Rt(R_camera_crop), target)
        # The fruit lands on a random pixel, not always in the middle.
        R = rotation_between(camera.rays(pixel), np.array([0.0, 0, 1]))
        return View(camera, T @ from_Rt(R), target)
    return None
