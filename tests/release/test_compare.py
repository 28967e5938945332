"""The comparisons fail on a removal or a narrowing, and pass an addition."""

import json
from argparse import ArgumentParser
from functools import reduce
from operator import getitem

import pytest

from tests.release.compare import lost_calls, lost_facts, lost_fields, lost_schema, lost_values
from tests.release.stored import FIRST, load
from tests.release.surface import fields_of, flags_in, metrics_in, signature_of

GONE = object()


def stored_schema():
    return load(FIRST, "surface")["schema"]["schema"]


@pytest.mark.parametrize(
    ("place", "value", "fails"),
    [
        ("Target.properties.crop", GONE, True),
        ("Source.properties.feather", GONE, True),
        ("Target.properties.dtype.anyOf.0.enum.1", GONE, True),
        ("Target.properties.dtype.default", "int16", True),
        ("Target.properties.fill.default", GONE, True),
        ("Target.properties.fill.anyOf.0.type", "integer", True),
        ("Target.properties.fill.anyOf.0.minimum", 0, True),
        ("Target.properties.zoom.anyOf.0.maximum", 23, True),
        ("Target.properties.resolution.anyOf.1", GONE, True),
        ("Target.properties.size.anyOf.0.prefixItems.1.minimum", 1, True),
        ("Target.properties.grids.anyOf.0.items.pattern", "tif$", True),
        ("Output.properties.storage_options.anyOf.0.additionalProperties", False, True),
        ("Output.required", ["path", "format"], True),
        ("Output.type", "object", True),
        ("Target.properties.colour", {"type": "string"}, False),
        ("Target.properties.dtype.anyOf.0.enum", GONE, False),
        ("Target.properties.zoom.anyOf.0.maximum", 30, False),
        ("Target.properties.zoom.anyOf.0.type", "number", False),
        ("Target.properties.zoom.description", "Other words.", False),
        ("Output.required", [], False),
    ],
)
def test_a_changed_schema(place, value, fails):
    new = stored_schema()
    *keys, last = (int(key) if key.isdigit() else key for key in place.split("."))
    parent = reduce(getitem, keys, new["$defs"])
    if value is GONE:
        del parent[last]
    else:
        parent[last] = value
    assert bool(lost_schema(stored_schema(), new)) == fails


def test_a_definition_may_be_renamed():
    renamed = json.loads(json.dumps(stored_schema()).replace("Output", "Product"))
    assert not lost_schema(stored_schema(), renamed)


FLAGS = {"config": {}, "--all": {"action": "store_true"}, "--device": {"choices": ["cpu", "gpu"]}}


def helped(flags):
    parser = ArgumentParser("tilepipe run")
    for name, options in flags.items():
        if options is not GONE:
            parser.add_argument(name, **options)
    return {"run": flags_in(parser.format_help())}


@pytest.mark.parametrize(
    ("change", "fails"),
    [
        ({"--all": GONE}, True),
        ({"config": GONE}, True),
        ({"--all": {}}, True),
        ({"--device": {"choices": ["cpu"]}}, True),
        ({"--new": {"required": True}}, True),
        ({"more": {}}, True),
        ({"--new": {"nargs": "+"}, "more": {"nargs": "?"}}, False),
        ({"--device": {"choices": ["cpu", "tpu", "gpu"]}}, False),
        ({"config": {"metavar": "FILE", "help": "unlike --all"}}, False),
    ],
)
def test_changed_flags(change, fails):
    assert bool(lost_calls(helped(FLAGS), helped(FLAGS | change))) == fails


def test_a_lost_command_or_a_flag_lost_from_prose():
    assert lost_calls(helped(FLAGS), {})
    assert lost_calls({"warp": flags_in("It takes -te -tr.")}, {"warp": flags_in("It takes -tr.")})


@pytest.mark.parametrize(
    ("new", "fails"),
    [
        (lambda a, b=None: 0, True),
        (lambda z, b=None, *, c=False: 0, True),
        (lambda a, *, b=None, c=False: 0, True),
        (lambda a, b=None, *, c=True: 0, True),
        (lambda a, z=1, b=None, *, c=False: 0, True),
        (lambda a, b=None, *, c=False, z: 0, True),
        (lambda a=1, b=None, y=1, *, z=1, c=False: 0, False),
    ],
)
def test_a_changed_signature(new, fails):
    old = signature_of(lambda a, b=None, *, c=False: 0)
    assert bool(lost_calls({"run": old}, {"run": signature_of(new)})) == fails


@pytest.mark.parametrize(
    ("new", "fails"),
    [
        ({"a": [{"b": 1}]}, True),
        ({"a": [{}], "c": None}, True),
        ({"a": [{"b": "1"}], "c": None}, True),
        ({"a": [{"b": 1}, {"b": None}], "c": None}, True),
        ({"a": [{"b": 2.5, "z": 1}], "c": "known"}, False),
    ],
)
def test_changed_fields(new, fails):
    old = fields_of({"report": {"a": [{"b": 1}], "c": None}})
    assert bool(lost_fields(old, fields_of({"report": new}))) == fails


@pytest.mark.parametrize(
    ("word", "other", "fails"),
    [
        ("chunks", "squares", True),
        ('run="1",', "", True),
        ("done", "over", True),
        ("gauge", "untyped", True),
        ('run="1"', 'run="2",host="a"', False),
    ],
)
def test_changed_metrics(word, other, fails):
    text = '# TYPE tilepipe_chunks gauge\ntilepipe_chunks{run="1",state="done"} 3\n'
    assert bool(lost_facts(metrics_in(text), metrics_in(text.replace(word, other)))) == fails


def test_a_changed_exit_code_or_a_lost_route():
    old = {"run, stopped": 1, "GET /tilepipe": "200 text/html"}
    assert lost_values(old, old | {"run, stopped": 130})
    assert lost_values(old, old | {"GET /tilepipe": "404"})
    assert lost_values(old, {"run, stopped": 1})
    assert not lost_values(old, old | {"plan": 0})
