"""Another program's config file, edited so that all we do not change is kept."""

import copy
import difflib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from mcp_agents import state
from mcp_agents.flags import UsageError
from mcp_agents.jsonl import Json

Keys = tuple[str, ...]


class ConfigFile:
    """Raises `UsageError`, which never quotes the file: it may hold secrets."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._raw = self._read()
        text = self._raw.decode("utf-8-sig", "surrogateescape")
        self._before = self._text = text.replace("\r\n", "\n")
        try:
            self.data = self._parse(self._text) if text.strip() else {}
        except (ValueError, TOMLKitError) as error:
            line = getattr(error, "lineno", None) or getattr(error, "line", None)
            kind = "UTF-8 " + path.suffix[1:].upper()
            raise self._fault(
                f"is not valid {kind}" + (f" at line {line}" if line else "")
            ) from None
        self._original = copy.deepcopy(self.data)

    def get(self, keys: Keys, kind: type = dict) -> Any:
        value = (self.get(keys[:-1]) or {}).get(keys[-1]) if keys else self.data
        if value is not None and not isinstance(value, kind):
            raise self._fault(f"has the wrong kind of value for {'.'.join(keys)}")
        return value

    def set(self, keys: Keys, value: object) -> None:
        """Change as little as will do. None removes the key, and any table that this empties."""
        old = self.get(keys, object)
        if old == value:
            return
        if isinstance(old, dict) and isinstance(value, dict):
            for key in value | old:
                self.set((*keys, key), value.get(key))
        elif value is None and len(keys) > 1 and len(self.get(keys[:-1])) == 1:
            self.set(keys[:-1], None)
        else:
            # Edit from the deepest table that there is.
            while self.get(keys[:-1]) is None:
                keys, value = keys[:-1], {keys[-1]: value}
            if value is None:
                del self.get(keys[:-1])[keys[-1]]
            else:
                self.get(keys[:-1])[keys[-1]] = value
            self._text = self._edit(keys, old, copy.deepcopy(value))

    def diff(self) -> list[str]:
        """The keys that change. No value that was in the file is shown: it may be a secret."""
        try:
            as_meant = self._text == self._before or self._parse(self._text) == self.data
        except (ValueError, TOMLKitError):
            as_meant = False
        if not as_meant:
            raise UsageError(f"{self.path} has a layout that setup cannot keep; edit it by hand")
        return list(_changes((), self._original, self.data))

    def save(self, new_mode: int) -> None:
        target = self.path.resolve()
        text = self._text.replace("\n", "\r\n") if b"\r\n" in self._raw else self._text
        encoding = "utf-8-sig" if self._raw.startswith(b"\xef\xbb\xbf") else "utf-8"
        if self._read() != self._raw:
            raise UsageError(f"{self.path} was changed by another program just now; try again")
        if target.exists() and not os.access(target, os.W_OK):
            raise self._fault("is read-only")
        try:
            if self._text.strip() in ("", "{}") and not self.path.is_symlink():
                return target.unlink()
            mode = target.stat().st_mode & 0o777 if target.exists() else new_mode
            target.parent.mkdir(parents=True, exist_ok=True)
            state.write_atomically(target, text.encode(encoding, "surrogateescape"), mode)
            target.chmod(mode)  # whatever the umask
        except OSError as error:
            raise self._fault(f"cannot be written ({error.strerror})") from None

    def _read(self) -> bytes:
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            return b""
        except OSError as error:
            if self.path.is_dir() and not any(self.path.iterdir()):
                return b""  # A writable turn holds a guarded name with an empty folder.
            raise self._fault(f"cannot be read ({error.strerror})") from None

    def _fault(self, problem: str) -> UsageError:
        return UsageError(f"{self.path} {problem}; correct that and try again")

    def _parse(self, text: str) -> Json:
        raise NotImplementedError

    def _edit(self, keys: Keys, old: Any, value: Any) -> str:
        """The text with that one key set or removed, as it already is in `data`."""
        raise NotImplementedError


def _changes(keys: Keys, old: Any, new: Any) -> Iterator[str]:
    name = ".".join(keys)
    if isinstance(new, dict):
        old = old if isinstance(old, dict) else {}
        for key in old | new:
            if old.get(key) != new.get(key):
                yield from _changes((*keys, key), old.get(key), new.get(key))
    elif isinstance(old, list) and isinstance(new, list):
        added = [item for item in new if item not in old]
        if removed := len(old) + len(added) - len(new):
            yield f"- {name}: {removed} of its items"
        if added or not removed:
            yield f"+ {name} += {json.dumps(added, ensure_ascii=False)}"
    else:
        yield f"- {name}" if new is None else f"+ {name} = {json.dumps(new, ensure_ascii=False)}"


class JsonFile(ConfigFile):
    def _parse(self, text: str) -> Json:
        if not isinstance(data := json.loads(text, parse_constant=int), dict):  # NaN is not JSON
            raise self._fault("does not hold an object")
        return data

    def _edit(self, keys: Keys, old: Any, value: Any) -> str:
        before = self._before if '"' in self._before else '{\n  "\n'
        step = re.search(r'\n([ \t]*)"', before)
        layout: Json = {"indent": step[1]} if step else {"separators": (",", ":")}
        text = json.dumps(self.data, ensure_ascii=False, **layout) + "\n" * before.endswith("\n")
        # Half an emoji has no UTF-8 form, unlike a stray byte that was read as one.
        return re.sub(
            "[\ud800-\udfff]", lambda c: c[0] if c[0] in before else ascii(c[0])[1:-1], text
        )


class TomlFile(ConfigFile):
    def _parse(self, text: str) -> Json:
        return tomlkit.parse(text.encode().decode()).unwrap()

    def _item(self, value: Any, depth: int) -> Any:
        if isinstance(value, list):
            array = tomlkit.array()
            array.extend(value)
            return array.multiline(len(value) > 6)
        if not isinstance(value, dict):
            return value
        table = tomlkit.inline_table() if depth > 3 else {}
        table.update({key: self._item(inner, depth + 1) for key, inner in value.items()})
        return table

    def _edit(self, keys: Keys, old: Any, value: Any) -> str:
        text = self._text
        table: Any = tomlkit.parse(text)
        document, inline = table, False
        for key in keys[:-1]:
            table = table[key]
            inline |= isinstance(table, tomlkit.items.InlineTable)
        item = self._item(value, 4 if inline else len(keys))
        if type(item) is dict and old is None and len(keys) <= 2:
            added = tomlkit.dumps(_nested(keys, item))
            return text + "\n" * (2 - text.endswith("\n")) * bool(text) + added
        if value is None:
            del table[keys[-1]]
        elif isinstance(old, list) and value[: len(old)] == old:
            table[keys[-1]].extend(value[len(old) :])
        else:
            table[keys[-1]] = item
        return _keep_comments(text, document.as_string())


def _nested(keys: Keys, value: Json) -> Json:
    return {keys[0]: _nested(keys[1:], value)} if keys else value


def _keep_comments(before: str, after: str) -> str:
    """To tomlkit the comment above a table is part of the table before, and shares its fate."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    kept: list[str] = []

    def heading(lines: list[str]) -> int:
        text = [at for at, line in enumerate(lines) if line.strip()[:1] not in ("", "#")]
        return text[-1] + 1 if text else 0

    for change, i, j, k, m in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        if change == "insert" and "".join(old[j : j + 1]).startswith("["):
            kept[heading(kept) : heading(kept)] = "".join(new[k:m]).rstrip().splitlines(True)
        else:
            kept += new[k:m]
        if change == "delete":
            kept += "".join(old[i:j][heading(old[i:j]) :]).lstrip().splitlines(keepends=True)
    return (
        "".join(line if line.endswith("\n") else f"{line}\n" for line in kept).rstrip("\n") + "\n"
    )
