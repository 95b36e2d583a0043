"""Builds the plans that load files and frames, and stores them."""

import os
import time
from collections.abc import Callable, Iterable, Sequence

from geodist.api.report import LayerReport, LoadReport
from geodist.api.session import Session
from geodist.cluster.writing import write_tables
from geodist.errors import GeodistError
from geodist.formats.frames import open_frame
from geodist.formats.osm import find_layers, open_layers
from geodist.formats.paths import absolute, open_path
from geodist.formats.region import Region, parse_region
from geodist.geometry.crs import parse_crs
from geodist.partitioning.base import Partitioning, check_partitioning
from geodist.partitioning.dealt import RoundRobin
from geodist.partitioning.keyed import KeyPartitioning
from geodist.partitioning.tilings import AdaptiveGrid
from geodist.plan import nodes
from geodist.storage.manifest import Manifest


def load_osm(
    session: Session,
    source: str | os.PathLike[str],
    region: object,
    cut: bool,
    layers: str | Sequence[str] | None,
    partition: Partitioning | None,
    replace: bool,
    encoding: str | None,
    crs: object,
) -> LoadReport:
    started = time.perf_counter()
    if not isinstance(source, str | os.PathLike):
        raise GeodistError(f"load_osm takes the path of a zip or folder, not a {type(source).__name__}.")
    extract, area = absolute(source), _parse_area(region, cut)
    partition = None if partition is None else check_partitioning(partition)
    found = find_layers(extract, _names("layers", layers))
    check = _name_check(session, found, replace)
    with session.job(writes=True) as job:
        sources = open_layers(extract, found, encoding, job.scratch, job.run_all, job.threads)
        plans = {
            name: _in_area(nodes.Counted(nodes.Read(layer.with_crs(parse_crs(crs))), name), name, area, cut)
            for name, layer in sources.items()
        }
        tables = write_tables(job, session.folder, plans, partition or AdaptiveGrid(), "load_osm", check)
    counts = job.tallies
    reports = {
        name: LayerReport(counts[name, "read"], counts[name, "no_geometry"], table.rows, counts[name, "repaired"])
        for name, table in tables.items()
    }
    return LoadReport(reports, next(iter(tables.values())).partitioning, time.perf_counter() - started)


def create_table(
    session: Session,
    name: str,
    data: object,
    region: object,
    cut: bool,
    partition: Partitioning | None,
    replace: bool,
    layer: str | None,
    columns: str | Sequence[str] | None,
    encoding: str | None,
    crs: object,
) -> int:
    """Returns how many geometries were repaired in order to be cut."""
    if not isinstance(name, str) or not name:
        raise GeodistError(f"A table's name is text that is not empty, not {name!r}.")
    area, wanted = _parse_area(region, cut), _names("columns", columns)
    partition = None if partition is None else check_partitioning(partition)
    check = _name_check(session, [name], replace)
    with session.job(writes=True) as job:
        if isinstance(data, str | os.PathLike):
            source = open_path(absolute(data), layer, encoding, job.scratch, job.run_all, job.threads)
            plan: nodes.Node = nodes.Read(source.with_crs(parse_crs(crs)))
        elif layer is not None or encoding is not None:
            raise GeodistError("layer= and encoding= apply only to files.")
        elif not isinstance(data, nodes.Node):
            plan = nodes.Read(open_frame(data, job.scratch).with_crs(parse_crs(crs)))
        elif crs is not None:
            raise GeodistError("crs= applies only to files and frames; a Table keeps the CRS that it was loaded with.")
        elif isinstance(data, nodes.Repartition):
            plan, partition = data.input, partition or data.target
        else:
            plan = data
        geometry = plan.schema.geometry
        if wanted is not None:
            plan = nodes.Project.selecting(
                plan, (*wanted, *([] if geometry is None or geometry in wanted else [geometry]))
            )
        partition = partition or _default_partitioning(plan)
        write_tables(job, session.folder, {name: _in_area(plan, name, area, cut)}, partition, "create_table", check)
    return job.tallies[name, "repaired"]


def _default_partitioning(plan: nodes.Node) -> Partitioning:
    if isinstance(plan.partitioning, KeyPartitioning):
        return plan.partitioning
    return RoundRobin() if plan.schema.geometry is None else AdaptiveGrid()


def _names(argument: str, names: str | Sequence[str] | None) -> list[str] | None:
    if names is None:
        return None
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in listed) or (argument == "layers" and not listed):
        raise GeodistError(f"{argument}= takes a list of names, not {names!r}.")
    return listed


def _name_check(session: Session, names: Iterable[str], replace: bool) -> Callable[[Manifest], None]:
    """Check before the work starts, and return the check for the commit to repeat."""

    def check(manifest: Manifest) -> None:
        if not replace and (taken := [name for name in names if name in manifest.tables]):
            raise GeodistError(f"The table {taken[0]!r} already exists. Pass replace=True to replace it.")

    check(session.folder.newest())
    return check


def _parse_area(region: object, cut: bool) -> Region | None:
    if region is None:
        if cut:
            raise GeodistError("cut=True needs a region to cut at.")
        return None
    area = parse_region(region)
    area.wkb()  # Refuses coordinates that are not finite.
    if area.geometry.is_empty:
        raise GeodistError("The region is empty.")
    return area


def _in_area(plan: nodes.Node, table: str, area: Region | None, cut: bool) -> nodes.Node:
    if area is None:
        return plan
    plan.schema.require_geometry("region=")
    inside = nodes.GeometryFilter(plan, area.for_data_in(plan.schema.crs).wkb(), "intersects")
    return nodes.Cut(inside, inside.wkb, table) if cut else inside
