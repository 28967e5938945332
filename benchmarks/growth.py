"""How memory and time grow with the area: python -m benchmarks.growth FOLDER.

Runs one tile, a 3 × 3 mosaic and ten tiles under `memory_limit: 3GB`. It fails if the processes
together ever hold more than that, or if ten tiles take over eleven times as long as one. FOLDER
holds the sources. Missing ones are made: NED-shaped zips of synthetic terrain.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.timing import hardware, timed
from tilepipe.cli.demo import write_tile

LIMIT = 3 * 10**9
# All inland, so that each tile is as much work as the next.
MOSAIC = [(north, west) for north in (42, 43, 44) for west in (-123, -122, -121)]
AREAS = {"one": [(43, -122)], "3 × 3": MOSAIC, "ten": [*MOSAIC, (43, -120)]}


def tile(folder, corner, per_degree):
    north, west = corner
    if not (path := folder / f"n{north}w{-west}.zip").exists():
        write_tile(path, north, west, per_degree)
    return str(path)


def measure(sources, device):
    with tempfile.TemporaryDirectory() as folder:
        config, output = Path(folder, "job.yaml"), Path(folder, "out.tif")
        target = {"crs": 3857, "resampling": "lanczos"}
        run = {"device": device, "memory_limit": f"{LIMIT // 10**9}GB"}
        job = {"sources": sources, "target": target, "outputs": str(output), "run": run}
        config.write_text(json.dumps(job))
        return timed([sys.executable, "-m", "tilepipe", "run", config]), output.stat().st_size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--per-degree", type=int, default=10800, help="10800 is full size")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    (folder := options.folder.absolute()).mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        made = pool.map(lambda corner: tile(folder, corner, options.per_degree), AREAS["ten"])
        paths = dict(zip(AREAS["ten"], made, strict=True))

    print(json.dumps({"hardware": hardware()}), flush=True)
    measure([paths[AREAS["one"][0]]], options.device)  # fills the caches
    timings = {}
    for name, corners in AREAS.items():
        timings[name], size = measure([paths[corner] for corner in corners], options.device)
        figures = {key: round(value, 1) for key, value in timings[name]._asdict().items()}
        print(json.dumps({"area": name, "output_bytes": size} | figures), flush=True)
    ratio = timings["ten"].seconds / timings["one"].seconds
    print(json.dumps({"ten over one": round(ratio, 2)}))
    if ratio > 11 or any(timing.peak_bytes > LIMIT for timing in timings.values()):
        sys.exit("A limit was passed.")


if __name__ == "__main__":
    main()
