"""List what a new surface has lost of an old one. Additions are free."""

_WORDING = {"$schema", "$defs", "$comment", "title", "description", "examples", "deprecated"}
_FLOORS = {"minimum", "exclusiveMinimum", "minItems", "minLength"}
_CEILINGS = {"maximum", "exclusiveMaximum", "maxItems", "maxLength"}


def lost_facts(old, new):
    return [f"gone: {fact}" for fact in old if fact not in new]


def lost_values(old, new):
    return [f"{key}: was {old[key]}, is {new.get(key)}" for key in old if new.get(key) != old[key]]


def lost_fields(old, new):
    """A field that was only ever seen as null may have any type."""
    filled = {path: new[path] for path in old if old[path] == ["null"] and path in new}
    return lost_values(old | filled, new)


def lost_calls(old, new):
    """For commands and functions, each of which `takes` some things and `needs` some."""
    lost = lost_facts(old, new)
    for name in sorted(old.keys() & new.keys()):
        was, now = old[name], new[name]
        lost += [f"{name}: {loss}" for loss in lost_facts(was["takes"], now["takes"])]
        lost += [f"{name}: now needs {each}" for each in now["needs"] if each not in was["needs"]]
    return lost


def lost_schema(old, new):
    """Each form that a value could take must still be allowed by some form of the new schema."""

    def narrowed(was, now, path):
        was, now = _resolved(was, old), _resolved(now, new)
        lost = []
        if "default" in was and now.get("default", ...) != was["default"]:
            lost.append(f"{path}: the default is no longer {was['default']!r}")
        for form in _forms(was, old):
            kind = form.get("type")
            kinds = {kind, None, "number" if kind == "integer" else None}
            rivals = [each for each in _forms(now, new) if each.get("type") in kinds]
            tries = [list(tighter(form, rival, path)) for rival in rivals]
            lost += min(tries, key=len, default=[f"{path}: can no longer be {kind}"])
        return list(dict.fromkeys(lost))

    def tighter(was, now, path):
        for key, each in was.get("properties", {}).items():
            if key in now.get("properties", {}):
                yield from narrowed(each, now["properties"][key], f"{path}.{key}")
            else:
                yield f"{path}.{key}: gone"
        for key in sorted(now.keys() - _WORDING - {"type", "default", "properties"}):
            if key == "items":
                yield from narrowed(was.get(key, {}), now[key], f"{path}[]")
            elif key == "prefixItems" and len(was.get(key, ())) == len(now[key]):
                for one, other in zip(was[key], now[key], strict=True):
                    yield from narrowed(one, other, f"{path}[]")
            elif not _is_as_wide(key, was.get(key), now[key]):
                yield f"{path}: {key} was {was.get(key)}, is {now[key]}"

    return narrowed(old, new, "config")


def _is_as_wide(key, was, now):
    """A keyword that is not known here must stay as it was."""
    if key == "required":
        return set(now) <= set(was or ())
    if key == "additionalProperties" and (now is True or was is False):
        return True
    if was is None:
        return False
    if key == "enum":
        return all(value in now for value in was)
    if key in _FLOORS:
        return now <= was
    return now >= was if key in _CEILINGS else now == was


def _resolved(node, root):
    """Definitions are followed, so their names are free to change."""
    if "$ref" not in node:
        return node
    rest = {key: value for key, value in node.items() if key != "$ref"}
    return root["$defs"][node["$ref"].rpartition("/")[2]] | rest


def _forms(node, root):
    """Its alternatives, each of one type."""
    node = dict(_resolved(node, root))
    if options := node.pop("anyOf", None):
        return [form for each in options for form in _forms(node | _resolved(each, root), root)]
    if isinstance(node.get("type"), list):
        return [node | {"type": kind} for kind in node["type"]]
    return [node]


COMPARISONS = {
    "schema": lost_schema,
    "flags": lost_calls,
    "signatures": lost_calls,
    "facts": lost_facts,
    "values": lost_values,
    "fields": lost_fields,
}
