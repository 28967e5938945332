"""Tables of x y z points are read as people save them, once, and as GDAL places them."""

import gzip
from contextlib import suppress

import numpy as np
import pytest
import rasterio
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.downloads import UTM, cell, find, load, own_cache, quarters  # noqa: F401
from tests.support.rasters import hills, write_raster, write_zip
from tilepipe.errors import TilepipeError
from tilepipe.sources.readers.xyz import points
from tilepipe.sources.readers.xyz.layout import find_layout

GROUND = quarters(hills(9, 12))
POINTS = [(500_005 + 10 * c, 5_199_995 - 10 * r, float(z)) for (r, c), z in np.ndenumerate(GROUND)]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(points, "_PIECE_BYTES", 900)
    monkeypatch.setattr(points, "_MAX_LINE_BYTES", 200)


def table(line="{x} {y} {z}\n", head="", rows=POINTS):
    return head + "".join(line.format(x=x, y=y, z=z, n=n) for n, (x, y, z) in enumerate(rows))


def read(folder, text, name="a.xyz"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load({"path": folder, "crs": UTM})


@pytest.mark.parametrize("seed", range(40))
def test_the_grid_and_heights_are_gdals_to_the_bit(tmp_path, seed):
    random = np.random.default_rng(seed)
    step = random.choice([1 / 3600, 1 / 1200, 0.1, 1 / 3, 2])
    form = random.choice(["%.8f", "%.10f", "%.15g", "%.18g", "%.18e"])
    rows, cols = np.indices(random.integers(3, 30, 2))
    x, y = random.integers(-80, 80, (2, 1, 1)) + step * np.stack([cols + 0.5, rows * 1.5])
    grid = np.stack([x, y, random.uniform(-400, 9000, x.shape)], -1)[:: random.choice([1, -1])]
    lines = (grid.swapaxes(0, 1) if seed % 3 == 0 else grid).reshape(-1, 3)
    np.savetxt(path := tmp_path / "a.xyz", lines, form, random.choice([" ", "\t", ",", ";"]))
    with rasterio.open(path, driver="XYZ") as gdal:
        (a, _, c, _, e, f), heights = gdal.transform[:6], gdal.read(1)
    if e > 0:
        e, f, heights = -e, f + e * len(heights), heights[::-1]
    loaded = load({"path": path, "crs": UTM})
    assert loaded.rasters[0].grid.transform == Affine(a, 0, c, 0, e, f)
    assert_array_equal(loaded.heights, [heights])


SAVINGS = {
    "excel": table("{x},{y},{z}\r\n", "\ufeffx,y,z\r\n") + ",,\r\n,,\r\n",
    "old mac": table("{x}\t{y}\t{z}\r"),
    "dos": table("  {x}   {y} {z:10.2f} \r\n") + "\x1a",
    "german": table("{x};{y};{z}\n", "Rechtswert;Hochwert;Höhe\n").replace(".", ","),
    "latin-1": table("{z};{x};{y};Süd\n", "Höhe;Ost;Nord;Lage\n").encode("latin-1"),
    "decimal commas": table().replace(".", ","),
    "quoted": table('"{x}","{y}","{z}"\n', '"X","Y","Z"\n'),
    "quoted commas": table('"{x}","{y}","{z}"\n', "x,y,z\n").replace(".", ","),
    "thousands": table('"{x:,}","{y:,}","{z:,g}"\n', "x,y,z\n"),
    "german thousands": table("{x:_};{y:_};{z:_g}\n").replace(".", ",").replace("_", "."),
    "french thousands": table("{x:_}\t{y:_}\t{z:_}\n").replace(".", ",").replace("_", "\xa0"),
    "an open quote": table('{x},{y},{z},"pipe\n', "x,y,z,note\n"),
    "spaced": table("{x}, {y}, {z}\n\n"),
    "y first": table("{y},{x},{z}\n", "latitude,longitude,elevation\n"),
    "indexed": table("{n},{y},{x},{z}\n", ",y,x,band_1\n"),
    "wide": table("P{n},{z},7,{y},{x}\n", "Name,Elev,Class,POINT_Y,POINT_X\n"),
    "a title": table("{y},{x},{z}\n", "Survey of 2024,,\n,,\nNorthing,Easting,Height\nm,m,m\n"),
    "gmt": table("{y}\t{x}\t{z}\n", "# gmt grd2xyz\n# lat\tlon\tz\n") + "# end\n",
    "a remark": table("{y} {x} {z}\n", "// columns: y x z\n"),
    "a few classes": table(rows=POINTS[:99]) + table("{x} {y} {z} 2\n", rows=POINTS[99:]),
    "numbers in the title": table("{y} {x} {z}\n", "Grid 12 9 10\ny x z\n"),
    "a total station": table("{n},{x},{y},{z}\n", "Pt,Easting,Northing,RL\n"),
    "xarray": table("{y},{x},1,0,{z}\n", "y,x,band,spatial_ref,band_data\n"),
    "R": table('"{n}" {x} {y} {z}\n', '"x" "y" "z"\n'),
    "errors": table("{x},{y},{z},1,2,3\n", "east,north,elev,elev_error,east_sd,z_std\n"),
    "like a title": table("{x},{y},{z},1,2\n", "x,y,z,lateral,alt_id\n"),
    "spanish": table("{y};{x};{z}\n", "Norte;Este;Cota\n"),
    "utm": table("{y},{x},{z}\n", "UTM_N,X_UTM,Z\n"),
    "grass": table("{x}|{y}|{z}\n"),
    "joined": table(head="x y z\n", rows=POINTS[:50]) + table(head="x y z\n", rows=POINTS[50:]),
    "shuffled": table(rows=np.random.default_rng(0).permutation(POINTS)),
    "backwards": table(rows=POINTS[::-1]),
    "no last line end": table().rstrip(),
}


@pytest.mark.parametrize("name", ["a.xyz", "a.csv", "a.asc"])
@pytest.mark.parametrize("saving", SAVINGS)
def test_an_ordinary_saving_reads_as_the_clean_file(tmp_path, saving, name):
    loaded = read(tmp_path, SAVINGS[saving], name)
    assert_array_equal(loaded.heights, [GROUND])
    assert loaded.rasters[0].grid.transform == cell()


@pytest.mark.parametrize("mark", ["NaN", "nan", "*", "NA", ""])
@pytest.mark.parametrize("tail", ["", "# a comment\n"])
def test_marked_and_missing_points_are_voids_and_zero_is_a_height(tmp_path, mark, tail):
    text = f"5,25,{mark}\n15,25,0\n25,25,2\n5,5,-3\n25,5,{mark}\n{tail}"
    nan = np.nan
    assert_array_equal(read(tmp_path, text).heights, [[[nan, 0, 2], [-3, nan, nan]]])


def test_whole_negative_heights_by_column(tmp_path):
    """GDAL 3.10 reads each of these as one higher."""
    loaded = read(tmp_path, "5 5 -1\n5 15 -2\n15 5 -3\n15 15 4\n")
    assert_array_equal(loaded.heights, [[[-2, 4], [-1, -3]]])


def test_unit_cells_from_the_origin(tmp_path):
    loaded = read(tmp_path, ".5 .5 1\n1.5 .5 2\n.5 1.5 3\n1.5 1.5 4\n")
    assert_array_equal(loaded.heights, [[[3, 4], [1, 2]]])
    assert loaded.rasters[0].grid.bounds == (0, 0, 2, 2)


@pytest.mark.parametrize("part", [np.s_[:1], np.s_[:, :1]])
def test_a_single_row_or_column_has_square_cells(tmp_path, part):
    loaded = read(tmp_path, table(rows=np.reshape(POINTS, (9, 12, 3))[part].reshape(-1, 3)))
    assert_array_equal(loaded.heights, [GROUND[part]])
    assert loaded.rasters[0].grid.transform == cell()


@pytest.mark.parametrize("form", ["%.5f", "%.6f", "%.7f", "float32"])
def test_coordinates_that_were_rounded(tmp_path, form):
    heights = quarters(hills(5, 200))
    rows, cols = np.indices(heights.shape)
    lines = np.stack([120 + cols / 3600, 46 - rows / 3600, heights], -1).reshape(-1, 3)
    lines, form = (lines.astype(form), "%.9f") if form == "float32" else (lines, form)
    np.savetxt(tmp_path / "a.xyz", lines, form)
    loaded = load({"path": tmp_path, "crs": 4326})
    assert_array_equal(loaded.heights, [heights])
    edges = np.array([120, 46, 120, 46]) + np.array([-0.5, -4.5, 199.5, 0.5]) / 3600
    assert_allclose(loaded.rasters[0].grid.bounds, edges, rtol=0, atol=1e-5)  # the last digit


@pytest.mark.parametrize("number", [2, 3, 100])
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("{x} {y} n/a", "has 'n/a' for z"),
        ("{x} {y} 1,234", "has '1,234' for z"),
        ("{x} {y} 12\0\0", "has '12"),
        ("{x} {y} 1.234.567", "has '1.234.567' for z"),
        ("NaN {y} 5", "has 'NaN' for x"),
        ("#REF! {y} 5", "has '#REF!' for x"),
        ("{x} {y}", "is .* too few cells"),
    ],
)
def test_a_bad_line_is_refused_by_its_number(tmp_path, number, line, words):
    lines = table("{x}.0 {y} {z}\r\n", "x y z\r\n").splitlines(keepends=True)
    lines[number - 1] = table(f"{line}\r\n", rows=[POINTS[number - 2]])
    with pytest.raises(TilepipeError, match=rf"a\.txt: line {number} {words}"):
        read(tmp_path, "".join(lines), "a.txt")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (table("{x},{y},{z} m\n", "x,y,z\n"), "m' for z"),
        (table("{x},{y},{z},north field\n", "x,y,z,name\n?"), "500005' for x"),
    ],
)
def test_a_titled_table_with_bad_cells_does_not_pass_for_a_document(tmp_path, text, words):
    with pytest.raises(TilepipeError, match=rf"a\.csv: line 2 has .*{words}"):
        read(tmp_path, text, "a.csv")


