"""Eight comparisons at once, as SIMD instructions.

LLVM does not vectorize a loop that gathers comparisons into a bit mask, so the vectors are spelled out. They are
LLVM's portable kind, which it maps to whatever the processor has.
"""

import operator
from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from geodist.kernels.jit import Floats, inline
from geodist.kernels.memory import address_of

# An array that is read by lanes needs this many spare items after its end.
LANES = 8
ALL_LANES = (1 << LANES) - 1


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, element: Any) -> None:
        super().__init__(name)
        self.llvm = ir.VectorType(element, LANES)


register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))
_FLOATS, _TRUTHS = _Vector("FloatLanes", ir.DoubleType()), _Vector("TruthLanes", ir.IntType(1))


def _load(_: Any, array: Any, first: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = address_of(context, builder, array, args[0])
        return builder.load(builder.bitcast(builder.gep(data, [args[1]]), _FLOATS.llvm.as_pointer()), align=8)

    return _FLOATS(array, types.int64), generate


def _spread(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_FLOATS.llvm(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _dot(_: Any, x: Any, y: Any, dx: Any, dy: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        across, upwards = (builder.fmul(args[i], _spread(builder, args[i + 2]), flags=["contract"]) for i in (0, 1))
        return builder.fadd(across, upwards, flags=["contract"])

    return _FLOATS(_FLOATS, _FLOATS, types.float64, types.float64), generate


def _masks(_: Any, low: Any, high: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # A plain bitcast says the same, but goes through memory on ARM.
        words = ir.VectorType(ir.IntType(16), LANES)
        weights = [words([1 << (shift + lane) for lane in range(LANES)]) for shift in (0, LANES)]
        bits = builder.or_(
            *(builder.select(arg, weight, words(None)) for arg, weight in zip(args, weights, strict=True))
        )
        signature = ir.FunctionType(words.element, [words])
        total = cgutils.get_or_insert_function(builder.module, signature, f"llvm.vector.reduce.add.v{LANES}i16")
        return builder.zext(builder.call(total, [bits]), ir.IntType(64))

    return types.int64(_TRUTHS, _TRUTHS), generate


def _bit_count(instruction: str, *options: Any) -> Any:
    def count(_: Any, bits: Any) -> Any:
        return types.int64(types.int64), lambda _, builder, __, args: getattr(builder, instruction)(*args, *options)

    return intrinsic(count)


def _define(function: Any, symbol: str) -> None:
    """Lanes compared with a number, or two such results combined."""
    operands = (_TRUTHS, _TRUTHS) if symbol == "&" else (_FLOATS, types.float64)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if symbol == "&":
            return builder.and_(*args)
        return builder.fcmp_ordered(symbol, args[0], _spread(builder, args[1]))

    type_callable(function)(lambda context: lambda a, b: _TRUTHS if (a, b) == operands else None)
    lower_builtin(function, *operands)(generate)


_define(operator.le, "<=")
_define(operator.ge, ">=")
_define(operator.lt, "<")
_define(operator.gt, ">")
_define(operator.and_, "&")

if TYPE_CHECKING:

    def lanes(array: Floats, first: int) -> Floats: ...
    def dot(x: Floats, y: Floats, dx: float, dy: float) -> Floats: ...
    def masks(low: object, high: object) -> int: ...
    def trailing_zeros(bits: int) -> int: ...
    def leading_zeros(bits: int) -> int: ...
    def ones(bits: int) -> int: ...

else:
    lanes = intrinsic(_load)
    dot = intrinsic(_dot)
    masks = intrinsic(_masks)  # Two sets of truths, as the low and the high byte of one number.
    trailing_zeros, leading_zeros = (_bit_count(name, ir.IntType(1)(0)) for name in ("cttz", "ctlz"))
    ones = _bit_count("ctpop")


@inline
def mask(truths: object) -> int:
    return masks(truths, truths) & ALL_LANES


@inline
def first_lanes(count: int) -> int:
    """The mask of that many lanes, or of all."""
    return (1 << min(count, LANES)) - 1
