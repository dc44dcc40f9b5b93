"""Make docs/watch.svg: `python -m bench.picture`. Codex is real, and its model is scripted."""

import io
import os
import re

import trio
from rich.console import Console
from rich.terminal_theme import MONOKAI

from mcp_agents.commands import terminal, watch
from tests.support.world import REPOSITORY, open_world

JOBS = {
    "shop": [
        "@say The total is rounded once per line, so large carts drift by a cent.",
        "@shell git log --oneline",
        "@say I now round once, at checkout. Running the tests.",
        "@shell sh scripts/test.sh checkout",
    ],
    "api": [
        "@say Two handlers still build SQL from strings. Both now take parameters; next I will "
        "check that the migrations apply to an empty database.",
        "@shell sh scripts/migrate.sh --fresh",
    ],
    "docs": ["@say Looking for pages that still name the old flags.", "@shell sh scripts/links.sh"],
}


async def start_jobs(world, nursery):
    async def run(project, steps, task_status):
        async with world.bridge(cwd=project) as client:
            prompt = "\n".join(steps)
            await client.call("codex-start", prompt=prompt, cwd=project, sandbox="workspace-write")
            task_status.started()
            await trio.sleep_forever()

    for name, steps in JOBS.items():
        world.git("clone", "--quiet", ".", project := world.home / "src" / name)
        (project / "scripts").mkdir()
        (project / re.search(r"scripts/\S+", steps[-1])[0]).write_text("sleep 60\n")
        await nursery.start(run, project, steps)
        await trio.sleep(4)


async def main(world):
    os.environ.clear()
    os.environ.update(world.env)
    console = Console(record=True, width=80, height=24, file=io.StringIO())
    async with trio.open_nursery() as nursery:
        await start_jobs(world, nursery)
        console.print(watch.render(((await terminal.survey()).running, []), console))
        nursery.cancel_scope.cancel()
    svg = console.export_svg(title="mcp-agents watch", theme=MONOKAI, unique_id="watch")
    svg = re.sub(r"@font-face \{.*?\}|<!--.*?-->", "", svg, flags=re.S)  # They name other sites.
    (REPOSITORY / "docs/watch.svg").write_text(re.sub(r"\s+\n", "\n", svg))


if __name__ == "__main__":
    with open_world() as world:
        trio.run(main, world)
