"""Holding back Ctrl-C and SIGTERM until a training step is whole and the run is saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# One stop may arrive twice: from the terminal, and passed on by `torchrun` or `timeout`.
_SIGNALS_HELD_BACK = 2


@contextmanager
def deferred_stop() -> Iterator[Callable[[], bool]]:
    """Give a function that tells whether a stop signal has come, and deliver it after the block.

    A third signal is delivered at once. Only the main thread gets signals, so in another thread
    nothing is held back.
    """
    received: list[int] = []
    handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in _STOP_SIGNALS:
            handler = signal.getsignal(number)
            # A handler that Python did not install is None, and could not be put back.
            if handler not in (None, signal.SIG_IGN):
                handlers[number] = handler

    def restore_handlers() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def hold_back(number: int, frame: object) -> None:
        received.append(number)
        if len(received) > _SIGNALS_HELD_BACK:
            restore_handlers()
            received.clear()
            signal.raise_signal(number)

    for number in handlers:
        signal.signal(number, hold_back)
    try:
        yield lambda: bool(received)
    finally:
        restore_handlers()
        if received:
            signal.raise_signal(received[0])
