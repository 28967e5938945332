"""Look at the public surface from outside. Each part returns JSON.

A part is given a copy of a release's folder, which it may spoil.
Stored surfaces are compared with what is seen here, so a situation may be added but not changed.
"""

import inspect
import json
import re
from contextlib import ExitStack
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

import tilepipe
import tilepipe.config
from tests.release.inputs import GEOID, write_ground
from tests.support.jobs import TILEPIPE, command
from tests.support.rasters import write_zip
from tests.support.servers import free_port, running, wait_until

_FLAG = r"(?<![\w-])--?[a-z][\w-]*"
_JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}


def schema(folder):
    return {"schema": json.loads(command("schema").stdout)}


def commands(folder):
    top = command("--help").stdout
    helps = {name: command(name, "--help").stdout for name in re.findall(r"(?m)^ {4}(\w+)", top)}
    return {"flags": {name: flags_in(text) for name, text in ({"tilepipe": top} | helps).items()}}


def flags_in(text):
    """From a command's help, what it `takes`, and what of that it `needs`."""
    if not text.startswith("usage:"):  # `warp` lists its flags in prose
        return {"takes": sorted(set(re.findall(_FLAG, text))), "needs": []}
    takes = set()
    for line in re.findall(r"(?m)^  (-\S+(?: \S+)*)", text):
        choices = [word for each in re.findall(r"\{(.*?)\}", line) for word in each.split(",")]
        value = "" if line.split()[-1].startswith("-") else " VALUE"
        for flag in re.findall(_FLAG, re.sub(r"\{.*?\}", "", line)):
            takes |= {flag + value, *(f"{flag} {choice}" for choice in choices)}
    # An argument is known by its place, since its name is only wording.
    arguments = re.findall(r"(?m)^  [^-\s]", text)
    takes |= {f"argument {n}" for n in range(1, len(arguments) + 1)}
    usage = re.sub(r"^usage: tilepipe( [a-z]+)?", "", text.partition("\n\n")[0])
    usage = re.sub(r"\[[^\[\]]*(\[[^\]]*\][^\[\]]*)*\]|\.\.\.", "", usage)
    places = re.sub(_FLAG + r"\s+\S+", "", usage).split()
    needs = re.findall(_FLAG, usage) + [f"argument {n}" for n in range(1, len(places) + 1)]
    return {"takes": sorted(takes), "needs": needs}


def python(folder):
    named = {name: getattr(tilepipe, name) for name in tilepipe.__all__}
    for name in ("Config", "Source", "Target", "Output", "Run"):
        named[f"config.{name}"] = getattr(tilepipe.config, name)
    facts = [f"__version__ is a {type(tilepipe.__version__).__name__}"]
    signatures = {}
    for name, thing in named.items():
        if inspect.isclass(thing) and issubclass(thing, BaseException):
            facts += [f"{name} is a {base.__name__}" for base in thing.__mro__]
        elif callable(thing):
            signatures[name] = signature_of(thing)
        if getattr(thing, "model_config", {}).get("frozen"):
            facts.append(f"{name} is a frozen model")
    return {"signatures": signatures, "facts": facts}


