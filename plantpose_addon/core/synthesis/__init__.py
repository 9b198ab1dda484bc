"""Synthetic data: from a recipe to scenes, cameras and labels, all as plain data."""
