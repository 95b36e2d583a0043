"""The SQL that SedonaDB and DuckDB share."""

from benchmarks.workloads import FetchedJoin, Join, LoneJoin, Near, SelfJoin, TextFilter


def join_sql(join: Join) -> str:
    theirs = ", ".join(f"b.{name} AS {name}_right" for name in ("osm_id", "name", "type"))
    outputs = f"a.*, {theirs}" if isinstance(join, FetchedJoin) else "count(*)"
    return f"SELECT {outputs} FROM {join.table} a JOIN {join.other} b ON ST_{join.predicate}(a.geometry, b.geometry)"


def pair_sql(query: LoneJoin | Near) -> str:
    if isinstance(query, Near):
        kind, condition = "INNER", f"ST_DWithin(a.geometry, b.geometry, {query.distance})"
    else:
        kind, condition = "LEFT", "ST_Intersects(a.geometry, b.geometry)"
    lone = " WHERE b.osm_id IS NULL" if isinstance(query, LoneJoin) and query.how == "anti" else ""
    return f"SELECT count(*) FROM {query.table} a {kind} JOIN {query.other} b ON {condition}{lone}"


def self_join_sql(join: SelfJoin) -> str:
    return f"SELECT count(*) FROM {join.table} a JOIN {join.table} b ON a.{join.key} = b.{join.key}"


def text_filter_sql(query: TextFilter) -> str:
    return f"SELECT count(*) FROM {query.table} WHERE {query.sql}"
