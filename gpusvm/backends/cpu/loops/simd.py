"""A vector type for Numba, several machine registers wide.

LLVM splits a ``Vector`` into whatever registers the processor has. Writing the loops on it keeps
a tile of inner products in registers, which no auto-vectorised loop does. Vectors support
``+ - * /`` and, on their bits, ``& | ^``, with each other and with scalars, and the functions
below. Offsets count elements from the start of a contiguous array and are not checked.
"""

import operator
from collections.abc import Callable
from ctypes import addressof, c_char
from functools import reduce
from itertools import batched
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

from gpusvm.core.arrays import Array

type Vector = Any
_INT = ir.IntType(32)


_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
_IS_WIDE = "+avx512f" in _FEATURES
HAS_PAIR_PRODUCTS = ("+avx512bw" if _IS_WIDE else "+avx2") in _FEATURES

# A vector is four registers, whose chains of dependent steps then hide each other's latency. Loops
# that carry many values use *slim* vectors, of which seven fit in the register file.
VECTOR_BYTES, SLIM_BYTES = (256, 256) if _IS_WIDE else (128, 64)
CACHE_LINE = 64  # bytes
MASK_BITS = 64
SQUARE = 8  # the side of the blocks that transpose_square moves


def lanes_of(dtype: DTypeLike) -> int:
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def aligned_empty(size: int, dtype: DTypeLike) -> Array:
    """An array that starts on a cache line, so that no register straddles two."""
    n_bytes = size * np.dtype(dtype).itemsize
    raw = np.empty(n_bytes + CACHE_LINE, np.uint8)
    skip = (
        -addressof(c_char.from_buffer(raw.data)) % CACHE_LINE
    )  # a third of the time of raw.ctypes
    return raw[skip : skip + n_bytes].view(dtype)


class VectorType(types.Type):
    def __init__(self, element: types.Float, n_bytes: int = VECTOR_BYTES) -> None:
        self.element = element
        self.lanes = n_bytes * 8 // element.bitwidth
        scalar = ir.FloatType() if element.bitwidth == 32 else ir.DoubleType()
        self.llvm = ir.VectorType(scalar, self.lanes)
        super().__init__(f"Vector({element}, {n_bytes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


def _declared(builder: Any, kind: Any, name: str) -> Any:
    return builder.module.globals.get(name) or ir.Function(builder.module, kind, name)


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(picks))(picks))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, vector: VectorType) -> Any:
    if isinstance(given, VectorType):
        return value
    scalar = context.cast(builder, value, given, vector.element)
    single = builder.insert_element(vector.llvm(ir.Undefined), scalar, _INT(0))
    return _shuffle(builder, single, single, [0] * vector.lanes)


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, to: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), to.as_pointer())


def _lanewise(function: Any, arity: int, build: Callable[..., Any]) -> Any:
    """Define ``function`` on vectors. Scalars among its arguments fill every lane."""

    def result_type(given: tuple[Any, ...]) -> VectorType | None:
        return next((each for each in given if isinstance(each, VectorType)), None)

    typers = {
        1: lambda a: result_type((a,)),
        2: lambda a, b: result_type((a, b)),
        3: lambda a, b, c: result_type((a, b, c)),
        4: lambda a, b, c, d: result_type((a, b, c, d)),
    }
    type_callable(function)(lambda _: typers[arity])

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        vector = signature.return_type
        return build(builder, *(_as_vector(context, builder, *pair, vector) for pair in pairs))

    for first_vector in range(arity):
        rest = [types.Any] * (arity - first_vector - 1)
        lower_builtin(function, *[types.Number] * first_vector, VectorType, *rest)(lower)
    return function


def _llvm(operation: str) -> Callable[..., Any]:
    def build(builder: Any, *values: Any) -> Any:
        vector = values[0].type
        name = f"llvm.{operation}.v{vector.count}{vector.element.intrinsic_name}"
        kind = ir.FunctionType(vector, [vector] * len(values))
        return builder.call(_declared(builder, kind, name), values)

    return build


