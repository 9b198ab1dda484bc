"""Blender's operators, and the properties that they read.

An operator reads properties, calls one function and reports. Its docstring is its tooltip, to which
Blender adds the full stop. Whatever needs NumPy or SciPy is imported inside a function, so that
enabling the extension is instant.
"""
