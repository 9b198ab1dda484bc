"""Training a model on datasets."""

from .job import train

__all__ = ["train"]
