"""Thrift's compact protocol, in which a Parquet footer is written. It reads only footers that geodist has just made."""

from io import BytesIO
from typing import Any

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_FIXED_BYTES = {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}


class Struct(dict[int, Any]):
    """Values by field number. Each keeps its type beside it, so that it is written as it was read."""

    def __init__(self) -> None:
        self.kinds: dict[int, int] = {}


def decode(data: bytes) -> Struct:
    return _read_struct(BytesIO(data))


def encode(struct: Struct) -> bytes:
    out, last = bytearray(), 0
    for number, value in struct.items():
        kind, step, last = struct.kinds[number], number - last, number
        out += bytes([step << 4 | kind]) if 0 < step < 16 else bytes([kind]) + _encoded(_I16, number)
        out += b"" if kind in (_TRUE, _FALSE) else _encoded(kind, value)
    return bytes(out) + b"\0"


def encoded_list(structs: list[bytes]) -> tuple[int, list[bytes]]:
    """A field's value, from structs that are encoded already."""
    return _STRUCT, structs


def _read_struct(source: BytesIO) -> Struct:
    struct, number = Struct(), 0
    while head := source.read(1)[0]:
        number = number + (head >> 4) if head >> 4 else _read(_I16, source)
        kind = struct.kinds[number] = head & 15
        struct[number] = None if kind in (_TRUE, _FALSE) else _read(kind, source)
    return struct


def _read(kind: int, source: BytesIO) -> Any:
    if kind in (_I16, _I32, _I64):
        zigzag = _read_size(source)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if kind == _LIST:
        size, inner = divmod(source.read(1)[0], 16)
        return inner, [_read(inner, source) for _ in range(_read_size(source) if size == 15 else size)]
    if kind == _STRUCT:
        return _read_struct(source)
    size = _read_size(source) if kind == _BINARY else _FIXED_BYTES[kind]
    if len(value := source.read(size)) < size:
        raise EOFError("The footer ends within a value.")
    return value


def _encoded(kind: int, value: Any) -> bytes:
    if kind in (_I16, _I32, _I64):
        return _size((value << 1) ^ (value >> 63))
    if kind == _LIST:
        inner, items = value
        head = bytes([min(len(items), 15) << 4 | inner]) + (_size(len(items)) if len(items) >= 15 else b"")
        return head + b"".join(_encoded(inner, item) for item in items)
    if isinstance(value, Struct):
        return encode(value)
    return bytes(_size(len(value)) + value if kind == _BINARY else value)


def _read_size(source: BytesIO) -> int:
    size = shift = 0
    while (byte := source.read(1)[0]) > 127:
        size, shift = size | (byte & 127) << shift, shift + 7
    return size | byte << shift


def _size(size: int) -> bytes:
    out = bytearray()
    while size > 127:
        out.append(size & 127 | 128)
        size >>= 7
    return bytes([*out, size])
