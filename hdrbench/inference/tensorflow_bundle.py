"""A reader of TensorFlow 1 tensor bundles that verifies every checksum and needs no TensorFlow.

A bundle with the prefix P consists of `P.index` and the shards `P.data-SSSSS-of-NNNNN`. The index is an uncompressed
LevelDB table that maps each variable name to a protocol buffer with the tensor's dtype, shape, byte range and CRC.
"""

import io
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from hdrbench.errors import InputError

MAX_INDEX_BYTES = 16 << 20
MAX_NAME_BYTES = 4096

_FOOTER_BYTES = 48
_TABLE_MAGIC = bytes.fromhex("57fb808b247547db")
_CRC_MASK_DELTA = 0xA282EAD8
_DTYPES: dict[int, np.dtype[Any]] = {
    1: np.dtype("<f4"),
    2: np.dtype("<f8"),
    3: np.dtype("<i4"),
    9: np.dtype("<i8"),
    19: np.dtype("<f2"),
}

_WIRE_VARINT, _WIRE_LENGTH_DELIMITED = 0, 2
_WIRE_FIXED_BYTES = {1: 8, 5: 4}
_SHAPE_DIMENSION_FIELD, _DIMENSION_LENGTH_FIELD = 2, 1


class _HeaderField(IntEnum):
    SHARD_COUNT = 1
    BIG_ENDIAN = 2


class _EntryField(IntEnum):
    DTYPE = 1
    SHAPE = 2
    SHARD_INDEX = 3
    OFFSET = 4
    SIZE = 5
    CRC = 6
    SLICES = 7


@dataclass(frozen=True)
class BundleEntry:
    """The location of one tensor. `dtype` is None for a type that holds no network weights, such as strings."""

    dtype: np.dtype[Any] | None
    shape: tuple[int, ...]
    shard_path: Path
    offset: int
    size: int
    masked_crc: int


def read_bundle(index_path: Path, is_selected: Callable[[str], bool] = lambda name: True) -> dict[str, NDArray[Any]]:
    """Read the numeric variables of a bundle.

    Args:
        index_path: The bundle's `.index` file. The shards are in the same directory.
        is_selected: Returns whether to read the variable with the given name.

    Returns:
        Arrays by variable name, in TensorFlow's axis order.

    Raises:
        InputError: A file is missing, truncated or corrupt, or uses compression, big-endian data or partitioning.
    """
    try:
        entries = read_bundle_index(index_path)
        return {
            name: _read_array(name, entry)
            for name, entry in entries.items()
            if entry.dtype is not None and is_selected(name)
        }
    except OSError as error:
        raise InputError(f"{error.filename or index_path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{index_path}: cannot read this TensorFlow checkpoint: {error}") from None


def read_bundle_index(index_path: Path) -> dict[str, BundleEntry]:
    """Parse a `.index` file into entries by variable name. Raise ValueError if it is invalid."""
    if index_path.stat().st_size > MAX_INDEX_BYTES:
        raise ValueError(f"the index is larger than {MAX_INDEX_BYTES:,} bytes")
    records = dict(_iterate_table(index_path.read_bytes()))
    if b"" not in records:
        raise ValueError("the index has no header")
    header = _parse_message(records.pop(b""))
    if header.integers[_HeaderField.BIG_ENDIAN]:
        raise ValueError("big-endian data is not supported")
    shard_count = header.integers[_HeaderField.SHARD_COUNT]
    # A key that starts with a zero byte names a slice; the partitioned variable's own entry raises the error.
    entries = {
        key.decode(): _parse_entry(key.decode(), record, index_path, shard_count)
        for key, record in records.items()
        if not key.startswith(b"\0")
    }
    _check_ranges_are_disjoint(entries)
    return entries


def compute_masked_crc(content: bytes) -> int:
    """Return LevelDB's masked CRC-32C of `content`."""
    crc: int = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + _CRC_MASK_DELTA) & 0xFFFFFFFF


def _verify_crc(content: bytes, expected_crc: int, description: str) -> None:
    if compute_masked_crc(content) != expected_crc:
        raise ValueError(f"checksum mismatch in {description}")


