"""Reads the clauses of a SELECT other than FROM."""

from collections.abc import Iterator
from contextlib import suppress

import duckdb
from sqlglot import exp

from geodist.errors import GeodistError
from geodist.expressions.syntax import function_name, to_sql
from geodist.partitioning.base import whole_number
from geodist.sql.analysis.resolving import Resolver
from geodist.sql.analysis.scope import Field, Scope
from geodist.sql.parsing import allow_only, unsupported
from geodist.sql.planning.steps import value_of
from geodist.sql.query import Item, Names, Query, SortKey, Source, names_in
from geodist.sql.trees import has_aggregate, has_window

ENDINGS = ("with_", "order", "limit", "offset")
_MOST_ROWS = 2**62


def read_select(tree: exp.Select, source: Source, resolver: Resolver, names: Names) -> Query:
    allow_only(
        tree, *ENDINGS, "expressions", "from_", "joins", "where", "group", "having", "qualify", "windows", "distinct"
    )
    resolver.windows = {window.name.lower(): window for window in tree.args.get("windows") or []}
    query = Query(source, [], outer=resolver.scope.outer)
    for label, value in (pair for each in tree.expressions for pair in _selected(each, resolver)):
        is_own = isinstance(value, exp.Column) and value.name in source.names
        query.items.append(Item(label, value.name if is_own else names.fresh(label[:40]), value))
    if not query.items:
        raise GeodistError("SELECT needs at least one column.")

    def clause(name: str) -> exp.Expr | None:
        return tree.args[name].this if tree.args.get(name) else None

    query.where = resolver.row_conditions(clause("where"), "WHERE")
    if group := tree.args.get("group"):
        query.keys = _group_keys(group, query.items, resolver)
    if query.keys is None and (clause("having") or has_aggregate(item.tree for item in query.items)):
        query.keys = []
    query.having = resolver.conditions(clause("having"), query.keys)
    query.qualify = resolver.conditions(clause("qualify"), query.keys)
    if has_window(query.having):
        raise GeodistError("HAVING cannot hold a window function. Use QUALIFY.")
    if distinct := tree.args.get("distinct"):
        on = distinct.args.get("on")
        query.distinct, listed = on is None, [] if on is None else on.expressions or [on]
        query.distinct_on = [_output(each, query, resolver, "DISTINCT ON") for each in listed]
    read_ending(tree, query, resolver)
    if query.keys is None and has_aggregate(query.later_trees):
        query.keys = []
    return query


def read_ending(tree: exp.Expr, query: Query, resolver: Resolver) -> None:
    """ORDER BY, LIMIT and OFFSET."""
    for ordered in tree.args["order"].expressions if tree.args.get("order") else []:
        is_all = isinstance(ordered.this, exp.Star) or ordered.this == exp.var("ALL")
        keys = [item.tree for item in query.items] if is_all else [_output(ordered.this, query, resolver, "ORDER BY")]
        query.order += [SortKey(key, bool(ordered.args.get("desc")), ordered.args["nulls_first"]) for key in keys]
    if limit := tree.args.get("limit"):
        allow_only(limit, "expression", "count", "direction", "limit_options")
        if options := limit.args.get("limit_options"):
            allow_only(options, "rows")
        query.limit = _row_count(limit.expression or limit.args.get("count") or exp.Literal.number(1), "LIMIT")
    if offset := tree.args.get("offset"):
        query.offset = _row_count(offset.expression, "OFFSET") or 0


def _row_count(tree: exp.Expr, clause: str) -> int | None:
    if to_sql(tree).upper() == "ALL":
        return None
    if tree.find(exp.Query, exp.Column):
        raise unsupported(f"{clause} with a column or a subquery")
    value = value_of(tree)
    return None if value is None else whole_number(clause, value, _MOST_ROWS, least=0)


