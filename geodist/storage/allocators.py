"""Makes the allocators return freed pages to the system."""

import ctypes
import sys
from contextlib import suppress

import psutil
import pyarrow as pa


def give_back(above: int) -> None:
    """Keeping freed pages is faster, so they may until the process has more than that many bytes."""
    if psutil.Process().memory_info().rss > above:
        pa.default_memory_pool().release_unused()
        if sys.platform == "linux":
            with suppress(AttributeError):  # Only glibc has it, or needs it.
                ctypes.CDLL(None).malloc_trim(0)
