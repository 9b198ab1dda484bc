"""Rendering views in an artist's set, with their own settings of Cycles and of colour."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import bpy
import numpy as np

from ...core.arrays import Array
from ...core.synthesis.artist_set import ArtistSet
from ...core.synthesis.recipe import Quality
from ...core.synthesis.scene_spec import Render, SceneSpec, View
from ...formats.imaging.images import read_photo
from .. import versions
from ..opened_scenes import remove_with_data
from ..sets.contents import drop_zones
from ..sets.staging import open_set
from . import physics
from .cycles_set_up import choose_device, set_up_output
from .passes import read_passes
from .stage import build_scene, look_through

# The most samples of each quality. An artist who asks for no more gets their very own picture.
MAX_SAMPLES: dict[Quality, int] = {"draft": 4, "standard": 32, "high": 256}
# Without a denoiser, only more samples give a clean picture.
_UNDENOISED_SAMPLE_FACTOR = 4

# The indices of fruit start above this, since the artist's materials may use the low ones.
_INDEX_OFFSET = 32_000
# Depth has no reading beyond this many metres, or beyond this multiple of the drop zone's
# distance. A far horizon would cost the fruit their precision in a 16-bit image.
_MAX_DEPTH = 6.5
_MAX_DEPTH_IN_DISTANCES = 2


class SetCycles:
    """The engine for an artist's set. It owns the Blender that it runs in, and opens the set."""

    def __init__(self, quality: Quality, threads: int, scratch: Path) -> None:
        bpy.ops.wm.read_factory_settings(use_empty=True)
        self._quality = quality
        self._threads = threads
        self._scratch = scratch
        self._scene: Any = None
        self._our_objects: list[Any] = []

    def settle(self, scene_spec: SceneSpec) -> list[Array] | None:
        """Each body's `T_world_body` at rest, or None if one keeps moving."""
        return physics.settle(scene_spec)

    def render(self, scene_spec: SceneSpec, views: list[View]) -> Iterator[Render]:
        """Put a scene's bodies in its set, and yield the render of each view."""
        artist_set = scene_spec.artist_set
        assert artist_set is not None
        if self._scene is None:
            self._open(artist_set)
        self._replace_bodies(scene_spec)
        for view in views:
            look_through(self._scene, view, artist_set)
            yield self._render_view(view, artist_set)

    def _open(self, artist_set: ArtistSet) -> None:
        assert artist_set.path is not None
        self._scene = open_set(artist_set.path)
        for zone in drop_zones(self._scene):
            zone.hide_render = True
        _keep_only_the_picture(self._scene)
        set_up_output(self._scene, self._threads, self._scratch / "frame.exr")
        _limit_samples(self._scene, MAX_SAMPLES[self._quality])

    def _replace_bodies(self, scene_spec: SceneSpec) -> None:
        scene = self._scene
        # Cycles must drop its copy, or it takes a new texture at a freed one's address for the old.
        scene.render.use_persistent_data = False
        remove_with_data(self._our_objects)
        earlier = set(scene.objects)
        world = scene.world
        build_scene(scene, scene_spec)
        if world is not None and not world.users:
            remove_with_data([world])
        self._our_objects = [obj for obj in scene.objects if obj not in earlier]
        for obj in self._our_objects:
            if obj.pass_index:
                obj.pass_index += _INDEX_OFFSET
        scene.render.use_persistent_data = True

    def _render_view(self, view: View, artist_set: ArtistSet) -> Render:
        render = self._render_passes()
        photo = self._as_displayed()
        geometry = self._render_in_focus() if self._scene.camera.data.dof.use_dof else render
        depth = geometry.depth * artist_set.metres_per_unit
        distance = float(np.linalg.norm(view.T_world_camera[:3, 3]))
        depth[depth > max(_MAX_DEPTH, _MAX_DEPTH_IN_DISTANCES * distance)] = np.inf
        return replace(render, depth=depth, fruit_index=geometry.fruit_index, photo=photo)

    def _render_passes(self) -> Render:
        bpy.ops.render.render(write_still=True, scene=self._scene.name)
        return read_passes(Path(self._scene.render.filepath), index_offset=_INDEX_OFFSET)

    def _render_in_focus(self) -> Render:
        """One sample without depth of field, which would scatter the edges of masks and depth."""
        scene = self._scene
        samples = scene.cycles.samples
        scene.camera.data.dof.use_dof = False
        scene.cycles.samples = 1
        # With persistent data, Cycles would otherwise keep its old settings.
        scene.update_tag()
        render = self._render_passes()
        scene.camera.data.dof.use_dof = True
        scene.cycles.samples = samples
        scene.update_tag()
        return render

    def _as_displayed(self) -> Array:
        """The latest render under the scene's colour management, as bytes (H, W, 3)."""
        path = self._scratch / "frame.png"
        image_settings = self._scene.render.image_settings
        versions.use_png(image_settings)
        result = next(image for image in bpy.data.images if image.type == "RENDER_RESULT")
        result.save_render(str(path), scene=self._scene)
        versions.use_multilayer_exr(image_settings)
        return read_photo(path)


def _keep_only_the_picture(scene: Any) -> None:
    """Switch off what would move or hide labelled pixels, write other files or run scripts."""
    render = scene.render
    render.use_border = False
    render.use_motion_blur = False
    render.use_multiview = False
    render.use_stamp = False
    render.use_freestyle = False
    render.use_file_extension = False
    render.use_render_cache = False
    render.film_transparent = False
    render.image_settings.color_management = "FOLLOW_SCENE"
    scene.cycles.shading_system = False
    # Only the first sample lies at each pixel's centre, and it gives the masks and the depth.
    versions.start_at_first_sample(scene.cycles)
    layer = scene.view_layers[0]
    layer.name = "ViewLayer"
    layer.use = True
    layer.samples = 0
    for passes in (layer.aovs, layer.lightgroups):
        for each in list(passes):
            passes.remove(each)


def _limit_samples(scene: Any, max_samples: int) -> None:
    cycles = scene.cycles
    has_gpu = choose_device(scene)
    if not versions.has_denoiser():
        cycles.use_denoising = False
        cycles.samples = min(cycles.samples, _UNDENOISED_SAMPLE_FACTOR * max_samples)
        return
    if cycles.samples > max_samples:
        cycles.samples = max_samples
        cycles.use_denoising = True
        scene.view_layers[0].cycles.use_denoising = True
    cycles.denoiser = "OPENIMAGEDENOISE"
    cycles.denoising_use_gpu = has_gpu
