"""What a failure costs with a standby worker, and with redundant pairs, on seven real workers with set speeds.

The task times are those of a published trial on office workstations, at a smaller time scale.
"""

import argparse
import os
import time
from functools import partial

import psutil
from distributed import Client, LocalCluster, get_worker

import geodist as gd

SIX_TASKS = [46, 42, 39, 38, 36, 36]  # Seconds that each worker needs for a sixth of the job.
ON_THE_STANDBY = 29
DEADLINE = 1.2  # Times a worker's usual time. The trial noticed a failure only then, so workers die that late here.
THREE_TASKS = [92, 84, 78, 76, 72, 72]  # Seconds that each worker needs for a third of the job.


def task(seconds: dict[str, float], doomed: str | None, _: object = None) -> None:
    address = get_worker().address
    time.sleep(seconds[address] * (DEADLINE if address == doomed else 1))
    if address == doomed:
        os._exit(1)


def set_times(db: gd.Database, times: list[int], scale: float) -> dict[str, float]:
    """Seconds for each worker: the six that work, from the slowest to the fastest, and then the standby."""
    db.client.wait_for_workers(7)
    while len(workers := db.status().workers) < 7:
        time.sleep(0.1)
    ordered = sorted(workers, key=lambda address: workers[address].is_standby)
    return {address: seconds * scale for address, seconds in zip(ordered, [*times, ON_THE_STANDBY], strict=True)}


def show(db: gd.Database, label: str, expected: int, job: partial, tasks: int, scale: float) -> None:
    started = time.perf_counter()
    db.call(job, range(tasks), idempotent=True)
    print(f"  {label}: {(time.perf_counter() - started) / scale:.0f} s, against {expected} s in the trial")


def with_a_standby(client: Client, scale: float) -> None:
    print("Six workers and a standby")
    with gd.connect(cluster=client, standby=1) as db:
        for label, victim, expected in [
            ("No failure", None, 46),
            ("The fastest dies", 5, 72),
            ("The slowest dies", 0, 84),
        ]:
            seconds = set_times(db, SIX_TASKS, scale)
            show(
                db, label, expected, partial(task, seconds, None if victim is None else list(seconds)[victim]), 6, scale
            )


def in_pairs(client: Client, scale: float) -> None:
    print("Three pairs, each of a fast and a slow worker")
    with gd.connect(cluster=client, standby=1, redundancy=2) as db:
        seconds = set_times(db, THREE_TASKS, scale)
        job = partial(task, seconds, None)
        db.measure_speeds(job)
        show(db, "No failure", 76, job, 3, scale)
        time.sleep((THREE_TASKS[0] - THREE_TASKS[-1]) * scale)  # The slower of each pair is still at work.
        faster = [psutil.Process(pid) for pid in client.run(os.getpid, workers=list(seconds)[3:6]).values()]
        try:
            for process in faster:
                process.suspend()
            show(db, "The faster of each pair freezes", 92, job, 3, scale)
        finally:
            for process in faster:
                process.resume()
    print(f"If a worker fails 1 task in 1,000, both of an independent pair fail 1 in {1000**2:,}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=0.05, help="real seconds for one second of the trial")
    scale = parser.parse_args().scale
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=7, threads_per_worker=1, silence_logs=100, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        with_a_standby(client, scale)
        in_pairs(client, scale)


if __name__ == "__main__":
    main()
