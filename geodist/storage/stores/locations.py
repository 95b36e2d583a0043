"""A database's path or URL, and the store behind it."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from geodist.errors import GeodistError, explained
from geodist.storage.stores.base import Store
from geodist.storage.stores.local_store import LocalStore
from geodist.storage.versions import Versions

_BUCKET = re.compile(r"s3://[\w.-]+(/(?!\.\.?(/|$))[^/?#\x00-\x1f]+)*", re.ASCII)
_KINDS = "A database's path is a folder on a local or mounted file system, or s3://bucket/prefix"


def open_store(path: object, options: Mapping[str, Any] | None) -> Store:
    """No message repeats a URL, since it may hold a secret."""
    if not isinstance(path, str | os.PathLike) or path == "":
        raise GeodistError(f"{_KINDS}, not {path!r}.")
    scheme, is_url, rest = (text := os.fsdecode(path)).partition("://")
    if is_url:
        if scheme.lower() != "s3":
            raise GeodistError(f"{_KINDS}, not a URL that starts with {scheme}://.")
        if not _BUCKET.fullmatch(url := f"s3://{rest.rstrip('/')}"):
            raise GeodistError(
                "A bucket's URL is s3://bucket/prefix, with no empty part, '..', '?' or '#'. "
                "Keys and the endpoint go in storage_options= or the AWS settings."
            )
        if not isinstance(options, Mapping | None):
            raise GeodistError(f"storage_options= takes a dict, not a {type(options).__name__}.")
        from geodist.storage.stores.object_store import ObjectStore

        return ObjectStore(url, options or {})
    if text.lower().startswith("s3:/"):
        raise GeodistError("Give a bucket's URL as text, as in 's3://bucket/prefix'. A Path drops one of its slashes.")
    if options:
        raise GeodistError("storage_options= applies only to a database in a bucket, at s3://bucket/prefix.")
    with explained(f"Cannot open a database at {text}", OSError):
        if (folder := Path(text).expanduser().resolve()).is_file():
            raise GeodistError(f"{folder} is a file, not a geodist database.")
    return LocalStore(str(folder))


@contextmanager
def removed_if_unused(path: str) -> Iterator[None]:
    """A database that is founded meanwhile goes again if nothing was stored in it, as when its first load fails."""
    store = open_store(path, None)
    with explained(f"Cannot open a database at {store.root}", OSError):
        is_new = not (os.path.lexists(store.root) if store.is_mounted else store.names(store.root))
    try:
        yield
    finally:
        first = Versions(store).path(0)
        with suppress(OSError):
            # Any other file is a job's, which may be another process's.
            is_unused = is_new and store.sizes(store.root).keys() <= {first, f"{store.scratch_parent}/guard"}
            if is_unused and store.stamp(first) and store.remove_unless_held([first], 0, False) and store.is_mounted:
                shutil.rmtree(store.root)
