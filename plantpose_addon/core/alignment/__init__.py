"""Registering a category or a mesh to a scan or a depth image."""
