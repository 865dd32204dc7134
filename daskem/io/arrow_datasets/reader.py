"""Open a `pyarrow.dataset.Dataset` as a table, with its schema, its partitions and its filter."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from daskem.engine.compat import chosen_row_groups, split_filter
from daskem.errors import ArgumentError
from daskem.io.arrow_datasets.file_systems import path_finder
from daskem.io.arrow_datasets.formats import open_files
from daskem.io.arrow_datasets.sources import HeldRows
from daskem.io.arrow_files.files import ArrowFile
from daskem.io.arrow_files.partitions import may_pass
from daskem.io.arrow_files.schemas import FileSchema, plain_schema, without_views
from daskem.io.arrow_files.segments import Segment
from daskem.io.arrow_files.tables import OpenedDataset, arrow_table
from daskem.io.file_table import FileTable
from daskem.io.opening import FileWork, opening_errors
from daskem.io.paths import FilePath
from daskem.io.unfinished import check_parts_finished

_LABEL = "The Arrow dataset"


@dataclass(frozen=True)
class _OpenedChild:
    """A dataset that is no union, once its wanted files are opened."""

    files: Sequence[ArrowFile]
    paths: Sequence[FilePath]  # of all its files, wanted or not
    key_values: Sequence[Mapping[str, Any]]  # of the same files
    work: FileWork | None  # None if its rows are in memory


def is_arrow_dataset(source: Any) -> bool:
    """Return whether an input is a dataset of `pyarrow.dataset`, or a scanner of one."""
    return isinstance(source, ds.Dataset | ds.Scanner)


def open_arrow_dataset(dataset: ds.Dataset, filters: Any = None) -> FileTable:
    """Return the rows of a dataset that pass both its own filter and `filters`."""
    if isinstance(dataset, ds.Scanner):
        raise ArgumentError(
            "An Arrow scanner can be read only in one process. Pass its dataset, as in "
            "daskem.read(dataset.filter(...), columns)."
        )
    unfiltered, required = split_filter(dataset)
    schema = dataset.schema
    with opening_errors("the Arrow dataset", "a table"):
        FileSchema.of(schema)  # refuses columns of the same name
        children = [
            _open_child(child, all_filters=[required, filters], names=schema.names)
            for child in _children(unfiltered)
        ]
        files = [file for child in children for file in child.files]
        works = [child.work for child in children if child.work]
        opened = OpenedDataset(
            label=_LABEL,
            files=files,
            work=FileWork(
                is_tiny=all(work.is_tiny for work in works),
                concurrency=min((work.concurrency for work in works), default=1),
            ),
            keys=_key_schema(schema, [file.keys for file in files]),
            key_values=[values for child in children for values in child.key_values],
            declared_schema=schema,
            required=required,
        )
        table = arrow_table(opened, filters)
    return replace(table, sources=[path for child in children for path in child.paths])


def _children(dataset: ds.Dataset) -> Iterator[ds.Dataset]:
    """Yield the datasets that a union joins, in turn, or else the dataset itself."""
    if isinstance(dataset, ds.UnionDataset):
        for child in dataset.children:
            yield from _children(child)
    else:
        yield dataset


def _open_child(
    dataset: ds.Dataset, *, all_filters: Sequence[Any], names: Sequence[str]
) -> _OpenedChild:
    """Open a dataset that is no union. The table has the columns `names`, which may be more."""
    is_in_files = isinstance(dataset, ds.FileSystemDataset) and dataset.filesystem is not None
    child = _open_fragments(dataset, all_filters) if is_in_files else _hold_rows(dataset)
    if undeclared := frozenset(names).difference(dataset.schema.names):
        return replace(child, files=[replace(f, ignored_fields=undeclared) for f in child.files])
    return child


def _hold_rows(dataset: ds.Dataset) -> _OpenedChild:
    """Return a dataset whose rows are in this process's memory as one file. No number is copied."""
    fields = [field.with_type(without_views(field.type)) for field in dataset.schema]
    schema = pa.schema(fields, dataset.schema.metadata)
    batches = (batch.cast(schema) for batch in dataset.to_batches())
    segments = [Segment.of(HeldRows(batch), [len(batch)]) for batch in batches]
    file = ArrowFile(label=_LABEL, schema=FileSchema.of(schema), segments=segments)
    return _OpenedChild([file], paths=[], key_values=[], work=None)


def _open_fragments(dataset: ds.FileSystemDataset, all_filters: Sequence[Any]) -> _OpenedChild:
    """Open those files of a dataset whose partitions may pass each of the filters."""
    schema = dataset.schema
    fragments = list(dataset.get_fragments())
    paths = list(map(path_finder(dataset.filesystem), dataset.files))
    check_parts_finished(paths)
    key_values = [_key_values(fragment, schema) for fragment in fragments]
    keys = _key_schema(schema, key_values)
    verdicts = [may_pass(key_values, filters, keys=keys, schema=schema) for filters in all_filters]
    is_wanted = list(map(all, zip(*verdicts, strict=True)))

    wanted = list(compress(paths, is_wanted))
    work = FileWork.for_files(wanted)
    stored = pa.schema([field for field in schema if field.name not in keys.names], schema.metadata)
    opened = open_files(wanted, dataset.format, stored, work)
    described = compress(zip(fragments, key_values, strict=True), is_wanted)
    files = [
        _with_row_groups(replace(file, keys=values), chosen_row_groups(fragment))
        for file, (fragment, values) in zip(opened, described, strict=True)
    ]
    return _OpenedChild(files, paths=paths, key_values=key_values, work=work)


def _key_values(fragment: ds.Fragment, schema: pa.Schema) -> Mapping[str, Any]:
    """Return the values that a fragment's partition gives to columns of the schema."""
    values = ds.get_partition_keys(fragment.partition_expression)
    return {name: value for name, value in values.items() if schema.get_field_index(name) >= 0}


def _key_schema(schema: pa.Schema, key_values: Sequence[Mapping[str, Any]]) -> pa.Schema:
    """Return the fields of a schema to which any of these partitions gives a value."""
    names = {name for values in key_values for name in values}
    return plain_schema(pa.schema(field for field in schema if field.name in names))


def _with_row_groups(file: ArrowFile, chosen: Sequence[int] | None) -> ArrowFile:
    """Return a file with only the row groups at these positions in it. None keeps them all."""
    if chosen is None:
        return file
    groups = [(segment.source, group) for segment in file.segments for group in segment.groups]
    by_source = groupby((groups[position] for position in chosen), key=itemgetter(0))
    segments = [Segment(source, [group for _, group in pairs]) for source, pairs in by_source]
    return replace(file, segments=segments)
