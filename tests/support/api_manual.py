"""Writes docs/api.md from the signatures and docstrings: `python tests/support/api_manual.py`."""

import inspect
from pathlib import Path

import geodist as gd
from geodist.api import public
from geodist.api.slots import SlotArray

PAGE = Path(__file__).parents[2] / "docs" / "api.md"
CLASSES = {"db": gd.Database, "table": gd.Table, "table.slots": SlotArray, "cursor": gd.Cursor}


def row(name, member):
    arguments = ""
    if inspect.isfunction(member) or (inspect.isclass(member) and hasattr(member, "kind")):
        parameters = inspect.signature(member).parameters.values()
        shown = [
            p for p in parameters if p.name != "self" and not (inspect.isclass(member) and p.kind == p.KEYWORD_ONLY)
        ]
        arguments = inspect.Signature([p.replace(annotation=p.empty) for p in shown])
    summary = " ".join((member.__doc__ or "").split("\n\n")[0].split())
    return f"| `{name}{arguments}` | {'' if summary.startswith(name.rpartition('.')[2] + '(') else summary} |"


def current_page():
    sections = {
        "gd": [(name, getattr(gd, name)) for name in public.__all__ if getattr(gd, name) not in CLASSES.values()]
    }
    sections |= {prefix: inspect.getmembers(kind) for prefix, kind in CLASSES.items()}
    lines = ["# API reference", "", "<!-- tests/support/api_manual.py writes this page. -->"]
    lines += ["The [topic pages](../README.md#manual) have the details, and [SQL](sql.md) has its own."]
    for prefix, members in sections.items():
        lines += ["", f"## `{prefix}`", "", "| call | meaning |", "|---|---|"]
        lines += [row(f"{prefix}.{name}", member) for name, member in members if not name.startswith("_")]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