@pytest.mark.parametrize("number", [1, 100])
def test_a_lost_line_end_is_refused(tmp_path, number):
    lines = table().splitlines(keepends=True)
    lines[number - 1] = lines[number - 1].rstrip()
    with pytest.raises(TilepipeError, match=rf"line {number} is .* more numbers"):
        read(tmp_path, "".join(lines))


@pytest.mark.parametrize(
    ("point", "words"),
    [
        ((500_015, 5_199_995, 1), "more than one point in the 10 × 10 cell at 500015, 5199995"),
        ((500_020, 5_199_995, 1), "x is mostly spaced by 10, and 500020 is off it"),
        ((500_015, 5_199_986, 1), "5199986 is off it"),
        ((500_126, 5_199_995, 1), "500126 is off it"),
        ((5, 5, 1), "strays"),
    ],
)
def test_a_point_that_does_not_belong_is_refused(tmp_path, point, words):
    with pytest.raises(TilepipeError, match=rf"a\.csv: .*{words}"):
        read(tmp_path, table(rows=[*POINTS, point]), "a.csv")


def test_a_few_points_cannot_claim_a_huge_grid(tmp_path):
    edges = [(n, 0, 1) for n in range(5000)] + [(0, n, 1) for n in range(1, 5000)]
    with pytest.raises(TilepipeError, match="9,999 points span a grid of 5,000 × 5,000 cells"):
        read(tmp_path, table(rows=edges))


