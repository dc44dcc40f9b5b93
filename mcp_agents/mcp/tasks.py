"""The MCP tasks extension, as a view of jobs. A task has no state and no work of its own.

Its id is that of a job, or of a stored wait for several. So any bridge of the project can answer
for it, and each of its jobs is found as a tool would find it: only inside the caller's boundary.
"""

from msgspec.structs import replace

from mcp_agents.jobs.record import Record
from mcp_agents.jobs.requests import Cancel, Look
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.jobs.store import WAIT_PREFIX, Wait
from mcp_agents.mcp import forms, job_tools, steering_tools, views
from mcp_agents.mcp.tool import Filled, Task

EXTENSION = "io.modelcontextprotocol/tasks"


async def _find(runtime: Runtime, task_id: str) -> tuple[Wait, list[Record]]:
    """Of a job that has ended it gives only the head, since a client asks every second."""
    wait = None
    if task_id.startswith(WAIT_PREFIX):
        wait = await runtime.engine.store.load_wait(task_id)
    wait = wait or Wait([task_id], "all")
    records = []
    for job_id in wait.job_ids:
        head, _ = await runtime.jobs.find(job_id)
        records.append(head if head.terminal else await runtime.jobs.look(Look(job_id=head.id)))
    return wait, records


async def get(runtime: Runtime, task_id: str, *, shows_forms: bool) -> Task:
    wait, records = await _find(runtime, task_id)
    task = views.task(task_id, records)
    if all(each.was_stopped for each in records):
        message = (
            "the work was stopped, by a cancel or because the client exited; "
            f"{runtime.name}-result has its threadId and what it had changed"
        )
        return replace(task, status="cancelled", message=message)
    if job_tools.is_over(records, wait.mode, can_ask_person=shows_forms):
        reply = await job_tools.collect(runtime, records)
        reply = replace(reply, is_error=all(each.error for each in records))
        return replace(task, status="completed", message=views.phases(records), reply=reply)
    asked = {
        request.id: forms.form(request.interaction, runtime.driver.label, record.id)
        for record in records
        if record.is_asking
        for request in record.requests
    }
    return replace(task, status="input_required", forms=asked) if asked else task


async def update(runtime: Runtime, task_id: str, filled: dict[str, Filled]) -> None:
    """An answer to a request that has expired or been settled is dropped."""
    _, records = await _find(runtime, task_id)
    for record in (each for each in records if each.is_asking):
        for request in record.requests:
            if request.id in filled:
                reply = forms.reply_in(filled[request.id], request.interaction)
                await steering_tools.settle(runtime, record, request, reply)


async def cancel(runtime: Runtime, task_id: str) -> None:
    """A wait for any job is over when one has ended, and no longer stands for the others."""
    wait, records = await _find(runtime, task_id)
    if not job_tools.is_over(records, wait.mode, can_ask_person=True):
        for record in records:
            await runtime.jobs.send(Cancel(job_id=record.id))
