"""A query's rows as a Dask frame."""

import weakref
from contextlib import ExitStack
from functools import partial
from importlib import import_module

import dask
import dask.dataframe as dd
import pandas as pd

from geodist.errors import GeodistError, explained
from geodist.execution.session import Session
from geodist.export.files import staged
from geodist.formats.frames import to_frame
from geodist.geometry.schema import Schema
from geodist.logical.nodes import Node
from geodist.storage.spill import Segment


def to_dask(session: Session, plan: Node) -> dd.DataFrame:
    """The rows stay in the scratch folder, where any scheduler whose workers reach the database can read them."""
    schema = plan.schema
    if schema.geometry is not None:
        with explained("to_dask on a spatial table needs dask-geopandas; install geodist-db[dask]", ImportError):
            import_module("dask_geopandas")  # It tells Dask what to make of GeoDataFrames.
    with ExitStack() as cleanup:
        job = cleanup.enter_context(session.job())
        segments, _ = staged(job, plan)
        job.give_notices()
        job.metrics.clear()
        job.holds.close()
        session.at_close(weakref.finalize(session, cleanup.pop_all().close))
    read = partial(_read, schema)
    parts: list[Segment | None] = [*segments] or [None]
    with dask.config.set({"dataframe.convert-string": False}):  # It would turn bytes, dates and lists into text.
        frame: dd.DataFrame = dd.from_map(read, parts, meta=read(None), label="geodist")
    return frame


def _read(schema: Schema, segment: Segment | None) -> pd.DataFrame:
    with explained(
        "A frame from to_dask needs its database open, and reachable from where it is computed", GeodistError
    ):
        table = schema.arrow.empty_table() if segment is None else segment.read()
    return to_frame(table, schema, is_part=True)
