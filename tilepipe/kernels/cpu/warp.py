"""Resample on the CPU, with the same contract and the same arithmetic as opencl/warp.cl.

Both kernels first sum a whole row of pixels as if there were no voids, in loops that vectorise. NaN
propagates through those sums, and each pixel that comes out NaN is recomputed by `_sample`.

numba notices a change only in a cached kernel's own file, so these helpers stay together.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tilepipe.core import methods
from tilepipe.core.grid import Heights
from tilepipe.core.methods import Method
from tilepipe.kernels.cpu.jit import inlined, kernel
from tilepipe.kernels.cpu.simd import LANES, dot, patch_dot

F: TypeAlias = np.float32
Ints: TypeAlias = NDArray[np.int32]
Singles: TypeAlias = NDArray[np.float32]
Place: TypeAlias = tuple[int, F, F]  # origin in the window, offset from it, width
Row: TypeAlias = tuple[Ints, Singles, Singles, Singles]  # each [x | y, pixel]
Box: TypeAlias = tuple[int, int, int, int]  # left, top, right, bottom

# A bare Python float would promote whatever it meets to float64.
ZERO, HALF, ONE, TWO, NAN = F(0), F(0.5), F(1), F(2), F("nan")
TIE, MAX_WIDTH = F(methods.TIE), F(methods.MAX_WIDTH)
RADII = np.array(methods.RADII, F)
QUICK_TAPS = 4 * LANES  # taps a side; wider filters go to `_sample`, which is fast enough
NEAREST, BILINEAR, CUBIC, CUBICSPLINE, LANCZOS, AVERAGE, MIN, MAX = map(int, Method)


@inlined
def _floor(x: F) -> int:
    return np.int32(np.floor(x))  # type: ignore[return-value]


@inlined
def _clamp(x: F, low: F, high: F) -> F:
    return low if x < low else high if x > high else x


@inlined
def _height_at(source: Heights, x: int, y: int) -> F:
    if 0 <= x < source.shape[1] and 0 <= y < source.shape[0]:
        return F(source[y, x])
    return NAN


@inlined
def _lanczos(t: F) -> F:
    """Return sinc(t) sinc(t / 3) to within 2e-6, as its roots times a fitted polynomial."""
    s = t * t
    rest = F(0.000418278774) + s * (F(-1.8741043e-5) + s * F(4.12440875e-7))
    rest = ONE + s * (F(-0.355464988) + s * (F(0.0588715217) + s * (F(-0.00603713763) + s * rest)))
    return (ONE - s) * (F(4) - s) * (F(9) - s) * (F(9) - s) * rest * F(1 / 324)


@inlined
def _weight(method: int, distance: F, radius: F) -> F:
    t = _clamp(abs(distance), ZERO, radius)
    near, far = _clamp(ONE - t, ZERO, ONE), TWO - t
    if method == BILINEAR:
        return near
    if method == CUBIC:
        return (F(1.5) * t - F(2.5)) * t * t + ONE if t < ONE else (HALF - HALF * t) * far * far
    if method == CUBICSPLINE:
        return (far * far * far - F(4) * near * near * near) * F(1 / 6)
    return _lanczos(t)


@inlined
def _taps(offset: F, width: F, radius: F) -> tuple[int, int]:
    """Return a filter's first and last tap, relative to the origin."""
    centre = offset - HALF + TIE
    return _floor(centre - radius * width) + 1, _floor(centre + radius * width)


@inlined
def _box_taps(offset: F, width: F) -> tuple[int, int]:
    """Return the first and the last pixel under a box, relative to the origin."""
    first = _floor(offset - HALF * width + TIE)
    return first, max(first, -_floor(TIE - (offset + HALF * width)) - 1)


@inlined
def _overlap(offset: F, width: F, i: int) -> F:
    low, high = offset - HALF * width, offset + HALF * width
    return _clamp(_clamp(high, F(i), F(i + 1)) - _clamp(low, F(i), F(i + 1)), F(1e-9), ONE)