def signature_of(function):
    """What a function `takes`, and what of that it `needs`."""
    takes, needs = [], []
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        where = "" if each.kind is each.KEYWORD_ONLY else f" at {place}"
        takes.append(f"{each.name} is {each.kind.name}{where}")
        if each.default is each.empty:
            needs += [each.name] * (each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
        elif type(each.default) in (type(None), bool, int, float, str, tuple):
            takes.append(f"{each.name} = {each.default!r}")
        else:  # its repr would name a private class; the schema has its value
            takes.append(f"{each.name} has a default")
    return {"takes": takes, "needs": needs}


def exit_codes(folder):
    source, other = folder / "inputs/plain.tif", folder / "other.tif"
    other.write_text("Not an output.")
    with (folder / "cutline/dem.tif").open("r+b") as file:
        file.seek(-100, 2)
        file.write(b"damage")
    job = {"sources": str(source), "target": {"crs": 3857}, "outputs": "new.tif"}
    unknown = _config(folder / "unknown.yaml", job | {"colour": "red"})
    tuning = "-multi -wm 64 -et 0 -wo NUM_THREADS=2 --config GDAL_CACHEMAX 64 -co TILED=YES -quiet"
    situations = {
        "--version": ["--version"],
        "an unknown command": ["nonsense"],
        "run, an unknown flag": ["run", unknown, "--nonsense"],
        "run, no such config": ["run", folder / "absent.yaml"],
        "run, an unknown key": ["run", unknown],
        "run, a taken path": ["run", _config(folder / "t.yaml", job | {"outputs": other.name})],
        "plan, an unknown key": ["plan", unknown],
        "verify, an unknown key": ["verify", unknown],
        "verify, a damaged output": ["verify", folder / "cutline.yaml"],
        "preview": ["preview", folder / "geoid/dem.zarr"],
        "init, a config is there": ["init", source, "-o", unknown],
        "warp, an unknown flag": ["warp", "-nonsense", source, other],
        "warp, tuning flags": ["warp", *tuning.split(), "--print-config", source, other],
    }
    return {"values": {name: command(*words).returncode for name, words in situations.items()}}


def viewer(folder):
    archive, port = folder / "web/terrain.pmtiles", free_port()
    with running(*TILEPIPE, "serve", archive, "--port", port, port=port):
        routes = ["/", "/terrain.json", "/tiles/11/1081/721", "/tiles/11/0/0"]
        return {
            "values": {f"GET {route}": _get(port, route)[0] for route in routes},
            "fields": fields_of({"terrain.json": json.loads(_get(port, "/terrain.json")[1])}),
        }


def cluster(folder):
    """Plan and run a job that fills every field it can, then watch a long one and stop it."""
    job, port, dashboard = _mosaic(folder), free_port(), free_port()
    address = f"tcp://127.0.0.1:{port}"
    job["run"] = {"scheduler": address, "device": "cpu", "chunk_size": 512}
    config, report = _config(folder / "mosaic.yaml", job), folder / "report.json"
    long = {"sources": "inputs/plain.tif", "outputs": "long.tif"}
    long["target"] = {"crs": 3857, "resolution": 1, "dtype": "int16"}

    def jobs():
        return json.loads(_get(dashboard, "/tilepipe/jobs")[1])["jobs"]

    with ExitStack() as stack:

        def start(*words, port=None):
            process = stack.enter_context(running(*TILEPIPE, *words, port=port))
            stack.callback(process.wait, 60)
            stack.callback(process.terminate)  # so that it takes its own processes with it
            return process

        start(
            "scheduler", "--port", port, "--dashboard-address", f"127.0.0.1:{dashboard}", port=port
        )
        start("worker", address, "--device", "cpu", "--nworkers", 1, "--nthreads", 1)
        plan, run = command("plan", config, "--json"), command("run", config, "--report", report)
        assert report.exists(), run.stderr
        process = start("run", _config(folder / "long.yaml", job | long))
        wait_until(lambda: any(each["seconds_left"] for each in jobs()))
        listed, metrics = jobs(), _get(dashboard, "/metrics")[1].decode()
        process.terminate()
        values = {"plan": plan.returncode, "run": run.returncode, "run, stopped": process.wait(60)}
        routes = ["/status", "/metrics", "/tilepipe", "/tilepipe/", "/tilepipe/jobs"]
        values |= {f"GET {route}": _get(dashboard, route)[0] for route in routes}
        layout = json.loads(_get(dashboard, f"/tilepipe/jobs/{listed[0]['run']}")[1])
    reported = json.loads(report.read_text())
    # The stages' names may change.
    reported["stage_seconds"] = {"*": max(reported["stage_seconds"].values())}
    documents = {"report": reported, "plan": json.loads(plan.stdout)}
    documents |= {"/tilepipe/jobs": {"jobs": listed}, "/tilepipe/jobs/RUN": layout}
    return {"values": values, "fields": fields_of(documents), "facts": metrics_in(metrics)}


def fields_of(documents):
    """The JSON types at each path, such as `report.layers[].name`."""
    found = {}

    def walk(path, value):
        found.setdefault(path, set()).add(_JSON_TYPES.get(type(value), "number"))
        if isinstance(value, dict):
            for key, item in value.items():
                walk(f"{path}.{key}", item)
        elif isinstance(value, list):
            for item in value:
                walk(f"{path}[]", item)

    for name, document in documents.items():
        walk(name, document)
    return {path: sorted(types) for path, types in sorted(found.items())}


def metrics_in(text):
    """Each of tilepipe's metrics with its type, its labels, and its phases or states."""
    facts = set()
    for family in text_string_to_metric_families(text):
        for name, labels, *_ in family.samples if family.name.startswith("tilepipe_") else ():
            facts.add(f"{name} is a {family.type}")
            facts |= {f"{name}{{{label}}}" for label in labels}
            facts |= {
                f"{name}{{{key}={labels[key]}}}" for key in labels.keys() & {"phase", "state"}
            }
    return sorted(facts)


def _mosaic(folder):
    """It has a gap, a step, a geoid, an unused raster and a skipped file."""
    places = [(col, row) for col in range(3) for row in range(3) if (col, row) != (1, 1)]
    tiles = [
        write_ground(folder / f"{col}-{row}.tif", 10 + col / 20, 47 - row / 20, (20, 20))
        for col, row in [*places, (20, 0)]
    ]
    write_zip(folder / "ring.zip", {tile.name: tile for tile in tiles} | {"notes.txt": b"Notes."})
    write_ground(folder / "patch.tif", 10.01, 46.99, (30, 30), step=1 / 1000)
    sources = [
        {"path": "patch.tif", "vertical_crs": "ellipsoidal", "units": "m"},
        {"path": "ring.zip", "vertical_crs": "EPSG:5773", "units": "m"},
    ]
    target = {"crs": 32632, "resolution": 50, "vertical_crs": "ellipsoidal", "grids": GEOID}
    target |= {"bounds": [10, 46.85, 10.15, 47], "bounds_crs": 4326}
    return {"sources": sources, "target": target, "outputs": "mosaic.tif"}


def _config(path, job):
    path.write_text(json.dumps(job))
    return path


def _get(port, route):
    """The status and media type, and the body."""
    opener = build_opener(ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}{route}", timeout=60) as reply:
            return f"{reply.status} {reply.headers.get_content_type()}", reply.read()
    except HTTPError as error:
        return str(error.code), b""


PARTS = {part.__name__: part for part in (schema, commands, python, exit_codes, viewer, cluster)}
