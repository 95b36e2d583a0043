"""Parquet as pandas, Spark, Hive and Delta Lake write it."""

import datetime as dt
import gzip
import json

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely

import geodist as gd


def part(path, *values, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"v": values[0] if isinstance(values[0], pa.Array) else values}), path, **options)
    return path


def values(db, path):
    return db.create_table("t", path, replace=True).sort("v").to_arrow()["v"].to_pylist()


def test_an_index_is_a_column(anywhere, tmp_path):
    frame = gpd.GeoDataFrame({"v": range(30)}, geometry=shapely.points([i % 15 for i in range(30)], 0), crs=4326)
    frame.index = pd.RangeIndex(100, 10, -3, name="zone")
    frame.to_parquet(path := tmp_path / "t.parquet", row_group_size=4, write_covering_bbox=True)
    for box in [(0, 0, 99, 1), (5, 0, 6, 1)]:
        found = anywhere.create_table("t", path, region=box, replace=True).sort("v").to_pandas()
        assert found["zone"].tolist() == frame.cx[box[0] : box[2], :].index.tolist()
    assert sorted(anywhere.create_table("u", path, columns=["zone"]).to_pandas()["zone"]) == sorted(frame.index)
    pd.DataFrame({"v": [1, 2]}, index=["a", "b"]).to_parquet(path)
    assert anywhere.create_table("w", path).sort("v").to_arrow().to_pydict() == {"v": [1, 2], "index": ["a", "b"]}
    pd.DataFrame({"v": [1, 2, 3]}, index=[4, 9, 5]).to_parquet(path)
    assert anywhere.create_table("x", path).columns == ["v"]


def test_int96_keeps_far_dates_and_nanoseconds(db, tmp_path):
    spark = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    times = [dt.datetime(1, 1, 1), dt.datetime(2024, 1, 1, 0, 0, 0, 1), dt.datetime(9999, 12, 31)]
    for number, time in enumerate(times):
        part(tmp_path / "parts" / f"{number}.parquet", time, **spark)
    assert values(db, tmp_path / "parts") == times
    nested = db.create_table("u", part(tmp_path / "t.parquet", [{"at": times[2]}], **spark))
    assert nested.to_arrow()["v"].to_pylist() == [[{"at": times[2]}]]
    fine = pa.array([10**18 + 1], pa.timestamp("ns"))
    assert values(db, part(tmp_path / "t.parquet", fine, **spark)) == fine.to_pylist()


def test_a_folder_gives_all_its_parts_and_no_others(db, tmp_path):
    folder = tmp_path / "parts"
    for number, name in enumerate(
        ["a.parquet", "000001_0", "c.parquet.gzip", "d.gz.parquet", "e.parquet.gz", "f/g.pq"]
    ):
        assert values(db, part(folder / name, number)) == [number]
    (packed := folder / "e.parquet.gz").write_bytes(gzip.compress(packed.read_bytes()))
    (folder / "link").symlink_to(part(tmp_path / "elsewhere" / "h.parquet", 6).parent)
    (folder / "f" / "loop").symlink_to(folder)
    for name in ("_temporary/0/a.parquet", ".a.parquet.crc", "_metadata"):
        part(folder / name, -1)
    for name in ("_SUCCESS", "README.md", "about.json"):
        (folder / name).write_text("{}")
    assert values(db, folder) == list(range(7))
    assert -1 not in values(db, folder / "**" / "*.parquet")
    for name in ("_old.parquet", "a.parquet.bak", "more.csv"):
        (folder / name).write_bytes((folder / "a.parquet").read_bytes() if "parquet" in name else b"v\n8\n")
        with pytest.raises(gd.GeodistError, match=name):
            values(db, folder)
        (folder / name).unlink()


def test_only_the_live_parts_of_a_delta_table(db, tmp_path):
    def commit(number, *actions):
        (log / f"{number:020}.json").write_text("\n".join(map(json.dumps, actions)))

    (log := tmp_path / "delta" / "_delta_log").mkdir(parents=True)
    for number in range(4):
        part(log.parent / f"part {number}.parquet", number)
    commit(0, {"metaData": {"configuration": {}}}, *({"add": {"path": f"part%20{n}.parquet"}} for n in (0, 1)))
    commit(1, {"remove": {"path": "part%200.parquet"}}, {"add": {"path": "part%202.parquet"}})
    assert values(db, log.parent) == values(db, log.parent / "*.parquet") == [1, 2]
    commit(2, {"add": {"path": "part%202.parquet", "deletionVector": {"cardinality": 1}}})
    with pytest.raises(gd.GeodistError, match="Delta table"):
        values(db, log.parent)
    commit(2)
    (log / f"{0:020}.json").unlink()
    with pytest.raises(gd.GeodistError, match="Delta table"):
        values(db, log.parent)


@pytest.mark.parametrize("marker", ["metadata/v1.metadata.json", ".hoodie/hoodie.properties"])
def test_other_table_formats_are_refused(db, tmp_path, marker):
    part(tmp_path / "table" / "data" / "a.parquet", 1)
    part(tmp_path / "table" / marker, 0).write_text("{}")
    with pytest.raises(gd.GeodistError, match="rows that were deleted"):
        values(db, tmp_path / "table")


def test_a_column_of_nulls_takes_the_type_that_other_files_give_it(db, tmp_path):
    part(tmp_path / "a.parquet", pa.nulls(1, pa.float64()))
    part(tmp_path / "b.parquet", "x")
    assert values(db, tmp_path / "*.parquet") == ["x", None]
