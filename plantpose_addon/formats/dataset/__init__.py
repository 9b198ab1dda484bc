"""Generated datasets: reading, writing and exporting them."""

from .reader import Dataset
from .sample import Instance, Sample

__all__ = ["Dataset", "Instance", "Sample"]
