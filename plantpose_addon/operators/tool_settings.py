"""What a scene stores for aligning, annotating, reviewing and retexturing."""

import contextlib
from typing import Any

import bpy
from bpy.props import (
    BoolProperty,
    CollectionProperty,
    EnumProperty,
    FloatProperty,
    IntProperty,
    PointerProperty,
    StringProperty,
)

from ..core.errors import PlantPoseError
from ..core.evaluation.error_names import ERRORS
from .fruit_settings import preset_items
from .mirror import path_property


def _calling(module: str, function: str) -> Any:
    def update(self: Any, context: Any) -> None:
        import importlib

        # The panel says what is wrong; a property has nowhere to report it.
        with contextlib.suppress(PlantPoseError):
            getattr(importlib.import_module(f".{module}", __package__), function)(context)

    return update


def _switch(name: str, description: str, default: bool = False, **options: Any) -> Any:
    return BoolProperty(
        name=name, description=description, default=default, options=set(), **options
    )


def _choice(name: str, items: dict[str, tuple[str, str]], **options: Any) -> Any:
    return EnumProperty(
        name=name, items=[(k, *texts) for k, texts in items.items()], options=set(), **options
    )


def _heat_range(default: float, update: Any) -> Any:
    return FloatProperty(
        name="Red at (mm)",
        default=default,
        min=0.1,
        precision=1,
        step=50,
        options=set(),
        update=update,
    )


_recolour, _reshow, _resort = (
    _calling("align", "recolour"),
    _calling("review", "show"),
    _calling("review", "restart"),
)


class AlignSettings(bpy.types.PropertyGroup):
    scan: PointerProperty(
        name="Scan",
        description="The mesh or point cloud to fit. Empty for the selected one",
        type=bpy.types.Object,
        poll=lambda self, obj: obj.type == "MESH",
    )
    category: EnumProperty(
        name="Fruit",
        items=[*preset_items("fruit"), ("OWN", "My Base Mesh", "The fruit under Base Mesh", 0)],
        default="banana",
        options=set(),
    )
    mode: _choice(
        "Fit",
        {
            "lattice": ("Lattice", "Pose, size and shape"),
            "axes": ("Scale by Axis", "Pose, and a scale along each axis"),
            "scale": ("Scale", "Pose and size"),
            "rigid": ("Rigid", "Pose alone, as the paper's ICP"),
        },
    )
    units: _choice(
        "Units", {"auto": ("From Its Size", "")} | {u: (u, "") for u in ("m", "cm", "mm", "in")}
    )
    length_mm: FloatProperty(
        name="Length (mm)",
        description="The scan's true length, in place of units. 0 for none",
        min=0,
        options=set(),
    )
    exclude: StringProperty(name="Exclude", description="A vertex group of the scan to leave out")
    heat: _switch(
        "Heat Map", "Colour the fit by its distance from the scan", True, update=_recolour
    )
    heat_mm: _heat_range(3, _recolour)
    candidate: IntProperty()
    message: StringProperty()
    good: BoolProperty()
    scans: path_property("Scans", "A folder of scans or of saved alignments")
    learnt: path_property("Category", "A new folder for the learnt category")


class AnnotateSettings(bpy.types.PropertyGroup):
    frames: path_property(
        "Frames", "A folder of photos with any depth beside them, or of BOP or YCB-Video frames"
    )
    camera: path_property(
        "Camera", "BOP, ROS, RealSense or OpenCV, if the folder has none", "FILE_PATH"
    )
    depth_scale: FloatProperty(
        name="Depth Unit (mm)",
        description="Millimetres for each unit of depth. "
        "0 takes whole numbers as mm and others as metres",
        min=0,
        precision=3,
        options=set(),
    )
    folder: path_property(
        "Annotations", "Where the annotations go. A folder that has some is continued"
    )
    number: IntProperty(name="Scan", default=1, min=1, options=set())
    cloud: _switch(
        "Depth Cloud",
        "Show the depth as points, in the free view",
        True,
        update=_calling("annotate", "reshow"),
    )


class ReviewSettings(bpy.types.PropertyGroup):
    predictions: path_property(
        "Predictions", "Ours, BOP CSV, MegaPose or DOPE JSON. Separate several with ;", "FILE_PATH"
    )
    truth: path_property(
        "Truth", "A dataset, exported annotations, BOP or YCB-Video. Empty for none"
    )
    out: path_property("Report", "A folder that keeps the evaluation. Empty for a temporary one")
    refine: _switch("Slide onto Depth", "Also show each method after the paper's depth refinement")
    position: IntProperty()
    order: _choice(
        "Sort",
        {k: (n, "") for k, n in ERRORS.items()} | {"frame": ("Frame", "")},
        default="rotation_deg",
        update=_resort,
    )
    outcome: _choice(
        "Show",
        {
            "all": ("All", ""),
            "matched": ("Matches", ""),
            "missed": ("Misses", ""),
            "false": ("False", ""),
        },
        update=_resort,
    )
    limit: FloatProperty(
        name="Worse Than",
        description="List only matches that are worse. 0 for all",
        min=0,
        options=set(),
        update=_resort,
    )
    axes: _switch("Axes", "Each pose's X, Y and Z in red, green and blue", True, update=_reshow)
    cage: _switch("Cage", "The predicted lattice", update=_reshow)
    base: _switch("Base", "The undeformed base mesh at the predicted pose", update=_reshow)
    cloud: _switch("Depth", "The depth image as points, in the free view", update=_reshow)
    heat: _switch(
        "Heat Map", "Colour each prediction by its distance from the truth", update=_reshow
    )
    before: _switch("Unrefined", "The prediction before depth refined it, in grey", update=_reshow)
    grasps: _switch("Grasps", "The three best grasps, the first in yellow", update=_reshow)
    maps: _switch("Maps", "The network's crop, masks, coordinates and uncertainty", update=_reshow)
    snapped: _switch(
        "Snap to Truth",
        "Put predictions at their true poses, to see the shape's error",
        update=_reshow,
    )
    heat_mm: _heat_range(10, _reshow)


class Prompt(bpy.types.PropertyGroup):
    kind: _choice(
        "Kind",
        {
            k: (k.capitalize(), "")
            for k in ("unripe", "ripe", "rotten", "blemishes", "style", "negative")
        },
    )
    text: StringProperty(name="Text")


class RetextureSettings(bpy.types.PropertyGroup):
    out: path_property("Output", "Where the new dataset goes. Retexturing into it again resumes it")
    model: path_property("Model", "A Hub id or a folder. Empty for Stable Diffusion 1.5 inpainting")
    controlnet: path_property(
        "ControlNet", "A Hub id or a folder. Empty for the depth ControlNet 1.1"
    )
    fast: _switch("Few Steps", "Eight steps, starting from the render")
    low_memory: _switch("Low Memory", "Slower, for a small GPU")
    keep_drifted: _switch("Keep Drifted", "Turn the outline check off")
    download: _switch(
        "Download", "Fetch the models. Without this, their size and licence are shown"
    )
    prompts: CollectionProperty(type=Prompt)


GROUPS = {
    "align": AlignSettings,
    "annotate": AnnotateSettings,
    "review": ReviewSettings,
    "retexture": RetextureSettings,
}
CLASSES = [Prompt, *GROUPS.values()]
