"""Bound aggregates, and how DuckDB computes them from rows or from states."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from geodist.batches.batch import Batch, Values, concatenated
from geodist.expressions import engine
from geodist.expressions.nodes import Expression, Sql
from geodist.geometry.buffers import single
from geodist.geometry.schema import Column, Schema
from geodist.kernels.keys.buckets import group_rows
from geodist.kernels.keys.hash_table import build_table, hashed
from geodist.partitioning.keys import encode, exactly_ordered, kind_of
from geodist.values.types import tag_of

_PROBLEM = "Cannot aggregate"


class Parts(NamedTuple):
    export: str  # SQL that gives a state from rows.
    state: str  # The state's column.
    state_type: pa.DataType
    finish: str  # SQL that gives the value from states.


class Union(NamedTuple):
    geometry: Expression
    what: str  # The operation, as a notice about repairs names it.


class Aggregate(NamedTuple):
    call: Sql
    parts: Parts | None  # None if it needs all of a group's rows in one place.
    union: Union | None = None  # If so, the call only counts the group's rows, and the union takes its place.
    is_plain_list: bool = False  # Of its one input, which is text or bytes.

    @property
    def result(self) -> Column:
        return (self.union.geometry if self.union else self.call).result


@dataclass(frozen=True, eq=False)
class Grouping:
    keys: tuple[Column, ...]
    aggregates: Mapping[str, Aggregate]

    @property
    def has_parts(self) -> bool:
        return all(aggregate.parts for aggregate in self.aggregates.values())

    @property
    def only_counts(self) -> bool:
        return not self.keys and all(each.call.sql.upper() == "COUNT(*)" for each in self.aggregates.values())

    @cached_property
    def inputs(self) -> tuple[Column, ...]:
        reads = (each.union.geometry if each.union else each.call for each in self.aggregates.values())
        used = (column for expression in reads for column in expression.columns())
        return tuple({column.name: column for column in (*self.keys, *used)}.values())

    @cached_property
    def outputs(self) -> tuple[Column, ...]:
        return (*self.keys, *(replace(each.result, name=name) for name, each in self.aggregates.items()))

    @cached_property
    def states(self) -> tuple[Column, ...]:
        return (*self.keys, *(Column(name, parts.state_type) for name, parts in self._parts.items()))

    def whole(self, batches: Sequence[Batch]) -> Batch:
        has_lists = any(each.is_plain_list for each in self.aggregates.values())
        if has_lists and batches and self.keys and all(kind_of(key.type) for key in self.keys):
            return self._with_lists(concatenated(batches, Schema(self.inputs, None)))
        return self._of_rows([each.call.sql for each in self.aggregates.values()], batches, self.outputs)

    def export(self, batch: Batch) -> Batch:
        return self._of_rows([parts.export for parts in self._parts.values()], [batch], self.states)

    def finish(self, batches: Sequence[Batch]) -> Batch:
        states = {
            parts.state: pa.chunked_array([batch.array(name) for batch in batches], parts.state_type)
            for name, parts in self._parts.items()
        }
        return self._run([parts.finish for parts in self._parts.values()], batches, states, {}, self.outputs)

    @property
    def _parts(self) -> dict[str, Parts]:
        return {name: each.parts for name, each in self.aggregates.items() if each.parts}

    def _with_lists(self, batch: Batch) -> Batch:
        """DuckDB copies each member of a list several times. Here a list is a run of the rows, ordered by group."""
        keys = encode([part for key in self.keys for part in exactly_ordered(batch.array(key.name))])
        firsts = build_table(hashed(keys._replace(has_null=np.zeros_like(keys.has_null)))).first_rows
        is_first = firsts == np.arange(batch.length)
        numbers = (is_first.cumsum(dtype=np.int32) - 1)[firsts]
        rows, starts = group_rows(numbers, int(is_first.sum()))
        result = batch.renamed({key.name: key.name for key in self.keys}).take(rows[starts[:-1]])
        others = {name: each for name, each in self.aggregates.items() if not each.is_plain_list}
        for name, each in self.aggregates.items():
            if each.is_plain_list:
                [members] = each.call.inputs.values()
                lists = pa.LargeListArray.from_arrays(starts, members.evaluate(batch).at(rows).array())
                result = result.beside(Batch(len(lists), {name: Values.of(lists.cast(each.result.type))}))
        if not others:
            return result
        number = Column("#".join(batch.columns) + "#", pa.int32())
        rest = Grouping((number,), others).whole([batch.beside(Batch.from_arrow(pa.table({number.name: numbers})))])
        in_order = group_rows(rest.array(number.name).to_numpy().copy(), rest.length).rows
        return result.beside(rest.renamed({name: name for name in others}).take(in_order))

    def _of_rows(self, calls: list[str], batches: Sequence[Batch], outputs: tuple[Column, ...]) -> Batch:
        columns = {}
        for aggregate in self.aggregates.values():
            arrays = [aggregate.call.arrays(batch) for batch in batches]
            for alias, expression in aggregate.call.inputs.items():
                columns[alias] = pa.chunked_array([each[alias] for each in arrays], expression.result.type)
        params = {name: value for each in self.aggregates.values() for name, value in each.call.params.items()}
        return self._run(calls, batches, columns, params, outputs)

    def _run(
        self,
        calls: list[str],
        batches: Sequence[Batch],
        columns: dict[str, pa.ChunkedArray],
        params: dict[str, Any],
        outputs: tuple[Column, ...],
    ) -> Batch:
        keys = {
            f"k{i}": _exact(pa.chunked_array([batch.array(key.name) for batch in batches], key.type))
            for i, key in enumerate(self.keys)
        }
        sql = f"SELECT {', '.join([*keys, *calls])} FROM rows" + f" GROUP BY {', '.join(keys)}" * bool(keys)
        table = engine.run(sql, keys | columns, sum(batch.length for batch in batches), params, _PROBLEM)
        results = zip(outputs, table.columns, strict=True)
        return Batch.from_arrow(pa.table({c.name: engine.as_type(single(v), c.type, _PROBLEM) for c, v in results}))


def _exact(key: pa.ChunkedArray) -> pa.ChunkedArray:
    """Times, and others' extension types, go through DuckDB as they are stored, since it would change some."""
    if isinstance(key.type, pa.BaseExtensionType) and not tag_of(key.type):
        return pa.chunked_array([chunk.storage for chunk in key.chunks], key.type.storage_type)
    return key.cast(pa.int64()) if pa.types.is_temporal(key.type) and key.type.bit_width == 64 else key
