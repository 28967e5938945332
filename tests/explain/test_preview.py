"""`tilepipe preview`: what it reads of each kind of output, and what it draws."""

import numpy as np
import pytest
from PIL import Image

from tests.support.jobs import command, job, run
from tests.support.rasters import assert_same_bits, hills, north_up, read_tiff, write_raster
from tests.support.web import s3_proxy
from tilepipe.cli.commands.preview import preview
from tilepipe.errors import Refused
from tilepipe.explain.relief import read_thumbnail
from tilepipe.io.location import Location

NAMES = "dem.tif", "dem.zarr", "sheets.tif"


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    folder, heights = tmp_path_factory.mktemp("preview"), hills(600, 1200)
    heights[:150, :300] = np.nan
    source = write_raster(folder / "in.tif", heights)
    listed = ["dem.tif", "dem.zarr", {"path": "sheets.tif", "sheet_size": 1024}]
    run(folder, job(source, listed, crs=4326, dtype="int16"))
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_it_reads_an_overview(outputs, name):
    seen = read_thumbnail(Location(str(outputs / name)), 500)
    assert_same_bits(seen.heights, read_tiff(outputs / "dem.tif", level=1))


@pytest.mark.slow
def test_s3_gives_the_picture_that_the_disk_does(tmp_path, outputs, bucket):
    for file in filter(lambda path: path.is_file(), outputs.rglob("*")):
        bucket.put(str(file.relative_to(outputs)), file)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", bucket.options["endpoint_url"])
        for name in NAMES:
            ended = command("preview", f"{bucket.url}/{name}", "--size", 300, cwd=tmp_path)
            assert ended.returncode == 0, ended.stderr
            preview(str(outputs / name), tmp_path / "local.png", 300)
            remote = tmp_path / f"{name.partition('.')[0]}.preview.png"
            assert remote.read_bytes() == (tmp_path / "local.png").read_bytes()


def drawn(folder, heights):
    """The 600 pixels a side between the margins."""
    source = write_raster(folder / "a.tif", heights, north_up(0, 0, 30), crs="EPSG:3857")
    preview(str(source), side=600)
    return np.asarray(Image.open(folder / "a.preview.png")).astype(int)[58:658, 16:616]


def test_light_comes_from_the_north_west_and_voids_are_grey(tmp_path):
    rows, cols = np.mgrid[:200, :200] - 99.5
    cone = (2000 - 10 * np.hypot(rows, cols)).astype("float32")
    cone[:20, -20:] = np.nan
    picture = drawn(tmp_path, cone)
    assert picture[200, 200].sum() > 1.5 * picture[400, 400].sum()
    assert np.ptp(picture[:55, -55:], axis=-1).max() < 10
    assert np.ptp(picture[:55, :55], axis=-1).min() > 30


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("height", [np.nan, 0, -40])
def test_void_and_level_ground_can_be_drawn(tmp_path, height):
    colours = np.unique(drawn(tmp_path, np.full((9, 9), height, "float32")).reshape(-1, 3), axis=0)
    assert len(colours) == (2 if np.isnan(height) else 1)


@pytest.mark.parametrize(
    ("output", "picture", "message"),
    [
        ("gone.tif", "a.png", "no GeoTIFF or Zarr store is there"),
        ("text.tif", "a.png", "cannot read it as a GeoTIFF"),
        ("other.zarr", "a.png", "not one of tilepipe's"),
        ("sound.tif", "sound.tif", "End its name in .png"),
    ],
)
def test_mistakes_are_refused(tmp_path, output, picture, message):
    before = write_raster(tmp_path / "sound.tif", hills(9, 9)).read_bytes()
    (tmp_path / "text.tif").write_text("Not found")
    (tmp_path / "other.zarr").mkdir()
    (tmp_path / "other.zarr/zarr.json").write_text("{}")
    with pytest.raises(Refused, match=message):
        preview(str(tmp_path / output), tmp_path / picture)
    assert (tmp_path / "sound.tif").read_bytes() == before


def test_a_cog_is_drawn_from_a_bucket_that_denies_what_it_lacks(tmp_path, bucket, s3_endpoint):
    bucket.put("a.tif", write_raster(tmp_path / "a.tif", hills(40, 50)))
    with s3_proxy(s3_endpoint, lambda request: not request.path.endswith("/a.tif")) as proxy:
        file = Location.of(f"{bucket.url}/a.tif", {"endpoint_url": proxy.url})
        assert_same_bits(read_thumbnail(file, 100).heights, hills(40, 50))
