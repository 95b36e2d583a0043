"""Steps that compute columns, and that keep rows by their values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geodist.batches.batch import Batch, Values
from geodist.batches.blocks import FileBlock
from geodist.batches.context import Context
from geodist.expressions import engine
from geodist.expressions.nodes import Condition, Expression
from geodist.geometry.joins.predicates import Mask
from geodist.kernels.jit import Ints
from geodist.kernels.keys.buckets import rows_with
from geodist.operators.base import Step

_MOST_CODES = 1024


@dataclass(eq=False)
class Compute(Step):
    outputs: Mapping[str, Expression]

    def apply(self, batch: Batch, context: Context) -> Batch:
        return Batch(batch.length, {name: each.as_output(batch, context) for name, each in self.outputs.items()})


@dataclass(eq=False)
class Cast(Step):
    types: Mapping[str, pa.DataType]

    def apply(self, batch: Batch, context: Context) -> Batch:
        cast = {
            name: Values.of(engine.as_type(batch.array(name), kind, f"Cannot combine the columns named {name!r}"))
            for name, kind in self.types.items()
        }
        return batch.beside(Batch(batch.length, cast))


@dataclass(eq=False)
class KeepWhere(Step):
    condition: Condition

    def apply(self, batch: Batch, context: Context) -> Batch:
        for column, low, high, _ in self.condition.constraints:
            block, name, _ = batch.columns[column]
            known = block.value_range(name)
            if known and ((low is not None and known[1] < low) or (high is not None and known[0] > high)):
                return batch.take(np.empty(0, np.int32))
        names = self.condition.expression.names
        if len(names) == 1 and (codes := _codes(batch.columns[min(names)])) is not None:
            verdicts = self._by_value(min(names), codes.values, context)
            return batch if verdicts.all() else batch.take(rows_with(codes.rows, verdicts))
        return batch.where(self._holds(batch))

    def _holds(self, batch: Batch) -> Mask:
        holds = self.condition.expression.evaluate(batch).array().cast(pa.bool_())
        return np.asarray(holds.fill_null(False))

    def _by_value(self, name: str, values: pa.Array, context: Context) -> Mask:
        """A task asks DuckDB about each distinct value once, and most slots bring no new one."""
        seen: list[pa.Array] = context.reused.get(id(self), lambda: [values[:0], pa.nulls(0, pa.bool_())], lambda _: 0)
        new = values.filter(pc.invert(pc.is_in(values, seen[0])))
        if len(new):
            verdicts = pa.array(self._holds(Batch(len(new), {name: Values.of(new)})))
            seen[:] = pa.concat_arrays([seen[0], new]), pa.concat_arrays([seen[1], verdicts])
        return np.asarray(seen[1].take(pc.index_in(values, seen[0])))


class Codes(NamedTuple):
    values: pa.Array
    rows: Ints  # Each row's position among the values.


def _codes(column: Values) -> Codes | None:
    """A resident text column with few values, such as a road's type, as a number for each row."""
    block, name, rows = column

    def encode() -> Codes | None:
        trial = block.column(name)[: _MOST_CODES * 4]
        if len(trial.unique()) > len(trial) // 4:
            return None
        encoded = block.column(name).dictionary_encode(null_encoding="encode")
        fits = len(encoded.dictionary) <= _MOST_CODES
        return Codes(encoded.dictionary, encoded.indices.to_numpy().copy()) if fits else None

    is_stored_text = isinstance(block, FileBlock) and block.schema[name].type == pa.large_string()
    return block.derive(("codes", name), encode) if is_stored_text and rows is None else None
