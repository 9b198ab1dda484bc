"""Sharing this machine's cores between processes."""

import os


def core_count() -> int:
    """How many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def give_own_cores(pid: int, *, worker: int, workers: int) -> None:
    """Keep a process that has just started to its share of our cores, where Linux allows that.

    Blender has a thread for each core that it sees. Those that a render may not use wait busily,
    which costs the other workers up to a quarter of their time.
    """
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(pid, cores[worker % len(cores) :: workers])
