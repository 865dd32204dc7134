"""Everything that daskem takes from Dask, distributed and Zarr but that they do not declare public.

When a new release of one of them breaks daskem, look here first.
"""

from dask._task_spec import convert_legacy_graph
from distributed.client import AllExit
from distributed.shuffle._core import P2PBarrierTask

__all__ = ["AllExit", "P2PBarrierTask", "convert_legacy_graph"]
