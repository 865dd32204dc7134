"""Tell from Polars' plan whether each slice of a query can be computed by itself."""

import re
from typing import Any

# A slice reads the footers of all files before it, so with more files that work would dominate.
_MAX_FILES = 100

_PROBE_OFFSET = 3
_PROBE_LENGTH = 7
#: A plan in which only projections stand above one scan, and that scan takes the probing slice.
_SLICED_SCAN = re.compile(
    r"(?:(?:SELECT |WITH_COLUMNS:|\[|simple π ).*\n)*"
    r"(?:Parquet|Ipc) SCAN \[(?P<files>.*)\].*\n"
    r"(?:PROJECT .*\n)?"
    rf"SLICE: Positive \{{ offset: {_PROBE_OFFSET}, len: {_PROBE_LENGTH} \}}\n"
    r"(?:(?:ROW_INDEX|ESTIMATED ROWS): .*\n)*"
)
#: Steps that Polars takes for a row's own, although their result depends on the run: the codes of
#: categories, which each process numbers as it meets them, and a random sample of a list.
_UNREPEATABLE_STEP = re.compile(r"physical\(|\.sample_|cast\(Categorical.*cast\(U?Int")


def is_sliceable(query: Any) -> bool:
    """Return whether the slices of a query hold each row once, and cost only their own rows.

    That is so if Polars moves a slice into a scan of Parquet or IPC files, which it does only past
    steps that treat each row by itself. After a filter, or in a text file, each slice would run the
    query from its start. After a join or a grouping, each might see the rows in another order.

    Only the text of the plan shows this, so a plan in any unknown form counts as not sliceable.
    """
    plan = query.slice(_PROBE_OFFSET, _PROBE_LENGTH).explain()
    match = _SLICED_SCAN.fullmatch("".join(f"{line.strip()}\n" for line in plan.splitlines()))
    if match is None or "in-mem bytes" in match["files"]:  # those would travel with each slice
        return False
    if _UNREPEATABLE_STEP.search(plan):
        return False
    more_files = re.search(r"\.\.\. (\d+) other \w+$", match["files"])
    return more_files is None or int(more_files[1]) < _MAX_FILES
