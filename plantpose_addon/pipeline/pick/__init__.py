"""Picking fruit in simulation."""

from .job import pick

__all__ = ["pick"]