def test_other_text_in_a_folder_is_left_out(tmp_path):
    marks = np.random.default_rng(0).integers(0, 9000, (20, 3))
    others = {
        "marks.csv": table("P{n},{x},{y},{z}\n", "point_id,x,y,z\n", marks),
        "index.csv": table("{x},{y},{x},{y}\n", "x_min,y_min,x_max,y_max\n"),
        "readme.txt": "Heights\nof the state,\nin lines\nlike these:\n" + table(rows=POINTS[:3]),
        "unclear.csv": table("{n},{z},{x},{y}\n", "red,green,x,y\n"),
    }
    for name, text in others.items():
        (tmp_path / name).write_text(text)
    loaded = read(tmp_path, table())
    assert_array_equal(loaded.heights, [GROUND])
    assert loaded.skipped.keys() == {str(tmp_path / name) for name in others}
    with pytest.raises(TilepipeError, match=r"marks\.csv: .*too scattered"):
        find({"path": tmp_path / "marks.csv", "crs": UTM})


def test_an_ascii_grid_named_txt_is_not_taken_for_points(tmp_path):
    text = "ncols 3\nnrows 30\nxllcorner 0\nyllcorner 0\ncellsize 5\n" + "1 2 3\n" * 30
    assert_array_equal(read(tmp_path, text, "a.txt").heights, [[[1, 2, 3]] * 30])


