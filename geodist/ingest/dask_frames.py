"""Takes in a Dask frame, one task for each of its partitions."""

import sys
from typing import Any

from dask.base import compute
from dask.delayed import delayed

from geodist.execution.job import Job
from geodist.formats.frames import open_frame
from geodist.formats.source import Source, concatenate


def is_dask_frame(data: object) -> bool:
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(data, module.DataFrame)


def open_dask_frame(job: Job, frame: Any) -> Source:
    """Partitions go from where they are computed into the scratch folder, and never to the client."""
    opened = [
        delayed(open_frame)(part, job.scratch, f"partition {number} of the Dask frame")
        for number, part in enumerate(frame.to_delayed())
    ]
    sources: tuple[Source, ...] = compute(*opened, scheduler=getattr(job.executor, "client", None))
    # An empty partition may not know its types.
    return concatenate([source for source in sources if source.chunks] or sources[:1])
