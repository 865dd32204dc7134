"""Replace a Zarr store by staged files, in an order in which half a store never opens."""

import json
import math
import posixpath
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from daskem.errors import ArgumentError, ClusterError
from daskem.io.output.checks import existing_output_error
from daskem.io.output.commit import Target, open_commit
from daskem.io.output.marks import has_mark_without_kind, is_output
from daskem.io.output.staging import STAGING_NAME, Staging
from daskem.io.paths import FilePath
from daskem.io.store_operations import list_folder, list_tree, remove_empty_folders
from daskem.io.unfinished import CLAIMS_FOLDER, Claim, Scope, find_claims

_METADATA_NAMES = {"zarr.json", ".zarray", ".zgroup", ".zmetadata"}


def check_store_replaceable(target: Target) -> None:
    """Raise unless a target is absent, empty, or a Zarr store that the run may replace."""
    if not _is_replaceable(target):  # perhaps only while another run commits
        _check_replaceable(target, find_claims([target.path.resolve()]))


def commit_store(
    target: Target, staging: Staging, files: Mapping[str, str], *, on_workers: bool
) -> None:
    """Replace a store by staged files. `files` has the staged name of each by its key.

    No group or array opens without its metadata, so those go first and come last.
    """
    with open_commit(target, staging, Scope(), on_workers=on_workers) as commit:
        # Much may have happened during the work. But a claimed store cannot be read for its kind.
        if not has_mark_without_kind(staging.output):
            _check_replaceable(target, commit.dead_claims)
        old = list_tree(staging.output)
        for keys in _from_metadata_to_chunks(_without_own_folders(old.files)):
            commit.remove(keys)
        remove_empty_folders(staging.output, _without_own_folders(old.folders))
        for keys in reversed(_from_metadata_to_chunks(files)):
            commit.move({key: files[key] for key in keys})


def list_whole_store(folder: FilePath, target: Target) -> list[str]:
    """Return the keys of a staged group of arrays. Raise if any of their chunks is absent."""
    # Zarr writes a local chunk under such a name first, which a killed worker leaves.
    keys = [key for key in list_tree(folder).files if not key.endswith(".partial")]
    n_files = Counter(key.partition("/")[0] for key in keys)
    for member in (key.removesuffix("/zarr.json") for key in keys if key.endswith("/zarr.json")):
        metadata = json.loads(folder.fs.cat_file((folder / member / "zarr.json").path))
        if n_files[member] < 1 + _count_chunks(metadata):
            raise ClusterError(
                f"Some chunks of {member!r} have not arrived in {target.path}, most likely since a "
                "worker sees another disk at that path. Write to a place that all workers share."
            )
    return keys


def _count_chunks(metadata: Mapping[str, Any]) -> int:
    """Return the number of chunks in the array that has this `zarr.json`."""
    chunk_shape = metadata["chunk_grid"]["configuration"]["chunk_shape"]
    sizes = zip(metadata["shape"], chunk_shape, strict=True)
    return math.prod(math.ceil(size / max(chunk_size, 1)) for size, chunk_size in sizes)


def _check_replaceable(target: Target, claims: Iterable[Claim]) -> None:
    """Raise unless a run may replace its target, given the claims of other runs."""
    store = target.path.resolve()
    kinds = {claim.kind for claim in claims if claim.folder.path == store.path}
    if target.kind in kinds or (kinds and target.overwrite) or _is_replaceable(target):
        return
    if kinds or store.is_zarr():
        raise existing_output_error(target.path)
    raise ArgumentError(f"{target.path} is a folder, but not a Zarr store. Choose another name.")


def _is_replaceable(target: Target) -> bool:
    """Return whether a target is absent, empty, or a whole store that the run may replace."""
    store = target.path.resolve()
    listing = list_folder(store)
    if _METADATA_NAMES.intersection(listing.files):
        return target.overwrite or is_output(store, target.kind)
    names = _without_own_folders(listing.files + listing.folders)
    return all(name.endswith(".partial") for name in names)  # by which runs check their access


def _without_own_folders(paths: Iterable[str]) -> list[str]:
    """Return those paths within a store that belong to no claim and no staging folder."""
    tops = ((path, path.partition("/")[0]) for path in paths)
    return [path for path, top in tops if top != CLAIMS_FOLDER and not STAGING_NAME.fullmatch(top)]


def _from_metadata_to_chunks(keys: Collection[str]) -> list[list[str]]:
    """Return a store's keys in three groups: its own metadata, its members', and all others."""
    metadata = {key for key in keys if posixpath.basename(key) in _METADATA_NAMES}
    return [
        sorted(metadata & _METADATA_NAMES),
        sorted(metadata - _METADATA_NAMES),
        [key for key in keys if key not in metadata],
    ]