def _selected(tree: exp.Expr, resolver: Resolver) -> Iterator[tuple[str, exp.Expr]]:
    if isinstance(tree, exp.Star | exp.Column) and tree.is_star:
        yield from _expanded(tree, resolver)
        return
    inner = tree.this if isinstance(tree, exp.Alias) else tree
    if isinstance(inner, exp.Explode) and inner.this.name.lower() == "st_dump":
        inner = inner.this
    value = resolver.resolve(inner)
    if isinstance(tree, exp.Alias):
        resolver.aliases[tree.alias.lower()] = value
    yield tree.alias if isinstance(tree, exp.Alias) else _label(tree, resolver.scope), value


def _label(tree: exp.Expr, scope: Scope) -> str:
    """The name that DuckDB gives a column without an alias."""
    if isinstance(bare := _bare(tree), exp.Column):
        found = scope.own(bare.name, bare.table or None)
        return found.label if found else bare.name
    if isinstance(tree, exp.Dot) and function_name(tree.this.unnest()) == "st_dump":
        return tree.name
    text = to_sql(tree)
    with suppress(duckdb.Error):
        return duckdb.SQLExpression(text).get_name()
    return text


def _expanded(tree: exp.Expr, resolver: Resolver) -> Iterator[tuple[str, exp.Expr]]:
    star = tree if isinstance(tree, exp.Star) else tree.this
    allow_only(star, "except_", "replace", "rename")
    fields = resolver.scope.star(tree.text("table") or None)

    def named(label: str, table: str = "") -> list[int]:
        found = [i for i, field in enumerate(fields) if _is_named(field, label, table)]
        if not found:
            raise Scope(fields).unknown([table, label] if table else [label])
        return found

    outputs = {i: (field.label, field.tree) for i, field in enumerate(fields)}
    for each in star.args.get("replace") or []:
        outputs |= dict.fromkeys(named(each.alias), (each.alias, resolver.resolve(each.this)))
    for each in star.args.get("rename") or []:
        outputs |= {i: (each.alias, outputs[i][1]) for i in named(each.this.name, each.this.text("table"))}
    left_out = {i for each in star.args.get("except_") or [] for i in named(each.name, each.text("table"))}
    return (output for i, output in outputs.items() if i not in left_out)


def _is_named(field: Field, label: str, table: str) -> bool:
    return field.label.lower() == label.lower() and table.lower() in ("", (field.table or "").lower())


def _group_keys(group: exp.Group, items: list[Item], resolver: Resolver) -> list[exp.Expr] | None:
    """None if ALL finds no key, which is then as if there were no GROUP BY."""
    if refused := group.find(exp.Rollup, exp.Cube, exp.GroupingSets):
        raise unsupported(refused.key.upper().replace("GROUPING", "GROUPING "), "Join the groupings with UNION ALL.")
    allow_only(group, "expressions", "all")
    if group.args.get("all"):
        trees = [item.tree for item in items if names_in(item.tree)]
        return [tree for tree in trees if not has_aggregate([tree]) and not has_window([tree])] or None
    rows = (each.expressions if isinstance(each, exp.Tuple) else [each] for each in group.expressions)
    listed = [_bare(part) for row in rows for part in row]
    keys = [_at(each, items, "GROUP BY") if each.is_int else resolver.resolve(each) for each in listed]
    if has_aggregate(keys) or has_window(keys):
        raise GeodistError("GROUP BY cannot hold an aggregate or a window function.")
    return keys


def _output(tree: exp.Expr, query: Query, resolver: Resolver, clause: str) -> exp.Expr:
    """Here a number is a position, and a bare name means an output before it means a column."""
    if (tree := _bare(tree)).is_int:
        return _at(tree, query.items, clause)
    if isinstance(tree, exp.Column) and not tree.table:
        name = tree.name.lower()
        named = [item.tree for item in query.items if item.label.lower() == name]
        if name in resolver.aliases or len(set(named)) == 1:
            return resolver.aliases.get(name) or named[0]
    return resolver.resolve(tree, query.keys)


def _bare(tree: exp.Expr) -> exp.Expr:
    """Without its brackets. A subquery keeps its own."""
    return tree.unnest() if isinstance(tree, exp.Paren) else tree


def _at(position: exp.Expr, items: list[Item], clause: str) -> exp.Expr:
    return items[whole_number(f"A position in {clause}", position.to_py(), len(items)) - 1].tree
