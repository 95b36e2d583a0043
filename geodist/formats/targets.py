"""Where an export goes. It is drafted in a hidden folder beside its target, and moves there only when it is whole."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from geodist.errors import GeodistError, explained
from geodist.storage.stores.base import OWN_FOLDER

PARQUET_SUFFIXES = (".parquet", ".geoparquet", ".parq", ".pq")


def target_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or "://" in str(path) or path == "":
        raise GeodistError(f"An export goes to a path on a local or mounted file system, not to {path!r}.")
    with explained(f"Cannot write {path}", OSError, RuntimeError, ValueError):
        target = Path(path).expanduser().resolve()
        if not target.parent.is_dir():
            raise GeodistError(f"Cannot write {target}: there is no folder {target.parent}.")
        for folder in (target, *target.parents):
            if (folder / OWN_FOLDER).is_dir():
                raise GeodistError(f"Cannot export into {folder}, which is a database. Choose a path outside it.")
    return target


@contextmanager
def drafted_file(target: Path, overwrite: bool, companions: Sequence[str] = ()) -> Iterator[Path]:
    """Gives the path to write. `companions` are the suffixes of files that belong with it, such as a shapefile's."""
    with _drafts(target) as drafts:
        _old_files(target, overwrite, companions)
        draft = drafts / f"draft{target.suffix.lower()}"
        yield draft
        spell = str.upper if target.suffix.isupper() else str.lower
        moves = {draft.with_suffix(suffix): target.with_suffix(spell(suffix)) for suffix in companions}
        moves = {source: place for source, place in moves.items() if source.exists()} | {draft: target}
        for source, place in moves.items():
            _sync(source)
            if place.exists():
                shutil.copymode(place, source)
        old = _old_files(target, overwrite, companions)
        with ExitStack() as undo:
            # Several files cannot change at once. With the main one gone first and back last, no reader finds a mix.
            for path in old if companions else ():
                _set_aside(path, drafts, undo)
            for source, place in moves.items():
                if companions or not overwrite:
                    place.touch(exist_ok=False)  # Of two writers, only one gets the name.
                    undo.callback(place.unlink)
                source.replace(place)
            undo.pop_all()


@contextmanager
def drafted_folder(target: Path, overwrite: bool) -> Iterator[Path]:
    """Gives an empty folder to fill with Parquet files. Its parent is free for any use."""
    with _drafts(target) as drafts:
        _check_folder(target, overwrite)
        draft = drafts / "draft"
        draft.mkdir()
        yield draft
        for file in draft.iterdir():
            _sync(file)
        _check_folder(target, overwrite)
        with ExitStack() as undo:
            if target.exists():
                shutil.copymode(target, draft)
                _set_aside(target, drafts, undo)
            draft.rename(target)
            undo.pop_all()


@contextmanager
def _drafts(target: Path) -> Iterator[Path]:
    with (
        explained(f"Cannot write {target}", OSError, pa.ArrowException),
        TemporaryDirectory(prefix=".geodist-", dir=target.parent, ignore_cleanup_errors=True) as folder,
    ):
        yield Path(folder)


def _old_files(target: Path, overwrite: bool, companions: Sequence[str]) -> list[Path]:
    beside = [target.with_suffix(spell(suffix)) for suffix in companions for spell in (str.lower, str.upper)]
    old = [path for path in (target, *beside) if path.exists()]
    for path in old:
        if not path.is_file():
            raise GeodistError(f"Cannot write {path}: it exists, and is not a plain file.")
        if not overwrite:
            raise GeodistError(f"{path} exists. Pass overwrite=True to replace it.")
    return old


def _check_folder(target: Path, overwrite: bool) -> None:
    if target == Path.cwd():
        raise GeodistError("An export replaces its folder, so it cannot go to the working folder. Name one inside it.")
    for entry in target.iterdir() if target.exists() else ():
        if not overwrite:
            raise GeodistError(f"{target} exists and is not empty. Pass overwrite=True to replace it.")
        if not entry.is_file() or entry.suffix.lower() not in PARQUET_SUFFIXES:
            raise GeodistError(f"{target} is not replaced, as it holds {entry.name!r}, which is not a Parquet file.")


def _set_aside(path: Path, drafts: Path, undo: ExitStack) -> None:
    if path.exists():  # Where case does not matter, a companion is listed twice.
        undo.callback(path.rename(drafts / f"old{path.suffix}").rename, path)


def _sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
