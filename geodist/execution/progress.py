"""A bar for each stage of a long job, where somebody is watching."""

import sys
import threading
import time
from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing, suppress
from typing import Any, TypeVar

from geodist.execution.ticker import Ticker
from geodist.settings import settings

T = TypeVar("T")


class Progress:
    def __init__(self, stage: str, tasks: int | None, job_started: float) -> None:
        self._stage, self._tasks, self._due = stage, tasks, job_started + settings.progress_delay_seconds
        self._done: set[object] = set()
        self._bar: Any = None
        if _is_watched():
            _painter.add(self)

    def note(self, task: object) -> None:
        """That a task has finished, perhaps not for the first time."""
        self._done.add(task)

    def close(self) -> None:
        _painter.remove(self)
        if self._bar is not None:
            self._bar.close()

    def paint(self) -> None:
        if self._bar is not None:
            self._bar.update(len(self._done) - self._bar.n)
        elif time.perf_counter() > self._due:
            from tqdm import tqdm

            self._bar = tqdm(
                desc=self._stage,
                total=self._tasks,
                initial=len(self._done),
                unit="task",
                leave=False,
                mininterval=0.5,
                miniters=0,
                smoothing=0,
            )


def tracked(stage: str, parts: Iterable[T], count: int | None = None) -> Generator[T, None, None]:
    """For work on the client. The bar waits for the first part, since stages with bars of their own may lead to it."""
    started, progress = time.perf_counter(), None
    with ExitStack() as stack:
        for number, part in enumerate(parts):
            progress = progress or stack.enter_context(closing(Progress(stage, count, started)))
            yield part
            progress.note(number)


class _Painter:
    """Draws by the clock, since one task may take minutes. Its thread lingers, so that short queries start none."""

    def __init__(self) -> None:
        self._stages: set[Progress] = set()
        self._lock = threading.Lock()
        self._until = 0.0
        self._ticker = Ticker(self._paint, lambda: bool(self._stages) or time.perf_counter() < self._until)

    def add(self, stage: Progress) -> None:
        with self._lock:
            self._stages.add(stage)
        self._until = time.perf_counter() + settings.progress_delay_seconds
        self._ticker.update()

    def remove(self, stage: Progress) -> None:
        with self._lock:
            self._stages.discard(stage)

    def _paint(self) -> None:
        with self._lock:
            for stage in self._stages:
                stage.paint()


_painter = _Painter()


def _is_watched() -> bool:
    """In a terminal or a notebook, and not with either output piped."""
    with suppress(AttributeError, ValueError):  # A stream may be absent, closed, or a logger's stand-in.
        return all(s.isatty() or type(s).__module__.startswith("ipykernel.") for s in (sys.stdout, sys.stderr))
    return False
