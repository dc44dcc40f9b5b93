"""What a turn did to a git workspace, and the worktrees that keep parallel turns apart."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Protocol

import msgspec


class Report(Protocol):
    @property
    def facts(self) -> dict[str, Any]: ...

    def warn(self, warning: str) -> None: ...


class Worktree(msgspec.Struct, frozen=True):
    path: str
    branch: str


async def create_worktree(cwd: str, parent: Path, report: Report) -> tuple[Worktree, str]:
    raise NotImplementedError


@asynccontextmanager
async def record_changes(
    cwd: str, worktree: Worktree | None, report: Report
) -> AsyncIterator[None]:
    yield
