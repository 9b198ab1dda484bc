"""Clicking pairs of points in the viewport."""

from typing import TYPE_CHECKING

from bpy.types import Context, Event

from ..core.errors import USER_ERRORS
from ..scene.cursor import waiting
from .base import Operator
from .messages import describe_error

if TYPE_CHECKING:
    from ..core.arrays import Array

# The points (3,) picked so far, in the world, for the viewport to mark.
PICKED_POINTS: list["Array"] = []

_CONFIRM_KEYS = ("RET", "NUMPAD_ENTER")
CANCEL_KEYS = ("ESC", "RIGHTMOUSE")
_NAVIGATION_PREFIXES = ("MIDDLEMOUSE", "WHEEL", "NUMPAD", "TRACKPAD", "MOUSEMOVE", "NDOF")
# In an orthographic view a ray would start at the far clipping distance, and lose precision.
_MAX_RAY_OFFSET = 10


class PairOperator(Operator):
    """A modal operator that collects pairs of clicked points, and runs once Enter is pressed."""

    bl_options = {"UNDO"}
    first_prompt = ""
    second_prompt = ""

    def begin(self, context: Context) -> None:
        """Get the objects ready to be clicked."""

    def abandon(self, context: Context) -> None:
        """Undo what `begin` did."""

    def pick_first(self, context: Context, origin: "Array", direction: "Array") -> "Array | None":
        """The first point of a pair on a click's ray, or None for a miss. All are in the world."""
        raise NotImplementedError

    def pick_second(self, context: Context, origin: "Array", direction: "Array") -> "Array | None":
        """The second point of a pair, in the same way."""
        raise NotImplementedError

    def pairs(self) -> "Array":
        """The complete pairs (N, 2, 3) that have been picked, in the world."""
        import numpy as np

        count = len(PICKED_POINTS) // 2
        return np.reshape(PICKED_POINTS[: 2 * count], (count, 2, 3))

    def invoke(self, context: Context, event: Event) -> set[str]:
        try:
            with waiting(context):
                self.begin(context)
        except USER_ERRORS as error:
            self.report({"ERROR"}, describe_error(error))
            return {"CANCELLED"}
        PICKED_POINTS.clear()
        self._show_prompt(context)
        context.window_manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def modal(self, context: Context, event: Event) -> set[str]:
        pressed = event.type if event.value == "PRESS" else None
        if pressed in _CONFIRM_KEYS:
            return self._end(context, self.execute(context))
        if pressed in CANCEL_KEYS:
            return self._end(context, {"CANCELLED"})
        if is_navigation(event):
            return {"PASS_THROUGH"}
        if pressed == "BACK_SPACE" and PICKED_POINTS:
            PICKED_POINTS.pop()
        elif pressed == "LEFTMOUSE":
            self._add_point(context, event)
        self._show_prompt(context)
        return {"RUNNING_MODAL"}

    def cancel(self, context: Context) -> None:
        PICKED_POINTS.clear()
        if context.area:
            context.area.header_text_set(None)
            context.area.tag_redraw()

    def _end(self, context: Context, result: set[str]) -> set[str]:
        if result == {"CANCELLED"}:
            self.abandon(context)
        self.cancel(context)
        return result

    def _add_point(self, context: Context, event: Event) -> None:
        origin, direction = mouse_ray(context, event)
        pick = self.pick_second if _is_pair_open() else self.pick_first
        point = pick(context, origin, direction)
        if point is not None:
            PICKED_POINTS.append(point)

    def _show_prompt(self, context: Context) -> None:
        number = len(PICKED_POINTS) // 2 + 1
        prompt = self.second_prompt if _is_pair_open() else self.first_prompt
        context.area.header_text_set(
            f"Pair {number}: {prompt}. Enter fits, Backspace takes a point back, Esc cancels"
        )
        context.area.tag_redraw()


def is_navigation(event: Event) -> bool:
    """Whether an event is one that moves the view."""
    return bool(event.type.startswith(_NAVIGATION_PREFIXES))


def _is_pair_open() -> bool:
    """Whether the last pair still lacks its second point."""
    return len(PICKED_POINTS) % 2 == 1


def mouse_ray(context: Context, event: Event) -> tuple["Array", "Array"]:
    """The origin and the unit direction of the ray under the mouse, in the world."""
    import numpy as np
    from bpy_extras import view3d_utils

    # The operator starts from the sidebar, so the context's own region is not the view.
    region = next(region for region in context.area.regions if region.type == "WINDOW")
    view = context.area.spaces.active.region_3d
    pixel = (event.mouse_x - region.x, event.mouse_y - region.y)
    origin = view3d_utils.region_2d_to_origin_3d(region, view, pixel, clamp=_MAX_RAY_OFFSET)
    direction = view3d_utils.region_2d_to_vector_3d(region, view, pixel)
    return np.array(origin, float), np.array(direction, float)
