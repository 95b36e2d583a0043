"""A background thread that lives only while there is something to watch."""

import threading
from collections.abc import Callable

_INTERVAL = 0.1  # seconds


class Ticker:
    def __init__(self, tick: Callable[[], None], is_needed: Callable[[], bool]) -> None:
        self._tick = tick
        self._is_needed = is_needed
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def update(self) -> None:
        """Call after `is_needed` may have changed."""
        with self._changed:
            if not self._is_needed():
                self._changed.notify()
            elif self._thread is None:
                self._thread = threading.Thread(target=self._run, name="geodist-ticker", daemon=True)
                self._thread.start()

    def join(self) -> None:
        if (thread := self._thread) and not self._is_needed():
            thread.join(10 * _INTERVAL)  # Bounded, as it may become needed again meanwhile.

    def _run(self) -> None:
        while True:
            with self._changed:
                if self._changed.wait_for(lambda: not self._is_needed(), _INTERVAL):
                    self._thread = None
                    return
            self._tick()
