"""Writes a query's rows to files."""

import codecs
import gzip
import os
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from geodist.errors import GeodistError, unknown
from geodist.execution.job import Job
from geodist.execution.progress import tracked
from geodist.execution.results import open_cursor
from geodist.execution.session import Session
from geodist.export.sinks import Stage, WritePart
from geodist.export.text_streams import csv_chunks
from geodist.expressions.texts import as_text
from geodist.formats.gdal.contents import Contents
from geodist.formats.gdal.drivers import Driver, GeoPackage
from geodist.formats.gdal.suffixes import DRIVERS
from geodist.formats.parquet.parts import join_parts
from geodist.formats.parquet.writer import COMPRESSIONS, write_parquet
from geodist.formats.targets import PARQUET_SUFFIXES, drafted_file, drafted_folder, target_path
from geodist.geometry.crs import Crs, parse_crs, same_crs
from geodist.logical.nodes import Node, Sort
from geodist.logical.rules.drop_sorts import drop_sorts
from geodist.operators.sinks import Sink, T
from geodist.storage.spill import Segment
from geodist.storage.stores.base import Scratch
from geodist.storage.stores.local_store import LocalStore

PathName = str | os.PathLike[str]


def to_file(session: Session, plan: Node, path: PathName, layer: str | None, overwrite: bool, keeps_crs: bool) -> None:
    target = target_path(path)
    suffix = target.suffix.lower()
    if layer is not None and suffix not in (".gpkg", ".fgb", ".geojson", ".json", ".kml"):
        raise GeodistError(f"layer= is for GeoPackage, FlatGeobuf, GeoJSON and KML, and not for {target.name}.")
    if suffix in PARQUET_SUFFIXES or _ends_in_slash(path):
        to_parquet(session, plan, path, overwrite, "snappy")
    elif target.name.lower().endswith((".csv", ".csv.gz")):
        to_csv(session, plan, path, overwrite, spreadsheet=True)
    elif driver := DRIVERS.get(suffix):
        _write_with_gdal(session, plan, target, driver, layer, overwrite, keeps_crs)
    else:
        raise unknown("file suffix", suffix, [*DRIVERS, ".csv", ".parquet"])


def to_parquet(session: Session, plan: Node, path: PathName, overwrite: bool, compression: str | None) -> None:
    target = target_path(path)
    if compression not in (None, *COMPRESSIONS):
        raise unknown("compression", compression, COMPRESSIONS)
    is_folder = _ends_in_slash(path) or not target.suffix or target.is_dir()
    write = _write_parquet_folder if is_folder else _write_parquet_file
    write(session, plan, target, overwrite, compression or "none")


def _ends_in_slash(path: PathName) -> bool:
    return os.fspath(path).endswith(("/", os.sep))


def _write_parquet_file(session: Session, plan: Node, target: Path, overwrite: bool, compression: str) -> None:
    with drafted_file(target, overwrite) as draft, session.job() as job:
        parts = _drain(job, plan, WritePart(plan.schema, job.scratch, compression, job.batch_bytes))
        fetch = partial(job.scratch.store.fetched, folder=draft.parent)
        join_parts(draft, list(filter(None, parts)), plan.schema, fetch)


def _write_parquet_folder(session: Session, plan: Node, target: Path, overwrite: bool, compression: str) -> None:
    schema = plan.schema
    with drafted_folder(target, overwrite) as draft, session.job() as job:
        scratch = Scratch(LocalStore(str(draft.parent)), str(draft.parent)) if job.shares_disk else job.scratch
        sink = WritePart(schema, scratch, compression, job.batch_bytes)
        parts = [part.path for part in _drain(job, plan, sink) if part]
        digits = max(5, len(str(len(parts))))
        for number, part in enumerate(parts):
            scratch.store.fetched(part, draft.parent).rename(draft / f"part-{number:0{digits}}.parquet")
        if not parts:
            with (draft / "part-00000.parquet").open("wb") as empty:
                write_parquet(empty, [], schema, compression)


def to_csv(session: Session, plan: Node, path: PathName, overwrite: bool, spreadsheet: bool) -> None:
    target = target_path(path)
    if (suffix := target.suffix.lower()) in (".zip", ".bz2", ".xz", ".zst", ".xlsx", *PARQUET_SUFFIXES):
        raise GeodistError(f"to_csv writes plain text, or gzip if the name ends in .gz, and not {suffix}.")
    with (
        closing(open_cursor(session, plan)) as cursor,
        drafted_file(target, overwrite) as draft,
        draft.open("wb") as plain,
        gzip.GzipFile(target.name, "wb", 6, plain) if suffix == ".gz" else plain as file,
    ):
        file.write(codecs.BOM_UTF8 if spreadsheet else b"")  # Without it, Excel guesses another encoding.
        with closing(tracked("write", cursor.batches())) as batches:
            file.writelines(csv_chunks(batches, plan.schema, spreadsheet))


def _write_with_gdal(
    session: Session, plan: Node, target: Path, driver: Driver, layer: str | None, overwrite: bool, keeps_crs: bool
) -> None:
    """The rows wait in the scratch folder until their geometry types and widths are known."""
    from geodist.formats.gdal.writer import copy_other_layers, package_state, text_columns, write_layer

    schema, lonlat = plan.schema, None
    if driver.is_lonlat and schema.crs is not None and not same_crs(schema.crs, wgs84 := parse_crs("EPSG:4326")):
        if keeps_crs and not driver.states_crs:
            raise GeodistError(f"{driver.title} has only longitude and latitude. Leave out crs=.")
        if not keeps_crs:
            columns = (replace(c, crs=wgs84) if c.name == schema.geometry else c for c in schema.columns)
            schema, lonlat = replace(schema, columns=tuple(columns)), wgs84
    driver.check_schema(schema)
    if layer is not None and not (isinstance(layer, str) and layer.strip() and layer.isprintable()):
        raise GeodistError(f"layer is a name, not {layer!r}.")
    state = package_state(target) if isinstance(driver, GeoPackage) else None
    adds_layer = layer is not None and state is not None
    with drafted_file(target, overwrite or adds_layer, driver.companions) as draft, session.job() as job:
        name = layer or target.stem
        if adds_layer:
            name = copy_other_layers(target, draft, name, overwrite)
        segments, contents = staged(job, plan, lonlat)
        if driver.is_lonlat and schema.crs is None and not contents.may_be_lonlat:
            raise GeodistError(
                f"{driver.title} is read as longitude and latitude, which these coordinates cannot be, and the table "
                "has no CRS to reproject them from. Declare it with set_crs, or write a GeoPackage."
            )
        texts = text_columns(driver, schema, contents)
        is_sorted = any(isinstance(node, Sort) for node in drop_sorts(plan, True).walk())
        with closing(tracked("write", segments, len(segments))) as parts:
            tables = (as_text(segment.read(), texts) for segment in parts)
            write_layer(draft, name, driver, tables, schema, contents, is_sorted)
        if state is not None and package_state(target) != state:
            raise GeodistError(f"Another program changed {target} during the export, so it was left as it is.")


def staged(job: Job, plan: Node, lonlat: Crs = None) -> tuple[list[Segment], Contents]:
    """All rows, in order, in the job's scratch folder."""
    segments, contents = [], Contents()
    for partition in _drain(job, plan, Stage(plan.schema, job.scratch, job.batch_bytes, lonlat)):
        for segment, found in partition:
            segments.append(segment)
            contents.add(found)
    return segments, contents


def _drain(job: Job, plan: Node, sink: Sink[T]) -> list[T]:
    return job.drain("export", job.plan(job.held(plan), ordered=True), sink)
