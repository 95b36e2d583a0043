"""Rows on their way between tasks, as Arrow files in a scratch folder."""

import uuid
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from geodist.errors import explained


class Segment(NamedTuple):
    path: str
    start: int
    rows: int

    def read(self) -> pa.Table:
        """The file is mapped, so only the pages of these rows are read."""
        with explained(f"Cannot read the scratch file {self.path}", OSError), pa.memory_map(self.path) as file:
            return pa.ipc.open_file(file).read_all().slice(self.start, self.rows)


def spill(table: pa.Table, folder: Path) -> Segment:
    # Each attempt at a task writes its own file, so a retry cannot disturb a reader.
    path = str(folder / f"{uuid.uuid4().hex}.arrow")
    with (
        explained(f"Cannot write the scratch file {path}", OSError),
        pa.OSFile(path, "wb") as file,
        pa.ipc.new_file(file, table.schema) as writer,
    ):
        writer.write_table(table)
    return Segment(path, 0, table.num_rows)
