"""`tilepipe serve`, from a real browser."""

import io
import json
import re
import shutil
import signal
import subprocess
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest
import rasterio
from PIL import Image

from tests.support.jobs import TILEPIPE, command, job, run
from tests.support.rasters import hills, north_up, write_raster
from tests.support.servers import running, wait_until
from tests.support.terrain import QUAD, browser_page, tile_bytes
from tests.support.tools import need
from tilepipe.cli.viewer.server import TerrainServer
from tilepipe.io.location import Location

SETTLED = "window.map?.loaded() && map.areTilesLoaded() && !map.isMoving()"
# For each pixel: what the page reads there, and the place that the map has under it.
POINT_AT_EACH = """async (pixels) => {
    const found = [];
    panel.hidden = true; // or the CPU would draw the page anew for each reading
    for (const [clientX, clientY] of pixels) {
        const moved = map.once("mousemove");
        await new Promise((done) => {
            const observer = new MutationObserver(() => done(observer.disconnect()));
            observer.observe(reading, {childList: true});
            const move = new MouseEvent("mousemove", {clientX, clientY, bubbles: true});
            map.getCanvas().dispatchEvent(move);
        });
        found.push([reading.textContent, (await moved).lngLat.toArray()]);
    }
    panel.hidden = false;
    return found;
}"""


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


@pytest.fixture(scope="module")
def browser():
    with browser_page(need(shutil.which("chromium"), "chromium")) as first:
        yield first.context.browser


