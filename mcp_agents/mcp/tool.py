"""What a tool is. One Struct gives both its schema and its validation."""

import functools
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from mcp_agents.errors import InvalidArguments, ToolError
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.jsonl import Json, summarize
from mcp_agents.turns.threads import canonical_id

NON_BLANK, ABSOLUTE = r"\S", r"^/"
Text = Annotated[str, Meta(pattern=NON_BLANK)]
AbsolutePath = Annotated[str, Meta(pattern=ABSOLUTE)]
Count = Annotated[int, Meta(ge=0)]

# What a tool may do, which clients use to decide whether to ask their user first.
Effect = Literal["reads", "consults", "manages", "writes"]
ANNOTATIONS: dict[Effect, Json] = {
    "reads": {"readOnlyHint": True},
    # Such a tool spends tokens, but changes no file.
    "consults": {"destructiveHint": False},
    # Such a tool changes only our own records, in a way that can be taken back.
    "manages": {"destructiveHint": False, "openWorldHint": False},
    "writes": {"destructiveHint": True},
}


class Arguments(msgspec.Struct, forbid_unknown_fields=True):
    """Base of every tool's arguments. Pass `forbid_unknown_fields=False` for an open schema."""


class Reply(msgspec.Struct, frozen=True):
    """Clients show the model either the text blocks or `data`, so each is complete alone."""

    text: str
    data: Json | None = None
    footer: str = ""  # This second text block has ids, and what to call next.
    is_error: bool = False
    task: Task | None = None  # With this, the call is answered with the task instead.

    @classmethod
    def of_error(cls, error: ToolError) -> Reply:
        footer = summarize({"code": error.code, **error.fields})
        return cls(f"mcp-agents: {error.message}", error.payload(), footer, is_error=True)


class Form(msgspec.Struct, frozen=True):
    message: str
    schema: Json


class Filled(msgspec.Struct, frozen=True):
    action: str  # It is accept, decline or cancel.
    content: Json


class Task(msgspec.Struct, frozen=True, kw_only=True):
    """Jobs that the client follows by itself, and whose reply it brings to its model."""

    id: str
    status: Literal["working", "input_required", "completed", "cancelled"] = "working"
    message: str  # The person sees it, and so does the model if the task was cancelled.
    created: float
    updated: float
    forms: dict[str, Form] = {}  # The keys are the ids of the agent's requests.
    reply: Reply | None = None


@dataclass
class Call:
    """The caller's side of one tool call, whatever the transport and protocol era."""

    tool: str
    request_id: str | None = None
    depth: int = 0  # A daemon's caller runs under this many delegated agents.
    client: str = ""  # This is the name that the client gives itself.
    meta: Json = field(default_factory=dict)
    takes_tasks: bool = False
    # Each of these is None if the client cannot take it.
    progress: Callable[[str], Awaitable[None]] | None = None
    elicit: Callable[[Form], Awaitable[Filled]] | None = None


# It may raise `ToolError`.
type Handler[A: Arguments] = Callable[[Runtime, A, Call], Awaitable[Reply]]


