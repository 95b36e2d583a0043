"""Writes docs/api.md from the signatures and docstrings: `python tests/support/api_manual.py`."""

import inspect
import re
from pathlib import Path

import geodist as gd
from geodist.api.slots import SlotArray
from geodist.api.table import GroupBy
from geodist.partitioning.base import Partitioning

PAGE = Path(__file__).parents[2] / "docs" / "api.md"

SETUP = """\
import geopandas as gpd
import pandas as pd
from shapely import Point, box

import geodist as gd

db = gd.connect("town.geodist")
rows = [
    (1, "Bakery", "shop", 120, Point(10, 10)),
    (2, "Library", "public", 300, Point(30, 40)),
    (3, "Kiosk", "shop", 80, Point(150, 20)),
    (4, "School", "public", 450, Point(180, 90)),
]
frame = gpd.GeoDataFrame(rows, columns=["id", "name", "kind", "visitors", "geometry"], crs=25832)
places = db.create_table("places", frame, partition=gd.Range("id", 2))
halves = {"district": ["West", "East"], "geometry": [box(0, 0, 100, 100), box(100, 0, 200, 100)]}
districts = db.create_table("districts", gpd.GeoDataFrame(halves, crs=25832))
db.create_table("kinds", pd.DataFrame({"kind": ["shop", "public"], "opens": [7, 9]}), partition=gd.Replicated())
db.zone_hosts(["north"], load=lambda name: {"taxis": 3})
"""

INTRODUCTION = f"""\
# API reference

<!-- tests/support/api_manual.py writes this page from the docstrings. -->
This page lists every public call, with the same text that `help()` shows. The [manual](../README.md#manual) explains
the topics, and covers SQL. Each example starts afresh from this small database:

```python
{SETUP}```
"""


def functions(*names):
    return {f"gd.{name}": getattr(gd, name) for name in names}


def is_generated(member):
    """The docstring of Expr lists these methods together."""
    return getattr(member, "__name__", "") == "<lambda>"


def members(prefix, owner):
    """The class itself, and then its members in the order of the source."""
    listed = {
        name: member
        for name, member in vars(owner).items()
        if inspect.isfunction(member) or isinstance(member, property)
    }
    shown = {name: member for name, member in listed.items() if name[0] != "_" and not is_generated(member)}
    title = f"gd.{owner.__name__}" if owner.__name__ in gd.__all__ else owner.__name__
    return {title: owner} | {f"{prefix}.{name}": member for name, member in shown.items()}


SECTIONS = {
    "Databases": functions("connect") | members("db", gd.Database),
    "Tables": members("table", gd.Table) | members("groups", GroupBy),
    "Expressions": functions("col", "lit", "func") | members("expr", gd.Expr),
    "Partitionings": functions(
        "AdaptiveGrid", "CellGrid", "Hash", "Range", "Balanced", "RoundRobin", "Random", "Replicated"
    ),
    "Cursors": members("cursor", gd.Cursor) | functions("concat_cursors", "merge_cursors"),
    "Your functions on the workers": members("slots", SlotArray) | functions("lookup_table", "zone", "Zone"),
    "Reports and errors": functions("LoadReport", "LayerReport", "Status", "GeodistError", "ConflictError", "NotHere"),
}
ENTRIES = {name: member for entries in SECTIONS.values() for name, member in entries.items()}


def parameters(member):
    """Those that a user passes, or None if users do not call it."""
    if inspect.isfunction(member):
        return [each for each in inspect.signature(member).parameters.values() if each.name != "self"]
    if inspect.isclass(member) and issubclass(member, Partitioning):  # Only fitting sets the keyword arguments.
        return [each for each in inspect.signature(member).parameters.values() if each.kind != each.KEYWORD_ONLY]
    return None


def paragraph(text):
    if text.startswith(">>>"):
        return f"```pycon\n{text}\n```"
    if not text.startswith("Args:"):
        return text
    described = re.findall(r"^    (\w[\w, ]*): (.*(?:\n {8}.*)*)", text, re.MULTILINE)
    return "\n".join(
        f"- `{names.replace(', ', '`, `')}`: {meaning.replace(' ' * 8, '  ')}" for names, meaning in described
    )


def entry(name, member):
    parts = [f"### {name}"]
    if (given := parameters(member)) is not None:
        parts.append(f"`{name}{inspect.Signature([each.replace(annotation=each.empty) for each in given])}`")
    return "\n\n".join([*parts, *map(paragraph, inspect.getdoc(member).split("\n\n"))])


def link(title):
    return f"[{title}](#{title.lower().replace('.', '').replace(' ', '-')})"


def current_page():
    parts = [INTRODUCTION + "\n| subject | calls |\n|---|---|"]
    for title, entries in SECTIONS.items():
        parts[0] += f"\n| {link(title)} | {', '.join(map(link, entries))} |"
        parts += [f"## {title}", *(entry(name, member) for name, member in entries.items())]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
