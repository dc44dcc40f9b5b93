"""Which of the user's files of settings count for one turn."""

import os
from dataclasses import dataclass
from pathlib import Path

from mcp_agents import layout
from mcp_agents.agents.claude import user
from mcp_agents.agents.claude.user import Source
from mcp_agents.agents.terms import Terms
from mcp_agents.jsonl import Json


@dataclass(frozen=True)
class Setup:
    """The user's Claude Code, as it is for one turn."""

    record: user.Record
    own: Source
    trusted: list[Source]  # These are the project's, with the weakest first.
    untrusted: list[Source]
    # These can only forbid. They are those of the client's folder, and a worktree's copies.
    elsewhere: list[Source]
    managed: list[Source]
    folders: list[Path]  # These are the trusted ones, with the weakest first.
    is_trusted: bool  # The user trusts the turn's `cwd`.

    @property
    def applied(self) -> list[Source]:
        return [self.own, *self.trusted, *self.managed]

    @property
    def env(self) -> Json:
        env: Json = dict(os.environ)
        for source in self.applied:
            env |= source.known.env
        return env


def read_setup(terms: Terms) -> Setup:
    """Raises `ToolError` if a file of settings is broken."""
    chain = (*reversed(terms.cwd.parents), terms.cwd)
    inward = [folder for folder in chain if folder.is_relative_to(terms.top)]
    # In a linked worktree, the same folders of the checkout that it came from count too.
    twins = [terms.origin / each.relative_to(terms.top) for each in inward] if terms.origin else []
    record, sources = user.read_record(), user.project_sources([*twins, *inward])

    def counts(folder: Path) -> bool:
        """An earlier turn may have written the settings of a folder that only inherits trust."""
        is_guarded = layout.is_checkout(folder) or terms.project.is_relative_to(folder)
        return record.accepted(folder) or (is_guarded and record.trusts(folder))

    folders = list(filter(counts, (*twins, *inward)))
    copies = {own for own, twin in zip(inward, twins, strict=False) if twin in folders}
    is_elsewhere = terms.project not in (*twins, *inward)
    return Setup(
        record=record,
        own=user.user_source(),
        trusted=[source for source in sources if source.base in folders],
        untrusted=[source for source in sources if source.base not in (*folders, *copies)],
        elsewhere=[
            *(source for source in sources if source.base in copies),
            *user.project_sources([terms.project] if is_elsewhere else []),
        ],
        managed=user.managed_sources(),
        folders=folders,
        is_trusted=record.trusts(terms.cwd),
    )
