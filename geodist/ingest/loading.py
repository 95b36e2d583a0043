"""Builds the plans that load files and frames, and stores them."""

import dataclasses
import os
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import pyarrow as pa

from geodist.errors import GeodistError, notice
from geodist.execution.job import Job
from geodist.execution.session import Session
from geodist.execution.writes.changes import append_rows
from geodist.execution.writes.commits import change_table
from geodist.execution.writes.tables import write_tables
from geodist.formats.downloads import download, is_url, shown
from geodist.formats.frames import open_frame
from geodist.formats.made_geometry import finished
from geodist.formats.options import TEXT_OPTIONS, ReadOptions, listed_names
from geodist.formats.osm.extracts import find_layers, open_layers
from geodist.formats.paths import absolute
from geodist.formats.spilled import spilled_source
from geodist.geometry.crs import Crs, parse_crs, same_crs
from geodist.ingest.areas import Area
from geodist.ingest.dask_frames import is_dask_frame, open_dask_frame
from geodist.ingest.files import open_files, reading_in, shared
from geodist.ingest.report import LayerReport, LoadReport
from geodist.logical import nodes
from geodist.logical.editing import shaped_as
from geodist.logical.snapshots import read_current
from geodist.partitioning.base import Partitioning, check_partitioning
from geodist.partitioning.keyed import KeyPartitioning
from geodist.partitioning.round_robin import RoundRobin
from geodist.partitioning.tilings import AdaptiveGrid
from geodist.storage.manifest import Manifest
from geodist.storage.transaction import Transaction

_NOTHING_KEPT = (
    "No row lies in the region. A region without a CRS is taken to be in the data's, with x or longitude first."
)


def load_osm(
    session: Session,
    source: str | os.PathLike[str],
    area: Area | None,
    layers: str | Sequence[str] | None,
    partition: Partitioning | None,
    replace: bool,
    options: ReadOptions,
) -> LoadReport:
    started = time.perf_counter()
    if not isinstance(source, str | os.PathLike):
        raise GeodistError(f"load_osm takes the path or URL of an extract, not a {type(source).__name__}.")
    partition = None if partition is None else check_partitioning(partition)
    wanted, crs, target = listed_names("layers", layers), parse_crs(options.crs), parse_crs(options.to_crs)
    outlines = None if area is None else cache(area.outline)
    with session.job(writes=True) as job:
        extract = download(str(source), job.disk) if is_url(source) else shared(job, absolute(source))
        found, reading = find_layers(extract, wanted), reading_in(job, options)
        check = _name_check(session, found, replace)
        plans, passed_over = {}, dict.fromkeys(found, 0)
        origin = shown(str(source)) if is_url(source) else str(absolute(source))
        for name, layer in open_layers(extract, origin, found, reading).items():
            layer = layer.with_crs(crs)
            if outlines is not None:
                layer, passed_over[name] = layer.near(outlines(layer.schema.crs).geometry.bounds, reading)
            if not job.shares_disk:
                layer = spilled_source(layer, reading)
            plan: nodes.Node = nodes.Counted(nodes.Read(layer), name)
            if area is not None and outlines is not None:
                plan = area.keep(plan, outlines(layer.schema.crs), name)
            plans[name] = _reprojected(plan, target)
        tables = write_tables(job, session.catalog, plans, partition or AdaptiveGrid(), "load_osm", check)
        counts = job.metrics.copy()
        job.metrics.clear()
    reports = {
        name: LayerReport(
            counts[name, "read"] + passed_over[name], counts[name, "no_geometry"], table.rows, counts[name, "repaired"]
        )
        for name, table in tables.items()
    }
    if area is not None and not any(table.rows for table in tables.values()):
        notice(_NOTHING_KEPT)
    return LoadReport(reports, next(iter(tables.values())).partitioning, time.perf_counter() - started)


