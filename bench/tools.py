"""Each tool of each provider, through stdio and HTTP, on a small and a ten times larger input."""

from functools import partial
from typing import NamedTuple

from bench import servers
from bench.measure import figure, race
from tests.support.acp import open_acp_agent
from tests.support.browser import open_lab
from tests.support.codex import ask
from tests.support.scripted_anthropic import bash, directive
from tests.support.world import OLD_CODEX, installed, until

SIZES = 10_000, 100_000  # The prompt and the answer each have this many characters.
SENTENCE = "Check the parser and its tests again now. "


class ToolRow(NamedTuple):
    provider: str
    tool: str
    stdio: list[float]  # These are milliseconds, one figure for each size.
    http: list[float]

    HEADINGS = (
        *("Provider", "Tool", "stdio, ms", "10x input", "Ratio"),
        *("HTTP, ms", "10x input", "Ratio", "HTTP / stdio"),
    )

    def cells(self):
        def growth(small, large):
            return figure(small), figure(large), f"{large / small:.2f}"

        http = [""] * 4
        if self.http:
            http = [*growth(*self.http), f"{self.http[0] / self.stdio[0]:.2f}"]
        return self.provider, f"`{self.tool}`", *growth(*self.stdio), *http


async def _collect(call, name, job):
    """The tools that read a job. `-wait` includes the rest of the turn."""
    (entry,) = (await call(f"{name}-wait", jobIds=[job["jobId"]]))["jobs"]
    assert entry["state"] == "completed", entry
    await call(f"{name}-status", jobId=job["jobId"], cursor=0)
    await call(f"{name}-result", jobId=job["jobId"])
    await call(f"{name}-jobs")


async def _end(call, client, name, job):
    await call(f"{name}-cancel", jobId=job["jobId"])
    await client.call(f"{name}-wait", jobIds=[job["jobId"]])


async def _change(world, call, client, name, prompt):
    """The tools for a turn's changes. `prompt` writes as many characters as the input has."""
    task = ask(world, prompt, "workspace-write", worktree=True)
    job = {"jobId": (await client.call(name, **task))["jobId"]}
    await call(f"{name}-diff", **job)
    applied = await call(f"{name}-apply", **job)
    review = {"cwd": world.project, "target": {"type": "uncommittedChanges"}}
    await call(f"{name}-review", **review)
    started = await call(f"{name}-review-start", **review)
    await client.call(f"{name}-wait", jobIds=[started["jobId"]])
    await call(f"{name}-undo", jobId=applied["jobId"])
    await call(f"{name}-discard", **job)


def writing(text):
    return f"yes '{SENTENCE}' | head -c {len(text)} > notes.txt"


