"""Find where the row groups lie within a Parquet footer, without building any of them.

Arrow parses a footer only as a whole, into ten times its size. A footer is one struct in Thrift's
compact protocol (`FileMetaData` in parquet.thrift), and its fourth field lists the row groups.
"""

import numba
import numpy as np

from daskem.io.byte_ranges import ByteRange, RangeFile
from daskem.kernels.arrays import Array

_WINDOW_BYTES = 1 << 23  # of a footer that are held at a time; a smaller one is fetched only once
_CUT_SHORT = -1  # in place of the length of a value, if the bytes end first

# The compact protocol's types. A footer has no maps.
_STOP, _TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET = range(11)
_STRUCT = 12

_ROW_GROUPS_FIELD = 4
_LONG_LIST = 15  # in place of a list's length, which then follows as a variable-length integer
_MAX_DEPTH = 64  # of nested structs and lists, as in Thrift's own readers


def find_row_groups(stream: RangeFile, footer: ByteRange) -> tuple[int, list[int]]:
    """Return where a footer's list of row groups starts, and the bounds of its items.

    All are positions in the file, and there is one bound more than there are row groups.
    """
    cursor = _Cursor(stream, footer)
    field_id = 0
    while True:
        id_step, kind = divmod(cursor.read_byte(), 16)
        if kind == _STOP:
            raise ValueError("its footer lists no row groups")
        field_id = field_id + id_step if id_step else cursor.read_varint() // 2  # which is zigzag
        if field_id == _ROW_GROUPS_FIELD:
            break
        cursor.skip(kind)
    list_start = cursor.position
    length = cursor.read_byte() // 16
    if length == _LONG_LIST:
        length = cursor.read_varint()
    bounds = [cursor.position]
    for _ in range(length):
        cursor.skip(_STRUCT)
        bounds.append(cursor.position)
    return list_start, bounds


def list_header(n_structs: int) -> bytes:
    """Return the bytes that begin a list of so many structs."""
    header = [_LONG_LIST << 4 | _STRUCT]
    while n_structs >= 0x80:
        header.append(n_structs & 0x7F | 0x80)
        n_structs >>= 7
    return bytes([*header, n_structs])


class _Cursor:
    """Walks through a footer, of which it holds only a window."""

    def __init__(self, stream: RangeFile, footer: ByteRange) -> None:
        self.position = footer.start  # in the file
        self._stream = stream
        self._footer = footer
        self._window = ByteRange(footer.start, footer.start)
        self._move_window()

    def read_byte(self) -> int:
        """Return the next byte."""
        return int(self._take(_BYTE)[0])

    def read_varint(self) -> int:
        """Return the next integer of variable length."""
        value, _ = _read_varint(self._take(_I64), 0)
        return value

    def skip(self, kind: int) -> None:
        """Move past the next value, which is of this type."""
        self._take(kind)

    def _take(self, kind: int) -> Array:
        """Move past the next value, which is of this type, and return its bytes."""
        while True:
            rest = self._stream.view(ByteRange(self.position, self._window.stop))
            data = np.frombuffer(rest, np.uint8)
            length = _value_length(data, kind)
            if length != _CUT_SHORT:
                self.position += length
                return data[:length]
            self._move_window()

    def _move_window(self) -> None:
        """Fetch the bytes from the present position on, at least twice as many as were left."""
        if self._window.stop == self._footer.stop:
            raise ValueError("its footer is damaged")
        length = max(_WINDOW_BYTES, 2 * (self._window.stop - self.position))
        self._window = ByteRange(self.position, min(self.position + length, self._footer.stop))
        self._stream.prefetch([self._window])


@numba.njit(nogil=True)
def _value_length(data: Array, kind: int) -> int:
    """Return how many bytes the value of this type at the start of `data` has, or `_CUT_SHORT`."""
    # For each struct or list that is open: the type of a list's items, and how many are left.
    item_kinds = np.empty(_MAX_DEPTH, np.int64)
    n_items_left = np.empty(_MAX_DEPTH, np.int64)
    depth = 0
    position = 0
    while position < len(data) and depth < _MAX_DEPTH:
        if kind == _BYTE:
            position += 1
        elif kind == _DOUBLE:
            position += 8
        elif _I16 <= kind <= _I64:
            _, position = _read_varint(data, position)
        elif kind == _BINARY:
            length, position = _read_varint(data, position)
            position += length
        elif _LIST <= kind <= _SET:
            item_kinds[depth] = max(data[position] & 0x0F, _BYTE)  # a listed boolean takes a byte
            n_items_left[depth] = data[position] >> 4
            position += 1
            if n_items_left[depth] == _LONG_LIST:
                n_items_left[depth], position = _read_varint(data, position)
            depth += 1
        elif kind == _STRUCT:
            item_kinds[depth] = _STOP
            depth += 1
        elif kind > _FALSE:  # a field's header holds a boolean itself
            raise ValueError("its footer is damaged")

        # Find the type of the next value, and close whatever has none left.
        kind = _STOP
        while kind == _STOP and depth > 0 and position < len(data):
            if item_kinds[depth - 1] == _STOP:
                header = data[position]
                kind = header & 0x0F
                position += 1
                if kind != _STOP and header < 16:  # the field's id follows
                    _, position = _read_varint(data, position)
            elif n_items_left[depth - 1] > 0:
                n_items_left[depth - 1] -= 1
                kind = item_kinds[depth - 1]
            if kind == _STOP:
                depth -= 1
        if depth == 0 and position < len(data):
            return position
    return _CUT_SHORT


@numba.njit(nogil=True)
def _read_varint(data: Array, position: int) -> tuple[int, int]:
    """Return an integer of seven bits a byte, and the position after it. It is exact below 2⁵⁶."""
    value = 0
    shift = 0
    while position < len(data):
        byte = int(data[position])
        value |= (byte & 0x7F) << min(shift, 49)  # so that no damaged length turns negative
        position += 1
        shift += 7
        if byte < 0x80:
            break
    return value, position
