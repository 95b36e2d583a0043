"""The SQL that SedonaDB and DuckDB share."""

from benchmarks.workloads import Join, TextFilter


def join_sql(join: Join) -> str:
    return f"SELECT count(*) FROM {join.table} a JOIN {join.other} b ON ST_{join.predicate}(a.geometry, b.geometry)"


def text_filter_sql(query: TextFilter) -> str:
    return f"SELECT count(*) FROM {query.table} WHERE {query.sql}"
