"""Raw memory access, and other instructions that numba does not offer."""

from typing import TYPE_CHECKING, Any, SupportsInt, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from geodist.kernels.jit import Flags

T = TypeVar("T")


def address_of(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    """Of an array's first item, whether or not it is unchecked."""
    return array if isinstance(kind, types.CPointer) else context.make_array(kind)(context, builder, array).data


def _pointer_type(held: Any) -> Any:
    if isinstance(held, types.Array) and not numba.config.BOUNDSCHECK:
        return types.CPointer(held.dtype)
    if isinstance(held, types.BaseNamedTuple):
        return types.BaseTuple.from_types([_pointer_type(member) for member in held], held.instance_class)
    return held


def _pointer_value(context: Any, builder: Any, held: Any, value: Any) -> Any:
    wanted = _pointer_type(held)
    if wanted == held:
        return value
    if isinstance(held, types.Array):
        return context.make_array(held)(context, builder, value).data
    members = [_pointer_value(context, builder, kind, builder.extract_value(value, i)) for i, kind in enumerate(held)]
    return context.make_tuple(builder, wanted, members)


def _unchecked(_: Any, held: Any) -> Any:
    return _pointer_type(held)(held), lambda context, builder, _, args: _pointer_value(context, builder, held, args[0])


def _reader(result: Any) -> Any:
    """An unaligned load of one `result` from a byte array, in either byte order."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = address_of(context, builder, signature.args[0], args[0])
        word = ir.IntType(result.bitwidth)
        bits = builder.load(builder.bitcast(builder.gep(data, [args[1]]), word.as_pointer()), align=1)
        return builder.bitcast(builder.select(args[2], builder.bswap(bits), bits), context.get_value_type(result))

    def read(_: Any, data: Any, position: Any, swapped: Any) -> Any:
        return result(data, types.int64, types.boolean), generate

    return intrinsic(read)


def _write_word(_: Any, data: Any, position: Any, word: Any, swapped: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.gep(address_of(context, builder, data, args[0]), [args[1]])
        bits = builder.select(args[3], builder.bswap(args[2]), args[2])
        builder.store(bits, builder.bitcast(address, bits.type.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(data, types.int64, types.int64, types.boolean), generate


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        address, word = builder.bitcast(address, cgutils.voidptr_t), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        for_reading, to_keep, as_data = word(0), word(3), word(1)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, for_reading, to_keep, as_data])
        return context.get_dummy_value()

    return types.none(array, types.int64), generate


def _copy_bytes(_: Any, out: Any, at: Any, data: Any, start: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ends = (builder.gep(address_of(context, builder, signature.args[i], args[i]), [args[i + 1]]) for i in (0, 2))
        cgutils.raw_memcpy(builder, *ends, args[4], 1)
        return context.get_dummy_value()

    return types.none(out, types.int64, data, types.int64, types.int64), generate


def _multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 3)
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.fmuladd.f64"), args)

    return types.float64(types.float64, types.float64, types.float64), generate


if TYPE_CHECKING:

    def multiply_add(a: float, b: float, c: float) -> float: ...
    def wide(number: SupportsInt) -> int: ...
    def unchecked(held: T) -> T: ...
    def prefetch(array: object, index: int) -> None: ...
    def copy_bytes(out: Flags, at: int, data: Flags, start: int, count: int) -> None: ...
    def write_word(data: Flags, position: int, word: int, swapped: bool) -> None: ...
    def read_uint32(data: Flags, position: int, swapped: bool) -> int: ...
    def read_uint64(data: Flags, position: int, swapped: bool) -> np.uint64: ...
    def read_float64(data: Flags, position: int, swapped: bool) -> float: ...

else:
    # An int64 from a narrower integer or a constant, each of which would compile the functions it reaches once more.
    wide = np.int64
    # Turns the arrays in a (nested) named tuple into bare pointers. One is a word where an array is seven, and its
    # indexing has no test for negative indexes. With NUMBA_BOUNDSCHECK=1 the arrays stay, so that they are checked.
    unchecked = intrinsic(_unchecked)
    multiply_add = intrinsic(_multiply_add)  # One instruction, where the processor has it.
    prefetch = intrinsic(_prefetch)
    copy_bytes = intrinsic(_copy_bytes)
    write_word = intrinsic(_write_word)
    read_uint32 = _reader(types.uint32)
    read_uint64 = _reader(types.uint64)
    read_float64 = _reader(types.float64)
