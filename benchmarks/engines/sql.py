"""The SQL that SedonaDB and DuckDB share."""

from benchmarks.workloads import Join, SelfJoin, TextFilter


def join_sql(join: Join) -> str:
    return f"SELECT count(*) FROM {join.table} a JOIN {join.other} b ON ST_{join.predicate}(a.geometry, b.geometry)"


def self_join_sql(join: SelfJoin) -> str:
    return f"SELECT count(*) FROM {join.table} a JOIN {join.table} b ON a.{join.key} = b.{join.key}"


def text_filter_sql(query: TextFilter) -> str:
    return f"SELECT count(*) FROM {query.table} WHERE {query.sql}"
