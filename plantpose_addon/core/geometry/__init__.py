"""Transforms, cameras, meshes and point clouds, and the classic algorithms on them."""
