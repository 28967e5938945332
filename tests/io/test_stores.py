"""A location behaves alike on disk, on S3 and on the web."""

import os

import pytest

from tests.support.web import site
from tilepipe.errors import TilepipeError
from tilepipe.io.entries import File
from tilepipe.io.location import Location

CONTENT = bytes(range(256)) * 40


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    if request.param == "disk":
        return Location.of(str(tmp_path / "d"))
    bucket = request.getfixturevalue("bucket")
    return Location.of(f"{bucket.url}/d", bucket.options)


def put(folder, *names):
    for name in names:
        (folder / name).parent.make_folder()
        (folder / name).write(CONTENT[:100], CONTENT[100:])


def assert_reads_by_range(file):
    stat = file.stat()
    assert (stat.size, stat.has_ranges) == (len(CONTENT), True)
    assert file.read() == CONTENT
    assert file.read(700, 900, stat.version) == CONTENT[700:900]
    assert file.read(10_000) == CONTENT[10_000:]


def test_what_is_written_is_read_back(folder):
    put(folder, "a")
    assert_reads_by_range(folder / "a")
    assert (folder / "b").stat() is folder.stat() is (folder / "b").read_if_there() is None
    with pytest.raises(TilepipeError, match=f"^{folder}/b: cannot read it"):
        (folder / "b").read()


def test_a_folder_is_listed_and_removed(folder):
    assert (folder.is_folder(), folder.files()) == (False, {})
    put(folder, "n1.tif", "n2[x].tif", "s1.tif", "north/deep/a")
    assert folder.is_folder()
    assert list(folder.files()) == ["n1.tif", "n2[x].tif", "north/deep/a", "s1.tif"]
    assert folder.files()["n1.tif"] == (folder / "n1.tif").stat()
    files, folders = folder.contents("n", False, {})
    assert (list(files), folders) == (["n1.tif", "n2[x].tif"], ["north"])

    folder.remove_files(["n2[x].tif", "*"])
    assert list(folder.files(recursive=False)) == ["n1.tif", "s1.tif"]
    folder.remove_folder()
    assert not folder.is_folder()


def test_a_change_is_noticed(folder):
    put(folder, "a")
    file = File(folder / "a", *(folder / "a").stat())
    file.confirm_unchanged()
    file.location.write(b"other")
    with pytest.raises(TilepipeError, match="it has changed"):
        file.confirm_unchanged()


def test_a_signed_address_is_read_and_never_shown(tmp_path):
    (tmp_path / "a").write_bytes(CONTENT)
    with site(tmp_path, signature="sig=hush") as server:
        assert_reads_by_range(file := Location.of(f"{server.url}/a?sig=hush"))
    assert file.name == "a"
    assert "hush" not in f"{file} {file!r}"


def test_a_search_for_sources_follows_links_and_a_plain_listing_does_not(tmp_path):
    put(folder := Location(str(tmp_path)), "in/a", "in/.hidden/b", "elsewhere/c")
    (tmp_path / "in/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    assert list((folder / "in").contents("", True, {}).files) == ["a", "link/c"]
    assert list((folder / "in").files()) == [".hidden/b", "a"]


def test_a_prefix_matches_whatever_letter_it_ends_in(tmp_path):
    names = ["ΠΑΤΡΑΣ.tif", "ΠΑΤΡΑΣ_2.tif"]  # lower-cased, a last sigma is another letter
    put(folder := Location(str(tmp_path)), *names)
    assert list(folder.contents("ΠΑΤΡΑΣ", False, {}).files) == names


@pytest.mark.parametrize(("time", "spelled"), [(1.5e9, "1500000000.0"), (0, "None")])
def test_a_version_on_disk_is_spelled_as_in_stored_fingerprints(tmp_path, time, spelled):
    (tmp_path / "a").write_bytes(b"abc")
    os.utime(tmp_path / "a", (time, time))
    assert Location(f"{tmp_path}/a").stat().version == f"3-{spelled}"
