"""Find where the row groups lie within a Parquet footer, without building any of them.

Arrow parses a footer only as a whole, into ten times its size. A footer is one struct in Thrift's
compact protocol (`FileMetaData` in parquet.thrift), and its fourth field lists the row groups.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from daskem.io.byte_ranges import ByteRange, RangeFile

_WINDOW_BYTES = 1 << 22  # of a footer that are held at a time; a smaller one is fetched only once

# The compact protocol's types. A footer has no maps.
_STOP, _TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET = range(11)
_STRUCT = 12
_FIXED_LENGTHS = {_TRUE: 0, _FALSE: 0, _BYTE: 1, _DOUBLE: 8}  # a field's header holds a boolean

_ROW_GROUPS_FIELD = 4
_LONG_LIST = 15  # in place of a list's length, which then follows as a variable-length integer
_MAX_DEPTH = 64  # of nested structs and lists, as in Thrift's own readers
_DAMAGED = "its footer is damaged"


@dataclass(frozen=True)
class RowGroupList:
    """Where a footer's list of row groups lies in its file."""

    start: int  # of the list's header
    bounds: list[int]  # the start of each row group, and then the end of the last


def find_row_groups(stream: RangeFile, footer: ByteRange) -> RowGroupList:
    """Locate the list of row groups in a footer, and each of its items."""
    cursor = _Cursor(stream, footer)
    for field_id, kind in cursor.read_fields():
        if field_id == _ROW_GROUPS_FIELD:
            break
        cursor.skip(kind)
    else:
        raise ValueError(_DAMAGED)
    list_start = cursor.position
    n_groups, _ = cursor.read_list_header()
    items = ByteRange(cursor.position, footer.stop)
    bounds = _search_starts(stream, items) if n_groups > 1 else [items.start]
    if len(bounds) != n_groups:  # so each value must be walked over, which is slow
        bounds = [items.start]
    cursor = _Cursor(stream, ByteRange(bounds[-1], footer.stop))
    while len(bounds) <= n_groups:
        cursor.skip(_STRUCT)
        bounds.append(cursor.position)
    return RowGroupList(list_start, bounds)


def list_header(n_structs: int) -> bytes:
    """Return the bytes that begin a list of so many structs."""
    header = [_LONG_LIST << 4 | _STRUCT]
    while n_structs >= 0x80:
        header.append(n_structs & 0x7F | 0x80)
        n_structs >>= 7
    return bytes([*header, n_structs])


def _search_starts(stream: RangeFile, items: ByteRange) -> list[int]:
    """Return the starts of the row groups in a range that begins with one, and perhaps false ones.

    Every row group begins alike: with the headers of its first field, of that field's list of
    columns, and of the first column's first field. A statistic may hold the same bytes by chance.
    """
    cursor = _Cursor(stream, items)
    cursor.read_byte()
    cursor.read_list_header()
    cursor.read_byte()
    end_of_last = bytes([_STOP])
    pattern = end_of_last + stream.view(ByteRange(items.start, cursor.position))
    starts = [items.start]
    for window_start in range(items.start, items.stop, _WINDOW_BYTES):
        window_stop = min(window_start + _WINDOW_BYTES + len(pattern) - 1, items.stop)
        window = _fetch(stream, ByteRange(window_start, window_stop))
        offset = -1
        while (offset := window.find(pattern, offset + 1)) >= 0:
            starts.append(window_start + offset + len(end_of_last))
    return starts


def _fetch(stream: RangeFile, wanted: ByteRange) -> bytes:
    """Return some bytes of a file, which it then holds for further reads within them."""
    stream.prefetch([wanted])
    return bytes(stream.view(wanted))


class _Cursor:
    """Walks through the values in a range of a file, of which it holds only a window."""

    def __init__(self, stream: RangeFile, within: ByteRange) -> None:
        self.position = within.start  # in the file
        self._stream = stream
        self._stop = within.stop
        self._window_start = within.start
        self._window = b""

    def read_byte(self) -> int:
        """Return the next byte."""
        if self.position >= self._window_start + len(self._window):
            if self.position >= self._stop:
                raise ValueError(_DAMAGED)
            window = ByteRange(self.position, min(self.position + _WINDOW_BYTES, self._stop))
            self._window_start, self._window = window.start, _fetch(self._stream, window)
        self.position += 1
        return self._window[self.position - 1 - self._window_start]

    def read_varint(self) -> int:
        """Return the next integer that has seven bits in each byte, the lowest first."""
        value = 0
        for shift in range(0, 64, 7):
            byte = self.read_byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError(_DAMAGED)

    def read_list_header(self) -> tuple[int, int]:
        """Return the length of the list that comes next, and the type of its items."""
        length, kind = divmod(self.read_byte(), 16)
        return self.read_varint() if length == _LONG_LIST else length, kind

    def read_fields(self) -> Iterator[tuple[int, int]]:
        """Yield the id and the type of each field of a struct. The caller moves past its value."""
        field_id = 0
        while (header := self.read_byte()) != _STOP:
            id_step, kind = divmod(header, 16)
            field_id = field_id + id_step if id_step else self.read_varint() // 2  # from zigzag
            yield field_id, kind

    def skip(self, kind: int, depth: int = 0) -> None:
        """Move past the next value, which has this type and lies within `depth` others."""
        if depth > _MAX_DEPTH or self.position > self._stop:
            raise ValueError(_DAMAGED)
        if kind in _FIXED_LENGTHS:
            self.position += _FIXED_LENGTHS[kind]
        elif kind in (_I16, _I32, _I64):
            self.read_varint()
        elif kind == _BINARY:
            length = self.read_varint()
            self.position += length
        elif kind in (_LIST, _SET):
            length, item_kind = self.read_list_header()
            for _ in range(length):
                self.skip(max(item_kind, _BYTE), depth + 1)  # in a list, a boolean takes a byte
        elif kind == _STRUCT:
            for _, field_kind in self.read_fields():
                self.skip(field_kind, depth + 1)
        else:
            raise ValueError(_DAMAGED)
