"""Many different queries on one connection, and what they might leave behind."""

import gc
import threading
from itertools import count

import geopandas as gpd
import numpy as np
import psutil
import pytest
import shapely

import geodist as gd

ROWS = 3000


def fill(db):
    rng = np.random.default_rng(0)
    points = shapely.points(rng.uniform(0, 100, (ROWS, 2)))
    rows = {"id": np.arange(ROWS), "kind": [f"kind {n % 7}" for n in range(ROWS)]}
    db.create_table("points", gpd.GeoDataFrame(rows, geometry=points), partition=gd.AdaptiveGrid(4))
    areas = gpd.GeoDataFrame({"area": np.arange(50)}, geometry=shapely.buffer(points[:50], 5))
    db.create_table("areas", areas, partition=gd.Hash("area", 3))


def queries(db):
    """Runs one query for each item taken. No literal or column name comes twice."""
    points, areas = db["points"], db["areas"]
    for n in count(1):
        assert points.filter(gd.col("id") >= n).count() == max(ROWS - n, 0)
        yield
        assert len(db.sql(f"SELECT kind, sum(id + {n}) AS sum_{n} FROM points GROUP BY kind").to_arrow()) == 7
        yield
        assert len(points.filter_bbox((0, 0, 50 + 1 / n, 50)).sjoin(areas).to_geopandas())
        yield
        assert points.assign(**{f"key_{n}": f"id % {n + 1}"}).repartition(gd.Hash(f"key_{n}", 3)).count() == ROWS
        yield
        assert points.assign(id=f"id + {n}").join(points, "id", strategy="repartition").count() == max(ROWS - n, 0)
        yield
        assert len(db.sql(f"SELECT * FROM points ORDER BY id % {n + 1}, id").to_arrow()) == ROWS
        yield
        with points.filter(f"id <> {-n}").cursor() as cursor:
            assert len(next(iter(cursor.batches())))
        yield
        with pytest.raises(gd.GeodistError, match="convert"):
            points.assign(bad=f"CAST(kind || '{n}' AS INTEGER)").repartition(gd.Hash("bad", 2)).to_arrow()
        yield
        near = f"ST_DWithin(p.geometry, a.geometry, {1 / n})"
        assert db.sql(f"SELECT count(*) AS n FROM points p JOIN areas a ON {near}").to_arrow()["n"][0].as_py() > 50
        yield
        assert points.filter_geometry(shapely.Point(50, 50).buffer(20 + 1 / n)).count()
        yield


def of_process():
    gc.collect()
    process = psutil.Process()
    return {
        "megabytes": process.memory_info().rss >> 20,
        "objects": len(gc.get_objects()),
        "threads": threading.active_count(),
        # The monitors of a Dask cluster in this process open files in /proc for a moment.
        "files": sum(not file.path.startswith("/proc/") for file in process.open_files()),
        "descriptors": process.num_fds(),
    }


def of_scheduler(dask_scheduler):
    """The size of each collection, except the logs of bounded length."""
    spans, broker = dask_scheduler.extensions["spans"], dask_scheduler._broker
    names = {"tasks", "task_groups", "task_prefixes", "task_metadata", "clients", "plugins", "unrunnable"}
    sizes = {name: len(getattr(dask_scheduler, name)) for name in names}
    stages = max((len(span.groups) for span in spans.spans.values()), default=0)
    return sizes | {"spans": len(spans.spans), "stages": stages, "topics": len(broker._topics)}


def scratch_files(db):
    return [path for path in (db.path / "_geodist" / "scratch").iterdir() if path.name != "guard"]
