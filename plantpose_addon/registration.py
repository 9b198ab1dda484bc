"""Adding PLANTPose to Blender and taking it out again, in one order and its reverse."""

import bpy

from .operators import (
    base_mesh,
    dataset,
    deform,
    fruit_settings,
    inspect,
    job_settings,
    jobs,
    live,
    preferences,
    train,
    variation,
)  # fmt: skip
from .panels import base_mesh as base_mesh_panels
from .panels import dataset as dataset_panels
from .panels import deform as deform_panels
from .panels import inspect as inspect_panels
from .panels import train as train_panels

_MODULES = (
    fruit_settings, job_settings, preferences, jobs, base_mesh, deform, variation, dataset, train,
    inspect, base_mesh_panels, deform_panels, dataset_panels, train_panels, inspect_panels,
)  # fmt: skip
CLASSES = [cls for module in _MODULES for cls in module.CLASSES]


def register() -> None:
    for cls in CLASSES:
        bpy.utils.register_class(cls)
    bpy.types.Object.plantpose = bpy.props.PointerProperty(type=fruit_settings.FruitSettings)
    bpy.types.Scene.plantpose = bpy.props.PointerProperty(type=job_settings.JobSettings)
    live.start()


def unregister() -> None:
    jobs.stop_all()
    live.stop()
    del bpy.types.Scene.plantpose
    del bpy.types.Object.plantpose
    for cls in reversed(CLASSES):
        bpy.utils.unregister_class(cls)
