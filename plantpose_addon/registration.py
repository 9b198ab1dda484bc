"""Adding PLANTPose to Blender and taking it out again, in one order and its reverse."""

import importlib

import bpy

from .operators import keys, live
from .operators.fruit_settings import FruitSettings
from .operators.job_settings import JobSettings
from .operators.jobs import stop_all

_OPERATORS = (
    "fruit_settings tool_settings job_settings preferences jobs base_mesh deform variation dataset "
    "retexture train align annotate inspect review keys"
)
_PANELS = "base_mesh deform dataset retexture train align inspect review"
_MODULES = [
    importlib.import_module(f".{folder}.{name}", __package__)
    for folder, names in (("operators", _OPERATORS), ("panels", _PANELS))
    for name in names.split()
]
CLASSES = [cls for module in _MODULES for cls in module.CLASSES]


def register() -> None:
    for cls in CLASSES:
        bpy.utils.register_class(cls)
    bpy.types.Object.plantpose = bpy.props.PointerProperty(type=FruitSettings)
    bpy.types.Scene.plantpose = bpy.props.PointerProperty(type=JobSettings)
    live.start()
    keys.bind()


def unregister() -> None:
    stop_all()
    keys.unbind()
    live.stop()
    del bpy.types.Scene.plantpose
    del bpy.types.Object.plantpose
    for cls in reversed(CLASSES):
        bpy.utils.unregister_class(cls)
