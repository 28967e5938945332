"""Bad jobs get a clear message, and leave nothing behind."""

import pytest

from tests.support.jobs import command, job, run, write_config
from tests.support.rasters import hills, write_raster, write_zip
from tests.support.servers import free_port
from tilepipe.errors import Refused, TilepipeError


@pytest.fixture
def folder(tmp_path):
    good = write_raster(tmp_path / "good.tif", hills(300, 300))
    write_raster(tmp_path / "nowhere.tif", hills(30, 30), crs=None)
    (tmp_path / "error.tif").write_text('{"message": "Forbidden"}')
    whole = write_zip(tmp_path / "whole.zip", {"a.tif": good}).read_bytes()
    (tmp_path / "short.zip").write_bytes(whole[: len(whole) // 2])
    write_zip(tmp_path / "papers.zip", {"readme.txt": b"hello"})
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/keep.jpg").write_text("precious")
    return tmp_path


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (job("absent.tif"), ["absent.tif", "no such file", "Check the path"]),
        (job("*.hgt"), ["*.hgt", "no file matches"]),
        (job(["good.tif", "error.tif"]), ["error.tif", "cannot open it as a raster"]),
        (job("short.zip"), ["short.zip", "cut short", "download"]),
        (job("papers.zip"), ["papers.zip", "no raster", "readme.txt"]),
        (job({"path": "whole.zip", "member": "*.flt"}), ["whole.zip", "*.flt", "a.tif"]),
        (job(["nowhere.tif", "good.tif"]), ["nowhere.tif", "no CRS", "crs: EPSG"]),
        (job("good.tif", bounds=[10, 46, 11, 47]), ["target.bounds", "miss every", "1113194"]),
        (job("good.tif", resolution=0.0001), ["target.resolution", "degrees", "metre"]),
        (job("good.tif", crs=5773), ["target.crs", "Vertical"]),
        (job("good.tif", crs=4326, resolution=360), ["target.resolution", "half the globe"]),
        (job("good.tif", "good.tif/out.tif"), ["good.tif/out.tif", "cannot be written"]),
        (job("good.tif", "/proc/out.zarr"), ["/proc/out.zarr", "cannot be written"]),
        (job("good.tif", "good.tif"), ["good.tif", "would replace the source"]),
        (job("good.tif", {"path": "photos", "format": "zarr"}), ["photos", "not a Zarr store"]),
        (job("good.tif", run={"memory_limit": "100MB"}), ["run.memory_limit", "need"]),
        (job("good.tif", run={"scratch": "good.tif/x"}), ["run.scratch", "good.tif/x"]),
    ],
)
def test_refused_before_it_starts(folder, config, words):
    before = contents(folder)
    with pytest.raises(Refused) as refusal:
        run(folder, config, overwrite=True)
    for word in words:
        assert word in str(refusal.value)
    assert contents(folder) == before


def test_a_scheduler_that_is_not_there(folder, monkeypatch):
    monkeypatch.setattr("tilepipe.cluster.connect._CONNECT_SECONDS", 0.5)
    address = f"tcp://127.0.0.1:{free_port()}"
    with pytest.raises(Refused, match=f"run.scheduler: cannot reach {address}"):
        run(folder, job("good.tif", run={"scheduler": address}))


def test_a_missing_bucket(folder, bucket):
    output = bucket.entry("out.tif") | {"path": "s3://no-such-bucket/out.tif"}
    with pytest.raises(Refused, match=r"(?s)no-such-bucket/out.tif.*cannot be written.*bucket"):
        run(folder, job("good.tif", output))


def test_a_refusal_exits_with_2_and_no_traceback(folder):
    done = command("run", write_config(folder, job("absent.tif")))
    assert done.returncode == 2
    assert done.stderr.startswith(f"Error: {folder}/absent.tif: ")
    assert done.stderr.count("\n") == 1


@pytest.mark.slow
def test_a_failure_on_the_way_exits_with_1_and_leaves_no_output(folder):
    damaged = bytearray((folder / "whole.zip").read_bytes())
    damaged[len(damaged) * 3 // 4] ^= 1
    (folder / "flipped.zip").write_bytes(damaged)
    config = write_config(folder, job("flipped.zip", ["out.tif", "out.zarr"]))
    before = contents(folder)
    done = command("run", config)
    assert done.returncode == TilepipeError.exit_code == 1
    assert done.stderr.startswith(f"Error: {folder}/flipped.zip/a.tif: ")
    assert done.stderr.count("\n") == 1
    assert contents(folder) == before
