"""With many slots, plans and shuffles stay small and give the same answers."""

import pickle

import numpy as np
import pyarrow as pa
import pyproj
import pytest
import shapely
from geometries import awkward, frame
from neighbours import check
from relations import rows_of, unordered

import geodist as gd
from geodist.physical import sorting


def plan_of(table):
    with table._session.job() as job:
        return job.plan(table._newest, ordered=True)


@pytest.mark.parametrize("slots", [2, 7, 90])
def test_a_slot_needs_only_its_own_cell_to_report_each_pair_once(db, tune, slots):
    tune(few_slots=0)
    left, right = awkward(1, 60), awkward(2, 60)
    a = db.create_table("a", frame(left), partition=gd.AdaptiveGrid(slots))
    b = db.create_table("b", frame(right), partition=a.partitioning)
    pairs = rows_of(a.sjoin(b, strategy="copartitioned").select("id", "id_right"))
    assert sorted(pairs) == list(map(tuple, np.argwhere(shapely.intersects(left[:, None], right)).tolist()))
    assert len(pickle.dumps(a.partitioning.owner(1))) < 500


@pytest.mark.parametrize("on_globe", [False, True])
def test_a_nearest_join_sends_each_task_only_the_files_around_it(db, tune, on_globe):
    tune(most_partition_pairs=0)
    tune(single_partition_bytes=0)
    rng = np.random.default_rng(0)
    ours, theirs = (rng.uniform((-180, -85), (180, 85), (rows, 2)) for rows in (400, 600))
    apart = np.linalg.norm(ours[:, None] - theirs, axis=2)
    if on_globe:
        apart = pyproj.Geod(ellps="WGS84").inv(*np.broadcast_arrays(*ours.T[..., None], *theirs.T))[2]
    a, b = (
        db.create_table(name, frame(shapely.points(xy), crs=4326 if on_globe else None), partition=partition)
        for name, xy, partition in [("a", ours, gd.AdaptiveGrid(80)), ("b", theirs, gd.AdaptiveGrid(150))]
    )
    some = np.where(np.arange(600) % 3 == 0, apart, np.nan)
    for k, held, allowed in [(1, b, apart), (5, b, apart), (2, b.filter("id % 3 = 0"), some)]:
        check(joined := a.sjoin_nearest(held, k, distance_col="d"), allowed, k, 0.01)
        joins = [partition.operator for partition in plan_of(joined).partitions]
        assert np.mean([len(join.nearby) for join in joins]) < 100


@pytest.mark.parametrize(
    "partition", [gd.Hash("id", 16), gd.RoundRobin(16), gd.Range("id", slots=16), gd.AdaptiveGrid(16)], ids=str
)
def test_a_large_shuffle_takes_two_rounds_to_the_same_slots(db, tune, partition):
    source = db.create_table("source", frame(awkward(3, 600)), partition=gd.Random(20))

    def contents(name):
        db.create_table(name, source, partition=partition)
        segments = sum(len(each.operator.segments) for each in plan_of(source.repartition(partition)).partitions)
        files = db._session.catalog.table(name).files
        return segments, [(file.slot, file.copies, file.extent, file.part_crc32) for file in files]

    many, direct = contents("direct")
    tune(one_round_segments=0)
    few, relayed = contents("relayed")
    assert relayed == direct
    assert few <= len(direct) < many / 3


def test_queries_over_two_rounds(anywhere, tune):
    table = anywhere.create_table("t", frame(awkward(4, 80)), partition=gd.Random(5))
    queries = [
        table.join(table.repartition(gd.Random(3)), "id", strategy="repartition").repartition(gd.Hash("id", 9)),
        table.repartition(gd.AdaptiveGrid(9)).sjoin(table, strategy="repartition").select("id", "id_right"),
        table.filter("id % 2 = 2").repartition(gd.Hash("id", 4)),
    ]
    expected = [unordered(rows_of(query)) for query in queries]
    tune(one_round_segments=-1)
    assert [unordered(rows_of(query)) for query in queries] == expected


@pytest.mark.parametrize("most_segments", [500_000, -1])
def test_a_sort_fitted_to_a_few_pieces_ends_in_even_ranges(anywhere, monkeypatch, tune, most_segments):
    tune(streaming_sort_bytes=0)
    tune(sort_range_rows=200)
    tune(one_round_segments=most_segments)
    ids = np.arange(3000)
    keys = {"mixed": ids * 7919 % 3001, "rising": ids, "skewed": np.where(ids < 700, 5, ids), "same": ids * 0}
    table = anywhere.create_table("t", pa.table({"id": ids, **keys}), partition=gd.Range("id", 12))
    largest, evened = [], sorting._evened

    async def watched(*arguments):
        plan = await evened(*arguments)
        largest.append(max((each.rows for each in plan.home if not plan.partitioning.can_split(each.slot)), default=0))
        return plan

    monkeypatch.setattr(sorting, "_evened", watched)
    # The second filter leaves the pieces that are tried empty.
    for condition, kept in ("id % 9 > 0", ids % 9 > 0), ("id % 1500 < 600", ids % 1500 < 600), ("id % 2 = 2", ids < 0):
        for (name, values), down in zip(keys.items(), [False, True] * 2, strict=True):
            found = rows_of(table.filter(condition).sort(name, down).select(name, "id"))
            assert [key for key, _ in found] == sorted(values[kept], reverse=down)
            assert sorted(found) == sorted(zip(values[kept], ids[kept], strict=True))
    assert len(largest) == 12
    assert max(largest) <= 400