@contextmanager
def viewing(browser, archive, view="", **device):
    """The window is small, because the CPU draws it."""
    requests, errors = [], []
    with (
        TerrainServer(Location.given(str(archive)), 0) as server,
        browser.new_page(viewport={"width": 320, "height": 320}, **device) as page,
    ):
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        page.set_default_timeout(120_000)
        page.on("request", note := lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(server.url + view)
        page.wait_for_function(SETTLED)
        page.remove_listener("request", note)
        yield page
        server.shutdown()
    assert not errors
    assert all(address.startswith((server.url, "blob:", "data:")) for address in requests)


def reading_with(text, page, action):
    """Point at the middle until the page says this. A map that is being drawn has no ground yet."""

    def point():
        action(160, 160)
        return text in (reading := page.text_content("#reading")) and reading

    return wait_until(point, 120)


def assert_reads(reading, cog, step):
    """It names a place, and the height that the COG has there. Voids are stored as 0."""
    latitude, longitude, height = map(
        float, re.fullmatch(r"(.+)°, (.+)°: (.+) m", reading).groups()
    )
    [[stored]] = cog.sample([QUAD.xy(longitude, latitude)], masked=True)
    assert height == pytest.approx(np.ma.filled(stored, 0), abs=step)
    return longitude, latitude


def write_hills(folder, name="a.pmtiles", overwrite=False, **output):
    source = write_raster(folder / "in.tif", hills(200, 200))
    outputs = [{"path": name, "tile_size": 256} | output, "a.tif"]
    run(folder, job(source, outputs, zoom=10), overwrite)
    return folder / name


@pytest.mark.slow
def test_the_pointer_has_the_outputs_height_at_every_zoom(tmp_path, data, browser):
    credit, summit = "SRTM <b>&</b> NASA", [1.4437, 42.5918]
    outputs = [{"path": "a.pmtiles", "attribution": credit}, "a.tif"]
    bounds = [*QUAD.xy(1.25, 42.45), *QUAD.xy(1.7, 42.8)]
    run(tmp_path, job(data / "srtm", outputs, zoom=11, bounds=bounds, resampling="cubic"))
    pixels = np.random.default_rng(0).integers(80, 260, (100, 2)).tolist()

    with (
        viewing(browser, tmp_path / "a.pmtiles", "#9/42.5918/1.4437/0/30") as page,
        rasterio.open(tmp_path / "a.tif") as cog,
    ):
        for zoom in 9, 11, 13:
            page.evaluate("([center, zoom]) => void map.jumpTo({center, zoom})", [summit, zoom])
            page.wait_for_function(SETTLED)
            for reading, under in page.evaluate(POINT_AT_EACH, pixels):
                assert assert_reads(reading, cog, 1 / 256) == pytest.approx(under, abs=1e-6)
        # Coma Pedrosa, the top of Andorra, is 2942 m. SRTM blunts it: its highest cell holds 2911.
        mesh = page.evaluate("(place) => map.queryTerrainElevation(place)", summit)
        assert mesh == pytest.approx(2911, abs=10)
        picture = Image.open(io.BytesIO(page.screenshot()))
        assert np.asarray(picture.convert("L"))[80:270, :270].std() > 20  # shaded, not blank
        assert credit in page.text_content(".maplibregl-ctrl-attrib-inner")


@pytest.mark.slow
def test_the_map_keeps_to_the_terrain_and_follows_a_new_archive(tmp_path, browser):
    archive, middle = write_hills(tmp_path, min_zoom=9), "map.queryTerrainElevation([10.08, 46.92])"
    with viewing(browser, archive, "#11/46.92/10.08") as page:
        assert page.text_content("#reading") == "Point for a height. Right-drag to tilt."
        page.get_by_text("Loading the terrain").wait_for(state="hidden")
        page.evaluate("void map.setZoom(0)")
        page.wait_for_function(SETTLED)
        wait_until(lambda: 400 < page.evaluate(middle) < 1600)

        write_hills(tmp_path, overwrite=True, min_zoom=9, encoding="mapbox", image="png")
        with rasterio.open(tmp_path / "a.tif") as cog:
            assert_reads(reading_with("°", page, page.mouse.move), cog, 0.1)
        page.wait_for_function(f"{SETTLED} && map.getSource('mesh')?.encoding === 'mapbox'")
        wait_until(lambda: 400 < page.evaluate(middle) < 1600)

        page.evaluate("void map.setCenter([20, 40])")
        reading_with("°: no data", page, page.mouse.move)
        archive.unlink()
        reading_with("no such file", page, page.mouse.move)


@pytest.mark.slow
def test_an_archive_centred_on_the_antimeridian_is_shown(tmp_path, browser):
    source = write_raster(tmp_path / "in.tif", hills(200, 200), north_up(179.9, -16, 0.001))
    run(tmp_path, job(source, {"path": "a.pmtiles", "tile_size": 256}, zoom=10))
    with viewing(browser, tmp_path / "a.pmtiles") as page:
        assert abs(page.evaluate("map.getCenter().lng")) == pytest.approx(180)
        page.get_by_text("Loading the terrain").wait_for(state="hidden", timeout=60_000)
        reading_with("°", page, page.mouse.move)


@pytest.mark.slow
def test_a_phone_is_tapped_and_keeps_its_buttons(tmp_path, browser):
    archive = write_hills(tmp_path, "a_long_name_" * 9 + ".pmtiles")
    with (
        viewing(browser, archive, "#11/46.92/10.08", is_mobile=True, has_touch=True) as page,
        rasterio.open(tmp_path / "a.tif") as cog,
    ):
        assert page.text_content("#reading") == "Tap for a height. Drag two fingers to tilt."
        page.touchscreen.tap(160, 160)
        assert_reads(page.get_by_text("°:").text_content(), cog, 1 / 256)
        panel = page.locator("#panel").bounding_box()
        assert panel["x"] + panel["width"] < page.get_by_label("Zoom in").bounding_box()["x"]
        assert panel["height"] < 80


def test_an_archive_on_s3_is_served_and_followed(tmp_path, bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.options["endpoint_url"])
    bucket.put("a.pmtiles", archive := write_hills(tmp_path))
    with rasterio.open(tmp_path / "a.tif") as cog:
        [[height]] = cog.sample([QUAD.xy(10.08, 46.92)])
    with serving(f"{bucket.url}/a.pmtiles") as url:
        for encoding, step in ("terrarium", 1 / 256), ("mapbox", 0.1):
            bucket.put("a.pmtiles", write_hills(tmp_path, overwrite=True, encoding=encoding))
            for (z, x, y), data in tile_bytes(archive).items():
                assert get(url, f"/tiles/{z}/{x}/{y}") == (200, data)
            for longitude in 10.08, -349.92:
                answer = json.loads(get(url, f"/height/{longitude}/46.92")[1])
                assert answer["height"] == pytest.approx(height, abs=step)
        for place in "0/0", "180/85.06", "-180/-85.06", "10/90", "10/-1000":
            assert json.loads(get(url, f"/height/{place}")[1])["height"] is None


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
        for path in ("/tiles/9/0/0", "/tiles/0/1/0", "/tiles/99/0/0", "/height/nan/0", "/in.tif"):
            assert get(url, path)[0] == 404
        assert get(url, "/tiles/0/0/0", Host="elsewhere.invalid")[0] == 403

        taken = command("serve", archive, "--port", urlsplit(url).port)
        assert taken.returncode == 2 and "--port: cannot listen" in taken.stderr

    (tmp_path / "short.pmtiles").write_bytes(archive.read_bytes()[:-9])
    faults = {"in.tif": "not a PMTiles", "none": "no such file", "short.pmtiles": "cut short"}
    for name, message in faults.items():
        result = command("serve", tmp_path / name)
        assert result.returncode == 2 and message in result.stderr
