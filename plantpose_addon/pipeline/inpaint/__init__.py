"""Retexturing a dataset's fruit."""

from .job import inpaint

__all__ = ["inpaint"]
