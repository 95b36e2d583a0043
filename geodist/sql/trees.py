"""Finds and replaces parts of expressions."""

from collections.abc import Callable, Iterable

from sqlglot import exp

from geodist.expressions.binding.aggregates import is_aggregate


def rewritten(tree: exp.Expr, change: Callable[[exp.Expr], exp.Expr | None]) -> exp.Expr:
    """A copy with the outermost parts for which `change` gives something replaced. Long chains take no recursion."""
    holder = exp.Paren(this=tree.copy())
    pending = [holder.this]
    while pending:
        node = pending.pop()
        if (new := change(node)) is None:
            pending += node.iter_expressions(reverse=True)
        elif new is not node:
            is_compound = isinstance(new, exp.Binary | exp.Unary | exp.Predicate) and not isinstance(new, exp.Paren)
            node.replace(exp.Paren(this=new.copy()) if is_compound else new.copy())
    return holder.this.unnest().pop()  # type: ignore[no-any-return]


def is_group_aggregate(node: exp.Expr) -> bool:
    """An aggregate that is not the function of a window."""
    part = node
    while part.arg_key == "this" and isinstance(part.parent, exp.Filter | exp.IgnoreNulls | exp.RespectNulls):
        part = part.parent
    is_windowed = isinstance(part.parent, exp.Window) and part.arg_key == "this"
    return (
        not is_windowed
        and isinstance(node, exp.Func | exp.Filter | exp.WithinGroup | exp.IgnoreNulls)
        and is_aggregate(node)
    )


def has_aggregate(trees: Iterable[exp.Expr]) -> bool:
    return any(is_group_aggregate(node) for tree in trees for node in tree.walk())


def has_window(trees: Iterable[exp.Expr]) -> bool:
    return any(tree.find(exp.Window) for tree in trees)


def compared(comparison: type[exp.Binary], left: exp.Expr, right: exp.Expr) -> exp.Expr:
    return comparison(this=exp.Paren(this=left.copy()), expression=exp.Paren(this=right.copy()))


def is_null(tree: exp.Expr) -> exp.Expr:
    return exp.Is(this=exp.Paren(this=tree.copy()), expression=exp.Null())


def or_zero(count: exp.Expr) -> exp.Expr:
    return exp.Coalesce(this=count.copy(), expressions=[exp.Literal.number(0)])


def negated(tree: exp.Expr) -> exp.Expr:
    return exp.Not(this=exp.Paren(this=tree.copy()))


def case(*branches: tuple[exp.Expr, exp.Expr], default: exp.Expr | None = None) -> exp.Expr:
    ifs = [exp.If(this=condition.copy(), true=value.copy()) for condition, value in branches]
    return exp.Case(ifs=ifs, default=default and default.copy())
