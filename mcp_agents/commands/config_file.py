"""Another program's config file, edited so that all we do not change keeps its very bytes."""

import copy
import difflib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError

from mcp_agents import state
from mcp_agents.flags import UsageError
from mcp_agents.tools import Json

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
            self._text = self._edit(keys, copy.deepcopy(value))
            if value is None:
                del self.get(keys[:-1])[keys[-1]]
            else:
                self.get(keys[:-1])[keys[-1]] = value

    def diff(self) -> list[str]:
        """Without context, in which another server's secret could stand."""
        try:
            as_meant = self._text == self._before or self._parse(self._text) == self.data
        except (ValueError, TOMLKitError):
            as_meant = False
        if not as_meant:
            raise UsageError(f"{self.path} has a layout that setup cannot keep; edit it by hand")
        before, after, name = self._before.splitlines(), self._text.splitlines(), str(self.path)
        return list(difflib.unified_diff(before, after, name, name, n=0, lineterm=""))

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
            raise self._fault(f"cannot be read ({error.strerror})") from None

    def _fault(self, problem: str) -> UsageError:
        return UsageError(f"{self.path} {problem}; correct that and try again")

    def _parse(self, text: str) -> Json:
        raise NotImplementedError

    def _edit(self, keys: Keys, value: Any) -> str:
        """The text with that one key set or removed. Its table exists."""
        raise NotImplementedError


class _Member(NamedTuple):
    key: str
    start: int
    value: int
    end: int


class JsonFile(ConfigFile):
    _DECODER, _BETWEEN = json.JSONDecoder(), re.compile(r"[\s,:]*")

    def _parse(self, text: str) -> Json:
        if not isinstance(data := json.loads(text, parse_constant=int), dict):  # NaN is not JSON
            raise self._fault("does not hold an object")
        return data

    def _skip(self, text: str, at: int) -> int:
        return self._BETWEEN.match(text, at).end()  # type: ignore[union-attr]

    def _members(self, text: str, brace: int) -> Iterator[_Member]:
        end = brace + 1
        while text[start := self._skip(text, end)] != "}":
            key, colon = self._DECODER.raw_decode(text, start)
            _, end = self._DECODER.raw_decode(text, value := self._skip(text, colon))
            yield _Member(key, start, value, end)

    def _edit(self, keys: Keys, value: Any) -> str:
        text = self._text if "{" in self._text else "{}\n"
        step = re.search(r'\n([ \t]+)"', text)

        def render(value: object, at: int) -> str:
            line = text[text.rfind("\n", 0, at) + 1 : at]
            lines = json.dumps(value, indent=step[1] if step else 2)
            return lines.replace("\n", "\n" + line[: len(line) - len(line.lstrip())])

        at = text.index("{")
        for key in keys:
            brace, members = at, list(self._members(text, at))
            found = {member.key: member for member in members}.get(key)
            at = found.value if found else -1
        if found and value is not None:
            return text[:at] + render(value, at) + text[found.end :]
        if not members or members == [found]:
            end = text.index("}", found.end if found else brace) + 1
            return text[:brace] + render({} if found else {key: value}, brace) + text[end:]
        if not found:  # At the front, where no other line needs a new comma.
            at = members[0].start
            return f'{text[:at]}"{key}": {render(value, at)},{text[brace + 1 :]}'
        if found == members[-1]:
            return text[: members[-2].end] + text[found.end :]
        return text[: found.start] + text[self._skip(text, found.end) :]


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

    def _edit(self, keys: Keys, value: Any) -> str:
        text, old = self._text, self.get(keys, object)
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
