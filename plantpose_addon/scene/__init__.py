"""All that touches Blender data, without any interface."""

# As a wheel, bpy is what makes bmesh and mathutils importable.
import bpy  # noqa: F401
