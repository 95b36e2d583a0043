"""What a database needs of the place where it is kept. Paths are whole, and start with the store's `root`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, TypeVar

import pyarrow as pa

T = TypeVar("T")
R = TypeVar("R")

Release = Callable[[], None]
# Waits for other writers. A brief turn need not keep them waiting in return.
Turn = Callable[[bool], AbstractContextManager[object]]

OWN_FOLDER = "_geodist"


class Store(ABC):
    """Failures are OSErrors. It travels to the workers, where it is equal to others that were opened alike."""

    root: str
    is_mounted: bool  # Whether other libraries can use its paths as files.
    request_bytes: float  # So many bytes take hardly longer to read than one.

    def __repr__(self) -> str:
        return self.root

    @property
    def name(self) -> str:
        return Path(self.root).name

    @property
    def scratch_parent(self) -> str:
        return f"{self.root}/{OWN_FOLDER}/scratch"

    # Reading.

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """What lies directly in a folder, which need not exist."""

    @abstractmethod
    def sizes(self, folder: str) -> dict[str, int]:
        """Of the files at any depth in a folder, by path."""

    @abstractmethod
    def stamp(self, path: str) -> Hashable:
        """Tells a file from an earlier one of its name. None if there is none."""

    @abstractmethod
    def quick_size(self, path: str) -> int | None:
        """None if it costs too much to ask in each query."""

    @abstractmethod
    def read(self, path: str) -> bytes: ...

    @abstractmethod
    def first_line(self, path: str) -> bytes: ...

    @abstractmethod
    def span(self, path: str, start: int, stop: int) -> pa.Buffer:
        """Of a file that never changes."""

    @abstractmethod
    def opened(self, path: str, ends: Sequence[int], parts: Collection[int]) -> AbstractContextManager[pa.NativeFile]:
        """A file that never changes, of whose consecutive parts at least these can be read."""

    @abstractmethod
    def fetched(self, path: str, folder: Path) -> Path:
        """A scratch file that the caller may use up: itself, or a copy in the folder."""

    @abstractmethod
    def each(self, call: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """The results in order, for calls that mostly wait for the store."""

    # Writing.

    @abstractmethod
    def writing(self, path: str) -> AbstractContextManager[pa.NativeFile]:
        """A new scratch file."""

    @abstractmethod
    def stage(self, scratch: str, relative: str, content: pa.Buffer) -> str:
        """Write one attempt at a slot file, which no other attempt can change. Returns its name for `place`."""

    @abstractmethod
    def place(self, scratch: str, staged: Mapping[str, str]) -> list[str]:
        """Keep the chosen attempt for each relative path, through a power cut too. Returns where they now lie."""

    @abstractmethod
    def founding(self) -> AbstractContextManager[object]:
        """Meanwhile the first manifest is published."""

    @abstractmethod
    def publish(self, path: str, content: bytes, scratch: str) -> bool:
        """Make a manifest, whole and at once, unless its name is taken. `scratch` is the writer's."""

    @abstractmethod
    def is_in_doubt(self, scratch: str) -> bool:
        """Whether a manifest that this writer failed to publish may yet appear."""

    @abstractmethod
    def remove(self, paths: Collection[str], homes: Iterable[str]) -> None:
        """Slot files, and those of these folders that are then empty."""

    # Keeping out of each other's way.

    @abstractmethod
    def may_write(self) -> bool: ...

    @abstractmethod
    def hold(self, manifest: str) -> Release | None:
        """Keep vacuums from a manifest, unless it is gone. It needs no right to write, and ends with the process."""

    @abstractmethod
    def remove_unless_held(self, manifests: Sequence[str], patience: float, dry_run: bool) -> int:
        """In order, up to the first that is held. Returns how many went.

        A process that cannot be seen to have ended is taken to be running for `patience` seconds at least.
        """

    @abstractmethod
    def scratch(self) -> AbstractContextManager["Scratch"]:
        """It goes when the job ends, or later if the job was killed."""

    @abstractmethod
    def running_jobs(self, patience: float) -> set[str]:
        """The names of the scratch folders that are in use. Those of killed jobs are removed."""

    @abstractmethod
    def turns(self, purpose: str) -> Turn:
        """A thread that has the turn can take it again."""

    @abstractmethod
    def rest(self) -> None:
        """Give up what is only kept for the next query."""


class Scratch(NamedTuple):
    """A job's private folder, which every worker can reach."""

    store: Store
    path: str


def runs(ends: Sequence[int], most: float) -> list[int]:
    """The bounds of runs of consecutive parts, from 0 to the last end. A run is one part, or at most `most` long."""
    bounds, previous = [ends[-1]], ends[-1]
    for start in reversed([0, *ends[:-1]]):
        if bounds[-1] - start > most and previous < bounds[-1]:
            bounds.append(previous)
        previous = start
    return sorted({0, *bounds})
