"""geodist cluster: starts, checks and stops a lasting cluster."""

from pathlib import Path

import click

_file = click.argument("file", type=click.Path(dir_okay=False, path_type=Path), default="cluster.toml")


@click.group()
def cluster() -> None:
    """Start, check and stop a Dask cluster that a TOML file describes."""


@cluster.command()
@_file
def up(file: Path) -> None:
    """Start whatever FILE names that is not running, with mutual TLS."""
    from geodist.cluster.deploy import control

    click.echo(control.up(file))


@cluster.command()
@_file
def status(file: Path) -> None:
    """Check each host. The exit status is 1 unless all are well."""
    from geodist.cluster.deploy import control

    click.echo(found := control.status(file))
    if not found.is_ok:
        raise SystemExit(1)


@cluster.command()
@_file
def down(file: Path) -> None:
    """Stop all that `up` started, and delete its keys."""
    from geodist.cluster.deploy import control

    click.echo("The cluster is stopped." if control.down(file) else "The cluster was not up.")
