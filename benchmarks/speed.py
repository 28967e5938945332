"""tilepipe beside its peers, as whole processes in one run: python -m benchmarks.speed FOLDER.

FOLDER holds the sources. Missing ones are made: NED-shaped zips of synthetic terrain.
S3 is timed if `minio` is installed, which conda-forge has as minio-server.
"""

import argparse
import importlib.util
import json
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.check import Witness, against_peer
from benchmarks.floors import floors
from benchmarks.peers import TOOLS
from benchmarks.timing import hardware, timed
from tests.support.servers import Bucket, free_port, running
from tilepipe.cli.demo import write_tile

TILE = ["n43w125.zip"]
MOSAIC = [f"n{north}w{west}.zip" for north in (42, 43, 44) for west in (123, 124, 125)]
GDAL = tuple(tool for tool in TOOLS if tool.startswith("gdalwarp"))  # the quickest is the baseline
OPTIONAL = {"odc-geo": "odc", "xarray-spatial": "xrspatial"}  # timed if these modules are installed


class Job(NamedTuple):
    archives: list[str]
    crs: int
    resolution: float | None
    contenders: tuple[str, ...]
    cores: int | None = None


JOBS = {
    "tile": Job(TILE, 3857, 10, ("tilepipe", *GDAL)),
    "tile-5070": Job(TILE, 5070, 10, ("tilepipe", *GDAL)),
    "tile-ways": Job(TILE, 3857, 10, ("tilepipe", "cpu", "zarr", "s3", "cold", *OPTIONAL)),
    "mosaic": Job(MOSAIC, 3857, None, ("tilepipe", "cpu", *GDAL[1:])),
    "mosaic-4-cores": Job(MOSAIC, 5070, None, ("tilepipe", "cpu"), cores=4),
    "srtm": Job(["N42E001.hgt.zip"], 3857, None, ("tilepipe", "gdalwarp")),
}
_LOOPBACK_S3 = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "benchmark",
    "MINIO_ROOT_USER": "testing",
    "MINIO_ROOT_PASSWORD": "benchmark",
    "MINIO_BROWSER": "off",
    "MINIO_UPDATE": "off",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_REPORTED = "phase_seconds", "stage_seconds", "device_use"
_MAX_SIZE = 1.08  # of the baseline's file


@contextmanager
def minio(folder):
    os.environ.update(_LOOPBACK_S3)
    address = f"127.0.0.1:{(port := free_port())}"
    with (
        tempfile.TemporaryDirectory(dir=folder) as objects,
        running("minio", "server", objects, "--address", address, port=port),
    ):
        yield f"http://{address}"


def run_tilepipe(way, job, archives, folder):
    """Returns the timing, the output, and the report."""
    output = folder / f"{way}.{'zarr' if way == 'zarr' else 'tif'}"
    target = {"crs": job.crs, "resolution": job.resolution, "align": bool(job.resolution)}
    config = {
        "sources": archives,
        "target": target | {"resampling": "lanczos"},
        "outputs": str(output),
        "run": {"device": "cpu" if way == "cpu" else "auto"},
    }

    def run(environment=None):
        (folder / "job.yaml").write_text(json.dumps(config))
        words = [sys.executable, "-m", "tilepipe", "run", folder / "job.yaml"]
        return timed([*words, "--report", folder / "report.json"], job.cores, environment)

    shutil.rmtree(output) if output.is_dir() else output.unlink(missing_ok=True)
    if way == "s3":
        with minio(folder) as endpoint:
            bucket = Bucket(endpoint, "benchmark")
            for archive in map(Path, archives):
                bucket.put(archive.name, archive)
            config |= {"sources": bucket.entry("*.zip"), "outputs": bucket.entry("out.tif")}
            timing = run()
            bucket.fs.get_file("benchmark/out.tif", output)
    elif way == "cold":
        caches = ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "CUDA_CACHE_PATH")
        timing = run(dict.fromkeys(caches, tempfile.mkdtemp(dir=folder)))
    else:
        timing = run()
    return timing, output, json.loads((folder / "report.json").read_text())


def run_peer(tool, job, archives, folder):
    output = folder / "peer.tif"
    output.unlink(missing_ok=True)
    given = job._asdict() | {"archives": archives, "output": str(output)}
    words = [sys.executable, "-m", "benchmarks.peers", tool, json.dumps(given)]
    return timed(words, job.cores), output


