"""Find what the releases stored, and put it where it can be run."""

import json
import os
import shutil
from pathlib import Path

import numpy as np

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/jobs.json"))
FIRST = Path(__file__).parent / "026e2d8"

# A source is known by its name, size and mtime, and git keeps no mtime. Disks all hold a half.
MTIME_NS = 1_700_000_000_500_000_000


def ground(lon, lat):
    """The heights that every stored source was sampled from."""
    return 800 + 40 * np.sin(20 * (lon - 10)) * np.cos(20 * (lat - 47))


def undulation(lon, lat):
    """The made-up geoid's height above the ellipsoid."""
    return 20 + 2 * lon - 0.5 * lat


def load(release, name):
    return json.loads((release / f"{name}.json").read_text())


def set_mtimes(folder):
    for path in (folder / "inputs").iterdir():
        os.utime(path, ns=(MTIME_NS, MTIME_NS))


def restore(release, folder):
    shutil.copytree(release, folder, dirs_exist_ok=True)
    set_mtimes(folder)
    return folder


def placed(words, folder):
    """Paths are given whole, because another working folder could import another tilepipe."""
    return [word.replace("{folder}", str(folder)) for word in words]


def contents(folder):
    """Each file's bytes and mtime, by its path."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}
