"""Resolves the names in expressions, and takes out their subqueries."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime

from sqlglot import exp

from geodist.errors import GeodistError
from geodist.expressions.binding.spatial_aggregates import is_spatial_aggregate
from geodist.expressions.engine import describe, function_names
from geodist.expressions.syntax import call, conjuncts, function_name, reads_the_clock, to_sql
from geodist.sql.analysis.scope import Scope
from geodist.sql.parsing import unsupported
from geodist.sql.planning.spatial_conditions import as_predicate
from geodist.sql.query import Query, Subquery, subquery_call
from geodist.sql.trees import case, compared, has_aggregate, has_window, is_group_aggregate, is_null, negated, rewritten

MAX_CONDITIONS = 500
MAX_EXPANDED = 100_000  # Parts of expressions that the aliases in one SELECT stand for.
QUERIES = (exp.Select, exp.SetOperation, exp.Subquery, exp.Values)
_OPPOSITES: dict[type[exp.Binary], type[exp.Binary]] = {exp.EQ: exp.NEQ, exp.LT: exp.GTE, exp.GT: exp.LTE}
_OPPOSITES |= {opposite: comparison for comparison, opposite in _OPPOSITES.items()}
_REFUSED: dict[type[exp.Expr], str] = {
    exp.Columns: "COLUMNS(...)",
    exp.PositionalColumn: "A column by its position, as in #1,",
    exp.Explode: "UNNEST",
    exp.Unnest: "UNNEST",
    exp.Collate: "COLLATE",
    exp.Comprehension: "A list comprehension",
    exp.Grouping: "GROUPING",
    exp.Any: "ANY in this place",
    exp.All: "ALL in this place",
}


@dataclass
class Resolver:
    scope: Scope
    analyse: Callable[[exp.Expr, Scope], Query]
    subqueries: list[Subquery]
    now: datetime
    windows: dict[str, exp.Expr] = field(default_factory=dict)
    aliases: dict[str, exp.Expr] = field(default_factory=dict)
    _expanded: int = 0
    _numbers: dict[tuple[object, ...], int] = field(default_factory=dict)  # Of the subqueries seen so far.

    def resolve(self, tree: exp.Expr, keys: Collection[exp.Expr] | None = None) -> exp.Expr:
        """A column goes before an alias of its name, except where only the group's `keys` are left of the columns."""
        return rewritten(tree, lambda node: self._changed(node, keys))

    def conditions(self, clause: exp.Expr | None, keys: Collection[exp.Expr] | None = None) -> list[exp.Expr]:
        conditions = [] if clause is None else conjuncts(self.resolve(clause, keys))
        if len(conditions) > MAX_CONDITIONS:
            raise GeodistError(f"A clause may join {MAX_CONDITIONS} conditions with AND. List values with NOT IN.")
        return list(map(as_predicate, conditions))

    def row_conditions(self, clause: exp.Expr | None, place: str) -> list[exp.Expr]:
        conditions = self.conditions(clause)
        if has_aggregate(conditions) or has_window(conditions):
            raise GeodistError(f"{place} cannot hold an aggregate or a window function. Use HAVING or QUALIFY.")
        return conditions

    def _changed(self, node: exp.Expr, keys: Collection[exp.Expr] | None) -> exp.Expr | None:
        if isinstance(node, exp.Column) and not node.is_star:
            return self._column(node, keys)
        if isinstance(node, exp.Column | exp.Star) and not isinstance(node.parent, exp.Count):
            raise unsupported(f"{to_sql(node)} inside an expression")
        if isinstance(node, exp.Exists):
            return self._subquery("exists", node.this, [])
        if isinstance(node, exp.In) and (rows := _rows_of(node)):
            return self._subquery("any", rows, self._operands(node.this, keys))
        if isinstance(node, exp.Array) and any(isinstance(e, exp.Select | exp.SetOperation) for e in node.expressions):
            raise unsupported("ARRAY(subquery)", "Write (SELECT list(x ORDER BY ...) FROM ...).")
        if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Func):
            raise unsupported(f"A call after a dot, as in {to_sql(node)[:100]},", "Write f(x) for x.f().")
        if isinstance(node, exp.Binary) and type(node) in _OPPOSITES and isinstance(node.right, exp.Any | exp.All):
            return self._quantified(node, keys)
        if isinstance(node, QUERIES):
            return self._subquery("value", node, [])
        if type(node) in _REFUSED:
            raise unsupported(_REFUSED[type(node)])
        if not any(node.iter_expressions()) and reads_the_clock(node):
            return _at(self.now, node)
        if isinstance(node, exp.Window):
            if is_spatial_aggregate(node.this):
                raise unsupported(f"{node.this.name} over a window", "Use GROUP BY, and join the groups to the rows.")
            self._spell_out(node)
        elif keys is not None and is_group_aggregate(node):
            return self.resolve(node)
        elif (name := function_name(node)) and name in function_names().volatile:
            raise unsupported(f"{name}()", "Each copy of a row must get the same value.")
        return None

    def _column(self, node: exp.Column, keys: Collection[exp.Expr] | None) -> exp.Expr:
        parts = [part.name for part in node.parts]
        if len(parts) == 1 and (alias := self.aliases.get(node.name.lower())):
            own = self.scope.own(node.name)
            if own is None or (keys is not None and own.tree not in keys):
                self._expanded += sum(1 for _ in alias.walk())
                if self._expanded > MAX_EXPANDED:
                    raise GeodistError("The aliases of this SELECT build too much on each other. Split it with a CTE.")
                return alias
        if (found := self.scope.find(parts)) is None:
            raise self.scope.unknown(parts)
        return found

    def _operands(self, tree: exp.Expr, keys: Collection[exp.Expr] | None) -> list[exp.Expr]:
        return [self.resolve(part, keys) for part in (tree.expressions if isinstance(tree, exp.Tuple) else [tree])]

    def _quantified(self, node: exp.Binary, keys: Collection[exp.Expr] | None) -> exp.Expr:
        """What holds for all rows has an opposite that holds for none."""
        is_all, rows = isinstance(node.right, exp.All), node.right.this
        comparison, operands = _OPPOSITES[type(node)] if is_all else type(node), self._operands(node.left, keys)
        if isinstance(rows, QUERIES):
            found = self._subquery("any", rows, operands, comparison)
        elif comparison is exp.EQ and len(operands) == 1:
            found = _in_list(operands[0], self.resolve(rows, keys))
        else:
            raise unsupported(f"{to_sql(node)[:200]!r}, with ANY or ALL over a list,")
        return negated(found) if is_all else found

    def _subquery(
        self, kind: str, tree: exp.Expr, operands: list[exp.Expr], comparison: type[exp.Binary] = exp.EQ
    ) -> exp.Expr:
        if (key := (kind, tree.copy(), comparison)) not in self._numbers:
            self.subqueries.append(Subquery(kind, self.analyse(tree, self.scope), comparison))
            self._numbers[key] = len(self.subqueries) - 1
        query, wanted = self.subqueries[self._numbers[key]].query, len(operands) or 1
        if kind != "exists" and len(query.items) != wanted:
            raise GeodistError(f"The subquery {to_sql(tree)[:200]!r} gives {len(query.items)} columns, not {wanted}.")
        return subquery_call(self._numbers[key], operands, query.outer)

    def _spell_out(self, window: exp.Window) -> None:
        """Fill in what it takes from the WINDOW clause."""
        seen = set()
        while name := window.text("alias").lower():
            if name not in self.windows or name in seen:
                raise GeodistError(f"The window {name!r} is not defined.")
            seen.add(name)
            base = self.windows[name].copy()
            window.set("alias", base.args.get("alias"))
            for part in ("partition_by", "order", "spec"):
                window.set(part, window.args.get(part) or base.args.get(part))


