"""The self-join on `osm_id`, on a table that is stored by that key and on one that must be shuffled first."""

import operator

import geodist as gd


def self_join(table: gd.Table) -> gd.Table:
    """Right under any partitioning: the planner moves rows if it has to."""
    return table.join(table, on="osm_id")


def count_self_join_by_slot(hashed: gd.Table) -> int:
    """Secondo's dloopa. Equal keys must share a slot."""
    ids = hashed.select("osm_id").slots
    return ids.map(lambda left, right: len(left.dropna().merge(right, on="osm_id")), ids).reduce(operator.add)


def shuffle_join(table: gd.Table, slots: int) -> gd.Table:
    """Shuffle each side, then join: the query that never finished in Secondo."""
    by_id = gd.Hash("osm_id", slots)
    return table.repartition(by_id).join(table.repartition(by_id), on="osm_id")
