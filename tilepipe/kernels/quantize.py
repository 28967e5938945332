"""Turn float32 heights into the values that an output stores, and back."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilepipe.core.grid import Heights
from tilepipe.core.output_spec import OutputSpec
from tilepipe.kernels.cpu import native
from tilepipe.kernels.pixels import HALVINGS, height_stats

_NODATA_CLEARANCE = 7e-7  # relative; GDAL reads floats within about 5e-7 of nodata as nodata


def nodata_band(nodata: float) -> tuple[np.float32, np.float32] | None:
    """Return the limits between which a float could be read as `nodata`.

    Return None if `nodata` is NaN, or so large that no height comes near it.
    """
    if not abs(nodata) < 1e30:
        return None
    gap = max(abs(nodata) * _NODATA_CLEARANCE, 1e-30)
    return np.float32(nodata - gap), np.float32(nodata + gap)


def avoid_nodata(nodata: float, heights: Heights) -> Heights:
    """Lower, in place, any heights that could be read as `nodata`, and return the array."""
    if limits := nodata_band(nodata):
        heights[(heights > limits[0]) & (heights < limits[1])] = limits[0]
    return heights


def _round_to_integers(
    spec: OutputSpec, heights: Heights, scale: float = 1, offset: float = 0
) -> None:
    """Scale and round in place, to whole numbers that the type holds and that are not nodata."""
    assert heights.dtype == np.float32, "the kernel is given only an address"
    assert heights[:1].flags.c_contiguous, "the kernel takes whole rows"
    place, limits = (heights.ctypes.data, heights.strides[0], *heights.shape), np.iinfo(spec.dtype)
    native.load("common")["round_whole"](*place, scale, offset, limits.min, limits.max, spec.nodata)


def from_stored(stored: NDArray[Any], spec: OutputSpec) -> Heights:
    """Convert stored values to float32 heights, with NaN for nodata."""
    heights = stored.astype(np.float32)
    heights[stored == stored.dtype.type(spec.nodata)] = np.nan
    return heights


def count_clamped(spec: OutputSpec, heights: Heights) -> int:
    """Return how many heights round to a number that the output's type cannot hold."""
    if spec.dtype == "float32":
        return 0
    limits = np.iinfo(spec.dtype)
    low, high = np.array([limits.min - 0.5, limits.max + 0.5]) * spec.scale + spec.offset
    _, lowest, highest = height_stats(heights)
    if lowest >= low and highest < high:
        return 0
    return int(np.count_nonzero((heights < low) | (heights >= high)))


def clamp_warnings(
    spec: OutputSpec, clamped: int, valid: int, key: str = "target.dtype"
) -> list[str]:
    """Return the warning that so many of the valid heights are clamped, unless none is."""
    if not clamped:
        return []
    limits = np.iinfo(spec.dtype)
    low, high = (end * spec.scale + spec.offset for end in (limits.min, limits.max))
    other = "another `scale` or `offset`, or " * spec.is_scaled
    what, check = "heights", ", or check the sources' `nodata:` and `units:`"
    if spec.product.kernel:
        what, check = "pixels", ""
    return [
        f"{key}: {spec.dtype} holds only {low:.10g} to {high:.10g}, so {clamped:,} of "
        f"{valid:,} {what} ({100 * clamped / valid:.3g}%) are clamped. Choose {other}a wider "
        f"type, such as float32{check}."
    ]


def pack(spec: OutputSpec, heights: Heights) -> Heights:
    """Change heights, in place, to the numbers that will be stored. Voids stay NaN.

    From here on, an output's pixels are in those numbers, and not in the heights' unit.
    """
    if not spec.is_scaled:
        return quantize(spec, heights)
    if spec.dtype == "float32":
        heights[:] = np.subtract(heights, spec.offset, dtype=np.float64) / spec.scale
        return quantize(spec, heights)
    _round_to_integers(spec, heights, spec.scale, spec.offset)
    return heights


def unpack(spec: OutputSpec, stored: Heights) -> Heights:
    """Return the heights that stored numbers stand for."""
    return np.asarray(stored * np.float64(spec.scale) + spec.offset, np.float32)


def halve_stored(spec: OutputSpec, stored: Heights) -> Heights:
    """Return the next overview of an output's stored numbers, by its product's rule."""
    halve = HALVINGS[spec.product.overviews]
    is_angle = spec.is_scaled and spec.product.overviews == "direction"
    return pack(spec, halve(unpack(spec, stored))) if is_angle else halve(stored)


def snap(spec: OutputSpec, quantized: Heights) -> Heights:
    """Return stored numbers rounded to multiples of `lossy_step`, which LERC then keeps exactly.

    Doing it twice changes nothing, so an update can encode a tile's other pixels again.
    """
    if not (step := np.float32(spec.lossy_step)):
        return quantized
    with np.errstate(over="ignore"):
        snapped: Heights = np.rint(quantized / step) * step + np.float32(0)  # which turns -0 into 0
    # A number that would pass the type's end, or be read as a void, goes only half as far.
    limits = np.finfo(np.float32) if spec.dtype == "float32" else np.iinfo(spec.dtype)
    low, high = nodata_band(spec.nodata) or (spec.nodata, spec.nodata)
    is_lost = (snapped < limits.min) | (snapped > limits.max) | (snapped >= low) & (snapped <= high)
    if is_lost.any():
        given, lost = quantized[is_lost], snapped[is_lost]
        near = lost + np.copysign(step / 2, given - lost)
        is_safe = np.isfinite(near) & ((near < low) | (near > high))
        snapped[is_lost] = np.where(is_safe, near, given)
    return snapped


def quantize(spec: OutputSpec, heights: Heights) -> Heights:
    """Round, in place, to numbers that the output's type can store. Voids stay NaN."""
    if spec.dtype == "float32":
        return avoid_nodata(spec.nodata, heights)
    _round_to_integers(spec, heights)
    return heights


def to_stored(spec: OutputSpec, quantized: Heights) -> NDArray[Any]:
    """Convert quantized heights to the stored type, with nodata for voids."""
    if spec.dtype == "float32" and math.isnan(spec.nodata):
        return quantized
    if spec.dtype != "int32" and not np.isnan(quantized.min()):
        return quantized.astype(spec.dtype, copy=False)
    voids = np.isnan(quantized)
    if spec.dtype == "int32":  # float32 cannot tell this type's large numbers from their neighbours
        limits = np.iinfo(spec.dtype)
        wide = np.clip(quantized.astype(np.float64), limits.min, limits.max)
        wide[wide == spec.nodata] += 1 if spec.nodata == limits.min else -1
        return np.where(voids, spec.nodata, wide).astype(spec.dtype)
    return np.where(voids, np.float32(spec.nodata), quantized).astype(spec.dtype, copy=False)
