"""Generated datasets: reading, writing and exporting them."""

from .reader import Dataset, Instance, Sample

__all__ = ["Dataset", "Instance", "Sample"]
