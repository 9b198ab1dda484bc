"""Geometry, scene plans and solvers, in NumPy and SciPy. No Blender, no torch, no files."""
