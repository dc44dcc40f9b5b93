"""Answers the opening of a stdio connection before the SDK is loaded.

The SDK takes half a second to import, Codex waits about one second for a server, and most bridges
are never called. So requests of a known-good shape get the SDK's own recorded answers (see
`generate`), and at the first frame of any other kind the connection is handed over. The front
imports nothing that a test does not list, and builds an error only when nothing else can load.
"""

import _json
import os
lazy from typing import Any

from mcp_agents.mcp import announce
lazy from mcp_agents.settings import Settings

MAX_LINE = 1 << 16
MAX_FRAME = 10 << 20
META = "io.modelcontextprotocol/"
ENVELOPE = {f"{META}protocolVersion", f"{META}clientInfo", f"{META}clientCapabilities"}
CATALOGS = os.path.join(os.path.dirname(__file__), "catalog")


class _Json:
    """Options for the scanner behind `json`. That module imports `re`, a third of our start."""

    strict = True
    parse_float, parse_int, parse_constant = float, int, int  # With `int`, a NaN raises.

    def __getattr__(self, hook: str) -> None:
        """No hook is set, whichever ones this version of Python has."""


def _load(text: str) -> Any:
    value, end = _json.make_scanner(_Json())(text, 0)  # type: ignore[arg-type]
    return value if end == len(text) else None


def _read_catalog(provider: str) -> list[list[bytes]]:
    try:
        with open(os.path.join(CATALOGS, f"{provider}.txt"), "rb") as catalog:
            return [line.split(b" ", 2) for line in catalog.read().splitlines()]
    except FileNotFoundError:  # Until `make catalog` has seen a new agent, the SDK answers for it.
        return []


def _reply(request_id: int | str, member: bytes) -> bytes:
    quoted = _json.encode_basestring_ascii(request_id) if type(request_id) is str else request_id
    return b'{"jsonrpc":"2.0","id":%b,%b}\n' % (str(quoted).encode(), member)


class Front:
    """Each line of a catalog has protocol versions, a method and the JSON text of its result."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.handshake: list[bytes] = []  # The SDK replays these, if the era is legacy.
        self.unread = self.unsent = b""
        self._version = ""
        self.answers = {
            (version, method.decode()): result
            for versions, method, result in _read_catalog(settings.provider)
            for version in versions.decode().split(",")
        }

    def serve(self) -> str | None:
        """Return why the connection ended, or None if it is the SDK's turn."""
        while True:
            line, newline, rest = self.unread.partition(b"\n")
            if len(line) > MAX_LINE:
                return None
            try:
                if not newline:
                    if not (chunk := os.read(0, MAX_LINE)):
                        return None if line.strip() else "stdin-end"
                    self.unread += chunk
                    continue
                if (reply := self.answer(line)) is None:
                    return None
                self.unread, self.unsent = rest, reply
                while self.unsent:
                    self.unsent = self.unsent[os.write(1, self.unsent) :]
            except BlockingIOError:  # The client made the pipe non-blocking, which trio can take.
                return None
            except OSError:
                return "stdout-epipe" if newline else "stdin-close"

    def answer(self, line: bytes) -> bytes | None:
        """The reply, which is empty for a notification, or None to defer."""
        try:
            frame = _load(line.decode().strip())
            if b"\\ud" in line.lower() or frame.pop("jsonrpc") != "2.0":
                return None
            method, params = frame.pop("method"), frame.pop("params", {})
            if not frame and (method, params) == ("notifications/initialized", {}):
                if len(self.handshake) != 1:
                    return None
                self.handshake.append(line)
                return b""
            request_id = frame.pop("id")
            version = self._version_of(method, params)
            result = self.answers[version, method]
        except Exception:  # Whatever is wrong with it, the SDK will say.
            return None
        if frame or type(request_id) not in (int, str):
            return None
        if method == "initialize":
            self._version, self.handshake = version, [line]
        if method != "server/discover":  # A client may still follow that with `initialize`.
            announce.ready(self.settings, "legacy" if self.handshake else "modern")
        return _reply(request_id, b'"result":' + result)

    def accepts(self, meta: dict[str, Any]) -> bool:
        """Whether a request with this `_meta` is of a known-good shape, at this point."""
        try:
            version = self._version_of("tools/list", {"_meta": dict(meta)})
        except Exception:
            return False
        return (version, "tools/list") in self.answers

    def refuse_all(self, code: str, message: str) -> str:
        """Serve on without the SDK: what needs it gets this error. Returns why that ended."""
        error = f'"code":-32603,"message":"{message}","data":{{"code":"{code}"}}'
        try:
            os.set_blocking(0, True)
            os.set_blocking(1, True)
            with open(0, "rb", closefd=False) as stdin, open(1, "wb", closefd=False) as stdout:
                stdout.write(self.unsent)
                while True:
                    stdout.flush()
                    line, newline, self.unread = self.unread.partition(b"\n")
                    if not newline and not (line := line + stdin.readline(MAX_FRAME)):
                        return "stdin-end"
                    if (reply := self.answer(line)) is not None:
                        stdout.write(reply)
                    elif (request_id := _id_of(line)) is not None:
                        stdout.write(_reply(request_id, b'"error":{%b}' % error.encode()))
        except OSError:
            return "stdout-epipe"

    def _version_of(self, method: str, params: Any) -> str:
        """The protocol version that a request is in. Raises, or is empty, for an unknown shape."""
        meta = params.pop("_meta", {})
        if type(meta.pop("progressToken", 0)) not in (int, str):
            return ""
        if method == "initialize":
            known = not (self.handshake or meta) and len(params) == 3
            client = params["clientInfo"], params["capabilities"]
            return str(params["protocolVersion"]) if known and _is_client(*client) else ""
        if params or self.handshake:
            return "" if params or meta or len(self.handshake) < 2 else self._version
        client = meta[f"{META}clientInfo"], meta[f"{META}clientCapabilities"]
        version = str(meta[f"{META}protocolVersion"])
        modern = (version, "server/discover") in self.answers
        return version if modern and meta.keys() == ENVELOPE and _is_client(*client) else ""


def _id_of(line: bytes) -> int | str | None:
    """None unless the line is a request."""
    try:
        frame = _load(line.decode("utf-8", "replace").strip())
        return frame["id"] if frame["method"] and type(frame["id"]) in (int, str) else None
    except Exception:
        return None


def _is_client(info: Any, capabilities: Any) -> bool:
    named = "name" in info and "version" in info and "icons" not in info
    return (
        named
        and all(type(value) is str for value in info.values())
        and all(
            type(value) is (bool if key == "listChanged" and name == "roots" else dict)
            for name, capability in capabilities.items()
            for key, value in capability.items()
        )
    )
