"""Keeps control characters in users' text from acting on a terminal."""

import re

import click

# C0 and C1 controls, line separators, the marks that reorder text, and the bytes of a path that are not UTF-8.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str, keep: str = "") -> str:
    """Control characters, other than those in `keep`, spelled as in Python."""
    return _CONTROLS.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def say(text: object, *, err: bool = False) -> None:
    click.echo(visible(str(text), keep="\n"), err=err)