def _chooser(comparison: str) -> Callable[..., Any]:
    return lambda builder, a, b, yes, no: builder.select(
        builder.fcmp_ordered(comparison, a, b), yes, no
    )


def _build_as_exponent(builder: Any, biased: Any) -> Any:
    bits, mantissa = (32, 23) if biased.type.element == ir.FloatType() else (64, 52)
    integers = _recut(biased.type, bits)
    shifted = builder.shl(builder.bitcast(biased, integers), integers(mantissa))
    return builder.bitcast(shifted, biased.type)


def _recut(vector: Any, bits: int) -> Any:
    """The type that has the same bits in all, as integers of this size."""
    lane_bits = 32 if vector.element == ir.FloatType() else 64
    return ir.VectorType(ir.IntType(bits), vector.count * lane_bits // bits)


def _bitwise(operation: Callable[..., Any]) -> Callable[..., Any]:
    def build(builder: Any, a: Any, b: Any) -> Any:
        words = _recut(a.type, 32)
        result = operation(builder, builder.bitcast(a, words), builder.bitcast(b, words))
        return builder.bitcast(result, a.type)

    return build


def _build_add_bit_counts(builder: Any, counts: Any, bits: Any) -> Any:
    in_bytes = _recut(counts.type, 8)
    so_far, bits = (builder.bitcast(each, in_bytes) for each in (counts, bits))
    count = ir.FunctionType(in_bytes, [in_bytes])
    count = _declared(builder, count, f"llvm.ctpop.v{in_bytes.count}i8")
    more = builder.call(count, [bits])
    return builder.bitcast(builder.add(so_far, more), counts.type)


def _build_byte_total(builder: Any, counts: Any) -> Any:
    size = _recut(counts.type, 8).count // counts.type.count
    integers = ir.VectorType(ir.IntType(8 * size), counts.type.count)
    lanes = builder.bitcast(counts, integers)
    parts = (builder.and_(builder.lshr(lanes, integers(8 * k)), integers(255)) for k in range(size))
    total = builder.trunc(reduce(builder.add, parts), ir.VectorType(_INT, counts.type.count))
    return builder.sitofp(total, counts.type)


def _build_add_pair_products(builder: Any, a: Any, b: Any, sums: Any) -> Any:
    """A register at a time, since LLVM does not reliably find the instruction by itself."""
    name, size = ("avx512.pmaddw.d.512", 32) if _IS_WIDE else ("avx2.pmadd.wd", 16)
    halves = ir.VectorType(ir.IntType(16), size)
    kind = ir.FunctionType(ir.VectorType(_INT, size // 2), [halves, halves])
    multiply = _declared(builder, kind, f"llvm.x86.{name}")
    factors = [builder.bitcast(each, _recut(sums.type, 16)) for each in (a, b)]
    parts = [
        builder.call(multiply, [_shuffle(builder, x, x, [*range(k, k + size)]) for x in factors])
        for k in range(0, factors[0].type.count, size)
    ]
    while len(parts) > 1:
        picks = list(range(2 * parts[0].type.count))
        parts = [_shuffle(builder, low, high, picks) for low, high in batched(parts, 2)]
    total = builder.add(builder.bitcast(sums, parts[0].type), parts[0])
    return builder.bitcast(total, sums.type)


def _build_pair_total(builder: Any, sums: Any) -> Any:
    integers = builder.bitcast(sums, _recut(sums.type, 32))
    count = integers.type.count
    step = count // sums.type.count
    parts = (_shuffle(builder, integers, integers, [*range(k, count, step)]) for k in range(step))
    return reduce(builder.fadd, (builder.sitofp(part, sums.type) for part in parts))


def _operation(arity: int, build: Callable[..., Any]) -> Callable[..., Vector]:
    def compiled_only(*_: Vector) -> Vector:
        raise TypeError("vector operations exist only inside compiled loops")

    return _lanewise(compiled_only, arity, build)


_lanewise(operator.add, 2, ir.IRBuilder.fadd)
_lanewise(operator.sub, 2, ir.IRBuilder.fsub)
_lanewise(operator.mul, 2, ir.IRBuilder.fmul)
_lanewise(operator.truediv, 2, ir.IRBuilder.fdiv)
_lanewise(operator.and_, 2, _bitwise(ir.IRBuilder.and_))
_lanewise(operator.or_, 2, _bitwise(ir.IRBuilder.or_))
_lanewise(operator.xor, 2, _bitwise(ir.IRBuilder.xor))

# fma(a, b, c) is a · b + c.
fma = _operation(3, _llvm("fmuladd"))
absolute = _operation(1, _llvm("fabs"))
square_root = _operation(1, _llvm("sqrt"))
# if_above(a, b, yes, no) is yes where a > b; if_at_least likewise where a ≥ b. NaN gives no.
if_above = _operation(4, _chooser(">"))
if_at_least = _operation(4, _chooser(">="))
# maximum(a, b) and minimum(a, b) give b where a is NaN.
maximum = _operation(2, lambda builder, a, b: _chooser(">")(builder, a, b, a, b))
minimum = _operation(2, lambda builder, a, b: _chooser("<")(builder, a, b, a, b))
# as_exponent(x) is the power of two whose exponent field is the lowest bits of x's mantissa.
as_exponent = _operation(1, _build_as_exponent)
# add_bit_counts(counts, bits) adds to each byte of counts how many are set in that byte of bits,
# and byte_total(counts) is the sum of each lane's bytes, as a number.
add_bit_counts = _operation(2, _build_add_bit_counts)
byte_total = _operation(1, _build_byte_total)
# add_pair_products(a, b, sums) multiplies 16-bit integers, and adds each two products to 32 bits of
# sums. pair_total(sums) is the sum of each lane's 32-bit integers, as a number.
add_pair_products = _operation(3, _build_add_pair_products)
pair_total = _operation(1, _build_pair_total)


def _ways_to_make(n_bytes: int) -> tuple[Any, Any, Any]:
    @intrinsic
    def lane_count(typing: Any, array: Any) -> Any:
        """The lanes of a vector with the array's element type."""
        lanes = VectorType(array.dtype, n_bytes).lanes
        return types.intp(array), lambda context, *_: context.get_constant(types.intp, lanes)

    @intrinsic
    def splat(typing: Any, array: Any, value: Any) -> Any:
        """``value`` in every lane, in the array's element type."""
        vector = VectorType(array.dtype, n_bytes)

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _as_vector(context, builder, values[1], signature.args[1], vector)

        return vector(array, value), build

    @intrinsic
    def load(typing: Any, array: Any, offset: Any) -> Any:
        vector = VectorType(array.dtype, n_bytes)

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            at = _pointer(context, builder, array, values[0], values[1], vector.llvm)
            return builder.load(at, align=1)

        return vector(array, types.intp), build

    return lane_count, splat, load


lane_count, splat, load = _ways_to_make(VECTOR_BYTES)
slim_lanes, splat_slim, load_slim = _ways_to_make(SLIM_BYTES)


@intrinsic
def lane_numbers(typing: Any, vector: Any) -> Any:
    """0, 1, 2, ... in a vector of the same type."""
    return vector(vector), lambda *_: vector.llvm([float(lane) for lane in range(vector.lanes)])


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        at = _pointer(context, builder, array, values[0], values[1], vector.llvm)
        builder.store(values[2], at, align=1)

    assert vector.element == array.dtype
    return types.void(array, types.intp, vector), build


@intrinsic
def add_to_float64(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Add each lane to its element of a float64 array."""
    wide = ir.VectorType(ir.DoubleType(), vector.lanes)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        at = _pointer(context, builder, array, values[0], values[1], wide)
        addend = builder.fpext(values[2], wide)
        builder.store(builder.fadd(builder.load(at, align=1), addend), at, align=1)

    return types.void(array, types.intp, vector), build


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        at = _pointer(context, builder, array, values[0], values[1], ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [at.type, _INT, _INT, _INT])
        function = _declared(builder, kind, "llvm.prefetch.p0")
        builder.call(function, [at, _INT(0), _INT(3), _INT(1)])  # a read, to keep, of data

    return types.void(array, types.intp), build


@intrinsic
def differing(typing: Any, array: Any, other: Any, offset: Any) -> Any:
    """A bit for each of MASK_BITS elements, set where the arrays differ.

    ``other`` has the array's type, or is float64.
    """

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def read(kind: Any, data: Any) -> Any:
            register = ir.VectorType(context.get_data_type(kind.dtype), MASK_BITS)
            return builder.load(
                _pointer(context, builder, kind, data, values[2], register), align=1
            )

        a, b = read(array, values[0]), read(other, values[1])
        if isinstance(other.dtype, types.Integer):
            return builder.bitcast(builder.icmp_unsigned("!=", a, b), ir.IntType(MASK_BITS))
        widen = builder.uitofp if isinstance(array.dtype, types.Integer) else builder.fpext
        differs = builder.fcmp_unordered("!=", widen(a, b.type), b)
        return builder.bitcast(differs, ir.IntType(MASK_BITS))

    return types.int64(array, other, types.intp), build


@intrinsic
def scalar_fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c, rounded as in a lane of ``fma``."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        real = values[0].type
        kind = ir.FunctionType(real, [real] * 3)
        return builder.call(builder.module.declare_intrinsic("llvm.fmuladd", [real], kind), values)

    return a(a, a, a), build


@intrinsic
def bit_count(typing: Any, mask: Any) -> Any:
    return mask(mask), lambda _, builder, __, values: builder.ctpop(values[0])


@intrinsic
def lowest_bit(typing: Any, mask: Any) -> Any:
    """The place of the lowest bit that is set."""
    is_never_zero = ir.IntType(1)(1)
    return mask(mask), lambda _, builder, __, values: builder.cttz(values[0], is_never_zero)


@intrinsic
def leading_zeros(typing: Any, mask: Any) -> Any:
    may_be_zero = ir.IntType(1)(0)
    return mask(mask), lambda _, builder, __, values: builder.ctlz(values[0], may_be_zero)


@intrinsic
def largest(typing: Any, vector: Any) -> Any:
    """The greatest lane."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rest = values[0]
        while (half := rest.type.count // 2) > 0:
            a = _shuffle(builder, rest, rest, list(range(half)))
            b = _shuffle(builder, rest, rest, list(range(half, 2 * half)))
            rest = _chooser(">")(builder, a, b, a, b)
        return builder.extract_element(rest, _INT(0))

    return vector.element(vector), build


@intrinsic
def transpose_square(
    typing: Any, source: Any, starts: Any, shift: Any, out: Any, offset: Any, stride: Any
) -> Any:
    """out[offset + k · stride + r] = source[starts[r] + shift + k], for r and k below SQUARE."""
    register = ir.VectorType(VectorType(source.dtype).llvm.element, SQUARE)
    half = SQUARE // 2
    zips = [[base + k // 2 + k % 2 * SQUARE for k in range(SQUARE)] for base in (0, half)]

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source_value, starts_value, shift_value, out_value, at, stride_value = values
        registers = []
        for r in range(SQUARE):
            slot = _pointer(context, builder, starts, starts_value, _INT(r), shift_value.type)
            start = builder.add(builder.load(slot), shift_value)
            from_here = _pointer(context, builder, source, source_value, start, register)
            registers.append(builder.load(from_here, align=1))
        for _ in range(SQUARE.bit_length() - 1):  # log₂ perfect shuffles make a transpose
            pairs = zip(registers[:half], registers[half:], strict=True)
            registers = [_shuffle(builder, a, b, picks) for a, b in pairs for picks in zips]
        for each in registers:
            builder.store(each, _pointer(context, builder, out, out_value, at, register), align=1)
            at = builder.add(at, stride_value)

    return types.void(source, starts, types.intp, out, types.intp, types.intp), build
