"""Damage never becomes heights, and what is past a limit is refused."""

import os
import zipfile

import numpy as np
import pytest

from tests.support.downloads import (
    UTM,
    WAYS,
    find,
    load,
    own_cache,  # noqa: F401
    package,
    quarters,
    write_as,
    write_tar,
)
from tests.support.rasters import hills, write_zip
from tilepipe.errors import TilepipeError
from tilepipe.io import archives
from tilepipe.io.local import LocalStore

GROUND = quarters(hills(200, 200))


def fails(source, *words, **options):
    with pytest.raises(TilepipeError) as failure:
        load(source, **options)
    message = str(failure.value)
    assert all(word in message for word in words), message
    assert "/vsi" not in message
    assert "tilepipe-scratch" not in message


def cut(path, length):
    path.write_bytes(path.read_bytes()[:length])


@pytest.mark.parametrize("suffix", ["flt", "dat", "tif", "img", "asc", "nc", "bt", "sdat", "rst"])
@pytest.mark.parametrize("way", ["loose", "zip"])
def test_a_file_cut_short_fails_by_name(tmp_path, suffix, way):
    files = write_as(tmp_path / f"a.{suffix}", GROUND[:128, :128])
    whole = files[f"a.{suffix}"].stat().st_size
    for length in (whole - 12 if suffix != "img" else whole * 3 // 4, whole // 2):
        cut(files[f"a.{suffix}"], length)
        package(way, tmp_path / "in", "a", files)
        fails(tmp_path / "in", f"a.{suffix}")


@pytest.mark.parametrize("name", ["usgsdem/SainteHelens.dem", "dted/n43.dt0", "netcdf/etopo60.cdf"])
def test_a_real_file_cut_short_fails_by_name(tmp_path, data, name):
    (path := tmp_path / name.partition("/")[2]).write_bytes((data / name).read_bytes()[:-5000])
    fails({"path": path, "crs": 4326}, path.name)


@pytest.mark.parametrize("name", ["w001001.adf", "w001001x.adf"])
def test_an_arcgrid_with_a_file_short_or_lost(tmp_path, data, name):
    for file in (data / "arcgrid/elev_cm_clip2").iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    cut(tmp_path / name, 120)
    fails(tmp_path, str(tmp_path))
    (tmp_path / name).unlink()
    fails(tmp_path, name, "missing")


def test_xyz_cut_within_a_height(tmp_path):
    path = write_as(tmp_path / "a.xyz", GROUND[:9, :9])["a.xyz"]
    cut(path, path.read_bytes().index(b"\n", 999) - 1)
    fails({"path": path, "crs": UTM}, "a.xyz", "cut short")


def test_bytes_before_a_raw_grid_count_towards_its_length(tmp_path):
    files = write_as(tmp_path / "a.flt", GROUND)
    files["a.hdr"].write_text(files["a.hdr"].read_text() + "SKIPBYTES 8\n")
    fails(files["a.flt"], "a.flt", "160008")


@pytest.mark.parametrize("way", [way for way in WAYS if way not in ("loose", "tar")])
def test_a_flipped_bit_fails_by_name(tmp_path, way):
    package(way, tmp_path / "in", "a", write_as(tmp_path / "a.tif", GROUND))
    [archive] = (tmp_path / "in").iterdir()
    content = bytearray(archive.read_bytes())
    content[len(content) * 2 // 3] ^= 4
    archive.write_bytes(content)
    fails(tmp_path / "in", archive.name, "damaged")


@pytest.mark.parametrize("way", WAYS[1:])
def test_an_archive_cut_short_fails_by_name(tmp_path, way):
    package(way, tmp_path / "in", "a", write_as(tmp_path / "a.tif", GROUND))
    [archive] = (tmp_path / "in").iterdir()
    cut(archive, archive.stat().st_size * 2 // 3)
    fails(tmp_path / "in", archive.name, "cut short")


def test_a_tar_cut_between_its_members_loses_none_silently(tmp_path):
    archive = write_tar(tmp_path / "a.tar", {"a.txt": bytes(512), "b.tif": bytes(512)})
    cut(archive, 1024)
    fails(archive, "a.tar", "cut short")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [(" 7 ", " n/a ", ["line 7", "n/a"]), (" 7 ", " 7 7 ", ["13 values", "describes 12"])],
)
def test_a_garbled_ascii_grid(tmp_path, old, new, words):
    header = "ncols 4\nnrows 3\nxllcorner 0\nyllcorner 0\ncellsize 1\n"
    (tmp_path / "a.asc").write_text(header + "1 2 3 4\n5 6 7 8\n9 1 2 3\n".replace(old, new))
    fails({"path": tmp_path, "crs": UTM}, "a.asc", *words)


@pytest.mark.parametrize("name", ["b.tif", "b.asc", "b.nc", "N00E000.hgt", "b.zip", "b.tif.gz"])
@pytest.mark.parametrize("content", [b'{"message": "Forbidden"}', b""])
def test_an_error_page_among_the_tiles_is_refused(tmp_path, name, content):
    files = write_as(tmp_path / "in/a.tif", GROUND)
    (tmp_path / "in" / name).write_bytes(content)
    fails(tmp_path / "in", name)
    fails(write_zip(tmp_path / "a.zip", files | {name: content}), f"a.zip/{name}")


def test_a_tile_without_a_crs_is_refused_among_good_ones(tmp_path):
    write_as(tmp_path / "a.tif", np.zeros((9, 9), "float32"), crs=None)
    write_as(tmp_path / "b.tif", GROUND)
    fails(tmp_path, "a.tif", "no CRS", "crs:")


def test_a_file_that_cannot_be_read_is_not_passed_over(tmp_path, monkeypatch):
    write_as(tmp_path / "a.tif", GROUND)
    (tmp_path / "b.tif").symlink_to("unplugged/b.tif")
    fails(tmp_path, "b.tif")
    (tmp_path / "b.tif").unlink()
    (tmp_path / "b.txt").write_text("0 0 1")

    def deny(*_, **__):  # file modes do not stop root
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(LocalStore, "read", deny)
    fails(tmp_path, "b.txt", "Permission denied")


@pytest.mark.parametrize("name", ["a.tif", "a.flt", "a.asc", "a.tar", "a.zip"])
def test_a_source_that_changes_after_planning_fails(tmp_path, name):
    def write(heights):
        if name.endswith(("tar", "zip")):
            package(name[2:], tmp_path, "a", write_as(tmp_path / "a.tif", heights))
        else:
            write_as(tmp_path / name, heights)

    write(GROUND[:20])
    os.utime(tmp_path / name, (1e9, 1e9))
    fails(tmp_path / name, name, "has changed", meanwhile=lambda: write(GROUND[20:40]))


def test_archives_nested_too_deep(tmp_path):
    members = write_as(tmp_path / "a.tif", GROUND[:9])
    for depth in range(1, 6):
        members = {"a.zip": write_zip(tmp_path / f"{depth}.zip", members)}
    assert len(find(tmp_path / "4.zip").rasters) == 1
    fails(tmp_path / "5.zip", "5.zip", "more than 4 deep")


def test_too_many_members_at_all_depths(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_MEMBERS", 50)
    inner = write_zip(tmp_path / "in.zip", {f"{n}.xml": b"" for n in range(30)})
    fails(write_zip(tmp_path / "a.zip", {"1.zip": inner, "2.zip": inner}), "a.zip", "than 50 files")


@pytest.mark.parametrize(
    ("lie", "words"),
    [
        ({"file_size": 1 << 40}, "5,000 times"),
        ({"compress_size": 1 << 30}, "lists more than it holds"),  # members that share their bytes
        ({"file_size": 2000}, "not the 2000 bytes"),
        ({"compress_type": 14}, "Unzip it"),
        ({"flag_bits": 1}, "encrypted"),
    ],
)
def test_a_zip_that_is_not_what_it_should_be(tmp_path, lie, words):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.tif", bytes(1 << 20))
        for field, value in lie.items():
            setattr(archive.getinfo("a.tif"), field, value)
    fails(tmp_path / "a.zip", "a.zip", words)


def test_a_member_cannot_climb_out_of_scratch(tmp_path):
    dem = write_as(tmp_path / "a.tif", GROUND)["a.tif"]
    archive = write_zip(tmp_path / "a.zip", {f"{'../' * 9}{tmp_path}/out.tif": dem})
    np.testing.assert_array_equal(load(archive).heights, [GROUND])
    assert not (tmp_path / "out.tif").exists()
