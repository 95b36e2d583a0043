"""Seeded random joins on worker processes, with small inputs on the paths for large ones."""

import random

import pytest
from geometries import PARTITIONINGS, awkward, brute_force, frame, with_lone_rows
from relations import judge, partitionings, random_table, rows_of, unordered

import geodist as gd
from geodist.geometry.joins.predicates import PREDICATES
from geodist.logical.join_nodes import HOWS

STRATEGIES = [None, "broadcast", "repartition"]
LOWERED = [{}, {"direct_dependencies": 0, "broadcast_bytes": 0}, {"one_round_segments": 4, "join_task_bytes": 1}]


def ids(joined):
    return unordered(rows_of(joined.select([name for name in ("id", "id_right") if name in joined.columns])))


@pytest.fixture(params=range(len(LOWERED)))
def seed(request, tune):
    tune(**LOWERED[request.param])
    return request.param


def test_key_joins(client, seed):
    pick, left, right = random.Random(seed).choice, random_table(seed, 60), random_table(seed + 3, 25, keys=20)
    matches = judge("SELECT a.id, b.id FROM a JOIN b USING (k)", a=left, b=right)
    with gd.connect(cluster=client) as db:
        a = db.create_table("a", left, partition=pick(partitionings("k", "t")))
        b = db.create_table("b", right, partition=pick(partitionings("k", "t")))
        for how in HOWS:
            for strategy in STRATEGIES:
                assert ids(a.join(b, "k", how=how, strategy=strategy)) == with_lone_rows(matches, how, 60, 25)


def test_spatial_joins(client, seed):
    pick, left, right = random.Random(seed).choice, awkward(seed, 30, invalid=True), awkward(seed + 3, 20)
    with gd.connect(cluster=client) as db:
        a = db.create_table("a", frame(left), partition=PARTITIONINGS[seed])
        b = db.create_table("b", frame(right), partition=pick(PARTITIONINGS))
        for how in HOWS:
            for strategy in STRATEGIES:
                predicate = pick(PREDICATES)
                expected = with_lone_rows(brute_force(left, right, predicate), how, len(left), len(right))
                assert ids(a.sjoin(b, how, predicate, strategy=strategy)) == expected, (how, strategy, predicate)
