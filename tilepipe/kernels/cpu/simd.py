"""Compute short weighted sums with vector instructions, which LLVM does not do by itself.

A filter has a handful of taps a row, and how many varies by pixel. Masked loads take them in one
step and never touch memory past the last tap. LLVM lowers them for whichever CPU this is.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8

_intrinsic: Callable[[Callable[..., Any]], Callable[..., np.float32]] = intrinsic
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, LANES)
_ZEROS = ir.Constant(_VECTOR, [0.0] * LANES)
_LANE_NUMBERS = ir.Constant(ir.VectorType(_INT, LANES), list(range(LANES)))


def _splat(builder: Any, value: Any) -> Any:
    vector = ir.Constant(ir.VectorType(value.type, LANES), None)
    first = builder.insert_element(vector, value, _INT(0))
    return builder.shuffle_vector(first, vector, ir.Constant(_LANE_NUMBERS.type, None))


def _first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _LANE_NUMBERS, _splat(builder, builder.trunc(count, _INT)))


def _load(builder: Any, floats: Any, start: Any, mask: Any, otherwise: Any) -> Any:
    pointer = builder.bitcast(builder.gep(floats, [start]), _VECTOR.as_pointer())
    signature = ir.FunctionType(_VECTOR, [pointer.type, _INT, mask.type, _VECTOR])
    name = f"llvm.masked.load.v{LANES}f32.p0"
    load = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(load, [pointer, _INT(4), mask, otherwise])


def _add_product(builder: Any, total: Any, a: Any, b: Any) -> Any:
    return builder.fadd(total, builder.fmul(a, b, flags=["contract"]), flags=["contract"])


def _sum_lanes(builder: Any, vector: Any) -> Any:
    for distance in (4, 2, 1):
        order = ir.Constant(_LANE_NUMBERS.type, [lane ^ distance for lane in range(LANES)])
        vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, order))
    return builder.extract_element(vector, _INT(0))


def _values(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Return the arguments, with each array replaced by the address of its first element."""
    return [
        context.make_array(kind)(context, builder, value).data
        if isinstance(kind, types.Array)
        else value
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


@_intrinsic
def dot(_: Any, heights: Any, start: Any, count: Any, base: Any, weights: Any, at: Any) -> Any:
    """Return Σ weights[at + i] (heights[start + i] − base), over i < min(count, LANES).

    Both arrays are contiguous, and indexed as if flat.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        heights, start, count, base, weights, at = _values(context, builder, signature, arguments)
        mask, bases = _first_lanes(builder, count), _splat(builder, base)
        rises = builder.fsub(_load(builder, heights, start, mask, bases), bases)
        return _sum_lanes(builder, builder.fmul(rises, _load(builder, weights, at, mask, _ZEROS)))

    whole = types.intp
    return types.float32(heights, whole, whole, types.float32, weights, whole), generate


@_intrinsic
def patch_dot(
    _: Any,
    heights: Any,
    start: Any,
    stride: Any,
    columns: Any,
    rows: Any,
    base: Any,
    weights: Any,
    x_at: Any,
    y_at: Any,
    step: Any,
) -> Any:
    """Return the weighted sum of `dot` over `rows` rows that lie `stride` apart.

    Column i has the weight weights[x_at + i * step], and row j has weights[y_at + j * step]. All
    LANES column weights are read, even beyond `columns`, and must be finite.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = _values(context, builder, signature, arguments)
        heights, start, stride, columns, rows, base, weights, x_at, y_at, step = values
        mask, bases = _first_lanes(builder, columns), _splat(builder, base)
        sums = cgutils.alloca_once_value(builder, _ZEROS)
        with cgutils.for_range(builder, rows) as loop:
            row = builder.add(start, builder.mul(loop.index, stride))
            rises = builder.fsub(_load(builder, heights, row, mask, bases), bases)
            at = builder.add(y_at, builder.mul(loop.index, step))
            weight = _splat(builder, builder.load(builder.gep(weights, [at])))
            builder.store(_add_product(builder, builder.load(sums), weight, rises), sums)
        x_weights = _ZEROS
        for lane in range(LANES):
            at = builder.add(x_at, builder.mul(step.type(lane), step))
            weight = builder.load(builder.gep(weights, [at]))
            x_weights = builder.insert_element(x_weights, weight, _INT(lane))
        return _sum_lanes(builder, builder.fmul(builder.load(sums), x_weights))

    whole = types.intp
    arguments = (heights, *[whole] * 4, types.float32, weights, *[whole] * 3)
    return types.float32(*arguments), generate
