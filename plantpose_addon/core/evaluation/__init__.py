"""Errors between estimates and the ground truth, and their statistics."""
