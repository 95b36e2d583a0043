"""The command that brings data in."""

import glob
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

import click

import geodist as gd
from geodist.cli import options
from geodist.cli.options import Connect
from geodist.cli.terminal import say
from geodist.errors import GeodistError, explained

if TYPE_CHECKING:
    from geodist.partitioning.base import Partitioning

_ONLY_FOR_ONE_TABLE = ("layer", "columns", "geometry", "x", "y", "delimiter", "decimal", "skip_rows", "as_text")


class _LoadCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """--region takes one word or four numbers, and click's options have a fixed count."""
        start = args.index("--region") + 1 if "--region" in args else len(args)
        if len(args) >= start + 4 and _box(joined := ",".join(args[start : start + 4])):
            args = [*args[:start], joined, *args[start + 4 :]]
        return super().parse_args(ctx, args)


@click.command(cls=_LoadCommand, short_help="Load an OSM extract or any other file.")
@options.opens_database
@click.argument("source")
@click.option("-t", "--table", metavar="NAME", help="Load one table of this name.  [default: the file's name]")
@click.option("--replace", is_flag=True, help="Replace tables that exist.")
@click.option("--region", metavar="BOX|FILE", help="Keep what meets XMIN YMIN XMAX YMAX, or the polygons in a file.")
@click.option("--margin", metavar="DISTANCE", help="Widen the region, as by 2km.")
@click.option("--cut", is_flag=True, help="Cut features at the region's edge.")
@click.option("--layers", callback=options.names, metavar="A,B", help="Only these layers of an OSM extract.")
@click.option("--layer", metavar="NAME", help="The layer to read from a file that has several.")
@click.option("--columns", callback=options.names, metavar="A,B", help="Only these columns, and the geometry.")
@click.option("--geometry", callback=options.names, metavar="A,B", help="Columns that hold WKT or WKB.")
@click.option("--crs", metavar="CRS", help="Declare a missing CRS.")
@click.option("--to-crs", metavar="CRS", help="Reproject while loading.")
@click.option("--x", metavar="COLUMN", help="The column of longitudes or eastings.")
@click.option("--y", metavar="COLUMN", help="The column of latitudes or northings.")
@click.option("--delimiter", metavar="CHARACTER", help="What stands between a CSV file's fields.")
@click.option("--decimal", metavar="CHARACTER", help="The decimal mark.")
@click.option("--skip-rows", type=int, metavar="N", help="The rows above the header.")
@click.option("--as-text", callback=options.names, metavar="A,B", help="Columns that stay text whatever they hold.")
@click.option("--encoding", metavar="NAME", help="The encoding of the text, such as cp1252.")
@click.option(
    "--partition",
    type=click.Choice(["grid", "hash", "range", "round-robin", "random", "replicated"]),
    help="How rows go to slots.  [default: hash with --key, and grid for spatial data]",
)
@click.option("--key", callback=options.names, metavar="A,B", help="The columns of a hash or range partitioning.")
@click.option("--slots", type=int, metavar="N", help="[default: fitted to the data]")
@click.option("--like", metavar="TABLE", help="Co-partition with this table.")
def load(
    connect: Connect,
    source: str,
    table: str | None,
    partition: str | None,
    key: list[str] | None,
    slots: int | None,
    like: str | None,
    **reading: Any,
) -> None:
    """Load SOURCE, and create DATABASE if it is missing.

    A .pbf file, or a zip or folder of shapefiles, is an OSM extract, and gives a table for each layer. Any other file,
    folder, glob or URL gives one table, as does any source with --table or --layer.

    \b
    geodist load town.geodist extract.zip --region 7.34 51.42 7.70 51.61
    geodist load town.geodist districts.gpkg --like roads
    """
    reading = {name: value for name, value in reading.items() if value is not None}
    if "region" in reading:
        reading["region"] = _box(reading["region"]) or reading["region"]
    if "margin" in reading:
        with suppress(ValueError):  # With a unit, it stays text.
            reading["margin"] = float(reading["margin"])
    is_extract = table is None and not reading.keys() & _ONLY_FOR_ONE_TABLE and _looks_like_extract(source)
    if "layers" in reading and not is_extract:
        raise click.UsageError("--layers is for OSM extracts. One table takes --layer.")
    if like is not None and (partition or key or slots is not None):
        raise click.UsageError("--like takes the place of --partition, --key and --slots.")
    is_url = "://" in source
    is_pattern = not is_url and glob.escape(source) != source and not Path(source).exists()
    if is_pattern and table is None:
        raise click.UsageError("A glob needs --table to name its table.")
    # On a cluster, the file may be on the workers only.
    context = click.get_current_context()
    is_local = not (is_pattern or is_url or context.params["cluster"])
    if is_local and not _path(source).exists():
        raise GeodistError(f"{source} does not exist.")

    chosen = _partitioning(partition, key, slots)
    from geodist.storage.stores.locations import removed_if_unused

    context.with_resource(removed_if_unused(context.params["database"]))  # It ends once the database is closed.
    db = connect(create=like is None)
    chosen = chosen if like is None else db[like].partitioning
    if is_extract:
        say(db.load_osm(source, partition=chosen, **reading))
        return
    name = table if table is not None else reading.get("layer") or _path(source).name.partition(".")[0]
    stored = db.create_table(name, source, partition=chosen, **reading)
    rows = stored.count()
    say(f"Loaded {rows:,} {'row' if rows == 1 else 'rows'} into {name!r}, under {stored.partitioning}.")


def _box(text: str) -> tuple[float, ...] | None:
    try:
        sides = tuple(map(float, text.replace(",", " ").split()))
    except ValueError:
        return None
    return sides or None


def _path(source: str) -> Path:
    """Of a URL, the part that names the file."""
    with explained(f"Cannot find {source}", RuntimeError, ValueError):
        return Path(unquote(urlsplit(source).path)) if "://" in source else Path(source).expanduser()


def _looks_like_extract(source: str) -> bool:
    path = _path(source)
    if "://" not in source and (path.is_dir() or (path.suffix.lower() == ".zip" and path.is_file())):
        from geodist.formats.archives import list_datasets

        return bool(list_datasets(path, [".shp"]))
    return path.suffix.lower() in (".zip", ".pbf")


def _partitioning(kind: str | None, key: list[str] | None, slots: int | None) -> "Partitioning | None":
    kind = kind or ("hash" if key else None if slots is None else "grid")
    if (kind in ("hash", "range")) != bool(key):
        raise click.UsageError("--key goes with --partition hash or range, which need it.")
    if kind == "replicated" and slots is not None:
        raise click.UsageError("A replicated table has no --slots.")
    if key:
        return gd.Hash(key, slots) if kind == "hash" else gd.Range(key, slots)
    if kind in (None, "replicated"):
        return gd.Replicated() if kind else None
    return gd.AdaptiveGrid(slots) if kind == "grid" else gd.Random(slots) if kind == "random" else gd.RoundRobin(slots)
