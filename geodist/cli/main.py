"""The command's entry point, and how it ends."""

import atexit
import gc
import signal
import warnings
from typing import Any

import click

from geodist.cli import catalog, cluster, load, queries
from geodist.cli.terminal import say, visible
from geodist.errors import GeodistError


class _Quiet(click.Group):
    """Errors and warnings are one message each. click itself ends quietly on a closed pipe."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}", err=True)
                warnings.simplefilter("always", UserWarning)
                return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            raise click.UsageError(visible(error.format_message(), keep="\n"), error.ctx) from error
        except BrokenPipeError:
            raise
        except (GeodistError, OSError, UnicodeError) as error:
            raise click.ClickException(visible(str(error), keep="\n")) from error
        except MemoryError as error:
            raise click.ClickException("Out of memory.") from error


@click.group(cls=_Quiet, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="geodist-db")
def main() -> None:
    """A distributed spatial database. DATABASE is the folder that holds it, or s3://bucket/prefix."""
    atexit.register(gc.freeze)  # Else Python spends a fifth of a short command on collecting the libraries at exit.


for command in (load.load, queries.sql, queries.export, *catalog.COMMANDS, cluster.cluster):
    main.add_command(command)