@pytest.mark.parametrize(
    ("title", "units"),
    [("z", None), ("Z (ft)", "ft"), ("elev_us_ft", "us-ft"), ("h [m]", "m"), ("z ft", "ft")],
)
def test_a_title_gives_the_units(tmp_path, title, units):
    loaded = read(tmp_path, table("{x},{y},{z}\n", f"x,y,{title}\n"))
    assert loaded.rasters[0].units == units


@pytest.mark.parametrize(
    ("line", "titles"), [("{x},{y},{z},7\n", "x,y,dtm,dsm\n"), ("{x},{y},7,{z}\n", "x,y,h,z\n")]
)
def test_a_choice_between_two_columns_of_heights_draws_a_warning(tmp_path, line, titles):
    loaded = read(tmp_path, table(line, titles))
    assert_array_equal(loaded.heights, [GROUND])
    assert "is taken for the heights, rather than" in loaded.notices[0]


@pytest.mark.parametrize("titles", ["", "mark,easting,northing,ground\n"])
def test_the_numbers_of_the_points_are_not_taken_for_coordinates(tmp_path, titles):
    with pytest.raises(TilepipeError, match=r"a\.xyz: .*x, y and z"):
        read(tmp_path, table("{n},{x},{y},{z}\n", titles))


@pytest.mark.parametrize("name", ["b.xyz", "b.txt"])
def test_a_tile_of_one_point_has_the_cells_of_its_neighbour(tmp_path, name):
    (tmp_path / name).write_text("500125 5199975 8\n")
    (tmp_path / "mark.txt").write_text("500012 5199977 9\n")
    loaded = read(tmp_path, table())
    assert [it.grid.transform for it in loaded.rasters] == [cell(), cell(12, 2)]
    assert loaded.heights[1].tolist() == [[8]]
    [warning] = loaded.notices
    assert "mark.txt is not used: it holds a single point" in warning
    with pytest.raises(TilepipeError, match="it holds a single point"):
        find({"path": tmp_path / name, "crs": UTM})


@pytest.mark.parametrize("crs", [None, 4326])
def test_a_note_of_three_numbers_does_not_stop_a_job(tmp_path, crs):
    write_raster(tmp_path / "a.tif", GROUND)
    (tmp_path / "origin.txt").write_text("500012 5199977 9\n")
    assert list(load({"path": tmp_path, "crs": crs}).skipped) == [str(tmp_path / "origin.txt")]


@pytest.mark.parametrize(("rows", "code"), [(POINTS, "CODE"), ([(8, 4, 1), (9, 4, 1)], "4326")])
def test_degrees_are_suggested_only_for_coordinates_that_could_be_them(tmp_path, rows, code):
    (tmp_path / "a.xyz").write_text(table(rows=rows))
    with pytest.raises(TilepipeError, match=f"it has no CRS.*crs: EPSG:{code}"):
        find(tmp_path)


def test_depths_draw_a_warning(tmp_path):
    [warning] = read(tmp_path, table("{x},{y},{z}\n", "lon,lat,depth\n")).notices
    assert "'depth' is taken for heights" in warning