def measure(name, job, sources, options):
    archives = [str(sources / archive) for archive in job.archives]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _, ours, _ = run_tilepipe("tilepipe", job, archives, folder)  # fills the caches
        witness, runs = Witness(archives, ours, folder), defaultdict(list)

        def run(contender):
            if contender in TOOLS:
                timing, output = run_peer(contender, job, archives, folder)
                facts = against_peer(ours, output) if not runs[contender] else runs[contender][0][1]
                if contender in GDAL:
                    assert facts["same grid"] and facts["voids differ"] < 1e-3, facts
                    assert facts["median m"] < 0.05, facts
            else:
                timing, output, report = run_tilepipe(contender, job, archives, folder)
                witness.check(output)
                facts = {key: report[key] for key in _REPORTED}
            files = (path for path in (output, *output.glob("**/*")) if path.is_file())
            size = sum(path.stat().st_size for path in files)
            runs[contender].append((timing, facts | {"output MB": round(size / 1e6, 1)}))

        def repeat(contender):
            made = runs[contender]
            while len(made) < 3 and sum(timing.seconds for timing, _ in made) < options.patience:
                run(contender)

        def show(contender):
            made = sorted(runs[contender], key=lambda each: each[0])
            # Of two, the one that flatters us less.
            timing, facts = made[(len(made) - (contender in TOOLS)) // 2]
            result = {
                "job": name,
                "contender": contender,
                "runs": [round(each.seconds, 2) for each, _ in runs[contender]],
                "seconds": round(timing.seconds, 2),
                "cpu seconds": round(timing.cpu_seconds, 1),
                "peak MB": timing.peak_bytes // 10**6,
            }
            print(json.dumps(result | facts), flush=True)
            return result | facts

        chosen = [each for each in job.contenders if _can_run(each) and each not in options.skip]
        results = {}
        for contender in (each for each in chosen if each not in GDAL):
            repeat(contender)
            results[contender] = show(contender)
            if contender == "tilepipe" and options.floors:
                bare = floors(archives, ours, folder, job.cores)
                print(json.dumps({"job": name, "floors": bare}), flush=True)
        if ways := [each for each in chosen if each in GDAL]:
            for way in ways:
                run(way)
            repeat(best := min(ways, key=lambda way: runs[way][0][0]))
            results |= {way: show(way) for way in ways}
            compare(results["tilepipe"], results[best])
        elif "cpu" in results:
            compare(results["tilepipe"], results["cpu"])


def compare(ours, baseline):
    ratios = {
        "times as fast": baseline["seconds"] / ours["seconds"],
        "times less cpu": baseline["cpu seconds"] / ours["cpu seconds"],
        "times the size": ours["output MB"] / baseline["output MB"],
    }
    heading = {"job": ours["job"], "baseline": baseline["contender"]}
    print(json.dumps(heading | {key: round(each, 3) for key, each in ratios.items()}), flush=True)
    assert ratios["times the size"] <= _MAX_SIZE, "our file is too large"


def _can_run(contender):
    if contender == "s3":
        return shutil.which("minio")
    return contender not in OPTIONAL or importlib.util.find_spec(OPTIONAL[contender])


def make_sources(folder, jobs):
    names = {name for job in jobs for name in job.archives if not (folder / name).exists()}
    if real := [name for name in names if ".hgt" in name]:
        sys.exit(f"Put the SRTM3 tile {real[0]} in {folder}.")
    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda n: write_tile(folder / n, int(n[1:3]), -int(n[4:7]), 10800), names))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=["tile", "tile-5070"])
    parser.add_argument("--skip", nargs="+", default=[], metavar="CONTENDER")
    parser.add_argument("--floors", action="store_true", help="also time each stage's bare work")
    parser.add_argument(
        "--patience",
        type=float,
        default=90,
        help="seconds after which a contender is not run again",
    )
    options = parser.parse_args()
    make_sources(options.folder, [JOBS[name] for name in options.jobs])
    print(json.dumps({"hardware": hardware()}), flush=True)
    for name in options.jobs:
        measure(name, JOBS[name], options.folder.absolute(), options)


if __name__ == "__main__":
    main()
