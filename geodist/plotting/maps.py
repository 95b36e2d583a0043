"""An interactive map of a table, on folium."""

import re
from typing import Any, cast

import folium
import geopandas

from geodist.errors import GeodistError, notice
from geodist.execution.results import collect, count_rows
from geodist.execution.session import Session
from geodist.formats.frames import to_frame
from geodist.formats.options import listed_names
from geodist.logical import nodes
from geodist.partitioning.keys import kind_of

_LONGEST_TEXT = 200
_FEW_ROWS = 500
_LONGEST_LEGEND = 30
_GREY = "#808080"
_ACTIVE = re.compile(r"""[&<>"'`\\{}\n\r]""")


def explore(
    session: Session, plan: nodes.Node, column: str | None, max_rows: int, options: dict[str, Any]
) -> folium.Map:
    schema = plan.schema
    geometry = schema.require_geometry("explore")
    if schema.crs is None:
        options.setdefault("tiles", None)
    shown = nodes.Project.selecting(plan, [c.name for c in schema.columns if c.name == geometry or not c.is_geometry])
    placed = nodes.BoxFilter(shown, (-1e300, -1e300, 1e300, 1e300), "intersects")
    if not (total := count_rows(session, placed)):
        raise GeodistError("The table has no geometry to put on a map.")
    rows = to_frame(collect(session, nodes.Sample(placed, max_rows, 0) if total > max_rows else placed), placed.schema)

    names = [name for name in rows if name != geometry]
    texts = {_label(name): rows[name].map(_label, na_action="ignore").astype("object") for name in names}
    options = {"tooltip": list(texts) or False, **options}
    for option in ("tooltip", "popup"):
        if isinstance(given := options.get(option), str | list) and given != list(texts):
            options[option] = [_label(shown.schema[name].name) for name in listed_names(option, given) or ()]
    options["marker_kwds"] = {"radius": 5 if len(rows) <= _FEW_ROWS else 2, **options.get("marker_kwds", {})}
    frame, colour = geopandas.GeoDataFrame(texts, geometry=rows.geometry.values), None
    # geopandas leaves out the rows that have no value, and fails if none has.
    options["missing_kwds"] = {"color": _GREY, "label": "none", **options.get("missing_kwds", {})}
    if column is not None and rows[schema[column].name].isna().all():
        options["color"] = options["missing_kwds"]["color"]
    elif column is not None:
        colour, is_number = "_" * (1 + max(map(len, texts), default=0)), kind_of(schema[column].type) == "number"
        frame[colour] = (
            rows[column].astype("float64") if is_number else frame[_label(column)].map(_inert, na_action="ignore")
        )
        options.setdefault("legend", is_number or frame[colour].nunique() <= _LONGEST_LEGEND)
        options["legend_kwds"] = {"caption": _ACTIVE.sub(" ", column), **options.get("legend_kwds", {})}
    chart: folium.Map = frame.explore(colour, **options)
    if total > max_rows:
        remark = f"A random sample of {max_rows:,} of {total:,} rows."
        style = "position: fixed; top: 10px; left: 60px; z-index: 1000; background: white; padding: 4px 8px"
        cast("folium.Figure", chart.get_root()).html.add_child(folium.Element(f'<div style="{style}">{remark}</div>'))
        notice(f"{remark} Filter the table, raise max_rows, or use plot(), which draws all.")
    return chart


def _label(value: object) -> str:
    """folium renders its page as a Jinja template once more. A space of no width keeps a brace from opening a tag."""
    return str(value)[:_LONGEST_TEXT].replace("{", "{\u200b")


def _inert(text: str) -> str:
    """Tooltips show text as text, but a legend is pasted in as HTML."""
    return _ACTIVE.sub(lambda match: f"&#{ord(match[0])};", text)
