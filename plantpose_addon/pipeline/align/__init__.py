"""Aligning scans to a category, and learning a category's shapes from them."""

from .job import align
from .learning import LearntCategory, learn
from .scan_files import load_scan

__all__ = ["LearntCategory", "align", "learn", "load_scan"]
