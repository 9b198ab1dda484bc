"""What a fruit object stores, as `Object.plantpose`."""

import contextlib
import math
import zlib
from collections.abc import Callable
from typing import Any

import bpy
from bpy.props import (
    BoolProperty,
    CollectionProperty,
    EnumProperty,
    FloatProperty,
    IntProperty,
    IntVectorProperty,
    PointerProperty,
    StringProperty,
)

from .. import presets
from ..core.errors import PlantPoseError
from ..core.shape.bounds import Bounds
from . import mirror

SLIDERS = {"bend": "bend", "twist": "twist_deg", "taper": "taper", "stretch": "stretch"}


def preset_items(kind: str) -> list[tuple[str, str, str, int]]:
    """Numbered by name, because .blend files store the number and presets may be added."""
    names = presets.files(kind)
    return [(n, n.replace("-", " ").capitalize(), "", zlib.crc32(n.encode()) >> 1) for n in names]


def _on_fruit(action: Callable[[Any], None]) -> Callable[[Any, Any], None]:
    def update(self: Any, context: Any) -> None:
        # The panel says what is wrong with a rig; a property has nowhere to report it.
        with contextlib.suppress(PlantPoseError):
            if self.id_data.plantpose.is_fruit:
                action(self.id_data)

    return update


@_on_fruit
def _regrow(fruit: Any) -> None:
    from ..scene.authoring import fruit_objects, gallery

    fruit_objects.regrow(fruit)
    gallery.reshape(fruit)


@_on_fruit
def _refresh(fruit: Any) -> None:
    from ..scene.authoring import rig

    rig.refresh(fruit)


@_on_fruit
def _reshape_gallery(fruit: Any) -> None:
    from ..scene.authoring import gallery

    gallery.reshape(fruit)


@_on_fruit
def _slide(fruit: Any) -> None:
    """Each slider adds its change since last time, on top of whatever has been dragged by hand."""
    from ..core.shape.variation import single_mode
    from ..scene.authoring import rig

    settings, sculpt = fruit.plantpose, rig.read_sculpt(fruit)
    offsets = sculpt.raw
    for index, (slider, bound) in enumerate(SLIDERS.items()):
        value = math.degrees(settings.twist) if slider == "twist" else getattr(settings, slider)
        if abs(value - settings.slid[index]) > 1e-5:
            mode = single_mode(sculpt.space, "xyz".index(settings.axis), bound)
            offsets = offsets + (value - settings.slid[index]) * mode
            settings.slid[index] = value
    rig.set_offsets(fruit, offsets)


def zero_sliders(fruit: Any) -> None:
    """Without moving the lattice."""
    settings = fruit.plantpose
    for index, slider in enumerate(SLIDERS):
        settings.slid[index] = 0
        setattr(settings, slider, 0)


def _factor(name: str, description: str, low: float = 0.4) -> Any:
    return FloatProperty(
        name=name,
        description=description,
        default=1,
        min=low,
        max=2,
        subtype="FACTOR",
        options=set(),
        update=_regrow,
    )


def _slider(name: str, description: str, limit: float, subtype: str = "FACTOR") -> Any:
    return FloatProperty(
        name=name,
        description=description,
        min=-limit,
        max=limit,
        subtype=subtype,
        options=set(),
        update=_slide,
    )


BoundsSettings = mirror.group(Bounds, _reshape_gallery)


class Example(bpy.types.PropertyGroup):
    """A kept shape. Its flattened offsets are the custom property `offsets`."""


class FruitSettings(bpy.types.PropertyGroup):
    is_fruit: BoolProperty()
    name: StringProperty(name="Name", description="The category's name in datasets and models")
    size: IntVectorProperty(size=3, default=(2, 2, 2))
    cage: PointerProperty(type=bpy.types.Object)
    # The hidden lattice is in no collection, and a modifier alone would not keep it in the file.
    corrected: PointerProperty(type=bpy.types.Object)
    axis: EnumProperty(
        name="Axis",
        description="The direction from the blossom end to the stem",
        items=[(a, a.upper(), "") for a in "xyz"],
        options=set(),
        update=_reshape_gallery,
    )
    symmetry: EnumProperty(
        name="Symmetry",
        items=[
            ("none", "None", "Every side looks different"),
            ("axial", "Axial", "It looks alike all round its axis, as an apple does"),
        ],
        options=set(),
    )
    look: EnumProperty(
        name="Skin",
        description="What the fruit wears in renders",
        items=[
            ("OWN", "Own Materials", "The mesh's own materials", 0),
            ("ANY", "Any Skin", "A random preset's skin on each fruit", 1),
            *preset_items("fruit"),
        ],
        options=set(),
    )

    preset: StringProperty()
    grown: StringProperty()
    length: _factor("Length", "The body's length, times the preset's")
    girth: _factor("Girth", "The thickness, times the preset's")
    curve: _factor("Curve", "The curve, times the preset's", low=0)
    stem: _factor("Stem", "The stem's length, times the preset's", low=0.2)

    bend: _slider("Bend", "Curve the fruit more or less", 0.3)
    twist: _slider("Twist", "Turn the ends against each other", math.radians(45), "ANGLE")
    taper: _slider("Taper", "Thicken one end and thin the other", 0.6)
    stretch: _slider("Stretch", "Lengthen or shorten the fruit", 0.5)
    slid: bpy.props.FloatVectorProperty(size=len(SLIDERS))

    correct: BoolProperty(
        name="Show Corrected",
        description="Show the shape with the rotation and shift that the lattice hides taken out",
        default=True,
        options=set(),
        update=_refresh,
    )
    show_ghost: BoolProperty(
        name="Raw Ghost",
        description="Draw the uncorrected shape as a ghost",
        default=True,
        options=set(),
    )
    show_heat: BoolProperty(
        name="Heat Map",
        description="Colour the surface by how far it has moved, from blue to red",
        options=set(),
    )
    show_range: BoolProperty(
        name="Allowed Range",
        description="Draw how far the selected points may move. Points beyond it get red rings",
        default=True,
        options=set(),
    )

    bounds: PointerProperty(type=BoundsSettings)
    examples: CollectionProperty(type=Example)
    example_index: IntProperty(name="Example")
    use_examples: BoolProperty(
        name="Follow Examples",
        description="Make random shapes resemble the examples, with the bounds on top",
        options=set(),
        update=_reshape_gallery,
    )
    gallery: PointerProperty(type=bpy.types.Collection)
    gallery_seed: IntProperty()


CLASSES = [BoundsSettings, Example, FruitSettings]
