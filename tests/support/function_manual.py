"""Writes the reference part of docs/functions.md: `python tests/support/function_manual.py`."""

from pathlib import Path

from geodist.geometry.functions.registry import SECTIONS

PAGE = Path(__file__).parents[2] / "docs" / "functions.md"
MARK = "<!-- tests/support/function_manual.py writes the rest of this page. -->\n"


def current_page():
    lines = []
    for section, functions in SECTIONS.items():
        lines += ["", f"## {section}", "", "| call | gives | meaning |", "|---|---|---|"]
        for function in functions:
            others = ", ".join(f"`{name}`" for name in function.names.split()[1:])
            call = function.name + function.spelled(lambda parameter: parameter.name)
            lines.append(f"| `{call}` | {function.result} | {function.meaning}{f'. Also {others}' * bool(others)} |")
    return PAGE.read_text("utf-8").partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
