"""Waits for what happens in the background."""

import time


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def open_cursors(db):
    return sum(worker.cursors for worker in db.status().workers.values())
