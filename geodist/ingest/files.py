"""Opens source files, including those that only some workers can see."""

import operator
import os
import shutil
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dask.system import CPU_COUNT

from geodist.errors import GeodistError, NotHere, explained
from geodist.execution.calls.router import Call, Router
from geodist.execution.executor import T
from geodist.execution.job import Job
from geodist.execution.workers.state import TaskContext
from geodist.formats.downloads import download, is_url, shown
from geodist.formats.made_geometry import finished
from geodist.formats.options import Reading, ReadOptions
from geodist.formats.paths import absolute, find_sources, open_source
from geodist.formats.source import Source, concatenate
from geodist.formats.spilled import spilled_source
from geodist.formats.targets import PARQUET_SUFFIXES
from geodist.formats.type_inference import has_cells


def reading_in(job: Job, options: ReadOptions) -> Reading:
    """With no disk in common the workers would not find what is unpacked, so the client's threads do the work."""
    run_all, threads = (job.run_all, job.threads) if job.shares_disk else (_run_on_threads, CPU_COUNT)
    return Reading(options, job.scratch, job.disk, run_all, threads, job.batch_bytes)


def _run_on_threads(calls: Sequence[Callable[[], Any]]) -> list[Any]:
    with ThreadPoolExecutor(CPU_COUNT, "geodist") as pool:
        return list(pool.map(operator.call, calls))


def open_files(job: Job, pattern: str | os.PathLike[str], options: ReadOptions) -> Source:
    reading = reading_in(job, options)
    if is_url(pattern):
        source = open_source(download(str(pattern), job.disk), shown(str(pattern)), reading)
        sources = [source if job.shares_disk else _in_scratch(source, reading)]
    else:
        sources = _open_matches(job, pattern, reading)
    # The cells of several files get their types together, so that a column has the same in all.
    if all(map(has_cells, sources)) or not any(map(has_cells, sources)):
        return finished(concatenate(sources), options)
    return concatenate([finished(source, options) for source in sources])


def _open_matches(job: Job, pattern: str | os.PathLike[str], reading: Reading) -> list[Source]:
    """A relative path that matches nothing for the client is looked for in each worker's working folder."""
    layer = reading.options.layer
    on_client = _sizes(absolute(pattern), layer)
    sought = absolute(pattern) if on_client else Path(pattern)
    ask = partial(_views_of_workers, job) if on_client else job.executor.on_each
    on_workers = {} if job.executor.config.is_embedded else ask(partial(_sizes, sought, layer))
    holders: dict[Path, dict[str, int]] = defaultdict(dict)
    for place, sizes in {"the client": on_client, **on_workers}.items():
        for path, size in sizes.items():
            holders[path][place] = size
    if not holders:
        elsewhere = f" Nor does any worker have it. Tried: {', '.join(on_workers)}." if on_workers else ""
        raise GeodistError(f"{absolute(pattern)} does not exist.{elsewhere}")

    sources, calls, shared = {}, {}, []
    for path, copies in holders.items():
        if len(set(copies.values())) > 1:
            found = ", ".join(f"{size:,} bytes on {place}" for place, size in copies.items())
            raise GeodistError(f"Files of one name are taken to be copies, but {path} has {found}. Rename them.")
        is_everywhere = len(copies) == 1 + len(on_workers)
        if is_everywhere and (job.shares_disk or path.suffix.lower() in PARQUET_SUFFIXES):
            shared.append(path)
        elif path in on_client and not is_everywhere:
            sources[path] = _copy(path, reading.in_one_task if job.shares_disk else reading)
        else:
            calls[path] = Call(partial(_copy, path, reading.in_one_task), f"the file {path}")
    # Other formats are parsed as they are opened, so with many files each is a task.
    parsed = [path for path in shared if path.suffix.lower() not in (*PARQUET_SUFFIXES, ".shp")]
    if len(parsed) >= max(job.threads, 2):
        opens = [partial(open_source, path, str(path), reading.in_one_task) for path in parsed]
        sources.update(zip(parsed, reading.run_all(opens), strict=True))
    sources.update({path: open_source(path, str(path), reading) for path in shared if path not in sources})
    routed = list(calls)
    for number, _, source in Router[Source](job, "read").run(list(calls.values())):
        sources[routed[number]] = source
    return [sources[path] for path in (on_client if holders.keys() == on_client.keys() else sorted(holders))]


def _sizes(pattern: Path, layer: str | None, task: TaskContext | None = None) -> dict[Path, int]:
    """What matches here. Matches of a relative pattern stay relative, so that workers name their copies alike."""
    is_relative = not pattern.expanduser().is_absolute()
    return {
        path.relative_to(Path.cwd()) if is_relative else path: size
        for path, size in find_sources(absolute(pattern), layer).items()
    }


def _copy(path: Path, reading: Reading, task: TaskContext | None = None) -> Source:
    """The file's rows in the scratch folder, where every worker can read them."""
    if not path.exists():
        raise NotHere(f"no {absolute(path)}")
    with TemporaryDirectory(prefix="geodist-") as disk:
        reading = reading if reading.scratch.store.is_mounted else replace(reading, disk=Path(disk))
        return _in_scratch(open_source(absolute(path), str(absolute(path)), reading), reading)


def _in_scratch(source: Source, reading: Reading) -> Source:
    return source if has_cells(source) else spilled_source(source, reading)


def shared(job: Job, path: Path) -> Path:
    """The path itself if every worker finds the same there, and otherwise a copy in the scratch folder.

    With no disk in common, only the client reads it.
    """
    if job.executor.config.is_embedded or not job.shares_disk or (sizes := _sizes_in(path)) is None:
        return path
    if all(seen == sizes for seen in _views_of_workers(job, partial(_sizes_in, path)).values()):
        return path
    copy = job.disk / uuid.uuid4().hex / path.name
    with explained(f"Cannot copy {path} to {job.disk} for the workers", OSError):
        copy.parent.mkdir()
        if path.is_dir():
            # The folder may hold the database, and so this very copy.
            database = Path(job.executor.config.database.root)
            shutil.copytree(
                path, copy, ignore=lambda at, names: [n for n in names if Path(at, n).resolve() == database.resolve()]
            )
        else:
            shutil.copyfile(path, copy)
    return copy


def _views_of_workers(job: Job, look: Callable[[TaskContext], T]) -> dict[str, T]:
    """A silent worker is taken to see what the others do. It is waited for only if none of them answers."""
    return job.executor.on_each(look, is_patient=False) or job.executor.on_each(look)


def _sizes_in(path: Path, task: TaskContext | None = None) -> dict[str, int] | None:
    try:
        files = filter(Path.is_file, path.iterdir()) if path.is_dir() else [path]
        return {file.name: file.stat().st_size for file in files}
    except OSError:
        return None