def _rows_of(test: exp.In) -> exp.Expr | None:
    """The parser takes IN (VALUES ...) for a list of one value."""
    is_values = len(test.expressions) == 1 and isinstance(test.expressions[0], exp.Values)
    rows: exp.Expr | None = test.expressions[0] if is_values else test.args.get("query")
    return rows


def _in_list(value: exp.Expr, values: exp.Expr) -> exp.Expr:
    """As for a subquery, a miss is unknown if a null was compared."""
    is_empty = compared(exp.EQ, call("coalesce", call("len", values), exp.convert(0)), exp.convert(0))
    has_null = exp.or_(is_null(value), compared(exp.LT, call("list_count", values), call("len", values)))
    branches = (call("list_contains", values, value), exp.true()), (is_empty, exp.false()), (has_null, exp.Null())
    return case(*branches, default=exp.false())


def _at(now: datetime, clock: exp.Expr) -> exp.Expr | None:
    """All of a statement's expressions see the same time."""
    [described] = describe(f"SELECT {to_sql(clock)}", {}, {}, f"Cannot compute {to_sql(clock)!r}")
    if not described.sql_type.startswith(("TIME", "DATE")):
        return None
    instant = exp.Literal.string(now.strftime("%Y-%m-%d %H:%M:%S.%f"))
    return exp.cast(exp.cast(instant, "TIMESTAMP", dialect="duckdb"), described.sql_type, dialect="duckdb")
