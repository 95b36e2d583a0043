"""Reads the joins of a FROM clause."""

from collections.abc import Callable

from sqlglot import exp

from geodist.errors import GeodistError
from geodist.expressions.syntax import arguments_of
from geodist.sql.analysis.resolving import Resolver
from geodist.sql.analysis.scope import Field, Scope
from geodist.sql.parsing import allow_only, unsupported
from geodist.sql.planning.spatial_conditions import is_nearest
from geodist.sql.query import Inner, Joined, Query, Source
from geodist.sql.trees import compared

Relation = tuple[Source, list[Field]]

_HOWS = {"LEFT": "left", "RIGHT": "right", "FULL": "outer", "SEMI": "semi", "ANTI": "anti"}


def read_joins(
    first: Relation,
    joins: list[exp.Join],
    relation: Callable[[exp.Expr, list[Field]], Relation],
    resolver: Callable[[list[Field]], Resolver],
) -> Relation:
    """A comma binds more loosely than JOIN, so what came before the last comma waits in `earlier`."""
    earlier: list[Source] = []
    earlier_fields: list[Field] = []
    left, fields = first
    for join in joins:
        allow_only(join, "this", "on", "using", "side", "kind", "method")
        if join.method not in ("", "NATURAL") or join.kind not in ("", "INNER", "OUTER", "CROSS", "SEMI", "ANTI"):
            raise unsupported(f"{join.method or join.kind} JOIN")
        how = _HOWS.get(join.kind) or _HOWS.get(join.side, "inner")
        right, added = relation(join.this, earlier_fields + fields)
        is_comma = not any(join.args.get(part) for part in ("on", "using", "side", "kind", "method"))
        is_lateral = isinstance(right, Query) and any(right.outer & each.names for each in (*earlier, left))
        if is_comma and not is_lateral:
            earlier, earlier_fields, left, fields = [*earlier, left], earlier_fields + fields, right, added
            continue
        if is_lateral and earlier:
            earlier, earlier_fields, left, fields = [], [], _inner([*earlier, left], []), earlier_fields + fields

        conditions = resolver(fields + added).row_conditions(join.args.get("on"), "ON")
        merged = _with_using(join, how, fields, added, conditions)
        fields = fields if how in ("semi", "anti") else merged
        is_fixed = how != "inner" or is_lateral or any(map(is_nearest, conditions))
        left = Joined(left, right, how, conditions, is_lateral) if is_fixed else _inner([left, right], conditions)
    return _inner([*earlier, left], []) if earlier else left, earlier_fields + fields


def _inner(sources: list[Source], conditions: list[exp.Expr]) -> Inner:
    parts = [each if isinstance(each, Inner) else Inner([each], []) for each in sources]
    earlier = [condition for part in parts for condition in part.conditions]
    return Inner([source for part in parts for source in part.sources], earlier + conditions)


def _with_using(
    join: exp.Join, how: str, left: list[Field], right: list[Field], conditions: list[exp.Expr]
) -> list[Field]:
    """The columns of a join. Adds the conditions that USING or NATURAL stands for."""
    scopes = Scope(left), Scope(right)
    labels = [each.name for each in join.args.get("using") or []]
    if join.method:
        labels = [each.label for each in scopes[0].star(None) if scopes[1].own(each.label)]
        if not labels:
            raise GeodistError("The two sides of a NATURAL JOIN have no column name in common.")
    replaced: dict[int, list[Field]] = {}
    for label in labels:
        ours, theirs = (scope.own(label) for scope in scopes)
        if ours is None or theirs is None:
            raise scopes[ours is not None].unknown([label])
        conditions.append(compared(exp.EQ, ours.tree, theirs.tree))
        replaced[id(theirs)] = [theirs._replace(needs_table=True)]
        if how in ("right", "outer"):
            first, *others = arguments_of(ours.tree) if isinstance(ours.tree, exp.Coalesce) else [ours.tree]
            either = exp.Coalesce(this=first.copy(), expressions=[each.copy() for each in (*others, theirs.tree)])
            merged = Field(None, ours.label, theirs.tree if how == "right" else either)
            replaced[id(ours)] = [merged, ours._replace(needs_table=True)]
    return [new for each in left + right for new in replaced.get(id(each), [each])]
