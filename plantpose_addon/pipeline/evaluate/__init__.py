"""Scoring methods against the ground truth."""

from .job import evaluate

__all__ = ["evaluate"]
