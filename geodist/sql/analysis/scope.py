"""The columns that a part of a query can name."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from sqlglot import exp

from geodist.errors import GeodistError, unknown
from geodist.sql.query import names_in


class Field(NamedTuple):
    table: str | None
    label: str
    tree: exp.Expr
    needs_table: bool = False  # After USING, the bare name means the merged column.


@dataclass
class Scope:
    fields: list[Field]
    parent: "Scope | None" = None
    outer: set[str] = field(default_factory=set)  # Gathers the columns that were found in the parent.

    def having(self, fields: list[Field]) -> "Scope":
        """Other columns at the same level of the statement."""
        return Scope(fields, self.parent, self.outer)

    @cached_property
    def _by_label(self) -> dict[str, list[Field]]:
        by_label = defaultdict(list)
        for each in self.fields:
            by_label[each.label.lower()].append(each)
        return dict(by_label)

    def own(self, label: str, table: str | None = None) -> Field | None:
        """Case does not matter, unless it tells two columns of one table apart."""
        found = [each for each in self._by_label.get(label.lower(), []) if _belongs(each, table)]
        if len({each.table for each in found}) == 1:
            found = [each for each in found if each.label == label] or found
        if len(found) > 1:
            choices = " or ".join(f"{each.table}.{each.label}" if each.table else each.label for each in found)
            raise GeodistError(f"The column {label!r} is ambiguous. It may mean {choices}.")
        return found[0] if found else None

    def has(self, label: str, table: str) -> bool:
        return self.own(label, table) is not None or (self.parent is not None and self.parent.has(label, table))

    def find(self, parts: list[str]) -> exp.Expr | None:
        """A column, with or without its table, and then any fields of a struct."""
        qualified = self.own(parts[1], parts[0]) if len(parts) > 1 else None
        # A table further out goes before a column here that has the table's name.
        is_outer = len(parts) > 1 and self.parent is not None and self.parent.has(parts[1], parts[0])
        if found := qualified or (None if is_outer else self.own(parts[0])):
            tree = found.tree.copy()
            for part in parts[2 if qualified else 1 :]:
                tree = exp.Bracket(this=tree, expressions=[exp.Literal.string(part)])
            return tree
        is_our_table = len(parts) > 1 and any(_belongs(each, parts[0]) for each in self.fields)
        if self.parent and not is_our_table and (outer := self.parent.find(parts)):
            self.outer |= names_in(outer)
            return outer
        return None

    def star(self, table: str | None) -> list[Field]:
        if not (found := [each for each in self.fields if _belongs(each, table)]):
            raise self.unknown([table, "*"]) if table else GeodistError("SELECT * needs a FROM clause.")
        return found

    def unknown(self, parts: list[str]) -> GeodistError:
        table = parts[0] if len(parts) > 1 else None
        if labels := [each.label for each in self.fields if _belongs(each, table)]:
            return unknown("column", parts[1 if table else 0], dict.fromkeys(labels))
        tables = dict.fromkeys(each.table for each in self.fields if each.table)
        return unknown("table", table, tables) if table else unknown("column", parts[0], [])


def _belongs(field: Field, table: str | None) -> bool:
    return not field.needs_table if table is None else (field.table or "").lower() == table.lower()
