"""The error that users see."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class GeodistError(Exception):
    """Something about the input, the query or the stored data is wrong; the message names the cause."""


def unknown(what: str, name: object, known: Iterable[str]) -> GeodistError:
    choices = list(known)
    guesses = get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {guesses[0]!r}?" if guesses else ""
    listing = f" Available: {', '.join(choices)}." if choices else " There are none."
    return GeodistError(f"Unknown {what} {name!r}.{hint}{listing}")


@contextmanager
def explained(problem: str, *kinds: type[Exception]) -> Iterator[None]:
    """Report errors of the given kinds as a GeodistError that starts with `problem`."""
    try:
        yield
    except MemoryError:
        raise
    except kinds as error:
        raise GeodistError(f"{problem}: {error}") from error
