"""Race tilepipe against gdalwarp and gdaldem to three COGs: python -m benchmarks.products FOLDER.

Both make heights, a hillshade and a slope, as whole processes. Sources are made in FOLDER, once,
and GDAL's programs must be on PATH. Each job prints a line of JSON.
"""

import argparse
import json
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.baseline import PRODUCTS, WAYS_WITH_PRODUCTS
from benchmarks.jobs import JOBS
from benchmarks.speed import compared
from benchmarks.timing import hardware, median, timed, timed_baseline
from tests.support.jobs import TILEPIPE, write_config


def race(name, options, folder):
    job, (ours, theirs) = JOBS[name].config(options.folder, options.small), ("ours", "theirs")
    outputs = [{"path": f"{ours}/{it}.tif", "product": it} for it in ("elevation", *PRODUCTS)]
    config = write_config(folder, job | {"outputs": outputs, "run": {"device": options.device}})

    def from_nothing(name, words, timer=timed):
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir()
        return timer(words, options.cores)

    def gdal(way):
        words = [way, config, folder / theirs / "elevation.tif", "with products"]
        return from_nothing(theirs, words, timed_baseline)

    timing = median([from_nothing(ours, [*TILEPIPE, "run", config]) for _ in range(4)][1:])
    subprocess.run([*TILEPIPE, "verify", config], check=True, capture_output=True)
    tried = {way: gdal(way) for way in options.ways}
    best = min(tried, key=tried.get)
    baseline = median([tried[best], *(gdal(best) for _ in range(options.runs - 1))])
    sizes = {
        it.stem: it.stat().st_size / (folder / theirs / it.name).stat().st_size
        for it in (folder / ours).iterdir()
    }
    return compared(*(folder / it / "elevation.tif" for it in (ours, theirs))) | {
        "job": name,
        "tilepipe": timing._asdict(),
        "ways": {way: it.seconds for way, it in tried.items()},
        "gdal": baseline._asdict(),
        "ratio": baseline.seconds / timing.seconds,
        "size": sizes,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=["usgs", "srtm", "lidar"])
    parser.add_argument("--small", action="store_true", help="use the sizes that suit two cores")
    parser.add_argument("--cores", type=int, help="hold both tools to this many")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--runs", type=int, default=3, help="of GDAL's best way")
    parser.add_argument("--ways", nargs="+", choices=WAYS_WITH_PRODUCTS, default=WAYS_WITH_PRODUCTS)
    options = parser.parse_args()
    if not shutil.which("gdaldem"):
        parser.error("gdaldem is not on PATH. conda-forge has it in libgdal-core.")
    version = subprocess.check_output(["gdalinfo", "--version"], text=True).strip()
    print(json.dumps({"hardware": hardware(), "baseline": version}), flush=True)
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.jobs:
        with TemporaryDirectory(dir=options.folder.absolute()) as folder:
            result = json.dumps(race(name, options, Path(folder)))
        print(
            json.dumps(json.loads(result, parse_float=lambda it: round(float(it), 3))), flush=True
        )


if __name__ == "__main__":
    main()