async def codex(world, client, call, text):
    prompt = f"@final {text}"
    thread = {"threadId": (await call("codex", **ask(world, prompt)))["threadId"]}
    await call("codex-reply", **thread, prompt=prompt)
    await _collect(call, "codex", await call("codex-reply-start", **thread, prompt=prompt))
    await call("codex-thread-read", **thread, includeTurns=True)
    await call("codex-thread-list")
    await call("codex-thread-fork", **thread)
    await _change(world, call, client, "codex", f"@shell {writing(text)}")
    await call("codex-thread-archive", **thread)
    await call("codex-thread-unarchive", **thread)
    await call("codex-goal-set", **thread, objective=text[: len(text) // 25], status="paused")
    await call("codex-goal-get", **thread)
    await call("codex-goal-clear", **thread)

    job = await call("codex-start", **ask(world, f"@say {text}\n@ask Go on?\n@hang"))
    await client.call("codex-wait", jobIds=[job["jobId"]])
    (question,) = (await call("codex-interactions", jobId=job["jobId"]))["interactions"]
    await call("codex-commentary", jobId=job["jobId"])
    await call("codex-peek")
    answer = {"answers": [{"questionId": "q1", "answers": [text]}]}
    await call("codex-interaction-resolve", interactionId=question["interactionId"], **answer)
    await call("codex-steer", threadId=job["threadId"], prompt=f"{text}\n@hang")
    await _end(call, client, "codex", job)
    await call("ping")


async def claude(world, client, call, text):
    prompt = directive({"text": text})
    await call("claude_code", prompt=prompt)
    await _collect(call, "claude", await call("claude-start", prompt=prompt, cwd=world.project))
    thread = {"threadId": (await call("claude", **ask(world, prompt)))["threadId"]}
    await call("claude-reply", **thread, prompt=prompt)
    endless = text + directive({"hang": True})
    job = await call("claude-reply-start", **thread, prompt=endless)
    await call("claude-steer", **thread, prompt=endless)
    await call("claude-commentary", jobId=job["jobId"])
    await call("claude-peek")
    await _end(call, client, "claude", job)
    await call("claude-thread-read", **thread, includeTurns=True)
    await call("claude-thread-list")
    await _change(world, call, client, "claude", directive(bash(writing(text)), {"text": "ok"}))
    await _end(call, client, "claude", await call("claude-thread-start", **ask(world, endless)))
    await call("ping")


async def gemini(world, client, call, text):
    await call("gemini", prompt=text)
    await call("ping")


async def acp(name, world, client, call, text):
    prompt = f"@final {text}"
    thread = {"threadId": (await call(name, **ask(world, prompt)))["threadId"]}
    await call(f"{name}-reply", **thread, prompt=prompt)
    await _collect(call, name, await call(f"{name}-reply-start", **thread, prompt=prompt))
    (world.project / "notes.txt").write_text(text)
    review = {"cwd": world.project, "focus": '@final {"summary": "Fine.", "findings": []}'}
    await call(f"{name}-review", **review)
    started = await call(f"{name}-review-start", **review)
    await client.call(f"{name}-wait", jobIds=[started["jobId"]])
    job = await call(f"{name}-start", **ask(world, f"{text}\n@hang"))
    await call(f"{name}-commentary", jobId=job["jobId"])
    await call(f"{name}-peek")
    await _end(call, client, name, job)
    await call("ping")


async def legacy(world, client, call, text):
    prompt = f"@final {text}"
    thread = {"threadId": (await call("codex", **ask(world, prompt)))["threadId"]}
    await call("codex-reply", **thread, prompt=prompt)
    status = await call("codex-reply-start", **thread, prompt=f"@say {text}\n{prompt}")
    job = {"jobId": status["jobId"]}
    while status["state"] in ("starting", "running"):
        status = await client.call("codex-status", **job, cursor=status["cursor"])
    await call("codex-status", **job, cursor=0)
    await call("codex-commentary", **job)
    await call("codex-result", **job)
    world.openai.requests.clear()
    endless = await call("codex-start", **ask(world, f"{text}\n@hang"))
    await until(lambda: world.openai.requests)
    await call("codex-peek")
    await call("codex-cancel", jobId=endless["jobId"])


async def browser(url, world, client, call, text):
    await call("navigate_page", url=url)
    await call("evaluate_script", function=f"() => document.body.textContent = '{text}'")
    assert SENTENCE.strip() in (await call("take_snapshot")).text
    await call("take_screenshot")
    await call("list_pages")


async def _time(world, provider, tour, clients, rounds):
    async def visit(transport, size, samples):
        async def call(tool, **arguments):
            with samples.timing((tool, transport, size)):
                return await clients[transport].call(tool, **arguments)

        await tour(world, clients[transport], call, (SENTENCE * size)[:size])

    got = await race(rounds, [partial(visit, way, size) for way in clients for size in SIZES])
    listed = [tool["name"] for tool in (await clients["stdio"].request("tools/list"))["tools"]]
    timed = [tool for tool in listed if (tool, "stdio", SIZES[0]) in got]
    # The browser's tools are chrome-devtools-mcp's, and all take one path through the bridge.
    assert timed == listed or provider == "browser", f"not timed: {set(listed) - set(timed)}"
    rows = []
    for tool in timed:
        times = {way: [got[tool, way, size] for size in SIZES] for way in clients}
        rows.append(ToolRow(provider, tool, times["stdio"], times.get("http", [])))
    return rows


async def _on_both_transports(provider, tour, rounds, world):
    async with (
        servers.launch(world, provider) as stdio,
        servers.daemon(world, provider) as daemon,
        daemon.client() as http,
    ):
        rows = await _time(world, provider, tour, {"stdio": stdio, "http": http}, rounds)
    for row in rows:
        yield row


async def _acp_tools(name, world):
    """One round only, as each turn starts a CLI that takes seconds."""
    with open_acp_agent(world, name):
        async with servers.launch(world, name) as stdio:
            rows = await _time(world, name, partial(acp, name), {"stdio": stdio}, 1)
    for row in rows:
        yield row


async def _legacy_tools(world):
    world.link("codex", installed(OLD_CODEX))
    async with servers.launch(world, "codex-legacy", era="legacy") as stdio:
        rows = await _time(world, "codex-legacy", legacy, {"stdio": stdio}, 3)
    for row in rows:
        yield row


async def _browser_tools(world):
    with open_lab(world) as lab:
        async with servers.launch(world, "browser", era="legacy") as stdio:
            rows = await _time(world, "browser", partial(browser, lab.url), {"stdio": stdio}, 3)
    for row in rows:
        yield row


SECTIONS = {
    "codex-tools": partial(_on_both_transports, "codex", codex, 3),
    "claude-tools": partial(_on_both_transports, "claude", claude, 3),
    "gemini-tools": partial(_on_both_transports, "gemini", gemini, 5),
    "gemini-cli-tools": partial(_acp_tools, "gemini-cli"),
    "opencode-tools": partial(_acp_tools, "opencode"),
    "legacy-tools": _legacy_tools,
    "browser-tools": _browser_tools,
}
