"""Preparing data on the cores that a GPU leaves idle."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader

from ...core.threads import one_thread

_MAX_WORKERS = 16
_ITEMS_A_TASK = 32


class _Calls:
    def __init__(self, function: Callable[[int], Any]) -> None:
        self.function = function

    @one_thread
    def __getitems__(self, indices: list[int]) -> list[Any]:
        return [self.function(index) for index in indices]


def in_parallel(function: Callable[[int], Any], count: int) -> Iterator[Any]:
    """`function(0)`, `function(1)` and so on. A worker is only started for a second's work."""
    cores = min(os.cpu_count() or 1, _MAX_WORKERS) if torch.cuda.is_available() else 0
    tasks = DataLoader(
        _Calls(function),
        _ITEMS_A_TASK,
        sampler=range(count),
        num_workers=min(cores, count // 64),
        collate_fn=list,
    )
    for results in tasks:
        yield from results
