"""Turns a parsed query into one whose tables and columns are resolved."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from sqlglot import exp

from geodist.errors import GeodistError
from geodist.expressions.nodes import Reference
from geodist.expressions.syntax import to_sql
from geodist.logical.nodes import Node, Project
from geodist.sql.analysis.from_clause import Relation, read_joins
from geodist.sql.analysis.resolving import QUERIES, Resolver
from geodist.sql.analysis.scope import Field, Scope
from geodist.sql.analysis.select_clauses import ENDINGS, read_ending, read_select
from geodist.sql.parsing import allow_only, refuse_schema, unsupported
from geodist.sql.query import Item, Leaf, Names, Query, SetOperation, Source, Subquery, column
from geodist.sql.values import ONE_ROW, listed_rows

MAX_QUERIES = 2000  # In one statement.


@dataclass(eq=False)
class Cte:
    definition: exp.CTE
    earlier: "Ctes"
    parent: Scope | None


Ctes = Mapping[str, Cte]


@dataclass
class Analysis:
    scan: Callable[[str], Node]
    names: Names = field(default_factory=Names)
    subqueries: list[Subquery] = field(default_factory=list)
    geometries: set[str] = field(default_factory=set)  # The active geometry of each table.
    _queries: int = 0
    _known: dict[tuple[object, ...], Query] = field(default_factory=dict)  # By their text and the CTEs they see.
    _now: datetime = field(default_factory=lambda: datetime.now(UTC))

    def query(self, tree: exp.Expr, parent: Scope | None, ctes: Ctes) -> Query:
        """One that was read before, as a CTE or a repeated subquery is, gives those same rows under new names."""
        self._queries += 1
        if self._queries > MAX_QUERIES:
            raise GeodistError(f"A statement may hold {MAX_QUERIES:,} queries, counting each use of a CTE.")
        if self._queries == 1:
            return self._read(tree, parent, ctes)
        key = tree, *ctes.values()
        if (known := self._known.get(key)) is None or known.outer:
            self._known[key] = query = self._read(tree, parent, ctes)
            return query
        known.is_repeated = True
        names = {name: self.names.fresh(name) for name in dict.fromkeys(item.name for item in known.items)}
        self.geometries |= {new for name, new in names.items() if name in self.geometries}
        return Query(known, [Item(item.label, names[item.name], column(item.name)) for item in known.items])

    def _read(self, tree: exp.Expr, parent: Scope | None, ctes: Ctes) -> Query:
        ctes, scope = _with(tree, parent, ctes), Scope([], parent)
        if isinstance(tree, exp.Select):
            if start := tree.args.get("from_"):
                source, fields = self._joined(start.this, tree.args.get("joins") or [], scope, ctes)
            else:
                source, fields = self._leaf(ONE_ROW, "")[0], []
            return read_select(tree, source, self.resolver(scope.having(fields), ctes), self.names)
        if isinstance(tree, exp.SetOperation):
            source, fields = self._set_operation(tree, parent, ctes)
        elif isinstance(tree, exp.Values):
            allow_only(tree, *ENDINGS, "expressions", "alias", "joins")
            source, fields = self._leaf(listed_rows(tree, self.resolver(Scope([]), ctes).resolve), "")
        elif isinstance(tree, exp.Subquery):
            allow_only(tree, *ENDINGS, "this", "alias", "joins")
            source = self.query(tree.this, parent, ctes)
            if not any(tree.args.get(clause) for clause in ("order", "limit", "offset")):
                return source
            fields, scope.outer = _outputs(source), set(source.outer)
        else:
            raise unsupported(f"{tree.key.upper()} in the place of a query")
        query = Query(source, [Item(each.label, each.tree.name, each.tree) for each in fields], outer=scope.outer)
        read_ending(tree, query, self.resolver(scope.having(fields), ctes))
        return query

    def resolver(self, scope: Scope, ctes: Ctes) -> Resolver:
        return Resolver(scope, lambda tree, parent: self.query(tree, parent, ctes), self.subqueries, self._now)

    def _joined(self, first: exp.Expr, joins: list[exp.Join], scope: Scope, ctes: Ctes) -> Relation:
        """The parser hangs joins on their first table where they are nested, or where FROM starts the query."""
        return read_joins(
            self._relation(first, scope, ctes),
            [*(first.args.get("joins") or []), *joins],
            lambda tree, before: self._joined(tree, [], scope.having(before), ctes),
            lambda fields: self.resolver(scope.having(fields), ctes),
        )

    def _relation(self, tree: exp.Expr, scope: Scope, ctes: Ctes) -> Relation:
        """One item of FROM. The scope has the columns of the items before it."""
        alias = tree.args.get("alias")
        name = alias.name if alias else tree.name if isinstance(tree, exp.Table) else ""
        if isinstance(tree, exp.Lateral) and isinstance(tree.this, QUERIES):
            allow_only(tree, "this", "alias")
            tree = tree.this
        if isinstance(tree, exp.Subquery) and (isinstance(tree.this, exp.Table) or _holds_joins(tree.this)):
            allow_only(tree, "this", "alias", "joins")
            source, fields = self._joined(tree.this, [], scope, ctes)
            if not alias:
                return source, fields
            fields = [each for each in fields if not each.needs_table]
        elif isinstance(tree, QUERIES):
            source = self.query(tree, scope, ctes)
            fields = _outputs(source)
        elif isinstance(tree, exp.Table) and isinstance(tree.this, exp.Identifier):
            source, fields = self._named(tree, name, ctes)
        elif isinstance(tree, exp.Table) and isinstance(tree.this, exp.Placeholder):
            allow_only(tree, "this", "alias", "joins")
            source, fields = self._leaf(tree.this.meta["value"], name)
        else:
            raise unsupported(f"{to_sql(tree)[:100]} in FROM", "It takes tables, subqueries and VALUES.")
        return source, _renamed(fields, name, alias)

    def _named(self, tree: exp.Table, alias: str, ctes: Ctes) -> Relation:
        refuse_schema(tree)
        allow_only(tree, "this", "alias", "joins")
        if cte := ctes.get(tree.name.lower()):
            query = self.query(cte.definition.this, cte.parent, cte.earlier)
            return query, _renamed(_outputs(query), alias, cte.definition.args["alias"])
        return self._leaf(self.scan(tree.name), alias)

    def _leaf(self, plan: Node, table: str) -> Relation:
        schema = plan.schema
        names = {self.names.fresh(c.name, f"{table}.{c.name}" if table else c.name): c for c in schema.columns}
        if tuple(names) != schema.names:
            plan = Project(plan, {name: Reference(source) for name, source in names.items()})
        self.geometries |= {name for name, source in names.items() if source.name == schema.geometry}
        return Leaf(plan), [Field(None, source.name, column(name)) for name, source in names.items()]

    def _set_operation(self, tree: exp.SetOperation, parent: Scope | None, ctes: Ctes) -> tuple[Source, list[Field]]:
        allow_only(tree, *ENDINGS, "this", "expression", "distinct", "by_name")
        first, trees = tree.this, [tree.expression]
        while isinstance(tree, exp.Union) and _is_plain_like(first, tree):
            first, trees = first.this, [first.expression, *trees]
        operands = [self.query(each, parent, ctes) for each in (first, *trees)]
        if any(operand.outer for operand in operands):
            raise unsupported(f"{tree.key.upper()} in a subquery that reads columns of the query around it")
        rows: list[list[Item | None]]
        if tree.args.get("by_name"):
            tables = [{item.label.lower(): item for item in operand.items} for operand in operands]
            labels = dict.fromkeys(label for table in tables for label in table)
            rows = [[table.get(label) for table in tables] for label in labels]
        elif len(counts := {len(operand.items) for operand in operands}) > 1:
            raise GeodistError(f"{tree.key.upper()} needs as many columns on each side, not {sorted(counts)}.")
        else:
            rows = [list(items) for items in zip(*(operand.items for operand in operands), strict=True)]
        columns, fields = {}, []
        for items in rows:
            label = next(item.label for item in items if item)
            name = self.names.fresh(label[:40])
            columns[name] = [item.name if item else None for item in items]
            fields.append(Field(None, label, column(name)))
        return SetOperation(tree.key, bool(tree.args.get("distinct")), operands, columns), fields


def distinct_labels(labels: Iterable[str]) -> list[str]:
    """As in DuckDB, a name that repeats gets _1, _2 and so on."""
    repeats: dict[str, int] = {}
    for label in labels:
        name = label
        while name in repeats:
            repeats[label] += 1
            name = f"{label}_{repeats[label]}"
        repeats[name] = 0
    return list(repeats)


def _with(tree: exp.Expr, parent: Scope | None, ctes: Ctes) -> Ctes:
    clause = tree.args.get("with_")
    for definition in clause.expressions if clause else []:
        name = definition.alias.lower()
        if clause and clause.recursive and any(t.name.lower() == name for t in definition.find_all(exp.Table)):
            raise unsupported("WITH RECURSIVE")
        ctes = {**ctes, name: Cte(definition, ctes, parent)}
    return ctes


def _holds_joins(tree: exp.Expr) -> bool:
    return not isinstance(tree, exp.Select) and bool(tree.args.get("joins"))


def _is_plain_like(part: exp.Expr, union: exp.Expr) -> bool:
    same = all(bool(part.args.get(option)) == bool(union.args.get(option)) for option in ("distinct", "by_name"))
    return isinstance(part, exp.Union) and same and not any(map(part.args.get, ENDINGS))


def _outputs(query: Query) -> list[Field]:
    labels = distinct_labels(item.label for item in query.items)
    return [Field(None, label, column(item.name)) for label, item in zip(labels, query.items, strict=True)]


def _renamed(fields: list[Field], table: str, alias: exp.TableAlias | None) -> list[Field]:
    given = [each.name for each in alias.columns] if alias else []
    if len(given) > len(fields):
        raise GeodistError(f"{table!r} has {len(fields)} columns, and {len(given)} names are given for them.")
    labels = distinct_labels([*given, *(each.label for each in fields[len(given) :])])
    return [Field(table or None, label, each.tree) for label, each in zip(labels, fields, strict=True)]
