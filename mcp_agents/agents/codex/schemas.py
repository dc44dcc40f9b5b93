"""A caller's JSON Schema in the strict form that OpenAI demands, and the answer back out of it.

In that form every object is closed and all its keys are required, so an optional key becomes one
that may be null. Keywords that the form lacks, such as `maxLength`, go into the description: the
model has to know of them, because the bridge checks them afterwards.
"""

from typing import Any

import msgspec

from mcp_agents.jsonl import Json, as_json

DEFINITIONS = ("$defs", "definitions")
KEPT = {"type", "enum", "const", "description", "title", "pattern", "multipleOf"}
KEPT |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems"}
REBUILT = {
    "properties",
    "required",
    "additionalProperties",
    "items",
    "anyOf",
    "oneOf",
    *DEFINITIONS,
}
NOT_FOR_THE_MODEL = {"$schema", "$id", "$comment"}
# Without these a schema would describe other values altogether.
INEXPRESSIBLE = {"allOf", "patternProperties", "prefixItems", "if", "dependentSchemas"}
MAX_DEPTH = 10  # OpenAI takes no deeper schema.


class _Inexpressible(Exception):
    pass


def strict_form(schema: Json) -> Json | None:
    """None if there is none, as for a list at the top or an object with free keys."""
    if schema.get("type") != "object" or "$ref" in schema or _branches(schema):
        return None
    try:
        return _strict(schema, schema, 0)
    except _Inexpressible:
        return None


def _strict(node: object, root: Json, depth: int) -> Json:
    if not isinstance(node, dict) or INEXPRESSIBLE & node.keys() or depth > MAX_DEPTH:
        raise _Inexpressible
    if "$ref" in node:
        _follow(node["$ref"], root)
        reference = {"$ref": node["$ref"]}  # OpenAI allows no keyword beside it.
        description = _description(node, enforced={"$ref", "description"})
        return {"anyOf": [reference], "description": description} if description else reference
    strict = {key: value for key, value in node.items() if key in KEPT}
    if description := _description(node, enforced=KEPT | REBUILT):
        strict["description"] = description
    for key in DEFINITIONS:
        if key in node:
            strict[key] = {name: _strict(each, root, depth + 1) for name, each in node[key].items()}
    if branches := _branches(node):
        if "properties" in node:
            raise _Inexpressible
        return strict | {"anyOf": [_strict(branch, root, depth + 1) for branch in branches]}
    kinds = node.get("type") or ("string" if _is_text_choice(node) else None)
    if not kinds:
        raise _Inexpressible
    strict["type"] = kinds
    if "array" in kinds:
        strict["items"] = _strict(node.get("items"), root, depth + 1)
    if "object" in kinds:
        strict |= _strict_object(node, root, depth)
    return strict


def _description(node: Json, enforced: set[str]) -> str:
    """The node's own description, followed by the keywords that OpenAI will not enforce."""
    others = {key: node[key] for key in node if key not in enforced | NOT_FOR_THE_MODEL}
    addition = f"Further keywords of its schema: {as_json(others)}" if others else ""
    return "\n".join(filter(None, [node.get("description"), addition]))


def _strict_object(node: Json, root: Json, depth: int) -> Json:
    properties, required = node.get("properties", {}), node.get("required", [])
    # A schema that lists its keys and says nothing of others is taken to want no others.
    has_free_keys = node.get("additionalProperties", not properties) is not False
    if has_free_keys or not properties.keys() >= set(required):
        raise _Inexpressible
    strict = {name: _strict(each, root, depth + 1) for name, each in properties.items()}
    for name in strict.keys() - set(required):
        if not _takes_null(properties[name]):
            strict[name] = {"anyOf": [strict[name], {"type": "null"}]}
    return {"properties": strict, "required": list(strict), "additionalProperties": False}


def _branches(node: Json) -> list[Any]:
    return list(node.get("anyOf") or node.get("oneOf") or ())


def _is_text_choice(node: Json) -> bool:
    return all(isinstance(value, str) for value in node.get("enum", [node.get("const")]))


def _takes_null(node: Json) -> bool:
    return "null" in node.get("type", ()) or any(map(_takes_null, _branches(node)))


def _follow(reference: str, root: Json) -> Json:
    target: Json | None = None
    match reference.split("/"):
        case ["#"]:
            target = root
        case ["#", section, name] if section in DEFINITIONS:
            target = root.get(section, {}).get(name)
    if not isinstance(target, dict):
        raise _Inexpressible
    return target


def restore(schema: Json, answer: str) -> str:
    """The answer without the nulls that stand for absent keys. If it has none, it is unchanged."""
    try:
        value = msgspec.json.decode(answer)
        restored = _without_fillers(value, schema, schema)
    except msgspec.DecodeError, RecursionError:
        return answer
    return answer if restored == value else msgspec.json.encode(restored).decode()


def _without_fillers(value: Any, node: Json, root: Json) -> Any:
    for shape in _shapes(node, root, set()):
        if isinstance(value, list) and "items" in shape:
            return [_without_fillers(each, shape["items"], root) for each in value]
        properties, required = shape.get("properties", {}), shape.get("required", ())
        if isinstance(value, dict) and value.keys() == properties.keys():
            return {
                key: _without_fillers(each, properties[key], root)
                for key, each in value.items()
                if each is not None or key in required or _takes_null(properties[key])
            }
    return value


def _shapes(node: Json, root: Json, followed: set[str]) -> list[Json]:
    """The plain schemas that a value may fit, with references and alternatives opened."""
    if (reference := node.get("$ref")) is None:
        branches = _branches(node)
        return [shape for each in branches for shape in _shapes(each, root, followed)] or [node]
    if reference in followed:
        return []
    followed.add(reference)
    return _shapes(_follow(reference, root), root, followed)
