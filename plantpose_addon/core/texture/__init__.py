"""Procedural textures for fruit and their surroundings."""