@kernel
def _sample_box(source: Heights, method: int, x: Place, y: Place) -> F:
    left, right = _box_taps(x[1], x[2])
    top, bottom = _box_taps(y[1], y[2])
    chosen, total, weight = NAN, ZERO, ZERO
    for j in range(max(top, -y[0]), min(bottom + 1, source.shape[0] - y[0])):
        row_total, row_weight = ZERO, ZERO
        for i in range(max(left, -x[0]), min(right + 1, source.shape[1] - x[0])):
            z = source[y[0] + j, x[0] + i]
            if np.isnan(z):
                continue
            if np.isnan(chosen) or (method == MIN and z < chosen) or (method == MAX and z > chosen):
                chosen = z
            w = _overlap(x[1], x[2], i)
            row_total += w * (z - chosen)
            row_weight += w
        w = _overlap(y[1], y[2], j)
        total += w * row_total
        weight += w * row_weight
    return chosen + total / weight if method == AVERAGE else chosen


@kernel
def _plain_bilinear(source: Heights, x: Place, y: Place, home: F) -> F:
    """Return the 2 × 2 bilinear value, which replaces cubic or lanczos beside voids."""
    left, top = _floor(x[1] - HALF), _floor(y[1] - HALF)
    total, weight = ZERO, ZERO
    for j in range(top, top + 2):
        for i in range(left, left + 2):
            z = _height_at(source, x[0] + i, y[0] + j)
            w = (ONE - abs(F(i) + HALF - x[1])) * (ONE - abs(F(j) + HALF - y[1]))
            if not np.isnan(z):
                total += w * (z - home)
                weight += w
    return home + total / weight


@kernel
def _sample_filter(
    source: Heights, method: int, x: Place, y: Place, home: F, x_weights: Singles
) -> F:
    radius = RADII[method]
    left, right = _taps(x[1], x[2], radius)
    top, bottom = _taps(y[1], y[2], radius)
    x_step, y_step = ONE / x[2], ONE / y[2]
    first, last = max(left, -x[0]), min(right, source.shape[1] - 1 - x[0])
    any_void = first != left or last != right

    whole_x, whole_y = ZERO, ZERO
    for i in range(left, right + 1):
        w = _weight(method, (F(i) + HALF - x[1]) * x_step, radius)
        whole_x += w
        if first <= i <= last:
            x_weights[i - first] = w

    # Summing differences from home keeps float32 exact on flat ground.
    total, weight, lowest, highest = ZERO, ZERO, home, home
    for j in range(top, bottom + 1):
        w = _weight(method, (F(j) + HALF - y[1]) * y_step, radius)
        whole_y += w
        if not 0 <= y[0] + j < source.shape[0]:
            any_void = True
            continue
        row_total, row_weight = ZERO, ZERO
        for i in range(last - first + 1):
            z = source[y[0] + j, x[0] + first + i]
            if np.isnan(z):
                any_void = True
                continue
            row_total += x_weights[i] * (z - home)
            row_weight += x_weights[i]
            lowest = z if z < lowest else lowest
            highest = z if z > highest else highest
        total += w * row_total
        weight += w * row_weight

    height = home + total / weight
    if not any_void or method in (BILINEAR, CUBICSPLINE):
        return height
    unwidened_cubic = method == CUBIC and x[2] == ONE and y[2] == ONE
    if unwidened_cubic or weight < F(0.25) * whole_x * whole_y:
        return _plain_bilinear(source, x, y, home)
    return _clamp(height, lowest, highest)


@inlined
def _sample(
    source: Heights, method: int, seam_offset: F, x: Place, y: Place, scratch: Singles
) -> F:
    """Resample one pixel, handling voids and edges. `scratch` is as long as a source row."""
    if method >= AVERAGE:
        return _sample_box(source, method, x, y)
    home = _height_at(source, x[0] + _floor(x[1] + TIE), y[0] + _floor(y[1] + TIE))
    if np.isnan(home):
        column, row = _floor(x[1] + seam_offset), _floor(y[1] + seam_offset)
        home = _height_at(source, x[0] + column, y[0] + row)
    if np.isnan(home):
        return NAN
    if method == NEAREST:
        return home
    return _sample_filter(source, method, x, y, home, scratch)


@inlined
def _filter_width(scale: F) -> F:
    """Return the filter width for a scale, snapping smoothly to a nearby whole number."""
    whole = F(np.rint(scale))
    rest = scale - whole
    return _clamp(whole + rest * _clamp(F(20) * abs(rest) - ONE, ZERO, ONE), ONE, MAX_WIDTH)


