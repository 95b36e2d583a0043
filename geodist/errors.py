"""The errors and notices that users see."""

import inspect
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class GeodistError(Exception):
    """Something about the input, the query or the stored data is wrong; the message names the cause."""


class NotHere(GeodistError):
    """Raise it in a function on a worker that lacks the data, and the call moves to another worker."""


class ConflictError(GeodistError):
    """Another writer changed a table that a transaction read and changed. Nothing was committed; run it again."""


def unknown(what: str, name: object, known: Iterable[str]) -> GeodistError:
    choices = list(known)
    guesses = get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {guesses[0]!r}?" if guesses else ""
    listing = f" Available: {', '.join(choices)}." if choices else " There are none."
    return GeodistError(f"Unknown {what} {name!r}.{hint}{listing}")


def notice(message: str) -> None:
    """Warn, from the line of the user's code that led here."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("geodist", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


@contextmanager
def from_user_code(what: str, passing: type[Exception] | tuple[()] = ()) -> Iterator[None]:
    """Report an error in a user's function as text, since the exception may not survive the way from a worker."""
    try:
        yield
    except passing:
        raise
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("geodist."):
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames))
        raise GeodistError(f"The function failed {what}:\n{text}") from None


@contextmanager
def explained(problem: str, *kinds: type[Exception]) -> Iterator[None]:
    """Report errors of the given kinds as a GeodistError that starts with `problem`."""
    try:
        yield
    except MemoryError:
        raise
    except kinds as error:
        raise GeodistError(f"{problem}: {error}") from error
