"""Keys that work only on our scenes and objects. Everywhere else they keep their usual meaning."""

import math
from typing import Any

import bpy
from bpy.props import BoolProperty, IntProperty

from ..core.custom_properties import ANNOTATIONS, FIT, ITEM, REVIEW, SCAN
from .base import Operator

_ARROWS = {"RIGHT_ARROW": (0, 1), "LEFT_ARROW": (0, -1), "UP_ARROW": (1, 1), "DOWN_ARROW": (1, -1)}
_added: list[tuple[Any, Any]] = []


class PLANTPOSE_OT_nudge(Operator):
    """Move the selected fit, scan or prediction by 1 mm, or turn it by 1°, in the view's axes"""

    bl_idname, bl_label, bl_options = "plantpose.nudge", "Nudge", {"UNDO_GROUPED"}
    axis: IntProperty(min=0, max=2)
    sign: IntProperty(min=-1, max=1, default=1)
    turn: BoolProperty()

    @classmethod
    def poll(cls, context: Any) -> bool:
        obj = context.object
        ours = obj and obj.select_get() and any(key in obj for key in (FIT, ITEM, SCAN))
        return bool(ours and context.mode == "OBJECT" and getattr(context, "region_data", None))

    def run(self, context: Any) -> None:
        import numpy as np

        from ..core.geometry.pnp import perturb_pose
        from ..scene.objects import matrix

        axis = self.sign * np.array(context.region_data.view_matrix, float)[self.axis, :3]
        step = np.concatenate([axis * math.radians(1) * self.turn, axis * 0.001 * (not self.turn)])
        context.object.matrix_world = matrix(
            perturb_pose(np.array(context.object.matrix_world, float), step)
        )
        if FIT in context.object:
            settings = context.scene.plantpose.align
            settings.message, settings.good = "Moved by hand. Refine fits it from here.", False


class PLANTPOSE_OT_toggle_view(Operator):
    """Switch between the photo's camera and a free view of the fruit (V)"""

    bl_idname, bl_label, bl_options = "plantpose.toggle_view", "Camera / Free View", set[str]()

    @classmethod
    def poll(cls, context: Any) -> bool:
        ours = any(key in context.scene for key in (ANNOTATIONS, REVIEW))
        return ours and getattr(context.space_data, "type", "") == "VIEW_3D"

    def run(self, context: Any) -> None:
        view = context.space_data.region_3d
        view.view_perspective = "PERSP" if view.view_perspective == "CAMERA" else "CAMERA"


def bind() -> None:
    configuration = bpy.context.window_manager.keyconfigs.addon
    if configuration is None:
        return
    # The arrows belong to the Frames keymap, which sees them before the viewport's does.
    viewport = configuration.keymaps.new("3D View", space_type="VIEW_3D")
    frames = configuration.keymaps.new("Frames")

    def add(operator: str, key: str, values: dict[str, int], **modifiers: bool) -> None:
        keymap = frames if key in _ARROWS else viewport
        item = keymap.keymap_items.new(
            f"plantpose.{operator}", key, "PRESS", repeat=True, **modifiers
        )
        for name, value in values.items():
            setattr(item.properties, name, value)
        _added.append((keymap, item))

    add("toggle_view", "V", {})
    for operator in ("step_review", "step_frame"):
        add(operator, "PAGE_DOWN", {"step": 1})
        add(operator, "PAGE_UP", {"step": -1})
    for key, (axis, sign) in _ARROWS.items():
        add("nudge", key, {"axis": axis, "sign": sign, "turn": False})
        add(
            "nudge",
            key,
            {"axis": 1 - axis, "sign": -sign if axis else sign, "turn": True},
            shift=True,
        )
        add("nudge", key, {"axis": 2, "sign": -sign, "turn": not axis}, ctrl=True)


def unbind() -> None:
    while _added:
        keymap, item = _added.pop()
        keymap.keymap_items.remove(item)


CLASSES = [PLANTPOSE_OT_nudge, PLANTPOSE_OT_toggle_view]
