"""Lets a running task notice that nobody waits for it any more."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

from geodist.errors import GeodistError

T = TypeVar("T")

_is_cancelled: ContextVar[Callable[[], bool]] = ContextVar("geodist_is_cancelled", default=bool)


def cancellable(is_cancelled: Callable[[], bool], call: Callable[[], T]) -> T:
    token = _is_cancelled.set(is_cancelled)
    try:
        return call()
    finally:
        _is_cancelled.reset(token)


def cancelled_by_ctrl_c(call: Callable[[], T]) -> T:
    """For a task in the caller's thread. Ctrl-C stops it at its next batch, and a second one at once.

    Raised just anywhere, the interrupt could leave a shared load unfinished, or come out of DuckDB as another error.
    """
    usual, presses = signal.default_int_handler, []
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is not usual:
        return call()

    def note(*_: object) -> None:
        presses.append(signal.signal(signal.SIGINT, usual))

    signal.signal(signal.SIGINT, note)
    try:
        return cancellable(lambda: bool(presses), call)
    finally:
        signal.signal(signal.SIGINT, usual)
        if presses:
            raise KeyboardInterrupt from None


def stop_if_cancelled() -> None:
    """Each loop that can run for long calls it, since its batches may never reach the end of the task."""
    if _is_cancelled.get()():
        raise GeodistError("The task was cancelled.")


def until_cancelled(items: Iterable[T]) -> Iterator[T]:
    for item in items:
        stop_if_cancelled()
        yield item
