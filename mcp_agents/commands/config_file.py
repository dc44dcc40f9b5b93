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
INLINE_DEPTH = 4  # A TOML table that has this many keys in its name is written inline.
MAX_ITEMS_ON_A_LINE = 6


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
            place = f" at line {line}" if line else ""
            raise self._fault(f"is not valid UTF-8 {path.suffix[1:].upper()}{place}") from None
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
        except ValueError, TOMLKitError:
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
            target.chmod(mode)  # The umask may have narrowed it.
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
        data = json.loads(text, parse_constant=int)  # With `int`, a NaN raises.
        if not isinstance(data, dict):
            raise self._fault("does not hold an object")
        return data

    def _edit(self, keys: Keys, old: Any, value: Any) -> str:
        has_keys = '"' in self._before
        sample = self._before if has_keys else '{\n  "key": 0\n}\n'  # The layout follows this.
        indented = re.search(r'\n([ \t]*)"', sample)
        layout: Json = {"indent": indented[1]} if indented else {"separators": (",", ":")}
        text = json.dumps(self.data, ensure_ascii=False, **layout)
        if sample.endswith("\n"):
            text += "\n"

        def writable(surrogate: re.Match[str]) -> str:
            """A stray byte goes back as it was read. Half an emoji can only be escaped."""
            return surrogate[0] if surrogate[0] in sample else f"\\u{ord(surrogate[0]):04x}"

        return re.sub("[\ud800-\udfff]", writable, text)


class TomlFile(ConfigFile):
    def _parse(self, text: str) -> Json:
        return tomlkit.parse(text.encode().decode()).unwrap()  # A stray byte fails to encode.

    def _item(self, value: Any, depth: int) -> Any:
        if isinstance(value, list):
            array = tomlkit.array()
            array.extend(value)
            return array.multiline(len(value) > MAX_ITEMS_ON_A_LINE)
        if not isinstance(value, dict):
            return value
        table = tomlkit.inline_table() if depth >= INLINE_DEPTH else {}
        table.update({key: self._item(inner, depth + 1) for key, inner in value.items()})
        return table

    def _edit(self, keys: Keys, old: Any, value: Any) -> str:
        text = self._text
        table: Any = tomlkit.parse(text)
        document, inline = table, False
        for key in keys[:-1]:
            table = table[key]
            inline |= isinstance(table, tomlkit.items.InlineTable)
        item = self._item(value, INLINE_DEPTH if inline else len(keys))
        if type(item) is dict and old is None and len(keys) <= 2:
            # A new section is appended as text, after a blank line, so that nothing else moves.
            added = tomlkit.dumps(_nested(keys, item))
            return text.removesuffix("\n") + "\n\n" + added if text else added
        if value is None:
            del table[keys[-1]]
        elif isinstance(old, list) and value[: len(old)] == old:
            table[keys[-1]].extend(value[len(old) :])
        else:
            table[keys[-1]] = item
        return _keep_comments(text, document.as_string())


def _nested(keys: Keys, value: Json) -> Json:
    return {keys[0]: _nested(keys[1:], value)} if keys else value


def _end_of_settings(lines: list[str]) -> int:
    """Where the blank lines and comments at the end begin."""
    settings = [at for at, line in enumerate(lines) if line.strip()[:1] not in ("", "#")]
    return settings[-1] + 1 if settings else 0


def _keep_comments(before: str, after: str) -> str:
    """To tomlkit the comment above a table is part of the table before, and shares its fate."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    kept: list[str] = []
    changes = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    for change, old_start, old_end, new_start, new_end in changes:
        removed, added = old[old_start:old_end], new[new_start:new_end]
        precedes_a_table = old_end < len(old) and old[old_end].startswith("[")
        if change == "insert" and precedes_a_table:  # The lines go above that table's comment.
            at = _end_of_settings(kept)
            kept[at:at] = "".join(added).rstrip().splitlines(keepends=True)
        elif change == "delete":  # The comment above the next table stays.
            comment = removed[_end_of_settings(removed) :]
            kept += "".join(comment).lstrip().splitlines(keepends=True)
        else:
            kept += added
    text = "".join(line.removesuffix("\n") + "\n" for line in kept)
    return text.rstrip("\n") + "\n"
