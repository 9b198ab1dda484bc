"""Preparing data on the cores that a GPU leaves idle."""

import os
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import torch
from torch.utils.data import DataLoader

from ...core.threads import one_thread

_MAX_WORKERS = 16
_CHUNK_SIZE = 32
# This is about a second's work, and less is not worth starting a worker for.
_MIN_ITEMS_PER_WORKER = 64

_Result = TypeVar("_Result")


def in_parallel(function: Callable[[int], _Result], count: int) -> Iterator[_Result]:
    """Yield `function(0)`, `function(1)` and so on, from workers if the machine has CUDA."""
    workers = 0
    if torch.cuda.is_available():
        cores = os.cpu_count() or 1
        workers = min(cores, _MAX_WORKERS, count // _MIN_ITEMS_PER_WORKER)
    chunks = DataLoader(
        _FunctionDataset(function),
        batch_size=_CHUNK_SIZE,
        sampler=range(count),
        num_workers=workers,
        collate_fn=list,
    )
    for chunk in chunks:
        yield from chunk


class _FunctionDataset(Generic[_Result]):
    """A function of an index, in the form that torch's `DataLoader` takes."""

    def __init__(self, function: Callable[[int], _Result]) -> None:
        self.function = function

    @one_thread
    def __getitems__(self, indices: list[int]) -> list[_Result]:
        return [self.function(index) for index in indices]