def test_sidecars_are_used_as_by_gdal(tmp_path):
    (path := tmp_path / "a.xyz").write_text(table(rows=sorted(POINTS, key=lambda it: it[1])))
    (tmp_path / "a.xyz.aux.xml").write_text(
        f"<PAMDataset><SRS>{UTM}</SRS><GeoTransform>1,2,0,3,0,-2</GeoTransform>"
        '<PAMRasterBand band="1"><Scale>2</Scale></PAMRasterBand></PAMDataset>'
    )
    (tmp_path / "a.prj").write_text("unused")
    shape = {"width": 12, "height": 9, "count": 1, "dtype": "uint8", "transform": cell()}
    with rasterio.open(f"{path}.msk", "w", "GTiff", **shape) as mask:
        mask.write(np.tri(9, 12, dtype="uint8") * 255, 1)
        mask.update_tags(INTERNAL_MASK_FLAGS_1="2")
    with rasterio.open(path) as gdal:
        files, heights = gdal.files, gdal.read(1, masked=True).filled(np.nan)[::-1] * 2
    assert np.isnan(heights).any()
    loaded = load(tmp_path)
    assert sorted(file.path for file in loaded.rasters[0].files) == sorted(files)
    assert loaded.rasters[0].grid.transform == cell()
    assert_array_equal(loaded.heights, [heights])


@pytest.mark.parametrize("name", ["a.xyz", "a.xyz.gz", "a.zip"])
def test_a_file_is_parsed_once_whether_or_not_its_header_is_cached(tmp_path, monkeypatch, name):
    (tmp_path / "a.xyz").write_text(table())
    (tmp_path / "a.xyz.gz").write_bytes(gzip.compress(table().encode()))
    write_zip(tmp_path / "a.zip", {"in/a.txt": table().encode()})
    parsed, parse = [], points.read_points
    monkeypatch.setattr(points, "read_points", lambda *it: parsed.append(it[1]) or parse(*it))
    source = {"path": tmp_path / name, "crs": UTM}
    assert_array_equal(load(source).heights, [GROUND])
    assert len(parsed) == 1
    assert_array_equal(load(source, lambda: parsed.append("planned")).heights, [GROUND])
    assert parsed[1:-1] == ["planned"]
    assert (str(parsed[0]) == str(tmp_path / name)) == (name == "a.xyz")  # no copy of a plain file


@pytest.mark.parametrize("seed", range(5))
def test_mutations_end_in_heights_or_a_clear_error(tmp_path, seed):
    random = np.random.default_rng(seed)
    junk = [b"", b"\n", b"\r", b'"', b",", b";", b" ", b"-", b".", b"e99", b"e308", b"\0", b"\xff"]
    for number in range(30):
        text = list(SAVINGS.values())[random.integers(len(SAVINGS))]
        content = bytearray(text if isinstance(text, bytes) else text.encode())
        for at in random.integers(random.choice([60, len(content)]), size=2):
            content[at : at + random.integers(3)] = junk[random.integers(len(junk))]
        (path := tmp_path / f"{number}.xyz").write_bytes(content)
        with suppress(TilepipeError):
            assert load({"path": path, "crs": UTM}).heights[0].size <= 1 << 24


@pytest.mark.parametrize("apart", [10, 500])
def test_a_few_points_that_make_coarser_cells_than_their_neighbours_are_named(tmp_path, apart):
    (tmp_path / "b.xyz").write_text(f"500125 5199975 8\n{500125 + apart} 5199975 9\n")
    notices = read(tmp_path, table()).notices
    is_named = any("b.xyz: its few points are read as cells of 500" in it for it in notices)
    assert is_named == (apart > 10)


@pytest.mark.parametrize("separator", [" ", "\t", ",", ";"])
def test_plain_decimals_are_parsed_exactly_and_nothing_else_is_taken_for_them(separator):
    random, layout = np.random.default_rng(0), find_layout(table().encode(), "a.xyz")
    layout = layout._replace(separator=separator)
    values = random.normal(size=(300, 3)) * 10.0 ** random.integers(-2, 7, (300, 3))
    rows = [[f"{it:.{random.integers(9)}f}" for it in row] for row in values]
    text = "\r\n".join(map(separator.join, rows))
    assert_array_equal(np.transpose(points._plain(text.encode(), layout)), np.float64(rows))
    for line in ("1 2", "1 2 3 4", "1 2 3e1", "1 2 -", "1 2 .", "1 2 3.4.5", "1 2 3-", "1 2 3\0"):
        odd = f"{text}\n{line.replace(' ', separator)}\n{text}"
        assert points._plain(odd.encode(), layout) is None, line
    assert points._plain(separator.join(["1", "2", "0.1234567890123456"]).encode(), layout) is None