@kernel
def _trace_row(
    origins: Ints, terms: Singles, shift: int, v: F, corner: int, axis: int, row: Row
) -> None:
    """Fill one axis of `row` with source positions, and their derivatives across and down."""
    origin, offset, across, down = row[0][axis], row[1][axis], row[2][axis], row[3][axis]
    size = 1 << shift
    for cell in range(origins.shape[0]):
        a, b = terms[cell, axis, 0], terms[cell, axis, 1]
        c, d = terms[cell, axis, 2], terms[cell, axis, 3]
        start, slope, base = cell * size, b + d * v, origins[cell, axis] - corner
        for i in range(size):
            u, at = F(i) + HALF, np.uintp(start + i)
            position = a + c * v + slope * u
            origin[at] = base + _floor(position)
            offset[at] = position - np.floor(position)
            across[at] = slope
            down[at] = c + d * u


@kernel
def _widths(method: int, across: Singles, down: Singles, widths: Singles) -> None:
    for i in range(widths.shape[1]):
        if method >= AVERAGE:
            widths[0, i] = abs(across[0, i]) + abs(down[0, i])
            widths[1, i] = abs(across[1, i]) + abs(down[1, i])
            continue
        x_scale = np.sqrt(across[0, i] * across[0, i] + down[0, i] * down[0, i])
        y_scale = np.sqrt(across[1, i] * across[1, i] + down[1, i] * down[1, i])
        share = ONE
        if method in (BILINEAR, CUBIC):
            share = _clamp(F(20) * (max(x_scale, y_scale) - F(1.9)), ZERO, ONE)
        widths[0, i] = ONE + (_filter_width(x_scale) - ONE) * share
        widths[1, i] = ONE + (_filter_width(y_scale) - ONE) * share


@kernel
def _row_weights(
    method: int, offset: Singles, width: Singles, first: Ints, count: Ints, weights: Singles
) -> None:
    """Fill `first`, `count` and `weights` with each pixel's filter along one axis.

    `weights` is [tap, pixel], and sums to 1 for each pixel. Taps that do not fit in it are left
    out.
    """
    radius, pixels = RADII[method], offset.size
    for i in range(pixels):
        first[i], last = _taps(offset[i], width[i], radius)
        count[i] = last - first[i] + 1
    nearest, step = first.astype(F) + HALF - offset, ONE / width
    taps, sums = min(count.max(), weights.shape[0]), np.zeros(pixels, F)
    for tap in range(taps):
        into = weights[tap]
        if method == LANCZOS:  # on its own, so that its long formula vectorises without branches
            for i in range(pixels):
                into[i] = _weight(LANCZOS, (nearest[i] + F(tap)) * step[i], radius)
        else:
            for i in range(pixels):
                into[i] = _weight(min(method, CUBICSPLINE), (nearest[i] + F(tap)) * step[i], radius)
        for i in range(pixels):
            sums[i] += into[i] if tap < count[i] else ZERO
    sums = ONE / sums
    for tap in range(taps):
        into = weights[tap]
        for i in range(pixels):
            into[i] *= sums[i]


