"""Builds the plans that load files and frames, and stores them."""

import dataclasses
import os
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from geodist.errors import GeodistError
from geodist.execution.job import Job
from geodist.execution.session import Session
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
from geodist.ingest.files import open_files, reading_in
from geodist.ingest.report import LayerReport, LoadReport
from geodist.ingest.sharing import shared
from geodist.logical import nodes
from geodist.partitioning.base import Partitioning, check_partitioning
from geodist.partitioning.keyed import KeyPartitioning
from geodist.partitioning.round_robin import RoundRobin
from geodist.partitioning.tilings import AdaptiveGrid
from geodist.storage.manifest import Manifest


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
        for name, layer in open_layers(
            extract, shown(str(source)) if is_url(source) else str(absolute(source)), found, reading
        ).items():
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
    return LoadReport(reports, next(iter(tables.values())).partitioning, time.perf_counter() - started)


def create_table(
    session: Session,
    name: str,
    data: object,
    area: Area | None,
    partition: Partitioning | None,
    replace: bool,
    options: ReadOptions,
) -> int:
    """Returns how many geometries were repaired in order to be cut."""
    if not isinstance(name, str) or not name:
        raise GeodistError(f"A table's name is text that is not empty, not {name!r}.")
    partition = None if partition is None else check_partitioning(partition)
    check = _name_check(session, [name], replace)
    if isinstance(data, nodes.Repartition):
        partition = partition or data.target
        data = data.input
    with session.job(writes=True) as job:
        plan = input_plan(job, data, options, area, name)
        write_tables(
            job, session.catalog, {name: plan}, partition or _default_partitioning(plan), "create_table", check
        )
        return job.metrics.pop((name, "repaired"), 0) if area and area.cut else 0


def input_plan(job: Job, data: object, options: ReadOptions, area: Area | None = None, table: str = "") -> nodes.Node:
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
    if plan.schema.geometry == geometry:
        return plan
    return nodes.Project.activating(plan, geometry)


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
