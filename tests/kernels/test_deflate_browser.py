"""The device's DEFLATE, read back by a browser, as web maps read a COG's tiles."""

import base64
import shutil
from contextlib import nullcontext

import imagecodecs
import numpy as np
import pytest

from tests.support.rasters import hills
from tests.support.terrain import browser_page
from tests.support.tools import need
from tilepipe.core.grid import Window
from tilepipe.kernels.levels import Levels
from tilepipe.kernels.opencl.context import Context
from tilepipe.kernels.opencl.deflate import Deflater

SHAPE = 512, 512
NODATA = -9999

# It fails on a wrong checksum, on a stream cut short, and on bytes after the end.
INFLATE = """async (text) => {
    const packed = new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]);
    const inflated = packed.stream().pipeThrough(new DecompressionStream("deflate"));
    const reader = new FileReader();
    reader.readAsDataURL(await new Response(inflated).blob());
    await new Promise((resolve) => (reader.onloadend = resolve));
    return reader.result.split(",")[1];
}"""


def incompressible(random):
    """Noise once the predictor has been over it."""
    noise = random.integers(0, 256, 4 * 512**2, "u1").view("f4").reshape(SHAPE)
    return np.nan_to_num(imagecodecs.floatpred_decode(noise, axis=-1), nan=1)


TILES = {
    "constant": lambda random: np.full(SHAPE, 312.25, "f4"),
    "part void": lambda random: np.where(hills(*SHAPE) < 900, np.nan, hills(*SHAPE)),
    "terrain": lambda random: hills(*SHAPE),
    "random": lambda random: random.uniform(-400, 9000, SHAPE).astype("f4"),
    "incompressible": incompressible,
}


@pytest.fixture(scope="module")
def inflate():
    with browser_page(need(shutil.which("chromium"), "chromium")) as page:
        yield lambda data: base64.b64decode(page.evaluate(INFLATE, base64.b64encode(data).decode()))


@pytest.fixture(scope="module")
def deflater(opencl):
    return Deflater(Context(opencl.handle, nullcontext))


@pytest.mark.slow
@pytest.mark.parametrize("kind", TILES)
def test_a_browser_inflates_a_tile_to_the_predicted_bytes(deflater, inflate, kind):
    heights = TILES[kind](np.random.default_rng(0))
    [framed] = deflater.encode(Levels(heights, Window(0, 0, *SHAPE), 1), NODATA).tiles
    stored = np.where(np.isnan(heights), np.float32(NODATA), heights)
    predicted = imagecodecs.floatpred_encode(stored, axis=-1).tobytes()
    stream = framed[4:-4]  # without the size and the repeated end that frame a COG's tile
    assert inflate(stream) == predicted
