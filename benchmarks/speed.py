"""Race tilepipe against gdalwarp, as whole processes: python -m benchmarks.speed FOLDER.

Sources are made in FOLDER, once. GDAL's programs must be on PATH: conda-forge has them as
libgdal-core. Each job prints a line of JSON, and rows for docs/performance.md come last.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import rasterio

from benchmarks.baseline import WAYS
from benchmarks.jobs import ABOUT, JOBS
from benchmarks.timing import hardware, median, timed, timed_baseline
from tests.support.jobs import TILEPIPE, write_config

_MAX_SIZE = 1.08  # of the baseline's file
_LIBRARIES = "import gc, os, sys; gc.disable(); sys.modules['boto3'] = None; "
_LIBRARIES += "import numpy, pydantic, pyproj, rasterio; os._exit(0)"


def race(name, options, folder):
    job = JOBS[name].config(options.folder, options.small)
    ours, theirs, report = folder / "ours.tif", folder / "theirs.tif", folder / "report.json"
    config = write_config(folder, job | {"outputs": str(ours), "run": {"device": options.device}})

    def tilepipe(environment=None):
        ours.unlink(missing_ok=True)
        return timed([*TILEPIPE, "run", config, "--report", report], options.cores, environment)

    def gdalwarp(way):
        theirs.unlink(missing_ok=True)
        return timed_baseline([way, config, theirs], options.cores)

    tilepipe()  # fills the caches
    tried = {way: gdalwarp(way) for way in options.ways}
    best = min(tried, key=tried.get, default=None)
    timings, baselines = [tilepipe()], [tried.get(best)]
    for number in 1, 2:  # in turns, since a shared machine's speed drifts
        if best and number < options.runs:
            baselines.append(gdalwarp(best))
        timings.append(tilepipe())
    subprocess.run([*TILEPIPE, "verify", config], check=True, capture_output=True)
    timing, reported = median(timings), json.loads(report.read_text())
    result = {"job": name, "tilepipe": timing._asdict(), "devices": reported["devices"]}
    result |= {key: it for key, it in reported.items() if "_seconds" in key}
    if options.first_run:
        empty = dict.fromkeys(("XDG_CACHE_HOME", "CUDA_CACHE_PATH"), mkdtemp(dir=folder))
        result["first run"] = tilepipe(empty).seconds
    if best:
        baseline = median(baselines)
        result |= {"ways": {way: it.seconds for way, it in tried.items()}}
        result |= {"gdalwarp": baseline._asdict(), "ratio": baseline.seconds / timing.seconds}
        result |= compared(ours, theirs)
    return result


def compared(ours, theirs):
    """Compare two files' sizes, and their heights and voids in every eighth row of tiles."""
    gaps, disputed = [], []
    with rasterio.open(ours) as one, rasterio.open(theirs) as other:
        np.testing.assert_allclose(one.bounds, other.bounds, rtol=0, atol=1e-3)
        assert one.shape == other.shape
        for top in range(0, one.height, 8 * 512):
            rows = (top, min(top + 512, one.height)), (0, one.width)
            a, b = (each.read(1, window=rows, masked=True) for each in (one, other))
            gaps.append(abs(a - b).compressed())
            disputed.append((np.ma.getmaskarray(a) != np.ma.getmaskarray(b)).mean())
    return {
        "size": ours.stat().st_size / theirs.stat().st_size,
        "median difference m": float(np.median(np.concatenate(gaps))),
        "voids differ": float(np.mean(disputed)),
    }


def row(result):
    ours, theirs = result["tilepipe"], result["gdalwarp"]
    cells = [result["job"], ABOUT[result["job"]]]
    cells += [f"{ours['seconds']:.2f} s", f"{theirs['seconds']:.2f} s"]
    cells += [f"{result['ratio']:.1f}×", f"{ours['cpu_seconds']:.1f} / {theirs['cpu_seconds']:.1f}"]
    cells += [f"{ours['peak_bytes'] / 1e9:.1f} / {theirs['peak_bytes'] / 1e9:.1f}"]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--small", action="store_true", help="use the sizes that suit two cores")
    parser.add_argument("--cores", type=int, help="hold both tools to this many")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--runs", type=int, choices=(1, 2, 3), default=3, help="of gdalwarp")
    parser.add_argument("--first-run", action="store_true", help="also time one with no caches")
    parser.add_argument("--ways", nargs="*", choices=WAYS, default=WAYS, help="of running gdalwarp")
    options = parser.parse_args()
    facts = {"hardware": hardware()}
    if options.ways:
        if not shutil.which("gdalwarp"):
            parser.error("gdalwarp is not on PATH. conda-forge has it in libgdal-core.")
        facts["baseline"] = subprocess.check_output(["gdalinfo", "--version"], text=True).strip()
    importing = median([timed([sys.executable, "-c", _LIBRARIES]) for _ in range(3)])
    print(json.dumps(facts | {"seconds to import our libraries": round(importing.seconds, 2)}))
    options.folder.mkdir(parents=True, exist_ok=True)
    results = []
    for name in options.jobs:
        with TemporaryDirectory(dir=options.folder.absolute()) as folder:
            results.append(race(name, options, Path(folder)))
        rounded = json.loads(json.dumps(results[-1]), parse_float=lambda it: round(float(it), 3))
        print(json.dumps(rounded), flush=True)
    if options.ways:
        print(*map(row, results), sep="\n")
        if large := [result["job"] for result in results if result["size"] > _MAX_SIZE]:
            sys.exit(f"Our file is too large in: {', '.join(large)}.")


if __name__ == "__main__":
    main()
