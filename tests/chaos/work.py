"""The pieces of work in a storm, and how a client sees each one to its end."""

import json
from dataclasses import dataclass

import h11
import trio

from tests.support.client import RpcError
from tests.support.processes import daemon, redis, redis_servers
from tests.support.scripted_anthropic import call, directive

PATIENCE = 60  # Every call ends within this, however loaded the machine.
PADDING = 40_000  # With it, one answer fills a pipe.
LOST = (
    EOFError,
    OSError,
    trio.BrokenResourceError,
    trio.ClosedResourceError,
    h11.RemoteProtocolError,
)
ENDED = {"completed", "failed", "canceled"}
SCRIPTS = {"answer": 3, "command": 4, "daemon": 2, "hang": 1, "error": 1, "costly schema": 1}
# A backtracking checker would need years to refuse this value.
COSTLY_VALUE = {"text": "word " * 40 + "end."}
COSTLY_SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string", "pattern": r"^(\w+\s?)*$"}},
    "required": ["text"],
    "additionalProperties": False,
}


@dataclass
class Work:
    token: str
    script: str
    thread: str | None = None
    job: str | None = None
    seen_completed: bool = False
    may_be_lost: bool = False

    @property
    def answer(self):
        return f"{self.token}-answer" + "." * PADDING

    def prompt(self, agent, project):
        leaves = redis(self.token) if self.script == "daemon" else daemon(f"{self.token}-daemon")
        command = f"echo ran >> {project}/{self.token}.log; {leaves}; sleep 0.4"
        running = (f"@shell {command}", call("Bash", command=command))
        steps = {
            "answer": [],
            "command": [running],
            "daemon": [running],
            "hang": [("@hang", {"hang": True})],
            "error": [("@http 400", {"status": 400})],
            "costly schema": [
                (f"@final {json.dumps(COSTLY_VALUE)}", call("StructuredOutput", **COSTLY_VALUE))
            ],
        }[self.script] + [(f"@final {self.answer}", {"text": self.answer})]
        codex, claude = zip(*steps, strict=True)
        script = "\n".join(codex) if agent == "codex" else directive(*claude)
        return f"{self.token}-prompt\n{script}"

    def processes(self, world):
        return world.processes(f"{self.token}-daemon") + redis_servers(world, self.token)


async def do(storm, work, chance):
    """Returns the result's structured content, or a code for why there was none."""
    how = chance.choice(["blocking", "blocking", "job", "job", "detached"])
    meddling = chance.choice([None, None, "cancel", "steer"])
    arguments = {
        "prompt": work.prompt(storm.agent, storm.world.project),
        "cwd": storm.world.project,
        "sandbox": chance.choice(["workspace-write", "danger-full-access"]),
    }
    if work.script == "costly schema":
        arguments["outputSchema"] = COSTLY_SCHEMA
    if how == "detached" and not storm.is_legacy:
        arguments["detach"] = True
    await trio.sleep(chance.uniform(0, 0.5))
    storm.under_way.set()
    try:
        with trio.fail_after(PATIENCE):
            attend = block if how == "blocking" else follow
            return await attend(storm, work, arguments, meddling, chance.uniform(0, 1.5))
    except RpcError as error:
        if storm.is_legacy and error.code == -32001:
            return error.data
        if "SIGSTOP keeper" in storm.faults and "could not be checked within" in str(error):
            return {"code": "invalid_arguments"}  # The stopped keeper was the schema checker's.
        if not storm.cut_off or error.code != -32000:
            raise
    except LOST:
        if not storm.cut_off:
            raise
    return {"code": "connection lost"}


async def block(storm, work, arguments, meddling, delay):
    client = storm.client
    request_id = await client.begin_call(storm.agent, **arguments)
    with trio.move_on_after(delay if meddling == "cancel" else PATIENCE):
        result = storm.note(await client.finish_call(request_id))
        assert result.is_error or result.text[:1000] == work.answer[:1000]
        return result.data
    await client.cancel(request_id)
    await client.request("tools/list")
    if storm.transport == "stdio":  # Only there do frames keep their order.
        storm.cancelled[request_id] = len(client.frames)
    return {"code": "cancelled by the client"}


async def follow(storm, work, arguments, meddling, delay):
    job = await storm.tool("-start" if storm.agent == "codex" else "-thread-start", **arguments)
    work.job, work.thread = job.data.get("jobId"), job.data.get("threadId")
    if job.is_error:
        return job.data
    await trio.sleep(delay)
    if meddling == "cancel":
        await storm.tool("-cancel", jobId=work.job)
    elif meddling == "steer" and work.thread and not storm.is_legacy:
        work.script = "steered"
        await storm.tool("-steer", threadId=work.thread, prompt="Hurry up.")
    entry = await wait(storm, work.job)
    if storm.is_legacy and entry.get("state") == "completed":  # A status has no warnings.
        entry = (await storm.tool("-result", jobId=work.job)).data
    unsaved = "will not outlive" in str(entry.get("warnings"))
    work.seen_completed = entry.get("state") == "completed" and not unsaved
    return entry


async def wait(storm, job_id):
    if not storm.is_legacy:
        waited = await storm.tool("-wait", jobIds=[job_id])
        return waited.data if waited.is_error else waited["jobs"][0]
    cursor = 0
    while True:
        status = await storm.tool("-status", jobId=job_id, cursor=cursor)
        if status.is_error or status["state"] in ENDED:
            return status.data
        cursor = status["cursor"]
