"""Predicting on files."""

from .job import predict

__all__ = ["predict"]