@kernel
def warp_mesh(
    source: Heights,
    window: Box,
    method: int,
    seam_offset: F,
    shift: int,
    origins: Ints,
    terms: Singles,
    block: Box,
    part: Box,
    out: Heights,
) -> None:
    """Resample `part` of `block` into `out`, at the positions of an `interface.Mesh`."""
    pixels, stride = origins.shape[1] << shift, source.shape[1]
    whole, real = np.empty((3, 2, pixels), np.int32), np.empty((4, 2, pixels), F)
    origin, first, count = whole[0], whole[1], whole[2]
    offset, across, down, width = real[0], real[1], real[2], real[3]
    weights = np.zeros((2, QUICK_TAPS, pixels), F)
    scratch = np.empty(source.shape[1], F)
    filters = NEAREST < method < AVERAGE

    for out_row in range(part[1], part[3]):
        j = out_row - block[1]
        cells, v = j >> shift, F(j & ((1 << shift) - 1)) + HALF
        for axis in range(2):
            row = (origin, offset, across, down)
            _trace_row(origins[cells], terms[cells], shift, v, window[axis], axis, row)
        _widths(method, across, down, width)
        for axis in range(2 * filters):
            _row_weights(method, offset[axis], width[axis], first[axis], count[axis], weights[axis])

        heights = out[out_row, part[0] : part[2]]
        skipped = part[0] - block[0]
        heights[:] = NAN
        for pixel in range(heights.size * filters):
            i = skipped + pixel
            left, top = origin[0, i] + first[0, i], origin[1, i] + first[1, i]
            columns, rows = count[0, i], count[1, i]
            if (
                max(columns, rows) <= QUICK_TAPS
                and 0 <= left <= source.shape[1] - columns
                and 0 <= top <= source.shape[0] - rows
            ):
                base = source[np.uintp(top + (rows >> 1)), np.uintp(left + (columns >> 1))]
                start, total = top * stride + left, ZERO
                for tap in range(0, columns, LANES):
                    x_at, y_at = tap * pixels + i, QUICK_TAPS * pixels + i
                    total += patch_dot(
                        source, start + tap, stride, columns - tap, rows, base,
                        weights, x_at, y_at, pixels,
                    )  # fmt: skip
                heights[pixel] = base + total
        for pixel in range(heights.size):
            if np.isnan(heights[pixel]):
                i = skipped + pixel
                x = (origin[0, i], offset[0, i], width[0, i])
                y = (origin[1, i], offset[1, i], width[1, i])
                heights[pixel] = _sample(source, method, seam_offset, x, y, scratch)


@kernel
def _sum_rows(rows: Heights, left: int, weights: Singles, sums: Singles) -> None:
    """Fill `sums` with the weighted sum of `rows`, from column `left` on."""
    base = rows[(rows.shape[0] - 1) // 2, left : left + sums.size]
    sums[:] = ZERO
    for j in range(rows.shape[0]):
        row, weight = rows[j, left : left + sums.size], weights[j]
        for i in range(sums.size):
            sums[i] += weight * (row[i] - base[i])
    for i in range(sums.size):
        sums[i] += base[i]


@kernel
def warp_axes(
    source: Heights,
    window: Box,
    method: int,
    seam_offset: F,
    columns: tuple[Ints, Singles, Singles],
    rows: tuple[Ints, Singles, Singles],
    block: Box,
    part: Box,
    out: Heights,
) -> None:
    """Resample `part` of `block` into `out`, at the positions of an `interface.Axes`."""
    wanted = slice(part[0] - block[0], part[2] - block[0])
    x_taps, x_places, x_weights = columns[0][wanted], columns[1][wanted], columns[2][wanted]
    y_taps, y_places, y_weights = rows
    first, count = x_taps[:, 1] - window[0], x_taps[:, 2].copy()
    left = max(first.min(), 0)
    sums = np.empty(max(min((first + count).max(), source.shape[1]) - left, 0), F)
    first -= left
    scratch = np.empty(source.shape[1], F)

    for out_row in range(part[1], part[3]):
        j = out_row - block[1]
        heights = out[out_row, part[0] : part[2]]
        heights[:] = NAN
        top, bottom = y_taps[j, 1] - window[1], y_taps[j, 1] + y_taps[j, 2] - window[1]
        if x_weights.shape[1] and top >= 0 and bottom <= source.shape[0]:
            _sum_rows(source[top:bottom], left, y_weights[j], sums)
            for i in range(heights.size):
                if 0 <= first[i] <= sums.size - count[i]:
                    base, total = sums[np.uintp(first[i] + (count[i] - 1 >> 1))], ZERO
                    for tap in range(0, count[i], LANES):
                        at = i * x_weights.shape[1] + tap
                        total += dot(sums, first[i] + tap, count[i] - tap, base, x_weights, at)
                    heights[i] = base + total
        y = (y_taps[j, 0] - window[1], y_places[j, 0], y_places[j, 1])
        for i in range(heights.size):
            if np.isnan(heights[i]):
                x = (x_taps[i, 0] - window[0], x_places[i, 0], x_places[i, 1])
                heights[i] = _sample(source, method, seam_offset, x, y, scratch)
