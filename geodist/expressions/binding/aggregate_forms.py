"""Spells some aggregates with others: DuckDB's macros, and the sums and means of durations."""

from sqlglot import exp

from geodist.expressions import engine
from geodist.expressions.binding.scalars import bind
from geodist.expressions.nanoseconds import FROM_NUMBER
from geodist.expressions.parser import parse_text
from geodist.expressions.syntax import arguments_of, function_name
from geodist.geometry.schema import Schema
from geodist.partitioning.keys import kind_of
from geodist.values.types import INTERVAL, NANOSECONDS

# As DuckDB's, which can be off by a microsecond for each row. A fraction of a month goes to the days, and so on.
_MONTHS = "trunc(avg(12 * year(x) + month(x)))::BIGINT"
_DAYS = "trunc(avg(360 * year(x) + 30 * month(x) + day(x)))::BIGINT"
_MEAN_OF_INTERVALS = (
    f"to_months({_MONTHS}) + to_days({_DAYS} - 30 * {_MONTHS}) "
    f"+ to_microseconds(avg(epoch_us(x))::BIGINT - {_DAYS} * 86400000000)"
)
_MEAN_OF_DIFFERENCES = (
    "to_days(trunc(avg(day(x)))::BIGINT) "
    "+ to_microseconds(avg(epoch_us(x))::BIGINT - trunc(avg(day(x)))::BIGINT * 86400000000)"
)
_SUM_OF_INTERVALS = (
    "to_months(sum(12 * year(x) + month(x))::BIGINT) + to_days(sum(day(x))::BIGINT) "
    "+ to_microseconds(sum((60 * hour(x) + minute(x)) * 60000000 + microsecond(x))::BIGINT)"
)


def in_plain_aggregates(tree: exp.Expr, schema: Schema) -> exp.Expr:
    holder = exp.Paren(this=tree.copy())
    pending = list(holder.find_all(exp.Anonymous, exp.Avg))
    while pending:
        call = pending.pop()
        name, arguments = function_name(call) or "", arguments_of(call)
        if any(isinstance(argument, exp.Distinct | exp.Order) for argument in arguments):
            continue
        if name in engine.AGGREGATE_MACROS and len((macro := engine.macro(name))[0]) == len(arguments):
            pending += _replace(call, macro[1], dict(zip(macro[0], arguments, strict=True)))
        elif (
            name in ("avg", "sum", "median")
            and len(arguments) == 1
            and (form := _of_durations(name, arguments[0], schema))
        ):
            _replace(call, form, {"x": arguments[0]})
    return holder.this.pop()  # type: ignore[no-any-return]


def _of_durations(name: str, argument: exp.Expr, schema: Schema) -> str | None:
    if any(function_name(node) in engine.function_names().aggregates for node in argument.walk()):
        return None
    kind = bind(argument, schema).result.type
    if kind == NANOSECONDS:
        return f"{FROM_NUMBER}({name}(epoch_ns(x)))"
    if name == "median" or kind_of(kind) != "duration":
        return None
    if kind != INTERVAL:
        return f"to_microseconds({name}(epoch_us(x))::BIGINT)"
    if name == "sum":
        return _SUM_OF_INTERVALS
    # The difference of two timestamps has no months, which spares an aggregate.
    is_difference = (
        isinstance(inner := argument.unnest(), exp.Sub) and kind_of(bind(inner.left, schema).result.type) != "duration"
    )
    return _MEAN_OF_DIFFERENCES if is_difference else _MEAN_OF_INTERVALS


def _replace(call: exp.Expr, form: str, arguments: dict[str, exp.Expr]) -> list[exp.Anonymous]:
    """Gives the calls of the form. Each of its aggregates takes the FILTER of the call."""
    whole = call.parent if isinstance(call.parent, exp.Filter) and call.arg_key == "this" else call
    new = exp.Paren(this=parse_text(form)[0])
    calls, columns = list(new.find_all(exp.Anonymous)), list(new.find_all(exp.Column))
    for node in list(new.walk()) if whole is not call else ():
        if function_name(node) in engine.function_names().aggregates:
            node.replace(filtered := exp.Filter(expression=whole.expression.copy()))
            filtered.set("this", node)
    for column in columns:
        column.replace(exp.Paren(this=arguments[column.name].copy()))
    whole.replace(new)
    return calls
