"""All that touches Blender data, without any interface."""
