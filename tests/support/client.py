"""A small MCP client that shows the wire, the stderr and the process of a stdio server."""

import itertools
import json
import subprocess
from collections import defaultdict
from contextlib import asynccontextmanager, suppress

import trio

from supervisors import open_companions

META = "io.modelcontextprotocol/"
INFO = {"name": "tests", "version": "1"}


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code, self.data = error["code"], error.get("data")


class Result:
    """A tool's result. `result["field"]` reads its structured content."""

    def __init__(self, raw):
        self.raw = raw
        self.is_error = raw.get("isError", False)
        self.data = raw.get("structuredContent")
        self.texts = [block["text"] for block in raw["content"] if block["type"] == "text"]
        self.text = self.texts[0] if self.texts else ""

    def __getitem__(self, field):
        return self.data[field]

    def __repr__(self):
        return repr(self.raw)[:2000]


class Client:
    """`on_form(params)` is an async function that returns an elicitation result."""

    def __init__(self, process, era, on_form, capabilities):
        self.process, self.era, self.on_form = process, era, on_form
        self.capabilities = capabilities or ({"elicitation": {"form": {}}} if on_form else {})
        self.frames = []  # all that the server has sent
        self.stderr = ""
        self.ended = trio.Event()
        self.reading = trio.Lock()  # Hold it to play a client that has stopped reading.
        self._ids = itertools.count(1)
        self._answered = defaultdict(trio.Event)
        self._answers = {}
        self._writing = trio.Lock()

    @property
    def progress(self):
        return [f["params"] for f in self.frames if f.get("method") == "notifications/progress"]

    async def write(self, data):
        with trio.CancelScope(shield=True):
            async with self._writing:
                await self.process.stdin.send_all(data)

    async def send(self, **frame):
        await self.write(json.dumps({"jsonrpc": "2.0", **frame}).encode() + b"\n")

    async def begin(self, method, params=None, request_id=None):
        """Send a request and return its id, for `finish` or `cancel`."""
        request_id = next(self._ids) if request_id is None else request_id
        meta = {"progressToken": request_id} if method == "tools/call" else {}
        if self.era == "modern":
            meta[f"{META}protocolVersion"] = "2026-07-28"
            meta[f"{META}clientInfo"] = INFO
            meta[f"{META}clientCapabilities"] = self.capabilities
        params = (params or {}) | ({"_meta": meta} if meta else {})
        await self.send(id=request_id, method=method, params=params)
        return request_id

    async def finish(self, request_id):
        if not self.ended.is_set():
            await self._answered[request_id].wait()
        self._answered.pop(request_id, None)
        if request_id not in self._answers:
            raise EOFError(f"the server ended without answering:\n{self.stderr}")
        frame = self._answers.pop(request_id)
        if "error" in frame:
            raise RpcError(frame["error"])
        return frame["result"]

    async def request(self, method, params=None):
        return await self.finish(await self.begin(method, params))

    async def cancel(self, request_id):
        await self.send(method="notifications/cancelled", params={"requestId": request_id})

    async def begin_call(self, tool, /, **arguments):
        return await self.begin("tools/call", _call(tool, arguments))

    async def finish_call(self, request_id):
        return Result(await self.finish(request_id))

    async def attempt(self, tool, /, **arguments):
        """Call a tool, filling in any forms. The result may be an error."""
        params = _call(tool, arguments)
        result = await self.request("tools/call", params)
        while result.get("resultType") == "input_required":
            asked = result["inputRequests"].items()
            answers = {key: await self.on_form(request["params"]) for key, request in asked}
            retry = {"requestState": result["requestState"], "inputResponses": answers}
            result = await self.request("tools/call", params | retry)
        return Result(result)

    async def call(self, tool, /, **arguments):
        """Call a tool that must succeed."""
        result = await self.attempt(tool, **arguments)
        assert not result.is_error, f"{result}\n{self.stderr}"
        return result

    async def refusal(self, tool, /, **arguments):
        """Call a tool that must fail, and return the error's structured content."""
        result = await self.attempt(tool, **arguments)
        assert result.is_error, result
        return result.data

    async def open(self):
        if self.era == "modern":
            return await self.request("server/discover")
        hello = {"protocolVersion": "2025-11-25", "clientInfo": INFO}
        result = await self.request("initialize", hello | {"capabilities": self.capabilities})
        await self.send(method="notifications/initialized")
        return result

    async def _read(self, nursery):
        parts = []
        with suppress(trio.ClosedResourceError):
            async for chunk in self.process.stdout:
                async with self.reading:
                    *ended, rest = chunk.split(b"\n")
                for part in ended:
                    self._dispatch(json.loads(b"".join([*parts, part])), nursery)
                    parts = []
                parts.append(rest)
        self.ended.set()
        for event in self._answered.values():
            event.set()

    def _dispatch(self, frame, nursery):
        self.frames.append(frame)
        if "method" not in frame:
            self._answers[frame["id"]] = frame
            self._answered[frame["id"]].set()
        elif frame["method"] == "elicitation/create":
            nursery.start_soon(self._fill, frame)

    async def _fill(self, frame):
        await self.send(id=frame["id"], result=await self.on_form(frame["params"]))

    async def _read_stderr(self):
        with suppress(trio.ClosedResourceError):
            async for chunk in self.process.stderr:
                self.stderr += chunk.decode(errors="replace")


def _call(tool, arguments):
    return {"name": tool, "arguments": json.loads(json.dumps(arguments, default=str))}


@asynccontextmanager
async def open_stdio(argv, env, cwd, *, era="modern", on_form=None, capabilities=None, opened=True):
    """Leaving the block closes the server's stdin and waits for it to exit."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = await trio.lowlevel.open_process(argv, env=env, cwd=cwd, **pipes)
    client = Client(process, era, on_form, capabilities)
    try:
        async with open_companions() as nursery:
            nursery.start_soon(client._read, nursery)
            nursery.start_soon(client._read_stderr)
            if opened:
                await client.open()
            yield client
            await process.stdin.aclose()
            with trio.fail_after(30):
                await process.wait()
    except Exception as error:
        error.add_note(f"The server's stderr:\n{client.stderr[-4000:]}")
        raise
    finally:
        with trio.CancelScope(shield=True), suppress(ProcessLookupError):
            process.kill()
            await process.wait()
            for stream in (process.stdin, process.stdout, process.stderr):
                await stream.aclose()
