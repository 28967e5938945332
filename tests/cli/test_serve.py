"""`tilepipe serve`, from a real browser."""

import io
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

from tests.support.jobs import TILEPIPE, command, job, run
from tests.support.rasters import hills, write_raster
from tests.support.servers import running
from tests.support.terrain import browser_page, tile_bytes
from tests.support.tools import need

SETTLED = "window.map?.loaded() && map.areTilesLoaded() && !map.isMoving()"


@contextmanager
def serving(archive):
    with running(*TILEPIPE, "serve", archive, stdout=subprocess.PIPE, text=True) as process:
        yield re.search(r"http://127\.0\.0\.1:\d+/", process.stdout.readline())[0]
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0


def get(url, path, **headers):
    connection = HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", path, headers=headers)
    with connection.getresponse() as reply:
        return reply.status, reply.read()


@pytest.fixture
def page():
    with browser_page(need(shutil.which("chromium"), "chromium")) as page:
        yield page


@pytest.mark.slow
def test_a_browser_shows_the_pyrenees_with_the_right_summit(tmp_path, data, page):
    credit = "SRTM <b>&</b> NASA"
    output = {"path": "terrain.pmtiles", "attribution": credit}
    run(tmp_path, job(data / "srtm", output, zoom=11, resampling="cubic"))
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)

    with serving(tmp_path / "terrain.pmtiles") as url:
        page.goto(f"{url}#12/42.5918/1.4437/0/55")
        page.wait_for_function(SETTLED)
        # Coma Pedrosa, the top of Andorra, is 2942 m. SRTM blunts it: its highest cell holds 2911.
        summit = page.evaluate("map.queryTerrainElevation([1.4437, 42.5918])")
        assert summit == pytest.approx(2911, abs=10)
        picture = Image.open(io.BytesIO(page.screenshot(path=tmp_path / "terrain.png")))

    assert np.asarray(picture.convert("L"))[100:400, 100:600].std() > 20  # shaded, not blank
    assert credit in page.text_content(".maplibregl-ctrl-attrib-inner")
    assert not errors
    assert all(address.startswith((url, "blob:", "data:")) for address in requests)


def test_the_server_gives_the_current_tiles_and_nothing_else(tmp_path):
    source, archive = write_raster(tmp_path / "in.tif", hills(50, 50)), tmp_path / "a.pmtiles"
    run(tmp_path, job(source, archive, zoom=9))
    with serving(archive) as url:
        assert b'"encoding": "terrarium"' in get(url, "/terrain.json")[1]
        output = {"path": archive, "encoding": "mapbox", "image": "png"}
        run(tmp_path, job(source, output, zoom=9), overwrite=True)
        assert b'"encoding": "mapbox"' in get(url, "/terrain.json")[1]
        for (z, x, y), data in tile_bytes(archive).items():
            assert get(url, f"/tiles/{z}/{x}/{y}") == (200, data)
        for path in ("/tiles/9/0/0", "/tiles/0/1/0", "/tiles/99/0/0", "/in.tif"):
            assert get(url, path)[0] == 404
        assert get(url, "/tiles/0/0/0", Host="elsewhere.invalid")[0] == 403

        taken = command("serve", archive, "--port", urlsplit(url).port)
        assert taken.returncode == 2 and "--port: cannot listen" in taken.stderr

    (tmp_path / "short.pmtiles").write_bytes(archive.read_bytes()[:-9])
    faults = {"in.tif": "not a PMTiles", "none": "no such file", "short.pmtiles": "cut short"}
    for name, message in faults.items():
        result = command("serve", tmp_path / name)
        assert result.returncode == 2 and message in result.stderr