class _ByteReader(io.BytesIO):
    def has_remaining_bytes(self) -> bool:
        return self.tell() < len(self.getvalue())

    def read_exactly(self, size: int) -> bytes:
        if size > len(self.getvalue()) - self.tell():
            raise ValueError("a record in the index is truncated")
        return self.read(size)

    def read_varint(self) -> int:
        value = 0
        for shift in range(0, 64, 7):
            (byte,) = self.read_exactly(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError("a varint in the index is longer than 64 bits")

    def read_block_handle(self) -> tuple[int, int]:
        """Return a block's offset and size."""
        return self.read_varint(), self.read_varint()


def _iterate_table(table: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the keys and values of a LevelDB table."""
    if len(table) < _FOOTER_BYTES or not table.endswith(_TABLE_MAGIC):
        raise ValueError("the index is truncated or is not a tensor bundle index")
    footer = _ByteReader(table[-_FOOTER_BYTES:])
    footer.read_block_handle()  # The metaindex block is unused.
    previous_end = 0
    for _, handle in _iterate_block(table, *footer.read_block_handle()):
        offset, size = _ByteReader(handle).read_block_handle()
        if offset < previous_end:
            raise ValueError("blocks of the index overlap")
        previous_end = offset + size
        yield from _iterate_block(table, offset, size)


def _iterate_block(table: bytes, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    """Yield the keys and values of one block. Each key shares a prefix with the previous one."""
    reader = _ByteReader(table[offset : offset + size + 5])
    block, compression = reader.read_exactly(size), reader.read_exactly(1)
    _verify_crc(block + compression, int.from_bytes(reader.read_exactly(4), "little"), "the index")
    if compression != b"\0":
        raise ValueError("a compressed index is not supported")
    restart_count = int.from_bytes(block[-4:], "little")
    if (records_size := size - 4 * (restart_count + 1)) < 0:
        raise ValueError("a block of the index has an invalid restart count")
    records, key = _ByteReader(block[:records_size]), b""
    while records.has_remaining_bytes():
        shared_size, unshared_size, value_size = (records.read_varint() for _ in range(3))
        if shared_size > len(key) or shared_size + unshared_size > MAX_NAME_BYTES:
            raise ValueError(f"a variable name is invalid or longer than {MAX_NAME_BYTES} bytes")
        key = key[:shared_size] + records.read_exactly(unshared_size)
        yield key, records.read_exactly(value_size)


@dataclass(frozen=True)
class _Message:
    """A protocol buffer by field number. An omitted integer is 0, and an omitted repeated field is empty."""

    integers: defaultdict[int, int]
    submessages: defaultdict[int, list[bytes]]


def _parse_message(content: bytes) -> _Message:
    reader, message = _ByteReader(content), _Message(defaultdict(int), defaultdict(list))
    while reader.has_remaining_bytes():
        field, wire_type = divmod(reader.read_varint(), 8)
        if wire_type == _WIRE_VARINT:
            message.integers[field] = reader.read_varint()
        elif wire_type == _WIRE_LENGTH_DELIMITED:
            message.submessages[field].append(reader.read_exactly(reader.read_varint()))
        elif wire_type in _WIRE_FIXED_BYTES:
            message.integers[field] = int.from_bytes(reader.read_exactly(_WIRE_FIXED_BYTES[wire_type]), "little")
        else:
            raise ValueError(f"a record in the index has the unknown wire type {wire_type}")
    return message


def _parse_entry(name: str, record: bytes, index_path: Path, shard_count: int) -> BundleEntry:
    message = _parse_message(record)
    if message.submessages[_EntryField.SLICES]:
        raise ValueError(f"{name!r} is a partitioned variable, which is not supported")
    shard_index = message.integers[_EntryField.SHARD_INDEX]
    if shard_index >= shard_count:
        raise ValueError(f"{name!r} is in shard {shard_index}, but the shard count is {shard_count}")
    dimensions = _parse_message(b"".join(message.submessages[_EntryField.SHAPE])).submessages[_SHAPE_DIMENSION_FIELD]
    return BundleEntry(
        dtype=_DTYPES.get(message.integers[_EntryField.DTYPE]),
        shape=tuple(_parse_message(dimension).integers[_DIMENSION_LENGTH_FIELD] for dimension in dimensions),
        shard_path=index_path.with_suffix(f".data-{shard_index:05}-of-{shard_count:05}"),
        offset=message.integers[_EntryField.OFFSET],
        size=message.integers[_EntryField.SIZE],
        masked_crc=message.integers[_EntryField.CRC],
    )


def _check_ranges_are_disjoint(entries: dict[str, BundleEntry]) -> None:
    """Reject tensors that share bytes, so that the arrays never take more memory than the shards do."""
    shard_ends: dict[Path, int] = defaultdict(int)
    for name, entry in sorted(entries.items(), key=lambda item: (item[1].offset, item[1].size)):
        if entry.offset < shard_ends[entry.shard_path]:
            raise ValueError(f"{name!r} overlaps another variable")
        shard_ends[entry.shard_path] = entry.offset + entry.size


def _read_array(name: str, entry: BundleEntry) -> NDArray[Any]:
    if entry.size != math.prod(entry.shape) * np.dtype(entry.dtype).itemsize:
        raise ValueError(f"{name!r} has the shape {entry.shape} but a size of {entry.size} bytes")
    if entry.offset + entry.size > entry.shard_path.stat().st_size:
        raise ValueError(f"{entry.shard_path.name} is truncated before the end of {name!r}")
    with entry.shard_path.open("rb") as shard:
        shard.seek(entry.offset)
        content = shard.read(entry.size)
    _verify_crc(content, entry.masked_crc, f"{name!r} in {entry.shard_path.name}")
    return np.frombuffer(content, entry.dtype).reshape(entry.shape).copy()
