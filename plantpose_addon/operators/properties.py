"""The kinds of Blender property that several groups of settings declare."""

import contextlib
import zlib
from collections.abc import Callable
from typing import Any

import bpy
from bpy.props import BoolProperty, IntProperty, StringProperty
from bpy.types import Context, PropertyGroup

from .. import presets
from ..core.errors import PlantPoseError

# What Blender calls when a property has changed.
Update = Callable[[PropertyGroup, Context], None]

# By default a property's options are {"ANIMATABLE"}, and a setting takes no keyframes.
NOT_ANIMATED: set[str] = set()
MAX_INT = 2**31 - 1

# The units of a scan's file. A .blend file stores the choice by its place here.
UNIT_ITEMS = [
    ("auto", "From Its Size", ""),
    ("m", "m", ""),
    ("cm", "cm", ""),
    ("mm", "mm", ""),
    ("in", "in", ""),
]

# Blender 4.5 flags a path that starts with // unless the property says it can take one.
_PATH_OPTIONS = {"PATH_SUPPORTS_BLEND_RELATIVE"} if bpy.app.version >= (4, 5) else NOT_ANIMATED


def folder_property(name: str, description: str) -> Any:
    return StringProperty(
        name=name, description=description, subtype="DIR_PATH", options=_PATH_OPTIONS
    )


def file_property(name: str, description: str) -> Any:
    return StringProperty(
        name=name, description=description, subtype="FILE_PATH", options=_PATH_OPTIONS
    )


def checkbox_property(
    name: str, description: str, *, default: bool = False, update: Update | None = None
) -> Any:
    return BoolProperty(
        name=name, description=description, default=default, options=NOT_ANIMATED, update=update
    )


def integer_property(
    name: str, description: str, *, default: int = 0, minimum: int = 0, maximum: int = MAX_INT
) -> Any:
    return IntProperty(
        name=name,
        description=description,
        default=default,
        min=minimum,
        max=maximum,
        options=NOT_ANIMATED,
    )


def preset_items(kind: str) -> list[tuple[str, str, str, int]]:
    """The presets of one kind, as the items of an enum.

    Each is numbered by its name, because .blend files store the number and presets may be added.
    """
    items = []
    for name in presets.files(kind):
        label = name.replace("-", " ").capitalize()
        # Without its last bit, the checksum fits Blender's signed 32-bit numbers.
        number = zlib.crc32(name.encode()) >> 1
        items.append((name, label, "", number))
    return items


def on_change(action: Callable[[Context], None]) -> Update:
    """An update callback that runs `action` on the context."""

    def update(settings: PropertyGroup, context: Context) -> None:
        # The panel says what is wrong; a property has nowhere to report it.
        with contextlib.suppress(PlantPoseError):
            action(context)

    return update