@dataclass(frozen=True)
class Tool[A: Arguments]:
    """One Struct serves every agent, so a tool can leave out, rename and narrow its fields."""

    name: str
    description: str
    effect: Effect
    arguments: type[A]
    run: Handler[A] = field(repr=False)
    without: Collection[str] = ()
    renamed: Mapping[str, str] = field(default_factory=dict)
    narrowed: Mapping[str, Json] = field(default_factory=dict)  # The work itself checks these.

    @functools.cached_property
    def _fields(self) -> dict[str, msgspec.structs.FieldInfo]:
        """Those that are offered, by the names that callers use."""
        fields = msgspec.structs.fields(self.arguments)
        offered = (each for each in fields if each.name not in self.without)
        return {self.renamed.get(each.name, each.name): each for each in offered}

    @functools.cached_property
    def schema(self) -> Json:
        generated = msgspec.json.schema(self.arguments)
        schema: Json = _plain(generated, generated["$defs"])
        schema["properties"] = {
            name: schema["properties"][each.name] | self.narrowed.get(each.name, {})
            for name, each in self._fields.items()
        }
        return schema

    def describe(self) -> Json:
        return {
            "name": self.name,
            "description": self.description,
            "inputSchema": self.schema,
            "annotations": ANNOTATIONS[self.effect],
        }

    def parse(self, given: Json) -> A:
        fields = self._fields
        given = {name: _canonical(name, value) for name, value in given.items()}
        known = {fields[name].name: value for name, value in given.items() if name in fields}
        problem = ""
        if len(known) == len(given) or not self._is_closed:
            try:
                return msgspec.convert(known, self.arguments)
            except msgspec.ValidationError as error:
                problem = str(error)
        # With no fault in any one field, it was the Struct's own `__post_init__`.
        raise InvalidArguments(*self._faults(given) or [("arguments", problem)])

    @property
    def _is_closed(self) -> bool:
        return self.arguments.__struct_config__.forbid_unknown_fields

    def _faults(self, given: Json) -> list[tuple[str, str]]:
        fields = self._fields
        missing = [name for name in fields if fields[name].required and name not in given]
        faults = [(name, "is required") for name in missing]
        if self._is_closed:
            faults += [(name, "is not supported") for name in sorted(given.keys() - fields.keys())]
        for name in filter(given.__contains__, fields):
            try:
                msgspec.convert(given[name], fields[name].type)
            except msgspec.ValidationError:
                faults.append((name, f"must be {expected(self.schema['properties'][name])}"))
        return faults


def _canonical(name: str, value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():  # To JSON Schema, 1.0 is an integer.
        return int(value)
    if name in ("threadId", "forkFrom") and isinstance(value, str):
        return canonical_id(value)
    return value


def _plain(node: Any, definitions: Json) -> Any:
    """A schema without references, null branches or titles, which clients drop or mangle."""
    if isinstance(node, list):
        return [_plain(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    node = dict(node)
    if reference := node.pop("$ref", None):
        definition = definitions[reference.rpartition("/")[2]]
        node = {k: v for k, v in definition.items() if k != "description"} | node
    branches = [branch for branch in node.get("anyOf", ()) if branch != {"type": "null"}]
    if len(branches) == 1:
        del node["anyOf"]
        return _plain(branches[0] | node, definitions)
    if "enum" in node:
        node = {"type": "string"} | node
    plain = {}
    for key, value in node.items():
        if key == "properties":
            plain[key] = {name: _plain(inner, definitions) for name, inner in value.items()}
        elif key not in ("title", "discriminator", "$defs") and value not in (None, []):
            plain[key] = _plain(value, definitions)
    return plain


def expected(schema: Json) -> str:
    """What a schema asks for, in words."""
    return " ".join(_requirements(schema))


def _requirements(schema: Json) -> Iterator[str]:
    if "anyOf" in schema:
        yield " or ".join(map(expected, schema["anyOf"]))
    elif "enum" in schema:
        yield ("one of " if len(schema["enum"]) > 1 else "") + ", ".join(schema["enum"])
    elif "properties" in schema:
        members = (f"{name}: {expected(inner)}" for name, inner in schema["properties"].items())
        yield "{" + ", ".join(members) + "}"
    elif "items" in schema:
        yield f"a list, each item {expected(schema['items'])}"
    elif schema.get("pattern") in (NON_BLANK, ABSOLUTE):
        yield "an absolute path" if schema["pattern"] == ABSOLUTE else "non-blank text"
    else:
        kinds = {"string": "text", "boolean": "true or false", "integer": "a whole number"}
        yield kinds.get(schema.get("type", ""), "an object")
    bounds = {
        "minimum": "from {}",
        "maximum": "to {}",
        "maxLength": "of at most {} characters",
        "minItems": "(at least {})",
        "maxItems": "(at most {})",
    }
    yield from (words.format(schema[key]) for key, words in bounds.items() if key in schema)
