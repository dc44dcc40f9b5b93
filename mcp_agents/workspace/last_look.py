"""A keeper runs this, with a job's id and its bridge's name, when that bridge has been killed.

The second snapshot is then taken before the user edits on, so their edits are not the turn's.
"""

import sys

import trio

from mcp_agents import presence
from mcp_agents.workspace.baseline import baseline_file
from mcp_agents.workspace.claims import LAST_LOOK_SECONDS, Claim
from mcp_agents.workspace.recording import finish_abandoned


async def main(job_id: str, owner: str) -> None:
    claim = Claim.of(job_id)
    with trio.move_on_after(LAST_LOOK_SECONDS):
        while presence.is_alive(owner):  # The keepers of its agents hold that lock.
            if not baseline_file(claim.place).exists():
                return  # Only the shell was killed, and the bridge has finished the turn.
            await trio.sleep(0.01)
        await finish_abandoned(claim)


if __name__ == "__main__":
    trio.run(main, sys.argv[1], sys.argv[2])