def create_table(
    session: Session,
    name: str,
    data: object,
    partition: Partitioning | None,
    replace: bool,
    options: ReadOptions,
    area: Area | None = None,
) -> None:
    if not isinstance(name, str) or not name:
        raise GeodistError(f"A table's name is text that is not empty, not {name!r}.")
    partition = None if partition is None else check_partitioning(partition)
    check = _name_check(session, [name], replace)
    if isinstance(data, nodes.Repartition):
        partition = partition or data.target
        data = data.input
    with session.job(writes=True) as job:
        plan = _input_plan(job, data, options, area, name)
        partition = partition or _default_partitioning(plan)
        tables = write_tables(job, session.catalog, {name: plan}, partition, "create_table", check)
        repaired = job.metrics.pop((name, "repaired"), 0) if area and area.cut else 0
    if repaired:
        notice(f"{repaired:,} invalid geometries were repaired in order to be cut.")
    if area is not None and not tables[name].rows:
        notice(_NOTHING_KEPT)


def append(session: Session, name: str, data: object, options: ReadOptions, area: Area | None) -> int:
    def attempt(transaction: Transaction) -> int:
        scan = session.scan(name)
        return append_rows(job, transaction, scan, shaped_as(read_current([given], job.cleanup)[0], scan))

    texts = [column.name for column in session.scan(name).schema.columns if column.type == pa.large_string()]
    with session.job(writes=True) as job:
        given = _input_plan(job, data, dataclasses.replace(options, known_texts=texts), area, name)
        return change_table(session, attempt)


def _input_plan(job: Job, data: object, options: ReadOptions, area: Area | None, table: str) -> nodes.Node:
    """The rows of any `data` that `create_table` takes, with a Table given as its plan. Valid while the job lasts."""
    target = parse_crs(options.to_crs)
    if area is not None and not options.given("geometry", "x"):
        options = dataclasses.replace(options, region_box=area.box)
    plan = _opened(job, data, options)
    if area is not None:
        plan.schema.require_geometry("region=")
        outline = area.outline(plan.schema.crs)
        if isinstance(plan, nodes.Read) and plan is not data:
            plan = nodes.Read(plan.source.near(outline.geometry.bounds, reading_in(job, options))[0])
        plan = area.keep(plan, outline, table)
    if options.columns is not None:
        geometries = options.geometry or ([] if plan.schema.geometry is None else [plan.schema.geometry])
        plan = nodes.Project.selecting(plan, (*options.columns, *(g for g in geometries if g not in options.columns)))
    return _reprojected(plan, target)


def _opened(job: Job, data: object, options: ReadOptions) -> nodes.Node:
    if isinstance(data, str | os.PathLike):
        return nodes.Read(open_files(job, data, options))
    if given := options.given("layer", "encoding", *TEXT_OPTIONS):
        raise GeodistError(f"{given[0]}= applies only to files.")
    if not isinstance(data, nodes.Node):
        source = open_dask_frame(job, data) if is_dask_frame(data) else open_frame(data, job.scratch)
        return nodes.Read(finished(source, options))
    if given := options.given("crs", "geometry", "x"):
        raise GeodistError(f"{given[0]}= applies only to files and frames; a Table has set_crs and set_geometry.")
    return data


def _reprojected(plan: nodes.Node, crs: Crs) -> nodes.Node:
    if crs is None:
        return plan
    from geodist.logical.building.geometry import with_crs

    active = plan.schema.require_geometry("to_crs=")
    if plan.schema.crs is None:
        raise GeodistError("to_crs= needs to know the data's CRS, and it has none. Declare it with crs=.")
    for column in plan.schema.columns:
        if column.is_geometry and column.crs is not None and not same_crs(column.crs, crs):
            plan = with_crs(_with_active(plan, column.name), "ST_Transform", crs)
    return _with_active(plan, active)


def _with_active(plan: nodes.Node, geometry: str) -> nodes.Node:
    return plan if plan.schema.geometry == geometry else nodes.Project.activating(plan, geometry)


def _default_partitioning(plan: nodes.Node) -> Partitioning:
    if isinstance(plan.partitioning, KeyPartitioning):
        return plan.partitioning
    return RoundRobin() if plan.schema.geometry is None else AdaptiveGrid()


def _name_check(session: Session, names: Iterable[str], replace: bool) -> Callable[[Manifest], None]:
    """Check before the work starts, and return the check for the commit to repeat."""

    def check(manifest: Manifest) -> None:
        if not replace and (taken := [name for name in names if name in manifest.tables]):
            raise GeodistError(f"The table {taken[0]!r} already exists. Pass replace=True to replace it.")

    check(session.catalog.newest())
    return check
