"""One slot as a frame, and users' functions on such values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from geodist.batches.batch import Batch, Values
from geodist.batches.context import Context
from geodist.errors import from_user_code
from geodist.formats.frames import open_frame, to_frame
from geodist.formats.source import Source
from geodist.geometry.schema import Column, Schema
from geodist.operators.base import Operator
from geodist.partitioning.tilings import Tiling
from geodist.storage.stores.base import Scratch

SlotValue = Callable[[Context], Any]
CELL = Column("cell", pa.int64(), may_be_null=False)


@dataclass(eq=False)
class SlotFrame:
    operator: Operator
    schema: Schema
    slot: int
    tiling: Tiling | None  # With one, a row comes once for each of the slot's cells that it reaches.

    def __call__(self, context: Context) -> Any:
        batches, schema = self.operator.batches(context), self.schema
        if self.tiling is not None:
            batches, schema = map(self._by_cell, batches), Schema((*schema.columns, CELL), schema.geometry)
        tables = [batch.to_arrow(schema) for batch in batches]
        return to_frame(pa.concat_tables(tables or [schema.arrow.empty_table()]), schema, is_part=True)

    def _by_cell(self, batch: Batch) -> Batch:
        assert self.tiling is not None
        rows, cells = self.tiling.cells_in_slot(batch.boxes(*self.tiling.needs(self.schema)), self.slot)
        return batch.take(rows).beside(Batch(len(rows), {CELL.name: Values.of(pa.array(cells, CELL.type))}))


@dataclass(eq=False)
class CallFunction:
    function: Callable[..., Any]
    arguments: Sequence[SlotValue]
    slot: int

    def __call__(self, context: Context) -> Any:
        arguments = [argument(context) for argument in self.arguments]
        with from_user_code(f"on slot {self.slot}"):
            return self.function(*arguments)


@dataclass(eq=False)
class SpillFrame:
    value: SlotValue
    slot: int
    scratch: Scratch

    def __call__(self, context: Context) -> Source | None:
        frame = self.value(context)
        return None if frame is None else open_frame(frame, self.scratch, f"the result for slot {self.slot}")
