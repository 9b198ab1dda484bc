"""Clicking pairs of points in the viewport."""

from typing import Any

from ..core.errors import PlantPoseError
from .base import Operator

# The points picked so far, in the world, for the viewport to mark.
MARKS: list[Any] = []
_NAVIGATION = ("MIDDLEMOUSE", "WHEEL", "NUMPAD", "TRACKPAD", "MOUSEMOVE", "NDOF")


class PairOperator(Operator):
    """`pick` gives the point under each click, and `run` uses `MARKS` once Enter is pressed."""

    bl_options = {"UNDO"}
    prompts = ("", "")

    def begin(self, context: Any) -> None:
        """Get the objects ready to be clicked."""

    def abandon(self, context: Any) -> None:
        """Undo what `begin` did."""

    def pick(self, context: Any, second: bool, origin: Any, direction: Any) -> Any:
        raise NotImplementedError

    def invoke(self, context: Any, event: Any) -> set[str]:
        try:
            self.begin(context)
        except PlantPoseError as error:
            self.report({"ERROR"}, str(error))
            return {"CANCELLED"}
        MARKS.clear()
        self._prompt(context)
        context.window_manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def modal(self, context: Any, event: Any) -> set[str]:
        if event.type in ("RET", "NUMPAD_ENTER", "ESC", "RIGHTMOUSE") and event.value == "PRESS":
            result = (
                self.execute(context) if event.type in ("RET", "NUMPAD_ENTER") else {"CANCELLED"}
            )
            if result == {"CANCELLED"}:
                self.abandon(context)
            self.cancel(context)
            return result
        if event.type.startswith(_NAVIGATION):
            return {"PASS_THROUGH"}
        if event.value == "PRESS" and event.type == "BACK_SPACE":
            del MARKS[-1:]
        elif event.value == "PRESS" and event.type == "LEFTMOUSE":
            point = self.pick(context, len(MARKS) % 2 == 1, *_ray(context, event))
            MARKS.extend([] if point is None else [point])
        self._prompt(context)
        return {"RUNNING_MODAL"}

    def cancel(self, context: Any) -> None:
        MARKS.clear()
        if context.area:
            context.area.header_text_set(None)
            context.area.tag_redraw()

    def _prompt(self, context: Any) -> None:
        text = f"Pair {len(MARKS) // 2 + 1}: {self.prompts[len(MARKS) % 2]}"
        context.area.header_text_set(
            f"{text}. Enter fits, Backspace takes a point back, Esc cancels"
        )
        context.area.tag_redraw()


def _ray(context: Any, event: Any) -> tuple[Any, Any]:
    import numpy as np
    from bpy_extras import view3d_utils

    region = next(region for region in context.area.regions if region.type == "WINDOW")
    where = (
        region,
        context.area.spaces.active.region_3d,
        (event.mouse_x - region.x, event.mouse_y - region.y),
    )
    origin = view3d_utils.region_2d_to_origin_3d(*where, clamp=10)
    return np.array(origin, float), np.array(view3d_utils.region_2d_to_vector_3d(*where), float)
