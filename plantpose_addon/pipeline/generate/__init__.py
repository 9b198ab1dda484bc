"""Rendering a labelled dataset."""

from .job import generate

__all__ = ["generate"]
