"""A program that makes one transaction in many copies of a database, and lets it fail at another point in each.

It forks for each copy, since starting Python takes far longer than the transaction.
"""

import errno
import itertools
import os
import random
import resource
import shutil
import signal
import sys
import threading
import time
import traceback

import pyarrow as pa

import geodist as gd

REFUSED = 3


def change(path, before=lambda: None):
    with gd.connect(path, threads=1) as db:
        before()
        with db.transaction():
            db["a"].append(pa.table({"id": [10]}))
            db["b"].delete("id = 1")


def at_step(number, act, events):
    """Act on that call to the file system, and on all later ones."""
    steps, sync = itertools.count(), os.fsync

    def hook(event, arguments):
        counts = event in events and (event != "open" or arguments[2] & os.O_CREAT)
        if counts and next(steps) >= number:
            act()

    os.fsync = lambda file: (sys.audit("fsync"), sync(file))
    sys.addaudithook(hook)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def no_space():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def main(mode, template):
    started = time.perf_counter()
    for warm in ("cold", "warm"):
        started = time.perf_counter()
        change(shutil.copytree(template, f"{template}.{warm}"))
    seconds, chance = time.perf_counter() - started, random.Random(0)
    making = {"open", "os.mkdir", "os.link", "fsync"}
    faults = {
        "kill": lambda n: at_step(n, kill, making | {"os.rename", "os.remove"}),
        "kill at random": lambda n: threading.Timer(delay, kill).start() if n < 12 else None,
        "full disk": lambda n: at_step(n, no_space, making),
        "short writes": lambda n: resource.setrlimit(resource.RLIMIT_FSIZE, (150 * n, 150 * n)),
    }
    for number in itertools.count():
        path, delay = shutil.copytree(template, f"{template}-{number:03}"), chance.uniform(0, 2 * seconds)
        if not (child := os.fork()):
            try:
                change(path, lambda number=number: faults[mode](number))
                os._exit(0)
            except gd.GeodistError:
                os._exit(REFUSED)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        print(status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        if status == 0 and number >= 12:
            break


if __name__ == "__main__":
    main(*sys.argv[1:])
