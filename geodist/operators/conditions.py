"""A filter's SQL condition: sqlglot finds its columns, and DuckDB checks and evaluates it."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import sqlglot
from numpy.typing import NDArray
from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from geodist.errors import GeodistError, explained
from geodist.geometry.schema import Schema
from geodist.operators.batch import Batch

Params = Sequence[Any] | Mapping[str, Any] | None

_SETTINGS: dict[str, Any] = {
    "threads": 1,
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_local = threading.local()


@dataclass(frozen=True)
class Condition:
    text: str  # As the user wrote it.
    sql: str
    inputs: Mapping[str, str]  # The column behind each name in `sql`. DuckDB's names ignore case; ours do not.
    params: Params

    @classmethod
    def parse(cls, text: str, params: Params, schema: Schema) -> "Condition":
        if not isinstance(text, str):
            raise GeodistError(f"A filter is SQL text, such as \"type = 'school'\", not a {type(text).__name__}.")
        if isinstance(params, str | bytes) or not isinstance(params, Sequence | Mapping | None):
            raise GeodistError(f"params is a list for ? or a dict for $name, not a {type(params).__name__}.")
        with explained(f"Cannot parse the filter {text[:200]!r}", sqlglot.errors.SqlglotError, RecursionError):
            tree = _parse(text)
            aliases: dict[str, str] = {}
            for column in list(tree.find_all(exp.Column)):
                identifier = column.parts[0]
                name = _resolve(identifier.name, schema)
                clash = name.lower() in (alias.lower() for alias in aliases.values())
                alias = aliases.setdefault(name, f"{name} #{len(aliases)}" if clash else name)
                identifier.replace(exp.to_identifier(alias, quoted=True))
            sql = tree.sql("duckdb", comments=False)
        inputs = {alias: name for name, alias in aliases.items()}
        condition = cls(text, sql, inputs, _plain(params))
        condition.check(schema)
        return condition

    def check(self, schema: Schema) -> None:
        columns = {alias: pa.nulls(0, schema[name].type) for alias, name in self.inputs.items()}
        # A WHERE clause refuses aggregates and windows, whose values would depend on the slots.
        with self._rows(columns, 0) as connection:
            result = connection.execute(f"SELECT {self.sql} FROM rows WHERE ({self.sql}) IS NULL", self.params)
            kind = str(result.description[0][1])
        if kind not in ("BOOLEAN", '"NULL"'):
            raise GeodistError(f"The filter {self.text!r} gives {kind}, not true or false.")

    def renamed(self, names: Mapping[str, str]) -> "Condition":
        return replace(self, inputs={alias: names[name] for alias, name in self.inputs.items()})

    def evaluate(self, batch: Batch) -> NDArray[np.bool_]:
        columns = {alias: batch.columns[name].array() for alias, name in self.inputs.items()}
        with self._rows(columns, batch.length) as connection:
            result = connection.execute(f"SELECT ({self.sql}) IS TRUE AS kept FROM rows", self.params).fetchnumpy()
        return np.asarray(result["kept"])

    @contextmanager
    def _rows(self, columns: dict[str, pa.Array], length: int) -> Iterator[duckdb.DuckDBPyConnection]:
        connection = _connection()
        with explained(f"The filter {self.text[:200]!r} failed", duckdb.Error):
            connection.register("rows", pa.table(columns or {"nothing": pa.nulls(length, pa.bool_())}))
            try:
                yield connection
            finally:
                connection.unregister("rows")


def _parse(text: str) -> exp.Expr:
    # Numbering each ? keeps its value with it, however the tree is written out again.
    marks = [token for token in sqlglot.tokenize(text, "duckdb") if token.token_type == TokenType.PLACEHOLDER]
    stretches = zip([0, *(mark.end + 1 for mark in marks)], [*(mark.start for mark in marks), None], strict=True)
    numbered = "".join(f"${i} " * bool(i) + text[start:stop] for i, (start, stop) in enumerate(stretches))
    trees = sqlglot.parse(numbered, "duckdb")
    if len(trees) != 1 or not isinstance(tree := trees[0], exp.Condition | exp.Dot | exp.Escape):
        raise GeodistError(f"A filter is one SQL condition, and {text!r} is not.")
    if tree.find(exp.Query, exp.Star, exp.Columns, exp.PositionalColumn):
        raise GeodistError(f"A filter names its columns and holds no subquery: {text!r}.")
    for function in tree.find_all(exp.Func):
        if isinstance(function, exp.Connector):
            continue
        name = function.sql("duckdb").partition("(")[0].lower()
        if name in _volatile_functions():
            raise GeodistError(f"A filter cannot use {name}(), since each copy of a row must get the same answer.")
    return tree


def _plain(value: Any) -> Any:
    """A copy in Python's own types, since DuckDB does not bind numpy's."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _resolve(name: str, schema: Schema) -> str:
    """As in SQL, case does not matter, unless it tells two columns apart."""
    matches = [known for known in schema.names if known.lower() == name.lower()]
    return matches[0] if len(matches) == 1 else schema[name].name


@cache
def _volatile_functions() -> frozenset[str]:
    query = "SELECT function_name FROM duckdb_functions() WHERE stability = 'VOLATILE'"
    return frozenset(name for (name,) in _connection().execute(query).fetchall())


def _connection() -> duckdb.DuckDBPyConnection:
    if not hasattr(_local, "connection"):
        _local.connection = duckdb.connect(config=_SETTINGS)
        _local.connection.execute("SET TimeZone = 'UTC'")  # Workers in other zones must agree.
    connection: duckdb.DuckDBPyConnection = _local.connection
    return connection
